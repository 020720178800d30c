//! Scores of predicted probabilities against true labels.

mod ranking;
mod sensitivity;
mod tally;

use std::cell::OnceCell;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use self::sensitivity::Cells;
pub use self::sensitivity::Reach;
pub use self::tally::Tally;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Accuracy,
    MacroF1,
    MacroPrecision,
    MacroRecall,
    /// These three are of the positive class.
    F1,
    Precision,
    Recall,
    Mcc,
    RocAuc,
    LogLoss,
}

impl Metric {
    pub const ALL: [Self; 10] = [
        Self::Accuracy,
        Self::MacroF1,
        Self::MacroPrecision,
        Self::MacroRecall,
        Self::F1,
        Self::Precision,
        Self::Recall,
        Self::Mcc,
        Self::RocAuc,
        Self::LogLoss,
    ];
    pub const NAMES: [&str; 10] = [
        "accuracy",
        "macro_f1",
        "macro_precision",
        "macro_recall",
        "f1",
        "precision",
        "recall",
        "mcc",
        "roc_auc",
        "log_loss",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn needs_positive(self) -> bool {
        matches!(self, Self::F1 | Self::Precision | Self::Recall)
    }

    /// Whether it is a mean over rows or pairs of rows, so that the mean of its scores on folds has no bias.
    pub fn is_mean_of_rows(self) -> bool {
        matches!(self, Self::Accuracy | Self::RocAuc | Self::LogLoss)
    }

    /// The metric's name, with its class if it is the score of one.
    pub fn title(self, positive: Option<&str>) -> String {
        match positive.filter(|_| self.needs_positive()) {
            Some(class) => format!("{self} of \"{class}\""),
            None => self.to_string(),
        }
    }

    /// The score with its sign set so that more is better.
    pub fn merit(self, score: f64) -> f64 {
        if self == Self::LogLoss { -score } else { score }
    }

    pub fn clamp(self, score: f64) -> f64 {
        match self {
            Self::LogLoss => score.max(0.0),
            Self::Mcc => score.clamp(-1.0, 1.0),
            _ => score.clamp(0.0, 1.0),
        }
    }

    /// Whether people read it in percent.
    pub fn is_share(self) -> bool {
        !matches!(self, Self::LogLoss | Self::Mcc)
    }

    /// A score or a gap as tables show it: in percent, or to three places.
    pub fn show(self, value: f64) -> String {
        if self.is_share() { format!("{:.2}", 100.0 * value) } else { format!("{value:.3}") }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.name().replace('_', " ");
        f.write_str(&words.replace("f1", "F1").replace("mcc", "MCC").replace("roc auc", "ROC AUC"))
    }
}

impl FromStr for Metric {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// A metric, with the positive class if it needs one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: Metric,
    pub positive: Option<u32>,
}

impl Objective {
    pub fn new(metric: Metric, positive: Option<u32>) -> Self {
        Self { metric, positive: positive.filter(|_| metric.needs_positive()) }
    }

    fn of_tally(self, tally: &Tally) -> f64 {
        let positive = (self.positive.unwrap_or(1) as usize).min(tally.classes() - 1);
        match self.metric {
            Metric::MacroF1 => tally.macro_mean(Tally::f1),
            Metric::MacroPrecision => tally.macro_mean(Tally::precision),
            Metric::MacroRecall => tally.macro_mean(Tally::recall),
            Metric::F1 => tally.f1(positive),
            Metric::Precision => tally.precision(positive),
            Metric::Recall => tally.recall(positive),
            Metric::Mcc => tally.mcc(),
            Metric::Accuracy | Metric::RocAuc | Metric::LogLoss => tally.accuracy(),
        }
    }
}

/// At least one row, each with its label and a probability for each class.
pub struct Scored<'a> {
    labels: &'a [u32],
    probabilities: &'a [f32],
    pub tally: Tally,
    cells: OnceCell<Cells>,
}

impl<'a> Scored<'a> {
    pub fn new(labels: &'a [u32], probabilities: &'a [f32]) -> Self {
        let classes = probabilities.len() / labels.len();
        let mut tally = Tally::new(classes);
        labels
            .iter()
            .zip(probabilities.chunks_exact(classes))
            .for_each(|(&label, row)| tally.add(label as usize, predicted(row), 1.0));
        Self { labels, probabilities, tally, cells: OnceCell::new() }
    }

    fn rows(&self) -> impl Iterator<Item = (usize, &'a [f32])> + use<'a> {
        self.labels.iter().map(|&label| label as usize).zip(self.probabilities.chunks_exact(self.tally.classes()))
    }

    /// Whether the rows have the classes that the metric is about.
    pub fn can_score(&self, objective: Objective) -> bool {
        match objective.positive {
            Some(class) => self.tally.rows(class as usize) > 0.0,
            None if objective.metric == Metric::RocAuc => self.labels.iter().any(|&label| label != self.labels[0]),
            None => true,
        }
    }

    pub fn score(&self, objective: Objective) -> f64 {
        match objective.metric {
            Metric::LogLoss => self.rows().map(|(label, row)| loss(row[label])).sum::<f64>() / self.labels.len() as f64,
            Metric::RocAuc => ranking::auc(self).0,
            _ => objective.of_tally(&self.tally),
        }
    }
}

/// The most probable class; the first of equals.
pub fn predicted(probabilities: &[f32]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best })
}

/// Clipped as scikit-learn clips single precision, so that one certain mistake does not make a mean infinite.
fn loss(probability: f32) -> f64 {
    -f64::from(probability.clamp(f32::EPSILON, 1.0 - f32::EPSILON).ln())
}

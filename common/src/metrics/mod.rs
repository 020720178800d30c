//! Scores of predicted probabilities against true labels.

mod metric;
mod ranking;
mod sensitivity;
mod tally;

use std::cell::OnceCell;

use serde::{Deserialize, Serialize};

pub use self::metric::Metric;
use self::sensitivity::Cells;
pub use self::sensitivity::Reach;
pub use self::tally::Tally;

/// A metric, with the positive class if it needs one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: Metric,
    pub positive: Option<u32>,
}

impl Objective {
    pub fn new(metric: Metric, positive: Option<u32>) -> Self {
        Self {
            metric,
            positive: positive.filter(|_| metric.needs_positive()),
        }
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
        for (&label, row) in labels.iter().zip(probabilities.chunks_exact(classes)) {
            tally.add(label as usize, predicted(row), 1.0);
        }
        Self {
            labels,
            probabilities,
            tally,
            cells: OnceCell::new(),
        }
    }

    fn rows(&self) -> impl Iterator<Item = (usize, &'a [f32])> + use<'a> {
        self.labels
            .iter()
            .map(|&label| label as usize)
            .zip(self.probabilities.chunks_exact(self.tally.classes()))
    }

    /// Whether the rows have the classes that the metric is about.
    pub fn can_score(&self, objective: Objective) -> bool {
        match objective.positive {
            Some(class) => self.tally.rows(class as usize) > 0.0,
            None if objective.metric == Metric::RocAuc => {
                self.labels.iter().any(|&label| label != self.labels[0])
            }
            None => true,
        }
    }

    pub fn score(&self, objective: Objective) -> f64 {
        match objective.metric {
            Metric::LogLoss => {
                self.rows()
                    .map(|(label, row)| loss(row[label]))
                    .sum::<f64>()
                    / self.labels.len() as f64
            }
            Metric::RocAuc => ranking::auc(self).0,
            _ => objective.of_tally(&self.tally),
        }
    }
}

/// The most probable class; the first of equals.
pub fn predicted(probabilities: &[f32]) -> usize {
    (0..probabilities.len()).fold(0, |best, class| {
        if probabilities[class] > probabilities[best] {
            class
        } else {
            best
        }
    })
}

/// Clipped as scikit-learn clips single precision, so that one certain mistake does not make a mean
/// infinite.
fn loss(probability: f32) -> f64 {
    -f64::from(probability.clamp(f32::EPSILON, 1.0 - f32::EPSILON).ln())
}

//! Scores of predicted probabilities against true labels.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Accuracy,
    MacroF1,
    LogLoss,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::Accuracy, Self::MacroF1, Self::LogLoss];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::MacroF1 => "macro_f1",
            Self::LogLoss => "log_loss",
        }
    }

    /// The score with its sign set so that more is better.
    pub fn merit(self, score: f64) -> f64 {
        if self == Self::LogLoss { -score } else { score }
    }

    pub fn ceiling(self) -> f64 {
        if self == Self::LogLoss { f64::MAX } else { 1.0 }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Accuracy => "accuracy",
            Self::MacroF1 => "macro F1",
            Self::LogLoss => "log loss",
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub accuracy: f64,
    pub macro_f1: f64,
    pub log_loss: f64,
}

impl Scores {
    /// `probabilities` holds one row of class probabilities for each of the `labels`, of which there is at least one.
    pub fn of(labels: &[u32], probabilities: &[f32]) -> Self {
        let tally = Tally::of(labels, probabilities);
        let rows = labels.len() as f64;
        Self {
            accuracy: tally.hits.iter().sum::<f64>() / rows,
            macro_f1: tally.macro_f1(),
            log_loss: rows_of(labels, probabilities).map(|(label, row)| loss(row[label])).sum::<f64>() / rows,
        }
    }

    pub fn get(&self, metric: Metric) -> f64 {
        match metric {
            Metric::Accuracy => self.accuracy,
            Metric::MacroF1 => self.macro_f1,
            Metric::LogLoss => self.log_loss,
        }
    }
}

/// The most probable class; the first of equals.
pub fn predicted(probabilities: &[f32]) -> usize {
    (0..probabilities.len()).fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best })
}

/// Each row's first-order effect on a score. They sum to zero, and the sum of their squares is the score's
/// variance over test sets of this size (the delta method).
pub fn influences(metric: Metric, labels: &[u32], probabilities: &[f32]) -> Vec<f64> {
    let rows = labels.len() as f64;
    let tally = Tally::of(labels, probabilities);
    let classes = tally.present().count() as f64;
    // F1 = 2 hits / (actual + predicted), differentiated by the two counts that a row adds to.
    let size = |class: usize| tally.actual[class] + tally.predicted[class];
    let dilution = |class: usize| tally.f1(class) / size(class);
    let effect = |(label, row): (usize, &[f32])| {
        let hit = f64::from(predicted(row) == label);
        match metric {
            Metric::Accuracy => hit / rows,
            Metric::LogLoss => loss(row[label]) / rows,
            Metric::MacroF1 => (2.0 * hit / size(label) - dilution(label) - dilution(predicted(row))) / classes,
        }
    };
    let effects: Vec<f64> = rows_of(labels, probabilities).map(effect).collect();
    let mean = effects.iter().sum::<f64>() / rows;
    effects.iter().map(|effect| effect - mean).collect()
}

fn rows_of<'a>(labels: &'a [u32], probabilities: &'a [f32]) -> impl Iterator<Item = (usize, &'a [f32])> {
    labels.iter().map(|&label| label as usize).zip(probabilities.chunks_exact(probabilities.len() / labels.len()))
}

/// Clipped as scikit-learn clips single precision, so that one certain mistake does not make a mean infinite.
fn loss(probability: f32) -> f64 {
    -f64::from(probability.clamp(f32::EPSILON, 1.0 - f32::EPSILON)).ln()
}

/// Rows per class.
struct Tally {
    actual: Vec<f64>,
    predicted: Vec<f64>,
    hits: Vec<f64>,
}

impl Tally {
    fn of(labels: &[u32], probabilities: &[f32]) -> Self {
        let zeros = vec![0.0; probabilities.len() / labels.len()];
        let mut tally = Self { actual: zeros.clone(), predicted: zeros.clone(), hits: zeros };
        for (label, row) in rows_of(labels, probabilities) {
            let guess = predicted(row);
            tally.actual[label] += 1.0;
            tally.predicted[guess] += 1.0;
            tally.hits[label] += f64::from(guess == label);
        }
        tally
    }

    fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.actual.len()).filter(|&class| self.actual[class] > 0.0)
    }

    fn f1(&self, class: usize) -> f64 {
        2.0 * self.hits[class] / (self.actual[class] + self.predicted[class])
    }

    /// Averaged over the classes among these rows, so that a perfect classifier scores 1 when a rare class is absent.
    fn macro_f1(&self) -> f64 {
        self.present().map(|class| self.f1(class)).sum::<f64>() / self.present().count() as f64
    }
}

//! Scores of a model's outputs against the true targets.

mod classes;
mod estimate;
mod labels;
mod metric;
mod numbers;
mod ranking;

mod tally;

use serde::{Deserialize, Serialize};

pub use self::classes::Scored;
pub use self::estimate::Estimate;
use self::labels::ScoredLabels;
pub use self::metric::Metric;
use self::numbers::ScoredNumbers;
pub use self::tally::Tally;
use crate::target::Values;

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
            positive: positive.filter(|_| metric.takes_positive()),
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
            Metric::MicroF1 => tally.micro_f1(),
            _ => tally.accuracy(),
        }
    }
}

/// How far a score could move if a few rows had come out otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reach {
    pub down: f64,
    pub up: f64,
}

impl Reach {
    fn both_ways(step: f64) -> Self {
        Self {
            down: step,
            up: step,
        }
    }

    fn include(&mut self, change: f64) {
        self.down = self.down.max(-change);
        self.up = self.up.max(change);
    }
}

/// At least one row, each with its target and a model's outputs. An objective must fit that kind of target.
pub trait Scorer {
    /// Whether the rows have what the metric is about, such as its class.
    fn can_score(&self, objective: Objective) -> bool;

    fn score(&self, objective: Objective) -> f64;

    /// Each row's first-order effect on the score, give or take a constant.
    fn effects(&self, objective: Objective) -> Vec<f64>;

    /// The most that `score`, which is that of these rows, moves if so many `rows` come out otherwise.
    fn reach(&self, objective: Objective, score: f64, rows: f64) -> Reach;

    /// What training lowers: the log loss, or for numbers the share of their variance that is left.
    fn loss(&self) -> f64 {
        self.score(Objective::new(Metric::LogLoss, None))
    }

    /// The effects, shifted to sum to zero. The sum of their squares is then the score's variance over test
    /// sets of this size.
    fn influences(&self, objective: Objective) -> Vec<f64> {
        let mut effects = self.effects(objective);
        let mean = effects.iter().sum::<f64>() / effects.len() as f64;
        for effect in &mut effects {
            *effect -= mean;
        }
        effects
    }
}

/// `named` is what [`crate::target::Decision::named`] gives. The rows were gathered from so many `folds`.
pub fn scorer<'a>(
    truth: &'a Values,
    outputs: &'a [f32],
    named: &'a [bool],
    folds: usize,
) -> Box<dyn Scorer + 'a> {
    match truth {
        Values::Classes(classes) => {
            let mut scored = Scored::new(classes, outputs);
            scored.tally.folds = folds as f64;
            Box::new(scored)
        }
        Values::Labels(labels) => Box::new(ScoredLabels::new(labels, outputs, named, folds)),
        Values::Numbers(numbers) => Box::new(ScoredNumbers::new(numbers, outputs)),
    }
}

/// The step by which a count is nudged to find a score's slope in it.
const NUDGE: f64 = 1.0 / 1024.0;
/// Changing rows moves a score most in the rarest classes, so only this many are tried.
const TRIED_CLASSES: usize = 8;

/// The rarest classes that have rows, the largest, and the positive one.
fn telling_classes(tally: &Tally, objective: Objective) -> Vec<usize> {
    let mut present: Vec<usize> = (0..tally.classes())
        .filter(|&class| tally.rows(class) > 0.0)
        .collect();
    present.sort_by(|&a, &b| tally.rows(a).total_cmp(&tally.rows(b)));
    let largest = present.last().copied();
    present.truncate(TRIED_CLASSES);
    present.extend(largest);
    present.extend(objective.positive.map(|class| class as usize));
    present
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

/// A ratio to nothing is 0.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

//! The least uncertainty that the number of rows leaves.
//!
//! Folds can agree by luck, as when a model never names a rare class and so scores the same on
//! each. The rows then still limit what is known: a class of 30 rows with no hit may well have a
//! recall of 10%.

use crate::results::Estimate;
use indexmap::IndexMap;
use tenfold_common::metrics::{Objective, Reach, Scorer};

use super::variance;

/// The normal distribution's two-sided 95% point.
const Z: f64 = 1.96;
/// Wilson's 95% interval around a count of zero reaches to z² rows.
pub const DOUBTFUL_ROWS: f64 = Z * Z;

/// What a model's test rows say of its score when they are taken together, whatever their folds.
#[derive(Debug, Clone, Default)]
pub struct RowEvidence {
    pub score: f64,
    /// Of each unit, which is the rows that share a group or are copies of one text.
    pub influences: Vec<f64>,
    /// How far the score could move if [`DOUBTFUL_ROWS`] rows had come out otherwise.
    pub reach: Reach,
}

/// The score of one fixed set of answers, if the rows have what its metric is about. `units` are the rows'
/// own, and a text has so many copies on average.
pub fn estimate(
    scored: &dyn Scorer,
    objective: Objective,
    units: impl Iterator<Item = u32>,
    rows_per_text: f64,
) -> Option<Estimate> {
    let score = scored
        .can_score(objective)
        .then(|| scored.score(objective))?;
    let mut by_unit = IndexMap::<u32, f64, foldhash::fast::RandomState>::default();
    for (unit, influence) in units.zip(scored.influences(objective)) {
        *by_unit.entry(unit).or_default() += influence;
    }
    let evidence = RowEvidence {
        score,
        influences: by_unit.into_values().collect(),
        reach: scored.reach(objective, score, DOUBTFUL_ROWS * rows_per_text),
    };
    Some(
        evidence
            .widen(Estimate {
                mean: score,
                low: score,
                high: score,
            })
            .within_range(objective.metric),
    )
}

impl RowEvidence {
    /// The least interval that holds both `estimate`'s and that of the rows.
    pub fn widen(&self, estimate: Estimate) -> Estimate {
        let sampling = Z * (self.influences.len() as f64 * variance(&self.influences)).sqrt();
        Estimate {
            mean: estimate.mean,
            low: estimate
                .low
                .min(self.score - sampling.hypot(self.reach.down)),
            high: estimate
                .high
                .max(self.score + sampling.hypot(self.reach.up)),
        }
    }

    /// The evidence on this model's score minus the other's.
    pub fn minus(&self, other: &Self) -> Self {
        Self {
            score: self.score - other.score,
            influences: self
                .influences
                .iter()
                .zip(&other.influences)
                .map(|(own, other)| own - other)
                .collect(),
            reach: Reach {
                down: self.reach.down.max(other.reach.up),
                up: self.reach.up.max(other.reach.down),
            },
        }
    }

    /// Half the width of the narrowest interval around `mean` that holds that of the rows.
    pub fn least_margin(&self, mean: f64) -> f64 {
        let Estimate { low, high, .. } = self.widen(Estimate {
            mean,
            low: mean,
            high: mean,
        });
        (mean - low).max(high - mean)
    }
}

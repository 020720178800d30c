//! Drops the variants that a paired test on their first folds shows to be behind.

use super::{Cell, Variant};
use tenfold_report::stats::{mean, student, variance};

/// A point at which variants are compared, once they have this many folds.
pub struct Rung {
    pub folds: usize,
    /// How many variants have had their turn.
    pub decided: usize,
    /// The merits of the best variant to have come this far.
    rival: Option<Vec<f64>>,
    /// The sum and the number of the variances of earlier differences. Two or three folds say
    /// little of their own noise, but it is much the same for all variants.
    pooled: (f64, f64),
}

pub fn rungs(searched_folds: usize) -> Vec<Rung> {
    let mut folds = vec![2, 3, searched_folds.div_ceil(2), searched_folds];
    folds.retain(|folds| (2..=searched_folds).contains(folds));
    folds.sort_unstable();
    folds.dedup();
    folds
        .into_iter()
        .map(|folds| Rung {
            folds,
            decided: 0,
            rival: None,
            pooled: (0.0, 0.0),
        })
        .collect()
}

impl Rung {
    /// Takes the variants in order, as far as their results are in, and returns those that it has
    /// either dropped or let through.
    pub fn decide(&mut self, variants: &mut [Variant], significance: f64) -> Vec<usize> {
        let mut decisions = Vec::new();
        while let Some(variant) = variants
            .get_mut(self.decided)
            .filter(|variant| !variant.cells[..self.folds].contains(&Cell::Asked))
        {
            let merits: Vec<f64> = variant.merits().take(self.folds).collect();
            if merits.len() == self.folds {
                let is_behind = self.is_behind(merits, significance);
                // A variant of a resumed study may have been dropped here, or sent on, before the
                // restart. That stands.
                let went_on = variant
                    .cells
                    .get(self.folds)
                    .is_some_and(|cell| *cell != Cell::Unasked);
                variant.dropped |= is_behind && !went_on;
                decisions.push(self.decided);
            }
            self.decided += 1;
        }
        decisions
    }

    /// Tests whether a variant is significantly worse than the best so far, and makes it the new
    /// best if it is at least as good. The test uses the larger of its own and the pooled variance,
    /// so one bad fold cannot drop it.
    fn is_behind(&mut self, merits: Vec<f64>, significance: f64) -> bool {
        let gaps: Vec<f64> = merits
            .iter()
            .zip(self.rival.as_ref().unwrap_or(&merits))
            .map(|(own, rival)| own - rival)
            .collect();
        let gap = mean(&gaps);
        let own = variance(&gaps);
        if self.rival.is_some() {
            self.pooled = (self.pooled.0 + own, self.pooled.1 + 1.0);
        }
        if gap >= 0.0 {
            self.rival = Some(merits);
            return false;
        }
        let error = (own.max(self.pooled.0 / self.pooled.1) / self.folds as f64).sqrt();
        error > 0.0
            && student::tail(-gap / error, self.pooled.1 * (self.folds - 1) as f64) < significance
    }
}

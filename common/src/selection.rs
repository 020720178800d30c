//! The one rule for which variant of a model is best, and for scoring that choice without
//! flattering it.
//!
//! A merit is a score with its sign set so that more is better.

use std::ops::Range;

fn mean(merits: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = merits.fold((0.0, 0.0), |(sum, count), merit| (sum + merit, count + 1.0));
    sum / count
}

/// The candidate with the greatest merit, and the first of equals.
pub fn best<T>(candidates: impl IntoIterator<Item = (T, f64)>) -> Option<(T, f64)> {
    candidates
        .into_iter()
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
}

/// The test merits of a model's complete variants.
pub struct Contenders {
    /// Each variant's number, and its merit on every fold of every repeat.
    pub variants: Vec<(usize, Vec<f64>)>,
    pub folds_per_repeat: usize,
    /// The first folds, by which racing and TPE decided which variants exist.
    pub searched_folds: usize,
}

impl Contenders {
    /// The folds that had no say in which variants exist. Later repeats test the searched rows
    /// again, so after a search only the rest of the first repeat counts.
    pub fn honest_folds(&self) -> Range<usize> {
        match self.searched_folds {
            0 => 0..self.variants.first().map_or(0, |(_, merits)| merits.len()),
            searched => searched..self.folds_per_repeat,
        }
    }

    /// For a fold: the variant that is best on the other folds of its repeat, and its merit on this
    /// one.
    pub fn pick_for(&self, fold: usize) -> Option<(usize, f64)> {
        let start = fold - fold % self.folds_per_repeat;
        let others = || (start..start + self.folds_per_repeat).filter(|&other| other != fold);
        let candidates = self
            .variants
            .iter()
            .map(|variant| (variant, others().map(|other| variant.1[other]).sum()));
        best(candidates).map(|((number, merits), _)| (*number, merits[fold]))
    }

    /// The mean merit of [`Self::pick_for`] over the honest folds, capped at the winner's mean over
    /// all folds. The correction is meant to remove optimism, so it may never raise the score.
    pub fn honest_merit(&self) -> Option<f64> {
        let (_, winner) = best(
            self.variants
                .iter()
                .map(|(number, merits)| (number, mean(merits.iter().copied()))),
        )?;
        let picks = self.honest_folds().filter_map(|fold| self.pick_for(fold));
        Some(mean(picks.map(|(_, merit)| merit)).min(winner))
    }
}

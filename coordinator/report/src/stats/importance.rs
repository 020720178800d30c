//! Which settings of a sweep made the difference.

use std::collections::BTreeMap;

use tenfold_common::selection::best;

use super::{mean, variance};

/// Each factor's share of the scores' variance, the largest first, with its place among the `factors`.
/// A factor is each score's bin. Settings that a search has tried together would claim the same variance
/// twice, so each gets only what the larger ones have left.
pub fn shares(factors: &[Vec<usize>], scores: &[f64]) -> Vec<(usize, f64)> {
    let mut residuals = scores.to_vec();
    let mut open = Vec::from_iter(0..factors.len());
    let mut shares = Vec::new();
    let total = variance(scores).max(f64::MIN_POSITIVE);
    while let Some((factor, share)) = best(
        open.iter()
            .map(|&factor| (factor, share_between(&factors[factor], &residuals))),
    ) {
        shares.push((factor, share * variance(&residuals) / total));
        open.retain(|&other| other != factor);
        let means: BTreeMap<usize, f64> = by_bin(&factors[factor], &residuals)
            .into_iter()
            .map(|(bin, scores)| (bin, mean(&scores)))
            .collect();
        for (residual, bin) in residuals.iter_mut().zip(&factors[factor]) {
            *residual -= means[bin];
        }
    }
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}

fn by_bin(bins: &[usize], scores: &[f64]) -> BTreeMap<usize, Vec<f64>> {
    let mut by_bin = BTreeMap::<_, Vec<_>>::new();
    for (&bin, &score) in bins.iter().zip(scores) {
        by_bin.entry(bin).or_default().push(score);
    }
    by_bin
}

/// The share of the scores' variance that lies between `bins`, less what chance would put there
/// (ω²).
pub fn share_between(bins: &[usize], scores: &[f64]) -> f64 {
    let by_bin = by_bin(bins, scores);
    let squares = |values: &[f64]| variance(values) * (values.len() as f64 - 1.0);
    let total = squares(scores);
    let within = by_bin.values().map(|values| squares(values)).sum::<f64>();
    let noise = within / (scores.len() - by_bin.len()).max(1) as f64;
    if total > 1e-18 {
        ((total - within - (by_bin.len() as f64 - 1.0) * noise) / (total + noise)).max(0.0)
    } else {
        0.0
    }
}

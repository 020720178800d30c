//! Which settings of a sweep made the difference.

use super::variance;

/// The share of the scores' variance that lies between `bins`, less what chance would put there
/// (ω²).
pub fn share_between(bins: &[usize], scores: &[f64]) -> f64 {
    let mut by_bin: std::collections::BTreeMap<usize, Vec<f64>> = Default::default();
    for (&bin, &score) in bins.iter().zip(scores) {
        by_bin.entry(bin).or_default().push(score);
    }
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

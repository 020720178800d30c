//! Honest scores for a variant that was picked for its score, and which settings made the difference.

use rand::RngExt;
use tenfold_common::results::Estimate;
use tenfold_common::seed::Generator;

use super::{mean, variance};

const DRAWS: usize = 500;
/// Draws that share one pass over a variant's rows.
const TOGETHER: usize = 20;

/// Out-of-fold merits by unit, which is a row, or the rows that share a group or a text.
pub struct Units {
    /// The rows of each unit.
    pub sizes: Vec<f32>,
    /// Whether the search made no decision by the unit.
    pub unseen: Vec<bool>,
    /// `[variants][units]`: the unit's share of the variant's merit, scaled so that over any rows it averages to the
    /// merit on those rows.
    pub merits: Vec<Vec<f32>>,
}

/// Bootstrap bias correction (Tsamardinos et al. 2018): draw units with replacement, pick the variant that is best on
/// them, and score it on those not drawn.
///
/// The variants at hand are the survivors of racing and the proposals of TPE, so they are flattered on the units that
/// those looked at. Such units help to pick, but never score.
pub fn corrected(units: &Units, generator: &mut Generator) -> Option<Estimate> {
    let (count, mut scores) = (units.sizes.len(), Vec::with_capacity(DRAWS));
    for _ in 0..DRAWS / TOGETHER {
        let mut draws = vec![vec![0.0; count]; TOGETHER];
        draws.iter_mut().for_each(|draw| (0..count).for_each(|_| draw[generator.random_range(0..count)] += 1.0));
        let mut winners = [(f32::MIN, 0); TOGETHER];
        for (variant, merits) in units.merits.iter().enumerate() {
            for (winner, merit) in winners.iter_mut().zip(draws.iter().map(|draw| dot(draw, merits))) {
                *winner = if merit > winner.0 { (merit, variant) } else { *winner };
            }
        }
        for (draw, (_, winner)) in draws.iter().zip(winners) {
            let left_out = || (0..count).filter(|&unit| draw[unit] == 0.0 && units.unseen[unit]);
            let total = |values: &[f32]| left_out().map(|unit| f64::from(values[unit])).sum::<f64>();
            scores.extend(Some(total(&units.merits[winner]) / total(&units.sizes)).filter(|score| score.is_finite()));
        }
    }
    scores.sort_by(f64::total_cmp);
    let tail = scores.len() / 40;
    Some(Estimate { mean: mean(&scores), low: *scores.get(tail)?, high: scores[scores.len() - 1 - tail] })
}

/// With sums side by side, which the compiler turns into vectors.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<32>(), b.as_chunks::<32>(), [0.0; 32]);
    for (a, b) in a.iter().zip(b) {
        (0..32).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// The share of the scores' variance that lies between `bins`, less what chance would put there (ω²).
pub fn share_between(bins: &[usize], scores: &[f64]) -> f64 {
    let mut by_bin: std::collections::BTreeMap<usize, Vec<f64>> = Default::default();
    bins.iter().zip(scores).for_each(|(&bin, &score)| by_bin.entry(bin).or_default().push(score));
    let squares = |values: &[f64]| variance(values) * (values.len() as f64 - 1.0);
    let (total, within) = (squares(scores), by_bin.values().map(|values| squares(values)).sum::<f64>());
    let noise = within / (scores.len() - by_bin.len()).max(1) as f64;
    if total > 1e-18 {
        ((total - within - (by_bin.len() as f64 - 1.0) * noise) / (total + noise)).max(0.0)
    } else {
        0.0
    }
}

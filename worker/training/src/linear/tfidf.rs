//! TF-IDF: (1 + ln count) × idf, scaled so that a text's words and its runs of characters each have
//! length 1.

use std::sync::LazyLock;

use super::terms::{Bag, Terms};

static DAMPED_COUNTS: LazyLock<[f32; 256]> =
    LazyLock::new(|| std::array::from_fn(|count| 1.0 + (count as f32).ln()));

/// For each term, ln((1 + rows) / (1 + rows that hold it)) + 1, or 0 if none of these rows holds it.
pub fn inverse_frequencies(terms: &Terms, rows: &[u32]) -> Vec<f32> {
    let mut holders = vec![0_u32; terms.keys.len()];
    for &row in rows {
        for &term in &terms.bags[row as usize].terms {
            holders[term as usize] += 1;
        }
    }
    let idf = |holders: u32| ((1.0 + rows.len() as f32) / (1.0 + holders as f32)).ln() + 1.0;
    let mut of_rare: [f32; 32] = std::array::from_fn(|holders| idf(holders as u32));
    of_rare[0] = 0.0;
    let lookup = |holders: u32| {
        of_rare
            .get(holders as usize)
            .copied()
            .unwrap_or_else(|| idf(holders))
    };
    holders.into_iter().map(lookup).collect()
}

/// Appends a value for each of the bag's terms.
pub fn extend(values: &mut Vec<f32>, bag: &Bag, idf: &[f32]) {
    let damped = &*DAMPED_COUNTS;
    let start = values.len();
    let terms = bag.terms.iter().zip(&bag.counts);
    values.extend(terms.map(|(&term, &count)| damped[usize::from(count)] * idf[term as usize]));
    let (words, runs) = values[start..].split_at_mut(bag.words);
    for part in [words, runs] {
        let scale = squared_length(part).max(f32::MIN_POSITIVE).sqrt().recip();
        for value in part {
            *value *= scale;
        }
    }
}

/// In several running sums, so that one addition need not wait for the last.
pub fn squared_length(values: &[f32]) -> f32 {
    let (eights, rest) = values.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for eight in eights {
        for (sum, value) in sums.iter_mut().zip(eight) {
            *sum += value * value;
        }
    }
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}

//! Models ranked across datasets: Friedman's test and Nemenyi's critical difference (Demšar 2006).

use statrs::distribution::{Continuous, ContinuousCDF, FisherSnedecor, Normal};

use super::paired::ALPHA;

pub struct Friedman {
    pub mean_ranks: Vec<f64>,
    pub chi_squared: f64,
    /// Iman and Davenport's form of it, and its p.
    pub f: f64,
    pub p: f64,
    pub critical_difference: f64,
}

/// From `[datasets][models]` merits, two or more of each. The best has rank 1, and equals share
/// their ranks.
pub fn friedman(merits: &[Vec<f64>]) -> Friedman {
    let n = merits.len() as f64;
    let k = merits[0].len() as f64;
    let ahead = |own: f64, other: &f64| {
        if (own - other).abs() < 1e-12 {
            0.5
        } else {
            f64::from(*other > own)
        }
    };
    let rank = |row: &Vec<f64>, model: usize| {
        0.5 + row
            .iter()
            .map(|other| ahead(row[model], other))
            .sum::<f64>()
    };
    let mean_ranks: Vec<f64> = (0..merits[0].len())
        .map(|model| merits.iter().map(|row| rank(row, model)).sum::<f64>() / n)
        .collect();
    let chi_squared = 12.0 * n / (k * (k + 1.0))
        * mean_ranks
            .iter()
            .map(|rank| (rank - (k + 1.0) / 2.0).powi(2))
            .sum::<f64>();
    let f = (n - 1.0) * chi_squared / (n * (k - 1.0) - chi_squared).max(1e-9);
    // When all datasets agree, F is infinite. No p can be below the chance that they do so by luck.
    let luck = (1..=merits[0].len())
        .map(|factor| (factor as f64).powf(1.0 - n))
        .product();
    let p = FisherSnedecor::new(k - 1.0, (k - 1.0) * (n - 1.0))
        .map_or(1.0, |distribution| distribution.sf(f))
        .max(luck);
    let critical_difference =
        studentized_range(merits[0].len()) * (k * (k + 1.0) / (12.0 * n)).sqrt();
    Friedman {
        mean_ranks,
        chi_squared,
        f,
        p,
        critical_difference,
    }
}

/// The range that `k` standard normal values exceed with chance [`ALPHA`].
fn studentized_range(k: usize) -> f64 {
    const STEP: f64 = 0.02;
    let normal = Normal::standard();
    let within = |range: f64| {
        let lowest_at = |x: f64| {
            k as f64 * normal.pdf(x) * (normal.cdf(x + range) - normal.cdf(x)).powi(k as i32 - 1)
        };
        (-400..400)
            .map(|step| lowest_at(f64::from(step) * STEP) * STEP)
            .sum::<f64>()
    };
    let halve = |(low, high): (f64, f64), _| {
        if within(low.midpoint(high)) < 1.0 - ALPHA {
            (low.midpoint(high), high)
        } else {
            (low, low.midpoint(high))
        }
    };
    (0..30).fold((0.0, 12.0), halve).0
}

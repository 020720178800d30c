//! The tree-structured Parzen estimator (Bergstra et al. 2011), with the joint kernel of Falkner et
//! al. 2018.
//!
//! Points are places in the unit cube. It draws candidates from a density over the best trials, and
//! prefers those where that density most exceeds the one over the rest.

use rand::RngExt;
use statrs::distribution::{ContinuousCDF, Normal};
use tenfold_common::seed::Generator;
use tenfold_common::study::{Dimension, Domain};

use super::Tuning;

/// Best first. A trial with no value has failed or is still running. It counts as bad, which steers
/// the trials that run at the same time apart.
pub fn candidates(
    space: &[Dimension],
    trials: Vec<(Vec<f64>, Option<f64>)>,
    tuning: &Tuning,
    generator: &mut Generator,
) -> Vec<Vec<f64>> {
    let mut ranked: Vec<(usize, f64)> = trials
        .iter()
        .enumerate()
        .filter_map(|(at, (_, value))| Some((at, (*value)?)))
        .collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    // Kernels narrow as results come in. The bad ones also narrow with each running trial, so that
    // it keeps new trials away from its own neighbourhood only.
    let good_bandwidth =
        tuning.good_bandwidth / (ranked.len().max(tuning.startup_trials) as f64).sqrt();
    let bad_bandwidth = tuning.bad_bandwidth / (trials.len() as f64).sqrt();
    ranked
        .truncate(((ranked.len() as f64 * tuning.good_share).ceil() as usize).min(tuning.max_good));
    let others = (0..trials.len())
        .rev()
        .filter(|at| ranked.iter().all(|(good, _)| good != at))
        .take(tuning.max_bad);
    let bad = Density::new(
        space,
        others.map(|at| (&trials[at].0[..], 1.0)).collect(),
        bad_bandwidth,
    );
    // The better a trial, the more it counts.
    let by_rank = (1..)
        .zip(&ranked)
        .map(|(rank, &(at, _))| (&trials[at].0[..], f64::from(rank).powi(-2)));
    let good = Density::new(space, by_rank.collect(), good_bandwidth);
    let drawn = (0..tuning.candidates).map(|_| good.draw(generator));
    let mut scored: Vec<(f64, Vec<f64>)> = drawn
        .map(|point| (good.at(&point) / bad.at(&point), point))
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, point)| point).collect()
}

/// A mixture of the uniform density and one kernel on each centre.
struct Density<'a> {
    /// For each dimension, the number of its values if it is a list.
    lists: Vec<Option<f64>>,
    /// Each with its weight. These average 1, which is the uniform density's.
    centres: Vec<(&'a [f64], f64)>,
    /// For each centre, the share of its normal kernel that lies inside the cube.
    inside: Vec<f64>,
    width: f64,
    /// The chance that a kernel forgets its value in a list.
    blur: f64,
}

impl<'a> Density<'a> {
    fn new(space: &[Dimension], mut centres: Vec<(&'a [f64], f64)>, width: f64) -> Self {
        let list = |dimension: &Dimension| {
            if let Domain::List(values) = &dimension.domain {
                Some(values.len() as f64)
            } else {
                None
            }
        };
        let lists: Vec<Option<f64>> = space.iter().map(list).collect();
        let usual = centres.iter().map(|(_, weight)| weight).sum::<f64>() / centres.len() as f64;
        for (_, weight) in centres.iter_mut() {
            *weight /= usual;
        }
        let blur = (2.0 / (centres.len() as f64 + 2.0)).clamp(0.15, 0.5);
        let within = |(&centre, _): (&f64, _)| {
            Normal::standard().cdf((1.0 - centre) / width) - Normal::standard().cdf(-centre / width)
        };
        let inside = centres.iter().map(|(centre, _)| {
            centre
                .iter()
                .zip(&lists)
                .filter(|(_, list)| list.is_none())
                .map(within)
                .product()
        });
        Self {
            inside: inside.collect(),
            lists,
            centres,
            width,
            blur,
        }
    }

    fn draw(&self, generator: &mut Generator) -> Vec<f64> {
        let mut lot = generator.random::<f64>() * (1 + self.centres.len()) as f64;
        let centre = self.centres.iter().find(|(_, weight)| {
            lot -= weight;
            lot < 0.0
        });
        let normal = Normal::standard();
        let place = |(axis, list): (usize, &Option<f64>)| match (
            centre.map(|(centre, _)| centre[axis]),
            list,
        ) {
            (Some(centre), Some(_)) if !generator.random_bool(self.blur) => centre,
            (Some(centre), None) => {
                let low = normal.cdf(-centre / self.width);
                let high = normal.cdf((1.0 - centre) / self.width);
                (centre
                    + self.width
                        * normal.inverse_cdf(low + (high - low) * generator.random::<f64>()))
                .clamp(0.0, 1.0)
            }
            _ => generator.random(),
        };
        self.lists.iter().enumerate().map(place).collect()
    }

    fn at(&self, point: &[f64]) -> f64 {
        let along = |((place, centre), list): ((&f64, &f64), &Option<f64>)| match *list {
            Some(values) => {
                self.blur
                    + (1.0 - self.blur)
                        * values
                        * f64::from((place * values).floor() == (centre * values).floor())
            }
            None => {
                (-0.5 * ((place - centre) / self.width).powi(2)).exp()
                    / (self.width * std::f64::consts::TAU.sqrt())
            }
        };
        let kernel = |((centre, weight), inside): (&(&[f64], f64), &f64)| {
            point
                .iter()
                .zip(*centre)
                .zip(&self.lists)
                .map(along)
                .product::<f64>()
                * weight
                / inside
        };
        (1.0 + self
            .centres
            .iter()
            .zip(&self.inside)
            .map(kernel)
            .sum::<f64>())
            / (1 + self.centres.len()) as f64
    }
}

//! Chooses the point of each trial.

use foldhash::HashSet;
use rand::RngExt;
use tenfold_common::seed::generator;
use tenfold_common::study::{Method, Model, Point};

use super::{Variant, tpe};
use crate::stats::mean;

/// A point whose settings have been tried is drawn again, this many times at most.
const DRAWS: usize = 24;

pub struct Sampler {
    pub method: Method,
    seed: u64,
    taken: HashSet<usize>,
}

/// What a proposal may look at.
pub struct Evidence<'a> {
    pub variants: &'a [Variant],
    /// The variants before this one have their results. The others count as still running.
    pub known: usize,
    pub folds: usize,
}

impl Evidence<'_> {
    /// Dropped variants have fewer folds, and folds differ in difficulty, so each merit is taken against the mean of
    /// its fold among the variants that have them all.
    fn values(&self) -> Vec<Option<f64>> {
        let merits: Vec<Vec<f64>> =
            self.variants[..self.known].iter().map(|variant| variant.merits().take(self.folds).collect()).collect();
        let whole: Vec<&Vec<f64>> = merits.iter().filter(|merits| merits.len() == self.folds).collect();
        let usual: Vec<f64> =
            (0..self.folds).map(|fold| mean(&whole.iter().map(|merits| merits[fold]).collect::<Vec<_>>())).collect();
        let value = |merits: &Vec<f64>| {
            (!merits.is_empty())
                .then(|| mean(&merits.iter().zip(&usual).map(|(own, usual)| own - usual).collect::<Vec<_>>()))
        };
        merits.iter().map(value).collect()
    }
}

impl Sampler {
    pub fn new(method: Method, seed: u64) -> Self {
        Self { method, seed, taken: HashSet::default() }
    }

    pub fn propose(
        &mut self,
        model: &Model,
        trial: usize,
        evidence: &Evidence,
        is_new: impl Fn(&Point) -> bool,
    ) -> Point {
        let mut generator = generator(self.seed, "search", &[trial as u64]);
        let at = |places: Vec<f64>| -> Point {
            model.sweep.iter().zip(places).map(|(dimension, place)| dimension.domain.at(place)).collect()
        };
        if self.method == Method::Grid {
            // In a random order: a budget then takes a fair sample, and racing meets a good rival early.
            let size = model.grid_size().unwrap_or(1);
            let fresh =
                std::iter::repeat_with(|| generator.random_range(0..size)).find(|&index| self.taken.insert(index));
            return model.grid_point(fresh.expect("the budget is within the grid"));
        }
        let mut candidates = Vec::new();
        if self.method == Method::Tpe && trial >= tpe::STARTUP_TRIALS && evidence.known >= tpe::STARTUP_RESULTS {
            let places = |variant: &Variant| {
                model.sweep.iter().zip(&variant.point).map(|(dimension, value)| dimension.domain.place(value)).collect()
            };
            let values = evidence.values().into_iter().chain(std::iter::repeat(None));
            candidates = tpe::candidates(
                &model.sweep,
                evidence.variants.iter().map(places).zip(values).collect(),
                &mut generator,
            );
        }
        let mut random = || at(model.sweep.iter().map(|_| generator.random()).collect());
        let fresh = candidates.into_iter().map(at).chain(std::iter::repeat_with(&mut random).take(DRAWS)).find(is_new);
        fresh.unwrap_or_else(random)
    }
}

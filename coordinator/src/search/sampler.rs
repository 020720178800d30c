//! Chooses the point of each trial.

use foldhash::HashSet;
use rand::RngExt;
use tenfold_common::seed::generator;
use tenfold_common::study::{Method, Model, Point};

use super::{Tuning, Variant, tpe};
use tenfold_report::stats::mean;

pub struct Sampler {
    pub method: Method,
    seed: u64,
    tuning: Tuning,
    /// The points of a grid that have been proposed.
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
    /// The value of each known variant. Dropped variants have fewer folds, and folds differ in
    /// difficulty, so each merit is taken against the mean of its fold among the variants that have
    /// them all.
    fn values(&self) -> Vec<Option<f64>> {
        let merits: Vec<Vec<f64>> = self.variants[..self.known]
            .iter()
            .map(|variant| variant.merits().take(self.folds).collect())
            .collect();
        let whole: Vec<&Vec<f64>> = merits
            .iter()
            .filter(|merits| merits.len() == self.folds)
            .collect();
        let usual: Vec<f64> = (0..self.folds)
            .map(|fold| mean(&whole.iter().map(|merits| merits[fold]).collect::<Vec<_>>()))
            .collect();
        let value = |merits: &Vec<f64>| {
            (!merits.is_empty()).then(|| {
                mean(
                    &merits
                        .iter()
                        .zip(&usual)
                        .map(|(own, usual)| own - usual)
                        .collect::<Vec<_>>(),
                )
            })
        };
        merits.iter().map(value).collect()
    }
}

impl Sampler {
    pub fn new(method: Method, seed: u64, tuning: Tuning) -> Self {
        Self {
            method,
            seed,
            tuning,
            taken: HashSet::default(),
        }
    }

    /// Passes over the trials that a stored search has had already.
    pub fn skip(&mut self, model: &Model, trials: usize) {
        if self.method == Method::Grid {
            for trial in 0..trials.min(model.grid_size().unwrap_or(0)) {
                self.next_in_grid(model, trial);
            }
        }
    }

    /// The order is random, so that a budget takes a fair sample and racing meets a good rival
    /// early.
    fn next_in_grid(&mut self, model: &Model, trial: usize) -> usize {
        let mut generator = generator(self.seed, "search", &[trial as u64]);
        let size = model.grid_size().unwrap_or(1);
        assert!(self.taken.len() < size, "the budget is within the grid");
        loop {
            let index = generator.random_range(0..size);
            if self.taken.insert(index) {
                return index;
            }
        }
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
            model
                .sweep
                .iter()
                .zip(places)
                .map(|(dimension, place)| dimension.domain.at(place))
                .collect()
        };
        if self.method == Method::Grid {
            return model.grid_point(self.next_in_grid(model, trial));
        }
        let mut candidates = Vec::new();
        if self.method == Method::Tpe
            && trial >= self.tuning.startup_trials
            && evidence.known >= self.tuning.startup_results
        {
            let places = |variant: &Variant| {
                model
                    .sweep
                    .iter()
                    .zip(&variant.point)
                    .map(|(dimension, value)| dimension.domain.place(value))
                    .collect()
            };
            let values = evidence.values().into_iter().chain(std::iter::repeat(None));
            candidates = tpe::candidates(
                &model.sweep,
                evidence.variants.iter().map(places).zip(values).collect(),
                &self.tuning,
                &mut generator,
            );
        }
        let mut random = || at(model.sweep.iter().map(|_| generator.random()).collect());
        let fresh = candidates
            .into_iter()
            .map(at)
            .chain(std::iter::repeat_with(&mut random).take(self.tuning.max_draws))
            .find(is_new);
        fresh.unwrap_or_else(random)
    }
}

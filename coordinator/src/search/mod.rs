//! One model's search on one dataset: which variants to try, and on which folds.
//!
//! Every decision about a trial reads only trials before it, and waits for them. So the proposals and the drops are
//! the same however many workers there are and in whatever order results arrive, and a larger budget only appends.

mod racing;
mod sampler;
mod tpe;

use foldhash::HashMap;
use tenfold_common::hash::Hash;
use tenfold_common::results::VariantState;
use tenfold_common::settings::Settings;
use tenfold_common::study::{Method, Model, Point, Search};

use self::racing::Rung;
use self::sampler::Sampler;
use crate::stats::mean;

/// After this many trials in a row that found nothing new, a space counts as exhausted.
const MOST_REPEATS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell {
    Unasked,
    Asked,
    /// More is better.
    Merit(f64),
    Failed,
}

impl Cell {
    pub fn merit(self) -> Option<f64> {
        if let Self::Merit(merit) = self { Some(merit) } else { None }
    }
}

pub struct Variant {
    pub point: Point,
    pub settings: Settings,
    /// One for each fold.
    pub cells: Vec<Cell>,
    dropped: bool,
}

impl Variant {
    pub fn state(&self) -> VariantState {
        if self.dropped {
            VariantState::Dropped
        } else if self.cells.iter().all(|cell| cell.merit().is_some()) {
            VariantState::Complete
        } else {
            VariantState::Incomplete
        }
    }

    /// Its merits from the first fold up to the first that has none.
    fn merits(&self) -> impl Iterator<Item = f64> {
        self.cells.iter().map_while(|cell| cell.merit())
    }
}

pub struct Searcher {
    pub model: Model,
    pub variants: Vec<Variant>,
    /// The first folds, which racing and TPE decide by. The rest stay unseen, so that a score on them is honest.
    pub searched_folds: usize,
    folds: usize,
    sampler: Sampler,
    rungs: Vec<Rung>,
    /// The variant that each trial came to. Trials with the same settings share one.
    trials: Vec<usize>,
    /// The trial that brought each variant.
    first_trials: Vec<usize>,
    by_settings: HashMap<Hash, usize>,
    budget: usize,
    /// How far proposals may run ahead of the settled trials.
    window: usize,
    /// The trials before this one are settled.
    settled: usize,
}

impl Searcher {
    /// With a fixed test set the `folds` are seeds and their merits validation scores: there is nothing to race over,
    /// and nothing to keep unseen.
    pub fn new(model: Model, search: &Search, folds: usize, folds_per_repeat: Option<usize>, seed: u64) -> Self {
        let (method, budget) = (search.method_for(&model), search.trials_for(&model));
        let half = folds_per_repeat.map(|folds| folds / 2).filter(|_| !model.sweep.is_empty());
        let rungs = half.filter(|_| search.racing).map_or_else(Vec::new, racing::rungs);
        let searched_folds = if method == Method::Tpe || !rungs.is_empty() { half.unwrap_or(folds) } else { 0 };
        let window = if method == Method::Tpe || search.seconds.is_some() { search.parallel } else { usize::MAX };
        let (variants, trials, first_trials, by_settings) = Default::default();
        let sampler = Sampler::new(method, seed);
        Self {
            model,
            variants,
            searched_folds,
            folds,
            sampler,
            rungs,
            trials,
            first_trials,
            by_settings,
            budget,
            window,
            settled: 0,
        }
    }

    pub fn is_swept(&self) -> bool {
        !self.model.sweep.is_empty()
    }

    pub fn trials(&self) -> usize {
        self.trials.len()
    }

    /// Proposes no more than this many trials in all.
    pub fn cap(&mut self, trials: usize) {
        self.budget = self.budget.min(trials);
    }

    pub fn record(&mut self, variant: usize, fold: usize, merit: Option<f64>) {
        self.variants[variant].cells[fold] = merit.map_or(Cell::Failed, Cell::Merit);
    }

    /// Makes every decision that the results so far allow, and returns the variants and folds that it newly wants.
    pub fn advance(&mut self) -> Result<Vec<(usize, usize)>, serde_json::Error> {
        let mut asked = Vec::new();
        for rung in 0..self.rungs.len() {
            let arrived = rung.checked_sub(1).map_or(self.variants.len(), |before| self.rungs[before].decided);
            let next = self.rungs.get(rung + 1).map_or(self.folds, |next| next.folds);
            for survivor in self.rungs[rung].decide(&mut self.variants[..arrived]) {
                self.ask(survivor, next, &mut asked);
            }
        }
        loop {
            while self.trials.get(self.settled).is_some_and(|&variant| self.is_settled(variant)) {
                self.settled += 1;
            }
            if self.trials.len() >= self.budget || self.trials.len() - self.settled >= self.window {
                return Ok(asked);
            }
            self.propose(&mut asked)?;
        }
    }

    /// Whether the search has learned all that it will from a variant.
    fn is_settled(&self, variant: usize) -> bool {
        let folds = if self.searched_folds > 0 { self.searched_folds } else { self.folds };
        match self.rungs.last() {
            Some(last) => variant < last.decided,
            None => self.variants[variant].cells[..folds].iter().all(|cell| *cell != Cell::Asked),
        }
    }

    fn propose(&mut self, asked: &mut Vec<(usize, usize)>) -> Result<(), serde_json::Error> {
        // What a trial may know is fixed by its number, not by what happens to have finished.
        let visible = (self.trials.len() + 1).saturating_sub(self.window);
        let known = self.first_trials.partition_point(|&trial| trial < visible);
        let name = |settings: &Settings| serde_json::to_vec(settings).map(|json| Hash::of(&json));
        let is_new = |point: &Point| {
            self.model.settings(point).and_then(|s| name(&s)).is_ok_and(|name| !self.by_settings.contains_key(&name))
        };
        let evidence = sampler::Evidence { variants: &self.variants, known, folds: self.searched_folds };
        let point = self.sampler.propose(&self.model, self.trials.len(), &evidence, is_new);
        let settings = self.model.settings(&point)?;
        let variant = *self.by_settings.entry(name(&settings)?).or_insert(self.variants.len());
        self.trials.push(variant);
        let repeats = self.trials.len() - self.first_trials.last().map_or(0, |trial| trial + 1);
        if variant < self.variants.len() && repeats >= MOST_REPEATS && self.sampler.method != Method::Grid {
            self.cap(self.trials.len());
        }
        if variant == self.variants.len() {
            self.first_trials.push(self.trials.len() - 1);
            self.variants.push(Variant { point, settings, cells: vec![Cell::Unasked; self.folds], dropped: false });
            self.ask(variant, self.rungs.first().map_or(self.folds, |rung| rung.folds), asked);
        }
        Ok(())
    }

    fn ask(&mut self, variant: usize, folds: usize, asked: &mut Vec<(usize, usize)>) {
        for (fold, cell) in
            self.variants[variant].cells[..folds].iter_mut().enumerate().filter(|(_, cell)| **cell == Cell::Unasked)
        {
            *cell = Cell::Asked;
            asked.push((variant, fold));
        }
    }

    pub fn unproposed(&self) -> usize {
        self.budget.saturating_sub(self.trials.len())
    }

    /// The most tasks that it may yet ask for.
    pub fn most_to_come(&self) -> usize {
        let racing = self.variants[self.rungs.last().map_or(self.variants.len(), |last| last.decided)..].iter();
        let unasked = racing
            .filter(|variant| !variant.dropped)
            .flat_map(|variant| &variant.cells)
            .filter(|cell| **cell == Cell::Unasked);
        unasked.count() + self.unproposed() * self.folds
    }

    /// A guess at the tasks that it will yet ask for: racing spares about half.
    pub fn likely_to_come(&self) -> usize {
        if self.rungs.is_empty() { self.most_to_come() } else { self.most_to_come() / 2 }
    }

    /// The complete variant with the best mean merit; the first of equals.
    pub fn leader(&self) -> Option<(usize, f64)> {
        let complete =
            self.variants.iter().enumerate().filter(|(_, variant)| variant.state() == VariantState::Complete);
        let means = complete.map(|(at, variant)| (at, variant.merits().sum::<f64>() / self.folds as f64));
        means.reduce(|best, next| if next.1 > best.1 { next } else { best })
    }

    /// The place in `variants` of the least promising one: a dropped one, or else the one furthest below the others on
    /// the folds that it has.
    pub fn weakest_of(&self, variants: &[usize]) -> usize {
        let merits =
            |fold: usize| variants.iter().filter_map(move |&variant| self.variants[variant].cells[fold].merit());
        let usual: Vec<f64> = (0..self.folds).map(|fold| mean(&merits(fold).collect::<Vec<_>>())).collect();
        let promise = |&variant: &usize| {
            let gaps =
                self.variants[variant].cells.iter().zip(&usual).filter_map(|(cell, usual)| Some(cell.merit()? - usual));
            (!self.variants[variant].dropped, mean(&gaps.collect::<Vec<_>>()))
        };
        variants
            .iter()
            .map(promise)
            .enumerate()
            .reduce(|least, next| if next.1 < least.1 { next } else { least })
            .map_or(0, |(at, _)| at)
    }

    /// The model's name, and for a variant of a sweep the swept settings that it has.
    pub fn name(&self, variant: usize) -> String {
        if !self.is_swept() {
            return self.model.name.clone();
        }
        let Variant { point, settings, .. } = &self.variants[variant];
        let has = |key: &str| {
            tenfold_common::settings::Key::named(key).is_none_or(|key| settings.has(key.scope) || key.name == "vectors")
        };
        let parts = self.model.sweep.iter().zip(point).filter(|(dimension, _)| has(&dimension.key)).map(
            |(dimension, value)| {
                format!(
                    "{}={}",
                    dimension.key.trim_start_matches("params."),
                    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                )
            },
        );
        format!("{}[{}]", self.model.name, parts.collect::<Vec<_>>().join(" "))
    }
}

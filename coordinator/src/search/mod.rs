//! One model's search on one dataset: which variants to try, and on which folds.
//!
//! Every decision about a trial reads only trials before it, and waits for them. So the proposals
//! and the drops are the same however many workers there are and in whatever order results arrive,
//! and a larger budget only appends.

mod racing;
mod sampler;
mod tpe;
mod tuning;

use foldhash::HashSet;
use tenfold_common::hash::Hash;
use tenfold_common::models::{Settings, SettingsError};
use tenfold_common::record::{ModelRecord, SearchState, VariantState};
use tenfold_common::selection;
use tenfold_common::study::{Method, Model, Point, Search};
use tenfold_report::stats::mean;

use self::racing::Rung;
use self::sampler::Sampler;
pub use self::tuning::Tuning;

/// What a search knows of one variant on one fold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell {
    Unasked,
    Asked,
    /// More is better.
    Merit(f64),
    Failed {
        diverged: bool,
    },
}

impl Cell {
    pub fn merit(self) -> Option<f64> {
        if let Self::Merit(merit) = self {
            Some(merit)
        } else {
            None
        }
    }
}

pub struct Variant {
    /// The trial that proposed it.
    pub trial: usize,
    pub point: Point,
    pub settings: Settings,
    /// One for each fold.
    pub cells: Vec<Cell>,
    dropped: bool,
}

impl Variant {
    pub fn state(&self) -> VariantState {
        let has_only_failures = || self.cells.iter().all(|cell| cell.merit().is_none());
        if self.dropped {
            VariantState::Dropped
        } else if self.cells.iter().all(|cell| cell.merit().is_some()) {
            VariantState::Complete
        } else if self.cells.contains(&Cell::Asked) {
            VariantState::Open
        } else if self.cells.contains(&Cell::Failed { diverged: true }) || has_only_failures() {
            VariantState::Failed
        } else {
            VariantState::Open
        }
    }

    /// Its merits from the first fold up to the first that has none.
    fn merits(&self) -> impl Iterator<Item = f64> {
        self.cells.iter().map_while(|cell| cell.merit())
    }
}

/// The folds that a search has to work with.
#[derive(Clone, Copy)]
pub struct SearchFolds {
    pub count: usize,
    /// `None` with a fixed test set. The folds are then seeds and their merits validation scores,
    /// so there is nothing to race over, and nothing to keep unseen.
    pub per_repeat: Option<usize>,
}

/// What a search has newly decided.
#[derive(Default)]
pub struct Decisions {
    /// The variants and folds that it wants trained.
    pub asked: Vec<(usize, usize)>,
    /// The variants that it has dropped or revived.
    pub changed: Vec<usize>,
}

pub struct Searcher {
    pub model: Model,
    pub variants: Vec<Variant>,
    /// The first folds, which racing and TPE decide by. The rest stay unseen, so that a score on
    /// them is honest.
    searched_folds: usize,
    folds: usize,
    tuning: Tuning,
    sampler: Sampler,
    rungs: Vec<Rung>,
    /// The points proposed so far. One that repeats a variant's settings, or is invalid, makes no
    /// variant.
    trials: usize,
    fingerprints: HashSet<Hash>,
    budget: usize,
    /// How far proposals may run ahead of the settled trials.
    window: usize,
    /// The variants before this index have all the results that the search needs from them.
    settled: usize,
    /// How many cells wait for a result.
    waiting: usize,
    /// The best complete variant, and its mean merit.
    winner: Option<(usize, f64)>,
}

impl Searcher {
    pub fn new(
        model: Model,
        search: &Search,
        folds: SearchFolds,
        seed: u64,
        tuning: Tuning,
    ) -> Self {
        let method = search.method_for(&model);
        let half = folds
            .per_repeat
            .map(|folds| folds / 2)
            .filter(|_| !model.sweep.is_empty());
        let rungs = half
            .filter(|_| search.racing)
            .map_or_else(Vec::new, racing::rungs);
        Self {
            variants: Vec::new(),
            searched_folds: if method == Method::Tpe || !rungs.is_empty() {
                half.unwrap_or(folds.count)
            } else {
                0
            },
            folds: folds.count,
            tuning,
            sampler: Sampler::new(method, seed, tuning),
            rungs,
            trials: 0,
            fingerprints: HashSet::default(),
            budget: search.trials_for(&model),
            window: if method == Method::Tpe || search.seconds.is_some() {
                search.parallel
            } else {
                usize::MAX
            },
            settled: 0,
            waiting: 0,
            winner: None,
            model,
        }
    }

    /// Takes over what a stored search proposed and dropped, and asks again for the folds that it
    /// had asked for.
    pub fn restore(&mut self, record: &ModelRecord) -> Result<Decisions, SettingsError> {
        let mut decisions = Decisions::default();
        for stored in &record.variants {
            let variant = self.add_variant(
                stored.trial,
                stored.point.clone(),
                stored.settings.clone().try_into()?,
            );
            self.variants[variant].dropped = stored.state == VariantState::Dropped;
            self.ask(
                variant,
                stored.cells.len().clamp(self.first_folds(), self.folds),
                &mut decisions,
            );
        }
        self.trials = record.search.trials;
        self.budget = record.search.budget;
        self.searched_folds = self.searched_folds.max(record.search.searched_folds);
        self.sampler.skip(&self.model, self.trials);
        Ok(decisions)
    }

    /// It is up to date after [`Self::advance`].
    pub fn state(&self) -> SearchState {
        SearchState {
            trials: self.trials,
            budget: self.budget,
            searched_folds: self.searched_folds,
            winner: self.winner.map(|(variant, _)| variant),
            is_finished: self.unproposed() == 0 && self.waiting == 0,
        }
    }

    pub fn is_swept(&self) -> bool {
        !self.model.sweep.is_empty()
    }

    /// Proposes no more than this many trials in all.
    pub fn cap(&mut self, trials: usize) {
        self.budget = self.budget.min(trials);
    }

    /// Tells it the result of a cell that it has asked for.
    pub fn tell(&mut self, variant: usize, fold: usize, result: Cell) {
        self.variants[variant].cells[fold] = result;
        self.waiting -= 1;
        if self.variants[variant].state() == VariantState::Complete {
            let merit = self.variants[variant].merits().sum::<f64>() / self.folds as f64;
            let mut candidates: Vec<(usize, f64)> =
                self.winner.into_iter().chain([(variant, merit)]).collect();
            candidates.sort_by_key(|&(variant, _)| variant);
            self.winner = selection::best(candidates);
        }
    }

    /// Makes every decision that the results so far allow.
    pub fn advance(&mut self) -> Decisions {
        let mut decisions = Decisions::default();
        for rung in 0..self.rungs.len() {
            let arrived = rung
                .checked_sub(1)
                .map_or(self.variants.len(), |before| self.rungs[before].decided);
            let next_folds = self
                .rungs
                .get(rung + 1)
                .map_or(self.folds, |next| next.folds);
            for variant in
                self.rungs[rung].decide(&mut self.variants[..arrived], self.tuning.significance)
            {
                if self.variants[variant].dropped {
                    decisions.changed.push(variant);
                } else {
                    self.ask(variant, next_folds, &mut decisions);
                }
            }
        }
        loop {
            while self.settled < self.variants.len() && self.is_settled(self.settled) {
                self.settled += 1;
            }
            let settled_trials = self
                .variants
                .get(self.settled)
                .map_or(self.trials, |variant| variant.trial);
            if self.trials >= self.budget || self.trials - settled_trials >= self.window {
                break;
            }
            self.propose(&mut decisions);
        }
        if self.tuning.revives && self.winner.is_none() && self.state().is_finished {
            self.revive(&mut decisions);
        }
        decisions
    }

    /// Gives the best dropped variant the rest of its folds. This is needed when every variant that
    /// racing preferred has failed on a later fold.
    fn revive(&mut self, decisions: &mut Decisions) {
        let dropped = || {
            self.variants
                .iter()
                .enumerate()
                .filter(|(_, variant)| variant.dropped)
        };
        let Some(folds) = dropped().map(|(_, variant)| variant.merits().count()).min() else {
            return;
        };
        let totals =
            dropped().map(|(number, variant)| (number, variant.merits().take(folds).sum()));
        if let Some((variant, _)) = selection::best(totals) {
            self.variants[variant].dropped = false;
            decisions.changed.push(variant);
            self.ask(variant, self.folds, decisions);
        }
    }

    /// Whether the search has learned all that it will from a variant.
    fn is_settled(&self, variant: usize) -> bool {
        let folds = if self.searched_folds > 0 {
            self.searched_folds
        } else {
            self.folds
        };
        match self.rungs.last() {
            Some(last) => variant < last.decided,
            None => self.variants[variant].cells[..folds]
                .iter()
                .all(|cell| *cell != Cell::Asked),
        }
    }

    fn propose(&mut self, decisions: &mut Decisions) {
        let trial = self.trials;
        self.trials += 1;
        // What a trial may know is fixed by its number, not by what happens to have finished.
        let visible = self.trials.saturating_sub(self.window);
        let known = self
            .variants
            .partition_point(|variant| variant.trial < visible);
        let new_settings = |point: &Point| {
            self.model
                .settings(point)
                .ok()
                .filter(|settings| !self.fingerprints.contains(&settings.fingerprint()))
        };
        let evidence = sampler::Evidence {
            variants: &self.variants,
            known,
            folds: self.searched_folds,
        };
        let point = self
            .sampler
            .propose(&self.model, trial, &evidence, |point| {
                new_settings(point).is_some()
            });
        if let Some(settings) = new_settings(&point) {
            let variant = self.add_variant(trial, point, settings);
            self.ask(variant, self.first_folds(), decisions);
            return;
        }
        let repeats = self.trials - self.variants.last().map_or(0, |variant| variant.trial + 1);
        if repeats >= self.tuning.max_repeats && self.sampler.method != Method::Grid {
            self.cap(self.trials);
        }
    }

    fn add_variant(&mut self, trial: usize, point: Point, settings: Settings) -> usize {
        self.fingerprints.insert(settings.fingerprint());
        self.variants.push(Variant {
            trial,
            point,
            settings,
            cells: vec![Cell::Unasked; self.folds],
            dropped: false,
        });
        self.variants.len() - 1
    }

    /// How many folds every variant gets.
    pub fn first_folds(&self) -> usize {
        self.rungs.first().map_or(self.folds, |rung| rung.folds)
    }

    fn ask(&mut self, variant: usize, folds: usize, decisions: &mut Decisions) {
        for (fold, cell) in self.variants[variant].cells[..folds].iter_mut().enumerate() {
            if *cell == Cell::Unasked {
                *cell = Cell::Asked;
                self.waiting += 1;
                decisions.asked.push((variant, fold));
            }
        }
    }

    pub fn unproposed(&self) -> usize {
        self.budget.saturating_sub(self.trials)
    }

    /// The most tasks that it may yet ask for.
    pub fn most_to_come(&self) -> usize {
        let racing = self.variants[self
            .rungs
            .last()
            .map_or(self.variants.len(), |last| last.decided)..]
            .iter();
        let unasked = racing
            .filter(|variant| !variant.dropped)
            .flat_map(|variant| &variant.cells)
            .filter(|cell| **cell == Cell::Unasked);
        unasked.count() + self.unproposed() * self.folds
    }

    /// A guess at the tasks that it will yet ask for: racing spares about half.
    pub fn likely_to_come(&self) -> usize {
        if self.rungs.is_empty() {
            self.most_to_come()
        } else {
            self.most_to_come() / 2
        }
    }

    /// The place in `variants` of the least promising one: a dropped one, or else the one furthest
    /// below the others on the folds that it has.
    pub fn weakest_of(&self, variants: &[usize]) -> usize {
        let merits = |fold: usize| {
            variants
                .iter()
                .filter_map(move |&variant| self.variants[variant].cells[fold].merit())
        };
        let usual: Vec<f64> = (0..self.folds)
            .map(|fold| mean(&merits(fold).collect::<Vec<_>>()))
            .collect();
        let promise = |&variant: &usize| {
            let gaps = self.variants[variant]
                .cells
                .iter()
                .zip(&usual)
                .filter_map(|(cell, usual)| Some(cell.merit()? - usual));
            (
                !self.variants[variant].dropped,
                mean(&gaps.collect::<Vec<_>>()),
            )
        };
        variants
            .iter()
            .map(promise)
            .enumerate()
            .reduce(|least, next| if next.1 < least.1 { next } else { least })
            .map_or(0, |(at, _)| at)
    }
}

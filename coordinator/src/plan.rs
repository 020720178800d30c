//! The planner: from a study and its results so far to the tasks that it wants next.
//!
//! It keeps nothing that cannot be had again by feeding it the stored results, which is how a study resumes, how it
//! reuses other studies' work, and how a report finds its variants.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use tenfold_common::hash::Hash;
use tenfold_common::metrics::Objective;
use tenfold_common::seed::derive;
use tenfold_common::settings::Settings;
use tenfold_common::study::{MAX_TASKS, MAX_TRIALS, Method, Model, Retention, Study};
use tenfold_common::task::{TRAINER_VERSION, Task};

use crate::layout::{FoldLayout, Layout};
use crate::scheduler::{Lane, Order};
use crate::search::Searcher;

/// While a sweep runs, this many of its most promising variants keep their checkpoints.
const CONTENDERS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the study comes to more than the limit of {MAX_TASKS} tasks")]
    TooManyTasks,
    #[error(
        "\"{0}\" is swept on a fixed test set, where only validation rows may pick the winner; set cv.validation above 0"
    )]
    NoValidation(String),
    #[error("the study is malformed: {0}")]
    Malformed(String),
}

/// How a task ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Scored { test: Option<f64>, validation: Option<f64> },
    Failed,
}

/// One model on one dataset.
pub struct Entry {
    pub dataset: usize,
    pub searcher: Searcher,
    /// For each variant, the task of each fold that it has asked for.
    pub tasks: Vec<Vec<Option<Hash>>>,
    contenders: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Place {
    entry: usize,
    variant: usize,
    fold: usize,
}

#[derive(Default)]
struct Planned {
    places: Vec<Place>,
    ending: Option<Ending>,
}

pub struct Plan {
    pub study: Study,
    /// The version that its tasks are named under. Only this release's can be trained.
    pub trainer: u32,
    /// One for each dataset.
    pub layouts: Vec<Layout>,
    pub entries: Vec<Entry>,
    tasks: HashMap<Hash, Planned>,
    /// The entries that have had news since they last advanced.
    stirred: BTreeSet<usize>,
    /// What searches have asked for, and has yet to become a task.
    asked: VecDeque<Place>,
    /// Tasks whose checkpoints have become unwanted.
    released: Vec<Hash>,
}

impl Plan {
    pub fn new(study: Study, layouts: Vec<Layout>) -> Result<Self, PlanError> {
        let (protocol, mut entries, mut most_tasks) = (&study.protocol, Vec::new(), 0_usize);
        for (dataset, (contest, layout)) in study.datasets.iter().zip(&layouts).enumerate() {
            for model in &contest.models {
                check(model, &study, layout, contest.positive)?;
                let folds = layout
                    .folds
                    .iter()
                    .filter(|fold| model.repeats.is_none_or(|repeats| fold.repeat < repeats.max(1)))
                    .count();
                let per_repeat = (!layout.fixed_test).then_some(protocol.cv.folds as usize);
                let mut searcher = Searcher::new(
                    model.clone(),
                    &protocol.search,
                    folds,
                    per_repeat,
                    derive(protocol.seed, "search", &[]),
                );
                if protocol.search.seconds.is_some() && protocol.search.trials.is_none() {
                    searcher.cap((MAX_TASKS / folds / study.datasets.len() / contest.models.len()).max(1));
                }
                most_tasks = most_tasks.saturating_add(searcher.most_to_come());
                entries.push(Entry { dataset, searcher, tasks: Vec::new(), contenders: Vec::new() });
            }
        }
        if most_tasks > MAX_TASKS {
            return Err(PlanError::TooManyTasks);
        }
        Ok(Self {
            stirred: (0..entries.len()).collect(),
            study,
            trainer: TRAINER_VERSION,
            layouts,
            entries,
            tasks: HashMap::default(),
            asked: VecDeque::new(),
            released: Vec::new(),
        })
    }

    /// Offers each newly wanted task to `find`, once. It answers with the task's ending if that is known already, and
    /// else the caller brings it to [`Self::record`] later.
    pub fn advance<E: From<PlanError>>(
        &mut self,
        find: impl FnMut(Order) -> Result<Option<Ending>, E>,
    ) -> Result<(), E> {
        self.advance_by(usize::MAX, find)
    }

    /// Like [`Self::advance`], but stops after `most` tasks, so that a large study holds nothing else up for long.
    pub fn advance_by<E: From<PlanError>>(
        &mut self,
        most: usize,
        mut find: impl FnMut(Order) -> Result<Option<Ending>, E>,
    ) -> Result<(), E> {
        for _ in 0..most {
            let Some(place @ Place { entry, variant, fold }) = self.next_place()? else { break };
            let order = self.order(entry, variant, fold);
            self.entries[entry].tasks[variant][fold] = Some(order.id);
            let (id, planned) = (order.id, self.tasks.entry(order.id).or_default());
            planned.places.push(place);
            if let Some(ending) = planned.ending {
                self.score(place, ending);
            } else if let Some(ending) = if planned.places.len() == 1 { find(order)? } else { None } {
                self.record(id, ending);
            }
        }
        Ok(())
    }

    fn next_place(&mut self) -> Result<Option<Place>, PlanError> {
        while self.asked.is_empty()
            && let Some(entry) = self.stirred.pop_first()
        {
            let Entry { searcher, tasks, .. } = &mut self.entries[entry];
            let asked = searcher.advance().map_err(|error| PlanError::Malformed(error.to_string()))?;
            tasks.extend(searcher.variants[tasks.len()..].iter().map(|variant| vec![None; variant.cells.len()]));
            self.asked.extend(asked.into_iter().map(|(variant, fold)| Place { entry, variant, fold }));
        }
        Ok(self.asked.pop_front())
    }

    pub fn is_under_way(&self) -> bool {
        self.asked.is_empty() && self.entries.iter().all(|entry| entry.searcher.trials() > 0)
    }

    /// Whether advancing would do nothing.
    pub fn is_current(&self) -> bool {
        self.asked.is_empty() && self.stirred.is_empty()
    }

    pub fn record(&mut self, task: Hash, ending: Ending) {
        if let Some(planned) = self.tasks.get_mut(&task).filter(|planned| planned.ending.is_none()) {
            planned.ending = Some(ending);
            planned.places.clone().into_iter().for_each(|place| self.score(place, ending));
        }
    }

    pub fn ending(&self, task: Hash) -> Option<Ending> {
        self.tasks.get(&task)?.ending
    }

    /// With a fixed test set, a search sees validation scores only.
    fn score(&mut self, Place { entry, variant, fold }: Place, ending: Ending) {
        let fixed_test = self.layouts[self.entries[entry].dataset].fixed_test;
        let merit = match ending {
            Ending::Scored { test, validation } => {
                let score = if fixed_test { validation } else { test };
                // A model that is not swept is picked by nothing, so it can do without.
                score
                    .map(|score| self.study.protocol.metric.merit(score))
                    .or((!self.entries[entry].searcher.is_swept()).then_some(0.0))
            }
            Ending::Failed => None,
        };
        self.entries[entry].searcher.record(variant, fold, merit);
        self.stirred.insert(entry);
        if self.entries[entry].searcher.is_swept() && self.study.protocol.checkpoints != Some(Retention::All) {
            self.contend(entry, variant);
        }
    }

    pub fn order(&self, entry: usize, variant: usize, fold: usize) -> Order {
        let Entry { dataset, searcher, .. } = &self.entries[entry];
        let place @ FoldLayout { repeat, fold, .. } = &self.layouts[*dataset].folds[fold];
        let name = match (self.layouts[*dataset].fixed_test, repeat) {
            (true, _) => format!("repeat {repeat}"),
            (false, 0) => format!("fold {fold}"),
            (false, _) => format!("repeat {repeat} fold {fold}"),
        };
        self.order_for(
            *dataset,
            searcher.variants[variant].settings.clone(),
            place,
            &format!("{} {name}", searcher.name(variant)),
        )
    }

    pub fn order_for(&self, dataset: usize, settings: Settings, fold: &FoldLayout, name: &str) -> Order {
        let (protocol, contest, layout) = (&self.study.protocol, &self.study.datasets[dataset], &self.layouts[dataset]);
        let (lane, cost) = (Lane::of(&settings, protocol.device), layout.cost(&settings));
        let task = Task {
            trainer: self.trainer,
            dataset: contest.data,
            split: fold.split,
            settings,
            objective: Objective::new(protocol.metric, contest.positive),
            seed: derive(protocol.seed, "task", &[fold.repeat.into(), fold.fold.into()]),
        };
        let (label, wants_checkpoint) =
            (format!("{} {name}", contest.name), protocol.checkpoints != Some(Retention::None));
        Order {
            id: task.id(),
            task: Arc::new(task),
            label,
            lane,
            cost,
            wants_checkpoint,
            probabilities: fold.test_rows * layout.classes,
        }
    }

    /// Counts `variant` among the contenders, and lets the weakest go. Only storage depends on this.
    fn contend(&mut self, entry: usize, variant: usize) {
        let Entry { searcher, contenders, .. } = &mut self.entries[entry];
        if !contenders.contains(&variant) {
            contenders.push(variant);
        }
        if contenders.len() > CONTENDERS {
            let at = searcher.weakest_of(contenders);
            let loser = contenders.swap_remove(at);
            let is_held = |place: &Place| {
                !self.entries[place.entry].searcher.is_swept()
                    || self.entries[place.entry].contenders.contains(&place.variant)
            };
            let tasks = self.entries[entry].tasks[loser].iter().flatten();
            self.released
                .extend(tasks.filter(|task| {
                    self.tasks[*task].ending.is_some() && !self.tasks[*task].places.iter().any(is_held)
                }));
        }
    }

    pub fn take_released(&mut self) -> Vec<Hash> {
        std::mem::take(&mut self.released)
    }

    /// The tasks whose checkpoints the ended study keeps, or `None` for all of them.
    pub fn kept(&self) -> Option<Vec<Hash>> {
        let leaders = self.entries.iter().filter_map(|entry| Some((entry, entry.searcher.leader()?)));
        let mut kept: Vec<(&Entry, usize)> = Vec::new();
        match self.study.protocol.checkpoints {
            Some(Retention::All) => return None,
            Some(Retention::None) => {}
            Some(Retention::Best) => kept.extend((0..self.layouts.len()).filter_map(|dataset| {
                let merit = |(entry, (variant, _)): (&Entry, (usize, f64))| self.test_merit(entry, variant);
                let best = leaders
                    .clone()
                    .filter(|(entry, _)| entry.dataset == dataset)
                    .reduce(|a, b| if merit(b) > merit(a) { b } else { a });
                best.map(|(entry, (variant, _))| (entry, variant))
            })),
            None => kept.extend(self.entries.iter().filter_map(|entry| {
                Some((entry, if entry.searcher.is_swept() { entry.searcher.leader()?.0 } else { 0 }))
            })),
        }
        Some(
            kept.iter().filter_map(|(entry, variant)| entry.tasks.get(*variant)).flatten().flatten().copied().collect(),
        )
    }

    fn test_merit(&self, entry: &Entry, variant: usize) -> f64 {
        let test = |task: &Hash| if let Ending::Scored { test, .. } = self.ending(*task)? { test } else { None };
        self.study
            .protocol
            .metric
            .merit(crate::stats::mean(&entry.tasks[variant].iter().flatten().filter_map(test).collect::<Vec<_>>()))
    }
}

/// A study file has been checked already, but a study can come from any peer.
fn check(model: &Model, study: &Study, layout: &Layout, positive: Option<u32>) -> Result<(), PlanError> {
    let search = &study.protocol.search;
    let coverable = search.method_for(model) != Method::Grid || model.grid_size().is_some();
    let valid = model.sweep.iter().all(|dimension| dimension.domain.is_valid()) && coverable;
    let budgeted = valid && search.parallel > 0 && (1..=MAX_TRIALS).contains(&search.trials_for(model));
    if !budgeted
        || positive.is_some_and(|class| class as usize >= layout.classes)
        || !(0.0..=1.0).contains(&study.protocol.rope)
    {
        Err(PlanError::Malformed(format!(
            "the sweep, search, rope or positive class of \"{}\" is out of range",
            model.name
        )))
    } else if layout.fixed_test && !model.sweep.is_empty() && study.protocol.cv.validation == 0.0 {
        Err(PlanError::NoValidation(model.name.clone()))
    } else {
        Ok(())
    }
}

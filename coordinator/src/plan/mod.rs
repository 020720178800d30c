//! The planner: from a running study and its results so far to the tasks that it wants next.
//!
//! Whatever it decides becomes a [`Change`] to the study's record. A study resumes from that
//! record.

mod check;
mod orders;
mod retention;

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use tenfold_common::layout::Layout;
use tenfold_common::record::{ModelRecord, SearchState, TaskResult, VariantRecord, VariantState};
use tenfold_common::seed::derive;
use tenfold_common::study::{MAX_TASKS, Study};
use tenfold_common::task::TaskId;

pub use self::check::PlanError;
pub use self::orders::{FeatureOrder, FoldOrder, fold_label, order};
use crate::search::{Cell, Decisions, SearchFolds, Searcher, Tuning};

/// Something to write into the study's record. Models are numbered through all datasets, as in the
/// record.
#[derive(Debug)]
pub enum Change {
    /// It has no cells yet.
    NewVariant {
        model: usize,
        variant: usize,
        record: VariantRecord,
    },
    VariantState {
        model: usize,
        variant: usize,
        state: VariantState,
    },
    Cell {
        place: Place,
        task: TaskId,
    },
    Search {
        model: usize,
        state: SearchState,
    },
}

/// A cell's position in the study.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub model: usize,
    pub variant: usize,
    pub fold: usize,
}

/// One model on one dataset.
pub struct ModelPlan {
    pub dataset: usize,
    pub searcher: Searcher,
    variants: Vec<VariantPlan>,
    recorded_search: Option<SearchState>,
    /// The variants whose checkpoints are kept while the sweep runs.
    contenders: Vec<usize>,
}

struct VariantPlan {
    name: String,
    recorded_state: VariantState,
    /// One for each fold that has become a task.
    tasks: Vec<TaskId>,
}

#[derive(Default)]
struct PlannedTask {
    /// Models with the same settings share their tasks.
    places: Vec<Place>,
    result: Option<TaskResult>,
}

pub struct Plan {
    pub study: Study,
    /// One for each dataset.
    pub layouts: Vec<Layout>,
    pub models: Vec<ModelPlan>,
    tasks: HashMap<TaskId, PlannedTask>,
    /// The models that have had a result since their search last advanced.
    dirty: BTreeSet<usize>,
    /// The cells that searches have asked for, and that have yet to become tasks.
    asked: VecDeque<Place>,
    changes: Vec<Change>,
    /// Tasks whose checkpoints have become unwanted.
    released: Vec<TaskId>,
}

impl Plan {
    pub fn new(study: Study, layouts: Vec<Layout>, tuning: Tuning) -> Result<Self, PlanError> {
        let protocol = &study.protocol;
        let mut models = Vec::new();
        for (index, (dataset, layout)) in study.datasets.iter().zip(&layouts).enumerate() {
            for model in &dataset.models {
                check::check(model, &study, layout, dataset.positive)?;
                let folds = SearchFolds {
                    count: layout.folds_of(model.repeats),
                    per_repeat: (!layout.fixed_test).then(|| layout.folds_per_repeat()),
                };
                let seed = derive(protocol.seed, "search", &[]);
                let mut searcher =
                    Searcher::new(model.clone(), &protocol.search, folds, seed, tuning);
                if protocol.search.seconds.is_some() && protocol.search.trials.is_none() {
                    searcher.cap(
                        (MAX_TASKS / folds.count / study.datasets.len() / dataset.models.len())
                            .max(1),
                    );
                }
                models.push(ModelPlan {
                    dataset: index,
                    searcher,
                    variants: Vec::new(),
                    recorded_search: None,
                    contenders: Vec::new(),
                });
            }
        }
        let plan = Self {
            dirty: (0..models.len()).collect(),
            study,
            layouts,
            models,
            tasks: HashMap::default(),
            asked: VecDeque::new(),
            changes: Vec::new(),
            released: Vec::new(),
        };
        if plan.most_to_come() > MAX_TASKS {
            Err(PlanError::TooManyTasks)
        } else {
            Ok(plan)
        }
    }

    /// Makes a new plan carry on from a record. Its results then come through [`Self::advance`],
    /// like any others.
    pub fn restore(&mut self, records: &[ModelRecord]) -> Result<(), PlanError> {
        let started = records
            .iter()
            .enumerate()
            .filter(|(_, record)| record.search.trials > 0);
        for (index, record) in started {
            let model = &mut self.models[index];
            let decisions = model.searcher.restore(record)?;
            model
                .variants
                .extend(record.variants.iter().map(|variant| VariantPlan {
                    name: variant.name.clone(),
                    recorded_state: variant.state,
                    tasks: Vec::new(),
                }));
            self.follow(index, decisions);
            // Until its results have come in again, the record must not name a winner or a complete
            // variant.
            for variant in 0..record.variants.len() {
                self.record_state(index, variant);
            }
            self.record_search(index);
        }
        Ok(())
    }

    /// Offers each newly wanted task to `find`, once. It answers with the task's result if that is
    /// known already, and else the caller brings it to [`Self::tell`] later. It stops after `limit`
    /// tasks, so that a large study holds nothing else up for long.
    pub fn advance<E>(
        &mut self,
        limit: usize,
        mut find: impl FnMut(FoldOrder) -> Result<Option<TaskResult>, E>,
    ) -> Result<(), E> {
        for _ in 0..limit {
            let Some(place) = self.next_place() else {
                break;
            };
            let order = self.order_at(place);
            let task = order.order.id;
            self.models[place.model].variants[place.variant]
                .tasks
                .push(task);
            self.changes.push(Change::Cell { place, task });
            let planned = self.tasks.entry(task).or_default();
            planned.places.push(place);
            if let Some(result) = planned.result {
                self.tell_searcher(place, result);
            } else if planned.places.len() == 1
                && let Some(result) = find(order)?
            {
                self.tell(task, result);
            }
        }
        Ok(())
    }

    fn next_place(&mut self) -> Option<Place> {
        while self.asked.is_empty()
            && let Some(index) = self.dirty.pop_first()
        {
            let decisions = self.models[index].searcher.advance();
            self.follow(index, decisions);
            self.record_search(index);
        }
        self.asked.pop_front()
    }

    fn follow(&mut self, index: usize, decisions: Decisions) {
        let model = &mut self.models[index];
        let new_variants = model
            .searcher
            .variants
            .iter()
            .enumerate()
            .skip(model.variants.len());
        for (number, variant) in new_variants {
            let record = VariantRecord {
                trial: variant.trial,
                name: model
                    .searcher
                    .model
                    .variant_name(&variant.point, &variant.settings),
                point: variant.point.clone(),
                settings: variant.settings.table().clone(),
                is_random: variant.settings.family().is_random(),
                state: VariantState::Open,
                cells: Vec::new(),
            };
            model.variants.push(VariantPlan {
                name: record.name.clone(),
                recorded_state: record.state,
                tasks: Vec::new(),
            });
            self.changes.push(Change::NewVariant {
                model: index,
                variant: number,
                record,
            });
        }
        for variant in decisions.changed {
            self.record_state(index, variant);
        }
        self.asked
            .extend(decisions.asked.into_iter().map(|(variant, fold)| Place {
                model: index,
                variant,
                fold,
            }));
    }

    fn record_search(&mut self, model: usize) {
        let state = self.models[model].searcher.state();
        if self.models[model].recorded_search.replace(state) != Some(state) {
            self.changes.push(Change::Search { model, state });
        }
    }

    fn record_state(&mut self, model: usize, variant: usize) {
        let state = self.models[model].searcher.variants[variant].state();
        if std::mem::replace(
            &mut self.models[model].variants[variant].recorded_state,
            state,
        ) != state
        {
            self.changes.push(Change::VariantState {
                model,
                variant,
                state,
            });
        }
    }

    fn order_at(&self, place: Place) -> FoldOrder {
        let model = &self.models[place.model];
        let layout = &self.layouts[model.dataset];
        let fold = &layout.folds[place.fold];
        let label = format!(
            "{} {}",
            model.variants[place.variant].name,
            fold_label(layout, fold)
        );
        let settings = model.searcher.variants[place.variant].settings.clone();
        let mut found = order(&self.study, model.dataset, layout, fold, settings, &label);
        found.order.goes_first &= model.searcher.model.sweep.is_empty();
        found.order.is_promoted = place.fold >= model.searcher.first_folds();
        found.order.pace = place.model;
        found.order.wants_checkpoint &= !model.searcher.model.is_for_curve;
        found
    }

    /// Only the first result of a task counts.
    pub fn tell(&mut self, task: TaskId, result: TaskResult) {
        let Some(planned) = self
            .tasks
            .get_mut(&task)
            .filter(|planned| planned.result.is_none())
        else {
            return;
        };
        planned.result = Some(result);
        for place in planned.places.clone() {
            self.tell_searcher(place, result);
        }
    }

    fn tell_searcher(&mut self, place: Place, result: TaskResult) {
        let model = &mut self.models[place.model];
        let cell = match result {
            TaskResult::Failed { diverged } => Cell::Failed { diverged },
            // With a fixed test set, a search sees validation scores only.
            TaskResult::Scored {
                test, validation, ..
            } => {
                match if self.layouts[model.dataset].fixed_test {
                    validation
                } else {
                    test
                } {
                    Some(score) => Cell::Merit(self.study.protocol.metric.merit(score)),
                    None if model.searcher.is_swept() => Cell::Failed { diverged: false },
                    // A model that is not swept needs no score to be picked by.
                    None => Cell::Merit(0.0),
                }
            }
        };
        model.searcher.tell(place.variant, place.fold, cell);
        self.dirty.insert(place.model);
        self.record_state(place.model, place.variant);
        self.update_contenders(place.model, place.variant);
    }

    /// Ends the time budget.
    pub fn stop_proposing(&mut self) {
        for (index, model) in self.models.iter_mut().enumerate() {
            model.searcher.cap(model.searcher.state().trials.max(1));
            self.dirty.insert(index);
        }
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Whether every model's first cells have become tasks.
    pub fn has_started(&self) -> bool {
        self.asked.is_empty()
            && self
                .models
                .iter()
                .all(|model| model.searcher.state().trials > 0)
    }

    /// Whether advancing would do nothing.
    pub fn is_current(&self) -> bool {
        self.asked.is_empty() && self.dirty.is_empty()
    }

    /// The cells that have been asked for, and have yet to become tasks.
    pub fn backlog(&self) -> usize {
        self.asked.len()
    }

    /// The most tasks that its searches may yet ask for.
    pub fn most_to_come(&self) -> usize {
        self.models.iter().fold(0, |sum, model| {
            sum.saturating_add(model.searcher.most_to_come())
        })
    }

    /// Whether every model has a winner, and no variant lacks only some of its folds. A point of a
    /// sweep that cannot be trained at all is a finding, and leaves the study complete.
    pub fn is_complete(&self) -> bool {
        self.models.iter().all(|model| {
            model.searcher.state().winner.is_some()
                && model
                    .variants
                    .iter()
                    .all(|variant| variant.recorded_state != VariantState::Open)
        })
    }
}

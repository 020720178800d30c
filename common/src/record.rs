//! The record of what a study did: its variants, their tasks, and each model's winner.
//!
//! The coordinator writes each part when it is decided. Reports, exports and the dashboard read
//! only this, so they do not depend on today's defaults or search algorithms.

use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::models::Table;
use crate::selection::{self, Contenders};
use crate::status::Progress;
use crate::study::{Model, Point, Study};
use crate::task::{DeviceKind, TaskId};

pub struct StudyRecord {
    pub study: Study,
    /// One for each dataset.
    pub layouts: Vec<Layout>,
    pub progress: Progress,
    /// The version of Tenfold that it was submitted to.
    pub release: String,
    /// For each dataset in turn, one for each of its models.
    pub models: Vec<ModelRecord>,
}

/// One model on one dataset.
pub struct ModelRecord {
    pub dataset: usize,
    /// Its index among the dataset's models.
    pub model: usize,
    pub search: SearchState,
    pub variants: Vec<VariantRecord>,
}

/// How far a model's search has come. A model with no sweep is a search of one trial.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchState {
    /// The points proposed so far, including those that repeated a variant.
    pub trials: usize,
    /// The most trials that it may have.
    pub budget: usize,
    /// The first folds, which racing and TPE decide by.
    pub searched_folds: usize,
    /// The best complete variant so far.
    pub winner: Option<usize>,
    pub is_finished: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct VariantRecord {
    /// The trial that proposed it.
    pub trial: usize,
    pub name: String,
    pub point: Point,
    /// As [`crate::models::Settings::table`] gave them.
    pub settings: Table,
    pub is_random: bool,
    pub state: VariantState,
    /// One for each fold that it has asked for. Those are always the first folds.
    pub cells: Vec<Cell>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VariantState {
    /// Some of its folds have no result, and may yet get one.
    Open,
    Complete,
    /// Racing found it to be behind.
    Dropped,
    /// It diverged, or failed on every fold that it tried. In a sweep, that is a finding about its
    /// settings.
    Failed,
}

/// One variant on one fold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cell {
    pub task: TaskId,
    pub result: Option<TaskResult>,
}

/// How a task ended for a study.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TaskResult {
    /// The scores are by the study's metric.
    Scored {
        device: DeviceKind,
        test: Option<f64>,
        validation: Option<f64>,
    },
    Failed {
        diverged: bool,
    },
}

impl Cell {
    pub fn test_score(&self) -> Option<f64> {
        if let Some(TaskResult::Scored { test, .. }) = self.result {
            test
        } else {
            None
        }
    }
}

impl StudyRecord {
    pub fn model(&self, record: &ModelRecord) -> &Model {
        &self.study.datasets[record.dataset].models[record.model]
    }

    /// Those that are compared.
    pub fn models_on(&self, dataset: usize) -> impl Iterator<Item = &ModelRecord> {
        self.models
            .iter()
            .filter(move |model| model.dataset == dataset && !self.model(model).is_for_curve)
    }

    /// The variants that a model's score is picked among. On a fixed test set the winner was picked
    /// by its validation scores, so it is the only one, and every repeat is honest.
    pub fn contenders(&self, model: &ModelRecord) -> Contenders {
        let layout = &self.layouts[model.dataset];
        let mut variants = Vec::new();
        for (number, variant) in model.variants.iter().enumerate() {
            if variant.state == VariantState::Complete
                && (!layout.fixed_test || model.search.winner == Some(number))
            {
                let scores = variant.cells.iter().filter_map(Cell::test_score);
                variants.push((
                    number,
                    scores
                        .map(|score| self.study.protocol.metric.merit(score))
                        .collect(),
                ));
            }
        }
        let searched_folds = if layout.fixed_test {
            0
        } else {
            model.search.searched_folds
        };
        Contenders {
            variants,
            folds_per_repeat: layout.folds_per_repeat(),
            searched_folds,
        }
    }

    /// The model with the best honest score by the study's metric.
    pub fn leader_on(&self, dataset: usize) -> Option<&ModelRecord> {
        let finished = self
            .models_on(dataset)
            .filter(|model| model.search.is_finished);
        let merits =
            finished.filter_map(|model| Some((model, self.contenders(model).honest_merit()?)));
        selection::best(merits).map(|(model, _)| model)
    }
}

impl ModelRecord {
    pub fn winner(&self) -> Option<&VariantRecord> {
        self.variants.get(self.search.winner?)
    }
}

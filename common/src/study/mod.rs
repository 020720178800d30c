//! A study: datasets, models, and how to compare them.
//!
//! The user writes a [`StudyFile`], full of names and paths. [`prepare`] reads what it points to, and gives the
//! [`Study`] that a coordinator receives, in which data is named by its hash.

mod attachments;
mod file;
mod model;
mod models;
mod prepare;
mod schema;
mod section;
mod sweep;

use serde::{Deserialize, Serialize};

pub use self::file::{DatasetEntry, LINE_UP, StudyFile};
pub use self::model::{Dimension, Domain, Model, Point};
pub use self::prepare::{PrepareError, Prepared, prepare};
pub use self::schema::json_schema;
pub use self::section::StudyError;
use crate::folds::CrossValidation;
use crate::hash::Hash;
use crate::metrics::Metric;
use crate::read::TextColumns;
use crate::task::DeviceKind;

/// The most tasks that one study may come to.
pub const MAX_TASKS: usize = 2_000_000;
pub const MAX_TRIALS: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Study {
    pub protocol: Protocol,
    pub datasets: Vec<Contest>,
}

/// What holds for every dataset and model of a study.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: String,
    pub seed: u64,
    pub metric: Metric,
    /// The dataset whose skewed classes made macro F1 the metric, when the user had set none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skewed_dataset: Option<String>,
    /// The region of practical equivalence: gaps smaller than this do not matter.
    pub rope: f64,
    pub cv: CrossValidation,
    /// The kind of device that networks must train on.
    pub device: Option<DeviceKind>,
    /// Unless set, every model keeps its checkpoints, and a swept model those of its leading variant.
    pub checkpoints: Option<Retention>,
    pub search: Search,
}

impl Protocol {
    pub fn new(name: String) -> Self {
        let (metric, cv, search) = Default::default();
        Self { name, seed: 0, metric, skewed_dataset: None, rope: 0.01, cv, device: None, checkpoints: None, search }
    }
}

/// Whose checkpoints a study keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    All,
    /// Each dataset's leader.
    Best,
    None,
}

/// How each swept model is searched on each dataset.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// Unless set: a grid where the space has only lists and no budget cuts it short, and else TPE.
    pub method: Option<Method>,
    pub trials: Option<usize>,
    /// No variant is proposed later than this after the study was submitted.
    pub seconds: Option<f64>,
    pub racing: bool,
    /// How many trials an adaptive or timed search may have under way.
    pub parallel: usize,
}

impl Default for Search {
    fn default() -> Self {
        Self { method: None, trials: None, seconds: None, racing: true, parallel: 16 }
    }
}

impl Search {
    const DEFAULT_TRIALS: usize = 50;

    pub fn method_for(&self, model: &Model) -> Method {
        let fits = |size: usize| self.trials.is_none_or(|trials| size <= trials) && self.seconds.is_none();
        let only_lists = model.sweep.iter().all(|dimension| matches!(dimension.domain, Domain::List(_)));
        match self.method {
            _ if model.sweep.is_empty() => Method::Grid,
            Some(method) => method,
            None if only_lists && model.grid_size().is_some_and(fits) => Method::Grid,
            None => Method::Tpe,
        }
    }

    /// The most points that will be proposed.
    pub fn trials_for(&self, model: &Model) -> usize {
        match self.method_for(model) {
            Method::Grid => model.grid_size().unwrap_or(0).min(self.trials.unwrap_or(usize::MAX)),
            _ => self.trials.unwrap_or(if self.seconds.is_some() { MAX_TRIALS } else { Self::DEFAULT_TRIALS }),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Grid,
    Random,
    Tpe,
}

/// One dataset, and the models as they are on it: their vectors differ from one dataset to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contest {
    pub name: String,
    pub data: Hash,
    /// The class that precision, recall and F1 are of.
    pub positive: Option<u32>,
    /// What an exported model looks for in the tables that it labels.
    #[serde(default)]
    pub text_columns: Option<TextColumns>,
    pub models: Vec<Model>,
}

impl Study {
    /// Every blob that the study names.
    pub fn inputs(&self) -> std::collections::BTreeSet<Hash> {
        let of_contest =
            |contest: &Contest| Vec::from_iter(contest.models.iter().flat_map(Model::inputs).chain([contest.data]));
        self.datasets.iter().flat_map(of_contest).collect()
    }
}

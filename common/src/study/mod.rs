//! A study: datasets, models, and how to compare them.
//!
//! The user writes a [`StudyFile`], full of names and paths. [`prepare`] reads what it points to, and gives the
//! [`Study`] that a coordinator receives, in which data is named by its hash.

mod file;
mod models;
mod prepare;
mod section;

use serde::{Deserialize, Serialize};

pub use self::file::{DatasetEntry, StudyFile};
pub use self::models::ModelEntry;
pub use self::prepare::{PrepareError, Prepared, prepare};
pub use self::section::StudyError;
use crate::folds::CrossValidation;
use crate::hash::Hash;
use crate::metrics::Metric;
use crate::settings::Settings;
use crate::task::DeviceKind;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Study {
    #[serde(flatten)]
    pub protocol: Protocol,
    pub datasets: Vec<Contest>,
}

/// What holds for every dataset and model of a study.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: String,
    pub seed: u64,
    pub metric: Metric,
    /// The region of practical equivalence: gaps smaller than this do not matter.
    pub rope: f64,
    pub cv: CrossValidation,
    /// The kind of device that networks must train on.
    pub device: Option<DeviceKind>,
}

impl Protocol {
    pub fn new(name: String) -> Self {
        Self { name, seed: 0, metric: Metric::default(), rope: 0.01, cv: CrossValidation::default(), device: None }
    }
}

/// One dataset, and the models as they are on it: their vectors differ from one dataset to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contest {
    pub name: String,
    pub data: Hash,
    pub models: Vec<Model>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub settings: Settings,
    /// Trains on only this many of the study's repeats.
    pub repeats: Option<u32>,
}

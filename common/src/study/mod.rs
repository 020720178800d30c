//! A study: datasets, models, and how to compare them.
//!
//! The client makes it from a study file. Data is named by its hash in it, and never by a path.

mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::model::{Attachment, Dimension, Domain, Model, Point};
use crate::dataset::TextColumns;
use crate::folds::CrossValidation;
use crate::hash::Hash;
use crate::metrics::Metric;
use crate::models::Kind;
use crate::provenance::Labelling;
use crate::task::DeviceKind;

/// A submitted study's number on its coordinator.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct StudyId(pub i64);

/// As users write it: `#3`.
impl fmt::Display for StudyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// Which submissions of which study a user means.
#[derive(Debug, Clone, PartialEq)]
pub enum StudyRef {
    /// Any study.
    Latest,
    Number(StudyId),
    Name(String),
    /// The submissions of one file, which has `name` in it. A file may be known by several origins.
    File {
        name: String,
        origins: Vec<Origin>,
    },
}

impl fmt::Display for StudyRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => Ok(()),
            Self::Number(id) => id.fmt(f),
            Self::Name(name) | Self::File { name, .. } => name.fmt(f),
        }
    }
}

/// The file that a study was submitted from: `host:/path`, or a path from the folder that holds the
/// state folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin(pub String);

/// The most tasks that one study may come to.
pub const MAX_TASKS: usize = 2_000_000;
pub const MAX_TRIALS: usize = 100_000;
/// For a metric in the unit of the target, it is this share of the standard deviation.
pub const USUAL_ROPE: f64 = 0.01;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Study {
    pub protocol: Protocol,
    pub datasets: Vec<StudyDataset>,
    /// The version of the family of each kind of model in it.
    pub versions: BTreeMap<String, u32>,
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
    /// Unless set, every model keeps its checkpoints, and a swept model those of its leading
    /// variant.
    pub checkpoints: Option<Retention>,
    pub search: Search,
}

impl Protocol {
    pub fn new(name: String) -> Self {
        Self {
            name,
            seed: 0,
            metric: Metric::default(),
            skewed_dataset: None,
            rope: USUAL_ROPE,
            cv: CrossValidation::default(),
            device: None,
            checkpoints: None,
            search: Search::default(),
        }
    }
}

/// Whose checkpoints a study keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    /// Those of every variant.
    All,
    /// Those of each model's best variant.
    Winners,
    /// Each dataset's leader.
    Best,
    /// Nobody's.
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
        Self {
            method: None,
            trials: None,
            seconds: None,
            racing: true,
            parallel: 16,
        }
    }
}

impl Search {
    const DEFAULT_TRIALS: usize = 50;

    pub fn method_for(&self, model: &Model) -> Method {
        let fits =
            |size: usize| self.trials.is_none_or(|trials| size <= trials) && self.seconds.is_none();
        let only_lists = model
            .sweep
            .iter()
            .all(|dimension| matches!(dimension.domain, Domain::List(_)));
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
            Method::Grid => model
                .grid_size()
                .unwrap_or(0)
                .min(self.trials.unwrap_or(usize::MAX)),
            _ => self.trials.unwrap_or(if self.seconds.is_some() {
                MAX_TRIALS
            } else {
                Self::DEFAULT_TRIALS
            }),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Grid,
    Random,
    Tpe,
}

/// One dataset, and the models as they are on it: their vectors differ from one dataset to the
/// next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StudyDataset {
    pub name: String,
    pub data: Hash,
    /// Its [`crate::row_notes::RowNotes`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_notes: Option<Hash>,
    /// The class that precision, recall and F1 are of.
    pub positive: Option<u32>,
    /// What an exported model looks for in the tables that it labels.
    #[serde(default)]
    pub text_columns: Option<TextColumns>,
    /// The same for the second text of a pair, and for ids: a name, or a position from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair_column: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_column: Option<String>,
    #[serde(default)]
    pub labelling: Labelling,
    /// The rope for metrics in the unit of its numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rope: Option<f64>,
    pub models: Vec<Model>,
    /// The optional models whose encoders could not be downloaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_models: Vec<String>,
}

impl Study {
    /// A study of this release's versions of its models.
    pub fn new(protocol: Protocol, datasets: Vec<StudyDataset>) -> Self {
        let kinds = datasets
            .iter()
            .flat_map(|dataset| &dataset.models)
            .flat_map(Model::kinds);
        let versions = kinds
            .map(|kind| (kind.name.clone(), kind.plain.family().version()))
            .collect();
        Self {
            protocol,
            datasets,
            versions,
        }
    }

    /// Whether this release trains the kind to the same numbers as the one that made the study.
    pub fn can_train(&self, kind: &str) -> bool {
        Kind::named(kind)
            .is_some_and(|known| self.versions.get(kind) == Some(&known.plain.family().version()))
    }

    /// Every blob that the study names.
    pub fn inputs(&self) -> BTreeSet<Hash> {
        let mut blobs = BTreeSet::new();
        for dataset in &self.datasets {
            blobs.insert(dataset.data);
            blobs.extend(dataset.row_notes);
            blobs.extend(dataset.models.iter().flat_map(Model::inputs));
        }
        blobs
    }
}

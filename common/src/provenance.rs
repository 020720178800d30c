//! What an exported model records of where it came from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hash::Hash;
use crate::metrics::{Estimate, Metric};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The release of Tenfold that ran the study.
    pub version: String,
    pub data: DataRecord,
    /// What the study ranked by.
    pub metric: Metric,
    pub positive: Option<String>,
    /// Cross-validated, as on the leaderboard.
    pub scores: BTreeMap<Metric, Estimate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DataRecord {
    /// As in `results.json`.
    pub hash: Hash,
    /// [`crate::dataset::Dataset::content_hash`].
    pub content_hash: Hash,
    pub rows: usize,
    #[serde(flatten)]
    pub labelling: Labelling,
}

/// How a table's cells became a dataset's targets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Labelling {
    /// The columns, each by its name or its position from 1.
    pub label: Vec<String>,
    /// Labels, and the classes that they became.
    pub labels: BTreeMap<String, String>,
    /// Labels whose rows were left out.
    pub drop: Vec<String>,
}

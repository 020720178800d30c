//! The user's own program as a model. `docs/commands.md` has its contract.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DataSize, Family, Needs};
use crate::allowed::paths;
use crate::hash::Hash;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The files and folders that travel with it.
    #[schemars(schema_with = "paths")]
    pub files: BTreeMap<String, Hash>,
    /// A table that the program receives.
    pub params: BTreeMap<String, Value>,
}

/// Whether `path` stays inside whatever folder it is joined to.
pub fn is_relative_path(path: &str) -> bool {
    path.split('/')
        .all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', '\0']))
}

impl Family for Command {
    fn version(&self) -> u32 {
        2
    }

    fn needs(&self) -> Needs {
        Needs::Commands
    }

    fn cost(&self, data: &DataSize) -> f64 {
        1e5 * data.tokens as f64
    }

    fn inputs(&self) -> Vec<Hash> {
        self.files.values().copied().collect()
    }

    fn conflict(&self, _: &str, _: &Value) -> Option<&'static str> {
        Some("a command gets only its `params`: write this as params = { … }")
    }

    fn fault(&self) -> Option<&'static str> {
        let stays_inside = self.files.keys().all(|path| is_relative_path(path));
        (!stays_inside).then_some("files must be paths inside the command's folder")
    }
}

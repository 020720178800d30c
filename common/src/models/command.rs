//! The user's own program as a model. `docs/commands.md` has its contract.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DataSize, Family, Needs};
use crate::allowed::{or_false, paths};
use crate::hash::Hash;
use crate::resources::{GIB, Resources, parse_memory};

/// The settings that change no result, and so are no part of a task's id.
pub(super) const INCIDENTAL: [&str; 2] = ["memory", "predict"];
/// What is set aside for a program that does not say.
const USUAL_MEMORY: u64 = 3 * GIB / 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The program that labels new texts with an export, and its arguments.
    pub predict: Vec<String>,
    /// The files and folders that travel with it.
    #[schemars(schema_with = "paths")]
    pub files: BTreeMap<String, Hash>,
    /// A table that the program receives.
    pub params: BTreeMap<String, Value>,
    /// The cores that the program gets.
    #[schemars(range(min = 1, max = 1024))]
    pub cores: u32,
    /// The memory that the program needs, such as "8 GiB".
    #[schemars(schema_with = "memory_schema")]
    pub memory: Option<String>,
    /// Whether the program gets an NVIDIA GPU.
    pub gpu: bool,
}

fn memory_schema(_: &mut SchemaGenerator) -> Schema {
    or_false(json_schema!({"type": "string", "format": "size"}))
}

impl Default for Command {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            predict: Vec::new(),
            files: BTreeMap::new(),
            params: BTreeMap::new(),
            cores: 1,
            memory: None,
            gpu: false,
        }
    }
}

impl Command {
    /// The memory that it asks for, in bytes.
    pub fn memory_bytes(&self) -> Option<u64> {
        parse_memory(self.memory.as_ref()?).ok()
    }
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

    fn resources(&self, _: &DataSize) -> Resources {
        Resources {
            cores: self.cores,
            memory: self.memory_bytes().unwrap_or(USUAL_MEMORY),
            gpu_memory: 0,
            is_memory_firm: self.memory.is_some(),
            gpu: self.gpu,
        }
    }

    fn checkpoint_bytes(&self, _: &DataSize) -> f64 {
        0.0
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

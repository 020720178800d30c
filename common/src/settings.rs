//! A model's settings: their defaults, their ranges, and which models have them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::hash::Hash;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Nbsvm,
    Cnn,
    Lstm,
    Gru,
    Mlstm,
    /// The user's own program.
    Command,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pooling {
    Last,
    Mean,
    Max,
    GlobalAttention,
    SelfAttention,
    HierarchicalAttention,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    /// Training may round the factors of matrix products, and what it keeps for the backward pass, to bfloat16.
    Mixed,
    F32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClassWeights {
    None,
    /// Each class weighs the same in the loss, however few its rows.
    Balanced,
}

/// Everything that defines a model. It is written as a flat table of only the settings in force, so a setting
/// that a model does not have never changes a task's name. `docs/study.md` describes each one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct Settings {
    pub kind: Kind,
    pub pooling: Pooling,
    pub bidirectional: bool,
    pub layers: usize,
    pub hidden: usize,
    pub filters: usize,
    pub embedding: usize,
    /// The vectors of the dataset's words.
    pub vectors: Option<Hash>,
    pub tune_vectors: bool,
    pub vector_length: f64,
    pub attention_size: usize,
    pub hops: usize,
    pub penalty: f64,
    pub dropout: f64,
    pub input_dropout: f64,
    pub word_dropout: f64,
    /// `None` follows the number of training rows: see [`Self::batch_for`].
    pub batch: Option<usize>,
    pub learning_rate: f64,
    pub clip: f64,
    pub averaging: bool,
    pub epochs: u32,
    pub patience: u32,
    pub vocabulary: usize,
    pub max_length: usize,
    pub precision: Precision,
    pub class_weights: ClassWeights,
    pub c: f64,
    pub beta: f64,
    pub command: Vec<String>,
    /// Relative paths, and the blobs that a command finds there.
    pub files: BTreeMap<String, Hash>,
    pub params: BTreeMap<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kind: Kind::Lstm,
            pooling: Pooling::Last,
            bidirectional: false,
            layers: 1,
            hidden: 256,
            filters: 100,
            embedding: 300,
            vectors: None,
            tune_vectors: true,
            vector_length: 8.0,
            attention_size: 64,
            hops: 4,
            penalty: 0.01,
            dropout: 0.5,
            input_dropout: 0.0,
            word_dropout: 0.0,
            batch: None,
            learning_rate: 0.001,
            clip: 1.0,
            averaging: true,
            epochs: 20,
            patience: 3,
            vocabulary: 20_000,
            max_length: 400,
            precision: Precision::Mixed,
            class_weights: ClassWeights::None,
            c: 1.0,
            beta: 0.25,
            command: Vec::new(),
            files: BTreeMap::new(),
            params: BTreeMap::new(),
        }
    }
}

/// The values that a setting takes.
#[derive(Debug, Clone, Copy)]
pub enum Range {
    Whole(u64, u64),
    Real(f64, f64),
    Flag,
    OneOf(&'static [&'static str]),
    Text,
    /// `false` takes back the file of `[defaults]`.
    FileOrNone,
    Texts,
    Table,
    /// Checked where it is read.
    Any,
}

/// The models that have a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    BuiltIn,
    Command,
    Nbsvm,
    Networks,
    Cnn,
    Recurrent,
    Attention,
    SelfAttention,
    Pretrained,
}

pub struct Key {
    pub name: &'static str,
    pub range: Range,
    pub scope: Scope,
}

const fn key(name: &'static str, range: Range, scope: Scope) -> Key {
    Key { name, range, scope }
}

const POOLINGS: &[&str] = &["last", "mean", "max", "global-attention", "self-attention", "hierarchical-attention"];

pub const KEYS: &[Key] = &[
    key("kind", Range::OneOf(&["nbsvm", "cnn", "lstm", "gru", "mlstm", "command"]), Scope::All),
    key("pooling", Range::OneOf(POOLINGS), Scope::Recurrent),
    key("bidirectional", Range::Flag, Scope::Recurrent),
    key("layers", Range::Whole(1, 8), Scope::Recurrent),
    key("hidden", Range::Whole(1, 4096), Scope::Recurrent),
    key("filters", Range::Whole(1, 4096), Scope::Cnn),
    key("embedding", Range::Whole(1, 4096), Scope::Networks),
    key("vectors", Range::FileOrNone, Scope::Pretrained),
    key("tune_vectors", Range::Flag, Scope::Pretrained),
    key("vector_length", Range::Real(0.0, 1000.0), Scope::Pretrained),
    key("attention_size", Range::Whole(1, 4096), Scope::Attention),
    key("hops", Range::Whole(1, 64), Scope::SelfAttention),
    key("penalty", Range::Real(0.0, 1000.0), Scope::SelfAttention),
    key("dropout", Range::Real(0.0, 0.99), Scope::Networks),
    key("input_dropout", Range::Real(0.0, 0.99), Scope::Networks),
    key("word_dropout", Range::Real(0.0, 0.99), Scope::Networks),
    key("batch", Range::Whole(1, 65_536), Scope::Networks),
    key("learning_rate", Range::Real(1e-12, f32::MAX as f64), Scope::Networks),
    key("clip", Range::Real(0.0, 1e6), Scope::Networks),
    key("averaging", Range::Flag, Scope::Networks),
    key("epochs", Range::Whole(1, 10_000), Scope::Networks),
    key("patience", Range::Whole(1, 10_000), Scope::Networks),
    key("vocabulary", Range::Whole(1, 5_000_000), Scope::Networks),
    key("max_length", Range::Whole(1, 100_000), Scope::Networks),
    key("precision", Range::OneOf(&["mixed", "f32"]), Scope::Networks),
    key("class_weights", Range::OneOf(&["none", "balanced"]), Scope::BuiltIn),
    key("c", Range::Real(1e-6, 1e6), Scope::Nbsvm),
    key("beta", Range::Real(0.0, 1.0), Scope::Nbsvm),
    key("command", Range::Texts, Scope::Command),
    key("files", Range::Texts, Scope::Command),
    key("params", Range::Table, Scope::Command),
];

impl Key {
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }
}

/// Whether `path` stays inside whatever folder it is joined to.
pub fn is_relative_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', '\0']))
}

impl Range {
    pub fn holds(self, value: &Value) -> bool {
        match self {
            Self::Whole(low, high) => value.as_u64().is_some_and(|number| (low..=high).contains(&number)),
            Self::Real(low, high) => value.as_f64().is_some_and(|number| (low..=high).contains(&number)),
            Self::Flag => value.is_boolean(),
            Self::OneOf(choices) => value.as_str().is_some_and(|choice| choices.contains(&choice)),
            Self::Text => value.as_str().is_some_and(|text| !text.is_empty()),
            Self::FileOrNone => Self::Text.holds(value) || *value == false,
            Self::Texts => value.as_array().is_some_and(|values| values.iter().all(Value::is_string)),
            Self::Table => value.is_object(),
            Self::Any => true,
        }
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Whole(low, high) => write!(f, "a whole number from {low} to {high}"),
            Self::Real(low, _) if *low > 0.0 && *low < 1e-9 => write!(f, "a number above 0"),
            Self::Real(low, high) => write!(f, "a number from {low} to {high}"),
            Self::Flag => write!(f, "true or false"),
            Self::OneOf(choices) => write!(f, "one of \"{}\"", choices.join("\", \"")),
            Self::Text | Self::Any => write!(f, "text in quotes"),
            Self::FileOrNone => write!(f, "a path in quotes, or false"),
            Self::Texts => write!(f, "a list of texts in quotes, such as [\"python3\", \"train.py\"]"),
            Self::Table => write!(f, "a table"),
        }
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::All => "every model",
            Self::BuiltIn => "nbsvm and networks",
            Self::Command => "commands",
            Self::Nbsvm => "nbsvm",
            Self::Networks => "networks",
            Self::Cnn => "cnn",
            Self::Recurrent => "lstm, gru and mlstm",
            Self::Attention => "attention poolings",
            Self::SelfAttention => "self-attention",
            Self::Pretrained => "networks with `vectors`",
        })
    }
}

impl Settings {
    pub fn has(&self, scope: Scope) -> bool {
        let recurrent = matches!(self.kind, Kind::Lstm | Kind::Gru | Kind::Mlstm);
        match scope {
            Scope::All => true,
            Scope::Nbsvm => self.kind == Kind::Nbsvm,
            Scope::BuiltIn => self.kind != Kind::Command,
            Scope::Command => self.kind == Kind::Command,
            Scope::Networks => recurrent || self.kind == Kind::Cnn,
            Scope::Cnn => self.kind == Kind::Cnn,
            Scope::Recurrent => recurrent,
            Scope::Attention => recurrent && !matches!(self.pooling, Pooling::Last | Pooling::Mean | Pooling::Max),
            Scope::SelfAttention => recurrent && self.pooling == Pooling::SelfAttention,
            Scope::Pretrained => self.has(Scope::Networks) && self.vectors.is_some(),
        }
    }

    /// Unless set, the largest power of two from 16 to 256 that gives an epoch at least 32 steps.
    pub fn batch_for(&self, training_rows: usize) -> usize {
        self.batch.unwrap_or_else(|| 1 << (training_rows / 32).clamp(16, 256).ilog2())
    }

    /// The blobs that training reads.
    pub fn inputs(&self) -> impl Iterator<Item = Hash> {
        let files = self.files.values().copied().filter(|_| self.has(Scope::Command));
        files.chain(self.vectors.filter(|_| self.has(Scope::Pretrained)))
    }

    pub(crate) fn all(&self) -> Value {
        Self::serialize(self, serde_json::value::Serializer).expect("settings are plain values")
    }

    pub fn in_force(&self) -> Map<String, Value> {
        let all = self.all();
        let keys = KEYS.iter().filter(|key| self.has(key.scope) && !all[key.name].is_null());
        keys.map(|key| (key.name.to_owned(), all[key.name].clone())).collect()
    }
}

impl Serialize for Settings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.in_force().serialize(serializer)
    }
}

/// Settings that come from a peer or from disk are held to the same ranges as those in a study file.
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let table = Map::deserialize(deserializer)?;
        // `files` is a list where users write it, and here a table of what was found there.
        let breaks = |key: &&Key| match table.get(key.name) {
            Some(Value::Object(files)) if key.name == "files" => !files.keys().all(|path| is_relative_path(path)),
            value => value.is_some_and(|value| !key.range.holds(value)),
        };
        match KEYS.iter().find(breaks) {
            Some(key) => Err(D::Error::custom(format!("{} must be {}", key.name, key.range))),
            None => Self::deserialize(Value::Object(table)).map_err(D::Error::custom),
        }
    }
}

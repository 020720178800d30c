//! A model's settings: their defaults, their ranges, and which models have them.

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
    /// Training may round the factors of matrix products to bfloat16 on hardware where that is faster.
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
    /// `None` follows the number of training rows: see [`Self::batch_for`].
    pub batch: Option<usize>,
    pub learning_rate: f64,
    pub clip: f64,
    pub epochs: u32,
    pub patience: u32,
    pub vocabulary: usize,
    pub max_length: usize,
    pub precision: Precision,
    pub class_weights: ClassWeights,
    pub c: f64,
    pub beta: f64,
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
            vector_length: 4.0,
            attention_size: 64,
            hops: 4,
            penalty: 0.01,
            dropout: 0.5,
            input_dropout: 0.0,
            batch: None,
            learning_rate: 0.001,
            clip: 1.0,
            epochs: 20,
            patience: 3,
            vocabulary: 20_000,
            max_length: 400,
            precision: Precision::Mixed,
            class_weights: ClassWeights::None,
            c: 1.0,
            beta: 0.25,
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
    File,
}

/// The models that have a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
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
    key("kind", Range::OneOf(&["nbsvm", "cnn", "lstm", "gru", "mlstm"]), Scope::All),
    key("pooling", Range::OneOf(POOLINGS), Scope::Recurrent),
    key("bidirectional", Range::Flag, Scope::Recurrent),
    key("layers", Range::Whole(1, 8), Scope::Recurrent),
    key("hidden", Range::Whole(1, 4096), Scope::Recurrent),
    key("filters", Range::Whole(1, 4096), Scope::Cnn),
    key("embedding", Range::Whole(1, 4096), Scope::Networks),
    key("vectors", Range::File, Scope::Pretrained),
    key("tune_vectors", Range::Flag, Scope::Pretrained),
    key("vector_length", Range::Real(0.0, 1000.0), Scope::Pretrained),
    key("attention_size", Range::Whole(1, 4096), Scope::Attention),
    key("hops", Range::Whole(1, 64), Scope::SelfAttention),
    key("penalty", Range::Real(0.0, 1000.0), Scope::SelfAttention),
    key("dropout", Range::Real(0.0, 0.99), Scope::Networks),
    key("input_dropout", Range::Real(0.0, 0.99), Scope::Networks),
    key("batch", Range::Whole(1, 65_536), Scope::Networks),
    key("learning_rate", Range::Real(1e-12, f32::MAX as f64), Scope::Networks),
    key("clip", Range::Real(0.0, 1e6), Scope::Networks),
    key("epochs", Range::Whole(1, 10_000), Scope::Networks),
    key("patience", Range::Whole(1, 10_000), Scope::Networks),
    key("vocabulary", Range::Whole(1, 5_000_000), Scope::Networks),
    key("max_length", Range::Whole(1, 100_000), Scope::Networks),
    key("precision", Range::OneOf(&["mixed", "f32"]), Scope::Networks),
    key("class_weights", Range::OneOf(&["none", "balanced"]), Scope::All),
    key("c", Range::Real(1e-6, 1e6), Scope::Nbsvm),
    key("beta", Range::Real(0.0, 1.0), Scope::Nbsvm),
];

impl Range {
    pub fn holds(self, value: &Value) -> bool {
        match self {
            Self::Whole(low, high) => value.as_u64().is_some_and(|number| (low..=high).contains(&number)),
            Self::Real(low, high) => value.as_f64().is_some_and(|number| (low..=high).contains(&number)),
            Self::Flag => value.is_boolean(),
            Self::OneOf(choices) => value.as_str().is_some_and(|choice| choices.contains(&choice)),
            Self::File => value.as_str().is_some_and(|path| !path.is_empty()),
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
            Self::File => write!(f, "a path in quotes"),
        }
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::All => "every model",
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
        let recurrent = !matches!(self.kind, Kind::Nbsvm | Kind::Cnn);
        match scope {
            Scope::All => true,
            Scope::Nbsvm => self.kind == Kind::Nbsvm,
            Scope::Networks => self.kind != Kind::Nbsvm,
            Scope::Cnn => self.kind == Kind::Cnn,
            Scope::Recurrent => recurrent,
            Scope::Attention => recurrent && !matches!(self.pooling, Pooling::Last | Pooling::Mean | Pooling::Max),
            Scope::SelfAttention => recurrent && self.pooling == Pooling::SelfAttention,
            Scope::Pretrained => self.kind != Kind::Nbsvm && self.vectors.is_some(),
        }
    }

    /// Unless set, the largest power of two from 16 to 256 that gives an epoch at least 32 steps.
    pub fn batch_for(&self, training_rows: usize) -> usize {
        self.batch.unwrap_or_else(|| 1 << (training_rows / 32).clamp(16, 256).ilog2())
    }

    fn in_force(&self) -> Map<String, Value> {
        let all = Self::serialize(self, serde_json::value::Serializer).expect("settings are plain values");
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
        match KEYS.iter().find(|key| table.get(key.name).is_some_and(|value| !key.range.holds(value))) {
            Some(key) => Err(D::Error::custom(format!("{} must be {}", key.name, key.range))),
            None => Self::deserialize(Value::Object(table)).map_err(D::Error::custom),
        }
    }
}

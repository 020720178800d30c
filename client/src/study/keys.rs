//! The tables of a study file other than its models. Their types give the keys, the checks and the
//! JSON Schema.

use std::sync::LazyLock;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tenfold_common::allowed::{properties, schema_of};
use tenfold_common::folds::CrossValidation;
use tenfold_common::metrics::Metric;
use tenfold_common::models::{Setting, Table};
use tenfold_common::study::{MAX_TRIALS, Method, Retention};
use tenfold_common::target::TargetKind;
use tenfold_common::task::DeviceKind;

#[derive(Deserialize, JsonSchema)]
pub struct TopLevel {
    /// How other commands refer to the study. Unless set, the file's name.
    pub name: Option<String>,
    /// Where relative paths start. Unless set, the folder of this file.
    pub folder: Option<String>,
    /// Decides folds, first weights, shuffling, dropout and searches.
    pub seed: Option<u64>,
    /// What ranks the models, picks the epoch and is tested.
    pub metric: Option<Metric>,
    /// Gaps smaller than this count as equivalent. It is in the unit of the metric.
    #[schemars(range(min = 0.0, max = 1e18))]
    pub rope: Option<f64>,
    /// The kind of device that networks must train on.
    pub device: Option<DeviceKind>,
    pub checkpoints: Option<Retention>,
    /// A model that is also trained on fewer rows, to show whether more labels would help.
    pub curve: Option<String>,
    #[serde(default)]
    pub cv: CrossValidation,
    #[serde(default)]
    pub search: SearchKeys,
    // These three are read table by table, so that an error can show its line.
    #[expect(dead_code)]
    datasets: Option<Table>,
    #[expect(dead_code)]
    defaults: Option<Table>,
    #[expect(dead_code)]
    models: Option<Table>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct SearchKeys {
    pub method: Option<Method>,
    /// For each model on each dataset.
    #[schemars(range(min = 1, max = MAX_TRIALS))]
    pub trials: Option<usize>,
    /// Nothing is proposed later than this after submission, as in "30m".
    pub time: Option<Word>,
    /// Whether variants that are behind are dropped early.
    pub racing: Option<bool>,
    /// How many trials TPE, or a search with a time, may have under way.
    #[schemars(range(min = 1, max = MAX_TRIALS))]
    pub parallel: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SourceKeys {
    /// A file, a folder, builtin:NAME, hf://OWNER/NAME or a URL.
    pub path: String,
    /// The file's checksum, which a URL needs.
    pub sha256: Option<Word>,
    /// A file or folder of an archive, a sheet of a workbook, or a split.
    pub inside: Option<Word>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DatasetKeys {
    #[serde(flatten)]
    pub source: SourceKeys,
    /// A fixed test set: a path, or a table with `path`, `sha256` and `inside`.
    pub test: Option<Value>,
    /// A column, or a list of columns that are joined.
    pub text: Option<Words>,
    /// A column with a second text, which models keep apart from the first.
    pub pair: Option<Word>,
    /// A column, or a list of columns of 0 and 1.
    pub label: Option<Words>,
    /// Unless set, what the labels evidently are.
    pub target: Option<TargetKind>,
    /// A column that is copied into every output.
    pub id: Option<Word>,
    /// A column of dates or numbers. Each fold is then tested on later rows than it was trained on.
    pub time: Option<Word>,
    /// Whether 01/02/2024 is the first of February, where the dates leave that open.
    pub day_first: Option<bool>,
    /// A column with each row's fold, or with train, validation and test.
    pub fold: Option<Word>,
    /// A column whose rows stay on one side of every split. With a list, so do rows that share a value in any
    /// of them.
    pub group: Option<Words>,
    /// Columns, such as a channel or a language, for each of whose values the report gives scores.
    pub slices: Option<Words>,
    /// The class that precision, recall and f1 are of.
    pub positive: Option<Word>,
    /// Labels, and the classes that they become.
    #[serde(default)]
    #[schemars(with = "Table")]
    pub labels: IndexMap<String, Word>,
    /// Columns, each with a value or a list of them. Only rows that have one in each are read.
    #[serde(default)]
    #[schemars(with = "Table")]
    pub keep: IndexMap<String, Words>,
    /// Labels whose rows are left out.
    pub drop: Option<Words>,
    pub encoding: Option<Word>,
    pub separator: Option<String>,
    pub header: Option<bool>,
    /// Whether near copies of a text stay on one side of every split.
    pub near_duplicates: Option<bool>,
}

/// What a model's table may hold besides settings.
#[derive(Deserialize, JsonSchema)]
pub struct ModelKeys {
    /// Trains on only this many of the study's repeats.
    #[schemars(range(min = 1, max = CrossValidation::MAX_REPEATS))]
    #[expect(dead_code, reason = "only its schema is used")]
    pub repeats: Option<u32>,
    /// Whether it is left out, with a warning, if its encoder cannot be downloaded or it cannot learn the target.
    #[expect(dead_code, reason = "only its schema is used")]
    pub optional: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RangeKeys {
    pub min: Value,
    pub max: Value,
    #[serde(default)]
    pub log: bool,
    #[schemars(range(min = 2, max = MAX_TRIALS))]
    pub steps: Option<usize>,
}

/// A string, or a number or truth value as it would be written in a table.
#[derive(JsonSchema)]
pub struct Word(#[schemars(schema_with = "word_schema")] pub String);

fn word_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"oneOf": [{"type": "string", "minLength": 1}, {"type": "number"}, {"type": "boolean"}]})
}

/// One [`Word`], or a list of them.
#[derive(JsonSchema)]
pub struct Words(#[schemars(with = "Value")] pub Vec<String>);

fn word(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        word(Value::deserialize(deserializer)?)
            .map(Self)
            .ok_or_else(|| serde::de::Error::custom("must be text in quotes"))
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) => values,
            one => vec![one],
        };
        let words = values.into_iter().map(word).collect::<Option<_>>();
        words.map(Self).ok_or_else(|| {
            serde::de::Error::custom("must be text in quotes, or a list of texts in quotes")
        })
    }
}

/// Where a key belongs, for one that was written in the wrong table.
pub fn home(key: &str) -> Option<&'static str> {
    static TABLES: LazyLock<[(Value, &str); 4]> = LazyLock::new(|| {
        [
            (
                schema_of::<TopLevel>(),
                "at the top of the file, above the first table",
            ),
            (schema_of::<SearchKeys>(), "under [search]"),
            (schema_of::<CrossValidation>(), "under [cv]"),
            (schema_of::<DatasetKeys>(), "under [datasets.NAME]"),
        ]
    });
    let table = TABLES
        .iter()
        .find(|(schema, _)| properties(schema).any(|(name, _)| name == key));
    table
        .map(|(_, place)| *place)
        .or(Setting::named(key).map(|_| "under [defaults] or [models.NAME]"))
}

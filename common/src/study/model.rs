//! A model of a study: one set of settings, or a space of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::allowed::Allowed;
use crate::hash::Hash;
use crate::models::{Kind, Setting, Settings, SettingsError, TRAIN_SHARE, Table};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    /// The settings as written, over those of `[defaults]`, over those that its family recommends
    /// for the dataset.
    pub table: Table,
    /// For the variants of one kind, what takes the place of `table`'s values. Null unsets one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_kind: BTreeMap<String, Table>,
    pub sweep: Vec<Dimension>,
    /// Trains on only this many of the study's repeats.
    pub repeats: Option<u32>,
    pub attachments: Vec<Attachment>,
    /// Whether it only gives a point of the curve of score against training rows. It is then not ranked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_curve: bool,
    /// Whether the client leaves it out if its encoder cannot be downloaded.
    #[serde(skip)]
    pub is_optional: bool,
}

/// What the client found where a setting names files or an encoder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub key: String,
    /// The setting's value in the study file.
    pub written: Value,
    /// The settings that take its place.
    pub settings: Table,
    /// Settings that come with it, wherever the model has set nothing.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub defaults: Table,
    pub blobs: Vec<Hash>,
}

impl Attachment {
    /// Word vectors also decide the width of the embedding.
    pub fn vectors(path: &str, blob: Hash, width: usize) -> Self {
        let settings = Table::from_iter([
            ("vectors".into(), json!(blob)),
            ("embedding".into(), width.into()),
        ]);
        Self {
            key: "vectors".into(),
            written: path.into(),
            settings,
            defaults: Table::new(),
            blobs: vec![blob],
        }
    }

    /// A command's files, by the paths at which it finds them.
    pub fn files(written: Value, files: BTreeMap<String, Hash>) -> Self {
        let settings = Table::from_iter([("files".into(), json!(files))]);
        Self {
            key: "files".into(),
            written,
            settings,
            defaults: Table::new(),
            blobs: files.into_values().collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dimension {
    /// A setting, or `params.NAME`.
    pub key: String,
    pub domain: Domain,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Domain {
    List(Vec<Value>),
    Range {
        min: f64,
        max: f64,
        log: bool,
        whole: bool,
        steps: Option<usize>,
    },
}

/// One value for each dimension of a sweep.
pub type Point = Vec<Value>;

impl Domain {
    /// The ends of a range on its own scale. Each whole number owns the half steps on both its
    /// sides.
    fn scaled(min: f64, max: f64, log: bool, whole: bool) -> (f64, f64) {
        let (low, high) = if whole {
            (min - 0.5, max + 0.5)
        } else {
            (min, max)
        };
        if log {
            (low.ln(), high.ln())
        } else {
            (low, high)
        }
    }

    /// The value at `place`, which runs from 0 to 1. Reals keep four digits, so that names stay
    /// readable.
    pub fn at(&self, place: f64) -> Value {
        match *self {
            Self::List(ref values) => {
                values[((place * values.len() as f64) as usize).min(values.len() - 1)].clone()
            }
            Self::Range {
                min,
                max,
                log,
                whole,
                ..
            } => {
                let (low, high) = Self::scaled(min, max, log, whole);
                let value = low + place * (high - low);
                let value = if log { value.exp() } else { value };
                if whole {
                    return (value.round().clamp(min, max) as i64).into();
                }
                let digits = 3 + if log {
                    0
                } else {
                    (value.abs() / (max - min)).log10().clamp(0.0, 12.0).ceil() as usize
                };
                format!("{value:.digits$e}")
                    .parse()
                    .unwrap_or(value)
                    .clamp(min, max)
                    .into()
            }
        }
    }

    /// The reverse of [`Self::at`].
    pub fn place(&self, value: &Value) -> f64 {
        match *self {
            Self::List(ref values) => {
                (values.iter().position(|known| known == value).unwrap_or(0) as f64 + 0.5)
                    / values.len() as f64
            }
            Self::Range {
                min,
                max,
                log,
                whole,
                ..
            } => {
                let (low, high) = Self::scaled(min, max, log, whole);
                let value = value.as_f64().unwrap_or(min);
                (if log { value.ln() } else { value } - low) / (high - low)
            }
        }
    }

    /// How many values a grid takes: those listed, a range's `steps`, or all its whole numbers.
    pub fn grid_size(&self) -> Option<usize> {
        match *self {
            Self::List(ref values) => Some(values.len()),
            Self::Range {
                min,
                max,
                whole,
                steps,
                ..
            } => steps.or(whole.then_some(((max - min) as usize).saturating_add(1))),
        }
    }

    fn grid_value(&self, index: usize) -> Value {
        match *self {
            Self::List(ref values) => values[index].clone(),
            Self::Range {
                min, steps: None, ..
            } => (min as i64).saturating_add(index as i64).into(),
            Self::Range {
                min,
                max,
                steps: Some(steps),
                ..
            } => {
                let low = self.place(&min.into());
                let high = self.place(&max.into());
                self.at(low + (high - low) * index as f64 / (steps - 1) as f64)
            }
        }
    }

    pub fn is_valid(&self) -> bool {
        match *self {
            Self::List(ref values) => !values.is_empty(),
            Self::Range {
                min,
                max,
                log,
                whole,
                steps,
            } => {
                // Ends that are very close can have the same logarithm.
                let (low, high) = Self::scaled(min, max, log, whole);
                min < max
                    && low < high
                    && (max - min).is_finite()
                    && (!log || min >= if whole { 1.0 } else { f64::MIN_POSITIVE })
                    && steps.is_none_or(|steps| steps > 1)
            }
        }
    }
}

impl Model {
    pub fn grid_size(&self) -> Option<usize> {
        self.sweep.iter().try_fold(1_usize, |size, dimension| {
            Some(size.saturating_mul(dimension.domain.grid_size()?))
        })
    }

    /// The last dimension varies fastest.
    pub fn grid_point(&self, mut index: usize) -> Point {
        let value = |dimension: &Dimension| {
            let size = dimension.domain.grid_size().unwrap_or(1);
            let value = dimension.domain.grid_value(index % size);
            index /= size;
            value
        };
        let mut point: Point = self.sweep.iter().rev().map(value).collect();
        point.reverse();
        point
    }

    /// The table that a user would write for the variant at `point`.
    pub fn table_at(&self, point: &[Value]) -> Table {
        let mut table = self.table.clone();
        for (Dimension { key, .. }, value) in self.sweep.iter().zip(point) {
            let (table, key) = match key.strip_prefix("params.") {
                Some(key) => (
                    table
                        .entry("params")
                        .or_insert(Map::new().into())
                        .as_object_mut(),
                    key,
                ),
                None => (Some(&mut table), key.as_str()),
            };
            if let Some(table) = table {
                table.insert(key.to_owned(), value.clone());
            }
        }
        let kind = table.get("kind").and_then(Value::as_str);
        let own = kind.and_then(|kind| self.by_kind.get(kind));
        for (key, value) in own
            .into_iter()
            .flatten()
            .filter(|(key, _)| !self.is_swept(key))
        {
            match value {
                Value::Null => table.shift_remove(key),
                _ => table.insert(key.clone(), value.clone()),
            };
        }
        table
    }

    /// Itself on smaller shares of the training rows.
    pub fn curve_points(&self) -> [Self; 3] {
        [0.125, 0.25, 0.5].map(|share| {
            let mut point = Self {
                name: format!("{}[{TRAIN_SHARE}={share}]", self.name),
                is_for_curve: true,
                ..self.clone()
            };
            point.table.insert(TRAIN_SHARE.into(), share.into());
            point
        })
    }

    pub fn is_swept(&self, key: &str) -> bool {
        self.sweep.iter().any(|dimension| dimension.key == key)
    }

    pub fn settings(&self, point: &[Value]) -> Result<Settings, SettingsError> {
        let mut table = self.table_at(point);
        let kind = table
            .get("kind")
            .and_then(Value::as_str)
            .and_then(Kind::named);
        let own_setting = |key: &str| kind.and_then(|kind| kind.setting(key));
        let attached: Vec<&Attachment> = self
            .attachments
            .iter()
            .filter(|found| table.get(&found.key) == Some(&found.written))
            .collect();
        table.retain(|key, value| {
            match own_setting(key)
                .or(Setting::named(key))
                .map(|setting| &setting.allowed)
            {
                Some(allowed) if allowed.names_files() => false,
                Some(Allowed::OrFalse(_)) => *value != false,
                _ => true,
            }
        });
        for found in attached {
            table.extend(found.settings.clone());
            for (key, value) in &found.defaults {
                table.entry(key).or_insert_with(|| value.clone());
            }
        }
        table.try_into()
    }

    /// The model's name, followed by the values of the swept settings that the variant has.
    pub fn variant_name(&self, point: &[Value], settings: &Settings) -> String {
        if self.sweep.is_empty() {
            return self.name.clone();
        }
        let mut parts = Vec::new();
        for (Dimension { key, .. }, value) in self.sweep.iter().zip(point) {
            if Setting::named(key).is_none() || settings.table().contains_key(key) {
                let value = value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned);
                parts.push(format!("{}={value}", key.trim_start_matches("params.")));
            }
        }
        format!("{}[{}]", self.name, parts.join(" "))
    }

    /// The kinds that its variants can have.
    pub fn kinds(&self) -> impl Iterator<Item = &'static Kind> {
        self.values_of("kind")
            .into_iter()
            .filter_map(|kind| Kind::named(kind.as_str()?))
    }

    /// Every value that `key` takes, where it is not a range.
    pub fn values_of(&self, key: &str) -> Vec<&Value> {
        match self
            .sweep
            .iter()
            .find(|dimension| dimension.key == key)
            .map(|dimension| &dimension.domain)
        {
            Some(Domain::List(values)) => values.iter().collect(),
            Some(Domain::Range { .. }) => Vec::new(),
            None => self.table.get(key).into_iter().collect(),
        }
    }

    /// Whether any of its variants reads a pretrained encoder.
    pub fn has_encoder(&self) -> bool {
        self.attachments
            .iter()
            .any(|attachment| attachment.key == "pretrained")
    }

    pub fn inputs(&self) -> impl Iterator<Item = Hash> {
        self.attachments
            .iter()
            .flat_map(|attachment| attachment.blobs.iter().copied())
    }
}

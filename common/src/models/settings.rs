//! A model's settings once they are resolved: checked, complete, and without any that have no
//! effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::INCIDENTAL;
use super::pretrained::{NAMES, RESOLVED};
use super::{Family, Kind, Setting, Spec, TRAIN_SHARE, Table};
use crate::hash::Hash;

#[derive(Debug, Clone, thiserror::Error)]
pub enum SettingsError {
    #[error("no model has the setting \"{0}\"")]
    UnknownKey(String),
    #[error("{key} must be {allowed}")]
    OutOfRange { key: String, allowed: String },
    #[error("{0}")]
    WrongType(Arc<serde_json::Error>),
    #[error("{0}")]
    Inconsistent(&'static str),
}

/// Cloning it is cheap. It is written as a flat table of the settings in force.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Table")]
pub struct Settings(Arc<Resolved>);

#[derive(Debug, PartialEq)]
struct Resolved {
    spec: Spec,
    table: Table,
    fingerprint: Hash,
}

/// Settings that only other kinds have are ignored, as those of `[defaults]` must be.
impl TryFrom<Table> for Settings {
    type Error = SettingsError;

    fn try_from(mut table: Table) -> Result<Self, SettingsError> {
        let kind = table
            .get("kind")
            .and_then(Value::as_str)
            .and_then(Kind::named);
        let kind =
            kind.ok_or_else(|| out_of_range(Setting::named("kind").expect("it is always listed")))?;
        table.retain(|_, value| !value.is_null());
        for (key, value) in &table {
            match kind.setting(key) {
                Some(setting)
                    if setting.allowed.names_files() || setting.allowed.accepts(value) => {}
                Some(setting) => return Err(out_of_range(setting)),
                None if Setting::named(key).is_some() || key == RESOLVED => {}
                None => return Err(SettingsError::UnknownKey(key.clone())),
            }
        }
        let share = table
            .shift_remove(TRAIN_SHARE)
            .and_then(|share| share.as_f64());
        let mut spec: Spec = serde_json::from_value(table.into())
            .map_err(|error| SettingsError::WrongType(error.into()))?;
        if let Some(fault) = spec.family().fault() {
            return Err(SettingsError::Inconsistent(fault));
        }
        if let Spec::Encoder(encoder) = &mut spec {
            encoder.complete();
        }
        let mut table = spec.to_table();
        table[TRAIN_SHARE] = share.filter(|&share| share < 1.0).into();
        table.retain(|key, _| spec.family().unused(key).is_none());
        let changed: BTreeMap<&String, &Value> = table
            .iter()
            .filter(|&(key, value)| kind.defaults.get(key) != Some(value))
            .filter(|(key, _)| {
                !NAMES.contains(&key.as_str()) && !INCIDENTAL.contains(&key.as_str())
            })
            .collect();
        let fingerprint = Hash::of_json(&(&kind.name, changed));
        Ok(Self(Arc::new(Resolved {
            spec,
            table,
            fingerprint,
        })))
    }
}

fn out_of_range(setting: &Setting) -> SettingsError {
    SettingsError::OutOfRange {
        key: setting.key.clone(),
        allowed: setting.allowed.to_string(),
    }
}

impl Settings {
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub fn family(&self) -> &dyn Family {
        self.0.spec.family()
    }

    pub fn kind(&self) -> &str {
        self.0.table["kind"].as_str().unwrap_or_default()
    }

    pub fn train_share(&self) -> Option<f64> {
        self.0.table[TRAIN_SHARE].as_f64()
    }

    /// The settings in force. One that may be unset is null when it is.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// Equal for settings that define the same model, in this release and in later ones.
    pub fn fingerprint(&self) -> Hash {
        self.0.fingerprint
    }

    pub fn with(&self, changes: Table) -> Result<Self, SettingsError> {
        let mut table = self.0.table.clone();
        table.extend(changes);
        table.try_into()
    }
}

impl Serialize for Settings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.table.iter().filter(|(_, value)| !value.is_null()))
    }
}

//! Every kind of model and every setting, as the schema of [`Spec`] lists them.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Spec, TRAIN_SHARE, Table};
use crate::allowed::{Allowed, properties, schema_of};

pub struct Kind {
    pub name: String,
    /// With every setting at its `Default`.
    pub plain: Spec,
    pub(super) defaults: Table,
    settings: Vec<Setting>,
}

pub struct Setting {
    pub key: String,
    pub allowed: Allowed,
    pub schema: Value,
}

static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let schema = schema_of::<Spec>();
    schema["oneOf"]
        .as_array()
        .expect("a tagged enum has a schema for each variant")
        .iter()
        .map(Kind::new)
        .collect()
});

static KIND_SETTING: LazyLock<Setting> = LazyLock::new(|| {
    let names: Vec<&str> = KINDS.iter().map(|kind| kind.name.as_str()).collect();
    Setting::new(
        "kind",
        &json!({"description": "The family of the model.", "enum": names}),
    )
});

impl Kind {
    fn new(schema: &Value) -> Self {
        let name = schema["properties"]["kind"]["const"]
            .as_str()
            .expect("each variant has its tag")
            .to_owned();
        let plain: Spec =
            serde_json::from_value(json!({"kind": name})).expect("every setting has a default");
        let own = properties(schema).filter(|(key, _)| *key != "kind");
        let mut settings = Vec::from_iter(own.map(|(key, schema)| Setting::new(key, schema)));
        settings.push(Setting::new(
            TRAIN_SHARE,
            &json!({
             "description": "The share of each fold's training rows that it learns from.",
             "anyOf": [{"type": "number", "minimum": 0.001, "maximum": 1}, {"const": false}],
            }),
        ));
        Self {
            name,
            defaults: plain.to_table(),
            plain,
            settings,
        }
    }

    pub fn all() -> &'static [Self] {
        &KINDS
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn setting(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }
}

impl Setting {
    fn new(key: &str, schema: &Value) -> Self {
        Self {
            key: key.to_owned(),
            allowed: Allowed::of(schema),
            schema: schema.clone(),
        }
    }

    /// `kind`, and then the settings of each kind. One that several kinds have comes once for each.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        std::iter::once(&*KIND_SETTING).chain(KINDS.iter().flat_map(|kind| &kind.settings))
    }

    pub fn named(key: &str) -> Option<&'static Self> {
        Self::all().find(|setting| setting.key == key)
    }

    /// The names of the kinds that have it.
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        KINDS
            .iter()
            .filter(|kind| kind.setting(&self.key).is_some())
            .map(|kind| kind.name.as_str())
    }
}

impl Spec {
    pub(super) fn to_table(&self) -> Table {
        match serde_json::to_value(self) {
            Ok(Value::Object(mut table)) => {
                table.insert(TRAIN_SHARE.into(), Value::Null);
                table
            }
            _ => unreachable!("a spec is a table of plain values"),
        }
    }
}

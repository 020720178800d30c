//! The values that a key accepts, read from the JSON Schema that schemars derives for its type.

use std::fmt;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use crate::resources::parse_memory;

/// The type's schema, with no references in it.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// Each key of an object's schema, with its own schema.
pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// The schema of a setting that may be unset. TOML has no null, so `false` unsets it.
pub fn or_false(schema: Schema) -> Schema {
    json_schema!({"anyOf": [schema, {"const": false}]})
}

/// The schema of a setting that names a file, which the client replaces by the hash of a blob.
pub fn path_or_false(_: &mut SchemaGenerator) -> Schema {
    or_false(json_schema!({"type": "string", "minLength": 1, "format": "path"}))
}

/// The schema of a setting that names several files.
pub fn paths(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": {"type": "string", "format": "path"}})
}

#[derive(Debug, Clone, PartialEq)]
pub enum Allowed {
    Integer {
        min: u64,
        max: u64,
    },
    Number {
        min: f64,
        max: f64,
    },
    Flag,
    OneOf(Vec<String>),
    Text,
    /// It may be empty.
    AnyText,
    Texts,
    Path,
    Paths,
    Table,
    OrFalse(Box<Allowed>),
    OrAll(Box<Allowed>),
    /// A number of bytes with its unit.
    Size,
    /// The type's own `Deserialize` checks it.
    Any,
}

impl Allowed {
    pub fn of(schema: &Value) -> Self {
        if schema["anyOf"][1]["const"] == false {
            return Self::OrFalse(Box::new(Self::of(&schema["anyOf"][0])));
        } else if schema["anyOf"][1]["const"] == "all" {
            return Self::OrAll(Box::new(Self::of(&schema["anyOf"][0])));
        } else if schema["anyOf"][1]["type"] == "null" {
            return Self::of(&schema["anyOf"][0]);
        }
        let choices = choices(schema);
        if !choices.is_empty() {
            return Self::OneOf(choices);
        }
        // The type of an `Option` is a list that ends in "null".
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("integer") => Self::Integer {
                min: schema["minimum"].as_u64().unwrap_or(0),
                max: schema["maximum"].as_u64().unwrap_or(i64::MAX as u64),
            },
            Some("number") => Self::Number {
                min: schema["minimum"].as_f64().unwrap_or(f64::MIN),
                max: schema["maximum"].as_f64().unwrap_or(f64::MAX),
            },
            Some("boolean") => Self::Flag,
            Some("string") if schema["format"] == "path" => Self::Path,
            Some("string") if schema["format"] == "size" => Self::Size,
            Some("string") if schema["minLength"] == 0 => Self::AnyText,
            Some("string") => Self::Text,
            Some("array") if schema["items"]["format"] == "path" => Self::Paths,
            Some("array") => Self::Texts,
            Some("object") => Self::Table,
            _ => Self::Any,
        }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        match self {
            Self::Integer { min, max } => value
                .as_u64()
                .is_some_and(|number| (*min..=*max).contains(&number)),
            Self::Number { min, max } => value
                .as_f64()
                .is_some_and(|number| (*min..=*max).contains(&number)),
            Self::Flag => value.is_boolean(),
            Self::OneOf(choices) => choices.iter().any(|choice| value == choice),
            Self::Text | Self::Path => value.as_str().is_some_and(|text| !text.is_empty()),
            Self::AnyText => value.is_string(),
            Self::Texts | Self::Paths => value
                .as_array()
                .is_some_and(|values| values.iter().all(Value::is_string)),
            Self::Table => value.is_object(),
            Self::OrFalse(inner) => *value == false || inner.accepts(value),
            Self::OrAll(inner) => *value == "all" || inner.accepts(value),
            Self::Size => value
                .as_str()
                .is_some_and(|size| parse_memory(size).is_ok()),
            Self::Any => true,
        }
    }

    /// What it accepts besides `false` or "all".
    pub fn when_set(&self) -> &Self {
        if let Self::OrFalse(inner) | Self::OrAll(inner) = self {
            inner
        } else {
            self
        }
    }

    /// Whether users write paths here, which become hashes before a model sees them.
    pub fn names_files(&self) -> bool {
        matches!(self.when_set(), Self::Path | Self::Paths)
    }
}

/// The names of an enum's variants. schemars lists those that have a description separately.
fn choices(schema: &Value) -> Vec<String> {
    let listed = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&schema["const"]]);
    let mut names: Vec<String> = listed
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect();
    names.extend(
        schema["oneOf"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(choices),
    );
    names
}

/// It completes the sentence "the key must be …".
impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Number { min, .. } if *min > 0.0 && *min < 1e-9 => write!(f, "a number above 0"),
            Self::Number { min, max } => write!(f, "a number from {min} to {max}"),
            Self::Flag => write!(f, "true or false"),
            Self::OrAll(inner) => write!(f, "{inner}, or \"all\""),
            Self::Size => write!(f, "a size in quotes, such as \"8 GiB\""),
            Self::OneOf(choices) => write!(f, "one of \"{}\"", choices.join("\", \"")),
            Self::Text | Self::AnyText | Self::Any => write!(f, "text in quotes"),
            Self::Path => write!(f, "a path in quotes"),
            Self::Texts | Self::Paths => write!(
                f,
                "a list of texts in quotes, such as [\"python3\", \"train.py\"]"
            ),
            Self::Table => write!(f, "a table"),
            Self::OrFalse(inner) if **inner == Self::Size => inner.fmt(f),
            Self::OrFalse(inner) => write!(f, "{inner}, or false"),
        }
    }
}

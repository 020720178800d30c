//! Typed reading of a TOML table, with errors that show the line and suggest what was meant.

use std::fmt::{self, Display};
use std::ops::Range as Span;

use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use schemars::JsonSchema;
use tenfold_common::allowed::{Allowed, properties, schema_of};

use super::keys::home;

#[derive(Debug, thiserror::Error)]
pub struct StudyError {
    pub file: String,
    /// Its number from 1, and its text.
    pub line: Option<(usize, String)>,
    pub message: String,
}

impl Display for StudyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some((number, text)) => write!(
                f,
                "{}, line {number}: {}\n  {number} | {text}",
                self.file, self.message
            ),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub file: &'a str,
    pub text: &'a str,
}

impl Document<'_> {
    pub fn error(self, span: Option<Span<usize>>, message: impl Display) -> StudyError {
        let line = span.map(|span| {
            let number = self
                .text
                .bytes()
                .take(span.start)
                .filter(|&byte| byte == b'\n')
                .count();
            (
                number + 1,
                self.text
                    .lines()
                    .nth(number)
                    .unwrap_or_default()
                    .trim_end()
                    .chars()
                    .take(160)
                    .collect(),
            )
        });
        StudyError {
            file: self.file.to_owned(),
            line,
            message: message.to_string(),
        }
    }
}

/// `; did you mean "x"?` when one of the `choices` is close to what was written.
pub fn suggest<'a>(written: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |word: &str| word.to_lowercase().replace(['-', ' '], "_");
    let scored = choices.into_iter().map(|choice| {
        (
            strsim::jaro_winkler(&plain(written), &plain(choice)),
            choice,
        )
    });
    let (_, best) = scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("; did you mean \"{best}\"?"))
}

/// A key and its value.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    document: Document<'a>,
    key: &'a Spanned<std::borrow::Cow<'a, str>>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub fn key(self) -> &'a str {
        self.key.get_ref()
    }

    pub fn error(self, message: impl Display) -> StudyError {
        self.document.error(Some(self.key.span()), message)
    }

    pub fn must_be(self, expected: impl Display) -> StudyError {
        self.error(format!("{} must be {expected}", self.key()))
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn json(self) -> Value {
        json(self.value.get_ref())
    }

    /// `value`, which is this item's or a part of it, if it is `allowed`.
    pub fn check(self, value: Value, allowed: &Allowed) -> Result<Value, StudyError> {
        let hint = match (allowed.when_set(), &value) {
            _ if allowed.accepts(&value) => return Ok(value),
            (Allowed::OneOf(choices), Value::String(written)) => {
                suggest(written, choices.iter().map(String::as_str))
            }
            (
                Allowed::Integer { .. } | Allowed::Number { .. } | Allowed::Flag,
                Value::String(_),
            ) => Some(", without quotes".into()),
            _ => None,
        };
        Err(self.must_be(format!("{allowed}{}", hint.unwrap_or_default())))
    }

    pub fn section(self) -> Result<Section<'a>, StudyError> {
        let table = self
            .value
            .get_ref()
            .as_table()
            .ok_or_else(|| self.must_be("a table"))?;
        Ok(Section {
            document: self.document,
            table,
        })
    }
}

/// What JSON cannot hold, such as a date or NaN, becomes null, which no key accepts.
fn json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .into(),
        DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(_) => Value::Null,
        DeValue::Array(values) => values.iter().map(|value| json(value.get_ref())).collect(),
        DeValue::Table(table) => table
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), json(value.get_ref())))
            .collect(),
    }
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub document: Document<'a>,
    pub table: &'a DeTable<'a>,
}

impl<'a> Section<'a> {
    /// In the order written.
    pub fn items(self) -> impl Iterator<Item = Item<'a>> {
        self.table.iter().map(move |(key, value)| Item {
            document: self.document,
            key,
            value,
        })
    }

    pub fn item(self, key: &str) -> Option<Item<'a>> {
        self.items().find(|item| item.key() == key)
    }

    /// Checks every key and value against the type's schema, and then deserialises it. `owner` is
    /// the table's own key.
    pub fn parse<T: DeserializeOwned + JsonSchema>(
        self,
        owner: Option<Item>,
    ) -> Result<T, StudyError> {
        let schema = schema_of::<T>();
        self.check(&schema)?;
        let mut required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        if let Some((key, owner)) = required.find(|key| self.item(key).is_none()).zip(owner) {
            return Err(owner.error(format!("\"{}\" needs a `{key}`", owner.key())));
        }
        let table: Value = self
            .items()
            .map(|item| (item.key().to_owned(), item.json()))
            .collect();
        serde_path_to_error::deserialize(table).map_err(|error| {
            // A key of a flattened struct has no path.
            let path = error.path().to_string();
            let path = if path == "." {
                "a value here".into()
            } else {
                path
            };
            match self
                .item(path.split('.').next().unwrap_or_default())
                .or(owner)
            {
                Some(item) => item.error(format!("{path} {}", error.inner())),
                None => self.document.error(None, error),
            }
        })
    }

    fn check(self, schema: &Value) -> Result<(), StudyError> {
        self.allow(
            &properties(schema)
                .map(|(key, _)| key.as_str())
                .collect::<Vec<_>>(),
        )?;
        for item in self.items() {
            let schema = &schema["properties"][item.key()];
            item.check(item.json(), &Allowed::of(schema))?;
            if item.json().is_null() || item.json() == "" {
                return Err(item.must_be(Allowed::Text));
            } else if properties(schema).next().is_some() {
                item.section()?.check(schema)?;
            }
        }
        Ok(())
    }

    /// Refuses any key that is not `known`.
    pub fn allow(self, known: &[&str]) -> Result<Self, StudyError> {
        let Some(item) = self.items().find(|item| !known.contains(&item.key())) else {
            return Ok(self);
        };
        let hint = (home(item.key()).map(|home| format!(" here; it belongs {home}")))
            .or_else(|| suggest(item.key(), known.iter().copied()))
            .unwrap_or_else(|| format!("; the keys here are {}", known.join(", ")));
        Err(item.error(format!("unknown key \"{}\"{hint}", item.key())))
    }
}

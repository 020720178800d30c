//! Typed reading of a TOML table, with errors that show the line and suggest what was meant.

use std::fmt::{self, Display};
use std::ops::Range as Span;

use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::settings::Range;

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
            Some((number, text)) => write!(f, "{}, line {number}: {}\n  {number} | {text}", self.file, self.message),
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
            let number = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            (number + 1, self.text.lines().nth(number).unwrap_or_default().trim_end().chars().take(160).collect())
        });
        StudyError { file: self.file.to_owned(), line, message: message.to_string() }
    }
}

/// `; did you mean "x"?` when one of the `choices` is close to what was written.
pub fn suggest<'a>(written: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |word: &str| word.to_lowercase().replace(['-', ' '], "_");
    let scored = choices.into_iter().map(|choice| (strsim::jaro_winkler(&plain(written), &plain(choice)), choice));
    let (_, best) = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?;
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

    /// `value`, which is this item's or a part of it, if `range` holds it.
    pub fn check(self, value: Value, range: Range) -> Result<Value, StudyError> {
        let hint = match (range, &value) {
            _ if range.holds(&value) => return Ok(value),
            (Range::OneOf(choices), Value::String(written)) => suggest(written, choices.iter().copied()),
            (Range::Whole(..) | Range::Real(..) | Range::Flag, Value::String(_)) => Some(", without quotes".into()),
            _ => None,
        };
        Err(self.must_be(format!("{range}{}", hint.unwrap_or_default())))
    }

    pub fn get<T: DeserializeOwned>(self, range: Range) -> Result<T, StudyError> {
        serde_json::from_value(self.check(self.json(), range)?).map_err(|_| self.must_be(range))
    }

    /// A string, or a number or truth value as it would be written in a table.
    pub fn word(self) -> Result<String, StudyError> {
        word(self.json()).ok_or_else(|| self.must_be("text in quotes"))
    }

    /// One word, or a list of them.
    pub fn words(self) -> Result<Vec<String>, StudyError> {
        let Value::Array(values) = self.json() else { return Ok(vec![self.word()?]) };
        values.into_iter().map(word).collect::<Option<_>>().ok_or_else(|| self.must_be("a list of texts in quotes"))
    }

    pub fn parse<T>(self, parse: impl Fn(&str) -> Option<T>, expected: &str) -> Result<T, StudyError> {
        parse(&self.word()?).ok_or_else(|| self.must_be(expected))
    }

    pub fn section(self) -> Result<Section<'a>, StudyError> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.must_be("a table"))?;
        Ok(Section { document: self.document, table })
    }
}

fn word(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// What JSON cannot hold, such as a date or NaN, becomes null, which no range takes.
fn json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().into(),
        DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(_) => Value::Null,
        DeValue::Array(values) => values.iter().map(|value| json(value.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().to_string(), json(value.get_ref()))).collect()
        }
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
        self.table.iter().map(move |(key, value)| Item { document: self.document, key, value })
    }

    pub fn item(self, key: &str) -> Option<Item<'a>> {
        self.items().find(|item| item.key() == key)
    }

    pub fn get<T: DeserializeOwned>(self, key: &str, range: Range) -> Result<Option<T>, StudyError> {
        self.item(key).map(|item| item.get(range)).transpose()
    }

    /// The value of one of the `keys`, held to its range there.
    pub fn listed<T: DeserializeOwned>(self, key: &str, keys: &[(&str, Range)]) -> Result<Option<T>, StudyError> {
        self.get(key, keys.iter().find(|(name, _)| *name == key).expect("the key is listed").1)
    }

    pub fn allow_keys(
        self,
        keys: &[(&str, Range)],
        home: impl Fn(&str) -> Option<&'static str>,
    ) -> Result<Self, StudyError> {
        self.allow(&keys.iter().map(|(name, _)| *name).collect::<Vec<_>>(), home)
    }

    pub fn word(self, key: &str) -> Result<Option<String>, StudyError> {
        self.item(key).map(Item::word).transpose()
    }

    /// Refuses any key that is not `known`. `home` says where else in the file a key belongs.
    pub fn allow(self, known: &[&str], home: impl Fn(&str) -> Option<&'static str>) -> Result<Self, StudyError> {
        let Some(item) = self.items().find(|item| !known.contains(&item.key())) else { return Ok(self) };
        let hint = (home(item.key()).map(|home| format!(" here; it belongs {home}")))
            .or_else(|| suggest(item.key(), known.iter().copied()))
            .unwrap_or_else(|| format!("; the keys here are {}", known.join(", ")));
        Err(item.error(format!("unknown key \"{}\"{hint}", item.key())))
    }
}

//! JSON Lines, a list of rows, and the objects that hold one: of columns, of rows, or of splits.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};
use tenfold_common::row_notes::Unit;
use tenfold_common::text::list;

use crate::read::Cause;
use crate::read::cells::{is_division, is_number};
use crate::read::table::{Table, json_cell};

type Members<'a> = IndexMap<String, &'a RawValue>;

/// A CSV's first text may start with a bracket too, so this looks a little further. It looks past
/// comments and Markdown fences as well, so that the parser gets to name them.
pub fn starts(text: &str) -> bool {
    let is_aside = |line: &&str| {
        line.trim().is_empty()
            || ["#", "//", "```"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let mut signs = text
        .lines()
        .skip_while(is_aside)
        .flat_map(str::chars)
        .filter(|sign| !sign.is_whitespace());
    let opens = matches!(
        (signs.next(), signs.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '"' | ']' | '['))
    );
    // A text may start with a wiki link, such as "[[Paris]] is lovely".
    let is_wiki_link =
        text.trim_start().starts_with("[[") && !text.trim_end().ends_with([']', '}', ',']);
    opens && !is_wiki_link
}

/// Python writes NaN, infinities and half of an emoji, which JSON does not allow. They become null
/// and U+FFFD.
fn standard(text: &str) -> Cow<'_, str> {
    fn regex(pattern: &str) -> Regex {
        Regex::new(pattern).expect("the pattern is valid")
    }
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| regex(r"NaN|Infinity|\\u[dD][89a-fA-F]"));
    // Strings and escapes are matched too, so that nothing inside them is.
    static NUMBERS: LazyLock<Regex> =
        LazyLock::new(|| regex(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#));
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i-u)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|\\ud[89a-f]\w\w"));
    if !SUSPECT.is_match(text) {
        return text.into();
    }
    let text = NUMBERS.replace_all(text, |found: &Captures| {
        if found[0].starts_with('"') {
            found[0].to_owned()
        } else {
            "null".into()
        }
    });
    let mended = ESCAPES.replace_all(&text, |found: &Captures| {
        if found[0].len() == 6 {
            r"\ufffd".into()
        } else {
            found[0].to_owned()
        }
    });
    mended.into_owned().into()
}

pub fn read(text: &str, inside: Option<&str>) -> Result<Table, Cause> {
    let text = standard(text);
    let mut values = Deserializer::from_str(&text)
        .into_iter::<&RawValue>()
        .map(|value| value.map_err(Cause::damaged("JSON")));
    let first = values.next().ok_or(Cause::Empty)??;
    let second = values.next();
    let is_one_object = second.is_none() && first.get().starts_with('{');
    match (inside, second) {
        (Some(wanted), _) => {
            let members: Members = if is_one_object {
                parse(first)?
            } else {
                Members::new()
            };
            let found = if is_one_object {
                list(members.keys())
            } else {
                "a single table".into()
            };
            table_of(members.get(wanted).ok_or(Cause::NoSuchPart {
                wanted: wanted.into(),
                found,
            })?)
        }
        (None, Some(second)) => rows(
            "JSON Lines",
            None,
            [Ok(first), second].into_iter().chain(values),
        ),
        (None, None) => table_of(first),
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(raw: &'a RawValue) -> Result<T, Cause> {
    serde_json::from_str(raw.get()).map_err(Cause::damaged("JSON"))
}

fn is_nested(value: &RawValue) -> bool {
    value.get().starts_with(['[', '{'])
}

/// Whether it is a list whose first item starts with this sign.
fn lists(value: &RawValue, sign: char) -> bool {
    value
        .get()
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with(sign))
}

fn table_of(value: &RawValue) -> Result<Table, Cause> {
    let items = |list: &RawValue, names| {
        rows(
            "JSON",
            names,
            parse::<Vec<&RawValue>>(list)?.into_iter().map(Ok),
        )
    };
    if value.get().starts_with('[') {
        return items(value, None);
    } else if !is_nested(value) {
        return Err(Cause::JsonShape);
    }
    let members: Members = parse(value)?;
    // The orientation that pandas calls "split".
    if let Some((names, data)) = members
        .get("columns")
        .zip(members.get("data").filter(|data| !lists(data, '{')))
    {
        let names: Vec<Value> = parse(names)?;
        return items(
            data,
            Some(names.iter().map(|name| json_cell(name).into()).collect()),
        );
    }
    let splits = Vec::from_iter(
        members
            .iter()
            .filter(|(name, value)| is_division(name) && is_nested(value)),
    );
    let of_rows = Vec::from_iter(members.iter().filter(|(_, value)| lists(value, '{')));
    let all_nested = members.values().all(|value| is_nested(value));
    let has_only_splits = splits.len() == members.values().filter(|value| is_nested(value)).count();
    match (&splits[..], &of_rows[..]) {
        ([(_, only)], _) if has_only_splits && only.get().starts_with('[') => items(only, None),
        ([_, _, ..], _) if has_only_splits || splits.iter().all(|(_, value)| lists(value, '[')) => {
            Err(Cause::SeveralParts {
                found: format!("the splits {}", list(splits.iter().map(|(name, _)| name))),
            })
        }
        (_, [(_, only)]) => items(only, None),
        (_, [_, _, ..]) => Err(Cause::SeveralParts {
            found: list(of_rows.iter().map(|(name, _)| name)),
        }),
        _ if all_nested && is_keyed_by_rows(&members) => {
            rows("JSON", None, members.into_values().map(Ok))
        }
        _ if all_nested => columns(&members),
        _ if members.len() < 20 => rows("JSON Lines", None, [Ok(value)]),
        _ => Err(Cause::JsonShape),
    }
}

/// pandas writes `{"0": {"text": …}}` by its index, and `{"text": {"0": …}}` by its columns. Rows are
/// numbered, or else they outnumber the columns.
fn is_keyed_by_rows(members: &Members) -> bool {
    let Some(Ok(inner)) = members.values().next().map(|first| parse::<Members>(first)) else {
        return false;
    };
    let is_numbered = |members: &Members| members.keys().all(|key| is_number(key));
    if is_numbered(members) == is_numbered(&inner) {
        members.len() > inner.len()
    } else {
        is_numbered(members)
    }
}

/// Rows are parsed one at a time: a parsed value takes many times the memory of its text.
fn rows<'a>(
    format: &str,
    given_names: Option<Vec<String>>,
    records: impl IntoIterator<Item = Result<&'a RawValue, Cause>>,
) -> Result<Table, Cause> {
    let mut table = Table::new(format, Unit::Record);
    let mut names = IndexSet::new();
    for (number, record) in (1..).zip(records) {
        let value =
            parse(record?).map_err(|cause| Cause::inside(&format!("record {number}"))(cause))?;
        if let Value::Array(values) = &value {
            table.push(number, values.iter().map(json_cell))?;
            continue;
        }
        table.has_made_up_columns |= value.is_string();
        let mut cells = Vec::new();
        match value {
            Value::Null => {}
            Value::Object(_) => flatten(String::new(), value, &mut names, &mut cells),
            Value::String(_) => flatten("text".into(), value, &mut names, &mut cells),
            _ => return Err(Cause::JsonShape),
        }
        table.push(number, cells)?;
    }
    table.names = given_names.or((!names.is_empty()).then(|| names.into_iter().collect()));
    Ok(table)
}

/// The cells of one record by their names. A value that is no object gets the name `only`.
pub fn members(record: &str, only: &str) -> Result<IndexMap<String, String>, Cause> {
    let value: Value = serde_json::from_str(&standard(record)).map_err(Cause::damaged("JSON"))?;
    let name = if value.is_object() { "" } else { only };
    let mut names = IndexSet::new();
    let mut cells = Vec::new();
    flatten(name.into(), value, &mut names, &mut cells);
    Ok(names.into_iter().zip(cells).collect())
}

/// Members of inner objects become columns named `outer.inner`.
fn flatten(name: String, value: Value, names: &mut IndexSet<String>, cells: &mut Vec<String>) {
    if let Value::Object(members) = value {
        for (key, member) in members {
            flatten(
                if name.is_empty() {
                    key
                } else {
                    format!("{name}.{key}")
                },
                member,
                names,
                cells,
            );
        }
        return;
    }
    let (column, _) = names.insert_full(name);
    cells.resize(cells.len().max(column + 1), String::new());
    cells[column] = if let Value::String(text) = value {
        text
    } else {
        json_cell(&value).into()
    };
}

/// As pandas writes by default, `{"text": {"0": …}}`, or with arrays.
fn columns(members: &IndexMap<String, &RawValue>) -> Result<Table, Cause> {
    let mut keys = None;
    let mut columns = Vec::new();
    for member in members.values() {
        let (found, values): (Vec<String>, Vec<Value>) = match parse(member)? {
            Value::Array(values) => (vec![values.len().to_string()], values),
            Value::Object(values) => values.into_iter().unzip(),
            _ => return Err(Cause::JsonShape),
        };
        if *keys.get_or_insert_with(|| found.clone()) != found {
            return Err(Cause::JsonShape);
        }
        columns.push(
            values
                .into_iter()
                .map(|value| json_cell(&value).into_owned()),
        );
    }
    let mut table = Table::new("JSON columns", Unit::Record);
    for number in 1..=columns.first().map_or(0, ExactSizeIterator::len) {
        table.push(number, columns.iter_mut().filter_map(Iterator::next))?;
    }
    table.names = Some(members.keys().cloned().collect());
    Ok(table)
}

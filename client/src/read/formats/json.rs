//! JSON Lines, an array of rows, an object that wraps such an array, and an object of columns.

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use crate::read::Cause;
use crate::read::table::{Table, list_cell};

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

pub fn read(text: &str) -> Result<Table, Cause> {
    let mut values = Deserializer::from_str(text)
        .into_iter::<&RawValue>()
        .map(|value| value.map_err(Cause::damaged("JSON")));
    let first = values.next().ok_or(Cause::Empty)??;
    if let Some(second) = values.next() {
        return rows("JSON Lines", [Ok(first), second].into_iter().chain(values));
    }
    let elements =
        |array: &RawValue| rows("JSON", parse::<Vec<&RawValue>>(array)?.into_iter().map(Ok));
    if first.get().starts_with('[') {
        return elements(first);
    }
    let members: IndexMap<String, &RawValue> = parse(first)?;
    let holds_rows = |value: &&&RawValue| {
        value
            .get()
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with('{'))
    };
    match members.values().filter(holds_rows).collect::<Vec<_>>()[..] {
        [array] => elements(array),
        [] if members
            .values()
            .all(|value| value.get().starts_with(['[', '{'])) =>
        {
            columns(&members)
        }
        [] if members.len() < 20 => rows("JSON Lines", [Ok(first)]),
        _ => Err(Cause::JsonShape),
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(raw: &'a RawValue) -> Result<T, Cause> {
    serde_json::from_str(raw.get()).map_err(Cause::damaged("JSON"))
}

/// Rows are parsed one at a time: a parsed value takes many times the memory of its text.
fn rows<'a>(
    format: &str,
    records: impl IntoIterator<Item = Result<&'a RawValue, Cause>>,
) -> Result<Table, Cause> {
    let mut table = Table::new(format, "record");
    let mut names = IndexSet::new();
    for (number, record) in (1..).zip(records) {
        let mut cells = Vec::new();
        match parse(record?)? {
            Value::Array(values) => cells.extend(values.into_iter().map(cell)),
            object @ Value::Object(_) => flatten(String::new(), object, &mut names, &mut cells),
            _ => return Err(Cause::JsonShape),
        }
        table.push(number, cells)?;
    }
    table.names = (!names.is_empty()).then(|| names.into_iter().collect());
    Ok(table)
}

/// The cells of one record by their names. A value that is no object gets the name `only`.
pub fn members(record: &str, only: &str) -> Result<IndexMap<String, String>, Cause> {
    let value: Value = serde_json::from_str(record).map_err(Cause::damaged("JSON"))?;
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
    cells[column] = cell(value);
}

/// A list, such as one of tokens, reads as its items with spaces between.
fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(items) => list_cell(&Vec::from_iter(items.into_iter().map(cell))),
        other => other.to_string(),
    }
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
        columns.push(values.into_iter().map(cell));
    }
    let mut table = Table::new("JSON columns", "record");
    for number in 1..=columns.first().map_or(0, ExactSizeIterator::len) {
        table.push(number, columns.iter_mut().filter_map(Iterator::next))?;
    }
    table.names = Some(members.keys().cloned().collect());
    Ok(table)
}

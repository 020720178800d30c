//! Columns that are paths into nested JSON, such as `messages.0.content`, and `keep`.

use serde_json::Value;
use tenfold_common::text::{fold_case, label_key, list};

use super::header::Header;
use super::table::{BETWEEN_ITEMS, Table, json_cell, list_cell};
use super::{Cause, Column};

/// A cell's JSON, if it holds an object or a list.
pub fn nested(cell: &str) -> Option<Value> {
    if cell.contains(BETWEEN_ITEMS) {
        return Some(
            cell.split(BETWEEN_ITEMS)
                .filter(|item| !item.is_empty())
                .collect(),
        );
    }
    cell.starts_with(['{', '['])
        .then(|| serde_json::from_str(cell).ok())?
}

/// The values at the end of a path. A number picks an item of a list, and from its end if it is negative.
/// Any other step goes into every item.
pub fn follow<'a>(value: &'a Value, steps: &[&str]) -> Vec<&'a Value> {
    match (value, steps) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), [step, rest @ ..]) if let Ok(place) = step.parse::<isize>() => {
            let place = if place < 0 {
                items.len().checked_add_signed(place)
            } else {
                Some(place as usize)
            };
            place
                .and_then(|place| items.get(place))
                .map_or(Vec::new(), |item| follow(item, rest))
        }
        (Value::Array(items), _) => items.iter().flat_map(|item| follow(item, steps)).collect(),
        (_, []) => vec![value],
        (_, [step, rest @ ..]) => follow(&value[step], rest),
    }
}

/// As one cell: several are a list.
pub fn cell_of(values: &[&Value]) -> String {
    match values {
        [] => String::new(),
        _ => list_cell(&Vec::from_iter(values.iter().map(|value| json_cell(value)))),
    }
}

/// Adds these columns to a table and its header. `cells` gives a data row's.
pub fn widen(
    table: Table,
    header: &mut Header,
    names: Vec<String>,
    cells: impl Fn(&Table, usize) -> Vec<String>,
) -> Result<Table, Cause> {
    if names.is_empty() {
        return Ok(table);
    }
    let table = table.widened(header.names.len(), |table, row| {
        if header.row == Some(row) {
            names.clone()
        } else {
            cells(table, row)
        }
    })?;
    header.names.extend(names);
    Ok(table)
}

/// Adds each of the wanted columns that the table lacks, if it is a path that leads somewhere.
pub fn add_columns<'a>(
    mut table: Table,
    header: &mut Header,
    wanted: impl Iterator<Item = &'a Column>,
) -> Result<Table, Cause> {
    for name in wanted {
        if header.position(name).is_some() {
            continue;
        }
        // Brackets are accepted too, as in `messages[0].content` and `items[*].name`.
        let steps = Vec::from_iter(
            name.split(['.', '[', ']'])
                .filter(|step| !matches!(*step, "" | "*")),
        );
        let start = |length: usize| {
            Some((
                header.position(&steps[..length].join("."))?,
                &steps[length..],
            ))
        };
        let Some((column, rest)) = (1..steps.len()).rev().find_map(start) else {
            continue;
        };
        let cell = |table: &Table, row: usize| match nested(table.cell(row, column)) {
            Some(value) => cell_of(&follow(&value, rest)),
            // A list of one item is held as that item.
            None if matches!(rest, ["0" | "-1"]) => table.cell(row, column).to_owned(),
            None => String::new(),
        };
        if table
            .sample(header.first_data_row())
            .any(|row| !cell(&table, row).is_empty())
        {
            table = widen(table, header, vec![name.clone()], |table, row| {
                vec![cell(table, row)]
            })?;
        }
    }
    Ok(table)
}

/// The paths to the values in the first row's nested cells, for a message.
pub fn examples(table: &Table, header: &Header) -> Vec<String> {
    fn leaves(path: String, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(at, item)| leaves(format!("{path}.{at}"), item, found)),
            Value::Object(members) => members
                .iter()
                .for_each(|(key, member)| leaves(format!("{path}.{key}"), member, found)),
            _ => found.push(path),
        }
    }
    let mut found = Vec::new();
    for row in table.sample(header.first_data_row()).take(1) {
        for (name, cell) in header.names.iter().zip(table.row(row)) {
            if let Some(value) =
                nested(cell).filter(|_| !cell.contains(BETWEEN_ITEMS) && !name.is_empty())
            {
                leaves(name.clone(), &value, &mut found);
            }
        }
    }
    found
}

/// The data rows whose cell in this column, or whose list there, has none of the values.
pub fn not_kept(
    table: &Table,
    header: &Header,
    column: usize,
    values: &[String],
) -> Result<Vec<usize>, Cause> {
    let keys = Vec::from_iter(values.iter().map(|value| label_key(value)));
    let is_kept = |row: usize| {
        table
            .cell(row, column)
            .split(BETWEEN_ITEMS)
            .any(|item| keys.contains(&label_key(item)))
    };
    let rows = header.first_data_row()..table.len();
    let left_out = Vec::from_iter(rows.clone().filter(|&row| !is_kept(row)));
    if left_out.len() < rows.len() {
        return Ok(left_out);
    }
    let found = indexmap::IndexSet::<_>::from_iter(
        table
            .sample(rows.start)
            .map(|row| fold_case(table.cell(row, column))),
    );
    Err(Cause::NothingKept {
        column: header.describe(column),
        wanted: list(values),
        found: list(found),
    })
}

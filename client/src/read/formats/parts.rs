//! Folders and archives that hold tables: one to choose, shards to join, or one for each class.

use std::collections::BTreeSet;

use serde_json::Value;
use tenfold_common::row_notes::Unit;
use tenfold_common::text::{label_key, list};

use crate::read::archive::Entry;
use crate::read::cells::{LABEL_NAMES, has_part, is_division};
use crate::read::header::Header;
use crate::read::table::Table;
use crate::read::{Cause, Options};

const TABLES: [&str; 14] = [
    "csv", "tsv", "json", "jsonl", "xlsx", "xls", "parquet", "arrow", "feather", "gz", "bz2", "xz",
    "zst", "zip",
];

pub fn is_named_as_table(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, end)| TABLES.contains(&end.to_ascii_lowercase().as_str()))
}

pub fn several(entries: &[Entry]) -> Cause {
    Cause::SeveralParts {
        found: list(entries.iter().map(|entry| &entry.path)),
    }
}

/// Whether it is the file with this name, or lies in the folder with it.
pub fn is_named(entry: &Entry, wanted: &str) -> bool {
    format!("/{}/", entry.path).contains(&format!("/{}/", wanted.trim_matches('/')))
}

/// The file or folder with this name, or else the files of this split, such as `train_labels.txt`.
pub fn choose(mut entries: Vec<Entry>, wanted: &str) -> Result<Vec<Entry>, Cause> {
    let rules: [&dyn Fn(&Entry) -> bool; 3] = [
        &|entry| is_named(entry, wanted),
        &|entry| shard_of(entry.name()) == Some(wanted),
        &|entry| has_part(entry.name(), &[wanted]),
    ];
    let Some(rule) = rules.iter().find(|rule| entries.iter().any(rule)) else {
        return Err(Cause::NoSuchPart {
            wanted: wanted.into(),
            found: list(entries.iter().map(|entry| &entry.path)),
        });
    };
    entries.retain(rule);
    Ok(entries)
}

/// The hub cuts a large split into shards such as `train-00000-of-00002.parquet`. Returns the
/// split's name.
fn shard_of(name: &str) -> Option<&str> {
    Some(
        name.strip_suffix(".parquet")?
            .rsplit_once("-of-")?
            .0
            .rsplit_once('-')?
            .0,
    )
}

/// Whether they are the Parquet files of one split.
pub fn are_shards(entries: &[Entry]) -> bool {
    let splits = BTreeSet::from_iter(
        entries
            .iter()
            .map(|entry| (entry.folder(), shard_of(entry.name()))),
    );
    splits.len() == 1 && splits.iter().all(|(_, split)| split.is_some())
}

/// What Hugging Face's `save_to_disk` wrote for one split.
pub struct SavedDataset {
    pub shards: Vec<Vec<u8>>,
    pub features: Option<Value>,
}

/// Takes the shards that `state.json` lists. Other Arrow files beside them are caches.
pub fn saved_dataset(entries: &mut [Entry]) -> Result<Option<SavedDataset>, Cause> {
    let json = |entry: &Entry| serde_json::from_slice::<Value>(&entry.bytes).unwrap_or_default();
    let states = entries.iter().filter(|entry| entry.name() == "state.json");
    let states = Vec::from_iter(
        states
            .map(|entry| (entry.folder().to_owned(), json(entry)))
            .filter(|(_, state)| state["_data_files"].is_array()),
    );
    let (folder, state) = match &states[..] {
        [] => return Ok(None),
        [only] => only,
        _ => {
            return Err(Cause::SeveralParts {
                found: format!(
                    "the splits {}",
                    list(states.iter().map(|(folder, _)| folder))
                ),
            });
        }
    };
    let is_beside = |entry: &Entry, name: &Value| entry.folder() == folder && name == entry.name();
    let info = entries
        .iter()
        .find(|entry| is_beside(entry, &"dataset_info.json".into()));
    let features = info.map(|info| json(info)["features"].take());
    let mut shards = Vec::new();
    for file in state["_data_files"].as_array().into_iter().flatten() {
        let name = &file["filename"];
        let shard = entries.iter_mut().find(|entry| is_beside(entry, name));
        shards.push(std::mem::take(
            &mut shard
                .ok_or_else(|| Cause::damaged("save_to_disk")(format!("it lacks {name}")))?
                .bytes,
        ));
    }
    Ok(Some(SavedDataset { shards, features }))
}

pub fn are_tables(entries: &[Entry]) -> bool {
    !entries.is_empty()
        && 2 * entries
            .iter()
            .filter(|entry| is_named_as_table(entry.name()))
            .count()
            >= entries.len()
}

/// Joins tables that have the same columns and no label, such as `Fake.csv` and `True.csv`, with their
/// names in one more column.
pub fn table_per_class(
    entries: Vec<Entry>,
    options: &Options,
    read: impl Fn(Entry) -> Result<Table, Cause>,
) -> Result<Table, Cause> {
    let refusal = several(&entries);
    let classes = Vec::from_iter(entries.iter().map(|entry| {
        entry
            .name()
            .split('.')
            .next()
            .unwrap_or_default()
            .to_owned()
    }));
    // Names that differ only in their numbers are those of batches.
    let without_numbers = BTreeSet::from_iter(
        classes
            .iter()
            .map(|class| class.replace(char::is_numeric, "")),
    );
    if without_numbers.len() < classes.len()
        || classes.iter().any(|class| is_division(class))
        || !entries.iter().all(|entry| is_named_as_table(entry.name()))
    {
        return Err(refusal);
    }
    let mut joined = Table::new("a table per class", Unit::Record);
    let mut values: Vec<Vec<BTreeSet<String>>> = Vec::new();
    for (entry, class) in entries.into_iter().zip(&classes) {
        let path = entry.path.clone();
        let table = read(entry)?;
        let header = Header::find(&table, options);
        let has_label = LABEL_NAMES
            .iter()
            .any(|name| header.position(name).is_some());
        if has_label || *joined.names.get_or_insert_with(|| header.names.clone()) != header.names {
            return Err(refusal);
        }
        let width = header.names.len();
        joined.begin_file(&path);
        for row in header.first_data_row()..table.len() {
            header
                .check_width(&table, row)
                .map_err(Cause::inside(&path))?;
            let cells = (0..width).map(|column| table.cell(row, column));
            joined.push(
                (table.record(row) + 1 - header.first_record(&table)) as usize,
                cells.chain([class.as_str()]),
            )?;
        }
        joined.damaged.extend(
            table
                .damaged
                .iter()
                .map(|place| format!("{place} of {path}")),
        );
        values.push(
            (0..width)
                .map(|column| repeating_values(&table, &header, column))
                .collect(),
        );
    }
    // Such a column may be the label, and the files may be months.
    let is_shared = |column: usize| {
        values
            .iter()
            .all(|own| own[column].intersection(&values[0][column]).count() > 1)
    };
    let names = joined.names.get_or_insert_default();
    if !(0..names.len()).any(is_shared) {
        joined.questions = vec![names.len()];
    }
    names.push("file".into());
    Ok(joined)
}

/// A column's values if they are few, as classes are.
fn repeating_values(table: &Table, header: &Header, column: usize) -> BTreeSet<String> {
    const FEW: usize = 100;
    let cells = Vec::from_iter(
        table
            .sample(header.first_data_row())
            .map(|row| table.cell(row, column)),
    );
    let distinct = BTreeSet::from_iter(&cells);
    if distinct.len() > FEW.min(cells.len() / 2) {
        return BTreeSet::new();
    }
    distinct.into_iter().map(|cell| label_key(cell)).collect()
}

//! Parquet.

use std::borrow::Cow;

use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;
use tenfold_common::row_notes::Unit;

use super::features;
use crate::read::Cause;
use crate::read::limits::{MAX_BYTES, MAX_ROWS};
use crate::read::table::{Table, json_cell};

pub fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PAR1\x15") || bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1")
}

pub fn read(shards: Vec<Vec<u8>>) -> Result<Table, Cause> {
    let mut table = Table::new("Parquet", Unit::Record);
    shards
        .into_iter()
        .try_for_each(|shard| append(&mut table, shard))
        .map(|()| table)
}

fn append(table: &mut Table, bytes: Vec<u8>) -> Result<(), Cause> {
    let reader =
        SerializedFileReader::new(bytes::Bytes::from(bytes)).map_err(Cause::damaged("Parquet"))?;
    let metadata = reader.metadata().file_metadata();
    let groups = reader.metadata().row_groups();
    if metadata.num_rows() > MAX_ROWS as i64 {
        return Err(Cause::TooManyRows);
    } else if groups
        .iter()
        .map(|group| {
            // A dictionary can make the texts far larger than their pages.
            let texts = group
                .columns()
                .iter()
                .filter_map(|column| column.unencoded_byte_array_data_bytes());
            texts
                .map(i128::from)
                .sum::<i128>()
                .max(group.total_byte_size().into())
        })
        .sum::<i128>()
        > MAX_BYTES.into()
    {
        return Err(Cause::TooLarge);
    }
    let names: Vec<String> = metadata
        .schema()
        .get_fields()
        .iter()
        .map(|field| field.name().to_owned())
        .collect();
    let features = features(metadata).unwrap_or_default();
    let class_names = features::class_names(&features, &names);
    if *table.names.get_or_insert_with(|| names.clone()) != names {
        return Err(Cause::damaged("Parquet")(
            "its shards have different columns",
        ));
    }
    for (number, row) in (table.len() + 1..).zip(
        reader
            .get_row_iter(None)
            .map_err(Cause::damaged("Parquet"))?,
    ) {
        if number > MAX_ROWS {
            return Err(Cause::TooManyRows);
        }
        let row = row.map_err(Cause::damaged("Parquet"))?;
        let cells = row
            .get_column_iter()
            .zip(&class_names)
            .map(|((_, field), classes)| features::named(cell(field), *classes));
        table.push(number, cells)?;
    }
    Ok(())
}

fn features(metadata: &FileMetaData) -> Option<Value> {
    let entry = metadata
        .key_value_metadata()?
        .iter()
        .find(|entry| entry.key == features::KEY)?;
    features::from_metadata(entry.value.as_ref()?)
}

fn cell(field: &Field) -> Cow<'_, str> {
    match field {
        Field::Null => "".into(),
        Field::Str(text) => text.into(),
        Field::Bytes(bytes) => bytes.as_utf8().unwrap_or("").into(),
        Field::Float(number) => number.to_string().into(),
        Field::Double(number) => number.to_string().into(),
        Field::ListInternal(_) | Field::Group(_) | Field::MapInternal(_) => {
            json_cell(&nested(field)).into_owned().into()
        }
        other => other.to_string().into(),
    }
}

fn nested(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(flag) => (*flag).into(),
        Field::ListInternal(list) => list.elements().iter().map(nested).collect(),
        Field::Group(row) => row
            .get_column_iter()
            .map(|(name, member)| (name.clone(), nested(member)))
            .collect(),
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .map(|(key, member)| (cell(key).into_owned(), nested(member)))
            .collect(),
        plain => cell(plain).into(),
    }
}

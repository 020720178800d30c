//! Arrow's streams and files, which Feather and Hugging Face's `save_to_disk` also write.

use std::io::Cursor;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, downcast_dictionary_array, downcast_integer_array, downcast_temporal_array,
};
use arrow_ipc::reader::StreamReader;
use arrow_schema::DataType;
use serde_json::Value;
use tenfold_common::row_notes::Unit;

use super::features;
use crate::read::Cause;
use crate::read::limits::{MAX_BYTES, MAX_CELLS, MAX_ROWS, MAX_TEXT_BYTES};
use crate::read::table::{Table, json_cell};

const FILE_START: &[u8] = b"ARROW1\0\0";
const MESSAGE_START: &[u8] = &[0xff; 4];

pub fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(FILE_START) || bytes.starts_with(MESSAGE_START)
}

/// `features` stand in for any in the shards' own metadata.
pub fn read(shards: Vec<Vec<u8>>, features: Option<Value>) -> Result<Table, Cause> {
    let mut table = Table::new("Arrow", Unit::Record);
    let mut expanded = 0;
    for shard in shards {
        if shard.starts_with(FILE_START) && !shard.ends_with(b"ARROW1") {
            return Err(Cause::damaged("Arrow")("it has no end"));
        }
        // A file is a stream between a few bytes and an index.
        let stream = shard.strip_prefix(FILE_START).unwrap_or(&shard);
        let stream = &stream[stream
            .iter()
            .take(64)
            .take_while(|&&byte| byte == 0)
            .count()..];
        let length = checked_length(stream)?;
        let reader = StreamReader::try_new(Cursor::new(&stream[..length]), None)
            .map_err(Cause::damaged("Arrow"))?;
        let schema = reader.schema();
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
        let own = || features::from_metadata(schema.metadata().get(features::KEY)?);
        let features = features.clone().or_else(own).unwrap_or_default();
        let class_names = features::class_names(&features, &names);
        if *table.names.get_or_insert_with(|| names.clone()) != names {
            return Err(Cause::damaged("Arrow")("its shards have different columns"));
        }
        for batch in reader {
            let batch = batch.map_err(Cause::damaged("Arrow"))?;
            expanded += batch
                .columns()
                .iter()
                .map(|column| expanded_bytes(column))
                .sum::<u64>();
            if expanded > MAX_BYTES {
                return Err(Cause::TooLarge);
            }
            for row in 0..batch.num_rows() {
                let number = table.record_count() + 1;
                let mut values = Vec::new();
                for column in batch.columns() {
                    let mut room = MAX_TEXT_BYTES + 1;
                    let value = value_at(column, row, &mut room);
                    values
                        .push(value.ok_or_else(|| Cause::TextTooLong(format!("record {number}")))?);
                }
                table.push(
                    number,
                    values
                        .iter()
                        .zip(&class_names)
                        .map(|(value, classes)| features::named(json_cell(value), *classes)),
                )?;
            }
        }
    }
    Ok(table)
}

/// The length of the stream's messages, once their stated sizes are known to fit the limits. The library
/// holds them to those sizes.
fn checked_length(stream: &[u8]) -> Result<usize, Cause> {
    let broken = || Cause::damaged("Arrow")("a message is cut off");
    let number = |bytes: Option<&[u8]>| Some(i64::from_le_bytes(*bytes?.first_chunk()?));
    let mut rest = stream;
    let [mut bytes, mut rows, mut cells] = [0_i64; 3];
    while let Some((length, after)) = rest
        .strip_prefix(MESSAGE_START)
        .and_then(<[u8]>::split_first_chunk)
    {
        let (header, after) = after
            .split_at_checked(u32::from_le_bytes(*length) as usize)
            .ok_or_else(broken)?;
        if header.is_empty() {
            return Ok(stream.len() - rest.len());
        }
        let message = arrow_ipc::root_as_message(header).map_err(Cause::damaged("Arrow"))?;
        let body;
        (body, rest) = after
            .split_at_checked(message.bodyLength() as usize)
            .ok_or_else(broken)?;
        let dictionary = || message.header_as_dictionary_batch()?.data();
        let Some(batch) = message.header_as_record_batch().or_else(dictionary) else {
            continue;
        };
        rows = rows.saturating_add(
            message
                .header_as_record_batch()
                .map_or(0, |batch| batch.length().max(0)),
        );
        cells = batch
            .nodes()
            .iter()
            .flatten()
            .fold(cells, |sum, node| sum.saturating_add(node.length().max(0)));
        for buffer in batch
            .buffers()
            .iter()
            .flatten()
            .filter(|buffer| buffer.length() > 0)
        {
            let unpacked = batch
                .compression()
                .and_then(|_| number(body.get(buffer.offset() as usize..)));
            bytes = bytes.saturating_add(unpacked.unwrap_or(0).max(buffer.length()));
        }
        if bytes > MAX_BYTES as i64 {
            return Err(Cause::TooLarge);
        } else if rows > MAX_ROWS as i64 {
            return Err(Cause::TooManyRows);
        } else if cells > MAX_CELLS as i64 {
            return Err(Cause::TooManyCells);
        }
    }
    if rest.is_empty() {
        Ok(stream.len())
    } else {
        Err(broken())
    }
}

/// Of a column in which many rows can point at one stored text.
fn expanded_bytes(column: &dyn Array) -> u64 {
    let length = |texts: &dyn Array, at: usize| match texts.data_type() {
        _ if texts.is_null(at) => 0,
        DataType::Utf8 => texts.as_string::<i32>().value(at).len() as u64,
        DataType::LargeUtf8 => texts.as_string::<i64>().value(at).len() as u64,
        DataType::Utf8View => texts.as_string_view().value(at).len() as u64,
        _ => 0,
    };
    downcast_dictionary_array! {
        column => column.keys_iter().flatten().map(|key| length(column.values(), key)).sum(),
        DataType::Utf8View => (0..column.len()).map(|row| length(column, row)).sum(),
        _ => 0
    }
}

/// `None` once the value takes more bytes than are left in `room`.
fn value_at(array: &dyn Array, row: usize, room: &mut usize) -> Option<Value> {
    *room = room.checked_sub(1)?;
    let mut items = |items: &dyn Array| {
        (0..items.len())
            .map(|at| value_at(items, at, room))
            .collect::<Option<Value>>()
    };
    let text: std::borrow::Cow<str> = match array.data_type() {
        _ if array.is_null(row) => return Some(Value::Null),
        DataType::Boolean => return Some(array.as_boolean().value(row).into()),
        DataType::List(_) => return items(&array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => return items(&array.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => return items(&array.as_fixed_size_list().value(row)),
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            return members
                .map(|(field, member)| {
                    *room = room.checked_sub(field.name().len())?;
                    Some((field.name().clone(), value_at(member, row, room)?))
                })
                .collect();
        }
        DataType::Dictionary(..) => {
            return downcast_dictionary_array! { array => value_at(array.values(), array.key(row)?, room), _ => None };
        }
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).into(),
        DataType::Utf8View => array.as_string_view().value(row).into(),
        DataType::Binary => str::from_utf8(array.as_binary::<i32>().value(row))
            .unwrap_or("")
            .into(),
        DataType::LargeBinary => str::from_utf8(array.as_binary::<i64>().value(row))
            .unwrap_or("")
            .into(),
        _ => plain(array, row).unwrap_or_default().into(),
    };
    *room = room.checked_sub(text.len())?;
    Some(text.into())
}

/// A number or a time. Other types, which hold no texts or labels, read as empty.
fn plain(array: &dyn Array, row: usize) -> Option<String> {
    use arrow_array::types::{Decimal128Type, Float16Type, Float32Type, Float64Type};
    match array.data_type() {
        DataType::Float16 => Some(array.as_primitive::<Float16Type>().value(row).to_string()),
        DataType::Float32 => Some(array.as_primitive::<Float32Type>().value(row).to_string()),
        DataType::Float64 => Some(array.as_primitive::<Float64Type>().value(row).to_string()),
        DataType::Decimal128(..) => {
            Some(array.as_primitive::<Decimal128Type>().value_as_string(row))
        }
        kind if kind.is_integer() => {
            downcast_integer_array! { array => Some(array.value(row).to_string()), _ => None }
        }
        _ => {
            downcast_temporal_array! { array => Some(array.value_as_datetime(row)?.to_string()), _ => None }
        }
    }
}

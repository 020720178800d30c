//! Measures an .xls workbook before the library reads it. That holds every sheet as a dense grid, with a
//! copy of a shared string in each cell, so a small file could fill the memory. The records are those of
//! Microsoft's specification, MS-XLS.

use std::collections::BTreeSet;
use std::io::{Cursor, Read};

use crate::read::Cause;
use crate::read::limits::MAX_BYTES;

pub const LOCKED: Cause = Cause::OtherFormat {
    format: "a workbook with a password",
    advice: "save it without one",
};

const SHEET_START: u16 = 0x809;
const SHEET_END: u16 = 0x0a;
const SHEET_ENTRY: u16 = 0x85;
const PASSWORD: u16 = 0x2f;
const SHARED_STRINGS: u16 = 0xfc;
const CONTINUE: u16 = 0x3c;
const SHARED_STRING_CELL: u16 = 0xfd;
const RUN_OF_NUMBERS: u16 = 0xbd;
const CELLS: [u16; 8] = [
    0x06,
    0xd6,
    0x203,
    0x204,
    0x205,
    0x27e,
    RUN_OF_NUMBERS,
    SHARED_STRING_CELL,
];
/// For a value and for a formula.
const BYTES_PER_CELL: u64 = 56;

struct Record<'a> {
    offset: usize,
    kind: u16,
    body: &'a [u8],
}

/// The little-endian number of so many bytes, or 0 past the end.
fn number(bytes: &[u8], at: usize, length: usize) -> usize {
    let bytes = bytes.get(at..at + length).unwrap_or_default();
    bytes
        .iter()
        .rev()
        .fold(0, |number, &byte| number << 8 | usize::from(byte))
}

pub fn check(file: &[u8]) -> Result<(), Cause> {
    let mut file = cfb::CompoundFile::open(Cursor::new(file)).map_err(Cause::damaged("xls"))?;
    let Some(name) = ["Workbook", "Book"]
        .into_iter()
        .find(|name| file.is_stream(name))
    else {
        let other = Cause::OtherFormat {
            format: "an Office document that is no workbook",
            advice: "save its table as CSV",
        };
        return Err(if file.is_stream("EncryptedPackage") {
            LOCKED
        } else {
            other
        });
    };
    let mut stream = Vec::new();
    file.open_stream(name)
        .and_then(|opened| opened.take(MAX_BYTES).read_to_end(&mut stream))
        .map_err(Cause::damaged("xls"))?;
    let mut records = Vec::new();
    let mut offset = 0;
    while let Some(body) = stream.get(offset + 4..offset + 4 + number(&stream, offset + 2, 2)) {
        records.push(Record {
            offset,
            kind: number(&stream, offset, 2) as u16,
            body,
        });
        offset += 4 + body.len();
    }
    if records.iter().any(|record| record.kind == PASSWORD) {
        return Err(LOCKED);
    }

    let lengths = string_lengths(&records);
    let mut starts = BTreeSet::new();
    let mut bytes = 0;
    for entry in records.iter().filter(|record| record.kind == SHEET_ENTRY) {
        let start = records
            .binary_search_by_key(&number(entry.body, 0, 4), |record| record.offset)
            .ok();
        let start =
            start.filter(|&start| records[start].kind == SHEET_START && starts.insert(start));
        bytes += sheet_bytes(
            &records[start
                .ok_or_else(|| Cause::damaged("xls")("a sheet is not where it is listed"))?..],
            &lengths,
        );
        if bytes > MAX_BYTES {
            return Err(Cause::TooLarge);
        }
    }
    Ok(())
}

fn sheet_bytes(records: &[Record], string_lengths: &[usize]) -> u64 {
    let [mut rows, mut columns, mut letters] = [0; 3];
    let own = records.iter().take_while(|record| record.kind != SHEET_END);
    for Record { kind, body, .. } in own.filter(|record| CELLS.contains(&record.kind)) {
        let run = if *kind == RUN_OF_NUMBERS {
            body.len() / 6
        } else {
            1
        };
        rows = rows.max(number(body, 0, 2) + 1);
        columns = columns.max(number(body, 2, 2) + run);
        if *kind == SHARED_STRING_CELL {
            letters += string_lengths.get(number(body, 6, 4)).unwrap_or(&0);
        }
    }
    (rows * columns) as u64 * BYTES_PER_CELL + letters as u64
}

/// A string may run over several records, each of which says again whether a letter takes two bytes.
fn string_lengths(records: &[Record]) -> Vec<usize> {
    let mut table = Vec::new();
    let mut ends = Vec::new();
    let from_first = records
        .iter()
        .skip_while(|record| record.kind != SHARED_STRINGS)
        .enumerate();
    for (_, record) in from_first.take_while(|(at, record)| *at == 0 || record.kind == CONTINUE) {
        table.extend(record.body);
        ends.push(table.len());
    }
    let mut lengths = Vec::new();
    let mut at = 8;
    while at < table.len() {
        let mut letters = number(&table, at, 2);
        let flags = number(&table, at + 2, 1);
        let [runs_size, extra_size] = [(flags & 8) / 4, flags & 4];
        let trailer =
            4 * number(&table, at + 3, runs_size) + number(&table, at + 3 + runs_size, extra_size);
        lengths.push(letters);
        at += 3 + runs_size + extra_size;
        let mut is_wide = flags & 1;
        for &end in &ends[ends.partition_point(|&end| end < at)..] {
            if letters << is_wide <= end.saturating_sub(at) {
                break;
            }
            letters -= end.saturating_sub(at) >> is_wide;
            is_wide = number(&table, end, 1) & 1;
            at = end + 1;
        }
        at += (letters << is_wide) + trailer;
    }
    lengths
}

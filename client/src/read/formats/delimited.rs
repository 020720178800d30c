//! CSV, TSV and their kin.

use std::borrow::Cow;

use tenfold_common::parallel::{cores, parallel_map};
use tenfold_common::row_notes::Unit;

use super::dialect::{self, Dialect, Layout};
use crate::read::Cause;
use crate::read::decode::lines;
use crate::read::table::Table;

pub fn read(text: &str, separator: Option<&str>) -> Result<Table, Cause> {
    match dialect::layout(text, separator)? {
        Layout::Cells(dialect) => cells(&dialect),
        Layout::Edge {
            sign,
            is_label_first,
        } => label_and_text(text, &sign, is_label_first),
    }
}

fn label_and_text(text: &str, sign: &str, is_label_first: bool) -> Result<Table, Cause> {
    let mut table = Table::new(dialect::name_of(sign) + ", a label and a text", Unit::Line);
    table.questions = vec![usize::from(!is_label_first)];
    for (number, line) in lines(text).filter(|(_, line)| !line.trim().is_empty()) {
        let line = line.trim_start();
        let parts = if is_label_first {
            line.split_once(sign)
        } else {
            line.rsplit_once(sign)
        };
        table.push(number, <[&str; 2]>::from(parts.unwrap_or((line, ""))))?;
    }
    Ok(table)
}

fn cells(dialect: &Dialect) -> Result<Table, Cause> {
    let mut table = Table::new(&dialect.name, Unit::Line);
    table.cells_can_slide = true;
    let mut pieces = Vec::from_iter(dialect.pieces().into_iter().map(|piece| (piece, 1)));
    let line_counts = parallel_map(&pieces, |(piece, _)| line_ends(piece.as_bytes()));
    for at in 1..pieces.len() {
        pieces[at].1 = pieces[at - 1].1 + line_counts[at - 1];
    }
    // A few pieces at a time, so that a file past a limit is refused before all of it is held.
    for some in pieces.chunks(4 * cores()) {
        for piece in parallel_map(some, |&(text, line)| piece(dialect, text, line)) {
            table.append(piece?)?;
        }
    }
    Ok(table)
}

fn line_ends(text: &[u8]) -> usize {
    let lone_returns =
        memchr::memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', text).count() + lone_returns.count()
}

fn piece(dialect: &Dialect, text: &str, first_line: usize) -> Result<Table, Cause> {
    let mut table = Table::new("", Unit::Line);
    table.reserve(text.len());
    let mut reader = dialect.reader(text);
    let mut record = csv::StringRecord::new();
    let start = csv::Position::new();
    let mut counter = LineCounter {
        has_returns: text.contains('\r'),
        first_line,
        text: text.as_bytes(),
        at: 0,
        line: first_line,
    };
    while reader
        .read_record(&mut record)
        .map_err(Cause::damaged("CSV"))?
    {
        let line = counter.line_of_record(record.position().unwrap_or(&start));
        // As in pandas, a line of spaces is no record, but "" and a line of separators are.
        let is_blank_line = record.len() == 1
            && record[0].trim().is_empty()
            && !text[counter.at..].starts_with('"');
        if !is_blank_line {
            table.push(
                line,
                record.iter().map(|cell| restored(cell, &dialect.stand_ins)),
            )?;
        }
    }
    Ok(table)
}

fn restored<'a>(cell: &'a str, stand_ins: &[(char, String)]) -> Cow<'a, str> {
    let mut cell = Cow::from(cell);
    for (stand_in, original) in stand_ins.iter().rev() {
        if cell.contains(*stand_in) {
            cell = cell.replace(*stand_in, original).into();
        }
    }
    cell
}

/// The csv crate gives a record the line on which the one before it ended, and does not count lone
/// CRs.
struct LineCounter<'a> {
    text: &'a [u8],
    has_returns: bool,
    first_line: usize,
    at: usize,
    line: usize,
}

impl LineCounter<'_> {
    fn line_of_record(&mut self, position: &csv::Position) -> usize {
        let from = position.byte() as usize;
        let start = from
            + self.text[from..]
                .iter()
                .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                .count();
        if self.has_returns {
            self.line += line_ends(&self.text[self.at..start]);
        } else {
            self.line = self.first_line + position.line() as usize - 1 + (start - from);
        }
        self.at = start;
        self.line
    }
}

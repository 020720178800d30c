//! Rows of cells, as any format yields them.

use std::borrow::{Borrow, Cow};

use serde_json::Value;
use tenfold_common::row_notes::Unit;

use super::Cause;
use super::limits::{MAX_BYTES, MAX_CELLS, MAX_COLUMNS, MAX_ROWS, MAX_TEXT_BYTES};
use super::summary::{Skipped, Skips};

/// Its cells share a few long strings, so a table takes little more memory than its file.
#[derive(Debug)]
pub struct Table {
    pub format: String,
    /// Set by formats that name their columns outside the rows.
    pub names: Option<Vec<String>>,
    /// If its rows come from several files: each of those, with its first record.
    files: Vec<(u32, String)>,
    /// What a row's place is counted in.
    unit: Unit,
    /// There are several if it was parsed in pieces.
    parts: Vec<Part>,
    rows: Vec<Row>,
    record_count: usize,
    /// The cells of each of the first rows, counting empty ones at the end.
    top_widths: Vec<usize>,
    /// Whether a separator inside a text can push cells out of their columns.
    pub cells_can_slide: bool,
    /// Whether the columns are Tenfold's own, made for a format that has none.
    pub has_made_up_columns: bool,
    /// The column that groups the rows unless the user names another.
    pub group: Option<usize>,
    /// The columns that hold labels, where the format says which they are.
    pub questions: Vec<usize>,
    /// The columns that are a tool's bookkeeping, and are read only if the user names them.
    pub not_guessed: Vec<usize>,
    /// Where bytes could not be decoded, as in "line 3".
    pub damaged: Vec<String>,
}

#[derive(Debug)]
struct Part {
    text: String,
    /// Where each cell starts in `text`, and where the last one ends.
    cells: Vec<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    part: u32,
    /// Its first cell, and the one after its last.
    start: u32,
    end: u32,
    place: u32,
    /// Its number among the records. A record whose cells are all empty is counted, but is no row.
    record: u32,
}

/// Joins the items of a list in a cell. In a text it reads as a space. By itself it is an empty list.
pub const BETWEEN_ITEMS: &str = "\u{1f}";

pub fn list_cell(items: &[impl Borrow<str>]) -> String {
    if items.is_empty() {
        BETWEEN_ITEMS.into()
    } else {
        items.join(BETWEEN_ITEMS)
    }
}

/// A list of plain values, such as one of tokens, reads as its items with spaces between. Other nested
/// values stay JSON, for paths to lead into.
pub fn json_cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Array(items) if !items.iter().any(Value::is_object) => {
            list_cell(&Vec::from_iter(items.iter().map(json_cell))).into()
        }
        other => other.to_string().into(),
    }
}

/// How far down a header may lie, below titles and notes.
pub const TOP_ROWS: usize = 20;

impl Table {
    pub fn new(format: impl Into<String>, unit: Unit) -> Self {
        let part = Part {
            text: String::new(),
            cells: vec![0],
        };

        let top_widths = Vec::new();
        Self {
            format: format.into(),
            names: None,
            unit,
            parts: vec![part],
            rows: Vec::new(),
            top_widths,
            questions: Vec::new(),
            not_guessed: Vec::new(),
            files: Vec::new(),
            record_count: 0,
            cells_can_slide: false,
            has_made_up_columns: false,
            group: None,
            damaged: Vec::new(),
        }
    }

    /// For formats that hold just a label and a text.
    pub fn labelled(format: impl Into<String>, unit: Unit) -> Self {
        Self {
            names: Some(vec!["label".into(), "text".into()]),
            has_made_up_columns: true,
            ..Self::new(format, unit)
        }
    }

    /// Reserving the room at once avoids growth by doubling, which would touch twice the memory.
    pub fn reserve(&mut self, bytes: usize) {
        self.parts[0].text.reserve(bytes);
    }

    /// The records that follow come from this file.
    pub fn begin_file(&mut self, name: &str) {
        self.files.push((self.record_count as u32, name.into()));
    }

    /// Empty if there is only one.
    pub fn file_of(&self, row: usize) -> &str {
        let later = self
            .files
            .partition_point(|(first, _)| *first <= self.record(row));
        self.files[..later].last().map_or("", |(_, name)| name)
    }

    /// Adds a record, with its cells trimmed.
    pub fn push(
        &mut self,
        place: usize,
        cells: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Cause> {
        let number = self.parts.len() - 1;
        let part = &mut self.parts[number];
        let first = part.cells.len();
        let mut filled = first;
        for cell in cells {
            let cell = cell.as_ref().trim();
            if cell.len() > MAX_TEXT_BYTES {
                return Err(Cause::TextTooLong(format!("{} {place}", self.unit)));
            }
            part.text.push_str(cell);
            if part.text.len() as u64 > MAX_BYTES {
                return Err(Cause::TooLarge);
            }
            part.cells.push(part.text.len() as u32);
            if !cell.is_empty() {
                filled = part.cells.len();
            }
            if filled - first > MAX_COLUMNS || part.cells.len() > MAX_CELLS {
                return Err(Cause::TooManyCells);
            }
        }
        let width = (part.cells.len() - first).min(MAX_COLUMNS);
        part.cells.truncate(filled);
        if filled > first {
            self.top_widths
                .extend((self.len() < TOP_ROWS).then_some(width));
            self.rows.push(Row {
                part: number as u32,
                start: first as u32 - 1,
                end: filled as u32 - 1,
                place: place as u32,
                record: self.record_count as u32,
            });
        }
        self.count_records(1)
    }

    /// Adds the records of the next piece of the same file.
    pub fn append(&mut self, piece: Self) -> Result<(), Cause> {
        let parts = self.parts.len() as u32;
        let records = self.record_count as u32;
        self.rows.extend(piece.rows.into_iter().map(|row| Row {
            part: parts + row.part,
            record: records + row.record,
            ..row
        }));
        self.top_widths.extend(piece.top_widths);
        self.top_widths.truncate(TOP_ROWS);
        self.parts.extend(piece.parts);
        if self
            .parts
            .iter()
            .map(|part| part.cells.len())
            .sum::<usize>()
            > MAX_CELLS
        {
            return Err(Cause::TooManyCells);
        }
        self.count_records(piece.record_count)
    }

    /// Called by itself, it adds so many empty records.
    pub fn count_records(&mut self, count: usize) -> Result<(), Cause> {
        self.record_count += count;
        if self.record_count > MAX_ROWS {
            Err(Cause::TooManyRows)
        } else {
            Ok(())
        }
    }

    pub fn record(&self, row: usize) -> u32 {
        self.rows[row].record
    }

    pub fn record_count(&self) -> usize {
        self.record_count
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Up to its last cell that is not empty.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        let Row {
            part, start, end, ..
        } = self.rows[row];
        let Part { text, cells } = &self.parts[part as usize];
        let bounds = &cells[start as usize..=end as usize];
        bounds
            .windows(2)
            .map(|cell| &text[cell[0] as usize..cell[1] as usize])
    }

    pub fn cell_lengths(&self, row: usize) -> impl Iterator<Item = u32> {
        let Row {
            part, start, end, ..
        } = self.rows[row];
        self.parts[part as usize].cells[start as usize..=end as usize]
            .array_windows()
            .map(|[start, end]| end - start)
    }

    pub fn top_width(&self, row: usize) -> usize {
        self.top_widths[row]
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let Row {
            part, start, end, ..
        } = self.rows[row];
        let Part { text, cells } = &self.parts[part as usize];
        let at = start as usize + column;
        if at < end as usize {
            &text[cells[at] as usize..cells[at + 1] as usize]
        } else {
            ""
        }
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// Where a person finds the row, counted in [`Self::unit`]s from 1.
    pub fn place(&self, row: usize) -> u32 {
        self.rows[row].place
    }

    /// As in "line 3".
    pub fn describe(&self, row: usize) -> String {
        format!("{} {}", self.unit, self.place(row))
    }

    pub fn ragged(&self, row: usize, expected: usize) -> Cause {
        Cause::Ragged {
            place: self.describe(row),
            found: self.row(row).len(),
            expected,
        }
        .read_as(&self.format)
    }

    /// Leaves out these rows, each for its first reason, and notes their places. The others keep their numbers.
    pub fn leave_out(
        &mut self,
        skips: &mut Skips,
        verdicts: impl IntoIterator<Item = (usize, Skipped)>,
    ) {
        let mut is_left_out = vec![false; self.len()];
        for (row, reason) in verdicts {
            if !std::mem::replace(&mut is_left_out[row], true) {
                skips.entry(reason).or_default().push(self.place(row));
            }
        }
        let mut is_left_out = is_left_out.into_iter();
        self.rows.retain(|_| is_left_out.next() == Some(false));
    }

    /// Gives each row more cells after its first `width`.
    pub fn widened(
        self,
        width: usize,
        more: impl Fn(&Self, usize) -> Vec<String>,
    ) -> Result<Self, Cause> {
        let mut wider = Self::new("", self.unit);
        for (row, Row { place, record, .. }) in self.rows.iter().enumerate() {
            let added = more(&self, row);
            let own = (0..width).map(|column| self.cell(row, column));
            wider.record_count = *record as usize;
            // What has slid past the last column stays last, so that it is still noticed.
            wider.push(
                *place as usize,
                own.chain(added.iter().map(String::as_str))
                    .chain(self.row(row).skip(width)),
            )?;
        }
        Ok(Self {
            parts: wider.parts,
            rows: wider.rows,
            ..self
        })
    }

    /// Enough rows from `first` on to judge a column by, spread over the table.
    pub fn sample(&self, first: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        const ROWS: usize = 20_000;
        // Runs of neighbours, because a fixed stride could keep to one class of a file that
        // alternates.
        const RUN: usize = 100;
        let end = self.len();
        let stride = RUN * self.len().div_ceil(ROWS).max(1);
        (first..end)
            .step_by(stride)
            .flat_map(move |start| start..end.min(start + RUN))
    }
}

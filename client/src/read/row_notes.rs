//! Gathers each row's place in the user's files, and its slices.

use indexmap::IndexSet;
use tenfold_common::row_notes::{Place, RowNotes, Slices, SourceFile};
use tenfold_common::text::{fold_case, label_spelling};

use super::Column;
use super::table::Table;

pub struct NoteTaker {
    notes: RowNotes,
    /// For each column of slices, its values in one letter case.
    keys: Vec<IndexSet<String>>,
}

impl NoteTaker {
    pub fn new(columns: &[Column]) -> Self {
        let empty = |column: &Column| Slices {
            column: column.clone(),
            values: Vec::new(),
            of_rows: Vec::new(),
        };
        Self {
            notes: RowNotes {
                slices: columns.iter().map(empty).collect(),
                ..RowNotes::default()
            },
            keys: vec![IndexSet::new(); columns.len()],
        }
    }

    /// `source` names the table's file if the table does not. `slices` are the columns in this table.
    pub fn add(&mut self, table: &Table, row: usize, source: &str, slices: &[usize]) {
        let files = &mut self.notes.files;
        let name = Some(table.file_of(row))
            .filter(|name| !name.is_empty())
            .unwrap_or(source);
        if files.last().is_none_or(|last| last.name != name) {
            files.push(SourceFile {
                name: name.into(),
                unit: table.unit(),
            });
        }
        self.notes.places.push(Place {
            file: files.len() as u32 - 1,
            number: table.place(row),
        });
        for ((notes, keys), &column) in self.notes.slices.iter_mut().zip(&mut self.keys).zip(slices)
        {
            let value = label_spelling(table.cell(row, column));
            let (number, is_new) = keys.insert_full(fold_case(&value));
            notes.values.extend(is_new.then_some(value));
            notes.of_rows.push(number as u32);
        }
    }

    pub fn finish(self) -> RowNotes {
        self.notes
    }
}

//! What the report knows of a dataset's rows beyond what models learn from: where each stands in the
//! user's files, and its slices. They are a blob of their own, so that they name no task.

use serde::{Deserialize, Serialize};

use crate::blob::Blob;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RowNotes {
    pub files: Vec<SourceFile>,
    /// One for each row of the dataset.
    pub places: Vec<Place>,
    pub slices: Vec<Slices>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// Empty for a dataset's only file.
    pub name: String,
    pub unit: Unit,
}

/// What a row's place is counted in, from 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Line,
    Row,
    Record,
    File,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub file: u32,
    pub number: u32,
}

/// One column's values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slices {
    pub column: String,
    pub values: Vec<String>,
    pub of_rows: Vec<u32>,
}

impl std::fmt::Display for Unit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl RowNotes {
    /// Where a person finds the row, as in "line 3 of test.csv".
    pub fn describe(&self, row: usize) -> Option<String> {
        let Place { file, number } = *self.places.get(row)?;
        let SourceFile { name, unit } = &self.files[file as usize];
        Some(match unit {
            Unit::File => name.clone(),
            Unit::Row if name.is_empty() => format!("row {number} of the sheet"),
            _ if name.is_empty() => format!("{unit} {number}"),
            _ => format!("{unit} {number} of {name}"),
        })
    }

    /// For a dataset whose rows have been put in this order.
    pub fn reorder(&mut self, rows: &[u32]) {
        fn select<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        self.places = select(&self.places, rows);
        for slices in &mut self.slices {
            slices.of_rows = select(&slices.of_rows, rows);
        }
    }
}

impl Blob for RowNotes {
    const TAG: &'static str = "tenfold row notes 1";

    fn check(&self) -> Result<(), &'static str> {
        let fits = |slices: &Slices| {
            slices.of_rows.len() == self.places.len()
                && slices
                    .of_rows
                    .iter()
                    .all(|&value| (value as usize) < slices.values.len())
        };
        let is_sound = self.slices.iter().all(fits)
            && self
                .places
                .iter()
                .all(|place| (place.file as usize) < self.files.len());
        is_sound
            .then_some(())
            .ok_or("a file or a slice is out of range")
    }
}

//! Reads the predictions that a command wrote.

use std::fs::File;
use std::path::Path;

use tenfold_common::target::Targets;
use tenfold_common::task::{Failure, FailureKind};
use tenfold_training::program::{self, BadOutputs};

/// A line for each row, a column for each class, and optionally a header that gives the classes'
/// order. Labels are like classes, and a number has one column, of any name.
pub fn read_outputs(path: &Path, rows: usize, targets: &Targets) -> Result<Vec<f32>, Failure> {
    let classes = &targets.names;
    let width = targets.width();
    let file = File::open(path)
        .map_err(|error| Failure::crashed(format!("the command did not write it ({error})")))?;
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(file);
    let mut records = reader
        .records()
        .take(rows + 2)
        .collect::<Result<Vec<_>, _>>()
        .map_err(Failure::crashed)?;
    let named = |header: &csv::StringRecord| {
        if classes.is_empty() {
            return (header.len() == 1).then(|| vec![0]);
        }
        classes
            .iter()
            .map(|class| header.iter().position(|name| name == class))
            .collect::<Option<Vec<_>>>()
    };
    let is_wordy =
        |record: &csv::StringRecord| record.iter().any(|cell| cell.parse::<f32>().is_err());
    // Classes named 0 and 1 make a header that looks like a row.
    let header = records
        .first()
        .filter(|first| records.len() == rows + 1 || is_wordy(first))
        .and_then(named);
    let skipped = records.drain(..usize::from(header.is_some())).count();
    if records
        .first()
        .is_some_and(|first| skipped == 0 && is_wordy(first))
    {
        return Err(Failure::crashed(format!(
            "its first line is neither numbers nor a header with the classes {}",
            classes.join(", ")
        )));
    } else if records.len() != rows {
        return Err(Failure::crashed(format!(
            "it has {} lines of probabilities, and there are {rows} texts",
            if records.len() > rows {
                "more".into()
            } else {
                records.len().to_string()
            }
        )));
    }
    let columns = header.unwrap_or_else(|| (0..width).collect());
    let mut probabilities = Vec::with_capacity(rows * width);
    for (line, record) in (skipped + 1..).zip(&records) {
        let row: Option<Vec<f32>> = columns
            .iter()
            .map(|&column| record.get(column)?.parse().ok())
            .collect();
        let row = row.filter(|_| skipped > 0 || record.len() == width);
        let row = row.ok_or_else(|| {
            Failure::crashed(match width {
                1 => format!("line {line} must hold one number"),
                _ => format!("line {line} must hold {width} numbers, one for each class"),
            })
        })?;
        let row = program::checked(row, targets.kind()).map_err(|fault| {
            let kind = if fault == BadOutputs::NotFinite {
                FailureKind::Diverged
            } else {
                FailureKind::Crashed
            };
            Failure::new(kind, format!("line {line} {fault}"))
        })?;
        probabilities.extend(row);
    }
    Ok(probabilities)
}

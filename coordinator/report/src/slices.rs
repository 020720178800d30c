//! Where a model fails: its score for each value of the user's `slices`, and by the length of the text.

use std::cmp::Reverse;

use tenfold_common::metrics::Objective;
use tenfold_common::row_notes::Slices;

use crate::folds::{Answer, Folds};
use crate::results::SliceResult;
use crate::scoring::Pool;
use crate::stats::rows::estimate;

/// The rarer values of a column with more share one slice.
const MAX_VALUES: usize = 200;
const LENGTH_BANDS: usize = 4;

/// The user's columns, each with its commonest values first, and then the lengths.
pub fn columns(folds: &Folds) -> Vec<Slices> {
    folds
        .notes
        .slices
        .iter()
        .map(commonest_first)
        .chain([by_length(folds)])
        .collect()
}

fn commonest_first(slices: &Slices) -> Slices {
    let mut counts = vec![0; slices.values.len()];
    for &value in &slices.of_rows {
        counts[value as usize] += 1;
    }
    let mut order = Vec::from_iter(0..counts.len());
    order.sort_by_key(|&value| Reverse(counts[value]));
    let mut places = vec![MAX_VALUES as u32; counts.len()];
    let mut values = Vec::new();
    for (place, &value) in (0..).zip(order.iter().take(MAX_VALUES)) {
        places[value] = place;
        values.push(match slices.values[value].as_str() {
            "" => "(empty)".into(),
            name => name.to_owned(),
        });
    }
    if order.len() > MAX_VALUES {
        values.push(format!("({} others)", order.len() - MAX_VALUES));
    }
    Slices {
        column: slices.column.clone(),
        values,
        of_rows: slices
            .of_rows
            .iter()
            .map(|&value| places[value as usize])
            .collect(),
    }
}

/// Bands with about as many rows each.
fn by_length(folds: &Folds) -> Slices {
    let lengths = Vec::from_iter(
        folds
            .dataset
            .rows
            .iter()
            .map(|row| row.text.chars().count()),
    );
    let mut sorted = lengths.clone();
    sorted.sort_unstable();
    let mut longest = Vec::from_iter(
        (1..=LENGTH_BANDS).map(|band| sorted[(band * sorted.len()).div_ceil(LENGTH_BANDS) - 1]),
    );
    longest.dedup();
    let shortest = [sorted[0]]
        .into_iter()
        .chain(longest.iter().map(|length| length + 1));
    Slices {
        column: "text length".into(),
        values: shortest
            .zip(&longest)
            .map(|(least, most)| format!("{least} to {most} characters"))
            .collect(),
        of_rows: lengths
            .iter()
            .map(|length| longest.partition_point(|most| most < length) as u32)
            .collect(),
    }
}

/// By the metric that ranks, over these folds' rows together.
pub fn scores(
    folds: &Folds,
    columns: &[Slices],
    model: &str,
    answers: &[Answer],
) -> Vec<SliceResult> {
    let pool = Pool::new(folds, &Vec::from_iter(answers.iter().map(Answer::borrowed)));
    let objective = Objective::new(folds.metric, folds.positive);
    let units = folds.units();
    let mut results = Vec::new();
    for slices in columns {
        let mut members = vec![Vec::new(); slices.values.len()];
        for (at, &row) in (0..).zip(&pool.rows) {
            members[slices.of_rows[row as usize] as usize].push(at);
        }
        for (value, members) in slices
            .values
            .iter()
            .zip(members)
            .filter(|(_, members)| !members.is_empty())
        {
            let slice = pool.select(&members);
            let own_units = slice.rows.iter().map(|&row| units.of_rows[row as usize]);
            results.push(SliceResult {
                dataset: folds.name.to_owned(),
                model: model.to_owned(),
                column: slices.column.clone(),
                value: value.clone(),
                rows: members.len(),
                score: estimate(&*slice.scored(), objective, own_units, units.rows_per_text),
            });
        }
    }
    results
}

//! Standard output: tables and sentences, with users' text made harmless.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use tenfold_common::text::printable;
use tenfold_report::results::Results;

pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// The first row is the header.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(
        rows.into_iter()
            .map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
    );
    table.trim_fmt()
}

/// Each dataset's table ends in its conclusion.
pub fn results(results: &Results) -> String {
    let mut blocks = Vec::from_iter(results.caveat().map(|caveat| printable(&caveat)));
    for dataset in &results.datasets {
        blocks.push(printable(&format!(
            "{}: {}, {}, 95% intervals",
            dataset.name,
            dataset.describe(),
            dataset.how_tested()
        )));
        blocks.push(table(results.table(dataset)));
        let sweeps = results
            .sweeps
            .iter()
            .filter(|sweep| sweep.dataset == dataset.name);
        for sweep in sweeps {
            let shares: Vec<String> = sweep
                .importance
                .iter()
                .map(|(key, share)| format!("{key} {:.0}%", 100.0 * share))
                .collect();
            blocks.push(printable(&format!(
                "{} Variance by setting: {}.",
                sweep.sentence(results.metric, dataset),
                shares.join(", ")
            )));
            blocks.push(
                sweep
                    .toml
                    .lines()
                    .map(|line| format!("    {}", printable(line)))
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
        let curve = results
            .curves
            .iter()
            .find(|curve| curve.dataset == dataset.name);
        blocks.extend(curve.map(|curve| printable(&curve.conclusion)));
        blocks.push(printable(&dataset.conclusion));
    }
    blocks.extend(
        results
            .ranks
            .iter()
            .map(|ranks| printable(&format!("Across datasets, {}", ranks.note))),
    );
    blocks.join("\n\n")
}

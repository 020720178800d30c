//! Each model's confusions, and its scores for each class.

use maud::{Markup, html};
use tenfold_common::target::TargetKind;

use super::IN_RESULTS;
use super::tables::{Layout, Table};
use crate::exhibits::ModelDetails;
use crate::mistakes::Confusions;
use crate::results::{ClassResult, DatasetResult, VariantResult};

/// With more classes, the matrix is a map without numbers, and the commonest confusions are listed.
const MATRIX_CLASSES: usize = 12;
/// With more still, the map's cells would be too small to see.
const MAP_CLASSES: usize = 150;
const LISTED_CONFUSIONS: usize = 15;
const LISTED_CLASSES: usize = 150;
/// Columns go by the numbers of their rows unless all the names together are this short.
const HEADER_CHARACTERS: usize = 24;

/// Each cell's share of its label's rows.
fn shares(classes: usize, confusions: &Confusions) -> impl Fn(usize, usize) -> f64 {
    let mut totals = vec![0; classes];
    for (&(label, _), rows) in confusions {
        totals[label] += rows;
    }
    move |label, rows| rows as f64 / totals[label].max(1) as f64
}

fn matrix(classes: &[String], confusions: &Confusions) -> Markup {
    let share = shares(classes.len(), confusions);
    let is_numbered = classes
        .iter()
        .map(|class| class.chars().count())
        .sum::<usize>()
        > HEADER_CHARACTERS;
    html! {
        .scroll {
            table.figures.matrix {
                tr { th {} @for (number, class) in (1..).zip(classes) { th title=(class) { @if is_numbered { (number) } @else { (class) } } } }
                @for (label, class) in classes.iter().enumerate() {
                    tr {
                        th { @if is_numbered { (label + 1) ". " } bdi { (class) } }
                        @for guess in 0..classes.len() {
                            @let rows = confusions.get(&(label, guess)).copied().unwrap_or(0);
                            td.heat style=(format!("--heat:{:.2}", share(label, rows))) { (rows) }
                        }
                    }
                }
            }
        }
    }
}

/// Mistakes are far rarer than hits, so they get a stronger scale and another colour.
fn map(classes: &[String], confusions: &Confusions) -> Markup {
    let share = shares(classes.len(), confusions);
    html! {
        svg.map viewBox={ "0 0 " (classes.len()) " " (classes.len()) } role="img" {
            @for (&(label, guess), &rows) in confusions {
                @let strength = if label == guess { share(label, rows) } else { (0.15 + 5.0 * share(label, rows)).min(1.0) };
                rect.wrong[label != guess] x=(guess) y=(label) width="1" height="1" opacity=(format!("{strength:.2}")) {
                    title { (classes[label]) " as " (classes[guess]) ": " (rows) }
                }
            }
        }
    }
}

fn commonest(classes: &[String], confusions: &Confusions) -> Markup {
    let mut errors = Vec::from_iter(
        confusions
            .iter()
            .filter(|((label, guess), _)| label != guess),
    );
    errors.sort_by_key(|(_, rows)| std::cmp::Reverse(**rows));
    let rows = errors.iter().map(|((label, guess), rows)| {
        [
            rows.to_string(),
            classes[*label].clone(),
            classes[*guess].clone(),
        ]
    });
    let table =
        Table::new(Layout::Figures, &["rows", "label", "predicted"]).at_most(LISTED_CONFUSIONS, "");
    html! { .names { (table.rows(rows)) } }
}

/// A long list starts with the classes that the model does worst on.
fn class_table(variant: &VariantResult, target: TargetKind) -> Markup {
    let percent = |share: f64| format!("{:.1}", 100.0 * share);
    let row = |found: &&ClassResult| {
        let mut cells = vec![found.class.clone()];
        cells.extend([found.f1, found.precision, found.recall].map(percent));
        cells.extend([found.rows, found.predicted, found.correct].map(|count| count.to_string()));
        cells.extend(found.average_precision.map(percent));
        cells.extend(found.threshold.map(|threshold| format!("{threshold:.2}")));
        cells
    };
    let mut header = vec![
        "class",
        "F1",
        "precision",
        "recall",
        "rows",
        "predicted",
        "right",
    ];
    if target == TargetKind::Labels {
        header[0] = "label";
        header.extend(["AP", "threshold"]);
    }
    let mut classes = Vec::from_iter(&variant.classes);
    if classes.len() > MATRIX_CLASSES {
        classes.sort_by(|a, b| a.f1.total_cmp(&b.f1));
    }
    Table::new(Layout::Figures, &header)
        .at_most(LISTED_CLASSES, IN_RESULTS)
        .rows(classes.iter().map(row))
}

pub fn section(dataset: &DatasetResult, looks: &[(&ModelDetails, &VariantResult)]) -> Markup {
    let classes = &dataset.classes;
    let is_class = dataset.target.is_class();
    let is_small = classes.len() <= MATRIX_CLASSES;
    html! {
        h3 { @if is_class { "Confusions" } @else { "Labels" } }
        p.note {
            @if is_class { "Labels run down and predictions across." } @else { "AP is average precision. Each fold chose its thresholds on its validation rows, and their median is shown." }
            @if !is_small { " The table starts with the lowest F1." }
        }
        @for (place, (look, variant)) in looks.iter().enumerate() {
            details open[place == 0] data-key=(look.model) {
                summary { (look.model) }
                @if is_class && look.repeats > 1 { p.note { "The confusions count each row " (look.repeats) " times, once for each repeat." } }
                .beside {
                    @if is_class && is_small { (matrix(classes, &look.confusions)) }
                    @if is_class && !is_small {
                        @if classes.len() <= MAP_CLASSES { (map(classes, &look.confusions)) }
                        (commonest(classes, &look.confusions))
                    }
                    div { (class_table(variant, dataset.target)) }
                }
            }
        }
    }
}

//! Which labels are wrong, whether more would help, and where the best model fails.

use maud::{Markup, html};

use super::charts::{Axis, Dot, Interval, Plot, intervals};
use super::tables::{Layout, Table, cut_note};
use super::{IN_RESULTS, scale};
use crate::conclusion::names;
use crate::exhibits::{Excerpt, Exhibits, ShownRow};
use crate::results::{CurvePoint, DatasetResult, Results, RowsCurve, SliceResult};

const CHARTED_SLICES: usize = 30;

/// `titles` are those of what the models say instead, and of how surely.
pub fn rows(excerpt: &Excerpt, [instead, sureness]: [&str; 2], rest: &str) -> Markup {
    let row = |row: &ShownRow| {
        let words =
            [&row.name, &row.label, &row.instead, &row.sureness].map(|cell| html! { (cell) });
        Vec::from_iter(
            words
                .into_iter()
                .chain([html! { .text dir="auto" { (row.text) } }]),
        )
    };
    html! {
        (Table::new(Layout::Prose, &["row", "label", instead, sureness, "text"]).rows(excerpt.rows.iter().map(row)))
        (cut_note(excerpt.rows.len(), excerpt.count, rest))
    }
}

fn wrong_labels(dataset: &DatasetResult, exhibits: &Exhibits) -> Markup {
    let is_number = dataset.classes.is_empty();
    html! {
        h3 { "Which labels are wrong?" }
        p.note {
            "By the predictions of " (names(&exhibits.panel)) ", from folds that did not learn from them, "
            @if exhibits.suspects.count == 0 { "no row stands out." } @else {
                (exhibits.suspects.count) " rows are suspect. The likeliest mistakes come first. Some will only be hard, so read them before you change them."
            }
        }
        @if exhibits.suspects.count > 0 {
            (rows(&exhibits.suspects, ["suggested", if is_number { "" } else { "p of label" }], "The folder label-issues has them all."))
        }
    }
}

fn curve(results: &Results, dataset: &DatasetResult, curve: &RowsCurve) -> Markup {
    let metric = results.metric;
    let line = |score: fn(&CurvePoint) -> f64| {
        Vec::from_iter(
            curve
                .points
                .iter()
                .map(|point| (point.rows as f64, score(point))),
        )
    };
    let dot = |point: &CurvePoint| Dot {
        at: (point.rows as f64, point.score.mean),
        class: "",
        tip: point.score.show(metric),
        label: None,
    };
    let lines = vec![
        ("undecided", line(|point| point.score.low)),
        ("undecided", line(|point| point.score.high)),
        ("", line(|point| point.score.mean)),
    ];
    let plot = Plot {
        x: Axis::over(
            curve
                .points
                .iter()
                .map(|point| point.rows as f64)
                .chain([0.0]),
            1.0,
        )
        .whole(),
        y: Axis::over(
            lines.iter().flat_map(|(_, line)| line).map(|point| point.1),
            scale(metric),
        ),
        x_title: "training rows",
        dots: curve.points.iter().map(dot).collect(),
        lines,
    };
    html! {
        p { (curve.conclusion) }
        p.note { "Mean " (dataset.title(metric)) ", between the ends of its interval in grey." }
        (plot.draw(170))
    }
}

/// `slices` are every model's for one column, the leader's first.
fn column(results: &Results, dataset: &DatasetResult, slices: &[&SliceResult]) -> Markup {
    let metric = results.metric;
    let by_model = Vec::from_iter(slices.chunk_by(|a, b| a.model == b.model));
    let interval = |slice: &&SliceResult| {
        let score = slice.score?;
        Some(Interval {
            label: format!("{} ({} rows)", slice.value, slice.rows),
            tip: score.show(metric),
            class: "",
            mean: score.mean,
            range: (score.low, score.high),
            points: &[],
        })
    };
    let scored = Vec::from_iter(by_model[0].iter().filter_map(interval));
    let overall = dataset.leaderboard[0].metrics[&metric].mean;
    let header = Vec::from_iter(
        [slices[0].column.as_str(), "rows"]
            .into_iter()
            .chain(by_model.iter().map(|own| own[0].model.as_str())),
    );
    let row = |(at, slice): (usize, &&SliceResult)| {
        let scores = by_model.iter().map(|own| {
            own[at]
                .score
                .map_or("no score".into(), |score| score.show(metric))
        });
        Vec::from_iter(
            [slice.value.clone(), slice.rows.to_string()]
                .into_iter()
                .chain(scores),
        )
    };
    html! {
        h4 { "By " (slices[0].column) }
        (intervals(&scored[..scored.len().min(CHARTED_SLICES)], scale(metric), Some((overall, overall))))
        (cut_note(CHARTED_SLICES, scored.len(), IN_RESULTS))
        details {
            summary { "As a table, for each model" }
            (Table::new(Layout::Figures, &header).rows(by_model[0].iter().enumerate().map(row)))
        }
    }
}

pub fn section(results: &Results, dataset: &DatasetResult, exhibits: &Exhibits) -> Markup {
    let curves = Vec::from_iter(
        results
            .curves
            .iter()
            .filter(|curve| curve.dataset == dataset.name),
    );
    let mut columns = indexmap::IndexMap::<&str, Vec<&SliceResult>>::new();
    for slice in results
        .slices
        .iter()
        .filter(|slice| slice.dataset == dataset.name)
    {
        columns.entry(&slice.column).or_default().push(slice);
    }
    html! {
        (wrong_labels(dataset, exhibits))
        h3 { "Would more labels help?" }
        @for found in &curves { (curve(results, dataset, found)) }
        @if curves.is_empty() { p.note { "To find out, name a quick model as " code { "curve" } " at the top of the study file." } }
        h3 { "Where does it fail?" }
        p.note {
            "The " (dataset.title(results.metric)) " of " (dataset.leaderboard[0].model) " on parts of the data, with 95% intervals. The dashed line is its score on all of it."
            @if results.metric.name().starts_with("macro") { " A mean over classes tends to be lower on a part, where some classes have only a row or two." }
            @if columns.len() == 1 { " Name columns as " code { "slices" } " to see their values here." }
        }
        @for slices in columns.values() { (column(results, dataset, slices)) }
    }
}

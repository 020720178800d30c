//! A sweep: its winner, its history, and the effect of each setting.

use crate::results::{DatasetResult, ReportedState, Results, VariantResult};
use maud::{Markup, html};
use serde_json::Value;
use tenfold_common::study::{Dimension, Domain};

use super::charts::{Axis, Dot, Plot};
use super::tables::{Layout, Table};
use super::{IN_RESULTS, scale};
use crate::exhibits::{SearchHistory, Trial};

/// Larger sweeps are thinned, so that the page stays small.
const MAX_DOTS: usize = 400;
const LISTED: usize = 200;

fn class(state: ReportedState) -> &'static str {
    match state {
        ReportedState::Complete => "",
        ReportedState::Dropped => "dropped",
        ReportedState::Incomplete => "incomplete",
    }
}

fn plot<'a>(
    search: &SearchHistory,
    x: Axis,
    x_title: &'a str,
    place: impl Fn(usize, &[f64]) -> f64,
) -> Plot<'a> {
    let trials = search
        .trials
        .iter()
        .enumerate()
        .step_by(search.trials.len().div_ceil(MAX_DOTS).max(1));
    let dots = trials.map(
        |(
            at,
            Trial {
                name,
                state,
                score,
                places,
            },
        )| Dot {
            at: (place(at, places), *score),
            class: class(*state),
            tip: name.clone(),
            label: None,
        },
    );
    Plot {
        x,
        y: Axis::over(
            search.trials.iter().map(|trial| trial.score),
            scale(search.metric),
        ),
        x_title,
        dots: dots.collect(),
        lines: Vec::new(),
    }
}

fn history(search: &SearchHistory) -> Markup {
    let x = Axis::over([1.0, search.trials.len() as f64], 1.0).whole();
    let mut plot = plot(search, x, "variant, in the order tried", |at, _| {
        at as f64 + 1.0
    });
    let mut records: Vec<(f64, f64)> = Vec::new();
    for (at, score) in (1..)
        .map(f64::from)
        .zip(search.trials.iter().map(|trial| trial.score))
    {
        match records.last().map(|record| record.1) {
            Some(best) if search.metric.merit(score) <= search.metric.merit(best) => {}
            best => records.extend([(at, best.unwrap_or(score)), (at, score)]),
        }
    }
    records.extend(
        records
            .last()
            .map(|record| (search.trials.len() as f64, record.1)),
    );
    plot.lines.push(("warm", records));
    plot.draw(180)
}

fn setting(search: &SearchHistory, axis: usize, Dimension { key, domain }: &Dimension) -> Markup {
    let values: Vec<Value> = match domain {
        Domain::List(values) => values
            .iter()
            .step_by(values.len().div_ceil(6))
            .cloned()
            .collect(),
        Domain::Range { .. } => [0.0, 0.5, 1.0].map(|place| domain.at(place)).into(),
    };
    let room = 44 / values.len();
    let tick = |value: &Value| {
        (
            domain.place(value),
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
                .chars()
                .take(room)
                .collect(),
        )
    };
    plot(
        search,
        Axis::labelled(-0.03, 1.03, values.iter().map(tick).collect()),
        key,
        |_, places| places[axis],
    )
    .draw(130)
}

pub fn section(results: &Results, dataset: &DatasetResult, search: &SearchHistory) -> Markup {
    let metric = results.metric;
    let sweep = results
        .sweeps
        .iter()
        .find(|sweep| sweep.dataset == dataset.name && sweep.model == search.model);
    let mut variants: Vec<&VariantResult> = results
        .results
        .iter()
        .filter(|found| found.dataset == dataset.name && found.model == search.model)
        .collect();
    let merit = |variant: &VariantResult| {
        variant
            .metrics
            .get(&metric)
            .map_or(f64::MIN, |score| metric.merit(score.mean))
    };
    variants.sort_by(|a, b| {
        b.folds
            .len()
            .cmp(&a.folds.len())
            .then(merit(b).total_cmp(&merit(a)))
    });
    let row = |variant: &&VariantResult| {
        let score = variant
            .metrics
            .get(&metric)
            .map(|score| metric.show(score.mean))
            .unwrap_or_default();
        [
            variant.variant.clone(),
            variant.state.to_string(),
            variant.folds.len().to_string(),
            score,
        ]
    };
    let share = |key: &str| {
        sweep?
            .importance
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, share)| format!(": {:.0}% of the variance", 100.0 * share))
    };
    html! {
           h3 { "The sweep of " (search.model) }
           @if let Some(sweep) = sweep { p { (sweep.sentence(metric, dataset)) } pre { (sweep.toml) } }
           p.note {
               "Each dot is a variant's " (dataset.title(search.metric)) (if dataset.fixed_test { " on validation rows" } else { " on the folds that all variants have" })
               ". Grey ones were dropped by racing, and red ones are incomplete. The line is the best so far."
    @if search.trials.len() > MAX_DOTS { " One variant in " (search.trials.len().div_ceil(MAX_DOTS)) " is drawn." }
           }
           (history(search))
           .cards { @for (axis, dimension) in search.dimensions.iter().enumerate() {
               .card { h4 { (dimension.key) (share(&dimension.key).unwrap_or_default()) } (setting(search, axis, dimension)) }
           } }
           details { summary { "Variants, best first" }
    (Table::new(Layout::Cards, &["variant", "state", "folds", &dataset.title(metric)]).at_most(LISTED, IN_RESULTS).rows(variants.iter().map(row)))
           }
       }
}

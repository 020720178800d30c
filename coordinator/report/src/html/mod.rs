//! The report as one HTML page that fetches nothing. The templates escape whatever is put into
//! them.

pub mod charts;
mod classes;
mod closer;
pub mod failures;
mod next_steps;
mod record;
mod reliability;
mod scores;
mod sweeps;
pub mod tables;

use indexmap::IndexSet;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tenfold_common::metrics::Metric;
use tenfold_common::text::list;
use tenfold_common::text::printable;

use crate::Report;

const IN_RESULTS: &str = "results.json has them all.";

/// What scores are multiplied by on an axis.
fn scale(metric: Metric) -> f64 {
    if metric.is_percent() { 100.0 } else { 1.0 }
}

/// `policy` is added to a content security policy that allows nothing but the page's own style.
pub fn page(title: &str, policy: &str, body: &Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content={ "default-src 'none'; style-src 'unsafe-inline'; img-src data:; " (policy) };
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    };
    harmless(&markup)
}

/// Control characters in users' names are made visible, so that the file is harmless in a terminal
/// too.
pub fn harmless(markup: &Markup) -> String {
    markup
        .0
        .split('\n')
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn document(report: &Report) -> String {
    page(
        &report.results.study,
        "",
        &html! { h1 { (report.results.study) } (body(report)) },
    )
}

pub fn body(Report { results, exhibits }: &Report) -> Markup {
    let tasks = results.tasks;
    let titles: IndexSet<String> = results
        .datasets
        .iter()
        .map(|dataset| dataset.title(results.metric))
        .collect();
    html! {
        p.note { "Ranked by " (list(titles)) ". " (tasks.trained) " tasks trained, " (tasks.reused) " reused, " (tasks.failed) " failed." }
        @if let Some(caveat) = results.caveat() { p.conclusion.alarm { (caveat) } }
        @if let Some(ranks) = &results.ranks { p.conclusion { "Across datasets, " (ranks.note) " " a href="#overall" { "See the ranks" } } }
        @for (at, dataset) in results.datasets.iter().enumerate() {
            p.conclusion { (dataset.conclusion) }
            nav {
                a href={ "#scores-" (at) } { "Scores" }
                @if !exhibits[at].models.is_empty() {
                    a href={ "#next-" (at) } { "What to do next" }
                    a href={ "#closer-" (at) } { "A closer look" }
                }
                @if at + 1 == results.datasets.len() { a href="#record" { "To repeat it" } }
            }
        }
        @if let Some(ranks) = &results.ranks { (scores::across_datasets(ranks)) }
        @for (at, (dataset, exhibits)) in results.datasets.iter().zip(exhibits).enumerate() {
            section #{ "scores-" (at) } {
                h2 { (dataset.name) }
                (scores::leaderboard(results, dataset))
                (scores::differences(results, dataset))
                (scores::effects(results, dataset))
                @for search in &exhibits.searches { (sweeps::section(results, dataset, search)) }
                (scores::against_time(results, dataset))
            }
            @if !exhibits.models.is_empty() {
                section #{ "next-" (at) } {
                    h2 { "What to do next on " (dataset.name) }
                    (next_steps::section(results, dataset, exhibits))
                }
                section #{ "closer-" (at) } {
                    h2 { "A closer look at " (dataset.name) }
                    (closer::section(results, dataset, exhibits))
                }
            }
        }
        (record::section(results))
    }
}

//! Failed attempts, with each cause shown once.

use indexmap::IndexMap;
use maud::{Markup, html};
use tenfold_common::status::FailedAttempt;

use super::tables::{Layout, Table, cut_note};

const SHOWN_CAUSES: usize = 20;
const SHOWN_ATTEMPTS: usize = 50;

/// `attempts` come latest first, each with its cells under the `more` titles.
pub fn section<'a>(
    more: &[&str],
    attempts: impl IntoIterator<Item = (&'a FailedAttempt, Vec<Markup>)>,
) -> Markup {
    let mut by_cause: IndexMap<String, Vec<_>> = IndexMap::new();
    for attempt in attempts {
        by_cause.entry(attempt.0.cause()).or_default().push(attempt);
    }
    let table = Table::new(
        Layout::Cards,
        &[&["task", "attempt", "worker", "outcome"], more].concat(),
    )
    .at_most(SHOWN_ATTEMPTS, "");
    let row = |(found, more): &(&FailedAttempt, Vec<Markup>)| {
        let fate = if found.last { "given up" } else { "retried" };
        let own = [
            html! { (found.task) },
            html! { (found.attempt) },
            html! { (found.worker) },
            html! { (found.kind) ", " (fate) },
        ];
        Vec::from_iter(own.into_iter().chain(more.iter().cloned()))
    };
    html! {
        @if !by_cause.is_empty() { h3 { "Failed attempts" } }
        @for (cause, attempts) in by_cause.iter().take(SHOWN_CAUSES) {
            .card data-key=(cause) {
                // The oldest message stays the same while more attempts fail.
                pre { (attempts[attempts.len() - 1].0.message) }
                (table.rows(attempts.iter().take(1).map(row)))
                @if attempts.len() > 1 {
                    details {
                        summary { (attempts.len() - 1) " more failed this way" }
                        (table.rows(attempts[1..].iter().map(row)))
                    }
                }
            }
        }
        (cut_note(SHOWN_CAUSES, by_cause.len(), ""))
    }
}

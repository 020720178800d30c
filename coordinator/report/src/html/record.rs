//! What went wrong, and what it takes to repeat the study.

use std::collections::BTreeSet;

use crate::results::{ReportedState, Results, VariantResult};
use indexmap::IndexSet;
use maud::{Markup, html};

use tenfold_common::text::list;

use super::tables::{Layout, Table};
use super::{IN_RESULTS, failures};

const LISTED: usize = 200;

pub fn section(results: &Results) -> Markup {
    let protocol = &results.protocol;
    let devices: BTreeSet<String> = results
        .results
        .iter()
        .flat_map(|variant| &variant.folds)
        .map(|fold| format!("{} ({})", fold.device, fold.hardware))
        .collect();
    let incomplete: Vec<&VariantResult> = results
        .results
        .iter()
        .filter(|variant| variant.state == ReportedState::Incomplete)
        .collect();
    let mut facts = vec![
        ["version".to_owned(), format!("Tenfold {}", results.version)],
        ["seed".into(), protocol.seed.to_string()],
        [
            "folds".into(),
            format!(
                "{}, with {} of the training rows for validation",
                list(IndexSet::<_>::from_iter(
                    results.datasets.iter().map(|dataset| dataset.how_tested())
                )),
                protocol.cv.validation
            ),
        ],
        [
            "repeats".into(),
            list(IndexSet::<_>::from_iter(
                results.datasets.iter().map(|dataset| dataset.repeats),
            )),
        ],
        ["epochs chosen by".into(), protocol.metric.to_string()],
        [
            "equivalent within".into(),
            list(IndexSet::<_>::from_iter(
                results
                    .datasets
                    .iter()
                    .map(|dataset| (dataset.rope as f32).to_string()),
            )),
        ],
        ["devices".into(), list(devices)],
    ];
    facts.extend((!results.sweeps.is_empty()).then(|| {
        [
            "search".into(),
            serde_json::to_string(&protocol.search).unwrap_or_default(),
        ]
    }));
    facts.extend(results.datasets.iter().map(|dataset| {
        [
            format!("hash of {}", dataset.name),
            dataset.hash.to_string(),
        ]
    }));
    let settings = results
        .results
        .iter()
        .filter(|variant| {
            results
                .datasets
                .iter()
                .any(|dataset| variant.is_winner_of(dataset))
        })
        .map(|variant| {
            let settings: Vec<String> = variant
                .settings
                .iter()
                .map(|(key, value)| format!("{key} = {value}"))
                .collect();
            [
                variant.dataset.clone(),
                variant.model.clone(),
                settings.join(", "),
            ]
        });
    html! {
        @if !incomplete.is_empty() || !results.failures.is_empty() { h2 { "What did not finish" } }
        @if !incomplete.is_empty() {
            (Table::new(Layout::Cards, &["dataset", "incomplete variant", "folds done"]).at_most(LISTED, IN_RESULTS).rows( incomplete.iter().map(|found| [found.dataset.clone(), found.variant.clone(), found.folds.len().to_string()])))
        }
        (failures::section(&[], results.failures.iter().rev().map(|attempt| (attempt, Vec::new()))))
        h2 #record { "To repeat it" }
        p.note { code { "tenfold run study.toml" } " in the folder of these results runs it again." }
        dl { @for [name, fact] in facts { dt { (name) } dd { (fact) } } }
        details { summary { "Settings" } (Table::new(Layout::Prose, &["dataset", "model", "settings"]).at_most(LISTED, IN_RESULTS).rows(settings)) }
    }
}

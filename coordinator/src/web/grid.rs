//! The dashboard's grid of a study's variants by their folds, the best first.

use foldhash::HashSet;
use maud::{Markup, html};
use tenfold_common::record::{
    Cell, ModelRecord, StudyRecord, TaskResult, VariantRecord, VariantState,
};
use tenfold_common::status::StudyState;
use tenfold_common::task::TaskId;
use tenfold_report::html::tables::{Layout, Table};
use tenfold_report::stats::mean;

/// So many variants of a sweep are in view, and the others are in a closed section.
const FIRST_VARIANTS: usize = 10;
/// The swept models share this many rows in those sections.
const MORE_VARIANTS: usize = 300;

struct Entry<'a> {
    model: &'a ModelRecord,
    variant: &'a VariantRecord,
    /// The mean over the folds that it has. On a fixed test set, a sweep goes by validation scores.
    score: Option<f64>,
    /// What it is sorted by, the greatest first.
    standing: (bool, bool, f64),
}

/// A model's winner, then its other complete variants, and then the rest, each by its score.
fn ranked<'a>(record: &StudyRecord, model: &'a ModelRecord) -> Vec<Entry<'a>> {
    let by_validation =
        record.layouts[model.dataset].fixed_test && !record.model(model).sweep.is_empty();
    let score = |cell: &Cell| match cell.result? {
        TaskResult::Scored {
            test, validation, ..
        } => {
            if by_validation {
                validation
            } else {
                test
            }
        }
        TaskResult::Failed { .. } => None,
    };
    let metric = record.study.protocol.metric;
    let mut entries = Vec::new();
    for (number, variant) in model.variants.iter().enumerate() {
        let scores = Vec::from_iter(variant.cells.iter().filter_map(score));
        let score = (!scores.is_empty()).then(|| mean(&scores));
        let merit = score.map_or(f64::MIN, |score| metric.merit(score));
        entries.push(Entry {
            model,
            variant,
            score,
            standing: (
                model.search.winner == Some(number),
                variant.state == VariantState::Complete,
                merit,
            ),
        });
    }
    entries.sort_by(|a, b| {
        b.standing
            .partial_cmp(&a.standing)
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    entries
}

pub fn grid(record: &StudyRecord, running: &HashSet<TaskId>) -> Markup {
    html! {
        p.note.folds { i.done {} "done " i.running {} "running " i.queued {} "queued " i.failed {} "failed " i {} "not asked for" }
        @for (dataset, entry) in record.study.datasets.iter().enumerate() {
            section data-key=(dataset) { h3 { (entry.name) } (of_dataset(record, dataset, running)) }
        }
    }
}

fn of_dataset(record: &StudyRecord, dataset: usize, running: &HashSet<TaskId>) -> Markup {
    let metric = record.study.protocol.metric;
    let models = record
        .models
        .iter()
        .filter(|model| model.dataset == dataset);
    let mut models = Vec::from_iter(
        models
            .map(|model| ranked(record, model))
            .filter(|entries| !entries.is_empty()),
    );
    let leader = record.leader_on(dataset).map(|leader| leader.model);
    let standing = |entries: &[Entry]| {
        let best = &entries[0];
        (
            Some(best.model.model) == leader,
            !record.model(best.model).is_for_curve,
            best.standing.2,
        )
    };
    models.sort_by(|a, b| {
        standing(b)
            .partial_cmp(&standing(a))
            .unwrap_or(std::cmp::Ordering::Equal)
    });

    let is_running = record.progress.state == StudyState::Running;
    let row = |entry: &Entry, is_best: bool| {
        let model = record.model(entry.model);
        let folds = record.layouts[dataset].folds_of(model.repeats);
        let note = match entry.variant.state {
            _ if model.is_for_curve => "for the curve",
            _ if is_best && Some(entry.model.model) == leader => {
                if is_running {
                    "leader so far"
                } else {
                    "leader"
                }
            }
            _ if is_best && !model.sweep.is_empty() && entry.score.is_some() => {
                if entry.model.search.is_finished {
                    "best variant"
                } else {
                    "best variant so far"
                }
            }
            VariantState::Dropped => "dropped",
            VariantState::Failed => "failed",
            _ => "",
        };
        let cells = [
            html! { (entry.variant.name) },
            html! { (entry.score.map(|score| metric.show(score)).unwrap_or_default()) },
            html! { span.folds { @for fold in 0..folds { (cell(record, entry.variant.cells.get(fold), running)) } } },
            html! { @if is_best && !note.is_empty() { b { (note) } } @else { (note) } },
        ];
        (
            Some(format!("{} {}", entry.model.model, entry.variant.trial)),
            cells,
        )
    };
    let table = || {
        Table::new(
            Layout::Cards,
            &["variant", &metric.heading(None), "folds", ""],
        )
    };
    let long = Vec::from_iter(
        models
            .iter()
            .filter(|entries| entries.len() > FIRST_VARIANTS),
    );
    let first = models
        .iter()
        .flat_map(|entries| entries.iter().take(FIRST_VARIANTS).enumerate());
    html! {
        (table().keyed_rows(first.map(|(place, entry)| row(entry, place == 0))))
        @for entries in &long {
            details data-key=(entries[0].model.model) {
                summary { (entries.len() - FIRST_VARIANTS) " more variants of " (record.model(entries[0].model).name) }
                (table().at_most(MORE_VARIANTS / long.len(), "The report counts them all.").keyed_rows(entries[FIRST_VARIANTS..].iter().map(|entry| row(entry, false))))
            }
        }
        @if models.iter().any(|entries| entries.len() > 1) { p.note { "A variant's score is the mean of the folds that it has. The report corrects the best one's for having been picked." } }
    }
}

fn cell(record: &StudyRecord, cell: Option<&Cell>, running: &HashSet<TaskId>) -> Markup {
    let (class, tip) = match cell.map(|cell| (cell.task, cell.result)) {
        None => ("", "not asked for".to_owned()),
        Some((_, Some(TaskResult::Failed { .. }))) => ("failed", "failed".into()),
        Some((_, Some(TaskResult::Scored { test, .. }))) => (
            "done",
            test.map(|score| record.study.protocol.metric.show(score))
                .unwrap_or_default(),
        ),
        Some(_) if record.progress.state != StudyState::Running => ("", "did not finish".into()),
        Some((task, None)) if running.contains(&task) => ("running", "running".into()),
        Some(_) => ("queued", "queued".into()),
    };
    html! { i class=(class) title=(tip) {} }
}

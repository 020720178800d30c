//! The dashboard's grid of a study's latest variants by their folds.

use foldhash::HashSet;
use maud::{Markup, html};
use tenfold_common::record::{Cell, StudyRecord, TaskResult};
use tenfold_common::status::StudyState;
use tenfold_common::task::TaskId;
use tenfold_report::html::charts::table;

/// The swept models share this many rows of the grid.
const SHOWN_VARIANTS: usize = 300;

pub fn grid(record: &StudyRecord, running: &HashSet<TaskId>) -> Markup {
    let swept = record
        .models
        .iter()
        .filter(|model| !record.model(model).sweep.is_empty())
        .count();
    let shown_of_each = (SHOWN_VARIANTS / swept.max(1)).max(1);
    let mut hidden = 0;
    let mut rows = Vec::new();
    for model in &record.models {
        let folds = record.layouts[model.dataset].folds_of(record.model(model).repeats);
        let skipped = model.variants.len().saturating_sub(shown_of_each);
        hidden += skipped;
        for variant in &model.variants[skipped..] {
            let cells = html! { @for fold in 0..folds { (cell(record, variant.cells.get(fold), running)) } };
            rows.push([
                html! { (record.study.datasets[model.dataset].name) },
                cells,
                html! { (variant.name) },
            ]);
        }
    }
    html! {
        p.note.grid {
            i.done {} "done " i.running {} "running " i.queued {} "queued " i.failed {} "failed " i {} "not asked for"
            @if hidden > 0 { ". " (hidden) " earlier variants are not shown." }
        }
        (table("grid", &["dataset", "folds", "variant"], rows))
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

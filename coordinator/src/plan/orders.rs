//! From a study's settings and folds to the tasks that the scheduler is asked for.

use std::sync::Arc;

use tenfold_common::layout::{FoldLayout, Layout};
use tenfold_common::metrics::Objective;
use tenfold_common::models::Settings;
use tenfold_common::seed::derive;
use tenfold_common::study::{Retention, Study};
use tenfold_common::task::Task;

use crate::scheduler::{Lane, Order};

pub fn fold_label(layout: &Layout, FoldLayout { repeat, fold, .. }: &FoldLayout) -> String {
    match (layout.fixed_test, repeat) {
        (true, _) => format!("repeat {repeat}"),
        (false, 0) => format!("fold {fold}"),
        (false, _) => format!("repeat {repeat} fold {fold}"),
    }
}

pub fn order(
    study: &Study,
    dataset: usize,
    layout: &Layout,
    fold: &FoldLayout,
    settings: Settings,
    label: &str,
) -> Order {
    let protocol = &study.protocol;
    let dataset = &study.datasets[dataset];
    let task = Task {
        version: study
            .versions
            .get(settings.kind())
            .copied()
            .unwrap_or(settings.family().version()),
        dataset: dataset.data,
        split: fold.split,
        settings,
        objective: Objective::new(protocol.metric, dataset.positive),
        seed: derive(
            protocol.seed,
            "task",
            &[fold.repeat.into(), fold.fold.into()],
        ),
    };
    Order {
        id: task.id(),
        label: format!("{} {label}", dataset.name),
        lane: Lane::of(&task.settings, protocol.device),
        cost: task.settings.family().cost(&layout.size()) as u64,
        wants_checkpoint: protocol.checkpoints != Some(Retention::None),
        probabilities: fold.test_rows * layout.classes,
        task: Arc::new(task),
    }
}

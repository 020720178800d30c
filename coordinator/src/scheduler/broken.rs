//! Gives up a command that fails the same way on its first folds, as one with a bug does.

use foldhash::HashSet;
use tenfold_common::hash::Hash;
use tenfold_common::status::FailedAttempt;
use tenfold_common::task::TaskId;

use super::{Effect, Lane, Order, RunId, Scheduler};

/// One failure may come from its fold's rows.
const TELLING_FOLDS: usize = 2;
/// A worker may lack a library that others have, so this many must agree, if there are so many.
const TELLING_WORKERS: usize = 3;

/// A command with its params, on one dataset.
pub(super) type Variant = (Hash, Hash);

pub(super) fn variant_of(order: &Order) -> Option<Variant> {
    let task = order
        .work
        .training()
        .filter(|_| order.lane == Lane::Command)?;
    Some((task.dataset, task.settings.fingerprint()))
}

/// How a variant has fared in one run.
#[derive(Default)]
pub(super) struct Trial {
    pub has_worked: bool,
    /// Of its latest crash, with the tasks and the worker instances that have crashed that way.
    cause: String,
    tasks: HashSet<TaskId>,
    workers: HashSet<String>,
}

impl Scheduler {
    /// Notes a crash of this open task, and returns whether its variant is evidently broken.
    pub(super) fn is_broken(
        &mut self,
        run: RunId,
        task: TaskId,
        attempt: &FailedAttempt,
        instance: &str,
    ) -> bool {
        let Some(run) = self.runs.get_mut(&run) else {
            return false;
        };
        let order = &run.open[&task].order;
        let Some(variant) = variant_of(order) else {
            return false;
        };
        let trial = run.trials.entry(variant).or_default();
        if trial.cause != attempt.cause() {
            *trial = Trial {
                has_worked: trial.has_worked,
                cause: attempt.cause(),
                ..Trial::default()
            };
        }
        trial.tasks.insert(task);
        trial.workers.insert(instance.to_owned());
        if trial.has_worked || trial.tasks.len() < TELLING_FOLDS {
            return false;
        }

        let is_of_variant = |task| {
            run.open
                .get(task)
                .is_some_and(|open| variant_of(&open.order) == Some(variant))
        };
        let mut untried = self.workers.values().filter(|worker| {
            worker.connected
                && order.class().fits(&worker.offer)
                && !trial.workers.contains(&worker.offer.instance)
        });
        !untried.any(|worker| {
            trial.workers.len() < TELLING_WORKERS || worker.attempts.keys().any(is_of_variant)
        })
    }

    /// Gives up the run's open tasks of this variant.
    pub(super) fn abandon(&mut self, run_id: RunId, variant: Variant) {
        let Some(run) = self.runs.get_mut(&run_id) else {
            return;
        };
        let open = run
            .open
            .values()
            .filter(|open| variant_of(&open.order) == Some(variant));
        let mut tasks = Vec::from_iter(open.map(|open| (open.place, open.order.id)));
        tasks.sort();
        for &(_, task) in &tasks {
            run.close(task);
        }
        for (_, task) in tasks {
            self.effects.push(Effect::Abandoned { run: run_id, task });
            self.reconcile(task);
        }
    }
}

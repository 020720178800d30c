//! How long a run has left. Costs compare well within a model and badly between models, so each model is
//! timed by itself.

use super::{Run, Scheduler, Time};

/// One model's tasks in one run.
#[derive(Default)]
pub(super) struct Pace {
    pub open_tasks: usize,
    pub open_cost: f64,
    /// Totals over its finished attempts.
    pub done_cost: f64,
    pub done_seconds: f64,
}

impl Pace {
    fn seconds_for(&self, cost: f64) -> Option<f64> {
        (self.done_cost > 0.0).then(|| cost * self.done_seconds / self.done_cost)
    }
}

impl Scheduler {
    /// On as many slots as the run has now, with so many more tasks to come. There is no estimate while
    /// one of its models has finished no task, or while some tasks have no worker that could take them.
    pub(super) fn seconds_left(&self, run: &Run, expected: usize, now: Time) -> Option<f64> {
        let has_taker = |class: &super::Class| {
            self.workers
                .values()
                .any(|worker| worker.connected && class.fits(&worker.offer))
        };
        if run.running() == 0 || !run.queues.keys().all(has_taker) {
            return None;
        }
        let mut total = 0.0;
        for pace in run.paces.values().filter(|pace| pace.open_tasks > 0) {
            total += pace.seconds_for(pace.open_cost)?;
        }
        total *= 1.0 + expected as f64 / run.open.len() as f64;

        let mut longest = 0.0_f64;
        for (task, attempt) in self.workers.values().flat_map(|worker| &worker.attempts) {
            let Some(open) = run.open.get(task) else {
                continue;
            };
            let usual = run.paces[&open.order.pace].seconds_for(open.order.cost.max(1) as f64)?;
            let elapsed = now.saturating_sub(attempt.started).as_secs_f64();
            // The longer a task is overdue, the longer it is likely to go on.
            let rest = (usual - elapsed).abs().max(0.1 * usual);
            total += rest - usual;
            longest = longest.max(rest);
        }
        Some(longest.max(total / run.running() as f64))
    }
}

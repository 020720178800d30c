//! Fills free slots: the run with the fewest tasks under way goes first, and within it the
//! task of the highest priority.

use tenfold_common::task::TaskId;
use tenfold_proto::work::{Assignment, AttemptId, ToWorker};

use super::{Attempt, Effect, Open, Run, RunId, Scheduler, SessionId, Share, Time, Worker};

/// How far down a queue a worker looks for a task whose data it holds.
const NEARBY: usize = 16;
const MAX_CACHED: usize = 4096;

impl Scheduler {
    /// Workers take one task each in turn, which spreads a small study over the cluster. Those that
    /// hold the data choose first.
    pub fn dispatch(&mut self, now: Time) {
        let mut takers: Vec<SessionId> = Vec::new();
        if now >= self.paused_until && self.has_queue() {
            takers.extend(
                self.idle
                    .iter()
                    .filter(|session| self.workers[session].resting_until <= now),
            );
        }
        while !takers.is_empty() {
            let mut served = Vec::new();
            let mut others = Vec::new();
            for session in takers {
                if self.serve(session, true, now) {
                    served.push(session)
                } else {
                    others.push(session)
                }
            }
            served.extend(
                others
                    .into_iter()
                    .filter(|&session| self.serve(session, false, now)),
            );
            served.retain(|session| self.idle.contains(session));
            takers = served;
        }
    }

    fn has_queue(&self) -> bool {
        self.runs.values().any(|run| run.queued() > 0)
    }

    fn serve(&mut self, session: SessionId, only_cached: bool, now: Time) -> bool {
        let worker = &self.workers[&session];
        let choices = self
            .runs
            .iter()
            .filter_map(|(&id, run)| Some((id, run, self.choose(run, worker, now)?)));
        let fairest = || {
            let (id, _, open) =
                choices.min_by_key(|(_, run, _)| (run.running(), run.last_served))?;
            Some((id, open))
        };
        let Some((run, open)) = self.awaited(worker, now).or_else(fairest) else {
            return false;
        };
        let task = open.order.id;
        let share = open.order.class().share(&worker.offer, open.weight);
        let has_room = worker.unused().holds(share);
        if only_cached && !worker.holds(&open.order) {
            return false;
        }
        // A task that needs more than is free makes the worker wait until it is. Were the choice made
        // afresh, smaller tasks could take each core as it came free.
        if let Some(worker) = self.workers.get_mut(&session) {
            worker.awaited = (!has_room).then_some((run, task));
        }
        if has_room {
            self.assign(session, run, task, share, now);
        }
        has_room
    }

    /// The task that the worker is making room for, if it is still queued.
    fn awaited(&self, worker: &Worker, now: Time) -> Option<(RunId, &Open)> {
        let (id, task) = worker.awaited?;
        let run = self.runs.get(&id)?;
        let open = run.open.get(&task)?;
        let is_queued = run
            .queues
            .get(&open.order.class())?
            .contains_key(&open.place);
        (is_queued && self.may_take(worker, open, now)).then_some((id, open))
    }

    fn choose<'a>(&self, run: &'a Run, worker: &Worker, now: Time) -> Option<&'a Open> {
        // Tasks that wait for a GPU do not keep the others from the cores.
        let has_free_gpu = worker.unused().gpus > 0;
        let queues = run.queues.iter().filter(|(class, _)| {
            class.fits(&worker.offer) && (has_free_gpu || !class.resources.gpu)
        });
        let mut nearby: Vec<&Open> = Vec::new();
        for (_, queue) in queues {
            let last = nearby.get(NEARBY - 1).map(|open| open.place);
            let earlier = queue
                .iter()
                .take_while(|(place, _)| last.is_none_or(|last| **place < last));
            let open = earlier.map(|(_, task)| &run.open[task]);
            nearby.extend(
                open.filter(|open| self.may_take(worker, open, now))
                    .take(NEARBY),
            );
            nearby.sort_by_key(|open| open.place);
            nearby.truncate(NEARBY);
        }
        let first = *nearby.first()?;
        let mut alike = nearby.into_iter().take_while(|open| {
            let costs = [open.order.cost, first.order.cost];
            costs[0].min(costs[1]) >= costs[0].max(costs[1]) / 2
        });
        Some(
            alike
                .find(|open| worker.holds(&open.order))
                .unwrap_or(first),
        )
    }

    /// A retry goes elsewhere while there is a working worker that the task has failed on less
    /// often.
    fn may_take(&self, worker: &Worker, open: &Open, now: Time) -> bool {
        let failures = |worker: &Worker| {
            open.avoid
                .iter()
                .filter(|instance| **instance == worker.offer.instance)
                .count()
        };
        let is_better = |other: &Worker| {
            let spent_less = failures(other) < failures(worker) && other.streak <= worker.streak;
            other.connected
                && other.resting_until <= now
                && open.order.class().fits(&other.offer)
                && spent_less
        };
        !worker.attempts.contains_key(&open.order.id)
            && (failures(worker) == 0 || !self.workers.values().any(is_better))
    }

    fn assign(&mut self, session: SessionId, run: RunId, task: TaskId, share: Share, now: Time) {
        let wanting = || self.runs.values().filter_map(|run| run.open.get(&task));
        let order = &self.runs[&run].open[&task].order;
        let number = wanting()
            .map(|open| open.history.attempts)
            .max()
            .unwrap_or(0)
            .saturating_add(1);
        let assignment = Assignment {
            attempt: AttemptId { task, number },
            work: order.work.clone(),
            label: order.label.clone(),
            snapshot: self.snapshots.get(&task).copied(),
            wants_checkpoint: wanting().any(|open| open.order.wants_checkpoint),
        };
        self.sequence += 1;
        self.runs.entry(run).or_default().last_served = self.sequence;
        if let Some(worker) = self
            .workers
            .get_mut(&session)
            .filter(|worker| worker.cached.len() < MAX_CACHED)
        {
            worker.cached.extend(assignment.work.main_inputs());
        }
        self.effects
            .push(Effect::Send(session, ToWorker::Assign(assignment)));
        self.add_attempt(session, task, Attempt::new(number, share, now));
    }
}

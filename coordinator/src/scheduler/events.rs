//! What the scheduler does when a worker speaks, or fails to.

use std::time::Duration;

use tenfold_common::hash::Hash;
use tenfold_common::status::FailedAttempt;
use tenfold_common::task::TaskId;
use tenfold_common::task::{Failure, FailureKind};
use tenfold_proto::work::{AttemptId, Offer, Pulse, ToWorker};

use super::broken::variant_of;
use super::share::Shortfall;
use super::{Attempt, Effect, GoneWorker, Order, RunId, Scheduler, SessionId, Share, Time, Worker};

/// After this many failures in a row a worker rests, for longer each time, while others can do its
/// work.
const SUSPICIOUS_STREAK: u32 = 3;
const SUSPICIOUS_LOSSES: u32 = 10;
const REMEMBERED_WORKERS: usize = 100;
const LONGEST_REST: Duration = Duration::from_secs(300);

impl Scheduler {
    /// The worker's list of attempts replaces the scheduler's, because messages may have been lost
    /// with its last stream.
    pub fn hello(
        &mut self,
        session: SessionId,
        offer: Offer,
        attempts: &[AttemptId],
        cached: Vec<Hash>,
        now: Time,
    ) {
        let earlier = self
            .workers
            .iter()
            .find(|(id, worker)| **id == session || worker.offer.instance == offer.instance);
        let mut streak = 0;
        let mut resting_until = Time::ZERO;
        let mut known = Vec::new();
        if let Some((&earlier, worker)) = earlier {
            if earlier >= session {
                return self.effects.push(Effect::Close(session));
            }
            streak = worker.streak;
            resting_until = worker.resting_until;
            let tasks: Vec<TaskId> = worker.attempts.keys().copied().collect();
            known.extend(
                tasks
                    .into_iter()
                    .filter_map(|task| Some((task, self.remove_attempt(earlier, task)?))),
            );
            self.forget(earlier);
        }
        self.gone
            .retain(|gone| gone.offer.instance != offer.instance);
        let deadline = now + self.policy.lease;
        let cached = cached.into_iter().collect();
        self.workers.insert(
            session,
            Worker {
                offer,
                connected: true,
                deadline,
                attempts: Default::default(),
                cached,
                streak,
                resting_until,
                awaited: None,
            },
        );
        self.update_idle(session);
        self.effects.push(Effect::Send(
            session,
            ToWorker::Welcome {
                heartbeat: (self.policy.lease.min(self.policy.stall) / 6)
                    .min(Duration::from_secs(5)),
            },
        ));
        for &AttemptId { task, number } in attempts {
            let same = known
                .iter()
                .position(|(other, attempt)| (*other, attempt.number) == (task, number));
            let offer = &self.workers[&session].offer;
            let share = self.order(task).map(|order| order.class().share(offer, 1));
            let attempt = same.map_or_else(
                || Attempt::new(number, share.unwrap_or_default(), now),
                |at| known.swap_remove(at).1,
            );
            self.add_attempt(session, task, attempt);
        }
        for (task, _) in known {
            self.reconcile(task);
        }
    }

    pub fn heartbeat(&mut self, session: SessionId, pulses: &[Pulse], now: Time) {
        let Some(worker) = self
            .workers
            .get_mut(&session)
            .filter(|worker| worker.connected)
        else {
            return;
        };
        worker.deadline = now + self.policy.lease;
        for pulse in pulses {
            if let Some(attempt) = self
                .attempt_mut(session, pulse.attempt)
                .filter(|attempt| attempt.steps != pulse.steps)
            {
                attempt.steps = pulse.steps;
                attempt.epoch = pulse.epoch;
                attempt.progressed = now;
            }
        }
    }

    fn attempt_mut(&mut self, session: SessionId, id: AttemptId) -> Option<&mut Attempt> {
        self.workers
            .get_mut(&session)?
            .attempts
            .get_mut(&id.task)
            .filter(|attempt| attempt.number == id.number)
    }

    pub fn is_current(&mut self, session: SessionId, id: AttemptId) -> bool {
        self.attempt_mut(session, id).is_some()
    }

    pub fn released(&mut self, session: SessionId, id: AttemptId) {
        if let Some(attempt) = self.attempt_mut(session, id) {
            attempt.share = Share::default();
            self.update_idle(session);
        }
    }

    /// A valid result from `device`, whichever attempt it comes from. Returns the runs that it ends
    /// the task for.
    pub fn finished(
        &mut self,
        session: SessionId,
        id: AttemptId,
        device: tenfold_common::task::DeviceKind,
        now: Time,
    ) -> Vec<RunId> {
        let attempt = self
            .is_current(session, id)
            .then(|| self.remove_attempt(session, id.task))
            .flatten();
        if let Some(worker) = self.workers.get_mut(&session) {
            worker.streak = 0;
            worker.resting_until = Time::ZERO;
        }
        let mut served = Vec::new();
        for (&run_id, run) in &mut self.runs {
            let suits = run
                .open
                .get(&id.task)
                .is_some_and(|open| open.order.lane.takes_result_of(device));
            let Some(open) = suits.then(|| run.close(id.task)).flatten() else {
                continue;
            };
            if let Some(attempt) = &attempt {
                let pace = run.paces.entry(open.order.pace).or_default();
                pace.done_cost += open.order.cost.max(1) as f64;
                pace.done_seconds += now.saturating_sub(attempt.started).as_secs_f64();
            }
            if let Some(variant) = variant_of(&open.order) {
                run.trials.entry(variant).or_default().has_worked = true;
            }
            served.push(run_id);
        }
        self.reconcile(id.task);
        served
    }

    /// Only the failure of a current attempt counts, and so none counts twice.
    pub fn failed(&mut self, session: SessionId, id: AttemptId, failure: &Failure, now: Time) {
        let Some(attempt) = self
            .is_current(session, id)
            .then(|| self.remove_attempt(session, id.task))
            .flatten()
        else {
            return;
        };
        let offer = self.workers[&session].offer.clone();
        let crowded = attempt.had_neighbours
            && (failure.kind == FailureKind::OutOfMemory
                || failure.shared && failure.kind == FailureKind::Crashed);
        let spent = failure.kind != FailureKind::Preempted && !crowded;
        if failure.kind != FailureKind::Diverged && !crowded {
            self.suspect(session, id.task, failure.kind, now);
        }
        for run in Vec::from_iter(self.runs.keys().copied()) {
            let open = self
                .runs
                .get_mut(&run)
                .and_then(|run| run.open.get_mut(&id.task));
            let Some(open) = open.filter(|open| open.order.lane.takes_result_of(offer.device))
            else {
                continue;
            };
            if crowded {
                open.weight = open.weight.saturating_mul(2);
            } else if spent {
                open.history.spent += 1;
                open.avoid.push(offer.instance.clone());
            }
            let variant = variant_of(&open.order);
            let mut attempt = FailedAttempt {
                task: open.order.label.clone(),
                attempt: id.number,
                worker: offer.name.clone(),
                kind: failure.kind,
                message: failure.message.clone(),
                last: failure.kind == FailureKind::Diverged
                    || open.history.spent > self.policy.retries,
            };
            let is_broken = spent
                && failure.kind == FailureKind::Crashed
                && self.is_broken(run, id.task, &attempt, &offer.instance);
            attempt.last |= is_broken;
            if attempt.last {
                self.runs.entry(run).or_default().close(id.task);
            }
            self.effects.push(Effect::Failed {
                run,
                task: id.task,
                attempt,
                spent,
            });
            if let Some(variant) = variant.filter(|_| is_broken) {
                self.abandon(run, variant);
            }
        }
        self.reconcile(id.task);
    }

    /// A worker that gives tasks back always rests, as it would only give the next back too. One
    /// whose tasks crash rests only if another can take them: alone, it cannot be told from a bad
    /// variant.
    fn suspect(&mut self, session: SessionId, task: TaskId, kind: FailureKind, now: Time) {
        let class = self.order(task).map(Order::class);
        let stands_in = |(id, other): (&SessionId, &Worker)| {
            *id != session
                && other.connected
                && other.streak == 0
                && class.is_none_or(|class| class.fits(&other.offer))
        };
        let may_rest = kind == FailureKind::Preempted || self.workers.iter().any(stands_in);
        let Some(worker) = self.workers.get_mut(&session) else {
            return;
        };
        worker.streak = worker.streak.saturating_add(1);
        if let Some(excess) = worker
            .streak
            .checked_sub(SUSPICIOUS_STREAK)
            .filter(|_| may_rest)
        {
            let longest = if kind == FailureKind::Preempted {
                self.policy.lease
            } else {
                LONGEST_REST
            };
            worker.resting_until = now + Duration::from_secs(1 << excess.min(16)).min(longest);
        }
    }

    /// The worker keeps training while it dials again, so its attempts stand for a short while.
    pub fn disconnected(&mut self, session: SessionId, now: Time) {
        if let Some(worker) = self.workers.get_mut(&session) {
            worker.connected = false;
            worker.deadline = worker.deadline.min(now + self.policy.grace());
            self.update_idle(session);
        }
    }

    fn attempts_of(&self, session: SessionId) -> Vec<AttemptId> {
        let Some(worker) = self.workers.get(&session) else {
            return Vec::new();
        };
        worker
            .attempts
            .iter()
            .map(|(&task, attempt)| AttemptId {
                task,
                number: attempt.number,
            })
            .collect()
    }

    pub fn lost(&mut self, session: SessionId, why: &str, now: Time) {
        for id in self.attempts_of(session) {
            self.failed(session, id, &Failure::new(FailureKind::Preempted, why), now);
        }
        if let Some(worker) = self.workers.get(&session) {
            self.gone.push_back(GoneWorker {
                offer: worker.offer.clone(),
                why: why.into(),
                left: now,
            });
            self.gone
                .drain(..self.gone.len().saturating_sub(REMEMBERED_WORKERS));
        }
        self.forget(session);
    }

    /// A task that runs out of memory can take its whole worker along, which looks like
    /// pre-emption. So a task that keeps losing workers without getting as far as a snapshot is
    /// given fewer neighbours, and in the end given up.
    fn vanished(&mut self, session: SessionId, why: &str, now: Time) {
        for id in self.attempts_of(session) {
            let mut losses = 0;
            let wanted = self
                .runs
                .values_mut()
                .filter_map(|run| run.open.get_mut(&id.task));
            for open in wanted {
                open.losses += 1;
                losses = losses.max(open.losses);
            }
            if losses > SUSPICIOUS_LOSSES {
                let message = format!(
                    "{losses} workers have died while they ran it, perhaps for want of memory"
                );
                self.failed(
                    session,
                    id,
                    &Failure::new(FailureKind::OutOfMemory, message),
                    now,
                );
            }
        }
        self.lost(session, why, now);
    }

    fn forget(&mut self, session: SessionId) {
        self.workers.remove(&session);
        self.idle.remove(&session);
        self.effects.push(Effect::Close(session));
    }

    /// For a coordinator that no other worker can join, where such tasks would wait for ever.
    pub fn give_up_what_cannot_fit(&mut self) {
        let mut hopeless = Vec::new();
        for (&id, run) in &self.runs {
            for (&class, queue) in &run.queues {
                if let Some(shortfall) = self.shortfall(class) {
                    hopeless.extend(queue.values().map(|&task| (id, task, shortfall)));
                }
            }
        }
        for (run, task, shortfall) in hopeless {
            let Some(open) = self.runs.get_mut(&run).and_then(|run| run.close(task)) else {
                continue;
            };
            let attempt = FailedAttempt {
                task: open.order.label,
                attempt: 1,
                worker: "the coordinator".into(),
                kind: match shortfall {
                    Shortfall::Memory { .. } => FailureKind::OutOfMemory,
                    _ => FailureKind::Crashed,
                },
                message: shortfall.to_string(),
                last: true,
            };
            self.effects.push(Effect::Failed {
                run,
                task,
                attempt,
                spent: true,
            });
            self.reconcile(task);
        }
    }

    /// Ends the leases and the attempts that have run out.
    pub fn tick(&mut self, now: Time) {
        let expired = self
            .workers
            .iter()
            .filter(|(_, worker)| worker.deadline <= now);
        for (session, connected) in expired
            .map(|(&session, worker)| (session, worker.connected))
            .collect::<Vec<_>>()
        {
            self.vanished(
                session,
                if connected {
                    "the worker fell silent"
                } else {
                    "the worker's connection ended"
                },
                now,
            );
        }
        let attempts = self.workers.iter().flat_map(|(&session, worker)| {
            worker.attempts.iter().map(move |found| (session, found))
        });
        let stalled =
            attempts.filter(|(_, (_, attempt))| attempt.progressed + self.policy.stall <= now);
        let stalled = stalled
            .map(|(session, (&task, attempt))| {
                (
                    session,
                    AttemptId {
                        task,
                        number: attempt.number,
                    },
                )
            })
            .collect::<Vec<_>>();
        for (session, id) in stalled {
            self.effects
                .push(Effect::Send(session, ToWorker::Abort(id)));
            let message = format!("it made no progress for {} s", self.policy.stall.as_secs());
            self.failed(session, id, &Failure::new(FailureKind::Hung, message), now);
        }
    }
}

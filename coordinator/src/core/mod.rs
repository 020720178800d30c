//! The coordinator without its I/O: joins the planner, the scheduler and the database, one event at a time.
//!
//! The caller wraps a batch of calls in a transaction, ends it with [`Core::settle`], and sends no acknowledgement
//! before the commit. After any [`Error::Storage`] it rolls back and starts from a new `Core`, as after a crash.

mod runs;
mod status;

use std::collections::BTreeMap;

use tenfold_common::hash::Hash;
use tenfold_common::status::StudyId;
use tenfold_common::task::Failure;
use tenfold_common::text::printable;
use tenfold_common::work::{AttemptId, Delivery, FromWorker, ToWorker};

use self::runs::{Errand, Running};
pub use self::runs::{Forecast, forecast, replay};
pub use self::status::{CellState, Grid};
use crate::error::Error;
use crate::plan::Ending;
use crate::scheduler::{Effect, Policy, RunId, Scheduler, SessionId, Time};
use crate::store::Db;

/// About a tenth of a second's work. Every batch plans on.
const PLANNED_AT_ONCE: usize = 10_000;

pub struct Core {
    pub scheduler: Scheduler,
    /// Whether its studies end with this process, as under `tenfold run`.
    attached: bool,
    studies: BTreeMap<StudyId, Running>,
    /// Their numbers are below zero, to keep them apart from the studies'.
    errands: BTreeMap<RunId, Errand>,
    news: News,
}

/// What a batch has for the world outside.
#[derive(Default)]
pub struct News {
    /// `None` closes the session.
    pub messages: Vec<(SessionId, Option<ToWorker>)>,
    pub run_ended: bool,
    /// Some blob may have lost its last reference.
    pub garbage: bool,
}

impl Core {
    pub fn new(policy: Policy, attached: bool) -> Self {
        let (studies, errands, news) = Default::default();
        Self { scheduler: Scheduler::new(policy), attached, studies, errands, news }
    }

    /// A worker's message. For a result, `probabilities` is how many its predictions hold, if they could be read.
    pub fn hear(
        &mut self,
        db: &Db,
        session: SessionId,
        message: FromWorker,
        probabilities: Option<usize>,
        now: Time,
    ) -> Result<(), Error> {
        self.scheduler.heartbeat(session, &[], now);
        match message {
            FromWorker::Hello { offer, attempts, cached } => {
                self.scheduler.hello(session, offer, &attempts, cached, now)
            }
            FromWorker::Heartbeat(pulses) => self.scheduler.heartbeat(session, &pulses, now),
            FromWorker::Released(attempt) => self.scheduler.released(session, attempt),
            FromWorker::Leaving => self.scheduler.lost(session, "the worker was stopped", now),
            FromWorker::Snapshot(attempt, blob) => {
                if self.scheduler.is_current(session, attempt) {
                    db.set_snapshot(attempt.task, blob)?;
                    self.scheduler.set_snapshot(attempt.task, blob);
                }
                self.news.garbage = true;
            }
            FromWorker::Finished(attempt, delivery) => {
                self.finished(db, session, attempt, &delivery, probabilities, now)?;
                self.news.messages.push((session, Some(ToWorker::Ack(attempt))));
            }
            FromWorker::Failed(attempt, failure) => self.scheduler.failed(session, attempt, &failure, now),
        }
        self.apply_effects(db)
    }

    fn finished(
        &mut self,
        db: &Db,
        session: SessionId,
        attempt: AttemptId,
        delivery: &Delivery,
        probabilities: Option<usize>,
        now: Time,
    ) -> Result<(), Error> {
        let (task, outcome) = (attempt.task, &delivery.outcome);
        let Some(order) = self.scheduler.order(task) else {
            self.news.garbage |= delivery.checkpoint.is_some();
            return Ok(());
        };
        let is_valid =
            probabilities == Some(order.probabilities) && outcome.test.is_some() == (order.probabilities > 0);
        let served = if is_valid { self.scheduler.finished(session, attempt, outcome.device, now) } else { Vec::new() };
        if served.is_empty() {
            self.scheduler.failed(
                session,
                attempt,
                &Failure::crashed("the worker's result does not fit the task"),
                now,
            );
            return Ok(());
        }
        db.add_result(task, delivery)?;
        let [test, validation] = [outcome.test, outcome.validation].map(|scores| scores.map(|scores| scores.score));
        served.into_iter().for_each(|run| self.record(run, task, Ending::Scored { test, validation }));
        Ok(())
    }

    fn record(&mut self, run: RunId, task: Hash, ending: Ending) {
        let counts = match (self.studies.get_mut(&run), self.errands.get_mut(&run)) {
            (Some(study), _) => {
                study.plan.record(task, ending);
                &mut study.counts
            }
            (_, Some(errand)) => &mut errand.progress.tasks,
            _ => return,
        };
        *if ending == Ending::Failed { &mut counts.failed } else { &mut counts.trained } += 1;
        self.news.run_ended |= run < 0;
    }

    fn apply_effects(&mut self, db: &Db) -> Result<(), Error> {
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Send(session, message) => self.news.messages.push((session, Some(message))),
                Effect::Close(session) => self.news.messages.push((session, None)),
                Effect::Failed { run, task, attempt, spent } => {
                    tracing::warn!("{}", printable(&attempt.to_string()));
                    if attempt.last {
                        self.record(run, task, Ending::Failed);
                    }
                    match self.errands.get_mut(&run) {
                        Some(errand) => errand.progress.failures = vec![attempt],
                        None => db.add_failure(run, task, &attempt, spent)?,
                    }
                }
            }
        }
        Ok(())
    }

    /// Ends the leases, attempts and time budgets that have run out.
    pub fn tick(&mut self, db: &Db, now: Time) -> Result<(), Error> {
        self.scheduler.tick(now);
        for (&id, study) in &mut self.studies {
            if study.deadline.take_if(|deadline| *deadline <= now).is_some() {
                let caps: Vec<usize> = study.plan.entries.iter().map(|entry| entry.searcher.trials()).collect();
                study.plan.entries.iter_mut().zip(&caps).for_each(|(entry, &cap)| entry.searcher.cap(cap));
                db.set_caps(id, &caps)?;
            }
        }
        self.apply_effects(db)
    }

    /// Plans on from the batch's results, ends the studies that want nothing more, and fills the free slots.
    pub fn settle(&mut self, db: &Db, now: Time) -> Result<News, Error> {
        for id in
            self.studies.iter().filter(|(_, study)| !study.plan.is_current()).map(|(&id, _)| id).collect::<Vec<_>>()
        {
            self.plan_on(db, id, PLANNED_AT_ONCE)?;
        }
        self.scheduler.dispatch(now);
        self.apply_effects(db)?;
        Ok(std::mem::take(&mut self.news))
    }
}

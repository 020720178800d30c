//! Joins the planner, the scheduler and the database, one event at a time. SQLite is its only I/O.
//!
//! The caller wraps a batch of calls in a transaction, ends it with [`Core::settle`], and sends no
//! acknowledgement before the commit. After any [`Error::Storage`] it rolls back and starts from a
//! new `Core`, as after a crash.

mod exports;
mod features;
mod forecast;
pub mod lookup;
mod space;
mod status;
mod studies;

use std::collections::BTreeMap;

use tenfold_common::record::TaskResult;
use tenfold_common::status::{FailedAttempt, Progress};
use tenfold_common::study::StudyId;
use tenfold_common::task::{Failure, FailureKind, TaskId};
use tenfold_common::text::printable;
use tenfold_proto::work::{AttemptId, Delivery, FromWorker, ToWorker};

pub use self::forecast::{Forecast, forecast};
use self::studies::RunningStudy;
pub use self::studies::record;
use crate::error::Error;
use crate::scheduler::{Effect, ExportId, Policy, RunId, Scheduler, SessionId, Time};
use crate::search::Tuning;
use crate::store::Db;

/// About a tenth of a second's work. A larger study is planned over several batches.
const TASKS_PLANNED_AT_ONCE: usize = 10_000;

pub struct Core {
    pub scheduler: Scheduler,
    /// Whether its studies end with this process, as under `tenfold run`.
    attached: bool,
    /// For the searches of the studies that it resumes.
    tuning: Tuning,
    studies: BTreeMap<StudyId, RunningStudy>,
    exports: BTreeMap<ExportId, Progress>,
    waiting: BTreeMap<RunId, features::Waiting>,
    outgoing: Outgoing,
}

/// What a batch has for the world outside.
#[derive(Default)]
pub struct Outgoing {
    /// `None` closes the session.
    pub messages: Vec<(SessionId, Option<ToWorker>)>,
    pub run_ended: bool,
    /// Some blob may have lost its last reference.
    pub has_garbage: bool,
}

impl Core {
    pub fn new(policy: Policy, attached: bool, tuning: Tuning) -> Self {
        Self {
            scheduler: Scheduler::new(policy),
            attached,
            tuning,
            studies: BTreeMap::new(),
            exports: BTreeMap::new(),
            waiting: BTreeMap::new(),
            outgoing: Outgoing::default(),
        }
    }

    /// A worker's message. For a result, `probabilities` is how many its predictions hold, if they
    /// could be read.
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
            FromWorker::Hello {
                offer,
                attempts,
                cached,
            } => self.scheduler.hello(session, offer, &attempts, cached, now),
            FromWorker::Heartbeat(pulses) => self.scheduler.heartbeat(session, &pulses, now),
            FromWorker::Released(attempt) => self.scheduler.released(session, attempt),
            FromWorker::Leaving => self.scheduler.lost(session, "the worker was stopped", now),
            FromWorker::Snapshot(attempt, blob) => {
                if self.scheduler.is_current(session, attempt) {
                    db.set_snapshot(attempt.task, blob)?;
                    self.scheduler.set_snapshot(attempt.task, blob);
                }
                self.outgoing.has_garbage = true;
            }
            FromWorker::Finished(attempt, delivery) => {
                self.finished(db, session, attempt, &delivery, probabilities, now)?;
                self.outgoing
                    .messages
                    .push((session, Some(ToWorker::Ack(attempt))));
            }
            FromWorker::Encoded(attempt, blobs) => {
                self.encoded(db, session, attempt, blobs, now)?;
                self.outgoing
                    .messages
                    .push((session, Some(ToWorker::Ack(attempt))));
            }
            FromWorker::Failed(attempt, failure) => {
                self.scheduler.failed(session, attempt, &failure, now)
            }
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
        let task = attempt.task;
        let outcome = &delivery.outcome;
        let Some(order) = self.scheduler.order(task) else {
            self.outgoing.has_garbage |= delivery.checkpoint.is_some();
            return Ok(());
        };
        let is_valid = order.work.training().is_some()
            && probabilities == Some(order.probabilities)
            && outcome.test.is_some() == (order.probabilities > 0);
        let served = if is_valid {
            self.scheduler
                .finished(session, attempt, outcome.device, now)
        } else {
            Vec::new()
        };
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
        let [test, validation] =
            [outcome.test, outcome.validation].map(|scores| scores.map(|scores| scores.score));
        let result = TaskResult::Scored {
            device: outcome.device,
            test,
            validation,
        };
        for run in served {
            if let RunId::Study(study) = run {
                db.set_task_result(study, task, result)?;
            }
            self.tell(db, run, task, result)?;
        }
        Ok(())
    }

    /// Tells a run how one of its tasks has ended.
    fn tell(&mut self, db: &Db, run: RunId, task: TaskId, result: TaskResult) -> Result<(), Error> {
        let has_failed = matches!(result, TaskResult::Failed { .. });
        match run {
            RunId::Study(id) => self.isolated(db, id, |core| {
                if let Some(study) = core.studies.get_mut(&id) {
                    study.counts.add(has_failed);
                    study.plan.tell(task, result);
                    study.has_news = true;
                }
                Ok(())
            }),
            RunId::Export(id) => {
                if let Some(progress) = self.exports.get_mut(&id) {
                    progress.tasks.add(has_failed);
                }
                self.outgoing.run_ended = true;
                Ok(())
            }
        }
    }

    fn apply_effects(&mut self, db: &Db) -> Result<(), Error> {
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Send(session, message) => {
                    self.outgoing.messages.push((session, Some(message)))
                }
                Effect::Close(session) => self.outgoing.messages.push((session, None)),
                Effect::Abandoned { run, task } => {
                    if let RunId::Study(study) = run {
                        db.add_abandoned(study, task)?;
                    }
                    self.tell(db, run, task, TaskResult::Failed { diverged: false })?;
                }
                Effect::Failed {
                    run,
                    task,
                    attempt,
                    spent,
                } => {
                    tracing::warn!("{}", printable(&attempt.to_string()));
                    self.record_failure(db, run, task, attempt, spent)?;
                }
            }
        }
        Ok(())
    }

    fn record_failure(
        &mut self,
        db: &Db,
        run: RunId,
        task: TaskId,
        attempt: FailedAttempt,
        spent: bool,
    ) -> Result<(), Error> {
        if attempt.last && !self.end_feature_task(db, run, task, None)? {
            let diverged = attempt.kind == FailureKind::Diverged;
            self.tell(db, run, task, TaskResult::Failed { diverged })?;
        }
        match run {
            RunId::Study(study) => db.add_failure(study, task, &attempt, spent)?,
            RunId::Export(export) => {
                self.exports.entry(export).or_default().failures = vec![attempt]
            }
        }
        Ok(())
    }

    /// Ends the leases, attempts and time budgets that have run out.
    pub fn tick(&mut self, db: &Db, now: Time) -> Result<(), Error> {
        self.scheduler.tick(now);
        if self.attached {
            self.scheduler.give_up_what_cannot_fit();
        }
        for study in self.studies.values_mut() {
            if study
                .deadline
                .take_if(|deadline| *deadline <= now)
                .is_some()
            {
                study.plan.stop_proposing();
            }
        }
        self.apply_effects(db)
    }

    /// Plans from the batch's results, ends the studies that want nothing more, and fills the free
    /// slots.
    pub fn settle(&mut self, db: &Db, now: Time) -> Result<Outgoing, Error> {
        let behind = self
            .studies
            .iter()
            .filter(|(_, study)| study.has_news || !study.plan.is_current());
        for id in behind.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.isolated(db, id, |core| core.advance(db, id, TASKS_PLANNED_AT_ONCE))?;
        }
        self.scheduler.dispatch(now);
        self.apply_effects(db)?;
        Ok(std::mem::take(&mut self.outgoing))
    }
}

//! The life of a study in the core, from submission to deletion.

use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::HashMap;
use tenfold_common::record::{StudyRecord, TaskResult};
use tenfold_common::status::{StudyState, TaskCounts};
use tenfold_common::study::{Origin, StudyId};
use tenfold_common::task::TaskId;
use tenfold_common::text::printable;

use super::space::drop_unwanted_checkpoints;
use super::{Core, TASKS_PLANNED_AT_ONCE};
use crate::error::Error;
use crate::plan::{FoldOrder, Plan};
use crate::scheduler::{History, RunId, Time};
use crate::store::{Db, Submission, TaskHistory};

pub struct RunningStudy {
    pub plan: Plan,
    pub counts: TaskCounts,
    /// When its searches stop proposing.
    pub deadline: Option<Time>,
    /// Whether any of its tasks has ended since it last advanced.
    pub has_news: bool,
    /// Its failures from before a restart.
    pub(super) histories: HashMap<TaskId, TaskHistory>,
}

/// Makes a study that is submitted again carry on from its earlier record, and returns whether it
/// does. It starts afresh if its folds have changed. So does a timed search that has ended, because
/// it gets new time and finds other variants. The earlier submission then keeps its report.
pub(super) fn restore(db: &Db, plan: &mut Plan, earlier: &Submission) -> Result<bool, Error> {
    let is_timed = plan.study.protocol.search.seconds.is_some()
        && plan.models.iter().any(|model| model.searcher.is_swept());
    if is_timed && earlier.state == StudyState::Done {
        return Ok(false);
    }
    let record = record(db, earlier.id)?;
    if record.layouts != plan.layouts {
        return Ok(false);
    }
    plan.restore(&record.models)?;
    Ok(true)
}

pub fn record(db: &Db, id: StudyId) -> Result<StudyRecord, Error> {
    db.record(id)?.ok_or(Error::Deleted(id))
}

impl Core {
    /// Takes up the studies that were running.
    pub fn resume(&mut self, db: &Db, now: Time) -> Result<(), Error> {
        for Submission { id, submitted, .. } in db.running_studies(self.attached)? {
            self.isolated(db, id, |core| {
                let StudyRecord {
                    study,
                    layouts,
                    models,
                    ..
                } = record(db, id)?;
                if !study.versions.keys().all(|kind| study.can_train(kind)) {
                    tracing::warn!(
                        "study {id} uses an earlier version of a model; submit it again"
                    );
                    return Ok(db.set_state(id, StudyState::Interrupted)?);
                }
                let mut plan = Plan::new(study, layouts, core.tuning)?;
                plan.restore(&models)?;
                core.scheduler.await_workers(now);
                core.start(db, id, plan, submitted)?;
                // It is planned all at once, so that what workers say later in this batch finds its
                // tasks.
                core.advance(db, id, usize::MAX)
            })?;
        }
        Ok(())
    }

    /// `plan` must be new. Submitting a study that is running joins it.
    pub fn submit(
        &mut self,
        db: &Db,
        mut plan: Plan,
        origin: Option<&Origin>,
        now: Time,
    ) -> Result<StudyId, Error> {
        let id = match db.same_submission(&plan.study, origin)? {
            Some(earlier) if self.studies.contains_key(&earlier.id) => return Ok(earlier.id),
            Some(earlier) if restore(db, &mut plan, &earlier)? => earlier.id,
            Some(earlier) => {
                db.close_submission(earlier.id)?;
                db.add_study(&plan.study, origin, &plan.layouts)?
            }
            None => db.add_study(&plan.study, origin, &plan.layouts)?,
        };
        db.start_study(id, self.attached, now)?;
        tracing::info!(
            "study {id} ({}) was submitted",
            printable(&plan.study.protocol.name)
        );
        self.start(db, id, plan, now)?;
        self.isolated(db, id, |core| core.advance(db, id, TASKS_PLANNED_AT_ONCE))?;
        Ok(id)
    }

    fn start(&mut self, db: &Db, id: StudyId, plan: Plan, submitted: Time) -> Result<(), Error> {
        let budget = plan
            .study
            .protocol
            .search
            .seconds
            .and_then(|seconds| Time::try_from_secs_f64(seconds).ok());
        let deadline = budget.and_then(|budget| submitted.checked_add(budget));
        let histories = db.histories(id)?;
        let counts = self.restore_feature_tasks(db, id)?;
        self.studies.insert(
            id,
            RunningStudy {
                plan,
                counts,
                deadline,
                has_news: false,
                histories,
            },
        );
        Ok(())
    }

    /// Does work on one study. Any error or panic in it ends only that study, unless the storage
    /// itself has failed.
    pub(super) fn isolated(
        &mut self,
        db: &Db,
        id: StudyId,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(Error::Panicked)) {
            outcome @ (Ok(()) | Err(Error::Storage(_))) => outcome,
            Err(fault) => {
                tracing::error!("study {id} cannot go on: {}", printable(&fault.to_string()));
                db.set_fault(id, &fault.to_string())?;
                self.end(db, id, StudyState::Incomplete)
            }
        }
    }

    /// Whether all that the study first asked for has become tasks.
    pub fn is_planned(&self, id: StudyId) -> bool {
        self.studies
            .get(&id)
            .is_none_or(|study| study.plan.is_current() || study.plan.has_started())
    }

    /// Plans up to `limit` more tasks, records what was decided, and ends the study if it wants
    /// nothing more.
    pub(super) fn advance(&mut self, db: &Db, id: StudyId, limit: usize) -> Result<(), Error> {
        let Some(RunningStudy {
            plan,
            counts,
            histories,
            has_news,
            ..
        }) = self.studies.get_mut(&id)
        else {
            return Ok(());
        };
        *has_news = false;
        let mut wanted = Vec::new();
        plan.advance(limit, |fold| {
            let order = &fold.order;
            let failed = histories.get(&order.id);
            // A task that the study gave up stays failed for it, even if another study has trained
            // it since.
            let result = match failed.and_then(|failed| failed.result) {
                None => db.task_result(order.id, order.lane.device())?,
                given_up => given_up,
            };
            let reused = db.add_task(id, order.id, result, order.wants_checkpoint)?;
            match result {
                Some(TaskResult::Failed { .. }) => counts.failed += 1,
                Some(_) if reused => counts.reused += 1,
                Some(_) => counts.trained += 1,
                None => wanted.push((
                    fold,
                    failed.map(|failed| failed.history).unwrap_or_default(),
                )),
            }
            Ok::<_, Error>(result)
        })?;
        for change in plan.take_changes() {
            db.apply(id, change)?;
        }
        for task in plan.take_released() {
            self.outgoing.has_garbage |= db.release_checkpoint(id, task)?;
        }
        self.want_all(db, RunId::Study(id), wanted)?;
        self.end_if_finished(db, id)
    }

    fn want_all(
        &mut self,
        db: &Db,
        run: RunId,
        folds: Vec<(FoldOrder, History)>,
    ) -> Result<(), Error> {
        if folds.is_empty() {
            return Ok(());
        }
        let snapshots = db.snapshots()?;
        for (fold, history) in folds {
            if let Some(&blob) = snapshots.get(&fold.order.id) {
                self.scheduler.set_snapshot(fold.order.id, blob);
            }
            self.want(db, run, fold, history)?;
        }
        self.release_folds(db, run)
    }

    fn end_if_finished(&mut self, db: &Db, id: StudyId) -> Result<(), Error> {
        let Some(RunningStudy { plan, counts, .. }) = self.studies.get(&id) else {
            return Ok(());
        };
        let unfinished = self.open_tasks(RunId::Study(id)) + plan.backlog();
        db.set_counts(id, *counts, unfinished)?;
        if unfinished > 0 || !plan.is_current() {
            return Ok(());
        }
        drop_unwanted_checkpoints(db, id, plan)?;
        let state = if plan.is_complete() {
            StudyState::Done
        } else {
            StudyState::Incomplete
        };
        self.end(db, id, state)
    }

    fn end(&mut self, db: &Db, id: StudyId, state: StudyState) -> Result<(), Error> {
        if let Some(study) = self.studies.remove(&id) {
            tracing::info!(
                "study {id} ({}) is {state}",
                printable(&study.plan.study.protocol.name)
            );
        }
        self.drop_run(RunId::Study(id));
        self.outgoing.run_ended = true;
        self.outgoing.has_garbage = true;
        db.set_state(id, state)?;
        self.apply_effects(db)
    }

    /// Records this batch's results. If the study is still running after that, ends it with
    /// `state`.
    fn stop(&mut self, db: &Db, id: StudyId, state: StudyState) -> Result<(), Error> {
        self.isolated(db, id, |core| core.advance(db, id, TASKS_PLANNED_AT_ONCE))?;
        let is_running = db
            .progress(id, 0)?
            .is_some_and(|progress| progress.state == StudyState::Running);
        if is_running {
            self.end(db, id, state)
        } else {
            Ok(())
        }
    }

    /// Its results stay, and so do the tasks that another study wants.
    pub fn cancel(&mut self, db: &Db, id: StudyId) -> Result<(), Error> {
        self.stop(db, id, StudyState::Cancelled)
    }

    pub fn interrupt_all(&mut self, db: &Db) -> Result<(), Error> {
        for id in Vec::from_iter(self.studies.keys().copied()) {
            self.stop(db, id, StudyState::Interrupted)?;
        }
        Ok(())
    }

    pub fn delete(&mut self, db: &Db, id: StudyId) -> Result<(), Error> {
        self.cancel(db, id)?;
        self.end_exports_of(id);
        Ok(db.delete_study(id)?)
    }
}

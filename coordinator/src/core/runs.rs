//! The life of a study in the core, from submission to deletion, and of the errands that exports ask for.

use foldhash::HashMap;
use tenfold_common::hash::Hash;
use tenfold_common::status::{Progress, StudyId, StudyState, TaskCounts};
use tenfold_common::task::TRAINER_VERSION;
use tenfold_common::text::printable;

use super::Core;
use crate::error::Error;
use crate::plan::{Ending, Plan};
use crate::scheduler::{History, Order, RunId, Time};
use crate::store::Db;

pub struct Running {
    pub plan: Plan,
    pub counts: TaskCounts,
    /// When its searches stop proposing.
    pub deadline: Option<Time>,
    /// Its failures from before a restart.
    histories: HashMap<Hash, (History, bool)>,
}

/// Tasks that are trained for their checkpoints. An errand is not stored: it ends with the call that asked for it.
pub struct Errand {
    pub study: StudyId,
    pub progress: Progress,
}

#[derive(Debug, Default, PartialEq)]
pub struct Forecast {
    pub reused: usize,
    pub to_train: usize,
    pub at_most_more: usize,
}

/// What submitting a study would do.
pub fn forecast(db: &Db, plan: &mut Plan) -> Result<Forecast, Error> {
    let mut forecast = Forecast::default();
    plan.advance(|order| {
        let ending = db.ending(order.id, order.lane.device())?;
        *if ending.is_some() { &mut forecast.reused } else { &mut forecast.to_train } += 1;
        Ok::<_, Error>(ending)
    })?;
    Ok(Forecast { at_most_more: plan.entries.iter().map(|entry| entry.searcher.most_to_come()).sum(), ..forecast })
}

/// A stored study's plan, as far as its results go.
pub fn replay(db: &Db, id: StudyId) -> Result<Plan, Error> {
    let (mut plan, histories) = (db.study(id)?.ok_or_else(|| gone(id))?.plan()?, db.histories(id)?);
    plan.advance(|order| known_ending(db, &histories, &order))?;
    Ok(plan)
}

pub(super) fn gone(id: StudyId) -> Error {
    Error::Incomplete(format!("study #{id} has been deleted"))
}

/// A task that the study gave up stays failed for it, even if another study has trained it since.
fn known_ending(db: &Db, histories: &HashMap<Hash, (History, bool)>, order: &Order) -> Result<Option<Ending>, Error> {
    let given_up = histories.get(&order.id).is_some_and(|(_, given_up)| *given_up);
    Ok(if given_up { Some(Ending::Failed) } else { db.ending(order.id, order.lane.device())? })
}

impl Core {
    /// Takes up the studies that were running.
    pub fn resume(&mut self, db: &Db, now: Time) -> Result<(), Error> {
        for id in db.running_studies(self.attached)? {
            let stored = db.study(id)?.ok_or_else(|| gone(id))?;
            if stored.trainer != TRAINER_VERSION {
                tracing::warn!("study #{id} was begun by a release that trains to other numbers; submit it again");
                db.set_state(id, StudyState::Interrupted)?;
                continue;
            }
            self.scheduler.await_workers(now);
            let submitted = stored.caps.is_none().then_some(stored.submitted);
            self.start(db, id, stored.plan()?, submitted)?;
            // All at once, so that what workers say later in this batch finds its tasks.
            self.plan_on(db, id, usize::MAX)?;
        }
        Ok(())
    }

    /// `plan` must be new. Submitting a study that is running joins it.
    pub fn submit(&mut self, db: &Db, plan: Plan, now: Time) -> Result<StudyId, Error> {
        if let Some(id) = db.study_like(&plan.study)?.filter(|id| self.studies.contains_key(id)) {
            return Ok(id);
        }
        let id = db.start_study(&plan.study, &plan.layouts, self.attached, now)?;
        tracing::info!("study #{id} ({}) was submitted", printable(&plan.study.protocol.name));
        self.start(db, id, plan, Some(now))?;
        self.plan_on(db, id, super::PLANNED_AT_ONCE).map(|()| id)
    }

    /// The time budget runs from `submitted`, unless it has been spent already.
    fn start(&mut self, db: &Db, id: StudyId, plan: Plan, submitted: Option<Time>) -> Result<(), Error> {
        let budget = plan.study.protocol.search.seconds.and_then(|seconds| Time::try_from_secs_f64(seconds).ok());
        let deadline = submitted.zip(budget).and_then(|(submitted, budget)| submitted.checked_add(budget));
        self.studies
            .insert(id, Running { plan, counts: TaskCounts::default(), deadline, histories: db.histories(id)? });
        Ok(())
    }

    /// A point that a peer's sweep comes to may be no valid settings. That ends only its own study.
    pub(super) fn plan_on(&mut self, db: &Db, id: StudyId, most: usize) -> Result<(), Error> {
        match self.advance(db, id, most) {
            Err(Error::Invalid(cause)) => {
                tracing::error!("study #{id} cannot go on: {}", printable(&cause));
                self.end(db, id, StudyState::Incomplete)
            }
            advanced => advanced,
        }
    }

    /// Whether all that the study first asked for has become tasks.
    pub fn is_planned(&self, id: StudyId) -> bool {
        self.studies.get(&id).is_none_or(|study| study.plan.is_current() || study.plan.is_under_way())
    }

    fn advance(&mut self, db: &Db, id: StudyId, most: usize) -> Result<(), Error> {
        let Some(Running { plan, counts, histories, .. }) = self.studies.get_mut(&id) else { return Ok(()) };
        let (scheduler, mut snapshots) = (&mut self.scheduler, None);
        plan.advance_by(most, |order| {
            let ending = known_ending(db, histories, &order)?;
            let reused = db.add_task(id, order.id, ending.is_some(), order.wants_checkpoint)?;
            match ending {
                Some(Ending::Failed) => counts.failed += 1,
                Some(_) if reused => counts.reused += 1,
                Some(_) => counts.trained += 1,
                None => {
                    if snapshots.is_none() {
                        snapshots = Some(db.snapshots()?);
                    }
                    snapshots
                        .iter()
                        .filter_map(|all| all.get(&order.id))
                        .for_each(|&blob| scheduler.set_snapshot(order.id, blob));
                    let history = histories.get(&order.id).map(|(history, _)| *history);
                    scheduler.want(id, order, history.unwrap_or_default());
                }
            }
            Ok::<_, Error>(ending)
        })?;
        for task in plan.take_released() {
            self.news.garbage |= db.release_checkpoint(id, task)?;
        }
        db.set_counts(id, *counts)?;
        if self.scheduler.open_tasks(id) > 0 || !plan.is_current() {
            return Ok(());
        }
        let unranked = plan.entries.iter().any(|entry| entry.searcher.leader().is_none());
        let state = if counts.failed > 0 || unranked { StudyState::Incomplete } else { StudyState::Done };
        plan.kept().map_or(Ok(()), |kept| db.keep_only(id, &kept))?;
        self.end(db, id, state)
    }

    fn end(&mut self, db: &Db, id: StudyId, state: StudyState) -> Result<(), Error> {
        if let Some(study) = self.studies.remove(&id) {
            db.set_counts(id, study.counts)?;
            tracing::info!("study #{id} ({}) is {state}", printable(&study.plan.study.protocol.name));
        }
        self.scheduler.drop_run(id);
        (self.news.run_ended, self.news.garbage) = (true, true);
        db.set_state(id, state)?;
        self.apply_effects(db)
    }

    /// Its results stay, and so do the tasks that another study wants.
    pub fn cancel(&mut self, db: &Db, id: StudyId) -> Result<(), Error> {
        let running = db.progress(id, 0)?.is_some_and(|progress| progress.state == StudyState::Running);
        if running { self.end(db, id, StudyState::Cancelled) } else { Ok(()) }
    }

    pub fn delete(&mut self, db: &Db, id: StudyId) -> Result<(), Error> {
        self.cancel(db, id)?;
        let errands = self.errands.iter().filter(|(_, errand)| errand.study == id);
        errands.map(|(&run, _)| run).collect::<Vec<_>>().into_iter().for_each(|run| self.end_errand(run));
        Ok(db.delete_study(id)?)
    }

    /// The study comes to refer to the tasks and to keep their checkpoints. `run` must be new and below zero.
    pub fn start_errand(&mut self, db: &Db, run: RunId, study: StudyId, orders: Vec<Order>) -> Result<(), Error> {
        let name = db.progress(study, 0)?.ok_or_else(|| gone(study))?.name;
        for order in orders {
            db.keep_checkpoint(study, order.id)?;
            db.add_blob(study, order.task.split)?;
            self.scheduler.want(run, Order { wants_checkpoint: true, ..order }, History::default());
        }
        self.errands.insert(run, Errand { study, progress: Progress { id: study, name, ..Progress::default() } });
        Ok(())
    }

    pub fn end_errand(&mut self, run: RunId) {
        self.errands.remove(&run);
        self.scheduler.drop_run(run);
    }
}

//! Holds back the folds that read an encoder's features, until the feature tasks have made them.
//!
//! Nothing here is stored but the features themselves. After a restart the folds are planned again,
//! and ask for them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenfold_common::features::{FeatureBlobs, FeatureKind};
use tenfold_common::hash::Hash;
use tenfold_common::record::TaskResult;
use tenfold_common::status::{FailedAttempt, Progress, TaskCounts};
use tenfold_common::study::StudyId;
use tenfold_common::task::{DeviceKind, Failure, FailureKind, Task, TaskId, Work};
use tenfold_proto::work::AttemptId;

use super::Core;
use crate::error::Error;
use crate::plan::{FeatureOrder, FoldOrder};
use crate::scheduler::{History, Order, RunId, SessionId, Time};
use crate::store::Db;

/// One run's feature tasks, and the folds that wait for them.
#[derive(Default)]
pub(super) struct Waiting {
    tasks: HashMap<TaskId, State>,
    groups: Vec<Group>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Done(FeatureBlobs),
    Failed,
}

/// The folds that wait for the same feature tasks.
struct Group {
    features: FeatureOrder,
    tasks: Vec<TaskId>,
    folds: Vec<HeldFold>,
}

struct HeldFold {
    task: Arc<Task>,
    order: Order,
    kind: FeatureKind,
    history: History,
}

impl Waiting {
    fn held(&self) -> usize {
        self.groups.iter().map(|group| group.folds.len()).sum()
    }
}

/// A shard's stored features, with the task that made them.
pub(super) fn find(
    db: &Db,
    order: &Order,
    larger: TaskId,
) -> Result<Option<(TaskId, FeatureBlobs)>, Error> {
    for task in [order.id, larger] {
        if let Some(blobs) = db.features(task)? {
            return Ok(Some((task, blobs)));
        }
    }
    Ok(None)
}

impl Core {
    /// Takes up the feature tasks that a study had finished before a restart, and returns their counts.
    /// The folds that asked for them may be done, and never ask again.
    pub(super) fn restore_feature_tasks(
        &mut self,
        db: &Db,
        id: StudyId,
    ) -> Result<TaskCounts, Error> {
        let mut counts = TaskCounts::default();
        for (task, blobs, reused) in db.done_feature_tasks(id)? {
            let waiting = self.waiting.entry(RunId::Study(id)).or_default();
            waiting.tasks.insert(task, State::Done(blobs));
            if reused {
                counts.reused += 1;
            } else {
                counts.trained += 1;
            }
        }
        Ok(counts)
    }

    /// Queues a fold, or else holds it and queues the feature tasks that it needs. The caller must
    /// call [`Self::release_folds`] afterwards.
    pub(super) fn want(
        &mut self,
        db: &Db,
        run: RunId,
        fold: FoldOrder,
        history: History,
    ) -> Result<(), Error> {
        let FoldOrder {
            task,
            order,
            features,
        } = fold;
        let Some((features, kind)) = features else {
            self.scheduler.want(run, order, history);
            return Ok(());
        };
        let groups = &self.waiting.entry(run).or_default().groups;
        let known = groups.iter().position(|group| group.features == features);
        let group = match known {
            Some(at) => &mut self.waiting.entry(run).or_default().groups[at],
            None => {
                let tasks = features
                    .tasks()
                    .map(|(order, larger)| self.want_shard(db, run, order, larger));
                let tasks = tasks.collect::<Result<_, _>>()?;
                let folds = Vec::new();
                self.waiting.entry(run).or_default().groups.push_mut(Group {
                    features,
                    tasks,
                    folds,
                })
            }
        };
        group.folds.push(HeldFold {
            task,
            order,
            kind,
            history,
        });
        Ok(())
    }

    /// Returns the task that gives the shard's features.
    fn want_shard(
        &mut self,
        db: &Db,
        run: RunId,
        order: Order,
        larger: TaskId,
    ) -> Result<TaskId, Error> {
        let tasks = &mut self.waiting.entry(run).or_default().tasks;
        let found = find(db, &order, larger)?;
        let task = found.map_or(order.id, |(task, _)| task);
        if tasks.contains_key(&task) {
            return Ok(task);
        }
        let mut state = found.map_or(State::Open, |(_, blobs)| State::Done(blobs));
        let mut history = History::default();
        match run {
            RunId::Study(id) => {
                let reused = db.add_feature_task(id, task, found.is_some())?;
                if let Some(study) = self.studies.get_mut(&id) {
                    let failed = study.histories.get(&task);
                    history = failed.map(|failed| failed.history).unwrap_or_default();
                    if failed.is_some_and(|failed| failed.result.is_some()) {
                        state = State::Failed;
                    }
                    match state {
                        State::Open => {}
                        State::Done(_) if reused => study.counts.reused += 1,
                        _ => study.counts.add(state == State::Failed),
                    }
                }
            }
            RunId::Export(id) => {
                if let Some(progress) = self.exports.get(&id) {
                    db.keep_checkpoint(progress.id, task)?;
                }
            }
        }
        tasks.insert(task, state);
        if state == State::Open {
            self.scheduler.want(run, order, history);
        }
        Ok(task)
    }

    /// Queues the folds whose features are all there, and gives up those that will never have them.
    pub(super) fn release_folds(&mut self, db: &Db, run: RunId) -> Result<(), Error> {
        let Some(Waiting { tasks, groups }) = self.waiting.get_mut(&run) else {
            return Ok(());
        };
        let mut hopeless = Vec::new();
        for group in groups.iter_mut().filter(|group| !group.folds.is_empty()) {
            let Group {
                tasks: own, folds, ..
            } = group;
            let states = || own.iter().map(|task| tasks[task]);
            if let Some(&failed) = own.iter().find(|task| tasks[task] == State::Failed) {
                hopeless.append(folds);
                *own = vec![failed];
            } else if states().all(|state| state != State::Open) {
                let mut blobs: HashMap<FeatureKind, Arc<[Hash]>> = HashMap::default();
                for HeldFold {
                    task,
                    order,
                    kind,
                    history,
                } in folds.drain(..)
                {
                    let blob = |state| match state {
                        State::Done(blobs) => blobs.get(kind),
                        _ => None,
                    };
                    let features = blobs
                        .entry(kind)
                        .or_insert_with(|| states().filter_map(blob).collect());
                    let work = Work::Train(Arc::new(Task {
                        features: features.clone(),
                        ..Task::clone(&task)
                    }));
                    self.scheduler.want(run, Order { work, ..order }, history);
                }
            }
        }
        if !hopeless.is_empty() {
            let needed: HashSet<&TaskId> = groups.iter().flat_map(|group| &group.tasks).collect();
            let useless =
                tasks.extract_if(|task, state| *state == State::Open && !needed.contains(task));
            let useless: BTreeSet<TaskId> = useless.map(|(task, _)| task).collect();
            for task in useless {
                self.scheduler.withdraw(run, task);
            }
        }
        for HeldFold { order, .. } in hopeless {
            let attempt = FailedAttempt {
                task: order.label,
                attempt: 1,
                worker: "the coordinator".into(),
                kind: FailureKind::Crashed,
                message: "its encoder failed on some of the texts".into(),
                last: true,
            };
            self.record_failure(db, run, order.id, attempt, true)?;
        }
        Ok(())
    }

    /// A worker's result of a feature task.
    pub(super) fn encoded(
        &mut self,
        db: &Db,
        session: SessionId,
        attempt: AttemptId,
        blobs: FeatureBlobs,
        now: Time,
    ) -> Result<(), Error> {
        let texts = match self.scheduler.order(attempt.task).map(|order| &order.work) {
            Some(Work::Encode(task))
                if (task.kind == FeatureKind::Pooled) == blobs.words.is_none() =>
            {
                task.texts
            }
            _ => {
                self.outgoing.has_garbage = true;
                let failure = Failure::crashed("the worker's result does not fit the task");
                self.scheduler.failed(session, attempt, &failure, now);
                return Ok(());
            }
        };
        let blobs = db.add_features(attempt.task, texts, blobs)?;
        for run in self
            .scheduler
            .finished(session, attempt, DeviceKind::Cpu, now)
        {
            self.end_feature_task(db, run, attempt.task, Some(blobs))?;
        }
        Ok(())
    }

    /// Tells a run how a task has ended, if that is one of its feature tasks. `None` is a failure.
    /// Returns whether it is.
    pub(super) fn end_feature_task(
        &mut self,
        db: &Db,
        run: RunId,
        task: TaskId,
        blobs: Option<FeatureBlobs>,
    ) -> Result<bool, Error> {
        let waiting = self.waiting.get_mut(&run);
        let Some(state) = waiting.and_then(|waiting| waiting.tasks.get_mut(&task)) else {
            return Ok(false);
        };
        *state = blobs.map_or(State::Failed, State::Done);
        // No search waits for it, so only the counts take note of this.
        let result = match blobs {
            Some(_) => TaskResult::Scored {
                device: DeviceKind::Cpu,
                test: None,
                validation: None,
            },
            None => TaskResult::Failed { diverged: false },
        };
        self.tell(db, run, task, result)?;
        self.release_folds(db, run)?;
        Ok(true)
    }

    /// The tasks that a run still wants, held ones included.
    pub(super) fn open_tasks(&self, run: RunId) -> usize {
        self.scheduler.open_tasks(run) + self.waiting.get(&run).map_or(0, Waiting::held)
    }

    /// Those tasks' orders.
    pub(super) fn open_orders(&self, run: RunId) -> impl Iterator<Item = &Order> {
        let groups = self
            .waiting
            .get(&run)
            .into_iter()
            .flat_map(|waiting| &waiting.groups);
        let held = groups
            .flat_map(|group| &group.folds)
            .map(|fold| &fold.order);
        self.scheduler.orders(run).chain(held)
    }

    pub fn open_feature_tasks(&self, run: RunId) -> usize {
        let states = self
            .waiting
            .get(&run)
            .into_iter()
            .flat_map(|waiting| waiting.tasks.values());
        states.filter(|&&state| state == State::Open).count()
    }

    /// Fills in what is known of a run's open tasks. `progress.expected` must be set.
    pub(super) fn describe(&self, run: RunId, progress: &mut Progress, now: Time) {
        self.scheduler.describe(run, progress, now);
        let held = self.waiting.get(&run).map_or(0, Waiting::held);
        if held > 0 {
            progress.queued += held;
            // Nothing is known yet of how long those take.
            progress.seconds_left = None;
            progress
                .waiting
                .push(format!("{held} queued: their texts are being encoded"));
        }
    }

    pub(super) fn drop_run(&mut self, run: RunId) {
        self.waiting.remove(&run);
        self.scheduler.drop_run(run);
    }
}

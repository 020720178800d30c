//! Decides which task trains where. It is a pure state machine: events and the time go in, and
//! [`Effect`]s come out.
//!
//! Runs refer to tasks and never own them. An attempt goes on while any run wants its task, the
//! first result ends the task for all of them, and failures are counted by each run for itself.

mod broken;
mod dispatch;
mod events;
mod explain;
mod order;
mod pace;
mod share;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tenfold_common::hash::Hash;
use tenfold_common::status::FailedAttempt;
use tenfold_common::study::StudyId;
use tenfold_common::task::TaskId;
use tenfold_proto::work::{AttemptId, Offer, ToWorker};

pub use self::order::{Lane, Order};
use self::share::{Class, Share};

/// Since the Unix epoch, and never going back while a coordinator runs.
pub type Time = Duration;

/// One stream of a worker. Each reconnection is a new session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// Whatever wants tasks: a study, or an export that has to train.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunId {
    Export(ExportId),
    Study(StudyId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExportId(pub u64);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// How long a worker may be silent before its tasks go to others.
    pub lease: Duration,
    /// How long an attempt may make no progress.
    pub stall: Duration,
    pub retries: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            stall: Duration::from_secs(600),
            retries: 3,
        }
    }
}

impl Policy {
    /// How long a worker whose stream broke has to come back, and a restarted coordinator waits for
    /// its workers.
    fn grace(&self) -> Duration {
        self.lease.min(Duration::from_secs(4))
    }
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(SessionId, ToWorker),
    Close(SessionId),
    /// When `attempt.last`, the run has given the task up.
    Failed {
        run: RunId,
        task: TaskId,
        attempt: FailedAttempt,
        spent: bool,
    },
    /// The run has given the task up because other folds of its variant failed.
    Abandoned {
        run: RunId,
        task: TaskId,
    },
}

pub struct Scheduler {
    policy: Policy,
    runs: BTreeMap<RunId, Run>,
    workers: BTreeMap<SessionId, Worker>,
    /// The last workers to have left, oldest first.
    gone: VecDeque<GoneWorker>,
    /// The workers with a free slot.
    idle: BTreeSet<SessionId>,
    /// The workers that have an attempt at each task.
    runners: HashMap<TaskId, Vec<SessionId>>,
    snapshots: HashMap<TaskId, Hash>,
    /// Counts orders and assignments, to break ties by age.
    sequence: u64,
    paused_until: Time,
    effects: Vec<Effect>,
}

#[derive(Default)]
struct Run {
    open: HashMap<TaskId, Open>,
    /// The open tasks that no suitable worker has, by priority and then by age.
    queues: BTreeMap<Class, BTreeMap<Place, TaskId>>,
    trials: HashMap<broken::Variant, broken::Trial>,
    last_served: u64,
    paces: HashMap<usize, pace::Pace>,
}

type Place = (order::Priority, u64);

impl Run {
    fn queued(&self) -> usize {
        self.queues.values().map(BTreeMap::len).sum()
    }

    fn running(&self) -> usize {
        self.open.len() - self.queued()
    }

    fn dequeue(&mut self, class: Class, place: Place) {
        let queue = self.queues.entry(class).or_default();
        queue.remove(&place);
        if queue.is_empty() {
            self.queues.remove(&class);
        }
    }

    fn close(&mut self, task: TaskId) -> Option<Open> {
        let open = self.open.remove(&task)?;
        self.dequeue(open.order.class(), open.place);
        let pace = self.paces.entry(open.order.pace).or_default();
        pace.open_tasks -= 1;
        pace.open_cost -= open.order.cost.max(1) as f64;
        Some(open)
    }
}

/// A task that a run still wants.
struct Open {
    order: Order,
    place: Place,
    history: History,
    /// The slots that it takes: doubled each time that it runs out of memory among neighbours.
    weight: u32,
    /// The worker instances on which the task has failed.
    avoid: Vec<String>,
    /// The workers that have vanished with it since its last snapshot.
    losses: u32,
}

/// A run's attempts at a task so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct History {
    pub attempts: u32,
    pub spent: u32,
}

#[derive(Debug, Clone)]
pub struct GoneWorker {
    pub offer: Offer,
    pub why: String,
    pub left: Time,
}

struct Worker {
    offer: Offer,
    connected: bool,
    deadline: Time,
    attempts: BTreeMap<TaskId, Attempt>,
    cached: HashSet<Hash>,
    /// Failures since its last result.
    streak: u32,
    resting_until: Time,
    /// The task that it is making room for.
    awaited: Option<(RunId, TaskId)>,
}

impl Worker {
    fn unused(&self) -> Share {
        let taken = self.attempts.values().map(|attempt| attempt.share);
        taken.fold(Share::whole(&self.offer), Share::without)
    }

    /// How many more of the smallest tasks it could take.
    fn free(&self) -> u32 {
        let unused = self.unused();
        unused.slots.min(unused.cores)
    }

    /// Whether it has the task's large inputs already.
    fn holds(&self, order: &Order) -> bool {
        let inputs = order.work.main_inputs();
        inputs.iter().all(|input| self.cached.contains(input))
    }
}

struct Attempt {
    number: u32,
    /// What the attempt holds of its worker. It is nothing once training has ended.
    share: Share,
    had_neighbours: bool,
    started: Time,
    steps: u64,
    epoch: u32,
    progressed: Time,
}

impl Attempt {
    fn new(number: u32, share: Share, now: Time) -> Self {
        Self {
            number,
            share,
            had_neighbours: false,
            started: now,
            steps: 0,
            epoch: 0,
            progressed: now,
        }
    }
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            runs: BTreeMap::new(),
            workers: BTreeMap::new(),
            idle: BTreeSet::new(),
            gone: VecDeque::new(),
            runners: HashMap::default(),
            snapshots: HashMap::default(),
            sequence: 0,
            paused_until: Time::ZERO,
            effects: Vec::new(),
        }
    }

    /// After a restart: assigns nothing until workers have had time to say what they are still
    /// running.
    pub fn await_workers(&mut self, now: Time) {
        self.paused_until = now + self.policy.grace();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn want(&mut self, run: RunId, order: Order, history: History) {
        self.sequence += 1;
        let task = order.id;
        let place = (order.priority(), self.sequence);
        let run = self.runs.entry(run).or_default();
        run.close(task);
        let pace = run.paces.entry(order.pace).or_default();
        pace.open_tasks += 1;
        pace.open_cost += order.cost.max(1) as f64;
        run.open.insert(
            task,
            Open {
                order,
                place,
                history,
                weight: 1,
                avoid: Vec::new(),
                losses: 0,
            },
        );
        self.reconcile(task);
    }

    pub fn withdraw(&mut self, run: RunId, task: TaskId) {
        if let Some(run) = self.runs.get_mut(&run) {
            run.close(task);
        }
        self.reconcile(task);
    }

    pub fn drop_run(&mut self, run: RunId) {
        let mut tasks: Vec<TaskId> = self
            .runs
            .remove(&run)
            .into_iter()
            .flat_map(|run| run.open.into_keys())
            .collect();
        tasks.retain(|task| self.runners.contains_key(task) || self.snapshots.contains_key(task));
        tasks.sort();
        for task in tasks {
            self.reconcile(task);
        }
    }

    /// Later attempts at the task start from this blob.
    pub fn set_snapshot(&mut self, task: TaskId, blob: Hash) {
        self.snapshots.insert(task, blob);
        let wanted = self
            .runs
            .values_mut()
            .filter_map(|run| run.open.get_mut(&task));
        for open in wanted {
            open.losses = 0;
        }
    }

    pub fn order(&self, task: TaskId) -> Option<&Order> {
        self.runs
            .values()
            .find_map(|run| run.open.get(&task))
            .map(|open| &open.order)
    }

    pub fn orders(&self, run: RunId) -> impl Iterator<Item = &Order> {
        let open = self
            .runs
            .get(&run)
            .into_iter()
            .flat_map(|run| run.open.values());
        open.map(|open| &open.order)
    }

    pub fn open_tasks(&self, run: RunId) -> usize {
        self.runs.get(&run).map_or(0, |run| run.open.len())
    }

    /// After any change to who wants or runs a task: aborts the attempts that nobody wants, and
    /// queues the task for each run that no attempt serves.
    fn reconcile(&mut self, task: TaskId) {
        let mut devices = Vec::new();
        for session in self.runners.get(&task).cloned().unwrap_or_default() {
            let device = self.workers[&session].offer.device;
            if self
                .runs
                .values()
                .filter_map(|run| run.open.get(&task))
                .any(|open| open.order.lane.takes_result_of(device))
            {
                devices.push(device);
            } else if let Some(Attempt { number, .. }) = self.remove_attempt(session, task) {
                self.effects.push(Effect::Send(
                    session,
                    ToWorker::Abort(AttemptId { task, number }),
                ));
            }
        }
        let mut wanted = false;
        for run in self.runs.values_mut() {
            let Some(Open { order, place, .. }) = run.open.get(&task) else {
                continue;
            };
            let class = order.class();
            let place = *place;
            wanted = true;
            if devices
                .iter()
                .any(|&device| order.lane.takes_result_of(device))
            {
                run.dequeue(class, place);
            } else {
                run.queues.entry(class).or_default().insert(place, task);
            }
        }
        if !wanted {
            self.snapshots.remove(&task);
        }
    }

    fn add_attempt(&mut self, session: SessionId, task: TaskId, mut attempt: Attempt) {
        let Some(worker) = self
            .workers
            .get_mut(&session)
            .filter(|worker| !worker.attempts.contains_key(&task))
        else {
            return;
        };
        let neighbours = worker
            .attempts
            .values_mut()
            .filter(|neighbour| neighbour.share.slots > 0);
        for neighbour in neighbours {
            neighbour.had_neighbours = true;
            attempt.had_neighbours = true;
        }
        let wanted = self
            .runs
            .values_mut()
            .filter_map(|run| run.open.get_mut(&task));
        for open in wanted {
            open.history.attempts = open.history.attempts.max(attempt.number);
        }
        worker.attempts.insert(task, attempt);
        self.runners.entry(task).or_default().push(session);
        self.update_idle(session);
        self.reconcile(task);
    }

    /// The caller must call `reconcile` afterwards.
    fn remove_attempt(&mut self, session: SessionId, task: TaskId) -> Option<Attempt> {
        let attempt = self.workers.get_mut(&session)?.attempts.remove(&task)?;
        let runners = self.runners.entry(task).or_default();
        runners.retain(|&runner| runner != session);
        if runners.is_empty() {
            self.runners.remove(&task);
        }
        self.update_idle(session);
        Some(attempt)
    }

    fn update_idle(&mut self, session: SessionId) {
        if self
            .workers
            .get(&session)
            .is_some_and(|worker| worker.connected && worker.free() > 0)
        {
            self.idle.insert(session);
        } else {
            self.idle.remove(&session);
        }
    }

    /// Panics unless all the indexes agree. For tests.
    pub fn check(&self) {
        for (session, worker) in &self.workers {
            assert_eq!(
                self.idle.contains(session),
                worker.connected && worker.free() > 0
            );
            assert!(
                worker.attempts.keys().all(|task| self.runners[task].contains(session) && self.order(*task).is_some())
            );
        }
        for (task, sessions) in &self.runners {
            assert!(
                !sessions.is_empty()
                    && sessions
                        .iter()
                        .all(|session| self.workers[session].attempts.contains_key(task))
            );
        }
        for run in self.runs.values() {
            assert!(
                run.queues
                    .values()
                    .flat_map(BTreeMap::values)
                    .all(|task| run.open.contains_key(task))
            );
            for (task, Open { order, place, .. }) in &run.open {
                let serves = |session: &SessionId| {
                    order
                        .lane
                        .takes_result_of(self.workers[session].offer.device)
                };
                let served = self
                    .runners
                    .get(task)
                    .is_some_and(|sessions| sessions.iter().any(serves));
                assert_ne!(
                    served,
                    (run.queues.get(&order.class())).is_some_and(|queue| queue.contains_key(place)),
                    "an open task is queued or running"
                );
            }
        }
    }
}

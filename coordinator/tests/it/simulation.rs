//! The real core under crashes, restarts, delays and duplicates, on virtual time. A failure names
//! its seed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::RngExt;
use tenfold_common::seed::{Generator, generator};
use tenfold_common::status::StudyState;
use tenfold_common::study::StudyId;
use tenfold_common::task::{Failure, FailureKind, TaskId};
use tenfold_coordinator::core::Core;
use tenfold_coordinator::scheduler::{Policy, SessionId, Time};
use tenfold_coordinator::search::Tuning;
use tenfold_proto::work::{Assignment, AttemptId, FromWorker, Pulse, ToWorker};

use crate::bench::{Bench, offer, setting};

/// They share the tasks of their first model, and their feature tasks. The third is cancelled and
/// deleted on the way.
const STUDIES: [&str; 3] = [
    "name = 'a'\ncv.folds = 4\nmodels.x.kind = 'gru'\nmodels.y = { kind = 'encoder', pretrained = 'e' }",
    "name = 'b'\ncv.folds = 4\nmodels.x.kind = 'gru'\nmodels.z = { kind = 'cnn', pretrained = 'e', max_length = 64, precision = 'int8', sweep.filters = [1, 2, 3] }",
    "name = 'c'\ncv.folds = 4\nmodels.x.kind = 'gru'\nmodels.v.kind = 'nbsvm'\nmodels.w = { kind = 'encoder', pretrained = 'e', c = 1 }",
];
const SHARDS: usize = 2;
const POLICY: Policy = Policy {
    lease: Time::from_secs(10),
    stall: Time::from_secs(20),
    retries: 1000,
};
const STORMY_STEPS: u64 = 400;

type Upward = (FromWorker, Option<usize>);

#[derive(Default)]
struct Worker {
    instance: u64,
    session: Option<SessionId>,
    /// With whether each has finished training.
    attempts: BTreeMap<AttemptId, (Assignment, bool)>,
    inbox: VecDeque<Option<ToWorker>>,
    frozen_until: u64,
}

struct World {
    bench: Bench,
    core: Core,
    dice: Generator,
    step: u64,
    numbers: u64,
    workers: Vec<Worker>,
    /// Each session's messages on their way up. They may arrive after their worker has moved on.
    wires: BTreeMap<SessionId, VecDeque<Upward>>,
    acknowledged: BTreeSet<TaskId>,
}

impl World {
    fn now(&self) -> Time {
        Time::from_millis(500 * self.step)
    }

    fn is_stored(&self, task: TaskId) -> bool {
        let db = &self.bench.db;
        db.task_result(task, None).unwrap().is_some() || db.features(task).unwrap().is_some()
    }

    fn storm(&mut self, chance: f64) -> bool {
        self.step < STORMY_STEPS && self.dice.random_bool(chance)
    }

    /// One batch of the driver's, which a crash may cut off before its commit.
    fn batch(&mut self, may_crash: bool, request: impl FnOnce(&mut Core, &Bench, Time)) {
        let now = self.now();
        self.bench.db.begin().unwrap();
        request(&mut self.core, &self.bench, now);
        let news = self.core.settle(&self.bench.db, now).unwrap();
        self.core.scheduler.check();
        let crashed = may_crash && self.storm(0.01);
        if crashed {
            self.bench.db.roll_back()
        } else {
            self.bench.db.commit()
        }
        .unwrap();
        for (session, message) in news.messages {
            match &message {
                Some(ToWorker::Ack(_)) if crashed => continue,
                Some(ToWorker::Assign(assignment)) => {
                    assert!(
                        !self.acknowledged.contains(&assignment.attempt.task),
                        "a stored task trains again"
                    )
                }
                Some(ToWorker::Ack(attempt)) if self.is_stored(attempt.task) => {
                    self.acknowledged.insert(attempt.task);
                }
                _ => {}
            }
            for worker in self
                .workers
                .iter_mut()
                .filter(|worker| worker.session == Some(session))
            {
                worker.inbox.push_back(message.clone());
            }
        }
        if crashed || may_crash && self.storm(0.005) {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.core = Core::new(POLICY, false, Tuning::default());
        self.wires.clear();
        for worker in self.workers.iter_mut() {
            worker.inbox.push_back(None);
        }
        self.batch(false, |core, bench, now| {
            core.resume(&bench.db, now).unwrap()
        });
    }

    fn send(&mut self, worker: usize, message: Upward) {
        if let Some(wire) = self.workers[worker]
            .session
            .and_then(|session| self.wires.get_mut(&session))
        {
            wire.push_back(message);
        }
    }

    fn hand_in(&mut self, worker: usize, assignment: &Assignment) {
        let merit = assignment
            .work
            .training()
            .map_or(0, |task| setting(task, "filters") as u32);
        for _ in 0..1 + u32::from(self.storm(0.2)) {
            self.send(
                worker,
                self.bench.answer(assignment, 0.5, |row| row % 4 < merit),
            );
        }
    }

    fn hang_up(&mut self, at: usize) {
        self.workers[at].inbox.clear();
        let Some(session) = self.workers[at].session.take() else {
            return;
        };
        // The coordinator may notice at once, or only by the lease.
        if self.dice.random_bool(0.5) && self.wires.remove(&session).is_some() {
            self.batch(true, |core, _, now| {
                core.scheduler.disconnected(session, now)
            });
        }
    }

    fn dial(&mut self, at: usize) {
        self.numbers += 1;
        let session = SessionId(self.numbers);
        let worker = &mut self.workers[at];
        let hello = FromWorker::Hello {
            offer: offer(&format!("{at}/{}", worker.instance), 2),
            attempts: worker.attempts.keys().copied().collect(),
            cached: Vec::new(),
        };
        let finished: Vec<Assignment> = worker
            .attempts
            .values()
            .filter(|(_, done)| *done)
            .map(|(assignment, _)| assignment.clone())
            .collect();
        worker.session = Some(session);
        worker.inbox.clear();
        self.wires.insert(session, [(hello, None)].into());
        for assignment in finished.iter() {
            self.hand_in(at, assignment);
        }
    }

    fn work(&mut self, at: usize) {
        if self.storm(0.01) {
            self.hang_up(at);
            self.workers[at] = Worker {
                instance: self.step,
                ..Worker::default()
            };
        } else if self.storm(0.02) {
            self.hang_up(at);
        } else if self.storm(0.01) {
            self.workers[at].frozen_until = self.step + 30;
        }
        if self.workers[at].frozen_until > self.step {
            return;
        } else if self.workers[at].session.is_none() && !self.storm(0.7) {
            self.dial(at);
        }
        while let Some(message) = if self.storm(0.3) {
            None
        } else {
            self.workers[at].inbox.pop_front()
        } {
            let attempts = &mut self.workers[at].attempts;
            match message {
                Some(ToWorker::Assign(assignment)) => {
                    attempts.retain(|id, _| id.task != assignment.attempt.task);
                    attempts.insert(assignment.attempt, (assignment, false));
                }
                Some(ToWorker::Abort(id) | ToWorker::Ack(id)) => drop(attempts.remove(&id)),
                Some(ToWorker::Welcome { .. }) => {}
                None => self.hang_up(at),
            }
        }
        for (id, (assignment, _)) in self.workers[at]
            .attempts
            .clone()
            .into_iter()
            .filter(|(_, (_, done))| !done)
        {
            if self.storm(0.02) {
                let kind = [
                    FailureKind::Crashed,
                    FailureKind::OutOfMemory,
                    FailureKind::Preempted,
                ][self.dice.random_range(0..3)];
                self.workers[at].attempts.remove(&id);
                for _ in 0..2 {
                    self.send(
                        at,
                        (
                            FromWorker::Failed(id, Failure::new(kind, "simulated")),
                            None,
                        ),
                    );
                }
            } else if self.dice.random_bool(0.08) {
                self.workers[at]
                    .attempts
                    .insert(id, (assignment.clone(), true));
                self.send(at, (FromWorker::Released(id), None));
                self.hand_in(at, &assignment);
            }
        }
        let pulses = self.workers[at]
            .attempts
            .keys()
            .map(|&attempt| Pulse {
                attempt,
                steps: self.step,
                epoch: 1,
            })
            .collect();
        self.send(at, (FromWorker::Heartbeat(pulses), None));
    }

    fn submit(&mut self, text: &str) -> StudyId {
        let plan = self.bench.plan(text);
        let mut id = StudyId(0);
        self.batch(false, |core, bench, now| {
            id = core.submit(&bench.db, plan, None, now).unwrap()
        });
        id
    }

    fn advance(&mut self) {
        self.step += 1;
        for at in 0..self.workers.len() {
            self.work(at);
        }
        let mut arrived = Vec::new();
        for session in self.wires.keys().copied().collect::<Vec<_>>() {
            if !self.storm(0.4) {
                arrived.extend(
                    self.wires
                        .get_mut(&session)
                        .into_iter()
                        .flat_map(|wire| wire.drain(..))
                        .map(|message| (session, message)),
                );
            }
        }
        self.batch(true, |core, bench, now| {
            for (session, (message, count)) in arrived {
                core.hear(&bench.db, session, message, count, now).unwrap();
            }
            core.tick(&bench.db, now).unwrap();
        });
    }
}

/// Returns how many attempts failed, and the tasks of the two studies that stay.
fn simulate(seed: u64) -> (usize, [usize; 2]) {
    let mut bench = Bench::new(16, None);
    // Enough text for several shards.
    bench.dataset.rows[0].text = "x".repeat(40_000);
    let core = Core::new(POLICY, false, Tuning::default());
    let workers = (0..1 + seed % 4).map(|_| Worker::default()).collect();
    let mut world = World {
        bench,
        core,
        dice: generator(seed, "simulation", &[]),
        step: 0,
        numbers: 0,
        workers,
        wires: BTreeMap::new(),
        acknowledged: BTreeSet::new(),
    };
    let [a, b, doomed] = STUDIES.map(|text| {
        for _ in 0..world.dice.random_range(0..10) {
            world.advance();
        }
        world.submit(text)
    });
    for _ in 0..world.dice.random_range(0..30) {
        world.advance();
    }
    world.batch(false, |core, bench, _| {
        core.delete(&bench.db, doomed).unwrap()
    });
    let progress =
        |world: &World| [a, b].map(|id| world.bench.db.progress(id, u32::MAX).unwrap().unwrap());
    while world
        .bench
        .db
        .running_studies(false)
        .is_ok_and(|running| !running.is_empty())
    {
        assert!(
            world.step < 5000,
            "seed {seed} does not end: {:?}",
            progress(&world)
        );
        world.advance();
    }
    let studies = progress(&world);
    for study in &studies {
        assert_eq!(
            (study.state, study.tasks.failed),
            (StudyState::Done, 0),
            "seed {seed}"
        );
        let spent: Vec<_> = study
            .failures
            .iter()
            .filter(|failure| failure.message == "simulated")
            .map(|failure| (&failure.task, failure.attempt, &failure.worker))
            .collect();
        assert_eq!(
            spent.iter().collect::<BTreeSet<_>>().len(),
            spent.len(),
            "seed {seed} counts a failure twice"
        );
    }
    let tasks = studies.each_ref().map(|study| study.tasks.ended());
    assert_eq!(
        world.bench.db.count_results().unwrap(),
        tasks[0] + tasks[1] - 4 - 2 * SHARDS,
        "seed {seed}"
    );
    (
        studies.iter().map(|study| study.failures.len()).sum(),
        tasks,
    )
}

#[test]
fn every_task_ends_with_exactly_one_result_whatever_befalls_the_cluster() {
    let runs: Vec<_> = crate::seeds(300).map(simulate).collect();
    assert!(
        runs.iter().map(|(failures, _)| failures).sum::<usize>() > 5 * runs.len(),
        "the storms were too mild to prove anything"
    );
    assert!(
        runs.iter()
            .all(|(_, tasks)| *tasks == runs[0].1 && tasks[0] == 8 + SHARDS),
        "the search depended on the storm"
    );
}

//! The scheduler's policies, one at a time.

use tenfold_common::status::{FailedAttempt, Progress};
use tenfold_common::study::StudyId;
use tenfold_common::task::{DeviceKind, Failure, FailureKind};
use tenfold_coordinator::error::Error;
use tenfold_coordinator::scheduler::{Effect, History, Policy, RunId, Scheduler, SessionId, Time};
use tenfold_proto::work::{Assignment, Offer, Pulse, ToWorker};

use crate::bench::{Bench, offer};

fn study(id: i64) -> RunId {
    RunId::Study(StudyId(id))
}

struct Rig {
    scheduler: Scheduler,
    now: Time,
    failures: Vec<(FailedAttempt, bool)>,
    aborted: usize,
}

impl Rig {
    fn new() -> Self {
        Self {
            scheduler: Scheduler::new(Policy::default()),
            now: Time::ZERO,
            failures: Vec::new(),
            aborted: 0,
        }
    }

    fn want(&mut self, run: i64, rows: u32, text: &str) -> tenfold_common::hash::Hash {
        let mut plan = Bench::new(rows, None).plan(text);
        plan.advance(usize::MAX, |fold| {
            Ok::<_, Error>(None).inspect(|_| {
                self.scheduler
                    .want(study(run), fold.order, History::default())
            })
        })
        .unwrap();
        plan.study.datasets[0].data
    }

    fn join(&mut self, session: u64, offer: Offer) {
        self.scheduler
            .hello(SessionId(session), offer, &[], Vec::new(), self.now);
    }

    fn assigned(&mut self) -> Vec<(SessionId, Assignment)> {
        self.scheduler.dispatch(self.now);
        self.scheduler.check();
        let mut assigned = Vec::new();
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Send(session, ToWorker::Assign(assignment)) => {
                    assigned.push((session, assignment))
                }
                Effect::Send(_, ToWorker::Abort(_)) => self.aborted += 1,
                Effect::Failed { attempt, spent, .. } => self.failures.push((attempt, spent)),
                _ => {}
            }
        }
        assigned
    }

    fn fail(&mut self, (session, assignment): &(SessionId, Assignment), kind: FailureKind) {
        self.scheduler.failed(
            *session,
            assignment.attempt,
            &Failure::new(kind, "why"),
            self.now,
        );
    }

    fn finish(&mut self, (session, assignment): &(SessionId, Assignment)) -> Vec<RunId> {
        self.scheduler
            .finished(*session, assignment.attempt, DeviceKind::Cpu, self.now)
    }
}

const TWO_TASKS: &str = "cv.folds = 2\nmodels.m.kind = 'gru'";

#[test]
fn studies_share_the_slots_and_each_starts_with_its_quick_models_and_then_its_longest_tasks() {
    let mut rig = Rig::new();
    rig.want(
        1,
        40,
        "cv.folds = 2\nmodels.small = { kind = 'gru', hidden = 8 }\nmodels.quick.kind = 'nbsvm'\nmodels.slow.kind = 'lstm'",
    );
    rig.want(2, 40, "models.other.kind = 'cnn'");
    rig.join(1, offer("w", 8));
    let labels: Vec<String> = rig
        .assigned()
        .into_iter()
        .map(|(_, assignment)| assignment.label)
        .collect();
    assert_eq!(
        ["quick", "slow", "small", "other"]
            .map(|model| labels.iter().filter(|label| label.contains(model)).count()),
        [2, 2, 0, 4]
    );
}

#[test]
fn workers_that_hold_the_data_are_preferred() {
    let mut rig = Rig::new();
    let data = rig.want(1, 40, TWO_TASKS);
    rig.join(1, offer("empty", 2));
    rig.scheduler
        .hello(SessionId(2), offer("holder", 1), &[], vec![data], rig.now);
    rig.scheduler.hello(
        SessionId(3),
        offer("another holder", 1),
        &[],
        vec![data],
        rig.now,
    );
    assert_eq!(
        rig.assigned()
            .iter()
            .map(|(session, _)| session.0)
            .collect::<Vec<_>>(),
        [2, 3]
    );
}

fn command(name: &str, keys: &str) -> String {
    format!("models.{name} = {{ kind = 'command', command = ['{name}'], {keys} }}\n")
}

#[test]
fn a_worker_takes_as_many_tasks_as_its_cores_and_its_memory_hold() {
    let cases = [
        ("cores = 3, memory = '1GiB'", 2),
        ("memory = '3GiB'", 3),
        ("memory = '100MiB'", 8),
        ("cores = 1", 6),
    ];
    for (keys, at_once) in cases {
        let mut rig = Rig::new();
        rig.want(1, 40, &command("m", keys));
        rig.join(
            1,
            Offer {
                memory: Some(10 << 30),
                ..offer("w", 8)
            },
        );
        let running = rig.assigned();
        assert_eq!(running.len(), at_once, "{keys}");
        rig.finish(&running[0]);
        assert_eq!(rig.assigned().len(), 1, "{keys}");
    }
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_large_one() {
    let mut rig = Rig::new();
    rig.want(1, 40, &command("large", "cores = 4"));
    rig.want(
        2,
        40,
        &format!("cv.folds = 20\n{}", command("small", "cores = 1")),
    );
    rig.join(1, offer("w", 8));
    let mut running = rig.assigned();
    let is_large = |(_, assignment): &(SessionId, Assignment)| assignment.label.contains("large");
    for _ in 0..5 {
        if let Some(at) = running.iter().position(|task| !is_large(task)) {
            rig.finish(&running.remove(at));
            running.extend(rig.assigned());
        }
    }
    assert_eq!(running.iter().filter(|task| is_large(task)).count(), 2);
}

#[test]
fn tasks_that_are_too_large_or_wait_for_a_gpu_hold_no_others_up() {
    let mut rig = Rig::new();
    let models = command("huge", "cores = 64")
        + &command("card", "gpu = true")
        + &command("small", "cores = 1");
    rig.want(1, 40, &format!("cv.folds = 2\n{models}"));
    rig.join(
        1,
        Offer {
            gpus: 1,
            ..offer("w", 8)
        },
    );
    let labels = Vec::from_iter(
        rig.assigned()
            .into_iter()
            .map(|(_, assignment)| assignment.label),
    );
    assert_eq!(
        labels,
        ["d card fold 0", "d small fold 0", "d small fold 1"]
    );
    let mut progress = Progress::default();
    rig.scheduler.describe(study(1), &mut progress, rig.now);
    assert_eq!(
        progress.waiting,
        [
            "1 queued: the cores, memory or GPUs that they need are in use",
            "2 queued: no worker can hold a task that needs 64 cores; the best offers 8 (see --cores)"
        ]
    );
}

#[test]
fn a_worker_that_holds_the_encoder_too_is_preferred_to_one_that_holds_only_the_data() {
    let mut rig = Rig::new();
    let data = rig.want(
        1,
        40,
        "cv.folds = 2\nmodels.m = { kind = 'encoder', pretrained = 'e', tune = 'all' }",
    );
    let both = vec![data, tenfold_common::hash::Hash::of(b"an encoder")];
    for (session, cached) in [(1, vec![data]), (2, both.clone()), (3, both)] {
        let offer = offer(&session.to_string(), 1);
        rig.scheduler
            .hello(SessionId(session), offer, &[], cached, rig.now);
    }
    assert_eq!(
        Vec::from_iter(rig.assigned().iter().map(|(session, _)| session.0)),
        [2, 3]
    );
}

#[test]
fn tasks_wait_for_the_right_kind_of_worker_and_say_so() {
    let mut rig = Rig::new();
    rig.want(1, 40, "device = 'cuda'\ncv.folds = 2\nmodels.n.kind = 'gru'\nmodels.b.kind = 'nbsvm'\nmodels.c = { kind = 'command', command = ['x'] }");
    rig.join(
        1,
        Offer {
            device: DeviceKind::Cuda,
            commands: false,
            ..offer("card", 9)
        },
    );
    assert!(
        matches!(&rig.assigned()[..], [(_, a), (_, b)] if a.label.contains(" n ") && b.label.contains(" n "))
    );
    rig.join(
        2,
        Offer {
            commands: false,
            ..offer("processor", 9)
        },
    );
    assert!(
        matches!(&rig.assigned()[..], [(SessionId(2), a), (SessionId(2), b)] if a.label.contains(" b ") && b.label.contains(" b "))
    );
    let mut progress = Progress::default();
    rig.scheduler.describe(study(1), &mut progress, rig.now);
    assert_eq!(
        progress.waiting,
        ["2 queued: they need a worker started with --allow-commands, and none is connected"]
    );
}

#[test]
fn a_shared_task_trains_once_and_outlives_the_study_that_started_it() {
    let mut rig = Rig::new();
    for run in 1..=3 {
        rig.want(run, 40, TWO_TASKS);
    }
    rig.join(1, offer("w", 9));
    let running = rig.assigned();
    rig.scheduler.drop_run(study(1));
    assert_eq!(
        (
            running.len(),
            rig.finish(&running[0]),
            rig.finish(&running[0])
        ),
        (2, vec![study(2), study(3)], vec![])
    );
    rig.scheduler.drop_run(study(2));
    rig.scheduler.drop_run(study(3));
    assert_eq!((rig.assigned().len(), rig.aborted), (0, 1));
}

#[test]
fn crashes_are_retried_a_bounded_number_of_times_and_divergence_never() {
    for (kind, attempts) in [(FailureKind::Crashed, 4), (FailureKind::Diverged, 1)] {
        let mut rig = Rig::new();
        rig.want(1, 40, TWO_TASKS);
        rig.join(1, offer("w", 1));
        while let [attempt] = &rig.assigned()[..] {
            rig.fail(attempt, kind);
        }
        let given_up: Vec<u32> = rig
            .failures
            .iter()
            .filter(|(failure, _)| failure.last)
            .map(|(failure, _)| failure.attempt)
            .collect();
        assert_eq!(
            (given_up, rig.scheduler.open_tasks(study(1))),
            (vec![attempts; 2], 0)
        );
    }
}

#[test]
fn a_broken_worker_cannot_use_up_the_retries() {
    let mut rig = Rig::new();
    rig.want(1, 400, "cv.folds = 40\nmodels.m.kind = 'gru'");
    rig.join(1, offer("broken", 8));
    rig.join(2, offer("sound", 1));
    let mut sound = Vec::new();
    // The broken worker fails many times over in the time that the other takes for one task.
    for turn in 0..2000 {
        for attempt in rig.assigned() {
            if attempt.0 == SessionId(1) {
                rig.fail(&attempt, FailureKind::Crashed)
            } else {
                sound.push(attempt)
            }
        }
        rig.now += Time::from_millis(100);
        if turn % 20 == 0 {
            for attempt in sound.drain(..) {
                rig.finish(&attempt);
            }
        }
    }
    assert_eq!(rig.scheduler.open_tasks(study(1)), 0);
    assert!(
        !rig.failures.is_empty()
            && rig
                .failures
                .iter()
                .all(|(failure, _)| !failure.last && failure.attempt == 1)
    );
}

#[test]
fn out_of_memory_reruns_with_fewer_neighbours_and_spends_a_retry_only_alone() {
    let mut rig = Rig::new();
    rig.want(1, 40, "cv.folds = 4\nmodels.m.kind = 'gru'");
    rig.join(1, offer("w", 4));
    let mut rounds = Vec::new();
    while rounds.last() != Some(&1) {
        let running = rig.assigned();
        assert!(rig.failures.iter().all(|(_, spent)| !spent));
        for attempt in running.iter() {
            rig.fail(attempt, FailureKind::OutOfMemory);
        }
        rounds.push(running.len());
    }
    rig.assigned();
    assert_eq!(
        (rounds, rig.failures.last().unwrap().1),
        (vec![4, 2, 1], true)
    );
}

#[test]
fn a_silent_worker_loses_its_tasks_for_free_and_a_stalled_attempt_is_aborted() {
    let mut rig = Rig::new();
    rig.want(1, 40, TWO_TASKS);
    rig.join(1, offer("silent", 1));
    rig.join(2, offer("stalled", 1));
    let stalled = rig.assigned().remove(1).1.attempt;
    for _ in 0..125 {
        rig.now += Time::from_secs(5);
        rig.scheduler.heartbeat(
            SessionId(2),
            &[Pulse {
                attempt: stalled,
                steps: 7,
                epoch: 1,
            }],
            rig.now,
        );
        rig.scheduler.tick(rig.now);
    }
    rig.assigned();
    let failures: Vec<_> = rig
        .failures
        .iter()
        .map(|(failure, spent)| (failure.worker.as_str(), failure.kind, *spent))
        .collect();
    assert_eq!(
        (failures, rig.aborted),
        (
            vec![
                ("silent", FailureKind::Preempted, false),
                ("stalled", FailureKind::Hung, true)
            ],
            1
        )
    );
}

#[test]
fn attempts_that_die_together_spend_no_retry() {
    let mut rig = Rig::new();
    rig.want(1, 40, TWO_TASKS);
    rig.join(1, offer("card", 2));
    for (session, assignment) in rig.assigned() {
        rig.scheduler.failed(
            session,
            assignment.attempt,
            &Failure {
                shared: true,
                ..Failure::crashed("why")
            },
            rig.now,
        );
    }
    assert_eq!(
        (
            rig.assigned().len(),
            rig.failures
                .iter()
                .map(|(_, spent)| *spent)
                .collect::<Vec<_>>()
        ),
        (1, vec![false; 2])
    );
}

#[test]
fn a_task_that_kills_every_worker_is_given_up_in_the_end() {
    let mut rig = Rig::new();
    rig.want(1, 40, TWO_TASKS);
    for session in 1..=30 {
        rig.join(session, offer(&session.to_string(), 2));
        rig.assigned();
        rig.now += Time::from_secs(31);
        rig.scheduler.tick(rig.now);
    }
    assert!(
        rig.scheduler.open_tasks(study(1)) == 0
            && rig.failures[..20].iter().all(|(_, spent)| !spent)
    );
}

#[test]
fn time_left_goes_by_each_models_own_pace_and_is_not_given_for_a_study_that_cannot_finish() {
    let seconds_left = |rig: &Rig| {
        let mut progress = Progress::default();
        rig.scheduler.describe(study(1), &mut progress, rig.now);
        progress.seconds_left
    };
    let models = format!(
        "cv.folds = 4\n{}{}",
        command("brief", "cores = 1"),
        command("long", "cores = 1")
    );
    let mut rig = Rig::new();
    rig.want(1, 40, &models);
    rig.join(1, offer("w", 1));
    let mut truly_left = 4 * (1 + 10);
    let mut timed = std::collections::BTreeSet::new();
    while let Some(task) = rig.assigned().pop() {
        assert_eq!(
            seconds_left(&rig).map(f64::round),
            (timed.len() == 2).then_some(truly_left as f64)
        );
        let seconds = if task.1.label.contains("long") { 10 } else { 1 };
        rig.now += Time::from_secs(seconds);
        rig.finish(&task);
        truly_left -= seconds;
        timed.insert(seconds);
    }
    assert_eq!(truly_left, 0);

    let mut rig = Rig::new();
    rig.want(1, 40, &(models + &command("large", "cores = 64")));
    rig.join(1, offer("w", 1));
    while let Some(task) = rig.assigned().pop() {
        assert_eq!(seconds_left(&rig), None);
        rig.finish(&task);
    }
}

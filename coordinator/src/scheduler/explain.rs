//! The scheduler's state in the words of `tenfold status`.

use indexmap::IndexMap;
use tenfold_common::status::{Demand, Progress, RunningAttempt, WorkerState, WorkerStatus};
use tenfold_common::task::{DeviceKind, TaskId};

use super::share::{Class, Shortfall};
use super::{Attempt, GoneWorker, Lane, RunId, Scheduler, Time, Worker};

impl Scheduler {
    /// Fills in what the scheduler knows of a run. `progress.expected` must be set.
    pub fn describe(&self, run: RunId, progress: &mut Progress, now: Time) {
        let Some(run) = self.runs.get(&run) else {
            return;
        };
        progress.running = run.running();
        progress.queued = run.queued();
        progress.seconds_left = self.seconds_left(run, progress.expected, now);
        let mut by_reason = IndexMap::<String, usize>::new();
        for (&class, queue) in &run.queues {
            *by_reason.entry(self.why_waiting(class, now)).or_default() += queue.len();
        }
        for (reason, count) in by_reason {
            progress.waiting.push(format!("{count} queued: {reason}"));
        }
    }

    /// If there are workers of the right kind and all are too small, what the best of them lacks.
    pub(super) fn shortfall(&self, class: Class) -> Option<Shortfall> {
        let offers = self.workers.values().map(|worker| &worker.offer);
        let mut best = None;
        for offer in offers.filter(|offer| class.lane.fits(offer)) {
            best = best.max(Some(class.shortfall(offer)?));
        }
        best
    }

    fn why_waiting(&self, class: Class, now: Time) -> String {
        let able: Vec<&Worker> = self
            .workers
            .values()
            .filter(|worker| worker.connected && class.fits(&worker.offer))
            .collect();
        let slots =
            |count: fn(&Worker) -> u32| able.iter().map(|worker| count(worker)).sum::<u32>();
        if now < self.paused_until {
            "the coordinator has just restarted, and waits for its workers to report".into()
        } else if let Some(shortfall) = self.shortfall(class) {
            shortfall.to_string()
        } else if able.is_empty() {
            format!("they need {}, and none is connected", class.lane)
        } else if slots(Worker::free) == 0 {
            format!(
                "all {} slots that could take them are busy",
                slots(|worker| worker.offer.slots.min(worker.offer.cores))
            )
        } else if !able
            .iter()
            .any(|worker| worker.unused().holds(class.share(&worker.offer, 1)))
        {
            "the cores, memory or GPUs that they need are in use".into()
        } else {
            "the workers with free slots have just failed, or are making room for a larger task"
                .into()
        }
    }

    /// The latest first.
    pub fn gone_workers(&self) -> Vec<GoneWorker> {
        self.gone.iter().rev().cloned().collect()
    }

    pub fn idle_slots(&self) -> u32 {
        self.idle
            .iter()
            .map(|session| self.workers[session].free())
            .sum()
    }

    pub fn running_tasks(&self) -> foldhash::HashSet<TaskId> {
        self.runners.keys().copied().collect()
    }

    pub fn workers(&self, now: Time) -> Vec<WorkerStatus> {
        let attempt = |(&task, attempt): (&TaskId, &Attempt)| RunningAttempt {
            task: self
                .order(task)
                .map(|order| order.label.clone())
                .unwrap_or_default(),
            attempt: attempt.number,
            epoch: attempt.epoch,
            seconds: now.saturating_sub(attempt.started).as_secs_f64(),
        };
        let describe = |worker: &Worker| WorkerStatus {
            name: worker.offer.name.clone(),
            device: worker.offer.device,
            hardware: worker.offer.hardware.clone(),
            slots: worker.offer.slots,
            cores: worker.offer.cores,
            memory: worker.offer.memory,
            gpus: worker.offer.gpus,
            commands: worker.offer.commands,
            state: match worker.connected {
                false => WorkerState::Disconnected,
                true if worker.resting_until > now => WorkerState::Resting,
                true => WorkerState::Ready,
            },
            running: worker.attempts.iter().map(attempt).collect(),
        };
        self.workers.values().map(describe).collect()
    }

    pub fn demand(&self) -> Demand {
        let mut demand = Demand::default();
        let mut add = |lane: Lane, tasks: usize| {
            let count = match lane {
                Lane::Device(None) => &mut demand.any,
                Lane::Device(Some(DeviceKind::Cpu)) => &mut demand.cpu,
                Lane::Device(Some(DeviceKind::Cuda)) => &mut demand.cuda,
                Lane::Device(Some(DeviceKind::Wgpu)) => &mut demand.wgpu,
                Lane::Cpu => &mut demand.cpu_only,
                Lane::Command => &mut demand.command,
            };
            *count += tasks;
        };
        for (class, queue) in self.runs.values().flat_map(|run| &run.queues) {
            add(class.lane, queue.len());
        }
        for order in self.runners.keys().filter_map(|&task| self.order(task)) {
            add(order.lane, 1);
        }
        demand
    }
}

//! The messages that tell users of studies and workers.

use tenfold_common::status::{
    Demand, FailedAttempt, Progress, RunningAttempt, Status, TaskCounts, WorkerStatus,
};
use tenfold_common::study::{Origin, StudyId, StudyRef};

use crate::v1;

fn convert_all<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

impl From<StudyRef> for v1::StudyRef {
    fn from(reference: StudyRef) -> Self {
        let study = reference.to_string();
        let origins = if let StudyRef::File { origins, .. } = reference {
            origins
        } else {
            Vec::new()
        };
        Self {
            study,
            origins: origins.into_iter().map(|origin| origin.0).collect(),
        }
    }
}

impl From<v1::StudyRef> for StudyRef {
    fn from(wire: v1::StudyRef) -> Self {
        if !wire.origins.is_empty() {
            return Self::File {
                name: wire.study,
                origins: wire.origins.into_iter().map(Origin).collect(),
            };
        }
        match wire.study.strip_prefix('#').map(str::parse) {
            Some(Ok(number)) => Self::Number(StudyId(number)),
            _ if wire.study.is_empty() => Self::Latest,
            _ => Self::Name(wire.study),
        }
    }
}

impl From<Progress> for v1::Progress {
    fn from(progress: Progress) -> Self {
        Self {
            id: progress.id.0,
            name: progress.name,
            state: v1::StudyState::from(progress.state).into(),
            trained: progress.tasks.trained as u64,
            reused: progress.tasks.reused as u64,
            failed: progress.tasks.failed as u64,
            running: progress.running as u64,
            queued: progress.queued as u64,
            expected: progress.expected as u64,
            unfinished: progress.unfinished as u64,
            seconds_left: progress.seconds_left,
            waiting: progress.waiting,
            fault: progress.fault,
            failures: convert_all(progress.failures),
        }
    }
}

impl From<v1::Progress> for Progress {
    fn from(wire: v1::Progress) -> Self {
        Self {
            id: StudyId(wire.id),
            state: wire.state().into(),
            name: wire.name,
            tasks: TaskCounts {
                trained: wire.trained as usize,
                reused: wire.reused as usize,
                failed: wire.failed as usize,
            },
            running: wire.running as usize,
            queued: wire.queued as usize,
            expected: wire.expected as usize,
            unfinished: wire.unfinished as usize,
            seconds_left: wire.seconds_left,
            waiting: wire.waiting,
            fault: wire.fault,
            failures: convert_all(wire.failures),
        }
    }
}

impl From<FailedAttempt> for v1::FailedAttempt {
    fn from(
        FailedAttempt {
            task,
            attempt,
            worker,
            kind,
            message,
            last,
        }: FailedAttempt,
    ) -> Self {
        Self {
            task,
            attempt,
            worker,
            kind: v1::FailureKind::from(kind).into(),
            message,
            last,
        }
    }
}

impl From<v1::FailedAttempt> for FailedAttempt {
    fn from(wire: v1::FailedAttempt) -> Self {
        let kind = wire.kind().into();
        let v1::FailedAttempt {
            task,
            attempt,
            worker,
            message,
            last,
            ..
        } = wire;
        Self {
            task,
            attempt,
            worker,
            kind,
            message,
            last,
        }
    }
}

impl From<WorkerStatus> for v1::status::Worker {
    fn from(worker: WorkerStatus) -> Self {
        let attempt = |RunningAttempt {
                           task,
                           attempt,
                           epoch,
                           seconds,
                       }| v1::status::RunningAttempt {
            task,
            attempt,
            epoch,
            seconds,
        };
        Self {
            name: worker.name,
            device: v1::Device::from(worker.device).into(),
            hardware: worker.hardware,
            slots: worker.slots,
            cores: worker.cores,
            memory: worker.memory,
            gpus: worker.gpus,
            commands: worker.commands,
            state: v1::WorkerState::from(worker.state).into(),
            running: worker.running.into_iter().map(attempt).collect(),
        }
    }
}

impl From<v1::status::Worker> for WorkerStatus {
    fn from(wire: v1::status::Worker) -> Self {
        let attempt = |v1::status::RunningAttempt {
                           task,
                           attempt,
                           epoch,
                           seconds,
                       }| RunningAttempt {
            task,
            attempt,
            epoch,
            seconds,
        };
        Self {
            device: wire.device().into(),
            state: wire.state().into(),
            name: wire.name,
            hardware: wire.hardware,
            slots: wire.slots,
            cores: wire.cores,
            memory: wire.memory,
            gpus: wire.gpus,
            commands: wire.commands,
            running: wire.running.into_iter().map(attempt).collect(),
        }
    }
}

impl From<Status> for v1::Status {
    fn from(status: Status) -> Self {
        let demand = v1::status::Demand {
            any: status.demand.any as u64,
            cpu: status.demand.cpu as u64,
            cuda: status.demand.cuda as u64,
            wgpu: status.demand.wgpu as u64,
            cpu_only: status.demand.cpu_only as u64,
            command: status.demand.command as u64,
        };
        Self {
            studies: convert_all(status.studies),
            workers: convert_all(status.workers),
            demand: Some(demand),
            storage_error: status.storage_error,
            dashboard: status.dashboard,
        }
    }
}

impl From<v1::Status> for Status {
    fn from(wire: v1::Status) -> Self {
        let demand = wire.demand.unwrap_or_default();
        Self {
            studies: convert_all(wire.studies),
            workers: convert_all(wire.workers),
            demand: Demand {
                any: demand.any as usize,
                cpu: demand.cpu as usize,
                cuda: demand.cuda as usize,
                wgpu: demand.wgpu as usize,
                cpu_only: demand.cpu_only as usize,
                command: demand.command as usize,
            },
            storage_error: wire.storage_error,
            dashboard: wire.dashboard,
        }
    }
}

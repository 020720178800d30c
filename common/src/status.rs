//! What a coordinator says of its studies and workers while they run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::study::StudyId;
use crate::task::{DeviceKind, FailureKind};

/// A duration to about two digits, such as `45 s` or `2 h 10 min`.
pub fn clock(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..100 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StudyState {
    #[default]
    Running,
    Done,
    /// It ended with tasks that failed, or because of a fault in the study itself.
    Incomplete,
    Cancelled,
    /// The `tenfold run` that it belonged to was stopped.
    Interrupted,
}

impl fmt::Display for StudyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    pub trained: usize,
    pub reused: usize,
    pub failed: usize,
}

impl TaskCounts {
    /// Counts a task that has just ended.
    pub fn add(&mut self, has_failed: bool) {
        if has_failed {
            self.failed += 1;
        } else {
            self.trained += 1;
        }
    }

    pub fn ended(self) -> usize {
        self.trained + self.reused + self.failed
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub id: StudyId,
    pub name: String,
    pub state: StudyState,
    pub tasks: TaskCounts,
    pub running: usize,
    pub queued: usize,
    /// An estimate of the tasks that searches have yet to ask for.
    pub expected: usize,
    /// The tasks that were queued or running when the study was stopped.
    pub unfinished: usize,
    pub seconds_left: Option<f64>,
    /// Why tasks wait, or why slots stand idle.
    pub waiting: Vec<String>,
    /// What ended the study, if it was a fault in the study itself.
    pub fault: Option<String>,
    /// The latest failed attempts, oldest first.
    pub failures: Vec<FailedAttempt>,
}

impl Progress {
    pub fn total(&self) -> usize {
        self.tasks.ended() + self.running + self.queued + self.expected + self.unfinished
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedAttempt {
    /// The dataset, the variant and the fold.
    pub task: String,
    pub attempt: u32,
    pub worker: String,
    pub kind: FailureKind,
    pub message: String,
    /// Whether the study gave the task up.
    pub last: bool,
}

impl FailedAttempt {
    /// What is the same when one fault strikes several folds: the message's last line, without the
    /// numbers and the quoted data in it.
    pub fn cause(&self) -> String {
        let last = self.message.lines().next_back().unwrap_or_default();
        let before_data = last.split(['\'', '"']).next().unwrap_or_default();
        before_data.replace(|sign: char| sign.is_ascii_digit(), "")
    }
}

impl fmt::Display for FailedAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            task,
            attempt,
            worker,
            kind,
            message,
            last,
        } = self;
        write!(
            f,
            "{task}, attempt {attempt} on {worker}: {kind}, {}: {message}",
            if *last { "given up" } else { "to be retried" }
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub name: String,
    pub device: DeviceKind,
    pub hardware: String,
    pub slots: u32,
    pub cores: u32,
    /// The bytes that its tasks share, unless it does not count them.
    pub memory: Option<u64>,
    /// The GPUs that commands can have.
    pub gpus: u32,
    pub commands: bool,
    pub state: WorkerState,
    pub running: Vec<RunningAttempt>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Ready,
    Disconnected,
    /// It gets no tasks for a while, because its last ones failed.
    Resting,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Queued and running tasks, by the worker that they need.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// Networks that any device can train.
    pub any: usize,
    /// Networks whose study requires this kind of device.
    pub cpu: usize,
    pub cuda: usize,
    pub wgpu: usize,
    /// Models that never use a GPU.
    #[serde(rename = "nbsvm")]
    pub cpu_only: usize,
    pub command: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunningAttempt {
    pub task: String,
    pub attempt: u32,
    /// 0 before the first epoch, and for models without epochs.
    pub epoch: u32,
    pub seconds: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub studies: Vec<Progress>,
    pub workers: Vec<WorkerStatus>,
    pub demand: Demand,
    /// Set while the coordinator cannot write its state or its blobs.
    pub storage_error: Option<String>,
    /// The dashboard's address, with a token that can only look.
    pub dashboard: Option<String>,
}

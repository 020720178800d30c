//! What a coordinator says of its studies and workers while they run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::task::{DeviceKind, FailureKind};

pub type StudyId = i64;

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
    /// It ended with tasks that failed.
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
    pub seconds_left: Option<f64>,
    /// Why tasks wait, or why slots stand idle.
    pub waiting: Vec<String>,
    /// The latest failed attempts, oldest first.
    pub failures: Vec<FailedAttempt>,
}

impl Progress {
    pub fn total(&self) -> usize {
        self.tasks.ended() + self.running + self.queued + self.expected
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

impl fmt::Display for FailedAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, attempt, worker, kind, message, last } = self;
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
    pub commands: bool,
    /// "ready", "disconnected", "leaving" or "resting".
    pub state: String,
    pub running: Vec<RunningAttempt>,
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
    /// Queued and running tasks. Networks go by the device that they need: "cpu", "cuda", "wgpu" or "any". The others
    /// are "nbsvm" and "command".
    pub demand: std::collections::BTreeMap<String, usize>,
    /// Set while the coordinator cannot write its state or its blobs.
    pub storage_error: Option<String>,
    /// The dashboard's address, with a token that can only look.
    pub dashboard: Option<String>,
}

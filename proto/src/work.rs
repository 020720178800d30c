//! What a worker and its coordinator say to each other.

use std::time::Duration;

use tenfold_common::features::FeatureBlobs;
use tenfold_common::hash::Hash;
use tenfold_common::task::{DeviceKind, Failure, Outcome, TaskId, Work};

/// Predictions up to this size travel and are stored with their result, and larger ones as a blob.
pub const INLINE_BYTES: usize = 64 << 10;
pub const MAX_SLOTS: u32 = 1024;
/// Well above what a worker can hold: an attempt in each slot, and as many results to hand in.
pub const MAX_ATTEMPTS: usize = 4 * MAX_SLOTS as usize;

/// What one device of a worker can do. A process with several devices makes an offer, on a stream,
/// for each.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    /// Identifies the process. It stays the same when the worker reconnects, and changes when it
    /// restarts.
    pub instance: String,
    pub name: String,
    pub device: DeviceKind,
    pub hardware: String,
    /// The most tasks at once.
    pub slots: u32,
    pub cores: u32,
    /// The bytes that its tasks share, of the machine or of the GPU. `None` if it does not count them.
    pub memory: Option<u64>,
    /// The GPUs that commands can have.
    pub gpus: u32,
    /// A GPU worker keeps its CPU for the other models, and for networks that require one.
    pub networks: bool,
    pub commands: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FromWorker {
    /// Opens each stream, with the attempts that the worker still runs or has yet to hand in.
    Hello {
        offer: Offer,
        attempts: Vec<AttemptId>,
        cached: Vec<Hash>,
    },
    Heartbeat(Vec<Pulse>),
    /// Training has ended, so the slot is free while the result is uploaded.
    Released(AttemptId),
    Snapshot(AttemptId, Hash),
    Finished(AttemptId, Box<Delivery>),
    /// The result of a feature task.
    Encoded(AttemptId, FeatureBlobs),
    /// Sent once. If it is lost, the task is merely queued again, and no failure can count twice.
    Failed(AttemptId, Failure),
    /// Gives every attempt back that has not been handed in.
    Leaving,
}

impl FromWorker {
    /// The blobs that must be uploaded before it is sent.
    pub fn blobs(&self) -> Vec<Hash> {
        match self {
            Self::Snapshot(_, blob) => vec![*blob],
            Self::Finished(_, delivery) => {
                let checkpoint = delivery.checkpoint.into_iter();
                checkpoint.chain(delivery.predictions.blob()).collect()
            }
            Self::Encoded(_, blobs) => blobs.all().collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pulse {
    pub attempt: AttemptId,
    /// A counter that changes whenever the attempt makes progress.
    pub steps: u64,
    pub epoch: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    pub outcome: Outcome,
    pub predictions: Payload,
    pub checkpoint: Option<Hash>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Payload {
    Inline(Vec<u8>),
    Blob(Hash),
}

impl Payload {
    pub fn blob(&self) -> Option<Hash> {
        if let Self::Blob(hash) = self {
            Some(*hash)
        } else {
            None
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ToWorker {
    Welcome {
        heartbeat: Duration,
    },
    Assign(Assignment),
    /// Nobody needs the attempt any more.
    Abort(AttemptId),
    /// Its result is stored, and the worker may forget it.
    Ack(AttemptId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub work: Work,
    /// For logs only.
    pub label: String,
    pub snapshot: Option<Hash>,
    pub wants_checkpoint: bool,
}

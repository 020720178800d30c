//! A task, which is one model trained on one fold, and what comes of it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::features::FeatureTask;
use crate::hash::Hash;
use crate::metrics::{Objective, scorer};
use crate::models::Settings;
use crate::target::{Decision, Values};

/// The hash of all that decides the result of a [`Task`] or a [`FeatureTask`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub Hash);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// All that decides a result, and nothing else: no names and no paths.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The version of the model's family.
    pub version: u32,
    pub dataset: Hash,
    pub split: Hash,
    pub settings: Settings,
    /// What picks the epoch.
    pub objective: Objective,
    pub seed: u64,
    /// The blobs that hold its family's features. They follow from the rest, so they are no part of
    /// its id.
    #[serde(default)]
    pub features: Arc<[Hash]>,
}

/// What a worker is asked to do. Cloning it is cheap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Train(Arc<Task>),
    Encode(Arc<FeatureTask>),
}

impl Work {
    /// `None` for a feature task.
    pub fn training(&self) -> Option<&Task> {
        match self {
            Self::Train(task) => Some(task),
            Self::Encode(_) => None,
        }
    }

    /// The blobs that a trainer reads.
    pub fn inputs(&self) -> Vec<Hash> {
        match self {
            Self::Train(task) => [
                &[task.dataset, task.split][..],
                &task.settings.family().inputs(),
                &task.features,
            ]
            .concat(),
            Self::Encode(task) => [&[task.texts][..], &task.encoding.files.into_array()].concat(),
        }
    }

    /// The large inputs that tasks like it share, and that a worker should rather not fetch again. A
    /// fold reads all its features, so the last stands for them.
    pub fn main_inputs(&self) -> Vec<Hash> {
        match self {
            Self::Train(task) => {
                let mut inputs = task.settings.family().inputs();
                inputs.push(task.dataset);
                inputs.extend(task.features.last());
                inputs
            }
            Self::Encode(task) => vec![task.encoding.files.weights],
        }
    }
}

impl Task {
    pub fn id(&self) -> TaskId {
        let settings = self.settings.fingerprint();
        TaskId(Hash::of_json(&(
            self.version,
            self.dataset,
            self.split,
            settings,
            self.objective,
            self.seed,
        )))
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Cpu,
    Cuda,
    Wgpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for DeviceKind {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// How training went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub device: DeviceKind,
    /// The CPU or the GPU.
    pub hardware: String,
    /// `None` when the split has no such rows.
    pub test: Option<Scores>,
    pub validation: Option<Scores>,
    pub curve: Vec<Epoch>,
    /// The epoch whose weights were kept, from 1.
    pub best_epoch: u32,
    /// Real tokens, never padding.
    pub train_tokens: u64,
    /// Batching, forward, backward and the optimiser.
    pub train_seconds: f64,
    /// Of a model that chooses its own regularisation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_c: Option<f64>,
    /// Of a tuned encoder that validation rows have calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_temperature: Option<f64>,
    /// It is empty in results that were stored without one.
    #[serde(default)]
    pub footprint: Footprint,
}

/// What it takes to use one trained model, with all of its encoder. Nothing is ranked by it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub model_bytes: Option<u64>,
    /// For one of many texts, on the device that trained it.
    pub predict_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// By the task's objective.
    pub score: f64,
    /// For numbers, the mean squared error over their variance.
    pub log_loss: f64,
}

impl Scores {
    /// `None` when there are no rows.
    pub fn of(
        objective: Objective,
        truth: &Values,
        outputs: &[f32],
        decision: &Decision,
    ) -> Option<Self> {
        let named = Vec::from_iter(decision.named(outputs));
        let scored = (!truth.is_empty()).then(|| scorer(truth, outputs, &named, 1))?;
        Some(Self {
            score: scored.score(objective),
            log_loss: scored.loss(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub train_loss: f64,
    pub validation: Option<Scores>,
}

/// What a trained model says of a split's test rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Predictions {
    /// `[test rows, classes]`, in the dataset's order. For numbers, those themselves.
    pub probabilities: Vec<f32>,
    /// For a fixed sample of rows, each with its place in the dataset. Empty for models without
    /// attention.
    pub attention: Vec<(u32, Attention)>,
    pub decision: Decision,
}

impl Blob for Predictions {
    const TAG: &'static str = "tenfold predictions 2";

    fn decode_earlier(bytes: &[u8]) -> Option<postcard::Result<Self>> {
        let stored = postcard::from_bytes(bytes.strip_prefix(b"tenfold predictions 1")?);
        Some(stored.map(|(probabilities, attention)| Self {
            probabilities,
            attention,
            decision: Decision::Class,
        }))
    }

    fn check(&self) -> Result<(), &'static str> {
        let mut values = self.probabilities.iter().chain(self.decision.thresholds());
        if self.decision == Decision::Number {
            values
                .all(|number| number.is_finite())
                .then_some(())
                .ok_or("a number is not finite")
        } else {
            values
                .all(|value| (0.0..=1.0).contains(value))
                .then_some(())
                .ok_or("a probability is not between 0 and 1")
        }
    }
}

/// Where a model looked in one text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    /// One weight for each token up to `max_length`. They sum to 1.
    pub words: Vec<f32>,
    /// One weight for each sentence that those tokens reach: the sum over its words.
    pub sentences: Vec<f32>,
}

/// Why an attempt at a task gave no result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// Whether other attempts died with it, in one process, so that it may not be the culprit.
    pub shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The worker left, fell silent or could not fetch the task's data. It spends no retry.
    Preempted,
    /// The trainer died or could not do its work. Another attempt may succeed.
    Crashed,
    /// The loss became NaN or infinite, as it would again.
    Diverged,
    /// The worker was alive, but the attempt made no progress.
    Hung,
    /// The trainer could not allocate, or was killed, as the kernel does to free memory.
    OutOfMemory,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Preempted => "pre-empted",
            Self::Crashed => "crashed",
            Self::Diverged => "diverged",
            Self::Hung => "hung",
            Self::OutOfMemory => "out of memory",
        })
    }
}

impl Failure {
    const MAX_MESSAGE_BYTES: usize = 4096;

    /// A long message keeps its end, where programs say what went wrong.
    pub fn new(kind: FailureKind, cause: impl fmt::Display) -> Self {
        let message = cause.to_string();
        let start =
            message.ceil_char_boundary(message.len().saturating_sub(Self::MAX_MESSAGE_BYTES));
        Self {
            kind,
            message: message[start..].to_owned(),
            shared: false,
        }
    }

    pub fn crashed(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Crashed, cause)
    }
}

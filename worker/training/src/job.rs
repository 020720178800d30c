//! What training is given and what it gives back, whatever the model.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tenfold_common::blob::{BadBlob, Blob};
use tenfold_common::folds::{Role, Split};
use tenfold_common::hash::Hash;
use tenfold_common::models::ClassWeights;
use tenfold_common::target::{Decision, Values};
use tenfold_common::task::{Footprint, Outcome, Predictions, Scores, Task};
use tenfold_encoder::EncoderError;
use tenfold_encoder::tensors::{Tensors, TensorsError};

use crate::arrays::BadArrays;
use crate::checkpoint::Checkpoint;
use crate::data::TrainingData;
use crate::device::{Device, DeviceError};
use crate::family::trainable;
use crate::footprint;
use crate::link::Lesson;

/// A task with its blobs opened.
pub struct Job<'a> {
    pub task: &'a Task,
    pub data: &'a TrainingData,
    pub split: &'a Split,
    /// Holds the task's other blobs, each in a file that is named after its hash.
    pub blobs: &'a Path,
    /// From an earlier attempt at this task, to carry on from.
    pub snapshot: Option<&'a Tensors>,
}

pub struct Trained {
    pub outcome: Outcome,
    pub predictions: Predictions,
    pub checkpoint: Checkpoint,
}

pub(crate) struct Tested {
    pub scores: Option<Scores>,
    pub predictions: Predictions,
    /// It has only the time of the model's own pass. [`Job::train`] adds the rest.
    pub footprint: Footprint,
}

#[derive(Debug, thiserror::Error)]
pub enum TrainError {
    #[error("the loss or a prediction became NaN or infinite; try a lower learning_rate")]
    Diverged,
    #[error("the task cannot be trained: {0}")]
    Misfit(&'static str),
    #[error("one of its files cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Damaged(#[from] BadBlob),
    #[error("its encoder's features cannot be used: {0}")]
    Features(#[from] TensorsError),
    #[error("its encoder cannot be used: {0}")]
    Encoder(#[from] EncoderError),
    #[error("its device cannot be used: {0}")]
    Device(#[from] DeviceError),
    #[error("its snapshot cannot be used: {0}")]
    Snapshot(#[from] BadArrays),
}

/// Follows a training run. Nothing that it does changes the result.
pub trait Observer {
    fn began_epoch(&mut self, _epoch: u32) {}

    /// Called at least once a batch.
    fn advanced(&mut self) {}

    /// How many threads the next step may use.
    fn threads(&mut self) -> usize {
        1
    }

    /// Asked between steps.
    fn wants_snapshot(&mut self) -> bool {
        false
    }

    fn snapshot(&mut self, _tensors: Tensors) {}
}

impl Observer for () {}

impl Job<'_> {
    /// Trains on the calling thread.
    pub fn train(
        &self,
        device: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError> {
        let settings = &self.task.settings;
        if self.task.version != settings.family().version() {
            return Err(TrainError::Misfit(
                "it is meant for another version of its family",
            ));
        } else if self.split.0.len() != self.data.dataset.rows.len()
            || self.split.count(Role::Training) == 0
        {
            return Err(TrainError::Misfit("its split does not fit its dataset"));
        }
        if let Some(reason) = settings.family().misfit(self.data.dataset.targets.kind()) {
            return Err(TrainError::Misfit(reason));
        }
        let family = trainable(settings.spec())
            .ok_or(TrainError::Misfit("a command is no built-in model"))?;
        let mut trained = family.train(self, device, observer)?;
        footprint::complete(&mut trained, self, &*family)?;
        Ok(trained)
    }

    pub(crate) fn path_of(&self, blob: Hash) -> PathBuf {
        self.blobs.join(blob.to_string())
    }

    pub(crate) fn open<T: Blob>(&self, blob: Hash) -> Result<T, TrainError> {
        Ok(T::decode(&std::fs::read(self.path_of(blob))?)?)
    }

    pub(crate) fn width(&self) -> usize {
        self.data.dataset.targets.width()
    }

    pub(crate) fn targets(&self, rows: &[u32]) -> Values {
        self.data.dataset.targets.values.select(rows)
    }

    pub(crate) fn lesson(&self, weighting: ClassWeights, rows: &[u32]) -> Lesson {
        Lesson::new(&self.data.dataset.targets, rows, weighting)
    }

    pub(crate) fn checkpoint(&self, vocabulary: &[String], tensors: Tensors) -> Checkpoint {
        let settings = self.task.settings.clone();
        let classes = self.data.dataset.targets.names.clone();
        Checkpoint {
            settings,
            target: self.data.dataset.targets.kind(),
            classes,
            vocabulary: vocabulary.to_vec(),
            tensors,
        }
    }

    /// From a model's outputs for the validation rows to their scores, if there are any, and to how it decides.
    pub(crate) fn validate(
        &self,
        outputs: &[f32],
    ) -> Result<(Option<Scores>, Decision), TrainError> {
        let truth = self.targets(&self.split.rows(Role::Validation));
        let decision = Decision::fit(self.task.objective, &truth, outputs, self.width());
        Ok((self.scores(&truth, outputs, &decision)?, decision))
    }

    /// The same for the test rows, which decide nothing. `predict` gives their outputs, and is timed.
    pub(crate) fn test(
        &self,
        predict: impl FnOnce() -> Vec<f32>,
        decision: Decision,
    ) -> Result<Tested, TrainError> {
        let rows = self.split.rows(Role::Test);
        let started = Instant::now();
        let outputs = predict();
        let predict_seconds =
            (!rows.is_empty()).then(|| started.elapsed().as_secs_f64() / rows.len() as f64);
        Ok(Tested {
            scores: self.scores(&self.targets(&rows), &outputs, &decision)?,
            footprint: Footprint {
                model_bytes: None,
                predict_seconds,
            },
            predictions: Predictions {
                probabilities: outputs,
                attention: Vec::new(),
                decision,
            },
        })
    }

    fn scores(
        &self,
        truth: &Values,
        outputs: &[f32],
        decision: &Decision,
    ) -> Result<Option<Scores>, TrainError> {
        if outputs.iter().any(|output| !output.is_finite()) {
            return Err(TrainError::Diverged);
        }
        Ok(Scores::of(self.task.objective, truth, outputs, decision))
    }
}

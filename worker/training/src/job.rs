//! What training is given and what it gives back, whatever the model.

use tenfold_common::folds::{Role, Split};
use tenfold_common::settings::{ClassWeights, Kind};
use tenfold_common::task::{Outcome, Predictions, Scores, TRAINER_VERSION, Task};
use tenfold_common::vectors::Vectors;

use crate::arrays::{Arrays, BadArrays};
use crate::checkpoint::Checkpoint;
use crate::corpus::{Corpus, Vocabulary};

/// A task with its blobs opened.
pub struct Job<'a> {
    pub task: &'a Task,
    pub corpus: &'a Corpus,
    pub split: &'a Split,
    pub vectors: Option<&'a Vectors>,
    /// From an earlier attempt at this task, to carry on from.
    pub snapshot: Option<&'a [u8]>,
}

pub struct Trained {
    pub outcome: Outcome,
    pub predictions: Predictions,
    pub checkpoint: Checkpoint,
}

#[derive(Debug, thiserror::Error)]
pub enum TrainError {
    #[error("the loss or a prediction became NaN or infinite; try a lower learning_rate")]
    Diverged,
    #[error("the task cannot be trained: {0}")]
    Misfit(&'static str),
    #[error("its snapshot cannot be used: {0}")]
    Snapshot(#[from] BadArrays),
}

/// Follows a training run. Nothing that it does changes the result.
pub trait Observer {
    fn began_epoch(&mut self, _epoch: u32) {}

    /// Called at least once a batch.
    fn advanced(&mut self) {}

    /// Asked between epochs.
    fn wants_snapshot(&mut self) -> bool {
        false
    }

    fn snapshot(&mut self, _bytes: Vec<u8>) {}
}

impl Observer for () {}

impl Job<'_> {
    pub(crate) fn check(&self) -> Result<(), TrainError> {
        if self.task.trainer != TRAINER_VERSION {
            Err(TrainError::Misfit("it is meant for another version of the trainer"))
        } else if self.task.settings.kind == Kind::Command {
            Err(TrainError::Misfit("a command is no built-in model"))
        } else if self.split.0.len() != self.corpus.rows() || self.split.count(Role::Training) == 0 {
            Err(TrainError::Misfit("its split does not fit its dataset"))
        } else if self.vectors.is_some_and(|vectors| vectors.width != self.task.settings.embedding) {
            Err(TrainError::Misfit("its vectors are not as wide as its embedding"))
        } else {
            Ok(())
        }
    }

    /// What a row of each class weighs in the loss. Over these rows the weights average 1.
    pub(crate) fn class_weights(&self, labels: &[u32]) -> Vec<f32> {
        let mut counts = vec![0_usize; self.corpus.classes.len()];
        labels.iter().for_each(|&label| counts[label as usize] += 1);
        let even = labels.len() as f32 / counts.iter().filter(|&&count| count > 0).count() as f32;
        let weight = |&count: &usize| match self.task.settings.class_weights {
            ClassWeights::None => 1.0,
            ClassWeights::Balanced => even / count.max(1) as f32,
        };
        counts.iter().map(weight).collect()
    }

    pub(crate) fn checkpoint(&self, vocabulary: &Vocabulary, arrays: Arrays) -> Checkpoint {
        let (settings, classes) = (self.task.settings.clone(), self.corpus.classes.clone());
        Checkpoint { settings, classes, vocabulary: vocabulary.words().to_vec(), arrays }
    }

    /// `None` when there are no rows.
    pub(crate) fn scores(&self, labels: &[u32], probabilities: &[f32]) -> Result<Option<Scores>, TrainError> {
        if probabilities.iter().any(|probability| !probability.is_finite()) {
            return Err(TrainError::Diverged);
        }
        Ok(Scores::of(self.task.objective, labels, probabilities))
    }
}

//! What a family of models implements, and the one place that joins each kind of model to its code.

use tenfold_common::models::Spec;
use tenfold_common::task::Attention;
pub use tenfold_encoder::Encoder as Pretrained;
use tenfold_encoder::TokenIds;

use crate::arrays::BadArrays;
use crate::checkpoint::Checkpoint;
use crate::data::TrainingData;
use crate::device::Device;
use crate::features::Features;
use crate::job::{Job, Observer, TrainError, Trained};
use crate::network::Architecture;
use crate::tuned::Tuned;

pub trait Trainable {
    /// Trains on the calling thread. A family that needs only a CPU ignores `device`.
    fn train(
        &self,
        job: &Job,
        device: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError>;

    /// Loads a checkpoint on the CPU, whichever device trained it. A model that has a pretrained
    /// encoder is given its frozen part.
    fn load(
        &self,
        checkpoint: Checkpoint,
        encoder: Option<&Pretrained>,
    ) -> Result<Box<dyn Predictor>, BadArrays>;

    /// How long it took to turn all the texts into what its folds read, apart from an encoder's work.
    fn tokenising_seconds(&self, _data: &TrainingData) -> f64 {
        0.0
    }
}

/// A trained model, ready to label texts.
pub trait Predictor: Send + Sync {
    fn predict(&self, input: Input, explain: bool) -> Labelled;

    fn has_attention(&self) -> bool {
        false
    }

    /// Lets it give up the last digits of its probabilities for speed.
    fn prefer_speed(&mut self) {}
}

/// Some texts to label.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// They must be normalised.
    pub texts: &'a [String],
    /// For a model that reads a frozen encoder, its features of these texts.
    pub features: Option<&'a Features>,
    /// For a model that tunes all of an encoder, that encoder's tokens of these texts.
    pub tokens: Option<&'a [TokenIds]>,
}

impl<'a> Input<'a> {
    pub(crate) fn features(self) -> &'a Features {
        self.features
            .expect("a model that reads an encoder is given its features")
    }
}

/// What a model says of some texts.
#[derive(Debug, Default)]
pub struct Labelled {
    /// `[texts, classes or labels]`, or a number for each text.
    pub probabilities: Vec<f32>,
    /// One for each text, if asked for and if the model has attention.
    pub attention: Vec<Attention>,
}

/// `None` for a command, which the worker runs as a program of its own.
pub fn trainable(spec: &Spec) -> Option<Box<dyn Trainable>> {
    match spec {
        Spec::Nbsvm(settings) => Some(Box::new(settings.clone())),
        Spec::Linear(settings) => Some(Box::new(settings.clone())),
        Spec::Encoder(settings) if settings.is_tuned() => Some(Box::new(Tuned(settings.clone()))),
        Spec::Encoder(settings) => Some(Box::new(settings.clone())),
        Spec::Cnn(_) | Spec::Lstm(_) | Spec::Gru(_) | Spec::Mlstm(_) => {
            Some(Box::new(Architecture::of(spec)?))
        }
        Spec::Command(_) => None,
    }
}

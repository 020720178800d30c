//! Which network a model's settings describe, and how it is trained and loaded.

use burn::backend::Flex;
use tenfold_common::models::Spec;
use tenfold_common::models::network::{NetworkSettings, Precision};
use tenfold_common::models::recurrent::{Pooling, Recurrent};

use super::{Network, Weights, learning};
use crate::arrays::BadArrays;
use crate::checkpoint::Checkpoint;
use crate::corpus::{Document, Vocabulary};
use crate::device::{Device, OnDevice};
use crate::family::{Labelled, Predictor, Trainable};
use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{Cell, Cpu, Learner};

#[derive(Debug, Clone)]
pub struct Architecture {
    pub encoder: Encoder,
    pub settings: NetworkSettings,
}

#[derive(Debug, Clone)]
pub enum Encoder {
    Cnn { filters: usize },
    Rnn(Rnn),
}

#[derive(Debug, Clone)]
pub struct Rnn {
    pub cell: Cell,
    pub pooling: Pooling,
    pub bidirectional: bool,
    pub layers: usize,
    pub hidden: usize,
    pub attention_size: usize,
    /// 1 unless the pooling is self-attention.
    pub hops: usize,
    pub penalty: f64,
}

impl Architecture {
    /// `None` if the model is no network.
    pub fn of(spec: &Spec) -> Option<Self> {
        match spec {
            Spec::Cnn(cnn) => Some(Self {
                encoder: Encoder::Cnn {
                    filters: cnn.filters,
                },
                settings: cnn.network.clone(),
            }),
            Spec::Lstm(recurrent) => Some(Self::recurrent(Cell::Lstm, recurrent)),
            Spec::Gru(recurrent) => Some(Self::recurrent(Cell::Gru, recurrent)),
            Spec::Mlstm(recurrent) => Some(Self::recurrent(Cell::Mlstm, recurrent)),
            _ => None,
        }
    }

    fn recurrent(cell: Cell, recurrent: &Recurrent) -> Self {
        let Recurrent {
            pooling,
            bidirectional,
            layers,
            hidden,
            attention_size,
            penalty,
            ..
        } = *recurrent;
        let hops = if pooling == Pooling::SelfAttention {
            recurrent.hops
        } else {
            1
        };
        let rnn = Rnn {
            cell,
            pooling,
            bidirectional,
            layers,
            hidden,
            attention_size,
            hops,
            penalty,
        };
        Self {
            encoder: Encoder::Rnn(rnn),
            settings: recurrent.network.clone(),
        }
    }
}

impl Rnn {
    pub fn is_hierarchical(&self) -> bool {
        self.pooling == Pooling::HierarchicalAttention
    }

    /// The name of each direction, and whether it reads from the end.
    pub fn directions(&self) -> &'static [(&'static str, bool)] {
        &[("forward", false), ("backward", true)][..1 + usize::from(self.bidirectional)]
    }
}

impl Trainable for Architecture {
    fn train(
        &self,
        job: &Job,
        device: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError> {
        let training = Training {
            architecture: self,
            job,
            device,
            observer,
        };
        device.run(training).unwrap_or(Err(TrainError::Misfit(
            "this build has no support for its device",
        )))
    }

    fn load(&self, mut checkpoint: Checkpoint) -> Result<Box<dyn Predictor>, BadArrays> {
        let vocabulary = Vocabulary::new(checkpoint.vocabulary);
        let network = Network::new(self.clone(), vocabulary.size(), checkpoint.classes.len());
        let weights = network.load(&mut checkpoint.arrays, "", &Default::default())?;
        Ok(Box::new(Loaded {
            vocabulary,
            network,
            weights,
        }))
    }
}

struct Training<'a> {
    architecture: &'a Architecture,
    job: &'a Job<'a>,
    device: Device,
    observer: &'a mut dyn Observer,
}

impl OnDevice for Training<'_> {
    type Output = Result<Trained, TrainError>;

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output {
        learning::train::<L>(
            self.architecture,
            self.job,
            device,
            self.device.kind(),
            self.observer,
        )
    }
}

struct Loaded {
    vocabulary: Vocabulary,
    network: Network,
    weights: Weights<Flex>,
}

impl Predictor for Loaded {
    fn predict(&self, texts: &[String], explain: bool) -> Labelled {
        let max_length = self.network.settings.max_length;
        let documents: Vec<Document> = texts
            .iter()
            .map(|text| self.vocabulary.encode(text, max_length))
            .collect();
        self.network
            .predict::<Cpu>(&self.weights, &documents, explain)
    }

    fn has_attention(&self) -> bool {
        self.network
            .rnn()
            .is_some_and(|rnn| rnn.pooling.is_attention())
    }

    fn prefer_speed(&mut self) {
        self.network.prediction_precision = Precision::Mixed;
    }
}

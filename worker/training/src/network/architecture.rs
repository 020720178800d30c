//! Which network a model's settings describe, and how it is trained and loaded.

use burn::backend::Flex;
use tenfold_common::models::Spec;
use tenfold_common::models::network::{NetworkSettings, Precision};
use tenfold_common::models::recurrent::{Pooling, Recurrent};
use tenfold_encoder::tensors::Tensor;

use super::inputs::{WordStates, WordVectors};
use super::{EMBEDDING, Network, Weights, learning};
use crate::arrays::{self, BadArrays};
use crate::checkpoint::Checkpoint;
use crate::corpus::Corpus;
use crate::corpus::{Document, Vocabulary};
use crate::data::TrainingData;
use crate::device::{Device, OnDevice};
use crate::family::{Input, Labelled, Predictor, Pretrained, Trainable};
use crate::features::Scaling;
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
                settings: for_training(&cnn.network),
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
            settings: for_training(&recurrent.network),
        }
    }
}

/// `int8` is the frozen encoder's concern, and with one there are no word vectors.
fn for_training(settings: &NetworkSettings) -> NetworkSettings {
    let mut settings = settings.clone();
    if settings.precision == Precision::Int8 {
        settings.precision = Precision::Mixed;
    }
    settings.vectors.take_if(|_| settings.pretrained.is_set());
    settings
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
    fn tokenising_seconds(&self, data: &TrainingData) -> f64 {
        data.seconds_of::<Corpus>()
    }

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
        device.run(training)?
    }

    fn load(
        &self,
        mut checkpoint: Checkpoint,
        _: Option<&Pretrained>,
    ) -> Result<Box<dyn Predictor>, BadArrays> {
        let width = self.settings.input_width();
        let link = checkpoint.link()?;
        let classes = checkpoint.width();
        let tensors = &mut checkpoint.tensors;
        let words = if self.settings.features().is_some() {
            Words::States(Scaling::load(tensors, width)?)
        } else {
            let vocabulary = Vocabulary::new(checkpoint.vocabulary);
            let table = tensors.real(EMBEDDING, &[vocabulary.size(), width])?;
            tensors.named.remove(EMBEDDING);
            Words::Embedding(vocabulary, table)
        };
        let mut network = Network::new(self.clone(), 0, classes);
        network.link = link;
        let weights = network.load(&mut arrays::from_tensors(tensors)?, &Default::default())?;
        Ok(Box::new(Loaded {
            words,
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

enum Words {
    Embedding(Vocabulary, Tensor),
    States(Scaling),
}

struct Loaded {
    words: Words,
    network: Network,
    weights: Weights<Flex>,
}

impl Predictor for Loaded {
    fn predict(&self, input: Input, explain: bool) -> Labelled {
        let predict = |documents: Vec<Document>, vectors: &dyn WordVectors| {
            self.network
                .predict::<Cpu>(&self.weights, &documents, Some(vectors), explain)
        };
        let texts = input.texts.iter();
        match &self.words {
            Words::Embedding(vocabulary, table) => {
                let max_length = self.network.settings.max_length;
                predict(
                    texts
                        .map(|text| vocabulary.encode(text, max_length))
                        .collect(),
                    table,
                )
            }
            Words::States(scaling) => {
                let states = WordStates::new(input.features(), scaling.clone());
                let documents = (0..)
                    .zip(texts)
                    .map(|(number, text)| states.document(number, text));
                predict(documents.collect(), &states)
            }
        }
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

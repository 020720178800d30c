//! A trained model at rest, and the same model ready to label texts.

use serde::{Deserialize, Serialize};
use tenfold_common::settings::{Kind, Precision, Settings};
use tenfold_common::task::Attention;

use crate::arrays::{self, Arrays, BadArrays};
use crate::corpus::{Document, Vocabulary};
use crate::nbsvm::Nbsvm;
use crate::network::{Network, Weights};
use crate::ops::Cpu;

/// Stored as one safetensors file, with everything but the arrays as JSON in its metadata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub settings: Settings,
    pub classes: Vec<String>,
    /// Word n of the embedding or the features is `vocabulary[n - 1]`; 0 is any other word.
    pub vocabulary: Vec<String>,
    #[serde(skip)]
    pub arrays: Arrays,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        arrays::encode(self, &self.arrays)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadArrays> {
        Ok(Self { arrays: arrays::decode(bytes)?, ..arrays::decode_header(bytes)? })
    }
}

/// What a model says of some texts.
#[derive(Debug, Default)]
pub struct Labelled {
    /// `[texts, classes]`
    pub probabilities: Vec<f32>,
    /// One for each text, if asked for and if the model has attention.
    pub attention: Vec<Attention>,
}

/// A checkpoint loaded on the CPU, whichever device trained it.
pub struct Predictor {
    vocabulary: Vocabulary,
    model: Model,
}

enum Model {
    Nbsvm(Nbsvm),
    Network(Box<Network>, Weights<burn::backend::Flex>),
}

impl Predictor {
    pub fn new(checkpoint: Checkpoint) -> Result<Self, BadArrays> {
        let Checkpoint { settings, classes, vocabulary, mut arrays } = checkpoint;
        let vocabulary = Vocabulary::new(vocabulary);
        let model = if settings.kind == Kind::Nbsvm {
            Model::Nbsvm(Nbsvm::load(&mut arrays, vocabulary.size(), classes.len())?)
        } else {
            let network = Network::new(settings, vocabulary.size(), classes.len());
            let weights = network.load(&mut arrays, "", &Default::default())?;
            Model::Network(Box::new(network), weights)
        };
        Ok(Self { vocabulary, model })
    }

    pub fn set_precision(&mut self, precision: Precision) {
        if let Model::Network(network, _) = &mut self.model {
            network.prediction_precision = precision;
        }
    }

    /// The texts must be normalised.
    pub fn predict(&self, texts: &[String], explain: bool) -> Labelled {
        let encode =
            |max_length| texts.iter().map(|text| self.vocabulary.encode(text, max_length)).collect::<Vec<Document>>();
        match &self.model {
            Model::Nbsvm(model) => {
                Labelled { probabilities: model.predict(&encode(usize::MAX)), attention: Vec::new() }
            }
            Model::Network(network, weights) => {
                network.predict::<Cpu>(weights, &encode(network.settings.max_length), explain)
            }
        }
    }
}

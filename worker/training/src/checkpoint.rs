//! A trained model at rest.

use serde::{Deserialize, Serialize};
use tenfold_common::models::Settings;
use tenfold_encoder::tensors::Tensors;

use crate::arrays::{self, BadArrays};
use crate::family::{Predictor, Pretrained, trainable};

/// Stored as one safetensors file, with everything but the tensors as JSON in its metadata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub settings: Settings,
    pub classes: Vec<String>,
    /// Word n of the embedding or the features is `vocabulary[n - 1]`; 0 is any other word. A
    /// family with no word list of its own leaves it empty.
    pub vocabulary: Vec<String>,
    #[serde(skip)]
    pub tensors: Tensors,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        arrays::encode(self, &self.tensors)
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Self, BadArrays> {
        let (checkpoint, tensors) = arrays::decode(bytes)?;
        Ok(Self {
            tensors,
            ..checkpoint
        })
    }

    pub fn load(self, encoder: Option<&Pretrained>) -> Result<Box<dyn Predictor>, BadArrays> {
        let family = trainable(self.settings.spec()).ok_or_else(|| BadArrays::misfit("kind"))?;
        family.load(self, encoder)
    }
}

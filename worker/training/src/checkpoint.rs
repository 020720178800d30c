//! A trained model at rest.

use serde::{Deserialize, Serialize};
use tenfold_common::models::Settings;

use crate::arrays::{self, Arrays, BadArrays};
use crate::family::{Predictor, trainable};

/// Stored as one safetensors file, with everything but the arrays as JSON in its metadata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub settings: Settings,
    pub classes: Vec<String>,
    /// Word n of the embedding or the features is `vocabulary[n - 1]`; 0 is any other word. A
    /// family with no word list of its own leaves it empty.
    pub vocabulary: Vec<String>,
    #[serde(skip)]
    pub arrays: Arrays,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        arrays::encode(self, &self.arrays)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadArrays> {
        Ok(Self {
            arrays: arrays::decode(bytes)?,
            ..arrays::decode_header(bytes)?
        })
    }

    pub fn load(self) -> Result<Box<dyn Predictor>, BadArrays> {
        let family =
            trainable(self.settings.spec()).ok_or_else(|| BadArrays::Misfit("kind".into()))?;
        family.load(self)
    }
}

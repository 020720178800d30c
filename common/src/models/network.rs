//! The settings that the CNN and the recurrent networks share: their embedding, and how they are
//! trained.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::pretrained::Pretrained;
use super::{ClassWeights, DataSize, Refit, Table, median};
use crate::allowed::{or_false, path_or_false};
use crate::features::{Encoding, FeatureKind};
use crate::hash::Hash;
use crate::resources::{GPU_SLACK, Resources, in_steps};
use crate::task::Outcome;

/// Unless `epochs` is set, training may go on until it has seen this many rows, within the bounds
/// below. A small dataset needs more epochs than a large one to take the same number of steps.
const ROWS_TO_SEE: usize = 200_000;
const MIN_DEFAULT_EPOCHS: usize = 20;
const MAX_DEFAULT_EPOCHS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    /// Training may round the factors of matrix products, and what it keeps for the backward pass,
    /// to bfloat16.
    Mixed,
    /// Single precision throughout.
    F32,
    /// A frozen encoder multiplies 8-bit integers. What trains is as with `mixed`.
    Int8,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkSettings {
    /// The width of a word's vector.
    #[schemars(range(min = 1, max = 4096))]
    pub embedding: usize,
    /// A file of pretrained word vectors.
    #[schemars(schema_with = "path_or_false")]
    pub vectors: Option<Hash>,
    /// Whether pretrained vectors go on learning.
    pub tune_vectors: bool,
    /// Pretrained vectors or states are scaled to this root-mean-square length. 0 leaves them as they are.
    #[schemars(range(min = 0.0, max = 1000.0))]
    pub vector_length: f64,
    #[serde(flatten)]
    pub pretrained: Pretrained,
    /// On pooled vectors and between layers.
    #[schemars(range(min = 0.0, max = 0.99))]
    pub dropout: f64,
    /// On word vectors.
    #[schemars(range(min = 0.0, max = 0.99))]
    pub input_dropout: f64,
    /// The share of a batch's distinct words that read as zeros.
    #[schemars(range(min = 0.0, max = 0.99))]
    pub word_dropout: f64,
    /// Rows in a batch. Unless set, it follows the number of training rows.
    #[schemars(schema_with = "batch_schema")]
    pub batch: Option<usize>,
    #[schemars(range(min = 1e-12, max = f64::from(f32::MAX)))]
    pub learning_rate: f64,
    /// The largest norm of the gradient. 0 turns clipping off.
    #[schemars(range(min = 0.0, max = 1e6))]
    pub clip: f64,
    /// Whether each epoch is judged and kept as the mean of several samples of its weights.
    pub averaging: bool,
    /// The most epochs to train.
    #[schemars(range(min = 1, max = 10_000))]
    pub epochs: u32,
    /// Training stops after this many epochs without progress on the validation rows.
    #[schemars(range(min = 1, max = 10_000))]
    pub patience: u32,
    /// How many of the most frequent training words get a vector of their own.
    #[schemars(range(min = 1, max = 5_000_000))]
    pub vocabulary: usize,
    /// How many tokens are read from the start of a text.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_length: usize,
    pub precision: Precision,
    pub class_weights: ClassWeights,
}

fn batch_schema(_: &mut SchemaGenerator) -> Schema {
    or_false(json_schema!({"type": "integer", "minimum": 1, "maximum": 65_536}))
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            embedding: 300,
            vectors: None,
            tune_vectors: true,
            vector_length: 8.0,
            pretrained: Pretrained::default(),
            dropout: 0.5,
            input_dropout: 0.0,
            word_dropout: 0.0,
            batch: None,
            learning_rate: 0.001,
            clip: 1.0,
            averaging: true,
            epochs: 20,
            patience: 3,
            vocabulary: 20_000,
            max_length: 400,
            precision: Precision::Mixed,
            class_weights: ClassWeights::None,
        }
    }
}

impl NetworkSettings {
    /// Unless set, the largest power of two from 16 to 256 that gives an epoch at least 32 steps.
    pub fn batch_for(&self, training_rows: usize) -> usize {
        self.batch
            .unwrap_or_else(|| 1 << (training_rows / 32).clamp(16, 256).ilog2())
    }

    pub(super) fn cost(&self, data: &DataSize, cost_per_token: f64) -> f64 {
        const USUAL_EPOCHS: u32 = 8;
        const OVERHEAD_PER_TOKEN: f64 = 2e4;
        let tokens = data.tokens.min(data.rows * self.max_length) as f64;
        tokens * (cost_per_token + OVERHEAD_PER_TOKEN) * f64::from(self.epochs.min(USUAL_EPOCHS))
    }

    /// `layer_weights` are all but its embedding, and training keeps `token_bytes` for each token of
    /// a batch.
    pub(super) fn resources(
        &self,
        data: &DataSize,
        layer_weights: usize,
        token_bytes: usize,
    ) -> Resources {
        /// A weight, its moments, the best and the mean of it, and a snapshot of those.
        const COPIES: f64 = 11.0;
        /// Batches for prediction hold this many, and keep less of each.
        const FEWEST_TOKENS: usize = 8192;
        let tokens_per_text = (data.tokens / data.rows.max(1)).min(self.max_length);
        let tokens =
            (self.batch_for(data.rows).min(data.rows) * tokens_per_text).max(FEWEST_TOKENS);
        let batch = tokens as f64 * (token_bytes + 12 * self.input_width()) as f64;
        let weights = COPIES * self.checkpoint_bytes(data, layer_weights);
        Resources {
            gpu_memory: in_steps(GPU_SLACK * (weights + batch)),
            ..Resources::roughly(weights + batch, data.text_bytes)
        }
    }

    pub(super) fn checkpoint_bytes(&self, data: &DataSize, layer_weights: usize) -> f64 {
        let words = if self.pretrained.is_set() {
            0.0
        } else {
            data.words().min(self.vocabulary as f64)
        };
        4.0 * (words * self.embedding as f64 + layer_weights as f64)
    }

    pub(super) fn conflict(key: &str) -> Option<&'static str> {
        (key == "tune")
            .then_some("a network reads a frozen encoder; only kind = \"encoder\" can tune one")
    }

    pub(super) fn unused(&self, key: &str) -> Option<&'static str> {
        let has_encoder = self.pretrained.is_set();
        match key {
            "embedding" | "vocabulary" | "vectors" | "tune_vectors" if has_encoder => {
                Some("networks without `pretrained`")
            }
            "tune_vectors" | "vector_length" if self.vectors.is_none() && !has_encoder => {
                Some("networks with `vectors`")
            }
            _ => self.pretrained.unused(key),
        }
    }

    pub fn features(&self) -> Option<(Encoding, FeatureKind)> {
        let encoding = self.pretrained.encoding(self.max_length, self.precision)?;
        Some((encoding, FeatureKind::Words))
    }

    /// The width of what it reads of a word.
    pub fn input_width(&self) -> usize {
        self.pretrained
            .resolved
            .as_ref()
            .map_or(self.embedding, |found| found.width)
    }

    pub(super) fn inputs(&self) -> Vec<Hash> {
        Vec::from_iter(self.vectors.filter(|_| !self.pretrained.is_set()))
    }

    /// Without validation rows nothing stops training early, so the cap stays low.
    pub(super) fn recommended(training_rows: usize, has_validation: bool) -> Table {
        let epochs = if has_validation {
            ROWS_TO_SEE / training_rows.max(1)
        } else {
            0
        };
        Table::from_iter([(
            "epochs".into(),
            epochs.clamp(MIN_DEFAULT_EPOCHS, MAX_DEFAULT_EPOCHS).into(),
        )])
    }

    pub(super) fn refit(&self, folds: &[Outcome]) -> Refit {
        let best_epoch =
            median(folds.iter().map(|fold| fold.best_epoch.into())).unwrap_or(1.0) as u32;
        let changes =
            Table::from_iter([("epochs".into(), best_epoch.clamp(1, self.epochs).into())]);
        Refit {
            changes,
            has_validation: false,
        }
    }
}

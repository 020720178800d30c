//! A frozen encoder's features: making a shard's blobs, and reading them in a fold.

use std::time::Instant;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tenfold_common::features::{FeatureKind, text_key};
use tenfold_encoder::features::{TextRows, extend_with_halves};
use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};
use tenfold_encoder::{Encoder, EncoderError, f16};

use crate::job::{Job, TrainError};

const KEYS: &str = "keys";
const KEY_BYTES: usize = 32;

/// The blobs of a feature task.
pub struct EncodedShard {
    pub pooled: Vec<u8>,
    pub words: Option<Vec<u8>>,
}

/// The header of a feature task's blobs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct EncodingCost {
    pub encoder_bytes: u64,
    /// For one text.
    pub seconds: f64,
}

impl EncodingCost {
    /// That of the job's median shard, since a trainer's first also converts the weights.
    pub fn of_features(job: &Job) -> Result<Option<Self>, TrainError> {
        let mut costs: Vec<Self> = Vec::new();
        for &blob in job.task.features.iter() {
            costs.extend(
                serde_json::from_str::<Self>(&Tensors::open(&job.path_of(blob))?.header).ok(),
            );
        }
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(costs.get(costs.len().saturating_sub(1) / 2).copied())
    }
}

/// `advanced` is called after each batch.
pub fn encode_shard(
    encoder: &Encoder,
    texts: &[String],
    kind: FeatureKind,
    advanced: impl FnMut(),
) -> Result<EncodedShard, EncoderError> {
    let started = Instant::now();
    let features = encoder.encode(texts, kind, advanced)?;
    let cost = EncodingCost {
        encoder_bytes: encoder.weight_bytes(),
        seconds: started.elapsed().as_secs_f64() / texts.len().max(1) as f64,
    };
    let keys = texts.iter().flat_map(|text| text_key(text)).collect();
    let keys = Tensor::new::<u8>(&[texts.len(), KEY_BYTES], keys);
    let blob = |rows: TextRows| {
        let mut tensors = rows.to_tensors();
        tensors.insert(KEYS, keys.clone());
        tensors.header = serde_json::json!(cost).to_string();
        tensors.encode()
    };
    Ok(EncodedShard {
        pooled: blob(features.pooled),
        words: features.words.map(blob),
    })
}

/// One kind of feature for each of some texts.
pub struct Features {
    shards: Vec<TextRows>,
    /// For each text, its shard and its place there.
    places: Vec<(u32, u32)>,
}

impl Features {
    /// Of every row of the job's dataset, mapped from the blobs of its feature tasks.
    pub(crate) fn open(job: &Job) -> Result<Self, TrainError> {
        let (encoding, kind) = (job.task.settings.family().features())
            .ok_or(TrainError::Misfit("its encoder was not resolved"))?;
        let mut shards = Vec::new();
        let mut by_key = HashMap::default();
        for (shard, &blob) in (0..).zip(job.task.features.iter()) {
            let tensors = Tensors::open(&job.path_of(blob))?;
            let rows = TextRows::from_tensors(&tensors, &encoding, kind)?;
            let keys = tensors.exact::<u8>(KEYS, &[rows.texts(), KEY_BYTES])?;
            let keys = keys.values::<u8>().as_chunks::<KEY_BYTES>().0;
            by_key.extend(
                keys.iter()
                    .zip(0..)
                    .map(|(&key, place)| (key, (shard, place))),
            );
            shards.push(rows);
        }
        let rows = job.data.dataset.rows.iter();
        let places = rows.map(|row| by_key.get(&text_key(&row.text)).copied());
        let places: Option<Vec<_>> = places.collect();
        let places = places.ok_or(TrainError::Misfit("its features lack some of its texts"))?;
        Ok(Self { shards, places })
    }

    /// Of texts that have no feature task.
    pub fn encode(
        encoder: &Encoder,
        kind: FeatureKind,
        texts: &[String],
    ) -> Result<Self, EncoderError> {
        let features = encoder.encode(texts, kind, || ())?;
        Ok(Self {
            shards: vec![features.words.unwrap_or(features.pooled)],
            places: (0..texts.len() as u32).map(|place| (0, place)).collect(),
        })
    }

    pub(crate) fn texts(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn width(&self) -> usize {
        self.shards[0].width()
    }

    /// One row, or one for each word.
    pub(crate) fn of(&self, text: u32) -> &[f16] {
        let (shard, place) = self.locate(text);
        shard.of(place)
    }

    /// A text's shard, and its place there.
    pub(crate) fn locate(&self, text: u32) -> (&TextRows, usize) {
        let (shard, place) = self.places[text as usize];
        (&self.shards[shard as usize], place as usize)
    }
}

/// Shifts and scales each column of the features. It is fitted within a fold, on its training rows.
#[derive(Clone)]
pub(crate) struct Scaling {
    pub means: Vec<f32>,
    pub factors: Vec<f32>,
}

impl Scaling {
    const MEANS: &str = "features.mean";
    const FACTORS: &str = "features.factor";

    /// Gives each column a mean of 0 and a standard deviation of 1.
    pub fn standardising(features: &Features, texts: &[u32]) -> Self {
        let width = features.width();
        let mut sums = vec![0.0_f64; width];
        let mut squares = vec![0.0_f64; width];
        let mut count = 0.0_f64;
        let mut values = Vec::new();
        for &text in texts {
            values.clear();
            extend_with_halves(&mut values, features.of(text));
            for row in values.chunks_exact(width) {
                for ((sum, square), &value) in sums.iter_mut().zip(&mut squares).zip(row) {
                    *sum += f64::from(value);
                    *square += f64::from(value).powi(2);
                }
                count += 1.0;
            }
        }
        let factor = |(sum, square): (&f64, &f64)| {
            let variance = square / count - (sum / count).powi(2);
            // A column that does not vary says nothing.
            if variance > 1e-10 {
                variance.sqrt().recip() as f32
            } else {
                0.0
            }
        };
        Self {
            means: sums.iter().map(|sum| (sum / count) as f32).collect(),
            factors: sums.iter().zip(&squares).map(factor).collect(),
        }
    }

    /// Appends one row, scaled.
    pub fn extend(&self, out: &mut Vec<f32>, row: &[f16]) {
        let start = out.len();
        extend_with_halves(out, row);
        crate::ops::shift_and_scale(&mut out[start..], &self.means, &self.factors);
    }

    pub fn save(&self, tensors: &mut Tensors) {
        let shape = [1, self.means.len()];
        tensors.insert(Self::MEANS, Tensor::new(&shape, self.means.clone()));
        tensors.insert(Self::FACTORS, Tensor::new(&shape, self.factors.clone()));
    }

    pub fn load(tensors: &Tensors, width: usize) -> Result<Self, TensorsError> {
        Ok(Self {
            means: tensors.real(Self::MEANS, &[1, width])?.to_f32(),
            factors: tensors.real(Self::FACTORS, &[1, width])?.to_f32(),
        })
    }
}

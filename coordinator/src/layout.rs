//! What planning needs to know of a study's data, worked out once when the study is submitted.

use serde::{Deserialize, Serialize};
use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::{FoldError, Role, Split, folds};
use tenfold_common::hash::Hash;
use tenfold_common::settings::{Kind, Pooling, Settings};
use tenfold_common::study::Protocol;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub rows: usize,
    pub classes: usize,
    pub text_bytes: usize,
    pub fixed_test: bool,
    /// By repeat, and then by fold.
    pub folds: Vec<FoldLayout>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FoldLayout {
    pub repeat: u32,
    pub fold: u32,
    pub split: Hash,
    pub test_rows: usize,
}

impl FoldLayout {
    /// Also returns the split's blob.
    pub fn new(repeat: u32, fold: u32, split: &Split) -> (Self, Vec<u8>) {
        let blob = split.encode();
        (Self { repeat, fold, split: Hash::of(&blob), test_rows: split.count(Role::Test) }, blob)
    }
}

impl Layout {
    /// Also returns the blob of each split.
    pub fn new(dataset: &Dataset, protocol: &Protocol) -> Result<(Self, Vec<Vec<u8>>), FoldError> {
        let (folds, splits) = folds(dataset, protocol.cv, protocol.seed)?
            .into_iter()
            .map(|f| FoldLayout::new(f.repeat, f.fold, &f.split))
            .unzip();
        let text_bytes = dataset.rows.iter().map(|row| row.text.len()).sum();
        Ok((
            Self {
                rows: dataset.rows.len(),
                classes: dataset.classes.len(),
                text_bytes,
                fixed_test: dataset.test_from.is_some(),
                folds,
            },
            splits,
        ))
    }

    /// Multiply-adds, roughly. It only orders tasks and scales the estimate of the time left.
    pub fn cost(&self, settings: &Settings) -> u64 {
        const BYTES_PER_TOKEN: f64 = 5.0;
        const USUAL_EPOCHS: u32 = 8;
        let tokens = self.text_bytes as f64 / BYTES_PER_TOKEN;
        let (hidden, embedding) = (settings.hidden as f64, settings.embedding as f64);
        let gates = match settings.kind {
            Kind::Nbsvm => return (tokens * 5e3 * self.classes as f64) as u64,
            Kind::Command => return (tokens * 1e5) as u64,
            Kind::Cnn => 0.0,
            Kind::Gru => 3.0,
            Kind::Lstm => 4.0,
            Kind::Mlstm => 5.0,
        };
        let directions = 1.0 + f64::from(settings.bidirectional);
        let inputs = embedding / 3.0 + hidden * (1.0 + (settings.layers - 1) as f64 * (1.0 + directions));
        let pooling = if settings.pooling == Pooling::Last { 1.0 } else { 1.1 };
        let per_token = if gates > 0.0 {
            directions * gates * hidden * inputs * pooling
        } else {
            settings.filters as f64 * embedding * 4.0
        };
        let tokens = tokens.min((self.rows * settings.max_length) as f64);
        (tokens * (per_token + 2e4) * f64::from(settings.epochs.min(USUAL_EPOCHS))) as u64
    }
}

//! Word vectors that are no weights of the network: a stored embedding, or an encoder's states.

use tenfold_common::text;
use tenfold_encoder::tensors::Tensor;

use crate::corpus::{Document, Token};
use crate::features::{Features, Scaling};

pub trait WordVectors {
    /// `[words, width]`
    fn gather(&self, words: &[u32]) -> Vec<f32>;
}

/// An embedding table in a mapped file, of which only the rows in use are ever read.
impl WordVectors for Tensor {
    fn gather(&self, words: &[u32]) -> Vec<f32> {
        let width = self.shape()[1];
        let mut vectors = vec![0.0; words.len() * width];
        for (&word, vector) in words.iter().zip(vectors.chunks_exact_mut(width)) {
            self.read(word as usize * width, vector);
        }
        vectors
    }
}

/// An encoder's states for the words of some texts. A state depends on the word's context, so every
/// word of every text has a number of its own.
pub struct WordStates<'a> {
    features: &'a Features,
    pub(super) scaling: Scaling,
    /// The number of each text's first word, and then that of all the words.
    starts: Vec<u32>,
}

impl<'a> WordStates<'a> {
    /// Standardises the states of the `training` rows, and then gives them the root-mean-square
    /// `length`. With a length of 0 they stay as they are.
    pub(super) fn fit(features: &'a Features, training: &[u32], length: f64) -> Self {
        let mut scaling = Scaling::standardising(features, training);
        for factor in &mut scaling.factors {
            *factor *= (length / (features.width() as f64).sqrt()) as f32;
        }
        if length == 0.0 {
            scaling.means.fill(0.0);
            scaling.factors.fill(1.0);
        }
        Self::new(features, scaling)
    }

    pub(super) fn new(features: &'a Features, scaling: Scaling) -> Self {
        let mut starts = vec![0];
        for text in 0..features.texts() {
            let words = features.of(text as u32).len() / features.width();
            starts.push(starts[text] + words as u32);
        }
        Self {
            features,
            scaling,
            starts,
        }
    }

    /// The words that the encoder read of the text with this number.
    pub(super) fn document(&self, number: u32, normalised: &str) -> Document {
        let words = self.starts[number as usize]..self.starts[number as usize + 1];
        let mut tokens = text::tokens(normalised);
        let token = |word| {
            Token::new(
                word,
                tokens.next().is_none_or(|token| token.starts_sentence),
            )
        };
        words.map(token).collect()
    }
}

impl WordVectors for WordStates<'_> {
    fn gather(&self, words: &[u32]) -> Vec<f32> {
        let width = self.features.width();
        let mut vectors = Vec::with_capacity(words.len() * width);
        for &word in words {
            let text = self.starts.partition_point(|&start| start <= word) - 1;
            let place = (word - self.starts[text]) as usize;
            self.scaling.extend(
                &mut vectors,
                &self.features.of(text as u32)[place * width..][..width],
            );
        }
        vectors
    }
}

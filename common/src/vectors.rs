//! Pretrained word vectors, cut down to the words of one dataset.

use serde::{Deserialize, Serialize};

use crate::blob::Blob;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Vectors {
    pub width: usize,
    /// Tokens, sorted.
    pub words: Vec<String>,
    /// `[words, width]`
    pub values: Vec<f32>,
}

impl Vectors {
    pub fn get(&self, word: &str) -> Option<&[f32]> {
        let at = self
            .words
            .binary_search_by(|found| found.as_str().cmp(word))
            .ok()?;
        Some(&self.values[at * self.width..][..self.width])
    }
}

impl Blob for Vectors {
    const TAG: &'static str = "tenfold vectors 1";

    fn check(&self) -> Result<(), &'static str> {
        let whole = self.words.len().checked_mul(self.width) == Some(self.values.len());
        if whole && self.words.is_sorted() {
            Ok(())
        } else {
            Err("its words and values do not match")
        }
    }
}

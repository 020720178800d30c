//! Numbers the unigrams and bigrams of a set of documents.

use foldhash::HashMap;

use crate::corpus::{Document, Token};

/// Feature 0 is in every document and serves as the bias. A word's feature is its number, and bigrams follow.
pub struct Features {
    words: usize,
    bigrams: HashMap<[u32; 2], u32>,
}

impl Features {
    /// Also returns each document's features.
    pub fn learn(documents: &[Document], words: usize) -> (Self, Vec<Vec<u32>>) {
        let mut bigrams = HashMap::default();
        let mut number = |pair| {
            let next = (words + bigrams.len()) as u32;
            Some(*bigrams.entry(pair).or_insert(next))
        };
        let rows = documents.iter().map(|document| distinct(document, &mut number)).collect();
        (Self { words, bigrams }, rows)
    }

    pub fn count(&self) -> usize {
        self.words + self.bigrams.len()
    }

    pub fn of(&self, document: &[Token]) -> Vec<u32> {
        distinct(document, |pair| self.bigrams.get(&pair).copied())
    }

    /// The two word numbers of each bigram, in the order of their features. Single precision holds them exactly up
    /// to 16 million words.
    pub fn bigrams(&self) -> Vec<f32> {
        let mut pairs = vec![[0.0; 2]; self.bigrams.len()];
        for (pair, &feature) in &self.bigrams {
            pairs[feature as usize - self.words] = pair.map(|word| word as f32);
        }
        pairs.into_flattened()
    }

    pub fn from_bigrams(pairs: &[f32], words: usize) -> Self {
        let pairs = pairs.as_chunks::<2>().0.iter().map(|pair| pair.map(|word| word as u32));
        Self { words, bigrams: pairs.zip(words as u32..).collect() }
    }
}

/// The unknown word's number is the bias's, so it adds nothing.
fn distinct(document: &[Token], bigram: impl FnMut([u32; 2]) -> Option<u32>) -> Vec<u32> {
    let pairs = document.windows(2).map(|pair| [pair[0].word(), pair[1].word()]);
    let mut features = Vec::with_capacity(2 * document.len());
    features.extend([0].into_iter().chain(document.iter().map(|token| token.word())).chain(pairs.filter_map(bigram)));
    features.sort_unstable();
    features.dedup();
    features
}

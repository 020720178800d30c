//! Numbers the unigrams and bigrams that a model knows. Feature 0 is in every document and serves
//! as the bias. A word's feature is its number in the vocabulary, and bigrams follow.

use foldhash::HashMap;

use super::ngrams::Ngrams;
use crate::corpus::Token;

/// A training row's features.
pub struct Row {
    /// Starting with the bias.
    pub shared: Vec<u32>,
    /// The number of its bigrams that no other row holds. Most bigrams are such, and the solver
    /// need not visit them. Their features follow all the shared ones, row after row.
    pub lone: usize,
}

/// The features of one fold, drawn from its corpus's n-grams.
pub struct Learned<'a> {
    ngrams: &'a Ngrams,
    /// For each of the corpus's n-grams; 0 where no training row holds it.
    features: Vec<u32>,
    pub rows: Vec<Row>,
    pub shared: usize,
    pub count: usize,
    /// The two word numbers of each bigram, in the order of their features. Single precision holds
    /// them exactly up to 16 million words.
    pub bigrams: Vec<[f32; 2]>,
}

impl<'a> Learned<'a> {
    /// `numbers` gives each of the corpus's words its number among `words`, which has all those of
    /// `rows`.
    pub fn new(ngrams: &'a Ngrams, rows: &[u32], numbers: Vec<u32>, words: usize) -> Self {
        let documents = || rows.iter().map(|&row| &ngrams.documents[row as usize]);
        // Every word counts as a shared feature, even if only one row has it.
        let mut holders = vec![2_u8; ngrams.words];
        holders.resize(ngrams.words + ngrams.bigrams.len(), 0);
        for &ngram in documents().flatten() {
            holders[ngram as usize] = holders[ngram as usize].saturating_add(1);
        }
        let held_by = |least| {
            holders[ngrams.words..]
                .iter()
                .filter(|&&holders| holders >= least)
                .count()
        };
        let shared = words + held_by(2);
        let count = words + held_by(1);
        let mut features = numbers;
        let mut bigrams = vec![[0.0; 2]; count - words];
        let mut next = [words, shared];
        features.resize(holders.len(), 0);
        let mut learn = |document: &[u32]| {
            let mut row = Row {
                shared: Vec::with_capacity(1 + document.len()),
                lone: 0,
            };
            row.shared.push(0);
            for ngram in document.iter().map(|&ngram| ngram as usize) {
                if features[ngram] == 0 {
                    let feature = &mut next[usize::from(holders[ngram] == 1)];
                    bigrams[*feature - words] = ngrams.bigrams[ngram - ngrams.words]
                        .map(|word| features[word as usize] as f32);
                    features[ngram] = *feature as u32;
                    *feature += 1;
                }
                if holders[ngram] == 1 {
                    row.lone += 1
                } else {
                    row.shared.push(features[ngram])
                }
            }
            row
        };
        Self {
            rows: documents().map(|document| learn(document)).collect(),
            ngrams,
            features,
            shared,
            count,
            bigrams,
        }
    }

    /// The known features of any row of the corpus, as [`Features::of`] would find them in its
    /// text.
    pub fn of(&self, row: u32) -> Vec<u32> {
        distinct(
            self.ngrams.documents[row as usize]
                .iter()
                .map(|&ngram| self.features[ngram as usize]),
        )
    }
}

/// The features of a stored model, to be found in new texts.
pub struct Features {
    words: usize,
    bigrams: HashMap<[u32; 2], u32>,
}

impl Features {
    pub fn from_bigrams(pairs: &[f32], words: usize) -> Self {
        let pairs = pairs
            .as_chunks::<2>()
            .0
            .iter()
            .map(|pair| pair.map(|word| word as u32));
        Self {
            words,
            bigrams: pairs.zip(words as u32..).collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.words + self.bigrams.len()
    }

    pub fn of(&self, document: &[Token]) -> Vec<u32> {
        let bigrams = document
            .windows(2)
            .filter_map(|pair| self.bigrams.get(&[pair[0].word(), pair[1].word()]));
        distinct(
            document
                .iter()
                .map(|token| token.word())
                .chain(bigrams.copied()),
        )
    }
}

/// With the bias. What is unknown has the bias's number, so it adds nothing.
fn distinct(features: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut features: Vec<u32> = features.chain([0]).collect();
    features.sort_unstable();
    features.dedup();
    features
}

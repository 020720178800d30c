//! Which unigrams and bigrams each document of a corpus holds. Finding them costs more than a fold
//! of nbsvm does, so all folds share them.

use foldhash::HashMap;

use crate::corpus::{Corpus, Document};
use crate::data::{Derived, TrainingData};

/// A word keeps its number in the corpus, and the bigrams follow the words.
pub struct Ngrams {
    pub words: usize,
    pub bigrams: Vec<[u32; 2]>,
    /// Each document's distinct n-grams, in the order of its own text: no other document has a say
    /// in it.
    pub documents: Vec<Box<[u32]>>,
}

impl Derived for Ngrams {
    fn derive(data: &TrainingData) -> Self {
        let corpus = data.derived::<Corpus>();
        let words = corpus.word_count();
        let mut numbers = HashMap::default();
        let mut bigrams = Vec::new();
        let mut is_held = vec![false; words];
        let mut held = Vec::new();
        let distinct = |document: &Document| {
            held.clear();
            held.extend(document.iter().map(|token| token.word()));
            for pair in document
                .windows(2)
                .map(|pair| [pair[0].word(), pair[1].word()])
            {
                held.push(*numbers.entry(pair).or_insert_with(|| {
                    bigrams.push(pair);
                    (words + bigrams.len() - 1) as u32
                }));
            }
            is_held.resize(words + bigrams.len(), false);
            held.retain(|&ngram| !std::mem::replace(&mut is_held[ngram as usize], true));
            for &ngram in held.iter() {
                is_held[ngram as usize] = false;
            }
            held[..].into()
        };
        Self {
            documents: corpus.documents().iter().map(distinct).collect(),
            words,
            bigrams,
        }
    }
}

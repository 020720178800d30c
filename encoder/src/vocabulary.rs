//! The part of a tokenizer that cuts a word into pieces.
//!
//! The tokenizers library does this, but for unigram vocabularies. For the 250,000 pieces of XLM-R it
//! builds a trie that takes most of a second and hundreds of megabytes, where a hash table serves.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokenizers::models::TrainerWrapper;
use tokenizers::{Model, ModelWrapper, Token};

/// SentencePiece scores an unknown character this far below its rarest piece.
const UNKNOWN_PENALTY: f64 = 10.0;
/// Every stretch of a word up to the longest piece is looked up, so a trie is better past this.
const MAX_PIECE_BYTES: usize = 128;

pub enum Vocabulary {
    Unigram(Unigram),
    Library(Box<ModelWrapper>),
}

/// Kudo 2018: a word is cut into the pieces whose log probabilities have the largest sum.
pub struct Unigram {
    pieces: foldhash::HashMap<Box<str>, Piece>,
    size: usize,
    longest_bytes: usize,
    unknown: Piece,
}

#[derive(Clone, Copy)]
struct Piece {
    id: u32,
    score: f64,
}

#[derive(Deserialize)]
struct UnigramFile {
    unk_id: u32,
    vocab: Vec<(Box<str>, f64)>,
    #[serde(default)]
    byte_fallback: bool,
}

impl Unigram {
    /// `None` for anything but a plain unigram vocabulary.
    fn parse(json: &str) -> Option<Self> {
        let UnigramFile {
            unk_id,
            vocab,
            byte_fallback,
        } = serde_json::from_str(json).ok()?;
        let longest_bytes = vocab.iter().map(|(text, _)| text.len()).max()?;
        let lowest = vocab.iter().map(|&(_, score)| score).reduce(f64::min)?;
        let is_plain = !byte_fallback && longest_bytes <= MAX_PIECE_BYTES;
        is_plain.then(|| Self {
            size: vocab.len(),
            pieces: (vocab.into_iter().zip(0..))
                .map(|((text, score), id)| (text, Piece { id, score }))
                .collect(),
            longest_bytes: longest_bytes.max(char::MAX_LEN_UTF8),
            unknown: Piece {
                id: unk_id,
                score: lowest - UNKNOWN_PENALTY,
            },
        })
    }

    /// The Viterbi algorithm. Unknown characters in a row become one token.
    fn tokenize(&self, word: &str) -> Vec<Token> {
        // For each end, the best way to reach it: its total score, and its last piece's start and id.
        let mut best = vec![(f64::NEG_INFINITY, 0, 0); word.len() + 1];
        best[0].0 = 0.0;
        for (start, _) in word.char_indices() {
            let reach = word.floor_char_boundary(start + self.longest_bytes);
            for (offset, last) in word[start..reach].char_indices() {
                let end = start + offset + last.len_utf8();
                let unknown = (offset == 0).then_some(&self.unknown);
                if let Some(piece) = self.pieces.get(&word[start..end]).or(unknown)
                    && best[start].0 + piece.score > best[end].0
                {
                    best[end] = (best[start].0 + piece.score, start, piece.id);
                }
            }
        }
        let mut tokens = Vec::new();
        let mut end = word.len();
        while end > 0 {
            let (_, mut start, id) = best[end];
            while id == self.unknown.id && start > 0 && best[start].2 == id {
                start = best[start].1;
            }
            tokens.push(Token::new(id, word[start..end].to_owned(), (start, end)));
            end = start;
        }
        tokens.reverse();
        tokens
    }
}

impl<'de> Deserialize<'de> for Vocabulary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        match Unigram::parse(json) {
            Some(unigram) => Ok(Self::Unigram(unigram)),
            None => serde_json::from_str(json)
                .map(Self::Library)
                .map_err(serde::de::Error::custom),
        }
    }
}

impl Model for Vocabulary {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        match self {
            Self::Unigram(unigram) => Ok(unigram.tokenize(word)),
            Self::Library(model) => model.tokenize(word),
        }
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Unigram(unigram) => unigram.pieces.get(token).map(|piece| piece.id),
            Self::Library(model) => model.token_to_id(token),
        }
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::Unigram(unigram) => unigram.size,
            Self::Library(model) => model.get_vocab_size(),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        match self {
            Self::Unigram(unigram) => (unigram.pieces.iter())
                .map(|(text, piece)| (text.to_string(), piece.id))
                .collect(),
            Self::Library(model) => model.get_vocab(),
        }
    }

    fn id_to_token(&self, wanted: u32) -> Option<String> {
        let mut tokens = self.get_vocab().into_iter();
        tokens.find_map(|(token, id)| (id == wanted).then_some(token))
    }

    fn save(&self, _: &Path, _: Option<&str>) -> tokenizers::Result<Vec<PathBuf>> {
        Err("a vocabulary is only read".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        TrainerWrapper::UnigramTrainer(Default::default())
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use rand::seq::IndexedRandom;
    use tenfold_common::seed::generator;

    use super::*;

    #[test]
    fn it_cuts_words_as_the_library_does_even_with_ties_and_unknown_characters() {
        let mut dice = generator(0, "unigram", &[]);
        for _ in 0..50 {
            let mut word = |longest: usize| -> String {
                let length = dice.random_range(1..=longest);
                (0..length)
                    .map(|_| ['a', 'b', 'é', '好', '👍'].choose(&mut dice).unwrap())
                    .collect()
            };
            let mut pieces = vec![("<unk>".to_owned(), 0)];
            pieces.extend((0..20).map(|at| (word(3), -1 - at % 3)));
            let json =
                serde_json::json!({"type": "Unigram", "unk_id": 0, "vocab": pieces}).to_string();
            let library: ModelWrapper = serde_json::from_str(&json).unwrap();
            let ours = Unigram::parse(&json).unwrap();
            for word in std::iter::repeat_with(|| word(12)).take(30) {
                assert_eq!(
                    ours.tokenize(&word),
                    library.tokenize(&word).unwrap(),
                    "{json}"
                );
            }
        }
    }
}

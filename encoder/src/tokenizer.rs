//! An encoder's own tokens, and which of them make up each of Tenfold's words.

use std::ops::Range;

use tenfold_common::features::Usage;
use tenfold_common::text;
use tokenizers::{
    DecoderWrapper, Encoding, NormalizerWrapper, PostProcessor, PostProcessorWrapper,
    PreTokenizerWrapper, TokenizerImpl, TruncationDirection,
};

use crate::EncoderError;
use crate::vocabulary::Vocabulary;

/// Only the start of a long text is tokenised. Cutting a word can change its tokens, so the cut must
/// lie this many tokens after the last that is read.
const MARGIN_TOKENS: usize = 128;
const USUAL_BYTES_PER_TOKEN: usize = 6;

type Pipeline = TokenizerImpl<
    Vocabulary,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

pub struct Tokenizer {
    inner: Pipeline,
    prefix: String,
    /// The most tokens that are read, besides the special ones.
    room: usize,
}

/// What an encoder reads of a text.
pub struct Tokens {
    /// There is at least one.
    pub ids: Vec<u32>,
    /// For each word that the ids reach, the places of its tokens among them. Words that share a
    /// token, as Chinese characters often do, each get that token. There is at least one word.
    pub words: Vec<Range<usize>>,
}

fn failed(error: tokenizers::Error) -> EncoderError {
    EncoderError::Tokenizer(error.to_string())
}

impl Tokenizer {
    pub fn parse(json: &[u8], usage: &Usage) -> Result<Self, EncoderError> {
        // The library panics on a damaged table of characters.
        let parsed = std::panic::catch_unwind(|| serde_json::from_slice::<Pipeline>(json));
        let parsed = parsed.map_err(|_| failed("it is damaged".into()))?;
        let mut inner = parsed.map_err(|error| failed(error.into()))?;
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(failed)?;
        let special_tokens = inner
            .get_post_processor()
            .map_or(0, |adder| adder.added_tokens(false));
        let prefix_tokens = inner
            .encode(usage.prefix.trim_end(), false)
            .map_err(failed)?
            .len();
        if usage.max_length <= special_tokens + prefix_tokens {
            return Err(EncoderError::TooShort(special_tokens + prefix_tokens));
        }
        Ok(Self {
            inner,
            prefix: usage.prefix.clone(),
            room: usage.max_length - special_tokens,
        })
    }

    pub fn tokens(&self, text: &str) -> Result<Tokens, EncoderError> {
        let encoding = self.encode(text).map_err(failed)?;
        let mut ids = encoding.get_ids().to_vec();
        if ids.is_empty() {
            ids.push(0);
        }
        let mut words = self.words(text, &encoding);
        if words.is_empty() {
            words.push(0..ids.len());
        }
        Ok(Tokens { ids, words })
    }

    pub fn token(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    fn encode(&self, text: &str) -> tokenizers::Result<Encoding> {
        let enough = self.room + MARGIN_TOKENS;
        let mut bytes = enough * USUAL_BYTES_PER_TOKEN;
        loop {
            let start = &text[..text.floor_char_boundary(bytes)];
            let mut encoding = self
                .inner
                .encode(format!("{}{start}", self.prefix), false)?;
            if start.len() == text.len() || encoding.len() >= enough {
                encoding.truncate(self.room, 0, TruncationDirection::Right);
                encoding.take_overflowing();
                return self.inner.post_process(encoding, None, true);
            }
            bytes *= 2;
        }
    }

    /// A word that the tokenizer drops, such as a lone accent, gets the token after it.
    fn words(&self, text: &str, encoding: &Encoding) -> Vec<Range<usize>> {
        let offsets = encoding.get_offsets();
        let shift = self.prefix.len();
        let mut words = Vec::new();
        let mut first = 0;
        for word in text::tokens(text).take(self.room) {
            // Special tokens lie at offset 0.
            let is_before = |&&(_, end): &&(usize, usize)| end <= shift + word.span.start;
            first += offsets[first..].iter().take_while(is_before).count();
            if first == offsets.len() {
                break;
            }
            let is_inside =
                |&&(start, end): &&(usize, usize)| end > 0 && start < shift + word.span.end;
            words.push(first..first + offsets[first..].iter().take_while(is_inside).count().max(1));
        }
        words
    }
}

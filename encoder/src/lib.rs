//! Runs frozen pretrained text encoders on a CPU core: BERT, DistilBERT, RoBERTa, XLM-R, MPNet and
//! ModernBERT. It reads only `config.json`, `tokenizer.json` and safetensors, and has no network
//! access. Training shares its kernels, and its knowledge of each architecture.

pub mod classifier;
pub mod config;
mod dense;
pub mod features;
pub mod kernels;
pub mod names;
pub mod tensors;
mod tokenizer;
mod transformer;
mod vocabulary;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use half::bf16;
pub use half::f16;
use half::slice::HalfFloatSliceExt;
use tenfold_common::features::{Arithmetic, EncoderFiles, FeatureKind, TextPooling, Usage};

use self::config::Config;
use self::features::{Features, TextRows};
use self::tensors::{Tensor, Tensors, TensorsError};
use self::tokenizer::Tokenizer;
pub use self::tokenizer::{TokenIds, Tokens};
use self::transformer::{Scratch, Transformer};

/// Texts go through the layers together until they have this many tokens.
const BATCH_TOKENS: usize = 768;

pub const FILE_NAMES: EncoderFiles<&str> = EncoderFiles {
    config: "config.json",
    tokenizer: "tokenizer.json",
    weights: "model.safetensors",
};

pub fn files_in(folder: &Path) -> EncoderFiles<PathBuf> {
    FILE_NAMES.map(|name| folder.join(name))
}

/// Each message follows the encoder's name.
#[derive(Debug, thiserror::Error)]
pub enum EncoderError {
    #[error("its {0} cannot be read: {1}")]
    File(&'static str, io::Error),
    #[error("its config.json cannot be used: {0}")]
    Config(String),
    #[error(
        "its model_type is {0}, and Tenfold runs only BERT, DistilBERT, RoBERTa, XLM-R, MPNet and ModernBERT"
    )]
    Architecture(String),
    #[error("it has {0}, which Tenfold cannot run")]
    Unsupported(String),
    #[error("its tokenizer.json cannot be used: {0}")]
    Tokenizer(String),
    #[error("its model.safetensors cannot be used: {0}")]
    Weights(#[from] TensorsError),
    #[error("its {0} is not the one that the model was trained with")]
    Replaced(&'static str),
    #[error("it has {0} layers, so `depth` cannot be more")]
    TooDeep(usize),
    #[error("{0} of its layers run, so `tune` cannot be more; \"all\" tunes its embeddings too")]
    TooManyTuned(usize),
    #[error("it reads at most {0} tokens, so `max_length` cannot be more")]
    TooLong(usize),
    #[error("its special tokens and prefix take {0} tokens, so `max_length` must be more")]
    TooShort(usize),
    #[error("its states are NaN or out of range, so its weights are damaged")]
    NotFinite,
}

pub struct Encoder {
    pub config: Config,
    usage: Usage,
    tokenizer: Tokenizer,
    transformer: Transformer,
    weight_bytes: std::sync::OnceLock<u64>,
}

pub fn read_config(path: &Path) -> Result<Config, EncoderError> {
    Config::parse(&read(path, FILE_NAMES.config)?)
}

fn read(path: &Path, name: &'static str) -> Result<Vec<u8>, EncoderError> {
    fs::read(path).map_err(|error| EncoderError::File(name, error))
}

impl Encoder {
    /// Checks all of the files, but converts no weights until they are used.
    pub fn open(files: &EncoderFiles<PathBuf>, usage: &Usage) -> Result<Self, EncoderError> {
        let config = read_config(&files.config)?;
        if usage.depth > config.layers {
            return Err(EncoderError::TooDeep(config.layers));
        } else if usage.max_length > config.max_tokens() {
            return Err(EncoderError::TooLong(config.max_tokens()));
        }
        let tensors = Tensors::open(&files.weights)?;
        Ok(Self {
            transformer: Transformer::open(config.clone(), tensors, usage)?,
            tokenizer: Tokenizer::parse(&read(&files.tokenizer, FILE_NAMES.tokenizer)?, usage)?,
            usage: usage.clone(),
            config,
            weight_bytes: Default::default(),
        })
    }

    /// The size of what [`Self::write_weights`] writes.
    pub fn weight_bytes(&self) -> u64 {
        *self
            .weight_bytes
            .get_or_init(|| self.transformer.to_tensors().bytes())
    }

    /// Only the layers in use, in the arithmetic in use. They open at once for the same usage.
    /// `header` is any text to keep with them.
    pub fn write_weights(&self, path: &Path, header: String) -> io::Result<()> {
        let tensors = Tensors {
            header,
            ..self.transformer.to_tensors()
        };
        fs::write(path, tensors.encode())
    }

    /// What it reads of a text, with its prefix and special tokens.
    pub fn tokens(&self, text: &str) -> Result<Tokens, EncoderError> {
        let tokens = self.tokenizer.tokens(text)?;
        match tokens
            .ids
            .iter()
            .find(|&&id| id as usize >= self.config.vocabulary)
        {
            Some(id) => Err(EncoderError::Tokenizer(format!(
                "it gives the id {id}, for which the model has no embedding"
            ))),
            None => Ok(tokens),
        }
    }

    pub fn ids_of<S: AsRef<str>>(&self, texts: &[S]) -> Result<Vec<TokenIds>, EncoderError> {
        let ids = |text: &S| {
            let Tokens {
                ids, second_type, ..
            } = self.tokens(text.as_ref())?;
            Ok(TokenIds { ids, second_type })
        };
        texts.iter().map(ids).collect()
    }

    /// How the tokenizer spells a token.
    pub fn token(&self, id: u32) -> Option<String> {
        self.tokenizer.token(id)
    }

    /// `[vocabulary, width]`
    pub fn word_embeddings(&self) -> &Tensor {
        &self.transformer.words
    }

    /// The last states of a text's tokens, `[tokens, width]`.
    pub fn token_states(&self, text: &str) -> Result<Vec<f32>, EncoderError> {
        let mut found = Vec::new();
        let texts = [self.tokens(text)?];
        let keep = |_, states: &[f32]| found = states.to_vec();
        self.transformer
            .run(&texts, &[self.usage.depth], &mut Scratch::default(), keep);
        Ok(found)
    }

    /// The pooled states, and any other `kind` of feature. `advanced` is called after each batch.
    pub fn encode(
        &self,
        texts: &[String],
        kind: FeatureKind,
        mut advanced: impl FnMut(),
    ) -> Result<Features, EncoderError> {
        let mut output = Output::default();
        let mut scratch = Scratch::default();
        let mut rest = texts;
        while !rest.is_empty() {
            let mut batch = Vec::new();
            let mut tokens = 0;
            while tokens < BATCH_TOKENS && batch.len() < rest.len() {
                tokens += batch.push_mut(self.tokens(&rest[batch.len()])?).ids.len();
            }
            let checked = output.pooled.len();
            self.encode_batch(
                &batch,
                kind == FeatureKind::Words,
                &mut scratch,
                &mut output,
            );
            if kind == FeatureKind::Tokens {
                output.push_tokens(&batch, &scratch.states, self.usage.arithmetic);
            }
            if !output.pooled[checked..]
                .iter()
                .all(|value| value.is_finite())
            {
                return Err(EncoderError::NotFinite);
            }
            rest = &rest[batch.len()..];
            advanced();
        }
        let width = self.config.width;
        let one_row_each = (1..=texts.len() as u32).collect();
        Ok(Features {
            pooled: TextRows::new(output.pooled, self.usage.pooled_width(width), one_row_each),
            words: match (kind, self.usage.arithmetic) {
                (FeatureKind::Pooled, _) => None,
                (FeatureKind::Words, _) => Some(TextRows::new(output.words, width, output.ends)),
                (_, Arithmetic::F32) => Some(TextRows::new(output.states, width, output.ends)),
                (_, Arithmetic::Int8) => Some(TextRows::new(output.rounded, width, output.ends)),
            },
        })
    }

    fn encode_batch(
        &self,
        batch: &[Tokens],
        with_words: bool,
        scratch: &mut Scratch,
        output: &mut Output,
    ) {
        let width = self.config.width;
        let depths = self.usage.pooled_depths();
        let mut pooled = vec![Vec::new(); batch.len()];
        self.transformer
            .run(batch, &depths, scratch, |depth, mut states| {
                let is_last = depth == self.usage.depth;
                // A model learns to gather a text in its first token only at its top.
                let is_top = depth == self.config.layers;
                for (
                    text,
                    Tokens {
                        ids, words, second, ..
                    },
                ) in batch.iter().enumerate()
                {
                    let own;
                    (own, states) = states.split_at(ids.len() * width);
                    match self.usage.pooling {
                        _ if self.usage.pairs => push_pair(&mut pooled[text], own, *second, width),
                        TextPooling::First if is_top => {
                            push_mean(&mut pooled[text], &own[..width], width)
                        }
                        _ => push_mean(&mut pooled[text], own, width),
                    }
                    if with_words && is_last {
                        for word in words {
                            push_mean(
                                &mut output.words,
                                &own[word.start * width..word.end * width],
                                width,
                            );
                        }
                        output.ends.push((output.words.len() / width) as u32);
                    }
                }
            });
        output.pooled.extend(pooled.concat());
    }
}

#[derive(Default)]
struct Output {
    pooled: Vec<f16>,
    words: Vec<f16>,
    states: Vec<f32>,
    rounded: Vec<bf16>,
    /// For each text, the row after its last word or token.
    ends: Vec<u32>,
}

impl Output {
    fn push_tokens(&mut self, batch: &[Tokens], states: &[f32], arithmetic: Arithmetic) {
        for Tokens { ids, .. } in batch {
            self.ends
                .push(self.ends.last().unwrap_or(&0) + ids.len() as u32);
        }
        match arithmetic {
            Arithmetic::F32 => self.states.extend_from_slice(states),
            Arithmetic::Int8 => self
                .rounded
                .extend(states.iter().copied().map(bf16::from_f32)),
        }
    }
}

/// The mean of each side's states, and how far apart those are (Reimers and Gurevych 2019). A side with no
/// tokens gets the mean of the other.
fn push_pair(out: &mut Vec<f16>, rows: &[f32], second: usize, width: usize) {
    let start = out.len();
    for side in <[&[f32]; 2]>::from(rows.split_at(second * width)) {
        push_mean(out, if side.is_empty() { rows } else { side }, width);
    }
    for at in start..start + width {
        out.push(f16::from_f32(
            (out[at].to_f32() - out[at + width].to_f32()).abs(),
        ));
    }
}

fn push_mean(out: &mut Vec<f16>, rows: &[f32], width: usize) {
    let mut mean = vec![0.0; width];
    for row in rows.chunks_exact(width) {
        kernels::add(&mut mean, row);
    }
    let share = width as f32 / rows.len() as f32;
    for value in &mut mean {
        *value *= share;
    }
    let start = out.len();
    out.resize(start + width, f16::ZERO);
    out[start..].convert_from_f32_slice(&mean);
}

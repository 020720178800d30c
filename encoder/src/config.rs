//! An encoder's `config.json`, as transformers writes it.

use serde::Deserialize;
use serde_json::Value;

use crate::EncoderError;
use crate::kernels::positions::Positions;

/// Far above any published encoder, and low enough that sizes cannot overflow.
const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Bert,
    DistilBert,
    #[serde(alias = "xlm-roberta", alias = "camembert")]
    Roberta,
    MpNet,
    ModernBert,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[default]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    TanhGelu,
    Relu,
    #[serde(alias = "swish")]
    Silu,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Config {
    #[serde(rename = "model_type")]
    pub architecture: Architecture,
    #[serde(rename = "hidden_size", alias = "dim")]
    pub width: usize,
    #[serde(rename = "num_hidden_layers", alias = "n_layers")]
    pub layers: usize,
    #[serde(rename = "num_attention_heads", alias = "n_heads")]
    pub heads: usize,
    #[serde(rename = "intermediate_size", alias = "hidden_dim")]
    pub inner_width: usize,
    #[serde(rename = "max_position_embeddings")]
    pub positions: usize,
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    /// Architectures name the other settings differently, and some files have several spellings.
    #[serde(flatten)]
    pub(crate) rest: Value,
    #[serde(skip)]
    pub activation: Activation,
    #[serde(skip)]
    pub(crate) model_type: String,
}

impl Config {
    pub fn parse(json: &[u8]) -> Result<Self, EncoderError> {
        let malformed = |error: serde_json::Error| EncoderError::Config(error.to_string());
        let json: Value = serde_json::from_slice(json).map_err(malformed)?;
        let model_type = &json["model_type"];
        if Architecture::deserialize(model_type).is_err() {
            return Err(EncoderError::Architecture(model_type.to_string()));
        }
        let mut config = Self::deserialize(&json).map_err(malformed)?;
        let activation_key = match config.architecture {
            Architecture::DistilBert => "activation",
            Architecture::ModernBert => "hidden_activation",
            _ => "hidden_act",
        };
        config.activation = config.activation_at(activation_key)?;
        config.model_type = model_type.as_str().unwrap_or_default().to_owned();
        config.check()?;
        Ok(config)
    }

    pub(crate) fn activation_at(&self, key: &str) -> Result<Activation, EncoderError> {
        let Some(name) = self.rest.get(key) else {
            return Ok(Activation::default());
        };
        Activation::deserialize(name)
            .map_err(|_| EncoderError::Unsupported(format!("the activation {name}")))
    }

    fn check(&self) -> Result<(), EncoderError> {
        let sizes = [
            self.width,
            self.heads,
            self.inner_width,
            self.positions,
            self.vocabulary,
        ];
        let is_sound = sizes.iter().all(|size| (1..=MAX_SIZE).contains(size))
            && (1..=MAX_LAYERS).contains(&self.layers)
            && self.width.is_multiple_of(self.heads)
            && self.first_position() < self.positions;
        if !is_sound {
            return Err(EncoderError::Config("its sizes do not fit together".into()));
        }
        let rope = &self.rest["rope_parameters"];
        let choices = [
            (
                "position_embedding_type",
                &self.rest,
                Value::from("absolute"),
            ),
            ("is_decoder", &self.rest, false.into()),
            ("rope_scaling", &self.rest, Value::Null),
            ("rope_type", &rope["full_attention"], "default".into()),
            ("rope_type", &rope["sliding_attention"], "default".into()),
        ];
        for (key, table, usual) in choices {
            // ModernBERT's files have this key, but it has no effect there.
            let is_ignored = self.is_modern() && key == "position_embedding_type";
            if !table[key].is_null() && table[key] != usual && !is_ignored {
                return Err(EncoderError::Unsupported(format!("{key} = {}", table[key])));
            }
        }
        Ok(())
    }

    /// ModernBERT has rotary positions, norms before each block, and a gated feed-forward block.
    pub fn is_modern(&self) -> bool {
        self.architecture == Architecture::ModernBert
    }

    /// The most tokens that it can read, special ones included.
    pub fn max_tokens(&self) -> usize {
        self.positions - self.first_position()
    }

    /// RoBERTa and MPNet number positions from just after the id of the padding token.
    pub fn padding_id(&self) -> Option<usize> {
        match self.architecture {
            Architecture::Roberta => Some(self.whole_number("pad_token_id", 1)),
            Architecture::MpNet => Some(1),
            _ => None,
        }
    }

    pub(crate) fn first_position(&self) -> usize {
        self.padding_id().map_or(0, |id| id + 1)
    }

    /// Each token's row in the table of positions.
    pub fn positions_of(&self, ids: &[u32]) -> impl Iterator<Item = usize> {
        let padding_id = self.padding_id();
        let mut next = self.first_position();
        ids.iter().map(move |&id| match padding_id {
            // A padding token that a text spells out has a position of its own.
            Some(padding) if padding == id as usize => padding,
            _ => {
                next += 1;
                next - 1
            }
        })
    }

    /// The rows of its table of token types, if it has one.
    pub fn token_types(&self) -> Option<usize> {
        matches!(
            self.architecture,
            Architecture::Bert | Architecture::Roberta
        )
        .then(|| self.whole_number("type_vocab_size", 2))
    }

    pub fn epsilon(&self) -> f32 {
        let epsilon = match self.architecture {
            Architecture::DistilBert => 1e-12,
            Architecture::ModernBert => self.rest["norm_eps"].as_f64().unwrap_or(1e-5),
            _ => self.rest["layer_norm_eps"].as_f64().unwrap_or(1e-12),
        };
        epsilon as f32
    }

    /// Whether a token sees only a window of the text in this layer.
    pub fn is_local(&self, layer: usize) -> bool {
        let is_local = match self.rest["layer_types"][layer].as_str() {
            Some(kind) => kind == "sliding_attention",
            None => !layer.is_multiple_of(self.whole_number("global_attn_every_n_layers", 3)),
        };
        self.is_modern() && is_local
    }

    /// Of the local layers, or of the others.
    pub fn attention_positions(&self, is_local: bool) -> Positions {
        let (kind, older_key, usual) = if is_local {
            ("sliding_attention", "local_rope_theta", 10_000.0)
        } else {
            ("full_attention", "global_rope_theta", 160_000.0)
        };
        let stated = self.rest["rope_parameters"][kind]["rope_theta"].as_f64();
        let rope_base = stated.or(self.rest[older_key].as_f64()).unwrap_or(usual) as f32;
        Positions {
            rope_base: self.is_modern().then_some(rope_base),
            reach: is_local.then(|| self.whole_number("local_attention", 128) / 2),
            is_relative: self.architecture == Architecture::MpNet,
        }
    }

    pub(crate) fn whole_number(&self, key: &str, usual: usize) -> usize {
        self.rest[key]
            .as_u64()
            .map_or(usual, |number| number.min(MAX_SIZE as u64) as usize)
    }
}

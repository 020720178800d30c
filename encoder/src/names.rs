//! What each architecture calls its weights.

use crate::config::Architecture;
use crate::tensors::Tensors;

pub struct Names {
    pub words: &'static str,
    pub embedding_norm: &'static str,
    /// The start of the names in each layer, which its number follows.
    pub layers: &'static str,
    pub query_key_value: &'static [&'static str],
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub feed_forward_norm: &'static str,
}

pub const POSITIONS: &str = "embeddings.position_embeddings.weight";
pub const TOKEN_TYPES: &str = "embeddings.token_type_embeddings.weight";
pub const RELATIVE_BIAS: &str = "encoder.relative_attention_bias.weight";
pub const FINAL_NORM: &str = "final_norm";

const BERT: Names = Names {
    words: "embeddings.word_embeddings.weight",
    embedding_norm: "embeddings.LayerNorm",
    layers: "encoder.layer.",
    query_key_value: &[
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    ],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    feed_forward_norm: "output.LayerNorm",
};

impl Names {
    pub fn of(architecture: Architecture) -> Self {
        match architecture {
            Architecture::Bert | Architecture::Roberta => BERT,
            Architecture::MpNet => Self {
                query_key_value: &["attention.attn.q", "attention.attn.k", "attention.attn.v"],
                attention_output: "attention.attn.o",
                attention_norm: "attention.LayerNorm",
                ..BERT
            },
            Architecture::DistilBert => Self {
                layers: "transformer.layer.",
                query_key_value: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
                attention_output: "attention.out_lin",
                attention_norm: "sa_layer_norm",
                up: "ffn.lin1",
                down: "ffn.lin2",
                feed_forward_norm: "output_layer_norm",
                ..BERT
            },
            Architecture::ModernBert => Self {
                words: "embeddings.tok_embeddings.weight",
                embedding_norm: "embeddings.norm",
                layers: "layers.",
                query_key_value: &["attn.Wqkv"],
                attention_output: "attn.Wo",
                attention_norm: "attn_norm",
                up: "mlp.Wi",
                down: "mlp.Wo",
                feed_forward_norm: "mlp_norm",
            },
        }
    }

    /// The tensors under the names that a bare encoder has. A file with a head puts a word such as
    /// `bert.` before those of its encoder, and the oldest files call a norm's weight and bias gamma
    /// and beta.
    pub fn bare(&self, tensors: Tensors) -> Tensors {
        let mut names = tensors.named.keys();
        let prefix = names.find_map(|name| name.strip_suffix(self.words));
        let prefix = prefix.unwrap_or_default().to_owned();
        let rename = |(name, tensor): (String, _)| {
            let name = name.strip_prefix(&prefix).unwrap_or(&name);
            (
                name.replace(".gamma", ".weight").replace(".beta", ".bias"),
                tensor,
            )
        };
        tensors.named.into_iter().map(rename).collect()
    }

    /// The bare tensors of the encoder's first `depth` layers.
    pub fn select(&self, tensors: Tensors, depth: usize) -> Tensors {
        let mut selected = self.bare(tensors);
        selected
            .named
            .retain(|name, _| match name.strip_prefix(self.layers) {
                Some(rest) => {
                    let layer = rest
                        .split('.')
                        .next()
                        .and_then(|number| number.parse().ok());
                    layer.is_some_and(|layer: usize| layer < depth)
                }
                None => ["embeddings.", RELATIVE_BIAS, FINAL_NORM]
                    .iter()
                    .any(|start| name.starts_with(start)),
            });
        selected
    }
}

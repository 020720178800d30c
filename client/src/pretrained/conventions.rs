//! How an encoder is meant to be used, as sentence-transformers records it beside the model.

use std::path::Path;

use serde_json::Value;
use tenfold_common::features::TextPooling;

const POOLING: &str = "1_Pooling/config.json";
const LENGTH: &str = "sentence_bert_config.json";
const PROMPTS: &str = "config_sentence_transformers.json";
const TOKENIZER: &str = "tokenizer_config.json";
/// A model may have any of these.
pub const FILES: [&str; 4] = [POOLING, LENGTH, PROMPTS, TOKENIZER];
/// Some encoders can read far more, at a cost that grows with the square of the length.
const USUAL_MAX_LENGTH: usize = 512;

pub struct Conventions {
    pub pooling: TextPooling,
    pub prefix: String,
    pub max_length: usize,
}

impl Conventions {
    /// `name` is the model's name on the hub, or its path.
    pub fn read(folder: &Path, name: &str) -> Result<Self, String> {
        let json = |file: &str| match std::fs::read(folder.join(file)) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map_err(|error| format!("its {file} cannot be used: {error}")),
            Err(_) => Ok(Value::Null),
        };
        let pooling = json(POOLING)?;
        let is_first =
            pooling["pooling_mode_cls_token"] == true || pooling["pooling_mode"] == "cls";
        let stated_length = json(LENGTH)?["max_seq_length"].as_u64();
        let stated_length = stated_length.or(json(TOKENIZER)?["model_max_length"].as_u64());
        let prompts = json(PROMPTS)?;
        let prompt_names = ["classification", "Classification"].into_iter();
        let mut prompt_names = prompt_names.chain(prompts["default_prompt_name"].as_str());
        let prompt = prompt_names.find_map(|name| prompts["prompts"][name].as_str());
        Ok(Self {
            pooling: if is_first {
                TextPooling::First
            } else {
                TextPooling::Mean
            },
            prefix: prompt.unwrap_or(known_prefix(name)).to_owned(),
            max_length: stated_length.map_or(USUAL_MAX_LENGTH, |length| {
                USUAL_MAX_LENGTH.min(length as usize)
            }),
        })
    }
}

/// The prefixes that only a model's page tells of.
fn known_prefix(name: &str) -> &'static str {
    let name = name.to_lowercase();
    // In the hub's cache, the model's name stands before "snapshots".
    let own_part = name.split("/snapshots/").next().unwrap_or_default();
    let own_part = own_part
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let words: Vec<&str> = own_part.split(['-', '_']).collect();
    if words.contains(&"e5") && !words.contains(&"instruct") {
        "query: "
    } else if own_part.contains("modernbert-embed") {
        "classification: "
    } else {
        ""
    }
}

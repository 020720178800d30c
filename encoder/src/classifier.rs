//! How transformers makes a sequence classifier of each architecture: its head, and its dropout.

use crate::EncoderError;
use crate::config::{Activation, Architecture, Config};

/// The head is a hidden layer over one vector for each text, and then the layer that gives logits.
#[derive(Debug, Clone)]
pub struct Classifier {
    /// The name of transformers' class, before `ForSequenceClassification`.
    pub class: &'static str,
    /// What stands before the names of the encoder's own weights.
    pub prefix: &'static str,
    /// Whether it reads the mean of a text's states, and not the first token's.
    pub reads_mean: bool,
    pub hidden: &'static str,
    /// `None` for tanh.
    pub activation: Option<Activation>,
    /// The norm after the activation, if it has one.
    pub norm: Option<&'static str>,
    pub output: &'static str,
    pub biases: Biases,
    pub dropouts: Dropouts,
}

/// Which parts have a bias. The last layer always does.
#[derive(Debug, Clone, Copy)]
pub struct Biases {
    pub attention: bool,
    pub feed_forward: bool,
    pub norms: bool,
    pub head: bool,
}

/// The share of values that training drops in each place.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dropouts {
    pub embeddings: f32,
    pub attention_weights: f32,
    pub attention_output: f32,
    pub feed_forward: f32,
    pub before_head: f32,
    pub before_logits: f32,
}

impl Dropouts {
    pub fn everywhere(rate: f32) -> Self {
        Self {
            embeddings: rate,
            attention_weights: rate,
            attention_output: rate,
            feed_forward: rate,
            before_head: 0.0,
            before_logits: rate,
        }
    }

    fn of(config: &Config) -> Self {
        let rate = |key: &str, usual: f32| {
            let stated = config.rest[key].as_f64();
            stated.map_or(usual, |rate| rate.clamp(0.0, 0.99) as f32)
        };
        let hidden = rate("hidden_dropout_prob", 0.1);
        let head = rate("classifier_dropout", hidden);
        let bert = Self {
            attention_weights: rate("attention_probs_dropout_prob", 0.1),
            before_logits: head,
            ..Self::everywhere(hidden)
        };
        match config.architecture {
            Architecture::Bert => bert,
            Architecture::Roberta | Architecture::MpNet => Self {
                before_head: head,
                ..bert
            },
            Architecture::DistilBert => Self {
                attention_weights: rate("attention_dropout", 0.1),
                attention_output: 0.0,
                before_logits: rate("seq_classif_dropout", 0.2),
                ..Self::everywhere(rate("dropout", 0.1))
            },
            Architecture::ModernBert => Self {
                embeddings: rate("embedding_dropout", 0.0),
                // transformers drops the input of the block's second layer, and we drop its output.
                feed_forward: rate("mlp_dropout", 0.0),
                before_logits: rate("classifier_dropout", 0.0),
                ..Self::everywhere(rate("attention_dropout", 0.0))
            },
        }
    }
}

impl Classifier {
    pub fn of(config: &Config) -> Result<Self, EncoderError> {
        let has = |key: &str| !config.is_modern() || config.rest[key] == true;
        let bert = Self {
            class: "Bert",
            prefix: "bert.",
            reads_mean: false,
            hidden: "pooler.dense",
            activation: None,
            norm: None,
            output: "classifier",
            biases: Biases {
                attention: has("attention_bias"),
                feed_forward: has("mlp_bias"),
                norms: has("norm_bias"),
                head: has("classifier_bias"),
            },
            dropouts: Dropouts::of(config),
        };
        let roberta = Self {
            class: "Roberta",
            prefix: "roberta.",
            hidden: "classifier.dense",
            output: "classifier.out_proj",
            ..bert
        };
        Ok(match config.architecture {
            Architecture::Bert => bert,
            Architecture::Roberta => Self {
                class: match config.model_type.as_str() {
                    "xlm-roberta" => "XLMRoberta",
                    "camembert" => "Camembert",
                    _ => roberta.class,
                },
                ..roberta
            },
            Architecture::MpNet => Self {
                class: "MPNet",
                prefix: "mpnet.",
                ..roberta
            },
            Architecture::DistilBert => Self {
                class: "DistilBert",
                prefix: "distilbert.",
                hidden: "pre_classifier",
                activation: Some(Activation::Relu),
                ..bert
            },
            Architecture::ModernBert => Self {
                class: "ModernBert",
                prefix: "model.",
                reads_mean: config.rest["classifier_pooling"] == "mean",
                hidden: "head.dense",
                activation: Some(config.activation_at("classifier_activation")?),
                norm: Some("head.norm"),
                ..bert
            },
        })
    }

    /// What the classifier's file calls a weight that has this bare name. BERT's pooler belongs to
    /// its encoder.
    pub fn full_name(&self, bare: &str) -> String {
        let mut head = [self.hidden, self.output].into_iter().chain(self.norm);
        if head.any(|part| bare.starts_with(part)) && !bare.starts_with("pooler.") {
            bare.to_owned()
        } else {
            format!("{}{bare}", self.prefix)
        }
    }
}

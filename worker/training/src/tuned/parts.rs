//! The weights of a tuned encoder: their shapes, their names in transformers, and their first values.

use burn::prelude::Backend;
use rand::RngExt;
use tenfold_common::seed::generator;
use tenfold_encoder::config::Architecture;
use tenfold_encoder::kernels::positions::RELATIVE_BUCKETS;
use tenfold_encoder::names::{self, Names};
use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};

use super::Model;
use crate::ops::{Weights, matrix, values};

/// The embeddings of the words that the training rows have. It is no [`Part`], because its rows
/// depend on the fold.
pub const WORDS: &str = "words";
pub const POSITIONS: &str = "positions";
pub const TOKEN_TYPES: &str = "token_types";
pub const RELATIVE_BIAS: &str = "relative_bias";
pub const OUTPUT: &str = "head.output";
pub const OUTPUT_BIAS: &str = "head.output.bias";
/// The standard deviation of a new layer's weights, as in transformers.
const SPREAD: f32 = 0.02;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// The weights of a linear layer, which alone decay.
    Dense,
    Bias,
    NormWeight,
    Table,
}

pub struct Part {
    pub name: String,
    /// Its bare names in transformers. Several lie one after the other.
    pub sources: Vec<String>,
    pub shape: [usize; 2],
    pub role: Role,
}

impl Part {
    pub fn is_head(&self) -> bool {
        self.name.starts_with("head.")
    }

    /// That of each of its sources.
    pub fn stored_shape(&self) -> Vec<usize> {
        let [rows, columns] = self.shape;
        match self.role {
            Role::Dense | Role::Table => vec![rows / self.sources.len(), columns],
            Role::Bias | Role::NormWeight => vec![columns / self.sources.len()],
        }
    }

    fn read(&self, tensors: &Tensors) -> Result<Vec<f32>, TensorsError> {
        let mut values = vec![0.0; self.shape[0] * self.shape[1]];
        let each = values.len() / self.sources.len();
        for (source, out) in self.sources.iter().zip(values.chunks_mut(each)) {
            let tensor = tensors.real(source, &self.stored_shape())?;
            tensor.read(0, out);
            tensor.release();
        }
        Ok(values)
    }

    fn fresh(&self, seed: u64) -> Vec<f32> {
        let mut generator = generator(seed, &self.name, &[]);
        let bound = SPREAD * 3_f32.sqrt();
        let value = |_| match self.role {
            Role::Dense | Role::Table => generator.random_range(-bound..bound),
            Role::Bias => 0.0,
            Role::NormWeight => 1.0,
        };
        (0..self.shape[0] * self.shape[1]).map(value).collect()
    }
}

#[derive(Default)]
struct Parts(Vec<Part>);

impl Parts {
    fn table(&mut self, name: &str, source: &str, shape: [usize; 2]) {
        self.0.push(Part {
            name: name.into(),
            sources: vec![source.into()],
            shape,
            role: Role::Table,
        });
    }

    /// A weight, and perhaps its bias.
    fn layer(
        &mut self,
        name: &str,
        sources: &[String],
        shape: [usize; 2],
        role: Role,
        has_bias: bool,
    ) {
        let outputs = if role == Role::Dense {
            shape[0]
        } else {
            shape[1]
        };
        let both = [("weight", shape, role), ("bias", [1, outputs], Role::Bias)];
        for (end, shape, role) in both.into_iter().take(1 + usize::from(has_bias)) {
            self.0.push(Part {
                name: format!("{name}.{end}"),
                sources: sources
                    .iter()
                    .map(|source| format!("{source}.{end}"))
                    .collect(),
                shape,
                role,
            });
        }
    }
}

impl Model {
    /// All that it reads besides its inputs. Each part learns, but for the relative bias of a model
    /// whose frozen layers share it.
    pub(super) fn parts(&self) -> Vec<Part> {
        let config = &self.config;
        let head = &self.classifier;
        let names = Names::of(config.architecture);
        let width = config.width;
        let mut parts = Parts::default();
        let norm = |parts: &mut Parts, name: &str, source: &str| {
            parts.layer(
                name,
                &[source.into()],
                [1, width],
                Role::NormWeight,
                head.biases.norms,
            )
        };
        if self.settings.tune.is_all() {
            norm(&mut parts, "embedding_norm", names.embedding_norm);
            if !config.is_modern() {
                parts.table(POSITIONS, names::POSITIONS, [config.positions, width]);
            }
            if let Some(types) = config.token_types() {
                parts.table(TOKEN_TYPES, names::TOKEN_TYPES, [types, width]);
            }
        }
        if config.architecture == Architecture::MpNet {
            parts.table(
                RELATIVE_BIAS,
                names::RELATIVE_BIAS,
                [RELATIVE_BUCKETS, config.heads],
            );
        }
        let inner = config.inner_width;
        let up_width = if config.is_modern() { 2 * inner } else { inner };
        for layer in self.layers.clone() {
            let source = |part: &&str| format!("{}{layer}.{part}", names.layers);
            let mut dense = |name: &str, sources: &[&str], shape, has_bias| {
                let sources: Vec<String> = sources.iter().map(source).collect();
                parts.layer(
                    &format!("{layer}.{name}"),
                    &sources,
                    shape,
                    Role::Dense,
                    has_bias,
                );
            };
            let biases = head.biases;
            dense(
                "query_key_value",
                names.query_key_value,
                [3 * width, width],
                biases.attention,
            );
            dense(
                "attention_output",
                &[names.attention_output],
                [width, width],
                biases.attention,
            );
            dense("up", &[names.up], [up_width, width], biases.feed_forward);
            dense("down", &[names.down], [width, inner], biases.feed_forward);
            if layer > 0 || !config.is_modern() {
                let source = source(&names.attention_norm);
                norm(&mut parts, &format!("{layer}.attention_norm"), &source);
            }
            let source = source(&names.feed_forward_norm);
            norm(&mut parts, &format!("{layer}.feed_forward_norm"), &source);
        }
        if config.is_modern() {
            norm(&mut parts, "final_norm", names::FINAL_NORM);
        }
        parts.layer(
            "head.hidden",
            &[head.hidden.into()],
            [width, width],
            Role::Dense,
            head.biases.head,
        );
        if let Some(source) = head.norm {
            norm(&mut parts, "head.norm", source);
        }
        parts.layer(
            OUTPUT,
            &[head.output.into()],
            [self.classes, width],
            Role::Dense,
            true,
        );
        parts.0
    }

    /// From a pretrained encoder's bare tensors. As in transformers, the head's hidden layer is new
    /// only if they lack it. The last layer is always new.
    pub(super) fn initial<B: Backend>(
        &self,
        pretrained: &Tensors,
        seed: u64,
        device: &B::Device,
    ) -> Result<Weights<B>, TensorsError> {
        self.gather(device, |part| match part.read(pretrained) {
            _ if part.name.starts_with(OUTPUT) => Ok(part.fresh(seed)),
            Err(_) if part.is_head() => Ok(part.fresh(seed)),
            found => found,
        })
    }

    /// From bare tensors that hold every part.
    pub fn load<B: Backend>(
        &self,
        tensors: &Tensors,
        device: &B::Device,
    ) -> Result<Weights<B>, TensorsError> {
        self.gather(device, |part| part.read(tensors))
    }

    pub fn gather<B: Backend, E>(
        &self,
        device: &B::Device,
        values: impl Fn(&Part) -> Result<Vec<f32>, E>,
    ) -> Result<Weights<B>, E> {
        let load = |part: Part| {
            Ok((
                part.name.clone(),
                matrix(values(&part)?, part.shape, device),
            ))
        };
        self.parts().into_iter().map(load).collect()
    }

    /// The reverse of [`Self::load`], for the parts that are among `weights`.
    pub fn save<B: Backend>(&self, mut weights: Weights<B>) -> Tensors {
        let mut tensors = Tensors::default();
        for part in self.parts() {
            let Some(values) = weights.remove(&part.name).map(values) else {
                continue;
            };
            let each = values.len() / part.sources.len();
            for (source, own) in part.sources.iter().zip(values.chunks(each)) {
                tensors.insert(source, Tensor::new(&part.stored_shape(), own.to_vec()));
            }
        }
        tensors
    }
}

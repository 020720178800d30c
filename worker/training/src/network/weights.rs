//! The names, shapes and first values of a network's weights.

use std::collections::BTreeMap;

use burn::prelude::Backend;
use rand::RngExt;
use tenfold_common::seed::generator;
use tenfold_common::settings::{Pooling, Scope};
use tenfold_common::vectors::Vectors;

use super::{Network, WINDOWS};
use crate::arrays::{self, Array, Arrays, BadArrays};
use crate::corpus::Vocabulary;
use crate::ops::{Cell, Matrix, matrix, values};

pub const EMBEDDING: &str = "embedding";

pub type Weights<B> = BTreeMap<String, Matrix<B>>;

/// A weight that starts uniform between `-bound` and `bound`.
struct Shape {
    name: String,
    shape: [usize; 2],
    bound: f32,
}

#[derive(Default)]
struct Shapes(Vec<Shape>);

impl Shapes {
    /// PyTorch's default: the bound is one over the root of `fan`.
    fn add(&mut self, name: String, shape: [usize; 2], fan: usize) {
        self.0.push(Shape { name, shape, bound: (fan as f32).sqrt().recip() });
    }
}

impl Network {
    fn shapes(&self) -> Vec<Shape> {
        let settings = &self.settings;
        let mut shapes = Shapes::default();
        shapes.0.push(Shape { name: EMBEDDING.into(), shape: [self.vocabulary, settings.embedding], bound: 0.05 });
        let mut width = WINDOWS.len() * settings.filters;
        if let Some(cell) = self.cell() {
            width = self.add_level(&mut shapes, cell, "words", settings.embedding);
            if self.is_hierarchical() {
                width = self.add_level(&mut shapes, cell, "sentences", width);
            }
        } else {
            for window in WINDOWS {
                let fan = window * settings.embedding;
                shapes.add(format!("window{window}.weight"), [window * settings.filters, settings.embedding], fan);
                shapes.add(format!("window{window}.bias"), [1, settings.filters], fan);
            }
        }
        shapes.add("output.weight".into(), [self.classes, width], width);
        shapes.add("output.bias".into(), [1, self.classes], width);
        shapes.0
    }

    /// Adds an encoder and its pooling, and returns the pooled width.
    fn add_level(&self, shapes: &mut Shapes, cell: Cell, level: &str, mut width: usize) -> usize {
        let (hidden, size) = (self.settings.hidden, self.settings.attention_size);
        for layer in 0..self.settings.layers {
            for (direction, _) in self.directions() {
                let name = |part| format!("{level}.{layer}.{direction}.{part}");
                shapes.add(name("weight"), [cell.projected_width(hidden), width], hidden);
                shapes.add(name("bias"), [1, cell.gates() * hidden], hidden);
                shapes.add(name("recurrent"), [cell.recurrent_rows(hidden), hidden], hidden);
            }
            width = hidden * self.directions().len();
        }
        let hops = if self.settings.has(Scope::SelfAttention) { self.settings.hops } else { 1 };
        if self.settings.has(Scope::Attention) {
            shapes.add(format!("{level}.key.weight"), [size, width], width);
            shapes.add(format!("{level}.score.weight"), [hops, size], size);
        }
        match self.settings.pooling {
            Pooling::GlobalAttention => shapes.add(format!("{level}.query.weight"), [size, width], width),
            Pooling::HierarchicalAttention => shapes.add(format!("{level}.key.bias"), [1, size], width),
            _ => {}
        }
        hops * width
    }

    /// Each weight draws from a generator of its own, so models that share a part also share its first values.
    pub fn initial(&self, seed: u64, vocabulary: &Vocabulary, vectors: Option<&Vectors>) -> Arrays {
        let draw = |Shape { name, shape, bound }| {
            let mut generator = generator(seed, &name, &[]);
            let mut values: Vec<f32> =
                (0..shape[0] * shape[1]).map(|_| (generator.random::<f32>() * 2.0 - 1.0) * bound).collect();
            if name == EMBEDDING {
                if let Some(vectors) = vectors {
                    self.pretrain(&mut values, bound, vocabulary, vectors);
                }
                // No training row holds the unknown word when the vocabulary has room for them all.
                values[..shape[1]].fill(0.0);
            } else if name.ends_with("ward.bias") && self.cell() != Some(Cell::Gru) {
                // Jozefowicz et al. 2015: a forget gate that starts open lets gradients reach far back.
                values[self.settings.hidden..2 * self.settings.hidden].iter_mut().for_each(|bias| *bias += 1.0);
            }
            (name, Array { shape, values })
        };
        self.shapes().into_iter().map(draw).collect()
    }

    /// Overwrites the random `table` with the vectors there are, and brings the other rows to their scale.
    fn pretrain(&self, table: &mut [f32], bound: f32, vocabulary: &Vocabulary, vectors: &Vectors) {
        let found: Vec<Option<&[f32]>> = vocabulary.words().iter().map(|word| vectors.get(word)).collect();
        let squares: f64 = found.iter().flatten().copied().flatten().map(|&value| f64::from(value).powi(2)).sum();
        if squares == 0.0 {
            return;
        }
        let length = (squares / found.iter().flatten().count() as f64).sqrt() as f32;
        let wanted = if self.settings.vector_length > 0.0 { self.settings.vector_length as f32 } else { length };
        let random_length = bound * (vectors.width as f32 / 3.0).sqrt();
        for (row, vector) in table.chunks_exact_mut(vectors.width).skip(1).zip(found) {
            let scale = wanted / vector.map_or(random_length, |_| length);
            if let Some(vector) = vector {
                row.copy_from_slice(vector);
            }
            row.iter_mut().for_each(|value| *value *= scale);
        }
    }

    /// Takes the arrays named `prefix` + a weight's name.
    pub fn load<B: Backend>(
        &self,
        arrays: &mut Arrays,
        prefix: &str,
        device: &B::Device,
    ) -> Result<Weights<B>, BadArrays> {
        let load = |Shape { name, shape, .. }| {
            let array = arrays::take(arrays, &format!("{prefix}{name}"), shape)?;
            Ok((name, matrix(array.values, shape, device)))
        };
        self.shapes().into_iter().map(load).collect()
    }
}

/// The reverse of [`Network::load`].
pub fn save<B: Backend>(weights: Weights<B>, prefix: &str) -> impl Iterator<Item = (String, Array)> {
    weights
        .into_iter()
        .map(move |(name, weight)| (format!("{prefix}{name}"), Array { shape: weight.dims(), values: values(weight) }))
}

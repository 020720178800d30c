//! From a batch's word vectors to its logits.

use std::sync::Arc;

use burn::prelude::{Backend, Tensor};
use burn::tensor::activation::relu;
use rand::{Rng, RngExt};
use tenfold_common::models::network::Precision;
use tenfold_common::models::recurrent::Pooling;
use tenfold_common::seed::Generator;

use super::batch::{Batch, Level};
use super::{Encoder, Network, Rnn, WINDOWS, Weights};
use crate::ops::{
    Convolve, CrossEntropy, Engine, Gather, Linear, Matrix, Max, Packing, Recur, Softmax, Tanh,
    WeightedSum, matrix,
};

pub struct Output<B: Backend> {
    /// `[documents, classes]`, in the order given to the batch.
    pub logits: Matrix<B>,
    /// For each level, `[positions, hops]`. Empty without attention.
    pub attention: Vec<Matrix<B>>,
}

/// One pass through a network.
pub struct Forward<'a, E: Engine> {
    network: &'a Network,
    weights: &'a Weights<E::Backend>,
    precision: Precision,
    /// Draws dropout masks; `None` when predicting.
    noise: Option<Generator>,
    attention: Vec<Matrix<E::Backend>>,
}

impl<'a, B: Backend, E: Engine<Backend = B>> Forward<'a, E> {
    pub fn predicting(network: &'a Network, weights: &'a Weights<B>) -> Self {
        Self {
            network,
            weights,
            precision: network.prediction_precision,
            noise: None,
            attention: Vec::new(),
        }
    }

    pub fn training(network: &'a Network, weights: &'a Weights<B>, noise: Generator) -> Self {
        Self {
            precision: network.settings.precision,
            noise: Some(noise),
            ..Self::predicting(network, weights)
        }
    }

    /// `words` holds the vector of each of the batch's distinct words.
    pub fn run(mut self, batch: &Batch, words: Matrix<B>) -> Output<B> {
        let words = self.drop_out(
            words,
            self.network.settings.input_dropout,
            self.network.settings.word_dropout,
        );
        let mut pooled = match &self.network.encoder {
            Encoder::Rnn(rnn) => self.level(rnn, "words", &batch.tokens, words),
            Encoder::Cnn { .. } => self.convolve(&batch.tokens, &words),
        };
        if let (Some(rnn), Some(sentences)) = (self.network.rnn(), &batch.sentences) {
            pooled = self.dropout(pooled);
            pooled = self.level(rnn, "sentences", sentences, pooled);
        }
        let pooled = self.dropout(pooled);
        let documents = batch
            .sentences
            .as_ref()
            .unwrap_or(&batch.tokens)
            .packing
            .sequence_of();
        Output {
            logits: E::run(Gather(documents.into()), [self.linear("output", pooled)]),
            attention: self.attention,
        }
    }

    /// The mean cross-entropy, each row weighted by its class, plus self-attention's penalty. `[1,
    /// 1]`
    pub fn loss(
        self,
        batch: &Batch,
        words: Matrix<B>,
        labels: &[u32],
        class_weights: &[f32],
    ) -> Matrix<B> {
        let device = words.device();
        let self_attention = self
            .network
            .rnn()
            .filter(|rnn| rnn.pooling == Pooling::SelfAttention);
        let Output {
            logits,
            mut attention,
        } = self.run(batch, words);
        let rows = labels.len();
        let classes = class_weights.len();
        let mut targets = vec![0.0; rows * classes];
        for (row, &label) in targets.chunks_exact_mut(classes).zip(labels) {
            row[label as usize] = class_weights[label as usize];
        }
        let mut total = E::run_plain(
            CrossEntropy,
            [logits, matrix(targets, [rows, classes], &device)],
        );
        if let Some((weights, rnn)) = attention.pop().zip(self_attention) {
            // Lin et al. 2017: ‖AAᵀ − I‖²
            let hops = rnn.hops;
            let identity = (0..hops * hops)
                .map(|at| f32::from(at % (hops + 1) == 0))
                .collect();
            let overlap = E::run(
                WeightedSum(batch.tokens.packing.clone()),
                [weights.clone(), weights],
            );
            total = total
                + (overlap - matrix(identity, [1, hops * hops], &device))
                    .square()
                    .sum()
                    .unsqueeze()
                    * rnn.penalty;
        }
        total / rows as f32
    }

    fn weight(&self, part: &str, role: &str) -> Matrix<B> {
        self.weights[&format!("{part}.{role}")].clone()
    }

    /// A bias that is missing, or shorter than the output, is padded with zeros.
    fn linear(&self, part: &str, x: Matrix<B>) -> Matrix<B> {
        let weight = self.weight(part, "weight");
        let zeros = |width: usize| Tensor::zeros([1, weight.dims()[0] - width], &x.device());
        let bias = match self.weights.get(&format!("{part}.bias")) {
            Some(bias) if bias.dims()[1] == weight.dims()[0] => bias.clone(),
            Some(bias) => Tensor::cat(vec![bias.clone(), zeros(bias.dims()[1])], 1),
            None => zeros(0),
        };
        E::run(Linear(self.precision), [x, weight, bias])
    }

    fn dropout(&mut self, x: Matrix<B>) -> Matrix<B> {
        self.drop_out(x, self.network.settings.dropout, 0.0)
    }

    /// Zeroes a `share` of single values, and a share of whole rows. Only the first is made up for
    /// by scaling: a dropped word reads as an unknown one, and the other words stay as they will be
    /// met.
    fn drop_out(&mut self, x: Matrix<B>, share: f64, row_share: f64) -> Matrix<B> {
        let Some(noise) = self.noise.as_mut().filter(|_| share + row_share > 0.0) else {
            return x;
        };
        let mut draws = vec![0_u16; x.shape().num_elements()];
        noise.fill_bytes(bytemuck::cast_slice_mut(&mut draws));
        let threshold = (share * 65_536.0) as u16;
        let scale = (1.0 - share).recip() as f32;
        let mut mask: Vec<f32> = draws
            .iter()
            .map(|&draw| if draw < threshold { 0.0 } else { scale })
            .collect();
        for row in mask
            .chunks_mut(x.dims()[1])
            .filter(|_| noise.random_bool(row_share))
        {
            row.fill(0.0);
        }
        let mask = matrix(mask, x.dims(), &x.device());
        x * mask
    }

    fn convolve(&self, level: &Level, words: &Matrix<B>) -> Matrix<B> {
        let features = WINDOWS.map(|window| {
            let packing = level.packing.clone();
            let sources = level.sources.clone();
            let part = format!("window{window}");
            let convolve = Convolve {
                window,
                packing,
                sources,
                precision: self.precision,
            };
            E::run(convolve, [words.clone(), self.weight(&part, "weight")])
                + self.weight(&part, "bias")
        });
        relu(Tensor::cat(features.into(), 1))
    }

    /// Encodes a level's sequences and pools each into one row.
    fn level(&mut self, rnn: &Rnn, name: &str, level: &Level, mut x: Matrix<B>) -> Matrix<B> {
        let mut sources = level.sources.clone();
        let mut states = Vec::new();
        for layer in 0..rnn.layers {
            if layer > 0 {
                x = self.dropout(concatenate(states));
                sources = (0..level.packing.positions() as u32).collect();
            }
            let encode = |&(direction, reverse): &(&str, bool)| {
                let part = format!("{name}.{layer}.{direction}");
                let packing = level.packing.clone();
                let recur = Recur {
                    cell: rnn.cell,
                    packing,
                    sources: sources.clone(),
                    reverse,
                    precision: self.precision,
                };
                E::run(
                    recur,
                    [
                        self.linear(&part, x.clone()),
                        self.weight(&part, "recurrent"),
                    ],
                )
            };
            states = rnn.directions().iter().map(encode).collect();
        }
        self.pool(rnn.pooling, name, &level.packing, states)
    }

    /// `directions` holds the states of each direction.
    fn pool(
        &mut self,
        pooling: Pooling,
        name: &str,
        packing: &Arc<Packing>,
        directions: Vec<Matrix<B>>,
    ) -> Matrix<B> {
        let query = match pooling {
            Pooling::Last => return Self::final_states(packing, directions),
            Pooling::Max => return E::run(Max(packing.clone()), [concatenate(directions)]),
            Pooling::Mean => {
                let shares = packing
                    .owners()
                    .map(|owner| (packing.lengths()[owner as usize] as f32).recip())
                    .collect();
                let shares = matrix(shares, [packing.positions(), 1], &directions[0].device());
                return E::run(
                    WeightedSum(packing.clone()),
                    [shares, concatenate(directions)],
                );
            }
            Pooling::GlobalAttention => Some(Self::final_states(packing, directions.clone())),
            Pooling::SelfAttention | Pooling::HierarchicalAttention => None,
        };
        let states = concatenate(directions);
        let mut keys = self.linear(&format!("{name}.key"), states.clone());
        if let Some(query) = query {
            keys = keys
                + E::run(
                    Gather(packing.owners().collect()),
                    [self.linear(&format!("{name}.query"), query)],
                );
        }
        let scores = self.linear(&format!("{name}.score"), E::run(Tanh, [keys]));
        let weights = E::run(Softmax(packing.clone()), [scores]);
        self.attention.push(weights.clone());
        E::run(WeightedSum(packing.clone()), [weights, states])
    }

    /// Each direction's state once it has read the whole sequence.
    fn final_states(packing: &Packing, directions: Vec<Matrix<B>>) -> Matrix<B> {
        let last = |(states, reverse): (Matrix<B>, bool)| {
            let end = |(sequence, length): (usize, &usize)| {
                packing.position(sequence, if reverse { 0 } else { length - 1 }) as u32
            };
            E::run(
                Gather(packing.lengths().iter().enumerate().map(end).collect()),
                [states],
            )
        };
        concatenate(
            directions
                .into_iter()
                .zip([false, true])
                .map(last)
                .collect(),
        )
    }
}

fn concatenate<B: Backend>(mut parts: Vec<Matrix<B>>) -> Matrix<B> {
    if parts.len() == 1 {
        parts.remove(0)
    } else {
        Tensor::cat(parts, 1)
    }
}

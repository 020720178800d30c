//! One training step: gradients of a batch, clipped, into Adam.
//!
//! The embedding table stays outside autodiff, whose gradient for it would be as large as the
//! table. The batch's distinct rows are the leaf instead, and Adam moves only those.

use std::collections::BTreeMap;

use burn::prelude::Tensor;
use burn::tensor::Device;
use tenfold_common::seed::Generator;

use super::weights::save;
use super::{Batch, EMBEDDING, Forward, Network, Weights};
use crate::arrays::{Arrays, BadArrays};
use crate::ops::{AdamStep, BETA_1, BETA_2, Learner, Matrix, Moments};

const EPSILON: f64 = 1e-8;

pub struct Optimiser<'a, L: Learner> {
    network: &'a Network,
    moments: BTreeMap<String, Moments<L::Backend>>,
    pub steps: u64,
}

impl<'a, L: Learner> Optimiser<'a, L> {
    pub fn new(network: &'a Network, weights: Weights<L::Backend>) -> Self {
        let at_rest = |value: Matrix<L::Backend>| Moments {
            mean: value.zeros_like(),
            variance: value.zeros_like(),
            value,
        };
        Self {
            network,
            moments: weights
                .into_iter()
                .map(|(name, value)| (name, at_rest(value)))
                .collect(),
            steps: 0,
        }
    }

    pub fn weights(&self) -> Weights<L::Backend> {
        self.part(|moments| &moments.value)
    }

    fn part(&self, part: fn(&Moments<L::Backend>) -> &Matrix<L::Backend>) -> Weights<L::Backend> {
        self.moments
            .iter()
            .map(|(name, moments)| (name.clone(), part(moments).clone()))
            .collect()
    }

    /// The loss and the gradient of each weight that trains. The embedding's has a row for each of
    /// `batch.words`.
    pub fn gradients(
        &self,
        batch: &Batch,
        labels: &[u32],
        class_weights: &[f32],
        noise: Generator,
    ) -> (Matrix<L::Backend>, Weights<L::Backend>) {
        let frozen = self.network.settings.vectors.is_some() && !self.network.settings.tune_vectors;
        let mut weights = self.weights();
        let words = self.network.word_vectors::<L>(&weights, batch);
        let words_learn = weights.remove(EMBEDDING).is_some() && !frozen;
        let leaf = |(name, value)| (name, Tensor::from_inner(value).require_grad());
        let mut leaves: Weights<_> = weights.into_iter().map(leaf).collect();
        leaves.insert(
            EMBEDDING.into(),
            Tensor::from_inner(words).set_require_grad(words_learn),
        );
        let forward = Forward::<L::Recording>::training(self.network, &leaves, noise);
        let loss = forward.loss(batch, leaves[EMBEDDING].clone(), labels, class_weights);
        let mut found = loss.backward();
        let gradients = leaves
            .into_iter()
            .filter_map(|(name, leaf)| Some((name, leaf.grad_remove(&mut found)?)));
        (loss.inner(), gradients.collect())
    }

    pub fn apply(&mut self, batch: &Batch, gradients: Weights<L::Backend>) {
        let settings = &self.network.settings;
        self.steps += 1;
        let [first, second] =
            [BETA_1, BETA_2].map(|beta| 1.0 - f64::from(beta).powf(self.steps as f64));
        let squares = gradients
            .values()
            .map(|gradient| L::squared_norm(gradient.clone()));
        let norm = squares
            .reduce(|sum, next| sum + next)
            .expect("a network has weights")
            .sqrt();
        let step = AdamStep {
            rate: (settings.learning_rate * second.sqrt() / first) as f32,
            epsilon: (EPSILON * second.sqrt()) as f32,
            scale: if settings.clip > 0.0 {
                (norm / settings.clip).clamp_min(1.0).recip()
            } else {
                norm.ones_like()
            },
        };
        for (name, gradient) in gradients {
            let weight = self
                .moments
                .remove(&name)
                .expect("a gradient belongs to a weight");
            let weight = L::adam(
                weight,
                gradient,
                (name == EMBEDDING).then_some(&batch.words),
                &step,
            );
            self.moments.insert(name, weight);
        }
    }

    pub fn save(&self) -> Arrays {
        let moments = save(self.part(|moments| &moments.mean), "mean.")
            .chain(save(self.part(|moments| &moments.variance), "variance."));
        save(self.weights(), "value.").chain(moments).collect()
    }

    pub fn load(
        network: &'a Network,
        arrays: &mut Arrays,
        steps: u64,
        device: &Device<L::Backend>,
    ) -> Result<Self, BadArrays> {
        let mut load = |prefix| network.load::<L::Backend>(arrays, prefix, device);
        let parts = load("value.")?
            .into_iter()
            .zip(load("mean.")?.into_values())
            .zip(load("variance.")?.into_values());
        let moments = parts.map(|(((name, value), mean), variance)| {
            (
                name,
                Moments {
                    value,
                    mean,
                    variance,
                },
            )
        });
        Ok(Self {
            network,
            moments: moments.collect(),
            steps,
        })
    }
}

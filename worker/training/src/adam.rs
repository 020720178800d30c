//! AdamW with clipping, over named weights.

use std::collections::BTreeMap;

use tenfold_encoder::tensors::{Tensors, TensorsError};

use crate::arrays::{load_like, store};
use crate::ops::{AdamStep, BETA_1, BETA_2, Learner, Matrix, Moments, Update, Weights};

const EPSILON: f64 = 1e-8;

/// How one weight moves in one step.
pub struct Rule<'a> {
    pub rate: f64,
    pub weight_decay: f64,
    /// If the gradient is of only these distinct rows. The others stand still.
    pub rows: Option<&'a [u32]>,
}

pub struct Adam<L: Learner> {
    moments: BTreeMap<String, Moments<L::Backend>>,
    pub steps: u64,
}

impl<L: Learner> Adam<L> {
    pub fn new(weights: Weights<L::Backend>) -> Self {
        let at_rest = |(name, value): (String, Matrix<L::Backend>)| {
            let moments = Moments {
                mean: value.zeros_like(),
                variance: value.zeros_like(),
                value,
            };
            (name, moments)
        };
        Self {
            moments: weights.into_iter().map(at_rest).collect(),
            steps: 0,
        }
    }

    pub fn weights(&self) -> Weights<L::Backend> {
        let value = |(name, moments): (&String, &Moments<_>)| (name.clone(), moments.value.clone());
        self.moments.iter().map(value).collect()
    }

    /// `clip` is the largest norm of all the gradients together, or 0 for no limit.
    pub fn apply<'a>(
        &mut self,
        gradients: Weights<L::Backend>,
        clip: f64,
        rule: impl Fn(&str) -> Rule<'a>,
    ) {
        self.steps += 1;
        let [first, second] =
            [BETA_1, BETA_2].map(|beta| 1.0 - f64::from(beta).powf(self.steps as f64));
        let mut names = Vec::new();
        let mut updates = Vec::new();
        for (name, gradient) in gradients {
            let rule = rule(&name);
            let step = AdamStep {
                rate: (rule.rate * second.sqrt() / first) as f32,
                epsilon: (EPSILON * second.sqrt()) as f32,
                decay: (rule.rate * rule.weight_decay) as f32,
            };
            let weight = self
                .moments
                .remove(&name)
                .expect("a gradient belongs to a weight");
            names.push(name);
            updates.push(Update {
                weight,
                gradient,
                rows: rule.rows,
                step,
            });
        }
        self.moments
            .extend(names.into_iter().zip(L::update(updates, clip)));
    }

    pub fn save(&self) -> Tensors {
        let mut tensors = Tensors::default();
        for (name, moments) in &self.moments {
            tensors.insert(format!("value.{name}"), store(&moments.value));
            tensors.insert(format!("mean.{name}"), store(&moments.mean));
            tensors.insert(format!("variance.{name}"), store(&moments.variance));
        }
        tensors
    }

    /// Takes up what [`Self::save`] stored for the same weights.
    pub fn restore(&mut self, tensors: &Tensors, steps: u64) -> Result<(), TensorsError> {
        for (name, moments) in &mut self.moments {
            let load = |part| load_like(&moments.value, tensors, &format!("{part}.{name}"));
            *moments = Moments {
                value: load("value")?,
                mean: load("mean")?,
                variance: load("variance")?,
            };
        }
        self.steps = steps;
        Ok(())
    }
}

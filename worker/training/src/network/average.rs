//! The mean of the weights over an epoch (Izmailov et al. 2018). It lacks the noise of the last few
//! batches, so an epoch is judged, and kept, by it. Training itself goes on from the last step.

use burn::prelude::Backend;

use super::Weights;

const SAMPLES: usize = 8;
/// The fewest steps between samples. A sample reads the whole embedding table, which is slow.
const MIN_STRIDE: usize = 8;

pub struct Average<B: Backend> {
    steps: usize,
    stride: usize,
    pub sum: Weights<B>,
}

impl<B: Backend> Average<B> {
    /// Unless `enabled`, the last step is the only sample.
    pub fn new(steps: usize, enabled: bool) -> Self {
        Self {
            steps,
            stride: if enabled {
                steps.div_ceil(SAMPLES).max(MIN_STRIDE)
            } else {
                steps
            },
            sum: Weights::new(),
        }
    }

    pub fn observe(&mut self, step: usize, weights: impl FnOnce() -> Weights<B>) {
        if (self.steps - 1 - step).is_multiple_of(self.stride) {
            for (name, weight) in weights() {
                let sum = self
                    .sum
                    .remove(&name)
                    .map_or_else(|| weight.clone(), |sum| sum + weight.clone());
                self.sum.insert(name, sum);
            }
        }
    }

    /// Leaves it ready for the next epoch.
    pub fn finish(&mut self) -> Weights<B> {
        let samples = self.steps.div_ceil(self.stride);
        std::mem::take(&mut self.sum)
            .into_iter()
            .map(|(name, sum)| (name, sum / samples as f32))
            .collect()
    }
}

//! Adam in place, in one pass.

use burn::backend::{Autodiff, Flex};
use burn::tensor::{Tensor, TensorPrimitive};
use fearless_simd::prelude::*;

use super::simd::{add_scaled, dot};
use super::{Rows, output, row_mut};
use crate::ops::{AdamStep, BETA_1, BETA_2, Cpu, Learner, Matrix, Moments, Tuned, Update};
use crate::threads;

/// A variance below this is set to zero. Its square root is far smaller than Adam's epsilon, so the
/// step barely changes.
const NEGLIGIBLE_VARIANCE: f32 = 1e-34;

/// Values that one thread takes at a time.
const PART: usize = 1 << 15;

impl Learner for Cpu {
    type Recording = Tuned<Autodiff<Flex>>;

    fn squared_norm(matrix: Matrix<Flex>) -> Matrix<Flex> {
        let rows = Rows::of(&matrix);
        let square = |part: &[f32]| vectorised!(simd => dot(simd, part, part));
        let squares = threads::map(rows.values().chunks(PART), square);
        output(vec![squares.iter().sum()], 1)
    }

    fn add(sum: Matrix<Flex>, more: Matrix<Flex>) -> Matrix<Flex> {
        let more = Rows::of(&more);
        let mut tensor = sum.into_primitive().tensor();
        if !tensor.is_contiguous() {
            tensor = tensor.to_contiguous();
        }
        let start = tensor.layout().start_offset();
        let sums = tensor.storage_mut::<f32>()[start..].chunks_mut(PART);
        threads::map(
            sums.zip(more.values().chunks(PART)),
            |(sum, more)| vectorised!(simd => add_scaled(simd, sum, 1.0, more)),
        );
        Tensor::from_primitive(TensorPrimitive::Float(tensor))
    }

    fn adam(planned: Update<Flex>, scale: &Matrix<Flex>) -> Moments<Flex> {
        let Update {
            weight,
            gradient,
            rows,
            step,
        } = planned;
        let gradient = Rows::of(&gradient);
        let scale = scale.clone().into_scalar();
        let width = gradient.width;
        // Weights and moments are made whole and only ever changed here, so their storage is their
        // rows.
        let mut tensors = [weight.value, weight.mean, weight.variance]
            .map(|matrix| matrix.into_primitive().tensor());
        let [values, means, variances] =
            tensors.each_mut().map(|tensor| tensor.storage_mut::<f32>());
        if let Some(rows) = rows {
            for (&at, gradient) in rows.iter().zip(gradient.values().chunks_exact(width)) {
                let own =
                    [&mut *values, means, variances].map(|all| row_mut(all, width, at as usize));
                update(own, gradient, scale, step);
            }
        } else {
            let moments = means.chunks_mut(PART).zip(variances.chunks_mut(PART));
            let parts = values
                .chunks_mut(PART)
                .zip(moments)
                .zip(gradient.values().chunks(PART));
            threads::map(parts, |((values, (means, variances)), gradient)| {
                update([values, means, variances], gradient, scale, step)
            });
        }
        let [value, mean, variance] =
            tensors.map(|tensor| Tensor::from_primitive(TensorPrimitive::Float(tensor)));
        Moments {
            value,
            mean,
            variance,
        }
    }
}

fn update(
    [values, means, variances]: [&mut [f32]; 3],
    gradient: &[f32],
    scale: f32,
    step: AdamStep,
) {
    let AdamStep {
        rate,
        epsilon,
        decay,
    } = step;
    vectorised!(simd => for_lanes!(simd, gradient.len(), lanes => {
        let gradient = lanes.flush(lanes.load(gradient) * scale);
        let [value, mean, variance] = [lanes.load(values), lanes.load(means), lanes.load(variances)];
        let mean = lanes.flush(mean + (gradient - mean) * (1.0 - BETA_1));
        let variance = variance + (gradient * gradient - variance) * (1.0 - BETA_2);
        let is_negligible = variance.simd_lt(lanes.splat(NEGLIGIBLE_VARIANCE));
        let variance = is_negligible.select(lanes.splat(0.0), variance);
        lanes.store(means, mean);
        lanes.store(variances, variance);
        lanes.store(values, value - (mean * rate / (variance.sqrt() + epsilon) + value * decay));
    }));
}

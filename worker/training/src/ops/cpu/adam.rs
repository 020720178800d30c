//! Adam in place, in one pass.

use burn::backend::{Autodiff, Flex};
use burn::tensor::{Tensor, TensorPrimitive};

use super::simd::dot;
use super::{NEGLIGIBLE, Rows, output, row_mut, zero_below};
use crate::ops::{AdamStep, BETA_1, BETA_2, Cpu, Learner, Matrix, Moments, Tuned};

/// A variance below this is set to zero. Its square root is far smaller than Adam's epsilon, so the
/// step barely changes.
const NEGLIGIBLE_VARIANCE: f32 = 1e-34;

impl Learner for Cpu {
    type Recording = Tuned<Autodiff<Flex>>;

    fn squared_norm(matrix: Matrix<Flex>) -> Matrix<Flex> {
        let rows = Rows::of(&matrix);
        output(
            vec![vectorised!(simd => dot(simd, rows.values(), rows.values()))],
            1,
        )
    }

    fn adam(
        weight: Moments<Flex>,
        gradient: Matrix<Flex>,
        rows: Option<&[u32]>,
        step: &AdamStep<Flex>,
    ) -> Moments<Flex> {
        let gradient = Rows::of(&gradient);
        let scale = step.scale.clone().into_scalar();
        let width = gradient.width;
        let rate = step.rate;
        let epsilon = step.epsilon;
        // Weights and moments are made whole and only ever changed here, so their storage is their
        // rows.
        let mut tensors = [weight.value, weight.mean, weight.variance]
            .map(|matrix| matrix.into_primitive().tensor());
        let [values, means, variances] =
            tensors.each_mut().map(|tensor| tensor.storage_mut::<f32>());
        vectorised!(_simd => for (at, gradient) in gradient.values().chunks_exact(width).enumerate() {
            let at = rows.map_or(at, |rows| rows[at] as usize);
            let moments = row_mut(means, width, at).iter_mut().zip(row_mut(variances, width, at));
            for ((value, gradient), (mean, variance)) in row_mut(values, width, at).iter_mut().zip(gradient).zip(moments) {
                let gradient = zero_below(NEGLIGIBLE, gradient * scale);
                *mean = zero_below(NEGLIGIBLE, *mean + (gradient - *mean) * (1.0 - BETA_1));
                *variance = zero_below(NEGLIGIBLE_VARIANCE, *variance + (gradient * gradient - *variance) * (1.0 - BETA_2));
                *value -= rate * *mean / (variance.sqrt() + epsilon);
            }
        });
        let [value, mean, variance] =
            tensors.map(|tensor| Tensor::from_primitive(TensorPrimitive::Float(tensor)));
        Moments {
            value,
            mean,
            variance,
        }
    }
}

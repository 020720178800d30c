//! The products of a linear model over dense rows, outside burn. They go through the rows in blocks
//! that stay in the cache.

use tenfold_common::models::network::Precision;

use super::product::{Factor, OuterSum};
use super::simd::{add_scaled, dot};

/// With so few outputs, a matrix kernel would mostly multiply padding.
const FEW_OUTPUTS: usize = 5;

/// `values = (values − means) × factors`
pub fn shift_and_scale(values: &mut [f32], means: &[f32], factors: &[f32]) {
    vectorised!(_simd => {
        for ((value, mean), factor) in values.iter_mut().zip(means).zip(factors) {
            *value = (*value - mean) * factor;
        }
    })
}

/// Multiplies rows by `[outputs, width]` weights.
pub struct Projection<'a> {
    weights: &'a [f32],
    width: usize,
    packed: Option<Factor>,
}

impl<'a> Projection<'a> {
    pub fn new(weights: &'a [f32], width: usize) -> Self {
        let is_wide = weights.len() > FEW_OUTPUTS * width;
        Self {
            weights,
            width,
            packed: is_wide.then(|| Factor::new(weights, width, true, Precision::F32)),
        }
    }

    /// `out` is `[rows, outputs]`.
    pub fn apply(&mut self, rows: &[f32], out: &mut [f32]) {
        if let Some(packed) = &mut self.packed {
            return packed.multiply(rows, out);
        }
        let mut out = out.iter_mut();
        vectorised!(simd => {
            for row in rows.chunks_exact(self.width) {
                for (weights, out) in self.weights.chunks_exact(self.width).zip(out.by_ref()) {
                    *out = dot(simd, row, weights);
                }
            }
        })
    }
}

/// The gradient of a [`Projection`]'s weights.
pub enum ProjectionGradient {
    Few { sums: Vec<f32>, width: usize },
    Many(OuterSum),
}

impl ProjectionGradient {
    pub fn new(outputs: usize, width: usize) -> Self {
        if outputs > FEW_OUTPUTS {
            Self::Many(OuterSum::new(outputs, width, Precision::F32))
        } else {
            let sums = vec![0.0; outputs * width];
            Self::Few { sums, width }
        }
    }

    /// `slopes` is the gradient of the outputs, `[rows, outputs]`.
    pub fn add(&mut self, slopes: &[f32], rows: &[f32]) {
        match self {
            Self::Many(sum) => sum.add(slopes, rows),
            Self::Few { sums, width } => vectorised!(simd => {
                let mut slopes = slopes.iter();
                for row in rows.chunks_exact(*width) {
                    for (sum, &slope) in sums.chunks_exact_mut(*width).zip(slopes.by_ref()) {
                        add_scaled(simd, sum, slope, row);
                    }
                }
            }),
        }
    }

    pub fn finish(self) -> Vec<f32> {
        match self {
            Self::Many(sum) => sum.finish(),
            Self::Few { sums, .. } => sums,
        }
    }
}

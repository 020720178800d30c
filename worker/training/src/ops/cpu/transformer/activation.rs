//! A feed-forward block's activation, with the slopes that its backward pass needs.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use fearless_simd::prelude::*;
use tenfold_encoder::config::Activation;

use crate::ops::cpu::simd::Lanes;
use crate::ops::transformer::GELU_CUBIC;

/// The derivative of each activated value by each value that it was made from.
#[derive(Debug)]
pub enum Slopes {
    F32(Vec<f32>),
    /// They are much of training's memory, so mixed precision rounds them.
    Bf16(Vec<u16>),
}

impl Slopes {
    pub fn rounded(slopes: &[f32]) -> Self {
        let mut rounded = vec![0; slopes.len()];
        vectorised!(_simd => for (rounded, slope) in rounded.iter_mut().zip(slopes) {
            *rounded = (slope.to_bits().wrapping_add(0x8000) >> 16) as u16;
        });
        Self::Bf16(rounded)
    }

    /// From the gradient of the activated values, in rows of `width`, to that of their inputs.
    pub fn backward(&self, d_activated: Vec<f32>, width: usize) -> Vec<f32> {
        let count = match self {
            Self::F32(slopes) => slopes.len(),
            Self::Bf16(slopes) => slopes.len(),
        };
        let mut gradient = d_activated;
        if count > gradient.len() {
            let twice: Vec<&[f32]> = gradient.chunks(width).flat_map(|row| [row, row]).collect();
            gradient = twice.concat();
        }
        vectorised!(_simd => match self {
            Self::F32(slopes) => {
                for (value, slope) in gradient.iter_mut().zip(slopes) {
                    *value *= slope;
                }
            }
            Self::Bf16(slopes) => {
                for (value, &slope) in gradient.iter_mut().zip(slopes) {
                    *value *= f32::from_bits(u32::from(slope) << 16);
                }
            }
        });
        gradient
    }
}

/// Activates a row into `out`, and replaces it by its slopes. A row that is twice as long as `out`
/// ends with gates.
pub fn activate(activation: Activation, row: &mut [f32], out: &mut [f32]) {
    let (inputs, gates) = row.split_at_mut(out.len());
    vectorised!(simd => for_lanes!(simd, out.len(), lanes => {
        let (mut value, mut slope) = with_slope(activation, lanes, lanes.load(inputs));
        if !gates.is_empty() {
            let gate = lanes.load(gates);
            lanes.store(gates, value);
            value *= gate;
            slope *= gate;
        }
        lanes.store(out, value);
        lanes.store(inputs, slope);
    }))
}

/// Every activation is x times a share between 0 and 1.
#[inline(always)]
fn with_slope<S: Simd>(activation: Activation, lanes: Lanes<S>, x: S::f32s) -> (S::f32s, S::f32s) {
    let one = lanes.splat(1.0);
    let zero = lanes.splat(0.0);
    let (share, d_share) = match activation {
        Activation::Relu => (x.simd_gt(zero).select(one, zero), zero),
        Activation::Silu => {
            let share = lanes.sigmoid(x);
            (share, share * (one - share))
        }
        Activation::TanhGelu => {
            let factor = 2.0 * FRAC_2_PI.sqrt();
            let share = lanes.sigmoid((x * x * GELU_CUBIC + 1.0) * x * factor);
            let d_inner = (x * x * (3.0 * GELU_CUBIC) + 1.0) * factor;
            (share, share * (one - share) * d_inner)
        }
        Activation::Gelu => {
            // Abramowitz and Stegun 7.1.26, whose exponential is also the normal density.
            let bell = lanes.exp(x * x * -0.5);
            let t = one / x.abs().mul_add(0.327_591_1 * FRAC_1_SQRT_2, 1.0);
            let mut series = lanes.splat(1.061_405_4);
            for term in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
                series = series.mul_add(t, term);
            }
            let tail = series * t * bell * 0.5;
            let share = x.simd_gt(zero).select(one - tail, tail);
            (share, bell * (0.5 * FRAC_2_PI.sqrt()))
        }
    };
    (x * share, x.mul_add(d_share, share))
}

//! Dropout masks that are a function of a key and of each value's number.
//!
//! So no mask is stored for the backward pass, and any thread or device draws the same one.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

use super::{LANES, padded, write_vector};

/// The hash is three rounds that each shift the bits right, mix them in, and multiply.
pub const ROUNDS: [(u32, u32); 3] = [(16, 0x7feb_352d), (15, 0x846c_a68b), (16, 0x2c1b_3c6d)];
/// The bits of a hash that decide, which are its highest.
pub const BITS: u32 = 24;

#[derive(Debug, Clone, Copy, Default)]
pub struct Dropout {
    /// The share of values that are dropped.
    pub rate: f32,
    pub key: u32,
}

impl Dropout {
    /// A value is dropped if its hash is below this.
    #[inline(always)]
    pub fn threshold(self) -> u32 {
        (self.rate * (1 << BITS) as f32) as u32
    }

    /// What a value that stays is multiplied by.
    #[inline(always)]
    pub fn scale(self) -> f32 {
        (1.0 - self.rate).recip()
    }

    /// The same mask, from the value with this number on.
    #[inline(always)]
    pub fn from(self, number: usize) -> Self {
        Self {
            key: self.key.wrapping_add(number as u32),
            ..self
        }
    }

    /// The mask of the first values.
    #[inline(always)]
    pub fn mask<S: Simd>(self, simd: S) -> f32x16<S> {
        let numbers: [u32; LANES] = std::array::from_fn(|lane| lane as u32);
        let mut hash = u32x16::from_slice(simd, &numbers) + self.key;
        for (shift, factor) in ROUNDS {
            hash = (hash ^ (hash >> shift)) * factor;
        }
        let is_dropped =
            (hash >> (u32::BITS - BITS)).simd_lt(u32x16::splat(simd, self.threshold()));
        is_dropped.select(f32x16::splat(simd, 0.0), f32x16::splat(simd, self.scale()))
    }

    /// Multiplies the values, which are numbered from 0, by the mask.
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        if self.rate > 0.0 {
            for (number, part) in (0..).step_by(LANES).zip(values.chunks_mut(LANES)) {
                let vector = f32x16::from_slice(simd, &padded(part));
                write_vector(vector * self.from(number).mask(simd), part);
            }
        }
    }
}

//! What a recurrent cell keeps for its backward pass, in the order in which that pass reads it.
//! This is most of training's memory, so mixed precision rounds it to bfloat16.

use fearless_simd::prelude::*;
use tenfold_common::models::network::Precision;

/// Vectors in each entry.
const SLOPES: usize = 6;
/// No instruction set has longer vectors.
const MAX_LANES: usize = 16;
const HIGH_HALF: u32 = 0xffff_0000;

#[derive(Debug)]
pub struct Tape {
    words: Vec<u32>,
    rounded: bool,
}

impl Tape {
    /// With room for `rows` steps of `hidden` values.
    pub fn new(rows: usize, hidden: usize, precision: Precision) -> Self {
        let rounded = precision == Precision::Mixed;
        let words = (rows * hidden.next_multiple_of(MAX_LANES) * SLOPES) >> usize::from(rounded);
        Self {
            words: Vec::with_capacity(words),
            rounded,
        }
    }

    /// The memory that is, or will be, written.
    pub fn span(&self) -> *const [u32] {
        std::ptr::slice_from_raw_parts(self.words.as_ptr(), self.words.capacity())
    }

    #[inline(always)]
    pub fn push<S: Simd>(&mut self, slopes: [S::f32s; SLOPES]) {
        for at in 0..SLOPES / 2 {
            let high = slopes[2 * at].to_bits();
            let low = slopes[2 * at + 1].to_bits();
            if self.rounded {
                self.words.extend_from_slice(
                    (((high + 0x8000) & HIGH_HALF) | ((low + 0x8000) >> 16)).as_slice(),
                );
            } else {
                self.words.extend_from_slice(high.as_slice());
                self.words.extend_from_slice(low.as_slice());
            }
        }
    }

    pub fn replay(&self) -> Replay<'_> {
        Replay {
            words: &self.words,
            rounded: self.rounded,
        }
    }
}

pub struct Replay<'a> {
    words: &'a [u32],
    rounded: bool,
}

impl Replay<'_> {
    #[inline(always)]
    pub fn next<S: Simd>(&mut self, simd: S) -> [S::f32s; SLOPES] {
        let mut slopes = [S::f32s::splat(simd, 0.0); SLOPES];
        for at in 0..SLOPES / 2 {
            let first = self.vector(simd);
            let (high, low) = if self.rounded {
                (first & HIGH_HALF, first << 16)
            } else {
                (first, self.vector(simd))
            };
            (slopes[2 * at], slopes[2 * at + 1]) =
                (S::f32s::from_bits(high), S::f32s::from_bits(low));
        }
        slopes
    }

    #[inline(always)]
    fn vector<S: Simd>(&mut self, simd: S) -> S::u32s {
        S::u32s::from_slice(
            simd,
            self.words
                .split_off(..S::u32s::LEN)
                .expect("the forward pass wrote this step"),
        )
    }
}

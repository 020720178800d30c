//! Self-attention within one text, in single precision.
//!
//! Sixteen queries lie side by side in a vector. Every product is then a sum of vectors times
//! scalars, and the softmax never sums across a vector.

mod backward;
mod layout;

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rten_simd::SimdUnaryOp;

use self::layout::{Head, Vector, dot_products, weighted_sums, write_rows};
use super::dropout::Dropout;
use super::positions::Geometry;
use super::{LANES, LEVEL, fills_one_register};

/// A score this far below the best counts for nothing. Its exponential, even times a small gradient,
/// is still far from the denormal numbers that CPUs are slow with.
const LOWEST_SCORE: f32 = -30.0;

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub width: usize,
    pub heads: usize,
    /// The caller applies its rotation.
    pub geometry: &'a Geometry,
    /// Of the attention weights, which are numbered as `[heads, mask_side keys, mask_side queries]`.
    pub dropout: Dropout,
    pub mask_side: usize,
}

/// One head's part of a text, laid out for the products.
#[derive(Default)]
pub struct Scratch {
    keys: Head,
    values: Head,
    /// `[head width]`, with a lane for each query.
    queries: Vec<Vector>,
    /// `[tokens]`, with a lane for each query.
    scores: Vec<Vector>,
}

/// The queries that share a vector.
#[derive(Clone, Copy)]
struct Block {
    head: usize,
    first: usize,
}

impl Attention<'_> {
    /// From one text's `[tokens, 3 × width]` queries, keys and values to `[queries, width]`. `out`
    /// may have room for only the first queries.
    pub fn apply(&self, rows: &[f32], out: &mut [f32], scratch: &mut Scratch) {
        dispatch!(*LEVEL, simd => {
            // Sums in half of the registers keep the CPU busy. A tile's size changes no sum.
            if fills_one_register(simd) {
                self.apply_by::<_, 16>(simd, rows, out, scratch)
            } else {
                self.apply_by::<_, 4>(simd, rows, out, scratch)
            }
        })
    }

    #[inline(always)]
    fn apply_by<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        rows: &[f32],
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        for head in 0..self.heads {
            self.read_head(simd, rows, head, scratch);
            let blocks = out.chunks_mut(LANES * self.width);
            for (first, out) in (0..).step_by(LANES).zip(blocks) {
                let block = Block { head, first };
                let (keys, shares) = self.weigh::<S, TILE>(simd, rows, block, scratch);
                let weights = &mut scratch.scores[keys.clone()];
                self.drop_out(simd, block, keys.start, weights);
                let columns = self.columns(0, head);
                for (part, start) in columns.clone().step_by(LANES).enumerate() {
                    let values = &scratch.values.part(part)[keys.clone()];
                    let sums = weighted_sums::<S, TILE>(simd, values, weights, shares);
                    write_rows(sums, out, self.width, start..columns.end);
                }
            }
        }
    }

    fn head_width(&self) -> usize {
        self.width / self.heads
    }

    fn scale(&self) -> f32 {
        (self.head_width() as f32).sqrt().recip()
    }

    /// A head's columns among the queries (0), the keys (1) or the values (2).
    fn columns(&self, third: usize, head: usize) -> Range<usize> {
        let start = third * self.width + head * self.head_width();
        start..start + self.head_width()
    }

    #[inline(always)]
    fn read_head<S: Simd>(&self, simd: S, rows: &[f32], head: usize, scratch: &mut Scratch) {
        scratch
            .keys
            .read(simd, rows, 3 * self.width, self.columns(1, head));
        scratch
            .values
            .read(simd, rows, 3 * self.width, self.columns(2, head));
    }

    /// Leaves the numerators of the softmax in the scratch memory. Returns the keys that have one,
    /// and one over each denominator. Lanes past the text's end reach no output.
    #[inline(always)]
    fn weigh<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        rows: &[f32],
        Block { head, first }: Block,
        scratch: &mut Scratch,
    ) -> (Range<usize>, f32x16<S>) {
        let row_width = 3 * self.width;
        let tokens = rows.len() / row_width;
        // Keys out of reach are skipped where that saves work, and the bias shuts out the rest.
        let reach = self.geometry.reach.unwrap_or(tokens);
        let keys = first.saturating_sub(reach) / LANES * LANES..tokens.min(first + LANES + reach);
        let Scratch {
            queries, scores, ..
        } = scratch;
        let columns = self.columns(0, head);
        layout::read_columns(
            simd,
            &rows[first * row_width..],
            row_width,
            columns,
            queries,
        );
        dot_products::<S, TILE>(
            simd,
            &scratch.keys,
            keys.clone(),
            queries,
            self.scale(),
            scores,
        );
        let scores = &mut scores[keys.clone()];
        let biases = &self.geometry.biases;
        if let Some(bias) = biases.get(head).or(biases.first()) {
            for (key, score) in keys.clone().zip(scores.iter_mut()) {
                let bias = f32x16::from_slice(simd, bias.at(first, key));
                (f32x16::from_slice(simd, score) + bias).store_slice(score);
            }
        }
        (keys, f32x16::splat(simd, 1.0) / exponentiate(simd, scores))
    }

    /// Masks a vector for each key from `first_key` on.
    #[inline(always)]
    fn drop_out<S: Simd>(&self, simd: S, block: Block, first_key: usize, vectors: &mut [Vector]) {
        if self.dropout.rate > 0.0 {
            for (key, vector) in (first_key..).zip(vectors) {
                let number = (block.head * self.mask_side + key) * self.mask_side + block.first;
                let mask = self.dropout.from(number).mask(simd);
                (f32x16::from_slice(simd, vector) * mask).store_slice(vector);
            }
        }
    }
}

/// Replaces the scores by the numerators of their softmax, and returns its denominator.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [Vector]) -> f32x16<S> {
    let mut peak = f32x16::splat(simd, f32::MIN);
    for score in scores.iter() {
        peak = peak.max(f32x16::from_slice(simd, score));
    }
    let lowest = f32x16::splat(simd, LOWEST_SCORE);
    for score in scores.iter_mut() {
        (f32x16::from_slice(simd, score) - peak)
            .max(lowest)
            .store_slice(score);
    }
    rten_vecmath::Exp {}.map_mut(scores.as_flattened_mut());
    let mut sum = f32x16::splat(simd, 0.0);
    for score in scores.iter() {
        sum += f32x16::from_slice(simd, score);
    }
    sum
}

//! Attention's backward pass. It computes the weights again, so nothing that grows with the square
//! of a text's length is ever stored (Dao et al. 2022).

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};

use super::layout::{self, Head, Vector, add_by_rows, dot_products, weighted_sums, write_rows};
use super::{Attention, Block, Scratch};
use crate::kernels::positions::relative_bucket;
use crate::kernels::{LANES, LEVEL, fills_one_register};

#[derive(Default)]
struct Gradients {
    queries: Head,
    d_out: Head,
    d_keys: Head,
    d_values: Head,
    /// `[head width]`, with a lane for each query.
    d_columns: Vec<Vector>,
    /// `[tokens]`, with a lane for each query.
    d_scores: Vec<Vector>,
    masks: Vec<Vector>,
    /// By `query − key + tokens`.
    d_offsets: Vec<f32>,
}

impl Attention<'_> {
    /// From the gradient of [`Self::apply`]'s output to that of its `rows`. Queries that have no
    /// output are left as they are. Unless it is empty, `d_relative` has the gradient of the relative
    /// bias added to it.
    pub fn backward(
        &self,
        rows: &[f32],
        d_out: &[f32],
        d_rows: &mut [f32],
        d_relative: &mut [f32],
    ) {
        dispatch!(*LEVEL, simd => {
            if fills_one_register(simd) {
                self.backward_by::<_, 16>(simd, rows, d_out, d_rows, d_relative)
            } else {
                self.backward_by::<_, 4>(simd, rows, d_out, d_rows, d_relative)
            }
        })
    }

    #[inline(always)]
    fn backward_by<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        rows: &[f32],
        d_out: &[f32],
        d_rows: &mut [f32],
        d_relative: &mut [f32],
    ) {
        let row_width = 3 * self.width;
        let tokens = rows.len() / row_width;
        let scratch = &mut Scratch::default();
        let found = &mut Gradients::default();
        for head in 0..self.heads {
            let columns = self.columns(0, head);
            self.read_head(simd, rows, head, scratch);
            found.queries.read(simd, rows, row_width, columns.clone());
            found.d_out.read(simd, d_out, self.width, columns.clone());
            found.d_keys.clear(tokens, self.head_width());
            found.d_values.clear(tokens, self.head_width());
            found.d_offsets.clear();
            found.d_offsets.resize(2 * tokens + LANES, 0.0);
            let blocks = d_out.chunks(LANES * self.width);
            for (first, d_out) in (0..).step_by(LANES).zip(blocks) {
                let block = Block { head, first };
                let (keys, shares) = self.weigh::<S, TILE>(simd, rows, block, scratch);
                layout::read_columns(
                    simd,
                    d_out,
                    self.width,
                    columns.clone(),
                    &mut found.d_columns,
                );
                let Gradients {
                    d_columns,
                    d_scores,
                    ..
                } = found;
                dot_products::<S, TILE>(
                    simd,
                    &scratch.values,
                    keys.clone(),
                    d_columns,
                    1.0,
                    d_scores,
                );
                let weights = &mut scratch.scores[keys.clone()];
                self.through_softmax(simd, block, keys.clone(), shares, weights, found);
                if !d_relative.is_empty() {
                    for key in keys.clone() {
                        let sums = &mut found.d_offsets[tokens + first - key..][..LANES];
                        for (sum, value) in sums.iter_mut().zip(found.d_scores[key]) {
                            *sum += value;
                        }
                    }
                }
                let d_rows = &mut d_rows[first * row_width..][..3 * d_out.len()];
                for (part, start) in columns.clone().step_by(LANES).enumerate() {
                    let own_keys = &scratch.keys.part(part)[keys.clone()];
                    let d_scores = &found.d_scores[keys.clone()];
                    let one = f32x16::splat(simd, 1.0);
                    let d_queries = weighted_sums::<S, TILE>(simd, own_keys, d_scores, one);
                    write_rows(d_queries, d_rows, row_width, start..columns.end);
                    let queries = &found.queries.part(part)[first..];
                    let d_keys = found.d_keys.part_mut(part);
                    spread::<S, TILE>(simd, &found.d_scores, keys.clone(), queries, d_keys);
                    let d_out = &found.d_out.part(part)[first..];
                    let d_values = found.d_values.part_mut(part);
                    spread::<S, TILE>(simd, &scratch.scores, keys.clone(), d_out, d_values);
                }
            }
            found
                .d_keys
                .write(simd, d_rows, row_width, self.columns(1, head));
            found
                .d_values
                .write(simd, d_rows, row_width, self.columns(2, head));
            if !d_relative.is_empty() {
                for (offset, sum) in (-(tokens as isize)..).zip(&found.d_offsets) {
                    d_relative[relative_bucket(offset) * self.heads + head] += sum / self.scale();
                }
            }
        }
    }

    /// Turns the numerators in `weights` into the weights that were applied, and the gradient of
    /// those into that of the unscaled scores.
    #[inline(always)]
    fn through_softmax<S: Simd>(
        &self,
        simd: S,
        block: Block,
        keys: Range<usize>,
        shares: f32x16<S>,
        weights: &mut [Vector],
        found: &mut Gradients,
    ) {
        found.masks.resize(keys.len(), [0.0; LANES]);
        found.masks.as_flattened_mut().fill(1.0);
        self.drop_out(simd, block, keys.start, &mut found.masks);
        let d_scores = &mut found.d_scores[keys];
        let mut mean = f32x16::splat(simd, 0.0);
        for ((weight, d_score), mask) in weights.iter().zip(&mut *d_scores).zip(&found.masks) {
            let d_weight = f32x16::from_slice(simd, d_score) * f32x16::from_slice(simd, mask);
            mean += d_weight * f32x16::from_slice(simd, weight);
            d_weight.store_slice(d_score);
        }
        mean *= shares;
        let scale = self.scale();
        for ((weight, d_score), mask) in weights.iter_mut().zip(d_scores).zip(&found.masks) {
            let share = f32x16::from_slice(simd, weight) * shares;
            ((f32x16::from_slice(simd, d_score) - mean) * share * scale).store_slice(d_score);
            (share * f32x16::from_slice(simd, mask)).store_slice(weight);
        }
    }
}

/// Adds to each key's sum the queries' `vectors`, weighted by that key's `weights`.
#[inline(always)]
fn spread<S: Simd, const TILE: usize>(
    simd: S,
    weights: &[Vector],
    keys: Range<usize>,
    vectors: &[Vector],
    sums: &mut [Vector],
) {
    for key in keys.clone().step_by(TILE) {
        let mut tile = [f32x16::splat(simd, 0.0); TILE];
        add_by_rows(simd, &mut tile, &weights[key..], vectors);
        for at in 0..TILE {
            if key + at < keys.end {
                let sum = &mut sums[key + at];
                (f32x16::from_slice(simd, sum) + tile[at]).store_slice(sum);
            }
        }
    }
}

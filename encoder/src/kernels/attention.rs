//! Self-attention within one text, in single precision.
//!
//! Sixteen queries lie side by side in a vector. Both products are then sums of vectors times
//! scalars, and the softmax never sums across a vector.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rten_simd::SimdUnaryOp;

use super::{LANES, LEVEL};

/// A score this far below the best counts for nothing, and its exponential is still far from the
/// denormal numbers that CPUs are slow with.
const LOWEST_SCORE: f32 = -50.0;

type Vector = [f32; LANES];

/// What is added to a score, by how far the query lies after the key.
pub struct OffsetBias {
    values: Vec<f32>,
    /// Where the offset 0 lies among the values.
    centre: usize,
}

impl OffsetBias {
    /// For texts of up to `max_length` tokens.
    pub fn new(max_length: usize, bias: impl Fn(isize) -> f32) -> Self {
        let centre = max_length + LANES;
        let offsets = -(centre as isize)..=centre as isize;
        Self {
            values: offsets.map(bias).collect(),
            centre,
        }
    }
}

/// Rotary positions (Su et al. 2021): the cosines and sines of `[positions, head width / 2]` angles.
pub struct Rotation {
    turns: Vec<[f32; 2]>,
    half_width: usize,
}

impl Rotation {
    pub fn new(max_length: usize, head_width: usize, base: f32) -> Self {
        let half_width = head_width / 2;
        let frequency = |at: usize| base.powf(2.0 * at as f32 / head_width as f32).recip();
        let frequencies: Vec<f32> = (0..half_width).map(frequency).collect();
        let mut turns = Vec::new();
        for position in 0..max_length {
            let angles = frequencies.iter().map(|step| position as f32 * step);
            turns.extend(angles.map(|angle| [angle.cos(), angle.sin()]));
        }
        Self { turns, half_width }
    }

    /// Turns the queries and keys in one text's rows of queries, keys and values.
    pub fn apply(&self, rows: &mut [f32], width: usize) {
        let turns = self.turns.chunks_exact(self.half_width.max(1));
        for (row, turns) in rows.chunks_exact_mut(3 * width).zip(turns) {
            for head in row[..2 * width].chunks_exact_mut(2 * self.half_width) {
                let (first, second) = head.split_at_mut(self.half_width);
                for ((x, y), [cos, sin]) in first.iter_mut().zip(second).zip(turns) {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        }
    }
}

pub struct Attention<'a> {
    pub width: usize,
    pub heads: usize,
    /// None, one for all heads, or one for each.
    pub biases: &'a [OffsetBias],
    /// Keys further than this from a query are skipped where that saves work. The bias must shut
    /// them out.
    pub reach: Option<usize>,
}

/// One head's part of a text, laid out for the products. A tile holds the results that are summed at
/// once, each in registers of its own.
#[derive(Default)]
pub struct Scratch {
    /// `[tokens / tile, head width, tile]`
    keys: Vec<f32>,
    /// `[head width / tile, tokens, tile]`
    values: Vec<f32>,
    /// `[head width]`
    queries: Vec<Vector>,
    /// `[tokens]`
    scores: Vec<Vector>,
}

impl Attention<'_> {
    /// From one text's `[tokens, 3 × width]` queries, keys and values to `[tokens, width]`.
    pub fn apply(&self, rows: &[f32], out: &mut [f32], scratch: &mut Scratch) {
        dispatch!(*LEVEL, simd => {
            // Eight registers keep the CPU busy. The tile's size does not change any sum.
            if fills_one_register(simd) {
                self.apply_by::<_, 8>(simd, rows, out, scratch)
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
            self.gather_keys_and_values::<TILE>(rows, head, scratch);
            for first in (0..out.len() / self.width).step_by(LANES) {
                self.attend::<S, TILE>(simd, rows, head, first, out, scratch);
            }
        }
    }

    #[inline(always)]
    fn gather_keys_and_values<const TILE: usize>(
        &self,
        rows: &[f32],
        head: usize,
        scratch: &mut Scratch,
    ) {
        let head_width = self.width / self.heads;
        let tokens = rows.len() / (3 * self.width);
        let Scratch { keys, values, .. } = scratch;
        keys.resize(tokens.next_multiple_of(TILE) * head_width, 0.0);
        values.resize(head_width.next_multiple_of(TILE) * tokens, 0.0);
        let keys = keys.as_chunks_mut::<TILE>().0;
        let values = values.as_chunks_mut::<TILE>().0;
        for (token, row) in rows.chunks_exact(3 * self.width).enumerate() {
            let key = &row[self.width + head * head_width..][..head_width];
            for (tile, &part) in keys[token / TILE * head_width..].iter_mut().zip(key) {
                tile[token % TILE] = part;
            }
            let value = &row[2 * self.width + head * head_width..][..head_width];
            let (tiles, rest) = value.as_chunks::<TILE>();
            for (at, &tile) in tiles.iter().enumerate() {
                values[at * tokens + token] = tile;
            }
            if !rest.is_empty() {
                values[tiles.len() * tokens + token][..rest.len()].copy_from_slice(rest);
            }
        }
    }

    /// For the queries from `first` on. Lanes and tiles past the text's end hold stale numbers,
    /// which reach no output.
    #[inline(always)]
    fn attend<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        rows: &[f32],
        head: usize,
        first: usize,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let head_width = self.width / self.heads;
        let tokens = out.len() / self.width;
        let count = LANES.min(tokens - first);
        let scale = (head_width as f32).sqrt().recip();
        scratch.queries.resize(head_width, [0.0; LANES]);
        for lane in 0..count {
            let query = &rows[(first + lane) * 3 * self.width + head * head_width..][..head_width];
            for (vector, part) in scratch.queries.iter_mut().zip(query) {
                vector[lane] = part * scale;
            }
        }

        let reach = self.reach.unwrap_or(tokens);
        let start = first.saturating_sub(reach) / TILE * TILE;
        let end = tokens.min(first + LANES + reach);
        if scratch.scores.len() < tokens + TILE {
            scratch.scores.resize(tokens + TILE, [0.0; LANES]);
        }
        for key in (start..end).step_by(TILE) {
            let keys = &scratch.keys.as_chunks::<TILE>().0[key / TILE * head_width..][..head_width];
            let sums = weighted_sums(simd, keys, &scratch.queries);
            for (score, sum) in scratch.scores[key..][..TILE].iter_mut().zip(sums) {
                sum.store_slice(score);
            }
        }
        let scores = &mut scratch.scores[start..end];
        if let Some(bias) = self.biases.get(head).or(self.biases.first()) {
            for (key, score) in (start..).zip(scores.iter_mut()) {
                let bias = &bias.values[bias.centre + first - key..][..LANES];
                (f32x16::from_slice(simd, score) + f32x16::from_slice(simd, bias))
                    .store_slice(score);
            }
        }
        let shares = f32x16::splat(simd, 1.0) / exponentiate(simd, scores);

        for part in (0..head_width).step_by(TILE) {
            let values = &scratch.values.as_chunks::<TILE>().0[part / TILE * tokens..][start..end];
            let sums = weighted_sums(simd, values, scores);
            for (at, sum) in (part..head_width).zip(sums) {
                let sum = sum * shares;
                let column = out[first * self.width + head * head_width + at..].iter_mut();
                for (out, &value) in column.step_by(self.width).zip(sum.as_slice()) {
                    *out = value;
                }
            }
        }
    }
}

fn fills_one_register<S: Simd>(_: S) -> bool {
    size_of::<S::f32s>() == size_of::<Vector>()
}

/// For each column of `weights`, the sum of `vectors` weighted by it.
#[inline(always)]
fn weighted_sums<S: Simd, const TILE: usize>(
    simd: S,
    weights: &[[f32; TILE]],
    vectors: &[Vector],
) -> [f32x16<S>; TILE] {
    let mut sums = [f32x16::splat(simd, 0.0); TILE];
    for (weights, vector) in weights.iter().zip(vectors) {
        let vector = f32x16::from_slice(simd, vector);
        for (sum, &weight) in sums.iter_mut().zip(weights) {
            *sum = vector.mul_add(f32x16::splat(simd, weight), *sum);
        }
    }
    sums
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

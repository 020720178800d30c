//! Self-attention within one text, in single precision.
//!
//! Sixteen queries lie side by side in a vector. Both products are then sums of vectors times
//! scalars, and the softmax never sums across a vector.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rten_simd::SimdUnaryOp;

use super::{LANES, LEVEL, padded, write_start};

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

/// One head's part of a text, laid out for the products.
#[derive(Default)]
pub struct Scratch {
    /// `[tokens / LANES, head width]`, with a lane for each token.
    keys: Vec<Vector>,
    /// `[head width / LANES, tokens]`, with a lane for each part of a value.
    values: Vec<Vector>,
    /// `[head width]`, with a lane for each token.
    queries: Vec<Vector>,
    /// `[tokens]`, with a lane for each query.
    scores: Vec<Vector>,
}

impl Attention<'_> {
    /// From one text's `[tokens, 3 × width]` queries, keys and values to `[tokens, width]`.
    pub fn apply(&self, rows: &[f32], out: &mut [f32], scratch: &mut Scratch) {
        dispatch!(*LEVEL, simd => {
            // Sums in eight registers keep the CPU busy. A tile's size changes no sum.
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
        let head_width = self.width / self.heads;
        let row_width = 3 * self.width;
        let tokens = rows.len() / row_width;
        scratch
            .keys
            .resize(tokens.div_ceil(LANES) * head_width, [0.0; LANES]);
        scratch
            .values
            .resize(head_width.div_ceil(LANES) * tokens, [0.0; LANES]);
        scratch.queries.resize(head_width, [0.0; LANES]);
        scratch
            .scores
            .resize(scratch.scores.len().max(tokens + TILE), [0.0; LANES]);
        for head in 0..self.heads {
            let column = head * head_width;
            let blocks = || rows.chunks(LANES * row_width);
            for (block, keys) in blocks().zip(scratch.keys.chunks_exact_mut(head_width)) {
                read_columns(simd, &block[self.width + column..], row_width, keys);
            }
            for (token, row) in rows.chunks_exact(row_width).enumerate() {
                for (at, part) in row[2 * self.width + column..][..head_width]
                    .chunks(LANES)
                    .enumerate()
                {
                    scratch.values[at * tokens + token] = padded(part);
                }
            }
            for (number, block) in blocks().enumerate() {
                read_columns(simd, &block[column..], row_width, &mut scratch.queries);
                self.attend::<S, TILE>(simd, head, number * LANES, out, scratch);
            }
        }
    }

    /// For the queries from `first` on. Lanes past the text's end reach no output.
    #[inline(always)]
    fn attend<S: Simd, const TILE: usize>(
        &self,
        simd: S,
        head: usize,
        first: usize,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let head_width = self.width / self.heads;
        let tokens = out.len() / self.width;
        let scale = (head_width as f32).sqrt().recip();
        let reach = self.reach.unwrap_or(tokens);
        let start = first.saturating_sub(reach) / LANES * LANES;
        let end = tokens.min(first + LANES + reach);
        let bias = self.biases.get(head).or(self.biases.first());
        for key in (start..end).step_by(TILE) {
            let keys = &scratch.keys[key / LANES * head_width..][..head_width];
            let sums = weighted_sums::<S, TILE>(simd, keys, key % LANES, &scratch.queries);
            for (score, sum) in scratch.scores[key..][..TILE].iter_mut().zip(sums) {
                (sum * scale).store_slice(score);
            }
        }
        let scores = &mut scratch.scores[start..end];
        if let Some(bias) = bias {
            for (key, score) in (start..).zip(scores.iter_mut()) {
                let bias = &bias.values[bias.centre + first - key..][..LANES];
                (f32x16::from_slice(simd, score) + f32x16::from_slice(simd, bias))
                    .store_slice(score);
            }
        }
        let shares = f32x16::splat(simd, 1.0) / exponentiate(simd, scores);

        for part in (0..head_width).step_by(LANES) {
            let values = &scratch.values[part / LANES * tokens..][start..end];
            let mut square = [shares; LANES];
            for lane in (0..LANES).step_by(TILE) {
                let sums = weighted_sums::<S, TILE>(simd, values, lane, scores);
                for at in 0..TILE {
                    square[lane + at] *= sums[at];
                }
            }
            let rows = out[first * self.width..].chunks_exact_mut(self.width);
            for (row, vector) in rows.zip(transposed(square)) {
                write_start(
                    vector.into(),
                    &mut row[head * head_width..][part..head_width],
                );
            }
        }
    }
}

fn fills_one_register<S: Simd>(_: S) -> bool {
    size_of::<S::f32s>() == size_of::<Vector>()
}

/// Fills a vector with each of the first columns of up to `LANES` rows, which start `stride` apart.
#[inline(always)]
fn read_columns<S: Simd>(simd: S, rows: &[f32], stride: usize, columns: &mut [Vector]) {
    for (at, columns) in columns.chunks_mut(LANES).enumerate() {
        let mut square = [f32x16::splat(simd, 0.0); LANES];
        for (vector, row) in square.iter_mut().zip(rows.chunks(stride)) {
            *vector = f32x16::from_slice(simd, &padded(&row[at * LANES..]));
        }
        for (column, vector) in columns.iter_mut().zip(transposed(square)) {
            vector.store_slice(column);
        }
    }
}

/// Four perfect shuffles of its rows transpose a square of 16.
#[inline(always)]
fn transposed<S: Simd>(mut square: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = square;
        for at in 0..LANES / 2 {
            square[2 * at] = before[at].zip_low(before[at + LANES / 2]);
            square[2 * at + 1] = before[at].zip_high(before[at + LANES / 2]);
        }
    }
    square
}

/// For `TILE` lanes of `weights` from `lane` on, the sum of `vectors` weighted by each.
#[inline(always)]
fn weighted_sums<S: Simd, const TILE: usize>(
    simd: S,
    weights: &[Vector],
    lane: usize,
    vectors: &[Vector],
) -> [f32x16<S>; TILE] {
    assert!(lane <= LANES - TILE);
    let mut sums = [f32x16::splat(simd, 0.0); TILE];
    for (weights, vector) in weights.iter().zip(vectors) {
        let vector = f32x16::from_slice(simd, vector);
        for (sum, &weight) in sums.iter_mut().zip(&weights[lane..lane + TILE]) {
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

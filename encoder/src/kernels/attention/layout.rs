//! One head's values in vectors, and the small products between them.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::kernels::{LANES, padded, prefetch_line, read_square, transposed, write_vector};

pub type Vector = [f32; LANES];

/// `[head width / LANES, tokens]`: each token's values, in parts of one vector. Zeros pad the
/// tokens to a multiple of `LANES`.
#[derive(Default)]
pub struct Head {
    vectors: Vec<Vector>,
    tokens: usize,
}

impl Head {
    #[inline(always)]
    pub fn clear(&mut self, tokens: usize, head_width: usize) {
        self.tokens = tokens.next_multiple_of(LANES);
        self.vectors.clear();
        self.vectors
            .resize(head_width.div_ceil(LANES) * self.tokens, [0.0; LANES]);
    }

    #[inline(always)]
    pub fn read<S: Simd>(
        &mut self,
        simd: S,
        rows: &[f32],
        row_width: usize,
        columns: Range<usize>,
    ) {
        self.clear(rows.len() / row_width, columns.len());
        for (part, start) in columns.clone().step_by(LANES).enumerate() {
            for (vector, row) in self
                .part_mut(part)
                .iter_mut()
                .zip(rows.chunks_exact(row_width))
            {
                // The next head reads these, and nothing else would foresee such a stride.
                prefetch_line::<false>(row.as_ptr().wrapping_add(start + columns.len()).cast());
                match row[start..columns.end].first_chunk::<LANES>() {
                    Some(whole) => f32x16::from_slice(simd, whole).store_slice(vector),
                    None => *vector = padded(&row[start..columns.end]),
                }
            }
        }
    }

    #[inline(always)]
    pub fn write<S: Simd>(
        &self,
        simd: S,
        rows: &mut [f32],
        row_width: usize,
        columns: Range<usize>,
    ) {
        for (part, start) in columns.clone().step_by(LANES).enumerate() {
            for (vector, row) in self.part(part).iter().zip(rows.chunks_exact_mut(row_width)) {
                write_vector(
                    f32x16::from_slice(simd, vector),
                    &mut row[start..columns.end],
                );
            }
        }
    }

    #[inline(always)]
    pub fn part(&self, part: usize) -> &[Vector] {
        &self.vectors[part * self.tokens..][..self.tokens]
    }

    #[inline(always)]
    pub fn part_mut(&mut self, part: usize) -> &mut [Vector] {
        &mut self.vectors[part * self.tokens..][..self.tokens]
    }
}

/// Fills a vector with each of these columns of the first `LANES` rows. Zeros pad both.
#[inline(always)]
pub fn read_columns<S: Simd>(
    simd: S,
    rows: &[f32],
    row_width: usize,
    columns: Range<usize>,
    out: &mut Vec<Vector>,
) {
    out.resize(columns.len().next_multiple_of(LANES), [0.0; LANES]);
    for (start, out) in columns
        .clone()
        .step_by(LANES)
        .zip(out.as_chunks_mut::<LANES>().0)
    {
        for row in rows.chunks_exact(row_width).take(LANES) {
            prefetch_line::<false>(row.as_ptr().wrapping_add(start + columns.len()).cast());
        }
        for (column, vector) in
            out.iter_mut()
                .zip(read_square(simd, rows, row_width, start..columns.end))
        {
            vector.store_slice(column);
        }
    }
}

/// The reverse of [`read_columns`], for up to `LANES` columns.
#[inline(always)]
pub fn write_rows<S: Simd>(
    square: [f32x16<S>; LANES],
    rows: &mut [f32],
    row_width: usize,
    columns: Range<usize>,
) {
    let square = transposed(square);
    if columns.len() < LANES {
        for (row, vector) in rows.chunks_exact_mut(row_width).zip(square) {
            write_vector(vector, &mut row[columns.clone()]);
        }
        return;
    }
    for (at, vector) in square.iter().enumerate() {
        let start = at * row_width + columns.start;
        if let Some(row) = rows.get_mut(start..start + LANES) {
            vector.store_slice(row);
        }
    }
}

/// Adds to each of `sums` the `vectors`, weighted by the lanes of its own row of `weights`.
#[inline(always)]
pub fn add_by_rows<S: Simd, const TILE: usize>(
    simd: S,
    sums: &mut [f32x16<S>; TILE],
    weights: &[Vector],
    vectors: &[Vector],
) {
    let weights = &weights[..TILE];
    for (lane, vector) in vectors[..LANES].iter().enumerate() {
        let vector = f32x16::from_slice(simd, vector);
        for at in 0..TILE {
            sums[at] = vector.mul_add(f32x16::splat(simd, weights[at][lane]), sums[at]);
        }
    }
}

/// `out[token] = scale × (head[token] · columns)` for these tokens, which start on a tile.
#[inline(always)]
pub fn dot_products<S: Simd, const TILE: usize>(
    simd: S,
    head: &Head,
    tokens: Range<usize>,
    columns: &[Vector],
    scale: f32,
    out: &mut Vec<Vector>,
) {
    out.resize(out.len().max(head.tokens), [0.0; LANES]);
    for token in tokens.step_by(TILE) {
        let mut sums = [f32x16::splat(simd, 0.0); TILE];
        for (part, columns) in columns.chunks_exact(LANES).enumerate() {
            add_by_rows(simd, &mut sums, &head.part(part)[token..], columns);
        }
        for (out, sum) in out[token..][..TILE].iter_mut().zip(sums) {
            (sum * scale).store_slice(out);
        }
    }
}

/// For each lane of `weights`, the sum of `vectors` weighted by it, times `scale`.
#[inline(always)]
pub fn weighted_sums<S: Simd, const TILE: usize>(
    simd: S,
    weights: &[Vector],
    vectors: &[Vector],
    scale: f32x16<S>,
) -> [f32x16<S>; LANES] {
    let mut square = [scale; LANES];
    for lane in (0..LANES).step_by(TILE) {
        let mut sums = [f32x16::splat(simd, 0.0); TILE];
        for (weights, vector) in weights.iter().zip(vectors) {
            let vector = f32x16::from_slice(simd, vector);
            for (sum, &weight) in sums.iter_mut().zip(&weights[lane..lane + TILE]) {
                *sum = vector.mul_add(f32x16::splat(simd, weight), *sum);
            }
        }
        for at in 0..TILE {
            square[lane + at] *= sums[at];
        }
    }
    square
}

//! AVX-512's bfloat16 dot product, which does twice the work of a single-precision multiply-add. No
//! Rust matrix library uses it yet.
//!
//! The instruction takes *pairs*: two bfloat16 values that are neighbours in the summed dimension,
//! held in one word.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::tile::{LANES, Line, Tile};
use crate::ops::cpu::prefetch_line;

/// How many values ahead of reading a matrix is prefetched.
const AHEAD: usize = 1024;

/// Proof that the CPU has the instructions.
#[derive(Debug, Clone, Copy)]
pub struct Cpu(());

impl Cpu {
    pub fn detect() -> Option<Self> {
        let able = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        able.then_some(Self(()))
    }

    /// Pairs each row of `width` with the next, for as many columns from `first` on as a step holds.
    /// An odd row out is paired with zeros.
    pub fn pair_rows(self, rows: &[f32], width: usize, first: usize, steps: &mut [[Line; 4]]) {
        // SAFETY: `self` proves the instructions.
        unsafe { pair_rows(rows, width, first, steps) }
    }

    /// Pairs the neighbours within each row of `width`, which is padded to whole lines.
    pub fn pair_columns(self, rows: &[f32], width: usize) -> Vec<Line> {
        // SAFETY: `self` proves the instructions.
        unsafe { pair_columns(rows, width) }
    }

    /// # Safety
    /// As for [`Tile::compute`].
    pub unsafe fn compute(self, tile: &Tile) {
        // SAFETY: `self` proves the instructions, and the caller promises the rest.
        unsafe { compute(tile) }
    }
}

#[target_feature(enable = "avx512bf16,avx512bw")]
fn pair_rows(rows: &[f32], width: usize, first: usize, steps: &mut [[Line; 4]]) {
    const ORDER: [u16; 32] = {
        let mut order = [0; 32];
        let mut at = 0;
        while at < 32 {
            order[at] = (at / 2 + at % 2 * LANES) as u16;
            at += 1;
        }
        order
    };
    // SAFETY: both types are 64 plain bytes.
    let order = unsafe { transmute::<[u16; 32], __m512i>(ORDER) };
    for (pair, lines) in rows.chunks(2 * width).zip(steps) {
        let (even, odd) = pair.split_at(width);
        for at in 0..8 {
            // The next panel reads these.
            let next = at / 4 * width + first + (4 + at % 4) * LANES;
            prefetch_line::<false>(pair.as_ptr().wrapping_add(next).cast());
        }
        let even = load::<4>(even, first);
        let odd = load::<4>(odd, first);
        for (at, line) in lines.iter_mut().enumerate() {
            *line = to_line(_mm512_permutexvar_epi16(order, round(even[at], odd[at])));
        }
    }
}

#[target_feature(enable = "avx512bf16,avx512bw")]
fn pair_columns(rows: &[f32], width: usize) -> Vec<Line> {
    let row_lines = width.div_ceil(2 * LANES);
    let length = rows.len() / width * row_lines;
    let mut lines = Vec::with_capacity(length);
    let room = lines.spare_capacity_mut().chunks_exact_mut(row_lines);
    for (row, lines) in rows.chunks_exact(width).zip(room) {
        for (column, line) in (0..).step_by(2 * LANES).zip(lines) {
            for ahead in [AHEAD, AHEAD + LANES] {
                prefetch_line::<true>(row.as_ptr().wrapping_add(column + ahead).cast());
            }
            let [low, high] = load(row, column);
            line.write(to_line(round(low, high)));
        }
    }
    // SAFETY: every line of every row was written.
    unsafe { lines.set_len(length) };
    lines
}

/// Vectors from `start` on, with zeros past the end.
#[inline]
#[target_feature(enable = "avx512f")]
fn load<const N: usize>(values: &[f32], start: usize) -> [__m512; N] {
    let mut vectors = [_mm512_setzero_ps(); N];
    let whole = start + N * LANES <= values.len();
    for (at, vector) in vectors.iter_mut().enumerate() {
        let start = start + at * LANES;
        let from = values.as_ptr().wrapping_add(start);
        // SAFETY: the length was checked, or else the mask keeps the read inside `values`.
        *vector = unsafe {
            if whole {
                _mm512_loadu_ps(from)
            } else {
                let lanes = values.len().saturating_sub(start).min(LANES);
                _mm512_maskz_loadu_ps(((1_u32 << lanes) - 1) as u16, from)
            }
        };
    }
    vectors
}

#[inline]
#[target_feature(enable = "avx512bf16")]
fn round(low: __m512, high: __m512) -> __m512i {
    // SAFETY: both types are 64 plain bytes.
    unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn to_line(vector: __m512i) -> Line {
    // SAFETY: both types are 64 plain bytes.
    unsafe { transmute::<__m512i, Line>(vector) }
}

#[target_feature(enable = "avx512bf16")]
unsafe fn compute(tile: &Tile) {
    // SAFETY: as the caller promises; every transmute is between types of 64 plain bytes.
    unsafe {
        tile.compute::<__m512, 4>(
            _mm512_setzero_ps(),
            #[inline(always)]
            |sum, word, line| {
                _mm512_dpbf16_ps(
                    sum,
                    transmute::<__m512, __m512bh>(_mm512_set1_ps(word)),
                    transmute::<Line, __m512bh>(line),
                )
            },
            #[inline(always)]
            |sum| transmute::<__m512, [f32; LANES]>(sum),
        )
    }
}

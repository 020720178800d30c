//! The 8-bit product on AVX2.
//!
//! Libraries widen every product to 32 bits at once, which takes a second multiplication. This
//! kernel sums a whole group in 16 bits first, and so needs little more than half as many. The CPU
//! multiplies bytes from 0 to 255, which could overflow those sums. So each starts from −128 times
//! its weights and wraps: it ends as the sum for inputs from −128 to 127, which is known to fit.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::int8::{GROUP, Inputs, PANEL, STEP, TILE_ROWS, Weights};

const STEPS: usize = GROUP / STEP;

/// One value for each output of a panel, or two of 16 bits.
type Line = [__m256i; 2];
/// A panel's weights for one group of inputs.
type Group = [[i8; PANEL * STEP]; STEPS];

/// Proof that the CPU has the instructions.
#[derive(Clone, Copy)]
pub struct Cpu(());

impl Cpu {
    pub fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx2").then_some(Self(()))
    }

    pub fn multiply(self, inputs: &Inputs, weights: &Weights, bias: &[f32], out: &mut [f32]) {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { multiply(inputs, weights, bias, out) }
    }
}

#[target_feature(enable = "avx2")]
fn multiply(inputs: &Inputs, weights: &Weights, bias: &[f32], out: &mut [f32]) {
    let mut starts = Vec::new();
    for panel in weights.split(bias) {
        let groups: &[Group] = panel.steps.as_chunks().0;
        find_starts(groups, &mut starts);
        for (first_row, tile) in inputs.tiles() {
            let sums = sum_tile(tile, groups, &starts);
            for (row, &sums) in (first_row..inputs.rows()).zip(&sums) {
                panel.finish(inputs, row, cast(sums), 128, out);
            }
        }
    }
}

/// Finds where each group's sums start.
#[target_feature(enable = "avx2")]
fn find_starts(panel: &[Group], starts: &mut Vec<Line>) {
    starts.clear();
    for group in panel {
        let mut sums = [_mm256_setzero_si256(); 2];
        for step in group {
            let weights: Line = pod_read_unaligned(bytemuck::cast_slice(step));
            for half in 0..2 {
                let pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), weights[half]);
                sums[half] = _mm256_add_epi16(sums[half], pairs);
            }
        }
        for sum in &mut sums {
            *sum = _mm256_mullo_epi16(*sum, _mm256_set1_epi16(-128));
        }
        starts.push(sums);
    }
}

/// Adds neighbouring 16-bit sums into 32 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn widen(sums: __m256i) -> __m256i {
    _mm256_madd_epi16(sums, _mm256_set1_epi16(1))
}

/// The sums of `(byte − 128) × weight`. Those in 16 bits take 12 of the 16 registers.
#[inline]
#[target_feature(enable = "avx2")]
fn sum_tile(tile: &[u8], panel: &[Group], starts: &[Line]) -> [Line; TILE_ROWS] {
    let mut rows: [&[[u8; GROUP]]; TILE_ROWS] = [&[]; TILE_ROWS];
    for (at, row) in rows.iter_mut().enumerate() {
        *row = &tile.as_chunks().0[at * panel.len()..][..panel.len()];
    }
    let mut totals = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
    for (at, (group, &start)) in panel.iter().zip(starts).enumerate() {
        let mut sums = [start; TILE_ROWS];
        for (step, weights) in group.iter().enumerate() {
            let weights: Line = pod_read_unaligned(bytemuck::cast_slice(weights));
            for row in 0..TILE_ROWS {
                let bytes =
                    _mm256_set1_epi32(i32::from_le_bytes(rows[row][at].as_chunks().0[step]));
                for half in 0..2 {
                    let pairs = _mm256_maddubs_epi16(bytes, weights[half]);
                    sums[row][half] = _mm256_add_epi16(sums[row][half], pairs);
                }
            }
        }
        for row in 0..TILE_ROWS {
            for half in 0..2 {
                totals[row][half] = _mm256_add_epi32(totals[row][half], widen(sums[row][half]));
            }
        }
    }
    totals
}

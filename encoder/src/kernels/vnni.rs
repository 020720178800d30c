//! The 8-bit product on CPUs with VNNI, whose one instruction multiplies and sums in 32 bits.
//!
//! It reads the weights where they lie, so a mapped file needs no converting.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::int8::{Inputs, PANEL, Panel, STEP, TILE_ROWS, Weights};

/// Panels that AVX-512 takes at once. Their sums fill 24 of its 32 registers.
const WIDE_PANELS: usize = 4;

/// Proof that the CPU has the instructions for vectors of 512 bits.
#[derive(Clone, Copy)]
pub struct Wide(());

/// Proof that it has those for vectors of 256 bits, as recent laptops do.
#[derive(Clone, Copy)]
pub struct Narrow(());

impl Wide {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni");
        has_all.then_some(Self(()))
    }

    pub fn multiply(self, inputs: &Inputs, weights: &Weights, bias: &[f32], out: &mut [f32]) {
        let mut panels = &weights.split(bias)[..];
        while let Some((group, rest)) = panels.split_first_chunk::<WIDE_PANELS>() {
            // SAFETY: `self` proves that the CPU has the instructions.
            unsafe { multiply_wide(inputs, group, out) };
            panels = rest;
        }
        for panel in panels {
            // SAFETY: as above.
            unsafe { multiply_wide(inputs, std::array::from_ref(panel), out) };
        }
    }
}

impl Narrow {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("avxvnni");
        has_all.then_some(Self(()))
    }

    pub fn multiply(self, inputs: &Inputs, weights: &Weights, bias: &[f32], out: &mut [f32]) {
        for panel in weights.split(bias) {
            // SAFETY: `self` proves that the CPU has the instructions.
            unsafe { multiply_narrow(inputs, &panel, out) };
        }
    }
}

/// A tile's rows, in steps.
#[inline(always)]
fn rows_of(tile: &[u8], steps: usize) -> [&[[u8; STEP]]; TILE_ROWS] {
    let mut rows: [&[[u8; STEP]]; TILE_ROWS] = [&[]; TILE_ROWS];
    for (at, row) in rows.iter_mut().enumerate() {
        *row = &tile.as_chunks().0[at * steps..][..steps];
    }
    rows
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn multiply_wide<const PANELS: usize>(inputs: &Inputs, panels: &[Panel; PANELS], out: &mut [f32]) {
    for (first_row, tile) in inputs.tiles() {
        let sums = sum_wide(tile, panels);
        for (row, sums) in (first_row..inputs.rows()).zip(&sums) {
            for (panel, &sums) in panels.iter().zip(sums) {
                // SAFETY: both types are 64 bytes, of which any are valid.
                let sums = unsafe { std::mem::transmute::<__m512i, [i32; PANEL]>(sums) };
                panel.finish(inputs, row, sums, 0, out);
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn sum_wide<const PANELS: usize>(
    tile: &[u8],
    panels: &[Panel; PANELS],
) -> [[__m512i; PANELS]; TILE_ROWS] {
    let steps = panels[0].steps.len();
    let rows = rows_of(tile, steps);
    let mut weights: [&[[i8; PANEL * STEP]]; PANELS] = [&[]; PANELS];
    for (weights, panel) in weights.iter_mut().zip(panels) {
        *weights = &panel.steps[..steps];
    }
    let mut sums = [[_mm512_setzero_si512(); PANELS]; TILE_ROWS];
    for step in 0..steps {
        let mut vectors = [_mm512_setzero_si512(); PANELS];
        for panel in 0..PANELS {
            // SAFETY: a step of a panel is as long as a vector.
            vectors[panel] = unsafe { _mm512_loadu_si512(weights[panel][step].as_ptr().cast()) };
        }
        for row in 0..TILE_ROWS {
            let bytes = _mm512_set1_epi32(i32::from_le_bytes(rows[row][step]));
            for panel in 0..PANELS {
                sums[row][panel] = _mm512_dpbusd_epi32(sums[row][panel], bytes, vectors[panel]);
            }
        }
    }
    sums
}

#[target_feature(enable = "avx2,avxvnni")]
fn multiply_narrow(inputs: &Inputs, panel: &Panel, out: &mut [f32]) {
    for (first_row, tile) in inputs.tiles() {
        let rows = rows_of(tile, panel.steps.len());
        let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
        for (step, weights) in panel.steps.iter().enumerate() {
            let weights: [__m256i; 2] = pod_read_unaligned(cast_slice(weights));
            for row in 0..TILE_ROWS {
                let bytes = _mm256_set1_epi32(i32::from_le_bytes(rows[row][step]));
                for half in 0..2 {
                    sums[row][half] =
                        _mm256_dpbusd_avx_epi32(sums[row][half], bytes, weights[half]);
                }
            }
        }
        for (row, sums) in (first_row..inputs.rows()).zip(sums) {
            panel.finish(inputs, row, cast(sums), 0, out);
        }
    }
}

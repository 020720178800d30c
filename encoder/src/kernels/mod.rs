//! The arithmetic of an encoder's layers, on one core.
//!
//! Each row is computed by itself, and sums run in an order that does not follow the width of the
//! CPU's vectors. So a text's states do not depend on its batch.

pub mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
pub mod dropout;
pub(crate) mod int8;
pub mod positions;
#[cfg(target_arch = "x86_64")]
mod vnni;

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use rten_simd::SimdUnaryOp;

use crate::config::Activation;

static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);
const LANES: usize = 16;

/// rten-gemm spreads over rayon's pool, and its order of summing follows the pool's size. Call this
/// before any product.
pub(crate) fn keep_products_on_one_thread() {
    // An error means that the pool has been set already.
    let _ = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build_global();
}

pub struct Norm {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
    pub epsilon: f32,
}

impl Norm {
    /// Layer normalisation of each row.
    pub fn apply(&self, rows: &mut [f32]) {
        let width = self.weight.len();
        dispatch!(*LEVEL, simd => {
            for row in rows.chunks_exact_mut(width) {
                let (mean, scale) = mean_and_scale(simd, row, self.epsilon);
                for ((value, weight), bias) in row.iter_mut().zip(&self.weight).zip(&self.bias) {
                    *value = (*value - mean) * scale * weight + bias;
                }
            }
        })
    }
}

/// A row's mean, and one over its standard deviation.
#[inline(always)]
pub fn mean_and_scale<S: Simd>(simd: S, row: &[f32], epsilon: f32) -> (f32, f32) {
    let mean = sum_about::<_, false>(simd, row, 0.0) / row.len() as f32;
    let variance = sum_about::<_, true>(simd, row, mean) / row.len() as f32;
    (mean, (variance + epsilon).sqrt().recip())
}

/// The sum of the values' differences from `centre`, or of the squares of those.
#[inline(always)]
pub fn sum_about<S: Simd, const SQUARED: bool>(simd: S, values: &[f32], centre: f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut sums = f32x16::splat(simd, 0.0);
    for vector in vectors {
        let gap = f32x16::from_slice(simd, vector) - centre;
        sums += if SQUARED { gap * gap } else { gap };
    }
    let term = |value: &f32| (value - centre).powi(1 + i32::from(SQUARED));
    sums.as_slice().iter().sum::<f32>() + rest.iter().map(term).sum::<f32>()
}

/// `sums += values`
pub fn add(sums: &mut [f32], values: &[f32]) {
    dispatch!(*LEVEL, _ => {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += value;
        }
    })
}

pub fn activate(activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::Gelu => rten_vecmath::Gelu {}.map_mut(values),
        Activation::TanhGelu => rten_vecmath::ApproxGelu {}.map_mut(values),
        Activation::Silu => rten_vecmath::Silu {}.map_mut(values),
        Activation::Relu => rten_vecmath::LeakyRelu { alpha: 0.0 }.map_mut(values),
    }
}

/// Activates the first half of each row and multiplies it by the second half. `width` is that of a
/// half.
pub fn gate(activation: Activation, rows: &mut [f32], width: usize, out: &mut [f32]) {
    let halves = rows.chunks_exact_mut(2 * width);
    for (row, out) in halves.zip(out.chunks_exact_mut(width)) {
        let (inputs, gates) = row.split_at_mut(width);
        activate(activation, inputs);
        for ((out, input), gate) in out.iter_mut().zip(inputs).zip(gates) {
            *out = *input * *gate;
        }
    }
}

/// The first values, with zeros after them if there are too few.
#[inline(always)]
pub fn padded(values: &[f32]) -> [f32; LANES] {
    match values.first_chunk() {
        Some(&whole) => whole,
        None => {
            let mut padded = [0.0; LANES];
            copy_short(values, &mut padded[..values.len()]);
            padded
        }
    }
}

/// Starts to bring a line into the first-level cache if it is needed `SOON`, and else into the second.
#[inline(always)]
#[allow(unsafe_code)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch_line<const SOON: bool>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it reads nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if SOON {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
}

pub fn fills_one_register<S: Simd>(_: S) -> bool {
    size_of::<S::f32s>() == size_of::<[f32; LANES]>()
}

/// A vector for each of the first `LANES` of these columns, with a lane for each of the first rows.
/// Zeros pad both.
#[inline(always)]
pub fn read_square<S: Simd>(
    simd: S,
    rows: &[f32],
    row_width: usize,
    columns: Range<usize>,
) -> [f32x16<S>; LANES] {
    let mut square = [f32x16::splat(simd, 0.0); LANES];
    if columns.len() >= LANES {
        for (at, vector) in square.iter_mut().enumerate() {
            let start = at * row_width + columns.start;
            if let Some(row) = rows.get(start..start + LANES) {
                *vector = f32x16::from_slice(simd, row);
            }
        }
    } else {
        let rows = short_rows(rows, row_width, columns);
        for (vector, row) in square.iter_mut().zip(&rows) {
            *vector = f32x16::from_slice(simd, row);
        }
    }
    transposed(square)
}

#[cold]
#[inline(never)]
fn short_rows(rows: &[f32], row_width: usize, columns: Range<usize>) -> [[f32; LANES]; LANES] {
    let mut square = [[0.0; LANES]; LANES];
    for (short, row) in square.iter_mut().zip(rows.chunks_exact(row_width)) {
        *short = padded(&row[columns.clone()]);
    }
    square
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

/// Writes as many of the values as fit.
#[inline(always)]
fn write_start(values: [f32; LANES], out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = values,
        None => copy_short(&{ values }[..out.len()], out),
    }
}

#[inline(always)]
fn write_vector<S: Simd>(vector: f32x16<S>, out: &mut [f32]) {
    match out.first_chunk_mut::<LANES>() {
        Some(whole) => vector.store_slice(whole),
        None => write_start(vector.into(), out),
    }
}

/// Kept apart, so that the compiler does not turn the copies of whole vectors into calls too.
#[cold]
#[inline(never)]
fn copy_short(values: &[f32], out: &mut [f32]) {
    out.copy_from_slice(values);
}

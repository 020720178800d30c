//! Matrix products of 8-bit integers. The sums are exact, so every kernel gives the same result.
//!
//! Each row of inputs gets its own scale and zero point, and each output's weights their own scale.
//! That scale is the finest at which the kernel for AVX2 cannot overflow.

use std::sync::OnceLock;

use fearless_simd::dispatch;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::MinMax;

use super::{LANES, LEVEL, padded, write_start};
use crate::tensors::Tensor;

/// Outputs whose weights are stored together.
pub const PANEL: usize = LANES;
/// Inputs that one instruction multiplies for each output: two pairs.
pub const STEP: usize = 4;
/// Inputs whose products are summed in 16 bits: in one sum the first pair of each step, and in
/// another the second.
pub const GROUP: usize = 32;
/// Rows that our kernels take at once.
pub const TILE_ROWS: usize = 6;

/// With inputs from −128 to 127, a 16-bit sum cannot overflow while the magnitudes of its weights
/// add up to no more than this.
const MAX_GROUP_MAGNITUDE: f32 = 255.0;
/// The same for a single pair, which the CPU multiplies by inputs from 0 to 255.
const MAX_PAIR_MAGNITUDE: f32 = 127.0;

thread_local! {
    static GEMM: GemmExecutor<u8, i8, i32> = {
        super::keep_products_on_one_thread();
        GemmExecutor::new()
    };
}

/// Rows of inputs, each value as `scale × (byte − zero point)`.
#[derive(Default)]
pub struct Inputs {
    /// Rows are padded to whole groups, and their number to whole tiles. Padding meets zero weights.
    bytes: Vec<u8>,
    zero_points: Vec<u8>,
    scales: Vec<f32>,
    depth: usize,
}

impl Inputs {
    pub(super) fn rows(&self) -> usize {
        self.scales.len()
    }

    /// The number of each tile's first row, and its bytes.
    pub(super) fn tiles(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (0..)
            .step_by(TILE_ROWS)
            .zip(self.bytes.chunks_exact(TILE_ROWS * self.depth))
    }

    pub fn quantise(&mut self, rows: &[f32], width: usize) {
        self.depth = width.next_multiple_of(GROUP);
        self.bytes.resize(
            (rows.len() / width).next_multiple_of(TILE_ROWS) * self.depth,
            0,
        );
        self.zero_points.clear();
        self.scales.clear();
        dispatch!(*LEVEL, _ => {
            for (row, bytes) in rows.chunks_exact(width).zip(self.bytes.chunks_exact_mut(self.depth)) {
                let (min, max) = MinMax::new(row).dispatch();
                let low = min.min(0.0);
                // One step is spare, because the zero point is rounded.
                let scale = ((max.max(0.0) - low) / 254.0).max(1e-30);
                let zero_point = (-low / scale).ceil();
                let factor = scale.recip();
                for (byte, value) in bytes.iter_mut().zip(row) {
                    *byte = round_to_byte(value * factor + zero_point);
                }
                self.zero_points.push(zero_point as u8);
                self.scales.push(scale);
            }
        })
    }
}

pub struct Weights {
    /// `[outputs / PANEL, inputs / STEP, PANEL, STEP]`, padded with zeros to whole panels and groups.
    pub panels: Tensor,
    /// `[outputs]`
    pub scales: Tensor,
    /// The sum of each output's weights, by panels.
    sums: OnceLock<Vec<[i32; PANEL]>>,
    for_library: OnceLock<PackedBMatrix<i8>>,
}

/// The part of a product that gives one panel's outputs.
pub(super) struct Panel<'a> {
    pub steps: &'a [[i8; PANEL * STEP]],
    weight_sums: [i32; PANEL],
    scales: [f32; PANEL],
    bias: [f32; PANEL],
    first_output: usize,
    /// Of the whole product.
    outputs: usize,
}

impl Panel<'_> {
    /// Writes one row's outputs, given its sums of `(byte − centre) × weight`.
    #[inline(always)]
    pub fn finish(
        &self,
        inputs: &Inputs,
        row: usize,
        sums: [i32; PANEL],
        centre: i32,
        out: &mut [f32],
    ) {
        let shift = centre - i32::from(inputs.zero_points[row]);
        let row_scale = inputs.scales[row];
        let mut real = [0.0; PANEL];
        for at in 0..PANEL {
            real[at] = to_real(
                sums[at] + shift * self.weight_sums[at],
                row_scale,
                self.scales[at],
                self.bias[at],
            );
        }
        write_start(
            real,
            &mut out[row * self.outputs..][self.first_output..self.outputs],
        );
    }
}

#[inline(always)]
fn sum_weights(steps: &[[i8; PANEL * STEP]]) -> [i32; PANEL] {
    let mut sums = [0; PANEL * STEP];
    for step in steps {
        for (sum, &weight) in sums.iter_mut().zip(step) {
            *sum += i32::from(weight);
        }
    }
    std::array::from_fn(|output| sums[output * STEP..][..STEP].iter().sum())
}

impl Weights {
    pub fn shape(outputs: usize, inputs: usize) -> [usize; 4] {
        let steps = inputs.next_multiple_of(GROUP) / STEP;
        [outputs.div_ceil(PANEL), steps, PANEL, STEP]
    }

    pub fn new(panels: Tensor, scales: Tensor) -> Self {
        Self {
            panels,
            scales,
            sums: OnceLock::new(),
            for_library: OnceLock::new(),
        }
    }

    /// `read` fills in the weights of one output.
    pub fn quantise(outputs: usize, inputs: usize, read: impl Fn(usize, &mut [f32])) -> Self {
        let shape = Self::shape(outputs, inputs);
        let steps = shape[1];
        let mut panels = vec![[0_i8; STEP]; shape[0] * steps * PANEL];
        let mut scales = Vec::with_capacity(outputs);
        let mut row = vec![0.0; steps * STEP];
        let mut rounded = row.clone();
        dispatch!(*LEVEL, _ => {
            for output in 0..outputs {
                read(output, &mut row[..inputs]);
                scales.push(round_to_fit(&row, &mut rounded));
                let places = panels[output / PANEL * steps * PANEL + output % PANEL..].iter_mut();
                for (place, step) in places.step_by(PANEL).zip(rounded.as_chunks::<STEP>().0) {
                    *place = step.map(|weight| round_to_byte(weight) as i8);
                }
            }
        });
        Self::new(
            Tensor::new(&shape, panels.into_flattened()),
            Tensor::new(&[outputs], scales),
        )
    }

    /// `out = inputs × weightsᵀ + bias`
    pub fn multiply(&self, inputs: &Inputs, bias: &[f32], out: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = super::vnni::Wide::detect() {
            return cpu.multiply(inputs, self, bias, out);
        } else if let Some(cpu) = super::vnni::Narrow::detect() {
            return cpu.multiply(inputs, self, bias, out);
        } else if let Some(cpu) = super::avx2::Cpu::detect() {
            return cpu.multiply(inputs, self, bias, out);
        }
        self.multiply_with_library(inputs, bias, out);
    }

    pub(super) fn split(&self, bias: &[f32]) -> Vec<Panel<'_>> {
        let steps = self.panels.values::<i8>().as_chunks().0;
        let panels = || steps.chunks_exact(self.panels.shape()[1]);
        let sums = self.sums.get_or_init(|| {
            let mut sums = Vec::new();
            dispatch!(*LEVEL, _ => {
                for steps in panels() {
                    sums.push(sum_weights(steps));
                }
            });
            sums
        });
        let panel = |(number, steps)| Panel {
            steps,
            weight_sums: sums[number],
            scales: padded(&self.scales.values()[number * PANEL..]),
            bias: padded(&bias[number * PANEL..]),
            first_output: number * PANEL,
            outputs: bias.len(),
        };
        panels().enumerate().map(panel).collect()
    }

    fn multiply_with_library(&self, inputs: &Inputs, bias: &[f32], out: &mut [f32]) {
        let rows = inputs.scales.len();
        let outputs = bias.len();
        let bytes = Matrix::from_data([rows, inputs.depth], &inputs.bytes[..rows * inputs.depth]);
        let options = GemmOptions {
            a_quant: Some(QuantParams {
                zero_point: &inputs.zero_points,
            }),
            ..GemmOptions::default()
        };
        let sums: &mut [i32] = bytemuck::cast_slice_mut(out);
        GEMM.with(|gemm| {
            let packed = self.for_library.get_or_init(|| {
                let plain = self.plain();
                gemm.prepack_b(Matrix::from_data([outputs, inputs.depth], &plain[..]).transposed())
            });
            gemm.gemm(
                sums,
                GemmInputA::Unpacked(bytes),
                GemmInputB::Packed(packed),
                options,
            )
        })
        .expect("the shapes of a product agree");
        let scales = self.scales.values();
        dispatch!(*LEVEL, _ => {
            for (row, &row_scale) in out.chunks_exact_mut(outputs).zip(&inputs.scales) {
                for ((out, &scale), &bias) in row.iter_mut().zip(scales).zip(bias) {
                    *out = to_real(out.to_bits() as i32, row_scale, scale, bias);
                }
            }
        })
    }

    /// `[outputs, padded inputs]`
    fn plain(&self) -> Vec<i8> {
        let steps = self.panels.shape()[1];
        let panels = self.panels.values::<i8>().as_chunks::<STEP>().0;
        let mut plain: Vec<[i8; STEP]> = Vec::with_capacity(panels.len());
        for output in 0..self.scales.shape()[0] {
            let places = panels[output / PANEL * steps * PANEL + output % PANEL..].iter();
            plain.extend(places.step_by(PANEL).take(steps));
        }
        plain.into_flattened()
    }
}

/// The low byte of the nearest whole number. Unlike a cast, this becomes vector instructions.
#[inline(always)]
fn round_to_byte(value: f32) -> u8 {
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    (value + ROUNDER).to_bits() as u8
}

#[inline(always)]
fn to_real(sum: i32, row_scale: f32, scale: f32, bias: f32) -> f32 {
    sum as f32 * row_scale * scale + bias
}

/// Rounds one output's weights to whole numbers that keep within the limits, and returns their scale.
#[inline(always)]
fn round_to_fit(weights: &[f32], rounded: &mut [f32]) -> f32 {
    let mut scale = share_of_limits(weights).max(1e-30);
    loop {
        let factor = scale.recip();
        for (rounded, weight) in rounded.iter_mut().zip(weights) {
            *rounded = (weight * factor).round_ties_even();
        }
        // Rounding up can pass a limit again.
        let share = share_of_limits(rounded);
        if share <= 1.0 || !share.is_finite() {
            return scale;
        }
        scale *= share.max(1.005);
    }
}

/// The largest magnitude of a pair or a group, as a share of what it may have.
#[inline(always)]
fn share_of_limits(weights: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let mut largest_pairs = [0.0; GROUP / 2];
    let mut largest_group = 0.0;
    for group in weights.as_chunks::<GROUP>().0 {
        let mut sums = [0.0; 2];
        for (at, [first, second]) in group.as_chunks().0.iter().enumerate() {
            let pair = first.abs() + second.abs();
            largest_pairs[at] = larger(largest_pairs[at], pair);
            sums[at % 2] += pair;
        }
        largest_group = larger(largest_group, larger(sums[0], sums[1]));
    }
    let largest_pair = largest_pairs.into_iter().fold(0.0, larger);
    larger(
        largest_pair / MAX_PAIR_MAGNITUDE,
        largest_group / MAX_GROUP_MAGNITUDE,
    )
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use tenfold_common::seed::generator;

    use super::*;

    /// Every kernel that this CPU can run, against sums in 64 bits.
    fn assert_exact(weights: &Weights, rows: &[f32], width: usize) {
        let mut inputs = Inputs::default();
        inputs.quantise(rows, width);
        let scales: &[f32] = weights.scales.values();
        let bias: Vec<f32> = (0..scales.len()).map(|at| at as f32).collect();
        let plain = weights.plain();
        let mut expected = Vec::new();
        for (row, bytes) in inputs
            .bytes
            .chunks(inputs.depth)
            .enumerate()
            .take(inputs.scales.len())
        {
            for (output, weights) in plain.chunks(inputs.depth).enumerate() {
                let zero = i64::from(inputs.zero_points[row]);
                let products = bytes.iter().zip(weights);
                let sum: i64 = products
                    .map(|(&x, &w)| (i64::from(x) - zero) * i64::from(w))
                    .sum();
                expected.push(to_real(
                    sum as i32,
                    inputs.scales[row],
                    scales[output],
                    bias[output],
                ));
            }
        }
        let check = |multiply: &dyn Fn(&mut [f32])| {
            let mut found = vec![0.0; expected.len()];
            multiply(&mut found);
            assert_eq!(found, expected);
        };
        check(&|out| weights.multiply_with_library(&inputs, &bias, out));
        #[cfg(target_arch = "x86_64")]
        {
            use crate::kernels::{avx2, vnni};
            if let Some(cpu) = avx2::Cpu::detect() {
                check(&|out| cpu.multiply(&inputs, weights, &bias, out));
            }
            if let Some(cpu) = vnni::Narrow::detect() {
                check(&|out| cpu.multiply(&inputs, weights, &bias, out));
            }
            if let Some(cpu) = vnni::Wide::detect() {
                check(&|out| cpu.multiply(&inputs, weights, &bias, out));
            }
        }
    }

    #[test]
    fn every_kernel_gives_the_exact_sums_for_any_shape() {
        let mut dice = generator(0, "int8", &[]);
        for (rows, outputs, width) in [(1, 1, 1), (7, 19, 33), (13, 48, 96), (50, 150, 1100)] {
            let mut draw = |count: usize| -> Vec<f32> {
                (0..count)
                    .map(|_| dice.random_range(-1.0..1.0_f32).powi(5))
                    .collect()
            };
            let real = draw(outputs * width);
            let weights = Weights::quantise(outputs, width, |output, row| {
                row.copy_from_slice(&real[output * width..][..width])
            });
            assert_exact(&weights, &draw(rows * width), width);
        }
    }

    #[test]
    fn the_largest_inputs_on_the_largest_weights_do_not_overflow() {
        let patterns: [fn(usize) -> f32; 5] = [
            |_| 1.0,
            |_| -1.0,
            |at| if at % 3 == 0 { 1.0 } else { -1.0 },
            |at| f32::from(at < 2),
            |at| -f32::from(at % 4 == 1),
        ];
        let weights = Weights::quantise(patterns.len(), 64, |output, row| {
            row.copy_from_slice(&Vec::from_iter((0..64).map(patterns[output])))
        });
        let rows: Vec<f32> = patterns
            .iter()
            .flat_map(|pattern| (0..64).map(pattern))
            .collect();
        assert_exact(&weights, &rows, 64);
    }
}

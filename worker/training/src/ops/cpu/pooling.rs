//! Operations that reduce each sequence over its positions.

use burn::backend::Flex;

use super::simd::{add_scaled, dot};
use super::{Rows, output, row, row_mut};
use crate::ops::{Kernel, Matrix, Max, Packing, Pass, Softmax, WeightedSum};

/// Calls `visit(index among the sequences' values, index among the positions' values)` for every
/// value.
fn for_each_value(packing: &Packing, width: usize, mut visit: impl FnMut(usize, usize)) {
    for step in 0..packing.steps() {
        let positions = packing.step(step);
        (positions.start * width..positions.end * width)
            .enumerate()
            .for_each(|(total, at)| visit(total, at));
    }
}

impl Kernel<Flex, 1> for Softmax {
    type Saved = ();

    fn forward(&self, [scores]: &[Matrix<Flex>; 1], _: bool) -> (Matrix<Flex>, ()) {
        let scores = Rows::of(scores);
        let width = scores.width;
        let mut weights = scores.values().to_vec();
        let mut peaks = vec![f32::MIN; self.0.sequences() * width];
        let mut sums = vec![0.0; peaks.len()];
        for_each_value(&self.0, width, |total, at| {
            peaks[total] = peaks[total].max(weights[at])
        });
        for_each_value(&self.0, width, |total, at| {
            weights[at] = super::zero_below(super::NEGLIGIBLE, (weights[at] - peaks[total]).exp());
            sums[total] += weights[at];
        });
        for_each_value(&self.0, width, |total, at| weights[at] /= sums[total]);
        (output(weights, width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 1>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 1] {
        let weights = Rows::of(&pass.output);
        let width = weights.width;
        let weights = weights.values();
        let mut gradient = Rows::of(&gradient).values().to_vec();
        let mut means = vec![0.0; self.0.sequences() * width];
        for_each_value(&self.0, width, |total, at| {
            means[total] += weights[at] * gradient[at]
        });
        for_each_value(&self.0, width, |total, at| {
            gradient[at] = weights[at] * (gradient[at] - means[total])
        });
        [Some(output(gradient, width))]
    }
}

impl Kernel<Flex, 2> for WeightedSum {
    type Saved = ();

    fn forward(&self, inputs: &[Matrix<Flex>; 2], _: bool) -> (Matrix<Flex>, ()) {
        let [weights, values] = inputs.each_ref().map(Rows::of);
        let hops = weights.width;
        let width = values.width;
        let weights = weights.values();
        let values = values.values();
        let mut sums = vec![0.0; self.0.sequences() * hops * width];
        vectorised!(simd => self.0.for_each(#[inline(always)] |sequence, position| {
            for (hop, &weight) in row(weights, hops, position).iter().enumerate() {
                add_scaled(simd, row_mut(&mut sums, width, sequence * hops + hop), weight, row(values, width, position));
            }
        }));
        (output(sums, hops * width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 2>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 2] {
        let [weights, values] = pass.inputs.each_ref().map(Rows::of);
        let gradient = Rows::of(&gradient);
        let hops = weights.width;
        let width = values.width;
        let weights = weights.values();
        let values = values.values();
        let d_sums = gradient.values();
        let mut d_weights = vec![0.0; weights.len()];
        let mut d_values = vec![0.0; values.len()];
        vectorised!(simd => self.0.for_each(#[inline(always)] |sequence, position| {
            for hop in 0..hops {
                let d_sum = row(d_sums, width, sequence * hops + hop);
                d_weights[position * hops + hop] = dot(simd, d_sum, row(values, width, position));
                add_scaled(simd, row_mut(&mut d_values, width, position), weights[position * hops + hop], d_sum);
            }
        }));
        [Some(output(d_weights, hops)), Some(output(d_values, width))]
    }
}

/// Raises `peaks` to `values` where those are greater, and notes `place` as the winner there.
#[inline(always)]
pub fn raise(peaks: &mut [f32], winners: &mut [u32], values: &[f32], place: u32) {
    for ((peak, winner), &value) in peaks.iter_mut().zip(winners).zip(values) {
        let greater = value > *peak;
        *peak = if greater { value } else { *peak };
        *winner = if greater { place } else { *winner };
    }
}

impl Kernel<Flex, 1> for Max {
    /// The position of each maximum.
    type Saved = Vec<u32>;

    fn forward(&self, [values]: &[Matrix<Flex>; 1], _: bool) -> (Matrix<Flex>, Vec<u32>) {
        let values = Rows::of(values);
        let width = values.width;
        let values = values.values();
        let mut peaks = vec![f32::NEG_INFINITY; self.0.sequences() * width];
        let mut winners = vec![0; peaks.len()];
        vectorised!(_simd => self.0.for_each(#[inline(always)] |sequence, position| {
                    let peaks = row_mut(&mut peaks, width, sequence);
        let winners = row_mut(&mut winners, width, sequence);
                    raise(peaks, winners, row(values, width, position), position as u32);
                }));
        (output(peaks, width), winners)
    }

    fn backward(
        &self,
        pass: &Pass<Flex, Vec<u32>, 1>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 1] {
        let [positions, width] = pass.inputs[0].dims();
        let mut d_values = vec![0.0; positions * width];
        for (at, (&winner, &d_peak)) in pass
            .saved
            .iter()
            .zip(Rows::of(&gradient).values())
            .enumerate()
        {
            d_values[winner as usize * width + at % width] = d_peak;
        }
        [Some(output(d_values, width))]
    }
}

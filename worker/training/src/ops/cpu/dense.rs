//! Operations that treat each row by itself.

use burn::backend::Flex;

use super::product::{Factor, OuterSum};
use super::simd::add_scaled;
use super::{Rows, output, row, row_mut};
use crate::ops::{Gather, Kernel, Linear, Matrix, Pass, Tanh};

/// Rows that go through all of an operation's passes while they are in the cache.
const BLOCK_ROWS: usize = 48;

/// Empty past the last one.
fn nth_block<T>(values: &[T], width: usize, block: usize) -> &[T] {
    values
        .chunks(BLOCK_ROWS * width)
        .nth(block)
        .unwrap_or_default()
}

impl Kernel<Flex, 3> for Linear {
    type Saved = ();

    fn forward(&self, inputs: &[Matrix<Flex>; 3], _: bool) -> (Matrix<Flex>, ()) {
        let [x, weights, bias] = inputs.each_ref().map(Rows::of);
        let mut factor = Factor::new(weights.values(), weights.width, true, self.0);
        let mut out = Vec::with_capacity(x.count * bias.width);
        for (block, rows) in x.values().chunks(BLOCK_ROWS * x.width).enumerate() {
            let start = out.len();
            let bias = bias.values();
            (0..rows.len() / x.width).for_each(|_| out.extend_from_slice(bias));
            factor.prefetch(nth_block(x.values(), x.width, block + 1));
            factor.prefetch(nth_block(out.spare_capacity_mut(), bias.len(), 0));
            factor.multiply_add(rows, &mut out[start..]);
        }
        (output(out, bias.width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 3>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 3] {
        let [x, weights, _] = pass.inputs.each_ref().map(Rows::of);
        let gradient = Rows::of(&gradient);
        let mut factor =
            pass.wanted[0].then(|| Factor::new(weights.values(), x.width, false, self.0));
        let mut d_x = Vec::with_capacity(if pass.wanted[0] { x.count * x.width } else { 0 });
        let mut d_weights = OuterSum::new(gradient.width, x.width, self.0);
        let mut d_bias = vec![0.0; gradient.width];
        let blocks = gradient.values().chunks(BLOCK_ROWS * gradient.width);
        for (block, (d_out, rows)) in blocks
            .zip(x.values().chunks(BLOCK_ROWS * x.width))
            .enumerate()
        {
            vectorised!(simd => for d_out in d_out.chunks_exact(gradient.width) {
                add_scaled(simd, &mut d_bias, 1.0, d_out);
            });
            d_weights.add(d_out, rows);
            if let Some(factor) = &mut factor {
                let start = d_x.len();
                d_x.resize(start + rows.len(), 0.0);
                factor.prefetch(nth_block(x.values(), x.width, block + 1));
                factor.prefetch(nth_block(gradient.values(), gradient.width, block + 1));
                factor.prefetch(nth_block(d_x.spare_capacity_mut(), x.width, 0));
                factor.multiply(d_out, &mut d_x[start..]);
            }
        }
        let d_x = pass.wanted[0].then(|| output(d_x, x.width));
        [
            d_x,
            Some(output(d_weights.finish(), x.width)),
            Some(output(d_bias, gradient.width)),
        ]
    }
}

impl Kernel<Flex, 1> for Tanh {
    type Saved = ();

    fn forward(&self, [x]: &[Matrix<Flex>; 1], _: bool) -> (Matrix<Flex>, ()) {
        let x = Rows::of(x);
        let values = x.values();
        let mut out = vec![0.0; x.count * x.width];
        vectorised!(simd => for_lanes!(simd, values.len(), lanes => lanes.store(&mut out, lanes.tanh(lanes.load(values)))));
        (output(out, x.width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 1>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 1] {
        let y = Rows::of(&pass.output);
        let gradient = Rows::of(&gradient);
        [Some(output(
            y.values()
                .iter()
                .zip(gradient.values())
                .map(|(y, d_y)| d_y * (1.0 - y * y))
                .collect(),
            y.width,
        ))]
    }
}

impl Kernel<Flex, 1> for Gather {
    type Saved = ();

    fn forward(&self, [x]: &[Matrix<Flex>; 1], _: bool) -> (Matrix<Flex>, ()) {
        let x = Rows::of(x);
        let values = x.values();
        let mut out = Vec::with_capacity(self.0.len() * x.width);
        self.0
            .iter()
            .for_each(|&source| out.extend_from_slice(row(values, x.width, source as usize)));
        (output(out, x.width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 1>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 1] {
        let [count, width] = pass.inputs[0].dims();
        let gradient = Rows::of(&gradient);
        let mut d_x = vec![0.0; count * width];
        vectorised!(simd => for (&source, d_out) in self.0.iter().zip(gradient.values().chunks_exact(width)) {
            add_scaled(simd, row_mut(&mut d_x, width, source as usize), 1.0, d_out);
        });
        [Some(output(d_x, width))]
    }
}

//! A convolution with its max pooling. Each distinct word is projected once, and the backward pass touches only
//! the windows that won.

use burn::backend::Flex;

use super::pooling::raise;
use super::product::Factor;
use super::simd::add_scaled;
use super::{Rows, output, row, row_mut};
use crate::ops::{Convolve, Kernel, Matrix, Pass};

impl Convolve {
    /// The word at `offset` in the window that ends at step `end`, unless that lies outside the sequence.
    #[inline(always)]
    fn word(&self, sequence: usize, end: usize, offset: usize) -> Option<usize> {
        let step = (end + offset + 1).wrapping_sub(self.window);
        (step < self.packing.lengths()[sequence]).then(|| self.sources[self.packing.position(sequence, step)] as usize)
    }
}

impl Kernel<Flex, 2> for Convolve {
    /// The step at which each winning window ends.
    type Saved = Vec<u32>;

    fn forward(&self, inputs: &[Matrix<Flex>; 2], _: bool) -> (Matrix<Flex>, Vec<u32>) {
        let [words, weights] = inputs.each_ref().map(Rows::of);
        let filters = weights.count / self.window;
        let mut projected = vec![0.0; words.count * weights.count];
        Factor::new(weights.values(), weights.width, true, self.precision).multiply(words.values(), &mut projected);
        let mut peaks = vec![f32::NEG_INFINITY; self.packing.sequences() * filters];
        let (mut winners, mut response) = (vec![0; peaks.len()], vec![0.0; filters]);
        vectorised!(simd => for (sequence, length) in self.packing.lengths().iter().enumerate() {
            let (peaks, winners) = (row_mut(&mut peaks, filters, sequence), row_mut(&mut winners, filters, sequence));
            for end in 0..length + self.window - 1 {
                response.fill(0.0);
                for offset in 0..self.window {
                    if let Some(word) = self.word(sequence, end, offset) {
                        add_scaled(simd, &mut response, 1.0, row(&projected, filters, word * self.window + offset));
                    }
                }
                raise(peaks, winners, &response, end as u32);
            }
        });
        (output(peaks, filters), winners)
    }

    fn backward(&self, pass: &Pass<Flex, Vec<u32>, 2>, gradient: Matrix<Flex>) -> [Option<Matrix<Flex>>; 2] {
        let ([words, weights], gradient) = (pass.inputs.each_ref().map(Rows::of), Rows::of(&gradient));
        let (filters, width, words, weights) = (gradient.width, words.width, words.values(), weights.values());
        let (mut d_words, mut d_weights) = (vec![0.0; words.len()], vec![0.0; weights.len()]);
        // Dropout and the rectifier leave most of these zero.
        let live = gradient.values().iter().enumerate().filter(|(_, d_peak)| **d_peak != 0.0);
        vectorised!(simd => for (at, &d_peak) in live.clone() {
            for offset in 0..self.window {
                let Some(word) = self.word(at / filters, pass.saved[at] as usize, offset) else { continue };
                let filter = offset * filters + at % filters;
                add_scaled(simd, row_mut(&mut d_weights, width, filter), d_peak, row(words, width, word));
                if pass.wanted[0] {
                    add_scaled(simd, row_mut(&mut d_words, width, word), d_peak, row(weights, width, filter));
                }
            }
        });
        [Some(output(d_words, width)), Some(output(d_weights, width))]
    }
}

//! A convolution with its max pooling. Each distinct word is projected once, and the backward pass
//! touches only the windows that won.

use burn::backend::Flex;

use super::pooling::raise;
use super::product::{Entry, Factor, sparse_product};
use super::simd::add_scaled;
use super::{Rows, output, row, row_mut};
use crate::ops::{Convolve, Kernel, Matrix, Pass};

impl Convolve {
    /// The word at `offset` in the window that ends at step `end`, unless that lies outside the
    /// sequence.
    #[inline(always)]
    fn word(&self, sequence: usize, end: usize, offset: usize) -> Option<usize> {
        let step = (end + offset + 1).wrapping_sub(self.window);
        (step < self.packing.lengths()[sequence])
            .then(|| self.sources[self.packing.position(sequence, step)] as usize)
    }
}

impl Kernel<Flex, 2> for Convolve {
    /// The step at which each winning window ends.
    type Saved = Vec<u32>;

    fn forward(&self, inputs: &[Matrix<Flex>; 2], _: bool) -> (Matrix<Flex>, Vec<u32>) {
        let [words, weights] = inputs.each_ref().map(Rows::of);
        let filters = weights.count / self.window;
        let mut projected = vec![0.0; words.count * weights.count];
        Factor::new(weights.values(), weights.width, true, self.precision)
            .multiply(words.values(), &mut projected);
        let mut peaks = vec![f32::NEG_INFINITY; self.packing.sequences() * filters];
        let mut winners = vec![0; peaks.len()];
        let mut response = vec![0.0; filters];
        vectorised!(simd => for (sequence, length) in self.packing.lengths().iter().enumerate() {
                    let peaks = row_mut(&mut peaks, filters, sequence);
        let winners = row_mut(&mut winners, filters, sequence);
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

    fn backward(
        &self,
        pass: &Pass<Flex, Vec<u32>, 2>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 2] {
        let [words, weights] = pass.inputs.each_ref().map(Rows::of);
        let gradient = Rows::of(&gradient);
        let filters = gradient.width;
        // Each word of a winning window meets one row of the weights. Dropout and the rectifier
        // leave most out.
        let mut meetings = Vec::with_capacity(gradient.values().len() * self.window);
        for (at, &value) in gradient
            .values()
            .iter()
            .enumerate()
            .filter(|(_, value)| **value != 0.0)
        {
            let sequence = at / filters;
            let filter = at % filters;
            for offset in 0..self.window {
                let Some(word) = self.word(sequence, pass.saved[at] as usize, offset) else {
                    continue;
                };
                meetings.push(Entry {
                    row: (offset * filters + filter) as u32,
                    column: word as u32,
                    value,
                });
            }
        }
        let transposed = meetings.iter().map(|entry| Entry {
            row: entry.column,
            column: entry.row,
            ..*entry
        });
        let d_words = pass.wanted[0]
            .then(|| sparse_product(transposed, words.count, weights.values(), words.width));
        let d_weights = sparse_product(
            meetings.iter().copied(),
            weights.count,
            words.values(),
            words.width,
        );
        [
            d_words.map(|d_words| output(d_words, words.width)),
            Some(output(d_weights, words.width)),
        ]
    }
}

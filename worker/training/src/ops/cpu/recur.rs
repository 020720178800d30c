//! Carries a packed batch through a recurrent cell: one product and one fused pass for each tile of each step.

use std::ops::Range;

use burn::backend::Flex;

use super::cells::{Backward, Forward, saved_vectors};
use super::product::{Factor, OuterSum};
use super::{Rows, output, row, row_mut};
use crate::ops::{Cell, Kernel, Matrix, Pass, Recur};

/// Few enough rows that their gates stay in the second-level cache beside the weights.
const TILE_ROWS: usize = 48;

/// Some sequences at one step.
struct Tile {
    sequences: Range<usize>,
    positions: Range<usize>,
    /// The positions at the step before, or `None` where these sequences begin.
    before: Option<Range<usize>>,
}

impl Recur {
    /// In the order of the forward pass.
    fn tiles(&self) -> Vec<Tile> {
        let mut tiles = Vec::new();
        let mut last = 0..0;
        for turn in 0..self.packing.steps() {
            let step = self.packing.step(if self.reverse { self.packing.steps() - 1 - turn } else { turn });
            let carried = last.len().min(step.len());
            for (part, before) in [(0..carried, Some(last.start)), (carried..step.len(), None)] {
                for first in part.clone().step_by(TILE_ROWS) {
                    let from = |start: usize| start + first..start + part.end.min(first + TILE_ROWS);
                    tiles.push(Tile { sequences: from(0), positions: from(step.start), before: before.map(from) });
                }
            }
            last = step;
        }
        tiles
    }

    fn source(&self, tile: &Tile, at: usize) -> usize {
        self.sources[tile.positions.start + at] as usize
    }

    /// The mLSTM's m for a tile: the last part of each projected input times `factors`.
    fn modulate(&self, tile: &Tile, projected: &Rows, factors: &[f32], m: &mut Vec<f32>) {
        let hidden = factors.len() / tile.sequences.len();
        m.clear();
        for (at, factors) in factors.chunks_exact(hidden).enumerate() {
            let input = &row(projected.values(), projected.width, self.source(tile, at))[4 * hidden..];
            m.extend(input.iter().zip(factors).map(|(a, b)| a * b));
        }
    }
}

fn scaled(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// Both grow tile by tile, in the order of the forward pass.
#[derive(Debug, Default)]
pub struct Saved {
    gates: Vec<f32>,
    /// The mLSTM's W h.
    factors: Vec<f32>,
}

/// Room at the end of `stack`, which is emptied first unless earlier tiles are to be kept.
fn push(stack: &mut Vec<f32>, length: usize, keep: bool) -> &mut [f32] {
    let start = if keep { stack.len() } else { 0 };
    stack.resize(start + length, 0.0);
    &mut stack[start..]
}

fn pop<'a>(stack: &mut &'a [f32], length: usize) -> &'a [f32] {
    stack.split_off(stack.len() - length..).expect("the forward pass saved this tile")
}

impl Kernel<Flex, 2> for Recur {
    type Saved = Saved;

    fn forward(&self, inputs: &[Matrix<Flex>; 2], training: bool) -> (Matrix<Flex>, Saved) {
        let [projected, weights] = inputs.each_ref().map(Rows::of);
        let (inputs, hidden) = (projected.values(), weights.width);
        let (gated, kept) = (self.cell.gates() * hidden, saved_vectors(self.cell) * hidden);
        let (gate_weights, rest) = weights.values().split_at(gated * hidden);
        let mut to_gates = Factor::new(gate_weights, hidden, true, self.precision);
        let mut to_factors = (self.cell == Cell::Mlstm).then(|| Factor::new(rest, hidden, true, self.precision));
        let mut states = vec![0.0; self.packing.positions() * hidden];
        let mut memory = vec![0.0; self.packing.sequences() * hidden];
        let (mut product, mut m) = (vec![0.0; TILE_ROWS * gated], Vec::new());
        let mut saved = Saved::default();
        saved.gates.reserve(if training { self.packing.positions() * kept } else { 0 });
        for tile in self.tiles() {
            let rows = tile.sequences.len();
            let product = &mut product[..rows * gated];
            match (tile.before.as_ref().map(|before| &states[scaled(before, hidden)]), &mut to_factors) {
                (None, _) => product.fill(0.0),
                (Some(old), None) => to_gates.multiply(old, product),
                (Some(old), Some(to_factors)) => {
                    let factors = push(&mut saved.factors, rows * hidden, training);
                    to_factors.multiply(old, factors);
                    self.modulate(&tile, &projected, factors, &mut m);
                    to_gates.multiply(&m, product);
                }
            }
            let gates = push(&mut saved.gates, rows * kept, training);
            vectorised!(simd => for at in 0..rows {
                let step = Forward {
                    input: row(inputs, projected.width, self.source(&tile, at)),
                    product: row(product, gated, at),
                    bias: rest,
                    memory: row_mut(&mut memory, hidden, tile.sequences.start + at),
                    saved: row_mut(gates, kept, at),
                    h: row_mut(&mut states, hidden, tile.positions.start + at),
                };
                if self.cell == Cell::Gru { step.gru(simd) } else { step.lstm(simd) }
            });
        }
        (output(states, hidden), saved)
    }

    fn backward(&self, pass: &Pass<Flex, Saved, 2>, gradient: Matrix<Flex>) -> [Option<Matrix<Flex>>; 2] {
        let [projected, weights] = pass.inputs.each_ref().map(Rows::of);
        let (states, gradient, hidden) = (Rows::of(&pass.output), Rows::of(&gradient), weights.width);
        let (states, d_output) = (states.values(), gradient.values());
        let (gated, kept) = (self.cell.gates() * hidden, saved_vectors(self.cell) * hidden);
        let (gate_weights, rest) = weights.values().split_at(gated * hidden);
        let mut gate_link = Link::new(self, gate_weights, hidden);
        let mut factor_link = (self.cell == Cell::Mlstm).then(|| Link::new(self, rest, hidden));
        let mut d_projected = vec![0.0; projected.count * projected.width];
        let [mut d_h, mut d_c] = [(); 2].map(|()| vec![0.0; self.packing.sequences() * hidden]);
        let (mut d_product, mut d_bias) = (vec![0.0; TILE_ROWS * gated], vec![0.0; hidden]);
        let (zeros, mut m, mut d_m) = (vec![0.0; TILE_ROWS * hidden], Vec::new(), Vec::new());
        let (mut all_gates, mut all_factors) = (&pass.saved.gates[..], &pass.saved.factors[..]);
        for tile in self.tiles().iter().rev() {
            let rows = tile.sequences.len();
            let (gates, d_product) = (pop(&mut all_gates, rows * kept), &mut d_product[..rows * gated]);
            let old = tile.before.as_ref().map_or(&zeros[..], |before| &states[scaled(before, hidden)]);
            let d_h = &mut d_h[scaled(&tile.sequences, hidden)];
            vectorised!(simd => for at in 0..rows {
                let step = Backward {
                    saved: row(gates, kept, at),
                    old_h: row(old, hidden, at),
                    d_output: row(d_output, hidden, tile.positions.start + at),
                    d_h: row_mut(d_h, hidden, at),
                    d_c: row_mut(&mut d_c, hidden, tile.sequences.start + at),
                    d_product: row_mut(d_product, gated, at),
                    d_input: row_mut(&mut d_projected, projected.width, self.source(tile, at)),
                    d_bias: &mut d_bias,
                };
                if self.cell == Cell::Gru { step.gru(simd) } else { step.lstm(simd) }
            });
            match (&tile.before, &mut factor_link) {
                (None, _) => {}
                (Some(_), None) => gate_link.back(old, d_product, d_h),
                (Some(_), Some(factor_link)) => {
                    let factors = pop(&mut all_factors, rows * hidden);
                    self.modulate(tile, &projected, factors, &mut m);
                    d_m.clear();
                    gate_link.back(&m, d_product, push(&mut d_m, rows * hidden, false));
                    for (at, (d_m, factors)) in d_m.chunks_exact(hidden).zip(factors.chunks_exact(hidden)).enumerate() {
                        let d_input = &mut row_mut(&mut d_projected, projected.width, self.source(tile, at))[gated..];
                        d_input.iter_mut().zip(d_m).zip(factors).for_each(|((sum, d_m), factor)| *sum += d_m * factor);
                    }
                    self.modulate(tile, &projected, &d_m, &mut m);
                    factor_link.back(old, &m, d_h);
                }
            }
        }
        let mut d_weights = gate_link.d_weights.finish();
        match factor_link {
            Some(link) => d_weights.extend(link.d_weights.finish()),
            None if self.cell == Cell::Gru => d_weights.extend(d_bias),
            None => {}
        }
        [Some(output(d_projected, projected.width)), Some(output(d_weights, hidden))]
    }
}

/// The backward pass of one recurrent product.
struct Link {
    weights: Factor,
    d_weights: OuterSum,
}

impl Link {
    fn new(recur: &Recur, weights: &[f32], hidden: usize) -> Self {
        Self {
            weights: Factor::new(weights, hidden, false, recur.precision),
            d_weights: OuterSum::new(weights.len() / hidden, hidden, recur.precision),
        }
    }

    fn back(&mut self, input: &[f32], d_output: &[f32], d_input: &mut [f32]) {
        self.weights.multiply_add(d_output, d_input);
        self.d_weights.add(d_output, input);
    }
}

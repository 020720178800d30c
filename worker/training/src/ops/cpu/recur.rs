//! Carries a packed batch through a recurrent cell: one product and one fused pass for each tile of
//! each step.

use std::ops::Range;

use burn::backend::Flex;

use super::cells::{Backward, Forward};
use super::product::{Factor, OuterSum};
use super::tape::Tape;
use super::{Rows, output, row, row_mut};
use crate::ops::{Cell, Kernel, Matrix, Pass, Recur};

/// Few enough rows that their gates stay in the second-level cache beside the weights.
const TILE_ROWS: usize = 36;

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
            let step = self.packing.step(if self.reverse {
                self.packing.steps() - 1 - turn
            } else {
                turn
            });
            let carried = last.len().min(step.len());
            for (part, before) in [(0..carried, Some(last.start)), (carried..step.len(), None)] {
                for first in part.clone().step_by(TILE_ROWS) {
                    let from =
                        |start: usize| start + first..start + part.end.min(first + TILE_ROWS);
                    tiles.push(Tile {
                        sequences: from(0),
                        positions: from(step.start),
                        before: before.map(from),
                    });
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
        let inputs = projected.values();
        m.resize(factors.len(), 0.0);
        vectorised!(simd => for (at, (m, factors)) in m.chunks_exact_mut(hidden).zip(factors.chunks_exact(hidden)).enumerate() {
            let input = &row(inputs, projected.width, self.source(tile, at))[4 * hidden..];
            for_lanes!(simd, hidden, lanes => lanes.store(m, lanes.load(input) * lanes.load(factors)));
        });
    }
}

fn scaled(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// One tile's share of the forward pass.
#[derive(Debug)]
pub struct Saved {
    tape: Tape,
    /// The mLSTM's W h.
    factors: Vec<f32>,
}

impl Kernel<Flex, 2> for Recur {
    type Saved = Vec<Saved>;

    fn forward(&self, inputs: &[Matrix<Flex>; 2], training: bool) -> (Matrix<Flex>, Vec<Saved>) {
        let [projected, weights] = inputs.each_ref().map(Rows::of);
        let inputs = projected.values();
        let hidden = weights.width;
        let gated = self.cell.gates() * hidden;
        let (gate_weights, rest) = weights.values().split_at(gated * hidden);
        let mut to_gates = Factor::new(gate_weights, hidden, true, self.precision);
        let mut to_factors =
            (self.cell == Cell::Mlstm).then(|| Factor::new(rest, hidden, true, self.precision));
        let mut states = vec![0.0; self.packing.positions() * hidden];
        let mut memory = vec![0.0; self.packing.sequences() * hidden];
        let mut product = vec![0.0; TILE_ROWS * gated];
        let mut m = Vec::new();
        let mut saved = Vec::new();
        for tile in self.tiles() {
            let rows = tile.sequences.len();
            let product = &mut product[..rows * gated];
            let mut factors = Vec::new();
            let mut tape = training.then(|| Tape::new(rows, hidden, self.precision));
            if tile.before.is_some() {
                for at in 0..rows {
                    let (gates, for_m) =
                        row(inputs, projected.width, self.source(&tile, at)).split_at(gated);
                    to_gates.prefetch(gates);
                    to_factors
                        .iter_mut()
                        .for_each(|to_factors| to_factors.prefetch(for_m));
                }
                tape.iter().for_each(|tape| to_gates.prefetch(tape.span()));
                to_gates.prefetch(&states[scaled(&tile.positions, hidden)]);
            }
            match (
                tile.before
                    .as_ref()
                    .map(|before| &states[scaled(before, hidden)]),
                &mut to_factors,
            ) {
                (None, _) => product.fill(0.0),
                (Some(old), None) => to_gates.multiply(old, product),
                (Some(old), Some(to_factors)) => {
                    factors.resize(rows * hidden, 0.0);
                    to_factors.multiply(old, &mut factors);
                    self.modulate(&tile, &projected, &factors, &mut m);
                    to_gates.multiply(&m, product);
                }
            }
            vectorised!(simd => for at in 0..rows {
                let step = Forward {
                    input: row(inputs, projected.width, self.source(&tile, at)),
                    product: row(product, gated, at),
                    bias: rest,
                    memory: row_mut(&mut memory, hidden, tile.sequences.start + at),
                    h: row_mut(&mut states, hidden, tile.positions.start + at),
                    tape: tape.as_mut(),
                };
                if self.cell == Cell::Gru { step.gru(simd) } else { step.lstm(simd) }
            });
            saved.extend(tape.map(|tape| Saved { tape, factors }));
        }
        (output(states, hidden), saved)
    }

    fn backward(
        &self,
        pass: &Pass<Flex, Vec<Saved>, 2>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 2] {
        let [projected, weights] = pass.inputs.each_ref().map(Rows::of);
        let states = Rows::of(&pass.output);
        let gradient = Rows::of(&gradient);
        let hidden = weights.width;
        let states = states.values();
        let d_output = gradient.values();
        let gated = self.cell.gates() * hidden;
        let (gate_weights, rest) = weights.values().split_at(gated * hidden);
        let mut gate_link = Link::new(self, gate_weights, hidden);
        let mut factor_link = (self.cell == Cell::Mlstm).then(|| Link::new(self, rest, hidden));
        let mut d_projected = vec![0.0; projected.count * projected.width];
        let [mut d_h, mut d_c] = [(); 2].map(|()| vec![0.0; self.packing.sequences() * hidden]);
        let mut d_product = vec![0.0; TILE_ROWS * gated];
        let mut d_bias = vec![0.0; hidden];
        let mut m = Vec::new();
        let mut d_m = Vec::new();
        let all = self.tiles();
        let mut tiles = all.iter().zip(&pass.saved).rev().peekable();
        while let Some((tile, Saved { tape, factors })) = tiles.next() {
            let rows = tile.sequences.len();
            let mut replay = tape.replay();
            let d_product = &mut d_product[..rows * gated];
            let d_h = &mut d_h[scaled(&tile.sequences, hidden)];
            vectorised!(simd => for at in 0..rows {
                let step = Backward {
                    replay: &mut replay,
                    d_output: row(d_output, hidden, tile.positions.start + at),
                    d_h: row_mut(d_h, hidden, at),
                    d_c: row_mut(&mut d_c, hidden, tile.sequences.start + at),
                    d_product: row_mut(d_product, gated, at),
                    d_input: row_mut(&mut d_projected, projected.width, self.source(tile, at)),
                    d_bias: &mut d_bias,
                };
                if self.cell == Cell::Gru { step.gru(simd) } else { step.lstm(simd) }
            });
            let Some(old) = tile
                .before
                .as_ref()
                .map(|before| &states[scaled(before, hidden)])
            else {
                continue;
            };
            gate_link.weights.prefetch(old);
            if let Some((next, saved)) = tiles.peek() {
                gate_link.weights.prefetch(saved.tape.span());
                for at in 0..next.sequences.len() {
                    gate_link.weights.prefetch(row(
                        &d_projected,
                        projected.width,
                        self.source(next, at),
                    ));
                }
                gate_link
                    .weights
                    .prefetch(&d_output[scaled(&next.positions, hidden)]);
                if let Some(link) = &mut factor_link {
                    link.weights.prefetch(&saved.factors[..]);
                    for at in 0..next.sequences.len() {
                        link.weights.prefetch(
                            &row(projected.values(), projected.width, self.source(next, at))
                                [gated..],
                        );
                    }
                }
            }
            let Some(factor_link) = &mut factor_link else {
                gate_link.back(old, d_product, d_h);
                continue;
            };
            self.modulate(tile, &projected, factors, &mut m);
            d_m.clear();
            d_m.resize(rows * hidden, 0.0);
            gate_link.back(&m, d_product, &mut d_m);
            vectorised!(simd => for (at, (d_m, factors)) in d_m.chunks_exact(hidden).zip(factors.chunks_exact(hidden)).enumerate() {
                let d_input = &mut row_mut(&mut d_projected, projected.width, self.source(tile, at))[gated..];
                for_lanes!(simd, hidden, lanes => lanes.add(d_input, lanes.load(d_m) * lanes.load(factors)));
            });
            self.modulate(tile, &projected, &d_m, &mut m);
            factor_link.back(old, &m, d_h);
        }
        let mut d_weights = gate_link.d_weights.finish();
        match factor_link {
            Some(link) => d_weights.extend(link.d_weights.finish()),
            None if self.cell == Cell::Gru => d_weights.extend(d_bias),
            None => {}
        }
        [
            Some(output(d_projected, projected.width)),
            Some(output(d_weights, hidden)),
        ]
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

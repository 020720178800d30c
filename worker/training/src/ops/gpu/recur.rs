//! A recurrent layer in one launch. Sequences are independent, so each cube carries a tile of them
//! through all their steps, and needs no barrier but its own.
//!
//! A *turn* counts a sequence's steps in the order that it is read. `h`, `c`, `product` and their
//! gradients hold a row for each sequence, padded to whole tiles. Each position saves the gates,
//! the old c and the old h, and for the mLSTM its factors and m.

use burn::tensor::Tensor;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::rows::sum_by_source;
use super::{Gpu, GpuKernel, Launcher, Saved, flat};
use crate::ops::{Cell, Matrix, Pass, Recur};

/// With fewer sequences in a tile, reading the weights takes longer than multiplying by them.
const TILE: usize = 8;
const MAX_THREADS: usize = 256;
const OLD_H: usize = 5;
const FACTORS: usize = 6;
const M: usize = 7;

/// All that a kernel is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plan {
    pub cell: Cell,
    pub hidden: usize,
    pub reverse: bool,
    pub training: bool,
}

impl Plan {
    fn kept(self) -> usize {
        self.hidden * (1 + if self.cell == Cell::Mlstm { M } else { OLD_H })
    }
}

#[cube]
fn sigmoid(x: f32) -> f32 {
    1.0f32 / (1.0f32 + f32::exp(-f32::clamp(x, -60.0f32, 60.0f32)))
}

#[cube]
fn squash(x: f32) -> f32 {
    2.0f32 * sigmoid(2.0f32 * x) - 1.0f32
}

/// What one thread wrote to a buffer, the others of its cube can read after this.
#[cube]
fn barrier() {
    sync_storage();
    sync_cube();
}

#[cube]
fn position(
    starts: &Array<u32>,
    sequence: usize,
    length: usize,
    turn: usize,
    #[comptime] reverse: bool,
) -> usize {
    let mut step = turn;
    if reverse {
        step = length - 1 - turn;
    }
    starts[step] as usize + sequence
}

/// For this cube's tile: `out[:, ..parts × hidden] (+)= left[:, ..depth] × right`. A thread takes
/// the same column of each part. `strides` are the row lengths of `left`, `right` and `out`, and
/// `right` starts at `offset`.
#[cube]
fn multiply(
    left: &Array<f32>,
    right: &Array<f32>,
    out: &mut Array<f32>,
    #[comptime] strides: [usize; 3],
    #[comptime] offset: usize,
    #[comptime] shape: [usize; 3],
    #[comptime] add: bool,
) {
    let left_stride = comptime!(strides[0]);
    let right_stride = comptime!(strides[1]);
    let out_stride = comptime!(strides[2]);
    let depth = comptime!(shape[0]);
    let parts = comptime!(shape[1]);
    let hidden = comptime!(shape[2]);
    let first = CUBE_POS * TILE;
    for column in range_stepped(UNIT_POS as usize, hidden, CUBE_DIM as usize) {
        let mut sums = Array::<f32>::new(comptime!(TILE * parts));
        #[unroll]
        for at in 0..comptime!(TILE * parts) {
            sums[at] = 0.0f32;
        }
        for k in 0..depth {
            let mut weights = Array::<f32>::new(parts);
            #[unroll]
            for part in 0..parts {
                weights[part] = right[offset + k * right_stride + part * hidden + column];
            }
            #[unroll]
            for row in 0..TILE {
                let value = left[(first + row) * left_stride + k];
                #[unroll]
                for part in 0..parts {
                    sums[row * parts + part] += value * weights[part];
                }
            }
        }
        #[unroll]
        for row in 0..TILE {
            #[unroll]
            for part in 0..parts {
                let at = (first + row) * out_stride + part * hidden + column;
                if add {
                    out[at] += sums[row * parts + part];
                } else {
                    out[at] = sums[row * parts + part];
                }
            }
        }
    }
    barrier();
}

/// `weights` is the transpose of the recurrent weights. `h` and `c` must start as zeros.
#[cube(launch)]
pub fn forward(
    lengths: &Array<u32>,
    starts: &Array<u32>,
    sources: &Array<u32>,
    projected: &Array<f32>,
    weights: &Array<f32>,
    h: &mut Array<f32>,
    c: &mut Array<f32>,
    m: &mut Array<f32>,
    product: &mut Array<f32>,
    saved: &mut Array<f32>,
    states: &mut Array<f32>,
    #[comptime] plan: Plan,
) {
    let hidden = comptime!(plan.hidden);
    let gated = comptime!(plan.cell.gates() * hidden);
    let width = comptime!(plan.cell.projected_width(hidden));
    let rows = comptime!(plan.cell.recurrent_rows(hidden));
    let kept = comptime!(plan.kept());
    let first = CUBE_POS * TILE;
    for turn in 0..lengths[first] as usize {
        if comptime!(plan.cell == Cell::Mlstm) {
            multiply(
                h,
                weights,
                m,
                comptime!([hidden, rows, hidden]),
                gated,
                comptime!([hidden, 1, hidden]),
                false,
            );
            for item in range_stepped(UNIT_POS as usize, TILE * hidden, CUBE_DIM as usize) {
                let sequence = first + item / hidden;
                let unit = item % hidden;
                if turn < lengths[sequence] as usize {
                    let at = position(
                        starts,
                        sequence,
                        lengths[sequence] as usize,
                        turn,
                        comptime!(plan.reverse),
                    );
                    let factor = m[first * hidden + item];
                    let modulated = factor * projected[sources[at] as usize * width + gated + unit];
                    m[first * hidden + item] = modulated;
                    if comptime!(plan.training) {
                        saved[at * kept + FACTORS * hidden + unit] = factor;
                        saved[at * kept + M * hidden + unit] = modulated;
                    }
                }
            }
            barrier();
            multiply(
                m,
                weights,
                product,
                comptime!([hidden, rows, gated]),
                0usize,
                comptime!([hidden, 4, hidden]),
                false,
            );
        } else {
            multiply(
                h,
                weights,
                product,
                comptime!([hidden, rows, gated]),
                0usize,
                comptime!([hidden, plan.cell.gates(), hidden]),
                false,
            );
        }
        for item in range_stepped(UNIT_POS as usize, TILE * hidden, CUBE_DIM as usize) {
            let sequence = first + item / hidden;
            let unit = item % hidden;
            if turn < lengths[sequence] as usize {
                let at = position(
                    starts,
                    sequence,
                    lengths[sequence] as usize,
                    turn,
                    comptime!(plan.reverse),
                );
                let input = sources[at] as usize * width + unit;
                let sum = sequence * gated + unit;
                let own = first * hidden + item;
                let keep = at * kept + unit;
                let old_h = h[own];
                let old_c = c[own];
                let gate_0 = sigmoid(projected[input] + product[sum]);
                let gate_1 = sigmoid(projected[input + hidden] + product[sum + hidden]);
                let mut gate_2 = projected[input + 2 * hidden];
                let mut gate_3 = product[sum + 2 * hidden];
                if comptime!(plan.cell == Cell::Gru) {
                    gate_3 += weights[unit * rows + gated];
                    gate_2 = squash(gate_2 + gate_0 * gate_3);
                    h[own] = gate_2 + gate_1 * (old_h - gate_2);
                } else {
                    gate_2 = squash(gate_2 + gate_3);
                    gate_3 = sigmoid(projected[input + 3 * hidden] + product[sum + 3 * hidden]);
                    let new_c = gate_1 * old_c + gate_0 * gate_2;
                    c[own] = new_c;
                    h[own] = gate_3 * squash(new_c);
                }
                states[at * hidden + unit] = h[own];
                if comptime!(plan.training) {
                    saved[keep] = gate_0;
                    saved[keep + hidden] = gate_1;
                    saved[keep + 2 * hidden] = gate_2;
                    saved[keep + 3 * hidden] = gate_3;
                    saved[keep + 4 * hidden] = old_c;
                    saved[keep + OLD_H * hidden] = old_h;
                }
            }
        }
        barrier();
    }
}

/// Writes each position's gradient of the projected input, and to `d_inner` that of the GRU's inner
/// sum or of the mLSTM's factors. `d_h`, `d_c` and `d_product` must start as zeros, and so stay
/// until a sequence's last turn.
#[cube(launch)]
pub fn backward(
    lengths: &Array<u32>,
    starts: &Array<u32>,
    sources: &Array<u32>,
    projected: &Array<f32>,
    weights: &Array<f32>,
    saved: &Array<f32>,
    d_states: &Array<f32>,
    d_h: &mut Array<f32>,
    d_c: &mut Array<f32>,
    d_m: &mut Array<f32>,
    d_product: &mut Array<f32>,
    d_inputs: &mut Array<f32>,
    d_inner: &mut Array<f32>,
    #[comptime] plan: Plan,
) {
    let hidden = comptime!(plan.hidden);
    let gated = comptime!(plan.cell.gates() * hidden);
    let width = comptime!(plan.cell.projected_width(hidden));
    let kept = comptime!(plan.kept());
    let first = CUBE_POS * TILE;
    let turns = lengths[first] as usize;
    for undone in 0..turns {
        let turn = turns - 1 - undone;
        for item in range_stepped(UNIT_POS as usize, TILE * hidden, CUBE_DIM as usize) {
            let sequence = first + item / hidden;
            let unit = item % hidden;
            if turn < lengths[sequence] as usize {
                let at = position(
                    starts,
                    sequence,
                    lengths[sequence] as usize,
                    turn,
                    comptime!(plan.reverse),
                );
                let input = at * width + unit;
                let sum = sequence * gated + unit;
                let own = first * hidden + item;
                let keep = at * kept + unit;
                let gate_0 = saved[keep];
                let gate_1 = saved[keep + hidden];
                let gate_2 = saved[keep + 2 * hidden];
                let gate_3 = saved[keep + 3 * hidden];
                let d_state = d_states[at * hidden + unit] + d_h[own];
                let mut d_0 = gate_0 * (1.0f32 - gate_0);
                let mut d_1 = gate_1 * (1.0f32 - gate_1);
                let mut d_2 = 1.0f32 - gate_2 * gate_2;
                if comptime!(plan.cell == Cell::Gru) {
                    d_2 *= d_state * (1.0f32 - gate_1);
                    d_0 *= d_2 * gate_3;
                    d_1 *= d_state * (saved[keep + OLD_H * hidden] - gate_2);
                    d_h[own] = d_state * gate_1;
                    d_product[sum + 2 * hidden] = d_2 * gate_0;
                    d_inner[at * hidden + unit] = d_2 * gate_0;
                } else {
                    let old_c = saved[keep + 4 * hidden];
                    let squashed = squash(gate_1 * old_c + gate_0 * gate_2);
                    let d_cell = d_state * gate_3 * (1.0f32 - squashed * squashed) + d_c[own];
                    let d_3 = d_state * squashed * gate_3 * (1.0f32 - gate_3);
                    d_0 *= d_cell * gate_2;
                    d_1 *= d_cell * old_c;
                    d_2 *= d_cell * gate_0;
                    d_c[own] = d_cell * gate_1;
                    d_h[own] = 0.0f32;
                    d_product[sum + 2 * hidden] = d_2;
                    d_product[sum + 3 * hidden] = d_3;
                    d_inputs[input + 3 * hidden] = d_3;
                }
                d_product[sum] = d_0;
                d_product[sum + hidden] = d_1;
                d_inputs[input] = d_0;
                d_inputs[input + hidden] = d_1;
                d_inputs[input + 2 * hidden] = d_2;
            }
        }
        barrier();
        if comptime!(plan.cell == Cell::Mlstm) {
            multiply(
                d_product,
                weights,
                d_m,
                comptime!([gated, hidden, hidden]),
                0usize,
                comptime!([gated, 1, hidden]),
                false,
            );
            for item in range_stepped(UNIT_POS as usize, TILE * hidden, CUBE_DIM as usize) {
                let sequence = first + item / hidden;
                let unit = item % hidden;
                if turn < lengths[sequence] as usize {
                    let at = position(
                        starts,
                        sequence,
                        lengths[sequence] as usize,
                        turn,
                        comptime!(plan.reverse),
                    );
                    let d_modulated = d_m[first * hidden + item];
                    let d_factor =
                        d_modulated * projected[sources[at] as usize * width + gated + unit];
                    d_inputs[at * width + gated + unit] =
                        d_modulated * saved[at * kept + FACTORS * hidden + unit];
                    d_inner[at * hidden + unit] = d_factor;
                    d_m[first * hidden + item] = d_factor;
                }
            }
            barrier();
            multiply(
                d_m,
                weights,
                d_h,
                comptime!([hidden; 3]),
                comptime!(gated * hidden),
                comptime!([hidden, 1, hidden]),
                true,
            );
        } else {
            multiply(
                d_product,
                weights,
                d_h,
                comptime!([gated, hidden, hidden]),
                0usize,
                comptime!([gated, 1, hidden]),
                true,
            );
        }
    }
}

/// What both passes set up alike.
struct Setup<R: CubeRuntime> {
    plan: Plan,
    count: CubeCount,
    dim: CubeDim,
    /// The padded lengths, the starts and the sources.
    layout: [ArrayArg<R>; 3],
    /// Three buffers of `hidden` for each sequence, and one for its gates.
    carried: [ArrayArg<R>; 4],
}

impl Recur {
    fn set_up<R: CubeRuntime>(&self, on: &Launcher<R>, hidden: usize, training: bool) -> Setup<R> {
        let packing = &self.packing;
        let rows = self.packing.sequences().next_multiple_of(TILE);
        let lengths = on.numbers(
            packing
                .lengths()
                .iter()
                .copied()
                .chain(std::iter::repeat(0))
                .take(rows),
        );
        let zeros = |vectors: usize| {
            flat(&Tensor::<Gpu<R>, 1>::zeros([rows * vectors * hidden], &on.device).unsqueeze())
        };
        Setup {
            plan: Plan {
                cell: self.cell,
                hidden,
                reverse: self.reverse,
                training,
            },
            count: CubeCount::new_1d((rows / TILE) as u32),
            dim: CubeDim::new_1d(hidden.next_multiple_of(32).min(MAX_THREADS) as u32),
            layout: [
                lengths,
                on.numbers((0..packing.steps()).map(|step| packing.step(step).start)),
                on.indices(&self.sources),
            ],
            carried: [1, 1, 1, self.cell.gates()].map(zeros),
        }
    }
}

impl GpuKernel<2> for Recur {
    fn forward<R: CubeRuntime>(
        &self,
        [projected, weights]: &[Matrix<Gpu<R>>; 2],
        training: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        let on = Launcher::beside(weights);
        let hidden = weights.dims()[1];
        let positions = self.packing.positions();
        let Setup {
            plan,
            count,
            dim,
            layout: [lengths, starts, sources],
            carried: [h, c, m, product],
        } = self.set_up(&on, hidden, training);
        let states = on.empty([positions, hidden]);
        let saved = on.empty([if training { positions } else { 1 }, plan.kept()]);
        let projected = flat(projected);
        let transposed = flat(&weights.clone().transpose());
        forward::launch(
            &on.client,
            count,
            dim,
            lengths,
            starts,
            sources,
            projected,
            transposed,
            h,
            c,
            m,
            product,
            flat(&saved),
            flat(&states),
            plan,
        );
        (states, vec![saved])
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 2>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 2] {
        let [projected, weights] = &pass.inputs;
        let saved = &pass.saved[0];
        let on = Launcher::beside(&gradient);
        let [positions, hidden] = gradient.dims();
        let [words, width] = projected.dims();
        let Setup {
            plan,
            count,
            dim,
            layout: [lengths, starts, sources],
            carried: [d_h, d_c, d_m, d_product],
        } = self.set_up(&on, hidden, true);
        let d_inputs = on.empty([positions, width]);
        let d_inner = on.empty([
            if self.cell == Cell::Lstm {
                1
            } else {
                positions
            },
            hidden,
        ]);
        let [projected, weights, kept, d_states, inputs, inner] =
            [projected, weights, saved, &gradient, &d_inputs, &d_inner].map(flat);
        backward::launch(
            &on.client, count, dim, lengths, starts, sources, projected, weights, kept, d_states,
            d_h, d_c, d_m, d_product, inputs, inner, plan,
        );
        let outer = |left: Matrix<Gpu<R>>, vector: usize| {
            left.transpose()
                .matmul(saved.clone().narrow(1, vector * hidden, hidden))
        };
        let gates = |count: usize| d_inputs.clone().narrow(1, 0, count * hidden);
        let d_weights = match self.cell {
            Cell::Lstm => outer(d_inputs.clone(), OLD_H),
            Cell::Gru => Tensor::cat(
                vec![
                    outer(gates(2), OLD_H),
                    outer(d_inner.clone(), OLD_H),
                    d_inner.sum_dim(0),
                ],
                0,
            ),
            Cell::Mlstm => Tensor::cat(vec![outer(gates(4), M), outer(d_inner, OLD_H)], 0),
        };
        [
            Some(sum_by_source(&d_inputs, &self.sources, words)),
            Some(d_weights),
        ]
    }
}

//! One step of one sequence through a recurrent cell, and back, each in a single pass over its
//! gates.
//!
//! Gates lie side by side, `hidden` values each. The forward step works out the slopes that the
//! backward step multiplies by, and leaves them on a [`Tape`].

use fearless_simd::prelude::*;

use super::tape::{Replay, Tape};

pub struct Forward<'a> {
    pub input: &'a [f32],
    /// The recurrent product.
    pub product: &'a [f32],
    /// The GRU's inner bias.
    pub bias: &'a [f32],
    /// What the cell carries from step to step: c, or the GRU's h.
    pub memory: &'a mut [f32],
    pub h: &'a mut [f32],
    /// Only when training.
    pub tape: Option<&'a mut Tape>,
}

impl Forward<'_> {
    #[inline(always)]
    pub fn lstm<S: Simd>(mut self, simd: S) {
        let hidden = self.h.len();
        for_lanes!(simd, hidden, lanes => {
                    let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden), lanes.at(3 * hidden)];
                    let i = lanes.sigmoid(gate[0].load(self.input) + gate[0].load(self.product));
                    let f = lanes.sigmoid(gate[1].load(self.input) + gate[1].load(self.product));
                    let g = lanes.tanh(gate[2].load(self.input) + gate[2].load(self.product));
                    let o = lanes.sigmoid(gate[3].load(self.input) + gate[3].load(self.product));
                    let kept = f * lanes.load(self.memory);
        let added = i * g;
                    let squashed = lanes.tanh(kept + added);
                    let h = o * squashed;
        let one = lanes.splat(1.0);
                    lanes.store(self.memory, kept + added);
                    lanes.store(self.h, h);
                    if let Some(tape) = &mut self.tape {
                        tape.push::<S>([added * (one - i), kept * (one - f), i - added * g, h * (one - o), o - h * squashed, one - f]);
                    }
                });
    }

    #[inline(always)]
    pub fn gru<S: Simd>(mut self, simd: S) {
        let hidden = self.h.len();
        for_lanes!(simd, hidden, lanes => {
                    let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden)];
                    let r = lanes.sigmoid(gate[0].load(self.input) + gate[0].load(self.product));
                    let z = lanes.sigmoid(gate[1].load(self.input) + gate[1].load(self.product));
                    let inner = r * (gate[2].load(self.product) + lanes.load(self.bias));
                    let n = lanes.tanh(inner + gate[2].load(self.input));
                    let kept = z * (lanes.load(self.memory) - n);
        let one = lanes.splat(1.0);
                    lanes.store(self.memory, n + kept);
                    lanes.store(self.h, n + kept);
                    if let Some(tape) = &mut self.tape {
                        tape.push::<S>([inner * (one - r), kept, one - n * n, r, one - z, one]);
                    }
                });
    }
}

/// Fields named `d_…` are gradients.
pub struct Backward<'a, 'b> {
    pub replay: &'a mut Replay<'b>,
    /// From the layer above.
    pub d_output: &'a [f32],
    /// In: from the following step. Out: the part for the step before that does not pass the
    /// recurrent product.
    pub d_h: &'a mut [f32],
    pub d_c: &'a mut [f32],
    pub d_product: &'a mut [f32],
    /// These two are added to.
    pub d_input: &'a mut [f32],
    pub d_bias: &'a mut [f32],
}

// The tape holds 1 - f and 1 - z: a long memory has them near 0, where bfloat16 is fine, and f and
// z near 1, where it is coarse.
impl Backward<'_, '_> {
    #[inline(always)]
    pub fn lstm<S: Simd>(self, simd: S) {
        let hidden = self.d_h.len();
        for_lanes!(simd, hidden, lanes => {
            let [c_by_i, c_by_f, c_by_g, h_by_o, h_by_c, forgotten] = self.replay.next(simd);
            let d_h = lanes.flush(lanes.load(self.d_output) + lanes.load(self.d_h));
            let d_c = lanes.flush(d_h.mul_add(h_by_c, lanes.load(self.d_c)));
            lanes.store(self.d_c, d_c - d_c * forgotten);
            lanes.store(self.d_h, lanes.splat(0.0));
            let sums = [d_c * c_by_i, d_c * c_by_f, d_c * c_by_g, d_h * h_by_o];
            for (gate, &sum) in sums.iter().enumerate() {
                lanes.at(gate * hidden).store(self.d_product, sum);
                lanes.at(gate * hidden).add(self.d_input, sum);
            }
        });
    }

    #[inline(always)]
    pub fn gru<S: Simd>(self, simd: S) {
        let hidden = self.d_h.len();
        for_lanes!(simd, hidden, lanes => {
                    let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden)];
                    let [sum_by_r, kept, n_by_sum, r, forgotten, _] = self.replay.next(simd);
                    let d_h = lanes.flush(lanes.load(self.d_output) + lanes.load(self.d_h));
                    let d_new = d_h * forgotten;
                    let d_n = d_new * n_by_sum;
        let d_z = d_new * kept;
                    let d_r = d_n * sum_by_r;
                    lanes.store(self.d_h, d_h - d_new);
                    gate[0].store(self.d_product, d_r);
                    gate[1].store(self.d_product, d_z);
                    gate[2].store(self.d_product, d_n * r);
                    lanes.add(self.d_bias, d_n * r);
                    gate[0].add(self.d_input, d_r);
                    gate[1].add(self.d_input, d_z);
                    gate[2].add(self.d_input, d_n);
                });
    }
}

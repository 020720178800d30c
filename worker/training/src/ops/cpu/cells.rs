//! One step of one sequence through a recurrent cell, and back, each in a single pass over its gates.
//!
//! Gates lie side by side, `hidden` values each.

use fearless_simd::prelude::*;

use crate::ops::Cell;

/// How many vectors of `hidden` a step saves: i, f, g, o and the old c; or r, z, n and n's recurrent sum.
pub fn saved_vectors(cell: Cell) -> usize {
    if cell == Cell::Gru { 4 } else { 5 }
}

pub struct Forward<'a> {
    pub input: &'a [f32],
    /// The recurrent product.
    pub product: &'a [f32],
    /// The GRU's inner bias.
    pub bias: &'a [f32],
    /// What the cell carries from step to step: c, or the GRU's h.
    pub memory: &'a mut [f32],
    pub saved: &'a mut [f32],
    pub h: &'a mut [f32],
}

impl Forward<'_> {
    #[inline(always)]
    pub fn lstm<S: Simd>(self, simd: S) {
        let hidden = self.h.len();
        for_lanes!(simd, hidden, lanes => {
            let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden), lanes.at(3 * hidden), lanes.at(4 * hidden)];
            let i = lanes.sigmoid(gate[0].load(self.input) + gate[0].load(self.product));
            let f = lanes.sigmoid(gate[1].load(self.input) + gate[1].load(self.product));
            let g = lanes.tanh(gate[2].load(self.input) + gate[2].load(self.product));
            let o = lanes.sigmoid(gate[3].load(self.input) + gate[3].load(self.product));
            let old = lanes.load(self.memory);
            let c = f.mul_add(old, i * g);
            lanes.store(self.memory, c);
            lanes.store(self.h, o * lanes.tanh(c));
            gate[0].store(self.saved, i);
            gate[1].store(self.saved, f);
            gate[2].store(self.saved, g);
            gate[3].store(self.saved, o);
            gate[4].store(self.saved, old);
        });
    }

    #[inline(always)]
    pub fn gru<S: Simd>(self, simd: S) {
        let hidden = self.h.len();
        for_lanes!(simd, hidden, lanes => {
            let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden), lanes.at(3 * hidden)];
            let r = lanes.sigmoid(gate[0].load(self.input) + gate[0].load(self.product));
            let z = lanes.sigmoid(gate[1].load(self.input) + gate[1].load(self.product));
            let inner = gate[2].load(self.product) + lanes.load(self.bias);
            let n = lanes.tanh(r.mul_add(inner, gate[2].load(self.input)));
            let h = z.mul_add(lanes.load(self.memory) - n, n);
            lanes.store(self.memory, h);
            lanes.store(self.h, h);
            gate[0].store(self.saved, r);
            gate[1].store(self.saved, z);
            gate[2].store(self.saved, n);
            gate[3].store(self.saved, inner);
        });
    }
}

/// Fields named `d_…` are gradients.
pub struct Backward<'a> {
    pub saved: &'a [f32],
    pub old_h: &'a [f32],
    /// From the layer above.
    pub d_output: &'a [f32],
    /// In: from the following step. Out: the part for the step before that does not pass the recurrent product.
    pub d_h: &'a mut [f32],
    pub d_c: &'a mut [f32],
    pub d_product: &'a mut [f32],
    /// These two are added to.
    pub d_input: &'a mut [f32],
    pub d_bias: &'a mut [f32],
}

impl Backward<'_> {
    #[inline(always)]
    pub fn lstm<S: Simd>(self, simd: S) {
        let hidden = self.d_h.len();
        for_lanes!(simd, hidden, lanes => {
            let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden), lanes.at(3 * hidden), lanes.at(4 * hidden)];
            let (i, f, g) = (gate[0].load(self.saved), gate[1].load(self.saved), gate[2].load(self.saved));
            let (o, old, one) = (gate[3].load(self.saved), gate[4].load(self.saved), lanes.splat(1.0));
            let squashed = lanes.tanh(f.mul_add(old, i * g));
            let d_h = lanes.load(self.d_output) + lanes.load(self.d_h);
            let d_c = (d_h * o).mul_add(one - squashed * squashed, lanes.load(self.d_c));
            lanes.store(self.d_c, d_c * f);
            lanes.store(self.d_h, lanes.splat(0.0));
            let sums = [d_c * g * i * (one - i), d_c * old * f * (one - f), d_c * i * (one - g * g), d_h * squashed * o * (one - o)];
            for index in 0..sums.len() {
                gate[index].store(self.d_product, sums[index]);
                gate[index].add(self.d_input, sums[index]);
            }
        });
    }

    #[inline(always)]
    pub fn gru<S: Simd>(self, simd: S) {
        let hidden = self.d_h.len();
        for_lanes!(simd, hidden, lanes => {
            let gate = [lanes, lanes.at(hidden), lanes.at(2 * hidden), lanes.at(3 * hidden)];
            let (r, z, n) = (gate[0].load(self.saved), gate[1].load(self.saved), gate[2].load(self.saved));
            let one = lanes.splat(1.0);
            let d_h = lanes.load(self.d_output) + lanes.load(self.d_h);
            let d_n = d_h * (one - z) * (one - n * n);
            let d_r = d_n * gate[3].load(self.saved) * r * (one - r);
            let d_z = d_h * (lanes.load(self.old_h) - n) * z * (one - z);
            lanes.store(self.d_h, d_h * z);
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

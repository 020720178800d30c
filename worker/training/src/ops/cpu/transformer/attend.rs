//! Self-attention over packed texts. A thread takes one text at a time.

use std::borrow::Cow;

use burn::backend::Flex;
use tenfold_encoder::kernels::attention::{Attention, Scratch};
use tenfold_encoder::kernels::positions::Geometry;

use super::sum_rows;
use crate::ops::cpu::{Rows, output};
use crate::ops::transformer::Attend;
use crate::ops::{Kernel, Matrix, Pass};
use crate::threads;

/// What both passes work out from the inputs.
struct Texts<'a> {
    operation: &'a Attend,
    rows: Rows,
    starts: Vec<usize>,
    geometry: Geometry,
    width: usize,
}

impl<'a> Texts<'a> {
    fn new(operation: &'a Attend, [rows, relative]: &[Matrix<Flex>; 2]) -> Self {
        let rows = Rows::of(rows);
        let width = rows.width / 3;
        let head_width = width / operation.heads;
        let relative = Rows::of(relative);
        Self {
            operation,
            rows,
            starts: operation.starts().collect(),
            geometry: (operation.positions).geometry(
                operation.longest(),
                head_width,
                relative.values(),
            ),
            width,
        }
    }

    fn attention(&self, text: usize) -> Attention<'_> {
        let heads = self.operation.heads;
        let mask_side = self.operation.longest();
        Attention {
            width: self.width,
            heads,
            geometry: &self.geometry,
            dropout: (self.operation.dropout).from(text * heads * mask_side * mask_side),
            mask_side,
        }
    }

    /// A text's queries, keys and values, turned if positions are rotary.
    fn rows_of(&self, text: usize) -> Cow<'_, [f32]> {
        let from = &self.rows.values()[self.starts[text] * self.rows.width..];
        let mut rows = Cow::Borrowed(&from[..self.operation.lengths[text] * self.rows.width]);
        if let Some(rotation) = &self.geometry.rotation {
            rotation.apply(rows.to_mut(), self.width);
        }
        rows
    }
}

impl Kernel<Flex, 2> for Attend {
    type Saved = ();

    fn forward(&self, inputs: &[Matrix<Flex>; 2], _: bool) -> (Matrix<Flex>, ()) {
        let texts = Texts::new(self, inputs);
        let parts = self
            .lengths
            .iter()
            .map(|&length| self.queries(length) * texts.width);
        let (out, _) = threads::build(parts, |text, out| {
            let rows = texts.rows_of(text);
            texts
                .attention(text)
                .apply(&rows, out, &mut Scratch::default());
        });
        (output(out, texts.width), ())
    }

    fn backward(
        &self,
        pass: &Pass<Flex, (), 2>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 2] {
        let texts = Texts::new(self, &pass.inputs);
        let gradient = Rows::of(&gradient);
        let learns_bias = self.positions.is_relative && pass.wanted[1];
        let biases = usize::from(learns_bias) * pass.inputs[1].shape().num_elements();
        let parts = self.lengths.iter().map(|length| length * texts.rows.width);
        let (d_rows, d_relative) = threads::build(parts, |text, d_rows| {
            let first = if self.first_only {
                text
            } else {
                texts.starts[text]
            };
            let d_out = &gradient.values()[first * texts.width..];
            let d_out = &d_out[..self.queries(self.lengths[text]) * texts.width];
            let mut d_relative = vec![0.0; biases];
            let rows = texts.rows_of(text);
            texts
                .attention(text)
                .backward(&rows, d_out, d_rows, &mut d_relative);
            if let Some(rotation) = &texts.geometry.rotation {
                rotation.undo(d_rows, texts.width);
            }
            d_relative
        });
        let d_relative = sum_rows(d_relative.iter().map(Vec::as_slice), biases);
        [
            Some(output(d_rows, texts.rows.width)),
            learns_bias.then(|| output(d_relative, self.heads)),
        ]
    }
}

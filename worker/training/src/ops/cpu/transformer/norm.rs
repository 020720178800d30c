//! Layer normalisation, and residual connections with dropout.

use burn::backend::Flex;
use tenfold_encoder::kernels::{self, mean_and_scale, sum_about};

use super::{Blocks, sum_rows};
use crate::ops::cpu::simd::{add_scaled, dot};
use crate::ops::cpu::{Rows, output};
use crate::ops::transformer::{Norm, Residual};
use crate::ops::{Kernel, Matrix, Pass};

impl Kernel<Flex, 3> for Norm {
    type Saved = ();

    fn forward(&self, inputs: &[Matrix<Flex>; 3], _: bool) -> (Matrix<Flex>, ()) {
        let [x, weight, bias] = inputs.each_ref().map(Rows::of);
        let norm = kernels::Norm {
            weight: weight.values().to_vec(),
            bias: bias.values().to_vec(),
            epsilon: self.epsilon,
        };
        let blocks = Blocks::new(x.count);
        let (out, _) = blocks.build(x.width, |block, out| {
            out.copy_from_slice(blocks.of(x.values(), block));
            norm.apply(out);
        });
        (out, ())
    }

    /// With y the standardised row and g its gradient, that of the row is
    /// (g − mean(g) − y mean(g y)) / σ.
    fn backward(
        &self,
        pass: &Pass<Flex, (), 3>,
        gradient: Matrix<Flex>,
    ) -> [Option<Matrix<Flex>>; 3] {
        let [x, weight, _] = pass.inputs.each_ref().map(Rows::of);
        let gradient = Rows::of(&gradient);
        let width = x.width;
        let weight = weight.values();
        let blocks = Blocks::new(x.count);
        let (d_x, sums) = blocks.build(width, |block, d_x| {
            let d_out = blocks.of(gradient.values(), block).chunks_exact(width);
            let rows = blocks.of(x.values(), block).chunks_exact(width);
            let mut d_weight = vec![0.0; width];
            let mut standard = vec![0.0; width];
            vectorised!(simd => {
                for ((row, d_out), d_x) in rows.zip(d_out.clone()).zip(d_x.chunks_exact_mut(width)) {
                    let (mean, scale) = mean_and_scale(simd, row, self.epsilon);
                    for_lanes!(simd, width, lanes => {
                        let value = (lanes.load(row) - mean) * scale;
                        lanes.store(&mut standard, value);
                        lanes.add(&mut d_weight, lanes.load(d_out) * value);
                        lanes.store(d_x, lanes.load(d_out) * lanes.load(weight));
                    });
                    let shift = sum_about::<_, false>(simd, d_x, 0.0) / width as f32;
                    let tilt = dot(simd, d_x, &standard) / width as f32;
                    for (slope, value) in d_x.iter_mut().zip(&standard) {
                        *slope = (*slope - shift - value * tilt) * scale;
                    }
                }
            });
            [d_weight, sum_rows(d_out, width)]
        });
        let total = |part: usize| {
            output(
                sum_rows(sums.iter().map(|sum| &sum[part][..]), width),
                width,
            )
        };
        [d_x, total(0), total(1)].map(Some)
    }
}

impl Residual {
    /// `values` with dropout, plus any `others`.
    fn masked(&self, values: &Rows, others: Option<&Rows>) -> Matrix<Flex> {
        let blocks = Blocks::new(values.count);
        let (out, _) = blocks.build(values.width, |block, out| {
            out.copy_from_slice(blocks.of(values.values(), block));
            vectorised!(simd => {
                self.0.from(block * blocks.each * values.width).apply(simd, out);
                if let Some(others) = others {
                    add_scaled(simd, out, 1.0, blocks.of(others.values(), block));
                }
            })
        });
        out
    }
}

impl Kernel<Flex, 2> for Residual {
    type Saved = ();

    fn forward(&self, [x, change]: &[Matrix<Flex>; 2], _: bool) -> (Matrix<Flex>, ()) {
        (self.masked(&Rows::of(change), Some(&Rows::of(x))), ())
    }

    fn backward(&self, _: &Pass<Flex, (), 2>, gradient: Matrix<Flex>) -> [Option<Matrix<Flex>>; 2] {
        let d_change = self.masked(&Rows::of(&gradient), None);
        [Some(gradient), Some(d_change)]
    }
}

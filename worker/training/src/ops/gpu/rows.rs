//! Operations that treat each row by itself, and Adam.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::into_contiguous;
use cubecl::prelude::*;

use super::{Gpu, GpuKernel, Launcher, Saved, flat, threads, wrap};
use crate::ops::{
    AdamStep, BETA_1, BETA_2, Gather, Linear, Matrix, Moments, Operation, Pass, Tanh,
};

#[cube(launch)]
pub fn gather(rows: &Array<u32>, x: &Array<f32>, out: &mut Array<f32>, #[comptime] width: usize) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = x[rows[ABSOLUTE_POS / width] as usize * width + ABSOLUTE_POS % width];
    }
}

/// Row r of `out` is the sum of the rows `members[starts[r]..starts[r + 1]]` of `x`. It needs no
/// atomics.
#[cube(launch)]
pub fn sum_segments(
    starts: &Array<u32>,
    members: &Array<u32>,
    x: &Array<f32>,
    out: &mut Array<f32>,
    #[comptime] width: usize,
) {
    if ABSOLUTE_POS < out.len() {
        let row = ABSOLUTE_POS / width;
        let mut sum = 0.0f32;
        for member in starts[row] as usize..starts[row + 1] as usize {
            sum += x[members[member] as usize * width + ABSOLUTE_POS % width];
        }
        out[ABSOLUTE_POS] = sum;
    }
}

/// `step` holds the rate, epsilon, one minus each beta, and the decay.
#[cube(launch)]
pub fn adam_step(
    rows: &Array<u32>,
    step: &Array<f32>,
    scale: &Array<f32>,
    gradient: &Array<f32>,
    value: &mut Array<f32>,
    mean: &mut Array<f32>,
    variance: &mut Array<f32>,
    #[comptime] width: usize,
) {
    if ABSOLUTE_POS < gradient.len() {
        let at = rows[ABSOLUTE_POS / width] as usize * width + ABSOLUTE_POS % width;
        let scaled = gradient[ABSOLUTE_POS] * scale[0];
        let new_mean = mean[at] + (scaled - mean[at]) * step[2];
        let new_variance = variance[at] + (scaled * scaled - variance[at]) * step[3];
        mean[at] = new_mean;
        variance[at] = new_variance;
        value[at] -= step[0] * new_mean / (f32::sqrt(new_variance) + step[1]) + value[at] * step[4];
    }
}

/// The reverse of gathering `sources` from `count` rows: each row gets the sum of the rows of `x`
/// that read it.
pub fn sum_by_source<R: CubeRuntime>(
    x: &Matrix<Gpu<R>>,
    sources: &[u32],
    count: usize,
) -> Matrix<Gpu<R>> {
    let mut starts = vec![0_u32; count + 1];
    sources
        .iter()
        .for_each(|&source| starts[source as usize + 1] += 1);
    (0..count).for_each(|row| starts[row + 1] += starts[row]);
    let mut next = starts.clone();
    let mut members = vec![0; sources.len()];
    for (member, &source) in (0..).zip(sources) {
        members[next[source as usize] as usize] = member;
        next[source as usize] += 1;
    }
    let on = Launcher::beside(x);
    let width = x.dims()[1];
    let out = on.empty([count, width]);
    sum_segments::launch(
        &on.client,
        on.cover(&out),
        threads(),
        on.indices(&starts),
        on.indices(&members),
        flat(x),
        flat(&out),
        width,
    );
    out
}

/// In place, but for a weight that is also held elsewhere, as the best epoch's is.
pub fn adam<R: CubeRuntime>(
    weight: Moments<Gpu<R>>,
    gradient: &Matrix<Gpu<R>>,
    rows: Option<&[u32]>,
    step: &AdamStep<Gpu<R>>,
) -> Moments<Gpu<R>> {
    let on = Launcher::beside(gradient);
    let [count, width] = gradient.dims();
    let [value, mean, variance] = [weight.value, weight.mean, weight.variance].map(|matrix| {
        let tensor = matrix.into_primitive().tensor();
        wrap(into_contiguous(if tensor.can_mut() {
            tensor
        } else {
            tensor.copy()
        }))
    });
    let rows = rows.map_or_else(|| on.numbers(0..count), |rows| on.indices(rows));
    let numbers = on.upload(
        &[
            step.rate,
            step.epsilon,
            1.0 - BETA_1,
            1.0 - BETA_2,
            step.decay,
        ],
        DType::F32,
    );
    adam_step::launch(
        &on.client,
        on.cover(gradient),
        threads(),
        rows,
        numbers,
        flat(&step.scale),
        flat(gradient),
        flat(&value),
        flat(&mean),
        flat(&variance),
        width,
    );
    Moments {
        value,
        mean,
        variance,
    }
}

impl GpuKernel<1> for Gather {
    fn forward<R: CubeRuntime>(
        &self,
        [x]: &[Matrix<Gpu<R>>; 1],
        _: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        let on = Launcher::beside(x);
        let width = x.dims()[1];
        let out = on.empty([self.0.len(), width]);
        gather::launch(
            &on.client,
            on.cover(&out),
            threads(),
            on.indices(&self.0),
            flat(x),
            flat(&out),
            width,
        );
        (out, Vec::new())
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 1>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 1] {
        [Some(sum_by_source(
            &gradient,
            &self.0,
            pass.inputs[0].dims()[0],
        ))]
    }
}

/// burn's own products serve here.
impl GpuKernel<3> for Linear {
    fn forward<R: CubeRuntime>(
        &self,
        inputs: &[Matrix<Gpu<R>>; 3],
        _: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        (self.plain(inputs.clone()), Vec::new())
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 3>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 3] {
        let [x, weights, _] = pass.inputs.clone();
        let d_x = pass.wanted[0].then(|| gradient.clone().matmul(weights));
        let d_bias = pass.wanted[2].then(|| gradient.clone().sum_dim(0));
        [d_x, Some(gradient.transpose().matmul(x)), d_bias]
    }
}

impl GpuKernel<1> for Tanh {
    fn forward<R: CubeRuntime>(
        &self,
        inputs: &[Matrix<Gpu<R>>; 1],
        _: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        (self.plain(inputs.clone()), Vec::new())
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 1>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 1] {
        [Some(
            gradient.clone() - gradient * pass.output.clone() * pass.output.clone(),
        )]
    }
}

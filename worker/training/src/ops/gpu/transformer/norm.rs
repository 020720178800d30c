//! Layer normalisation (Ba et al. 2016), with a cube for each row.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::{ROW_THREADS, cube_for_each_row};
use crate::ops::gpu::sums::{sum_over_cube, sum_rows};
use crate::ops::gpu::{Gpu, GpuKernel, Launcher, Saved, flat};
use crate::ops::transformer::Norm;
use crate::ops::{Matrix, Pass};

/// The row's mean, and one over its standard deviation.
#[cube]
fn moments(x: &Array<f32>, start: usize, width: usize, epsilon: f32) -> (f32, f32) {
    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, ROW_THREADS) {
        sum += x[start + column];
    }
    let mean = sum_over_cube(sum, ROW_THREADS) / width as f32;
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, ROW_THREADS) {
        let centred = x[start + column] - mean;
        squares += centred * centred;
    }
    let variance = sum_over_cube(squares, ROW_THREADS) / width as f32;
    (mean, 1.0f32 / f32::sqrt(variance + epsilon))
}

#[cube(launch)]
pub fn normalise(
    x: &Array<f32>,
    weight: &Array<f32>,
    bias: &Array<f32>,
    out: &mut Array<f32>,
    epsilon: f32,
) {
    let width = weight.len();
    let start = usize::min(CUBE_POS * width, x.len() - width);
    let (mean, scale) = moments(x, start, width, epsilon);
    for column in range_stepped(UNIT_POS as usize, width, ROW_THREADS) {
        out[start + column] = (x[start + column] - mean) * scale * weight[column] + bias[column];
    }
}

/// `d_weight` gets each row's share of the weight's gradient.
#[cube(launch)]
pub fn normalise_back(
    x: &Array<f32>,
    weight: &Array<f32>,
    gradient: &Array<f32>,
    d_x: &mut Array<f32>,
    d_weight: &mut Array<f32>,
    epsilon: f32,
) {
    let width = weight.len();
    let start = usize::min(CUBE_POS * width, x.len() - width);
    let (mean, scale) = moments(x, start, width, epsilon);
    let mut sum = 0.0f32;
    let mut aligned = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, ROW_THREADS) {
        let d_normal = gradient[start + column] * weight[column];
        sum += d_normal;
        aligned += d_normal * (x[start + column] - mean) * scale;
    }
    let d_mean = sum_over_cube(sum, ROW_THREADS) / width as f32;
    let d_aligned = sum_over_cube(aligned, ROW_THREADS) / width as f32;
    for column in range_stepped(UNIT_POS as usize, width, ROW_THREADS) {
        let normal = (x[start + column] - mean) * scale;
        let d_out = gradient[start + column];
        d_x[start + column] = scale * (d_out * weight[column] - d_mean - normal * d_aligned);
        d_weight[start + column] = d_out * normal;
    }
}

impl GpuKernel<3> for Norm {
    fn forward<R: CubeRuntime>(
        &self,
        [x, weight, bias]: &[Matrix<Gpu<R>>; 3],
        _: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        let on = Launcher::beside(x);
        let out = on.empty(x.dims());
        let (count, threads) = cube_for_each_row(&on, x.dims()[0]);
        normalise::launch(
            &on.client,
            count,
            threads,
            flat(x),
            flat(weight),
            flat(bias),
            flat(&out),
            self.epsilon,
        );
        (out, Vec::new())
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 3>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 3] {
        let [x, weight, _] = &pass.inputs;
        let on = Launcher::beside(x);
        let [d_x, d_weight] = [(); 2].map(|()| on.empty(x.dims()));
        let (count, threads) = cube_for_each_row(&on, x.dims()[0]);
        normalise_back::launch(
            &on.client,
            count,
            threads,
            flat(x),
            flat(weight),
            flat(&gradient),
            flat(&d_x),
            flat(&d_weight),
            self.epsilon,
        );
        let d_bias = pass.wanted[2].then(|| sum_rows(gradient));
        [Some(d_x), Some(sum_rows(d_weight)), d_bias]
    }
}

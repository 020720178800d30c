//! Matrix products in single precision, for networks.
//!
//! burn's own would round to TF32, be compiled again for each remainder of a batch's size, and leave
//! most of a GPU idle on a weight's gradient, which is small but very deep.

#![allow(unsafe_code)]

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::sums::sum_rows;
use super::{Gpu, GpuKernel, Launcher, Quad, Saved, flat, strided};
use crate::ops::{Linear, Matrix, Pass};

/// A cube computes this many rows and columns, and each of its threads 8 by 8 of them.
const TILE: usize = 128;
const THREADS: usize = 256;
/// The depth that shared memory holds at a time.
const STAGE: usize = 16;
const QUADS: usize = TILE / 4;
/// One more than a row needs, so that a column lies in different banks.
const STAGE_STRIDE: usize = QUADS + 1;
/// The depth is split until there are about this many cubes, into parts of at least `LEAST_PART`.
const ENOUGH_CUBES: usize = 256;
const LEAST_PART: usize = 512;

/// A factor's values, seen as lines that each run along the depth.
#[derive(CubeLaunch, CubeType)]
pub struct Lines {
    values: Array<f32>,
    start: usize,
    stride: usize,
    count: usize,
    /// Whether a line is a row, or else a column.
    #[cube(comptime)]
    are_rows: bool,
}

/// Copies a tile's lines, from depth `from` on, to `stage`. What lies outside them is zero.
#[cube]
fn load_stage(
    lines: &Lines,
    first: usize,
    from: usize,
    end: usize,
    stage: &mut SharedMemory<Quad>,
) {
    #[unroll]
    for round in 0..comptime!(STAGE * QUADS / THREADS) {
        let item = round * THREADS + UNIT_POS as usize;
        // Neighbouring threads read neighbouring values.
        let mut k = item / QUADS;
        let mut quad = item % QUADS;
        if comptime!(lines.are_rows) {
            k = item % STAGE;
            quad = item / STAGE;
        }
        let mut loaded = Quad::new(0.0f32);
        #[unroll]
        for lane in 0..4usize {
            let line = first + 4 * quad + lane;
            if line < lines.count && from + k < end {
                if comptime!(lines.are_rows) {
                    loaded[lane] = lines.values[lines.start + line * lines.stride + from + k];
                } else {
                    loaded[lane] = lines.values[lines.start + (from + k) * lines.stride + line];
                }
            }
        }
        stage[k * STAGE_STRIDE + quad] = loaded;
    }
}

/// `out` is `[parts of the depth, left's lines, right's lines]`. The bias goes into the first part.
#[cube(launch_unchecked)]
pub fn multiply(
    left: &Lines,
    right: &Lines,
    bias: &Array<f32>,
    out: &mut Array<f32>,
    depth: usize,
    part: usize,
    #[comptime] has_bias: bool,
) {
    let first_row = CUBE_POS_X as usize * TILE;
    let first_column = CUBE_POS_Y as usize * TILE;
    let begin = CUBE_POS_Z as usize * part;
    let end = usize::min(begin + part, depth);
    // A thread takes one quad from each half of the tile's rows, and likewise of its columns.
    let half = comptime!(QUADS / 2);
    let row_quad = UNIT_POS as usize / half;
    let column_quad = UNIT_POS as usize % half;
    let mut left_stage = SharedMemory::<Quad>::new(comptime!(STAGE * STAGE_STRIDE));
    let mut right_stage = SharedMemory::<Quad>::new(comptime!(STAGE * STAGE_STRIDE));
    let mut sums = Array::<Quad>::new(16usize);
    #[unroll]
    for at in 0..16usize {
        sums[at] = Quad::new(0.0f32);
    }
    for from in range_stepped(begin, end, STAGE) {
        load_stage(left, first_row, from, end, &mut left_stage);
        load_stage(right, first_column, from, end, &mut right_stage);
        sync_cube();
        for k in 0..STAGE {
            let low = right_stage[k * STAGE_STRIDE + column_quad];
            let high = right_stage[k * STAGE_STRIDE + half + column_quad];
            #[unroll]
            for row_half in 0..2usize {
                let factors = left_stage[k * STAGE_STRIDE + row_half * half + row_quad];
                #[unroll]
                for lane in 0..4usize {
                    let factor = Quad::new(factors[lane]);
                    sums[8 * row_half + 2 * lane] += factor * low;
                    sums[8 * row_half + 2 * lane + 1] += factor * high;
                }
            }
        }
        sync_cube();
    }
    #[unroll]
    for at in 0..16usize {
        let row = first_row + 4 * (at / 8 * half + row_quad) + at / 2 % 4;
        let sum = sums[at];
        #[unroll]
        for lane in 0..4usize {
            let column = first_column + 4 * (at % 2 * half + column_quad) + lane;
            if row < left.count && column < right.count {
                let mut value = sum[lane];
                if comptime!(has_bias) {
                    value += select(CUBE_POS_Z == 0, bias[column], 0.0f32);
                }
                out[(CUBE_POS_Z as usize * left.count + row) * right.count + column] = value;
            }
        }
    }
}

/// One side of a product: the rows of a matrix, or some of its columns.
pub struct Factor<'a, R: CubeRuntime> {
    matrix: &'a Matrix<Gpu<R>>,
    are_rows: bool,
    lines: std::ops::Range<usize>,
}

impl<'a, R: CubeRuntime> Factor<'a, R> {
    pub fn rows(matrix: &'a Matrix<Gpu<R>>) -> Self {
        Self {
            matrix,
            are_rows: true,
            lines: 0..matrix.dims()[0],
        }
    }

    pub fn columns(matrix: &'a Matrix<Gpu<R>>) -> Self {
        Self::some_columns(matrix, 0, matrix.dims()[1])
    }

    pub fn some_columns(matrix: &'a Matrix<Gpu<R>>, first: usize, count: usize) -> Self {
        assert!(first + count <= matrix.dims()[1]);
        Self {
            matrix,
            are_rows: false,
            lines: first..first + count,
        }
    }

    fn depth(&self) -> usize {
        self.matrix.dims()[usize::from(self.are_rows)]
    }

    fn argument(&self) -> LinesLaunch<R> {
        let (values, stride) = strided(self.matrix);
        let count = self.lines.len();
        LinesLaunch::new(values, self.lines.start, stride, count, self.are_rows)
    }
}

/// The dot product of each line of `left` with each line of `right`, plus a row of biases.
pub fn product<R: CubeRuntime>(
    left: Factor<R>,
    right: Factor<R>,
    bias: Option<&Matrix<Gpu<R>>>,
) -> Matrix<Gpu<R>> {
    let on = Launcher::beside(left.matrix);
    let depth = left.depth();
    let shape = [left.lines.len(), right.lines.len()];
    assert_eq!(depth, right.depth());
    assert!(bias.is_none_or(|bias| bias.dims() == [1, shape[1]]));
    let [row_tiles, column_tiles] = shape.map(|count| count.div_ceil(TILE));
    let most_parts = ENOUGH_CUBES.div_ceil(row_tiles * column_tiles);
    let part = depth.div_ceil(most_parts).max(LEAST_PART);
    let parts = depth.div_ceil(part);
    let out = on.empty([parts, shape[0] * shape[1]]);
    // SAFETY: the kernel reads within each factor's lines and depth, and the bias and `out` have the
    // sizes that those imply.
    unsafe {
        multiply::launch_unchecked(
            &on.client,
            CubeCount::new_3d(row_tiles as u32, column_tiles as u32, parts as u32),
            CubeDim::new_1d(THREADS as u32),
            left.argument(),
            right.argument(),
            flat(bias.unwrap_or(&on.empty([1, 1]))),
            flat(&out),
            depth,
            part,
            bias.is_some(),
        );
    }
    sum_rows(out).reshape(shape)
}

/// The gradients of `x` and `weights` in `x weightsᵀ`.
pub fn product_back<R: CubeRuntime>(
    x: &Matrix<Gpu<R>>,
    weights: &Matrix<Gpu<R>>,
    gradient: &Matrix<Gpu<R>>,
    is_x_wanted: bool,
) -> [Option<Matrix<Gpu<R>>>; 2] {
    [
        is_x_wanted.then(|| product(Factor::rows(gradient), Factor::columns(weights), None)),
        Some(product(Factor::columns(gradient), Factor::columns(x), None)),
    ]
}

impl GpuKernel<3> for Linear {
    fn forward<R: CubeRuntime>(
        &self,
        [x, weights, bias]: &[Matrix<Gpu<R>>; 3],
        _: bool,
    ) -> (Matrix<Gpu<R>>, Saved<R>) {
        let out = product(Factor::rows(x), Factor::rows(weights), Some(bias));
        (out, Vec::new())
    }

    fn backward<R: CubeRuntime>(
        &self,
        pass: &Pass<Gpu<R>, Saved<R>, 3>,
        gradient: Matrix<Gpu<R>>,
    ) -> [Option<Matrix<Gpu<R>>>; 3] {
        let [x, weights, _] = &pass.inputs;
        let [d_x, d_weights] = product_back(x, weights, &gradient, pass.wanted[0]);
        [d_x, d_weights, pass.wanted[2].then(|| sum_rows(gradient))]
    }
}

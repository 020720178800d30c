//! Moves values between rows of tokens and padded heads, `[texts × heads, tokens, head width]`.

use burn::tensor::Tensor;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use tenfold_encoder::kernels::positions::Rotation;

use crate::ops::Matrix;
use crate::ops::gpu::{Gpu, Launcher, flat, threads};
use crate::ops::transformer::Attend;

/// Texts are padded to a multiple of this, so that burn's products meet few remainders.
const PADDING: usize = 32;

#[derive(CubeLaunch, CubeType)]
pub struct Layout {
    /// Each text's first row, and then the number of rows.
    starts: Array<u32>,
    /// The cosine and sine for each token and pair of values, if they rotate.
    turns: Array<f32>,
    heads: usize,
    tokens: usize,
    head_width: usize,
    row_width: usize,
    first_column: usize,
    scale: f32,
    #[cube(comptime)]
    rotates: bool,
    #[cube(comptime)]
    is_split: bool,
}

/// A thread takes one place in the heads. It copies to there if `is_split`, with zeros for padding, and
/// else from there, turning the other way. So each direction is the other's gradient.
#[cube(launch)]
pub fn move_heads(layout: &Layout, source: &Array<f32>, out: &mut Array<f32>, count: usize) {
    if ABSOLUTE_POS < count {
        let unit = ABSOLUTE_POS % layout.head_width;
        let token = ABSOLUTE_POS / layout.head_width % layout.tokens;
        let matrix = ABSOLUTE_POS / layout.head_width / layout.tokens;
        let text = matrix / layout.heads;
        let row = layout.starts[text] as usize + token;
        let column = layout.first_column + matrix % layout.heads * layout.head_width + unit;
        let mut from = ABSOLUTE_POS;
        let mut to = row * layout.row_width + column;
        if comptime!(layout.is_split) {
            from = to;
            to = ABSOLUTE_POS;
        }
        if row < layout.starts[text + 1] as usize {
            let mut value = source[from];
            if comptime!(layout.rotates) {
                let half = layout.head_width / 2;
                let turn = 2 * (token * half + unit % half);
                let mut sine = layout.turns[turn + 1];
                if comptime!(!layout.is_split) {
                    sine = -sine;
                }
                value *= layout.turns[turn];
                if unit < half {
                    value -= source[from + half] * sine;
                } else {
                    value += source[from - half] * sine;
                }
            }
            out[to] = value * layout.scale;
        } else if comptime!(layout.is_split) {
            out[to] = 0.0f32;
        }
    }
}

/// Which values move.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Queries = 0,
    Keys = 1,
    Values = 2,
    /// It has a matrix of its own, with rows only for the tokens that have an output.
    Output = 3,
}

pub struct Heads<'a, R: CubeRuntime> {
    on: &'a Launcher<R>,
    heads: usize,
    /// `[texts × heads, padded tokens, head width]`
    pub shape: [usize; 3],
    pub starts: Matrix<Gpu<R>>,
    output_starts: Matrix<Gpu<R>>,
    turns: Option<Matrix<Gpu<R>>>,
}

impl<'a, R: CubeRuntime> Heads<'a, R> {
    /// `width` is that of all heads together.
    pub fn new(on: &'a Launcher<R>, attend: &Attend, width: usize) -> Self {
        let texts = attend.lengths.len();
        let head_width = width / attend.heads;
        let rows = attend.lengths.iter().sum();
        let starts = attend.starts().chain([rows]).map(|start| start as u32);
        let starts = on.upload(&Vec::from_iter(starts));
        let turns = |base| on.upload(&Rotation::new(attend.longest(), head_width, base).turns);
        Self {
            on,
            heads: attend.heads,
            shape: [
                texts * attend.heads,
                attend.longest().next_multiple_of(PADDING),
                head_width,
            ],
            output_starts: if attend.first_only {
                on.upload(&Vec::from_iter(0..=texts as u32))
            } else {
                starts.clone()
            },
            starts,
            turns: attend.positions.rope_base.map(turns),
        }
    }

    pub fn split(&self, part: Part, rows: &Matrix<Gpu<R>>) -> Tensor<Gpu<R>, 3> {
        let out = self.on.empty([1, self.shape.iter().product()]);
        self.launch(part, rows, &out, true);
        out.reshape(self.shape)
    }

    /// Writes the part's columns of `rows`.
    pub fn merge(&self, part: Part, heads: Tensor<Gpu<R>, 3>, rows: &Matrix<Gpu<R>>) {
        self.launch(part, rows, &heads.flatten(0, 1), false);
    }

    fn launch(&self, part: Part, rows: &Matrix<Gpu<R>>, heads: &Matrix<Gpu<R>>, is_split: bool) {
        let [_, tokens, head_width] = self.shape;
        let (starts, third) = match part {
            Part::Output => (&self.output_starts, 0),
            _ => (&self.starts, part as usize),
        };
        let is_query_or_key = matches!(part, Part::Queries | Part::Keys);
        let turns = self.turns.as_ref().filter(|_| is_query_or_key);
        let scale = match part {
            Part::Queries => (head_width as f32).sqrt().recip(),
            _ => 1.0,
        };
        let layout = LayoutLaunch::new(
            flat(starts),
            flat(turns.unwrap_or(starts)),
            self.heads,
            tokens,
            head_width,
            rows.dims()[1],
            third * self.heads * head_width,
            scale,
            turns.is_some(),
            is_split,
        );
        let [source, out] = if is_split {
            [rows, heads]
        } else {
            [heads, rows]
        }
        .map(flat);
        let count = self.shape.iter().product();
        move_heads::launch(
            &self.on.client,
            self.on.cover(heads),
            threads(),
            layout,
            source,
            out,
            count,
        );
    }
}

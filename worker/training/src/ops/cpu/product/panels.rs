//! A matrix laid out as a factor of products, and the loops that cut a product into tiles.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use tenfold_common::models::network::Precision;
use tenfold_encoder::kernels::{fills_one_register, padded, read_square};

#[cfg(target_arch = "x86_64")]
use super::bf16;
use super::tile::{self, LANES, Line, PREFETCH_BYTES, Run, Start, Tile, words};
use crate::threads::{self, Room, Written};

/// The most steps that a tile sums at once, so that its panel stays in the second-level cache.
const MAX_STEPS: usize = 512;

/// How factors are held, and which instructions multiply them.
#[derive(Debug, Clone, Copy)]
pub enum Format {
    /// Single precision in registers of 512 bits.
    Wide,
    /// Single precision in narrower registers.
    Narrow,
    #[cfg(target_arch = "x86_64")]
    Bf16(bf16::Cpu),
}

impl Format {
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn of(precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = bf16::Cpu::detect().filter(|_| precision != Precision::F32) {
            return Self::Bf16(cpu);
        }
        if vectorised!(simd => fills_one_register(simd)) {
            Self::Wide
        } else {
            Self::Narrow
        }
    }

    /// The columns of one panel.
    pub fn panel_width(self) -> usize {
        self.lines() * LANES
    }

    /// Lines in each step of a panel.
    fn lines(self) -> usize {
        if matches!(self, Self::Narrow) { 1 } else { 4 }
    }

    fn rows_per_step(self) -> usize {
        match self {
            Self::Wide | Self::Narrow => 1,
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(_) => 2,
        }
    }

    fn steps(self, depth: usize) -> usize {
        depth.div_ceil(self.rows_per_step())
    }

    /// Writes the panel that starts at column `first` of these rows.
    fn lay_out(self, rows: &[f32], width: usize, first: usize, panel: &mut [Line]) {
        match self {
            Self::Wide | Self::Narrow => vectorised!(_simd => {
                let steps = panel.chunks_exact_mut(self.lines());
                for (row, lines) in rows.chunks_exact(width).zip(steps) {
                    for (line, values) in lines.iter_mut().zip(row[first..].chunks(LANES)) {
                        line.0 = padded(values);
                    }
                }
            }),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(cpu) => cpu.pair_rows(rows, width, first, panel.as_chunks_mut().0),
        }
    }

    /// Gives `visit` the rows as words, and the number of words from one row to the next.
    fn with_words(self, rows: &[f32], depth: usize, visit: impl FnOnce(&[f32], usize)) {
        match self {
            Self::Wide | Self::Narrow => visit(rows, depth),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(cpu) => visit(
                words(&cpu.pair_columns(rows, depth)),
                self.steps(depth).next_multiple_of(LANES),
            ),
        }
    }

    /// # Safety
    /// As for [`Tile::compute`].
    unsafe fn compute(self, tile: &Tile) {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Wide => vectorised!(simd => if fills_one_register(simd) {
                    compute_f32::<_, 4>(simd, tile)
                }),
                Self::Narrow => vectorised!(simd => compute_f32::<_, 1>(simd, tile)),
                #[cfg(target_arch = "x86_64")]
                Self::Bf16(cpu) => cpu.compute(tile),
            }
        }
    }
}

#[inline(always)]
unsafe fn compute_f32<S: Simd, const LINES: usize>(simd: S, tile: &Tile) {
    // SAFETY: as the caller promises.
    unsafe {
        tile.compute::<f32x16<S>, LINES>(
            f32x16::splat(simd, 0.0),
            #[inline(always)]
            |sum, word, line| f32x16::from_slice(simd, &line.0).mul_add(word, sum),
            #[inline(always)]
            |sum| sum.into(),
        )
    }
}

/// `[depth, width]`, with its columns in panels. A panel is stored step by step, and a step is one
/// row or, in bfloat16, a pair of rows.
#[derive(Debug)]
pub struct Panels {
    format: Format,
    lines: Vec<Line>,
    /// The lines from the start of one panel to the next.
    stride: usize,
    pub depth: usize,
    pub width: usize,
}

impl Panels {
    /// `fill` gets the first column of each panel, and its lines.
    fn build(
        format: Format,
        [depth, width]: [usize; 2],
        fill: impl Fn(usize, &mut [Line]) + Sync,
    ) -> Self {
        /// Columns that one thread lays out at a time.
        const PART: usize = 64;
        let panel_width = format.panel_width();
        let panel = format.steps(depth) * format.lines();
        let parts = threads::lengths(width, PART).map(|part| part.div_ceil(panel_width) * panel);
        let (lines, _) = threads::build(parts, |part, lines| {
            for (at, panel) in lines.chunks_exact_mut(panel).enumerate() {
                fill(part * PART + at * panel_width, panel);
            }
        });
        Self {
            format,
            lines,
            stride: panel,
            depth,
            width,
        }
    }

    /// From rows of `width` values.
    pub fn new(format: Format, rows: &[f32], width: usize) -> Self {
        let shape = [rows.len() / width, width];
        Self::build(format, shape, |first, panel| {
            format.lay_out(rows, width, first, panel)
        })
    }

    /// With no rows yet, and room for `depth` of them.
    pub fn with_room(format: Format, depth: usize, width: usize) -> Self {
        // An odd number of steps keeps the panels from falling on the same cache sets.
        let stride = (format.steps(depth) | 1) * format.lines();
        Self {
            format,
            lines: vec![Line::default(); width.div_ceil(format.panel_width()) * stride],
            stride,
            depth: 0,
            width,
        }
    }

    /// Appends rows, and a row of zeros if the last step lacks one.
    pub fn push(&mut self, rows: &[f32]) {
        let format = self.format;
        let start = self.steps() * format.lines();
        self.depth += (rows.len() / self.width).next_multiple_of(format.rows_per_step());
        let end = self.steps() * format.lines();
        let firsts = (0..).step_by(format.panel_width());
        for (first, panel) in firsts.zip(self.lines.chunks_exact_mut(self.stride)) {
            format.lay_out(rows, self.width, first, &mut panel[start..end]);
        }
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }

    /// From columns of `depth` values.
    pub fn transposed(format: Format, columns: &[f32], depth: usize) -> Self {
        let shape = [depth, columns.len() / depth];
        Self::build(format, shape, |first, panel| {
            let groups = columns[first * depth..].chunks(LANES * depth);
            for (line, group) in groups.take(format.lines()).enumerate() {
                format.with_words(group, depth, |words, stride| {
                    vectorised!(simd => {
                        let squares = panel.chunks_mut(LANES * format.lines());
                        for (start, steps) in (0..).step_by(LANES).zip(squares) {
                            let square = read_square(simd, words, stride, start..stride);
                            for (at, vector) in square.iter().enumerate() {
                                if let Some(line) = steps.get_mut(at * format.lines() + line) {
                                    vector.store_slice(&mut line.0);
                                }
                            }
                        }
                    })
                });
            }
        })
    }

    fn steps(&self) -> usize {
        self.format.steps(self.depth)
    }

    /// The panel that starts at `column`.
    fn panel(&self, column: usize) -> &[Line] {
        let length = self.steps() * self.format.lines();
        &self.lines[column / self.format.panel_width() * self.stride..][..length]
    }

    /// A run over some steps of a panel, which prefetches those of the next panel.
    fn run(&self, left: &[f32], column: usize, steps: Range<usize>) -> Run {
        let panel = self.panel(column);
        let right = panel[steps.start * self.format.lines()..].as_ptr();
        Run {
            left: left.as_ptr(),
            right,
            steps: steps.len(),
            ahead: right.wrapping_add(self.stride).cast(),
        }
    }

    /// `out (+)= rows × self`. Memory that is `wanted` is prefetched meanwhile.
    pub fn multiply(&self, rows: &[f32], out: &mut [f32], add: bool, wanted: &mut Wanted) {
        let start = if add { Start::Output } else { Start::Zero };
        // SAFETY: the output is initialised.
        unsafe { self.product(rows, as_room(out), start, wanted) }
    }

    /// Writes `rows × self + bias`. Fresh memory is then fetched while the product runs, which
    /// filling it first would wait for.
    pub fn write_product<'a>(
        &self,
        rows: &[f32],
        bias: Option<&[f32]>,
        out: Room<'a>,
    ) -> Written<'a> {
        let start = bias.map_or(Start::Zero, |bias| Start::Bias(bias[..self.width].as_ptr()));
        // SAFETY: the bias is as wide as the product, which writes every value.
        unsafe {
            self.product(rows, out, start, &mut Wanted::default());
            out.assume_init_mut()
        }
    }

    /// As [`Self::write_product`], into a vector of its own.
    pub fn product_of(&self, rows: &[f32], bias: Option<&[f32]>) -> Vec<f32> {
        let length = rows.len() / self.depth * self.width;
        threads::write(std::iter::once(length), |_, out| {
            (self.write_product(rows, bias, out), ())
        })
        .0
    }

    /// # Safety
    /// `start` must be initialised, and as wide as `self`.
    unsafe fn product(&self, rows: &[f32], out: Room, start: Start, wanted: &mut Wanted) {
        assert_eq!(out.len(), rows.len() / self.depth * self.width);
        let each = self.steps().div_ceil(self.steps().div_ceil(MAX_STEPS));
        self.format.with_words(rows, self.depth, |left, stride| {
            for first in (0..self.steps()).step_by(each) {
                let steps = first..self.steps().min(first + each);
                let start = if first == 0 { start } else { Start::Output };
                for column in (0..self.width).step_by(self.format.panel_width()) {
                    let runs = &mut [self.run(&left[first..], column, steps.clone())];
                    // SAFETY: `left` holds a row of all the steps for each row of `out`.
                    unsafe { self.sweep(runs, [stride, 1], column, out, start, wanted) };
                }
            }
        });
    }

    /// Computes one panel's columns of `out`, tile by tile.
    ///
    /// # Safety
    /// The runs are of this format. Each one's `left` holds a row for each row of `out`. `start` is
    /// initialised, and as wide as `self`.
    unsafe fn sweep(
        &self,
        runs: &mut [Run],
        left_strides: [usize; 2],
        column: usize,
        out: Room,
        start: Start,
        wanted: &mut Wanted,
    ) {
        let bytes_per_step = PREFETCH_BYTES * self.format.lines() / 4;
        let start = match start {
            Start::Bias(bias) => Start::Bias(bias.wrapping_add(column)),
            other => other,
        };
        for out in out.chunks_mut(tile::ROWS * self.width) {
            if let Some(ahead) = wanted.take(runs[0].steps * bytes_per_step) {
                runs[0].ahead = ahead;
            }
            let tile = Tile {
                runs,
                left_strides,
                rows: out.len() / self.width,
                columns: (self.width - column).min(self.format.panel_width()),
                out: out[column..].as_mut_ptr().cast(),
                out_width: self.width,
                start,
            };
            // SAFETY: the caller promises the runs, and the tile lies within `out`.
            unsafe { self.format.compute(&tile) };
            for run in runs.iter_mut() {
                run.left = run.left.wrapping_add(tile::ROWS * left_strides[0]);
                run.ahead = run.ahead.wrapping_add(run.steps * bytes_per_step);
            }
        }
    }
}

/// # Safety
/// Only initialised values may be written.
unsafe fn as_room(values: &mut [f32]) -> Room<'_> {
    // SAFETY: the layout is the same, and the caller keeps the values initialised.
    unsafe {
        std::slice::from_raw_parts_mut(values.as_mut_ptr().cast::<MaybeUninit<f32>>(), values.len())
    }
}

/// `sum += Σ leftᵀ × right`. The two sides of each term have the same depth, and all terms have the
/// same format and widths.
pub fn add_outer_products(terms: &[[&Panels; 2]], sum: &mut [f32]) {
    if !terms.is_empty() {
        // SAFETY: the sum is initialised.
        unsafe { outer_products(terms, 0, as_room(sum), Start::Output) }
    }
}

/// Writes the rows of `Σ leftᵀ × right` from `first` on, which must start a panel.
pub fn write_outer_products<'a>(
    terms: &[[&Panels; 2]],
    first: usize,
    out: Room<'a>,
) -> Written<'a> {
    // SAFETY: the first terms write every value.
    unsafe {
        outer_products(terms, first, out, Start::Zero);
        out.assume_init_mut()
    }
}

/// # Safety
/// `start` must be initialised, and be no bias.
unsafe fn outer_products(terms: &[[&Panels; 2]], first: usize, out: Room, mut start: Start) {
    let [some_left, some_right] = terms[0];
    assert!(out.len().is_multiple_of(some_right.width));
    let panel_width = some_left.format.panel_width();
    assert!(first.is_multiple_of(panel_width));
    assert!(first + out.len() / some_right.width <= some_left.width);
    assert!(terms.iter().all(|[left, right]| {
        left.steps() == right.steps()
            && [left, right].map(|side| side.format.panel_width()) == [panel_width; 2]
    }));
    let steps: usize = terms.iter().map(|[left, _]| left.steps()).sum();
    let mut runs = Vec::new();
    for terms in terms.chunks(terms.len().div_ceil(steps.div_ceil(MAX_STEPS))) {
        let panels = out.chunks_mut(panel_width * some_right.width);
        for (row, out) in (first..).step_by(panel_width).zip(panels) {
            for column in (0..some_right.width).step_by(panel_width) {
                runs.clear();
                runs.extend(terms.iter().map(|[left, right]| {
                    right.run(words(left.panel(row)), column, 0..left.steps())
                }));
                let wanted = &mut Wanted::default();
                // SAFETY: a panel of `left` has a column, which is a row here, for each row of `out`.
                unsafe {
                    some_right.sweep(&mut runs, [1, panel_width], column, out, start, wanted)
                };
            }
        }
        start = Start::Output;
    }
}

/// Addresses for a product to prefetch. They are never read.
#[derive(Default)]
pub struct Wanted(Vec<Range<usize>>);

impl Wanted {
    pub fn add<T>(&mut self, span: *const [T]) {
        let start = span.addr();
        self.0.push(start..start + span.len() * size_of::<T>());
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Where the next `bytes` start.
    fn take(&mut self, bytes: usize) -> Option<*const u8> {
        let span = self.0.last_mut()?;
        let start = span.start;
        span.start += bytes;
        self.0.pop_if(|span| span.start >= span.end);
        Some(std::ptr::without_provenance(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small whole numbers, so that every format and every order of summing is exact.
    fn numbers(count: usize, step: usize) -> Vec<f32> {
        (0..count).map(|at| (at * step % 11) as f32 - 5.0).collect()
    }

    /// The narrow format runs on any CPU, and so is tested on all.
    #[test]
    fn every_format_multiplies_exactly_at_any_size() {
        let formats = [
            Format::Narrow,
            Format::of(Precision::F32),
            Format::of(Precision::Mixed),
        ];
        let shapes = [[1, 1, 1], [7, 33, 17], [13, 1101, 70], [1100, 3, 131]];
        for (format, [rows, depth, width]) in
            formats.into_iter().flat_map(|f| shapes.map(|s| (f, s)))
        {
            let left = numbers(rows * depth, 3);
            let right = numbers(depth * width, 7);
            let bias = numbers(width, 5);
            let cell = |at: usize| -> f32 {
                let term =
                    |step| left[at / width * depth + step] * right[step * width + at % width];
                bias[at % width] + (0..depth).map(term).sum::<f32>()
            };
            let product = Vec::from_iter((0..rows * width).map(cell));
            let columns =
                Vec::from_iter((0..right.len()).map(|at| right[at % depth * width + at / depth]));
            for panels in [
                Panels::new(format, &right, width),
                Panels::transposed(format, &columns, depth),
            ] {
                assert!(
                    panels.product_of(&left, Some(&bias)) == product,
                    "{format:?} at depth {depth}"
                );
            }

            let other = numbers(rows * width, 2);
            let blocks = left.chunks(95 * depth).zip(other.chunks(95 * width));
            let lay_out = |(a, b)| [Panels::new(format, a, depth), Panels::new(format, b, width)];
            let terms = Vec::from_iter(blocks.map(lay_out));
            let mut sum = right.clone();
            add_outer_products(
                &Vec::from_iter(terms.iter().map(<[Panels; 2]>::each_ref)),
                &mut sum,
            );
            let cell = |at: usize| -> f32 {
                let term = |row| left[row * depth + at / width] * other[row * width + at % width];
                right[at] + (0..rows).map(term).sum::<f32>()
            };
            assert!(
                sum.iter().copied().eq((0..sum.len()).map(cell)),
                "{format:?} over {rows} rows"
            );
        }
    }
}

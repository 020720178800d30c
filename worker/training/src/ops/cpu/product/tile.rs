//! The innermost loop of a product: a few rows by a few vectors, with their sums in registers.
#![allow(unsafe_code)]

use crate::ops::cpu::prefetch_line;

pub const LANES: usize = 16;
/// Six rows by four vectors leave 8 of AVX-512's 32 registers for the factors. With narrower
/// registers a tile is one vector wide.
pub const ROWS: usize = 6;
/// How far prefetching moves with each step. Main memory keeps up with this.
pub const PREFETCH_BYTES: usize = 32;

/// A vector of words, aligned to a cache line. A word is one value, or the bits of a bfloat16 pair.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

pub fn words(lines: &[Line]) -> &[f32] {
    // SAFETY: a line is `LANES` plain values with no padding.
    unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), lines.len() * LANES) }
}

/// A stretch of the summed dimension.
pub struct Run {
    pub left: *const f32,
    pub right: *const Line,
    pub steps: usize,
    /// Memory to bring into the cache meanwhile. It is never read.
    pub ahead: *const u8,
}

/// What a tile's sums are added to.
#[derive(Clone, Copy)]
pub enum Start {
    Zero,
    /// One row of values, for every row.
    Bias(*const f32),
    /// What the output holds.
    Output,
}

pub struct Tile<'a> {
    pub runs: &'a [Run],
    /// The words from one row of the left factor to the next, and from one step to the next.
    pub left_strides: [usize; 2],
    pub out: *mut f32,
    pub out_width: usize,
    pub rows: usize,
    pub columns: usize,
    pub start: Start,
}

impl Tile<'_> {
    /// `out (+)= left × right`, where each step of `right` is `LINES` lines. `multiply_add` adds a
    /// word times a line to a sum.
    ///
    /// # Safety
    /// Each run's `left` holds `rows` rows and its `right` holds `LINES` lines, for each of its
    /// steps. `out` holds `rows` rows of `columns` values, and nothing else uses them. They are
    /// initialised if they are its start, and a bias holds `columns` values.
    #[inline(always)]
    pub unsafe fn compute<V: Copy, const LINES: usize>(
        &self,
        zero: V,
        multiply_add: impl Fn(V, f32, Line) -> V,
        values: impl Fn(V) -> [f32; LANES],
    ) {
        macro_rules! by_shape {
            ($($rows:literal)*) => {
                match (self.rows, self.columns.div_ceil(LANES).min(LINES)) {
                    $(
                        ($rows, 1) => self.shaped::<V, LINES, $rows, 1>(zero, multiply_add, values),
                        ($rows, 2) => self.shaped::<V, LINES, $rows, 2>(zero, multiply_add, values),
                        ($rows, 3) => self.shaped::<V, LINES, $rows, 3>(zero, multiply_add, values),
                        ($rows, 4) => self.shaped::<V, LINES, $rows, 4>(zero, multiply_add, values),
                    )*
                    _ => unreachable!("no tile has this shape"),
                }
            };
        }
        // SAFETY: as the caller promises.
        unsafe { by_shape!(1 2 3 4 5 6) }
    }

    #[inline(always)]
    unsafe fn shaped<V: Copy, const LINES: usize, const HIGH: usize, const WIDE: usize>(
        &self,
        zero: V,
        multiply_add: impl Fn(V, f32, Line) -> V,
        values: impl Fn(V) -> [f32; LANES],
    ) {
        let [row_stride, step_stride] = self.left_strides;
        let mut sums = [[zero; WIDE]; HIGH];
        for at in 0..HIGH * WIDE {
            let offset = at / WIDE * self.out_width + at % WIDE * LANES;
            prefetch_line::<true>(self.out.wrapping_add(offset).cast());
        }
        for run in self.runs {
            for step in 0..run.steps {
                prefetch_line::<false>(run.ahead.wrapping_add(step * PREFETCH_BYTES * LINES / 4));
                prefetch_line::<true>(run.left.wrapping_add((step + 8) * step_stride).cast());
                // SAFETY: the caller of `compute` promises these steps, rows and lines.
                let lines = unsafe { *run.right.add(step * LINES).cast::<[Line; WIDE]>() };
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: as above.
                    let word = unsafe { *run.left.add(row * row_stride + step * step_stride) };
                    for at in 0..WIDE {
                        sums[at] = multiply_add(sums[at], word, lines[at]);
                    }
                }
            }
        }
        let mut found = [[[0.0; LANES]; WIDE]; HIGH];
        for at in 0..HIGH * WIDE {
            found[at / WIDE][at % WIDE] = values(sums[at / WIDE][at % WIDE]);
        }
        // SAFETY: the caller of `compute` promises these rows and columns.
        unsafe {
            if self.columns == WIDE * LANES {
                // With a length that the compiler knows, the stores are whole vectors.
                for (row, found) in found.into_iter().enumerate() {
                    for (at, mut vector) in found.into_iter().enumerate() {
                        self.store(row, at * LANES, &mut vector);
                    }
                }
            } else {
                self.store_part(
                    { found }.as_flattened_mut().as_flattened_mut(),
                    WIDE * LANES,
                );
            }
        }
    }

    #[inline(never)]
    unsafe fn store_part(&self, found: &mut [f32], width: usize) {
        for (row, found) in found.chunks_exact_mut(width).enumerate() {
            // SAFETY: as the caller promises.
            unsafe { self.store(row, 0, &mut found[..self.columns]) }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, row: usize, column: usize, sums: &mut [f32]) {
        // SAFETY: as the caller promises.
        unsafe {
            let out = self.out.add(row * self.out_width + column);
            let start = match self.start {
                Start::Zero => None,
                Start::Bias(bias) => Some(bias.add(column)),
                Start::Output => Some(out.cast_const()),
            };
            if let Some(start) = start {
                for (at, sum) in sums.iter_mut().enumerate() {
                    *sum += *start.add(at);
                }
            }
            out.copy_from_nonoverlapping(sums.as_ptr(), sums.len());
        }
    }
}

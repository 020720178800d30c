//! Matrix products on AVX-512's bfloat16 dot product, which does twice the work of a
//! single-precision multiply-add. No Rust matrix library uses it yet.
//!
//! The instruction takes *pairs*: two bfloat16 values that are neighbours in the summed dimension,
//! held in one `u32`.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use tenfold_common::models::network::Precision;

const LANES: usize = 16;
/// A tile of 6 rows by 4 vectors leaves 8 of the 32 registers for its factors.
const TILE_ROWS: usize = 6;
const PANEL_VECTORS: usize = 4;
const PANEL: usize = PANEL_VECTORS * LANES;
/// Rows of the left factor that are converted at once, and then meet each panel while it is in the
/// cache.
const BLOCK_ROWS: usize = 8 * TILE_ROWS;

/// Proof that the CPU has the instructions.
#[derive(Clone, Copy)]
pub struct Cpu(());

impl Cpu {
    pub fn for_precision(precision: Precision) -> Option<Self> {
        let able = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        (able && precision == Precision::Mixed).then_some(Self(()))
    }
}

/// One vector of pairs, aligned to a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u32; LANES]);

/// A matrix's columns in panels of 64, each stored pair of rows by pair of rows.
pub struct Panels {
    lines: Vec<Line>,
    width: usize,
    /// Pairs of rows: room for, and held.
    capacity: usize,
    pairs: usize,
}

impl Panels {
    pub fn new(_: Cpu, rows: usize, width: usize) -> Self {
        // An odd count keeps the panels from falling on the same cache sets.
        let capacity = rows.div_ceil(2) | 1;
        Self {
            lines: vec![Line([0; LANES]); width.div_ceil(PANEL) * capacity * PANEL_VECTORS],
            width,
            capacity,
            pairs: 0,
        }
    }

    fn line(&self, pair: usize, column: usize) -> usize {
        (column / PANEL * self.capacity + pair) * PANEL_VECTORS + column % PANEL / LANES
    }

    /// Appends rows. An odd one out is paired with zeros.
    pub fn push(&mut self, rows: &[f32]) {
        // SAFETY: making `self` took a `Cpu`.
        unsafe { self.interleave(rows) }
    }

    #[target_feature(enable = "avx512bf16,avx512bw")]
    fn interleave(&mut self, rows: &[f32]) {
        const ORDER: [u16; 32] = {
            let mut order = [0; 32];
            let mut at = 0;
            while at < 32 {
                order[at] = (at / 2 + at % 2 * LANES) as u16;
                at += 1;
            }
            order
        };
        // SAFETY: both types are 64 plain bytes.
        let order = unsafe { transmute::<[u16; 32], __m512i>(ORDER) };
        for pair in rows.chunks(2 * self.width) {
            let (even, odd) = pair.split_at(self.width);
            for first in (0..self.width).step_by(PANEL) {
                let even = load::<PANEL_VECTORS>(even, first);
                let odd = load::<PANEL_VECTORS>(odd, first);
                let start = self.line(self.pairs, first);
                for (at, line) in self.lines[start..][..PANEL_VECTORS].iter_mut().enumerate() {
                    *line = to_line(_mm512_permutexvar_epi16(order, round(even[at], odd[at])));
                }
            }
            self.pairs += 1;
        }
    }

    /// `out[rows, columns of one panel] (+)= left × panel`, where `out`'s rows are as wide as this
    /// matrix.
    fn multiply(
        &self,
        left: Left,
        rows: usize,
        column: usize,
        out: &mut [f32],
        add: bool,
        wanted: &mut &[*const i8],
    ) {
        let columns = (self.width - column).min(PANEL);
        let panel = &self.lines[self.line(0, column)..][..self.pairs * PANEL_VECTORS];
        assert!((rows - 1) * left.row_step + (self.pairs - 1) * left.pair_step < left.pairs.len());
        assert!(rows * self.width <= out.len());
        for first in (0..rows).step_by(TILE_ROWS) {
            let tile = Tile {
                left: left.pairs[first * left.row_step..].as_ptr(),
                row_step: left.row_step,
                pair_step: left.pair_step,
                panel,
                out: out[first * self.width + column..].as_mut_ptr(),
                out_width: self.width,
                last_mask: mask(columns - (columns - 1) / LANES * LANES),
                add,
                wanted: wanted
                    .split_off(..wanted.len().min(self.pairs / 2))
                    .unwrap_or_default(),
            };
            // SAFETY: making `self` took a `Cpu`, and the assertions above cover every row of the
            // tile.
            unsafe { TILES[(rows - first).min(TILE_ROWS) - 1][columns.div_ceil(LANES) - 1](&tile) }
        }
    }
}

/// The pairs of a left factor.
#[derive(Clone, Copy)]
struct Left<'a> {
    pairs: &'a [u32],
    row_step: usize,
    pair_step: usize,
}

fn pairs_of(lines: &[Line]) -> &[u32] {
    // SAFETY: a line is `LANES` plain `u32`s with no padding.
    unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), lines.len() * LANES) }
}

pub struct Factor {
    panels: Panels,
    depth: usize,
    block: Vec<Line>,
    /// Cache lines for the next product to prefetch. They are never read.
    wanted: Vec<*const i8>,
}

impl Factor {
    pub fn new(cpu: Cpu, values: &[f32], width: usize, transposed: bool) -> Self {
        let (depth, columns) = if transposed {
            (width, values.len() / width)
        } else {
            (values.len() / width, width)
        };
        let mut factor = Self {
            panels: Panels::new(cpu, depth, columns),
            depth,
            block: Vec::new(),
            wanted: Vec::new(),
        };
        if !transposed {
            factor.panels.push(values);
            return factor;
        }
        factor.panels.pairs = depth.div_ceil(2);
        for (column, rows) in (0..).step_by(LANES).zip(values.chunks(LANES * depth)) {
            // SAFETY: `cpu` proves the instructions.
            let step = unsafe { round_rows(rows, depth, &mut factor.block) };
            for pair in 0..factor.panels.pairs {
                let at = factor.panels.line(pair, column);
                let down = pairs_of(&factor.block)[pair..].iter().step_by(step);
                factor.panels.lines[at]
                    .0
                    .iter_mut()
                    .zip(down)
                    .for_each(|(lane, &pair)| *lane = pair);
            }
        }
        factor
    }

    pub fn prefetch(&mut self, start: *const i8, bytes: usize) {
        self.wanted.extend(
            (0..bytes.div_ceil(size_of::<Line>()))
                .map(|at| start.wrapping_add(at * size_of::<Line>())),
        );
    }

    pub fn product(&mut self, rows: &[f32], out: &mut [f32], add: bool) {
        let mut wanted = &self.wanted[..];
        for (rows, out) in rows
            .chunks(BLOCK_ROWS * self.depth)
            .zip(out.chunks_mut(BLOCK_ROWS * self.panels.width))
        {
            // SAFETY: making `self` took a `Cpu`.
            let row_step = unsafe { round_rows(rows, self.depth, &mut self.block) };
            let left = Left {
                pairs: pairs_of(&self.block),
                row_step,
                pair_step: 1,
            };
            for column in (0..self.panels.width).step_by(PANEL) {
                self.panels
                    .multiply(left, rows.len() / self.depth, column, out, add, &mut wanted);
            }
        }
        self.wanted.clear();
    }
}

/// `sum += leftᵀ × right`, which empties both.
pub fn drain_outer_product(left: &mut Panels, right: &mut Panels, sum: &mut [f32]) {
    for (first, out) in (0..)
        .step_by(PANEL)
        .zip(sum.chunks_mut(PANEL * right.width))
    {
        let pairs = Left {
            pairs: pairs_of(&left.lines[left.line(0, first)..]),
            row_step: 1,
            pair_step: PANEL,
        };
        for column in (0..right.width).step_by(PANEL) {
            right.multiply(
                pairs,
                (left.width - first).min(PANEL),
                column,
                out,
                true,
                &mut &[][..],
            );
        }
    }
    (left.pairs, right.pairs) = (0, 0);
}

/// Rounds rows of `width` into `lines`, and returns the number of pairs from one row to the next.
#[target_feature(enable = "avx512bf16,avx512bw")]
fn round_rows(rows: &[f32], width: usize, lines: &mut Vec<Line>) -> usize {
    let row_lines = width.div_ceil(2 * LANES);
    lines.resize(rows.len() / width * row_lines, Line([0; LANES]));
    for (row, lines) in rows
        .chunks_exact(width)
        .zip(lines.chunks_exact_mut(row_lines))
    {
        for (column, line) in (0..).step_by(2 * LANES).zip(lines) {
            let [low, high] = load(row, column);
            *line = to_line(round(low, high));
        }
    }
    row_lines * LANES
}

fn mask(lanes: usize) -> u16 {
    ((1_u32 << lanes.min(LANES)) - 1) as u16
}

/// Vectors from `start` on, with zeros past the end.
#[inline]
#[target_feature(enable = "avx512f")]
fn load<const N: usize>(values: &[f32], start: usize) -> [__m512; N] {
    let mut vectors = [_mm512_setzero_ps(); N];
    let whole = start + N * LANES <= values.len();
    for (at, vector) in vectors.iter_mut().enumerate() {
        let start = start + at * LANES;
        let from = values.as_ptr();
        // SAFETY: the length was checked, or else the mask keeps the read inside `values`.
        *vector = unsafe {
            match whole {
                true => _mm512_loadu_ps(from.add(start)),
                false => _mm512_maskz_loadu_ps(
                    mask(values.len().saturating_sub(start)),
                    from.wrapping_add(start),
                ),
            }
        };
    }
    vectors
}

#[inline]
#[target_feature(enable = "avx512bf16")]
fn round(low: __m512, high: __m512) -> __m512i {
    // SAFETY: both types are 64 plain bytes.
    unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn to_line(vector: __m512i) -> Line {
    // SAFETY: both types are 64 plain bytes.
    unsafe { transmute::<__m512i, Line>(vector) }
}

struct Tile<'a> {
    left: *const u32,
    row_step: usize,
    pair_step: usize,
    panel: &'a [Line],
    out: *mut f32,
    out_width: usize,
    /// The lanes of the last vector that are real columns.
    last_mask: u16,
    add: bool,
    /// Lines to prefetch: one for every second pair, which main memory keeps up with.
    wanted: &'a [*const i8],
}

type TileFn = unsafe fn(&Tile);

const fn tiles<const ROWS: usize>() -> [TileFn; PANEL_VECTORS] {
    [
        tile::<ROWS, 1>,
        tile::<ROWS, 2>,
        tile::<ROWS, 3>,
        tile::<ROWS, 4>,
    ]
}

const TILES: [[TileFn; PANEL_VECTORS]; TILE_ROWS] = [
    tiles::<1>(),
    tiles::<2>(),
    tiles::<3>(),
    tiles::<4>(),
    tiles::<5>(),
    tiles::<6>(),
];

/// # Safety The CPU has the instructions. `left` holds `ROWS` rows of as many pairs as the panel,
/// and `out` holds `ROWS` rows of `VECTORS` vectors, the last one cut by the mask.
#[target_feature(enable = "avx512bf16")]
unsafe fn tile<const ROWS: usize, const VECTORS: usize>(tile: &Tile) {
    // SAFETY: as the caller promises; every transmute is between types of 64 plain bytes.
    unsafe {
        let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
        if tile.add {
            for at in 0..ROWS * VECTORS {
                _mm_prefetch::<_MM_HINT_T0>(
                    tile.out
                        .add(at / VECTORS * tile.out_width + at % VECTORS * LANES)
                        .cast(),
                );
            }
        }
        for (pair, lines) in tile.panel.as_chunks::<PANEL_VECTORS>().0.iter().enumerate() {
            if let Some(&line) = tile.wanted.get(pair / 2) {
                _mm_prefetch::<_MM_HINT_T1>(line);
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let left = _mm512_set1_epi32(
                    *tile.left.add(row * tile.row_step + pair * tile.pair_step) as i32,
                );
                for (sum, line) in sums.iter_mut().zip(lines) {
                    *sum = _mm512_dpbf16_ps(
                        *sum,
                        transmute::<__m512i, __m512bh>(left),
                        transmute::<Line, __m512bh>(*line),
                    );
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let mask = if vector + 1 == VECTORS {
                    tile.last_mask
                } else {
                    u16::MAX
                };
                let out = tile.out.add(row * tile.out_width + vector * LANES);
                let sum = if tile.add {
                    _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, out))
                } else {
                    sum
                };
                _mm512_mask_storeu_ps(out, mask, sum);
            }
        }
    }
}

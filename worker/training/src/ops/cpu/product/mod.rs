//! Matrix products, with factors in single precision or, where the CPU has instructions for them, in
//! bfloat16. Sums are always single precision.
//!
//! They are our own because no library has bfloat16, and because a result must be the same however
//! its rows are divided among threads.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod panels;
mod sparse;
mod tile;

use std::time::{Duration, Instant};

use tenfold_common::models::network::Precision;

pub use self::panels::{Format, Panels, Wanted, add_outer_products, write_outer_products};
pub use self::sparse::{Entry, sparse_product};
pub use self::tile::ROWS as TILE_ROWS;

/// Rows of the left factor that meet each panel while it is in the cache.
const BLOCK_ROWS: usize = 8 * TILE_ROWS;

/// The right factor of many products on one thread.
pub struct Factor {
    panels: Panels,
    wanted: Wanted,
}

impl Factor {
    /// The matrix whose rows are `width` long, or its transpose.
    pub fn new(values: &[f32], width: usize, transposed: bool, precision: Precision) -> Self {
        let lay_out = if transposed {
            Panels::transposed
        } else {
            Panels::new
        };
        Self {
            panels: lay_out(Format::of(precision), values, width),
            wanted: Wanted::default(),
        }
    }

    /// Has the next product bring this memory into the cache as it goes. A product leaves the
    /// memory bus idle, and the passes between products would otherwise wait for it.
    pub fn prefetch<T>(&mut self, span: *const [T]) {
        self.wanted.add(span);
    }

    /// `out = rows × self`
    pub fn multiply(&mut self, rows: &[f32], out: &mut [f32]) {
        self.product(rows, out, false);
    }

    /// `out += rows × self`
    pub fn multiply_add(&mut self, rows: &[f32], out: &mut [f32]) {
        self.product(rows, out, true);
    }

    fn product(&mut self, rows: &[f32], out: &mut [f32], add: bool) {
        let Panels { depth, width, .. } = self.panels;
        let blocks = rows.chunks(BLOCK_ROWS * depth);
        for (rows, out) in blocks.zip(out.chunks_mut(BLOCK_ROWS * width)) {
            let out = &mut out[..rows.len() / depth * width];
            self.panels.multiply(rows, out, add, &mut self.wanted);
        }
        self.wanted.clear();
    }
}

/// `Σ leftᵀ × right` over rows that arrive a few at a time: the gradient of a weight matrix. Rows
/// wait until there are enough of them to be worth a pass over the sum.
pub struct OuterSum {
    sum: Vec<f32>,
    waiting: [Panels; 2],
}

impl OuterSum {
    const DEPTH: usize = 256;

    pub fn new(left_width: usize, right_width: usize, precision: Precision) -> Self {
        let room = |width| Panels::with_room(Format::of(precision), Self::DEPTH, width);
        Self {
            sum: vec![0.0; left_width * right_width],
            waiting: [left_width, right_width].map(room),
        }
    }

    pub fn add(&mut self, left: &[f32], right: &[f32]) {
        let mut sides = [left, right];
        while !sides[0].is_empty() {
            let Panels { depth, width, .. } = self.waiting[0];
            let rows = (sides[0].len() / width).min(Self::DEPTH - depth);
            for (panels, rest) in self.waiting.iter_mut().zip(&mut sides) {
                let taken = rest.split_off(..rows * panels.width);
                panels.push(taken.expect("both sides have as many rows"));
            }
            if self.waiting[0].depth == Self::DEPTH {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        if self.waiting[0].depth > 0 {
            add_outer_products(&[self.waiting.each_ref()], &mut self.sum);
            self.waiting.iter_mut().for_each(Panels::clear);
        }
    }

    /// `[left width, right width]`
    pub fn finish(mut self) -> Vec<f32> {
        self.flush();
        self.sum
    }
}

/// How fast one core of this machine multiplies matrices while it trains. It takes a few
/// milliseconds to find out.
pub fn multiply_adds_per_second() -> f64 {
    const WIDTH: usize = 256;
    let mut factor = Factor::new(&vec![0.5; WIDTH * WIDTH], WIDTH, false, Precision::Mixed);
    let rows = vec![0.5; WIDTH * WIDTH];
    let mut out = rows.clone();
    let mut best = Duration::MAX;
    for _ in 0..120 {
        let started = Instant::now();
        factor.multiply(&rows, std::hint::black_box(&mut out));
        best = best.min(started.elapsed());
    }
    WIDTH.pow(3) as f64 / best.as_secs_f64().max(1e-6)
}

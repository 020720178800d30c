//! A transformer's kernels. They cut their work into parts that threads can share.

mod activation;
mod attend;
mod dense;
mod norm;

use burn::backend::Flex;

use super::product::TILE_ROWS;
use super::simd::add_scaled;
use super::{Matrix, output};
use crate::threads::{self, Room, Written};

/// The most tokens that go through a kernel's passes together, while they are in the cache.
const MAX_BLOCK_ROWS: usize = 16 * TILE_ROWS;

/// A matrix's rows in blocks of about the same size, and as many as two or four threads share evenly.
#[derive(Clone, Copy)]
struct Blocks {
    rows: usize,
    each: usize,
}

impl Blocks {
    fn new(rows: usize) -> Self {
        let fewest = rows.div_ceil(MAX_BLOCK_ROWS);
        let count = fewest.next_multiple_of(if fewest > 2 { 4 } else { 2 });
        Self {
            rows,
            each: rows.div_ceil(count).next_multiple_of(TILE_ROWS),
        }
    }

    /// One block of a matrix with these rows.
    fn of(self, values: &[f32], block: usize) -> &[f32] {
        let length = self.each * (values.len() / self.rows);
        &values[block * length..values.len().min((block + 1) * length)]
    }

    /// A matrix of `width` columns, whose blocks `fill` writes.
    fn build<R: Send>(
        self,
        width: usize,
        fill: impl Fn(usize, &mut [f32]) -> R + Send + Sync,
    ) -> (Matrix<Flex>, Vec<R>) {
        let (values, results) = threads::build(self.lengths(width), fill);
        (output(values, width), results)
    }

    /// As [`Self::build`], for work that writes every value itself.
    fn write<R: Send>(
        self,
        width: usize,
        fill: impl for<'a> Fn(usize, Room<'a>) -> (Written<'a>, R) + Send + Sync,
    ) -> (Matrix<Flex>, Vec<R>) {
        let (values, results) = threads::write(self.lengths(width), fill);
        (output(values, width), results)
    }

    fn lengths(self, width: usize) -> impl Iterator<Item = usize> + Clone {
        threads::lengths(self.rows * width, self.each * width)
    }
}

/// The sum of rows of `width`, added in order.
fn sum_rows<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    vectorised!(simd => for row in rows {
        add_scaled(simd, &mut sum, 1.0, row);
    });
    sum
}

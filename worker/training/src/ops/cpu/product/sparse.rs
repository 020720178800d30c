//! The product of a sparse matrix with a dense one.

use crate::ops::cpu::simd::add_scaled;

/// Columns that are summed at once: few enough for registers, and for the cache to hold them of
/// every row.
const STRIP: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Strip([f32; STRIP]);

#[derive(Clone, Copy)]
pub struct Entry {
    pub row: u32,
    pub column: u32,
    pub value: f32,
}

/// `[rows, width]`, from entries in any order and the rows of `dense`.
pub fn sparse_product(
    entries: impl Iterator<Item = Entry> + Clone,
    rows: usize,
    dense: &[f32],
    width: usize,
) -> Vec<f32> {
    // A counting sort by row. Placing the entries moves each row's bound from its start to its end.
    let mut bounds = vec![0; rows + 1];
    entries
        .clone()
        .for_each(|entry| bounds[entry.row as usize + 1] += 1);
    (0..rows).for_each(|row| bounds[row + 1] += bounds[row]);
    let mut sorted = vec![(0, 0.0); bounds[rows]];
    for Entry { row, column, value } in entries {
        sorted[bounds[row as usize]] = (column, value);
        bounds[row as usize] += 1;
    }
    let mut out = vec![0.0; rows * width];
    let mut strips = vec![Strip([0.0; STRIP]); dense.len() / width];
    for first in (0..width).step_by(STRIP) {
        let columns = first..width.min(first + STRIP);
        for (strip, row) in strips.iter_mut().zip(dense.chunks_exact(width)) {
            strip.0[..columns.len()].copy_from_slice(&row[columns.clone()]);
        }
        let mut start = 0;
        vectorised!(simd => for (out, &end) in out.chunks_exact_mut(width).zip(&bounds) {
            let mut sum = [0.0; STRIP];
            for &(column, value) in &sorted[start..end] {
                add_scaled(simd, &mut sum, value, &strips[column as usize].0);
            }
            out[columns.clone()].copy_from_slice(&sum[..columns.len()]);
            start = end;
        });
    }
    out
}

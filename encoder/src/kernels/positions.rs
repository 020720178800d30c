//! How attention learns where tokens stand: by rotating them, by a window, or by a learned bias.

use super::LANES;

/// MPNet's code fixes this number, whatever its configuration says.
pub const RELATIVE_BUCKETS: usize = 32;
/// Lower than any score, yet finite, so that no gradient is NaN.
pub const NEVER: f32 = -1e30;

/// What one layer's configuration says of positions.
#[derive(Debug, Clone, Copy, Default)]
pub struct Positions {
    /// The base of rotary positions, if it has them.
    pub rope_base: Option<f32>,
    /// How far a token looks to each side, if not over the whole text.
    pub reach: Option<usize>,
    /// Whether scores get a learned bias, by [`relative_bucket`].
    pub is_relative: bool,
}

/// [`Positions`] worked out for texts of up to some length.
#[derive(Default)]
pub struct Geometry {
    pub rotation: Option<Rotation>,
    /// None, one for all heads, or one for each.
    pub(super) biases: Vec<OffsetBias>,
    pub(super) reach: Option<usize>,
}

impl Positions {
    /// What is added to a score for a query that lies `offset` after its key.
    pub fn window(self, offset: isize) -> f32 {
        let is_seen = self
            .reach
            .is_none_or(|reach| offset.unsigned_abs() <= reach);
        if is_seen { 0.0 } else { NEVER }
    }

    /// `relative` is `[buckets, heads]`, and is read only if the positions are relative.
    pub fn geometry(self, max_length: usize, head_width: usize, relative: &[f32]) -> Geometry {
        let mut biases = Vec::new();
        if self.reach.is_some() {
            biases.push(OffsetBias::new(max_length, |offset| self.window(offset)));
        } else if self.is_relative {
            let heads = relative.len() / RELATIVE_BUCKETS;
            for head in 0..heads {
                let bias = |offset| relative[relative_bucket(offset) * heads + head];
                biases.push(OffsetBias::new(max_length, bias));
            }
        }
        Geometry {
            rotation: (self.rope_base).map(|base| Rotation::new(max_length, head_width, base)),
            biases,
            reach: self.reach,
        }
    }
}

/// T5's buckets (Raffel et al. 2020): half for each direction, of which the first 8 are exact
/// distances, and each later one is √2 times as wide as the one before.
pub fn relative_bucket(offset: isize) -> usize {
    let distance = offset.unsigned_abs();
    let bucket = if distance < 8 {
        distance
    } else {
        (2 + (distance * distance).ilog2() as usize).min(15)
    };
    bucket + if offset < 0 { RELATIVE_BUCKETS / 2 } else { 0 }
}

/// What is added to a score, by how far the query lies after the key.
pub(super) struct OffsetBias {
    values: Vec<f32>,
    /// Where the offset 0 lies among the values.
    centre: usize,
}

impl OffsetBias {
    fn new(max_length: usize, bias: impl Fn(isize) -> f32) -> Self {
        let centre = max_length + LANES;
        let offsets = -(centre as isize)..=centre as isize;
        Self {
            values: offsets.map(bias).collect(),
            centre,
        }
    }

    /// For one key, and a vector of queries from `query` on.
    #[inline(always)]
    pub fn at(&self, query: usize, key: usize) -> &[f32] {
        &self.values[self.centre + query - key..][..LANES]
    }
}

/// Rotary positions (Su et al. 2021).
pub struct Rotation {
    /// The cosines and sines of `[positions, head width / 2]` angles.
    pub turns: Vec<[f32; 2]>,
    half_width: usize,
}

impl Rotation {
    pub fn new(max_length: usize, head_width: usize, base: f32) -> Self {
        let half_width = head_width / 2;
        let frequency = |at: usize| base.powf(2.0 * at as f32 / head_width as f32).recip();
        let frequencies: Vec<f32> = (0..half_width).map(frequency).collect();
        let mut turns = Vec::new();
        for position in 0..max_length {
            let angles = frequencies.iter().map(|step| position as f32 * step);
            turns.extend(angles.map(|angle| [angle.cos(), angle.sin()]));
        }
        Self { turns, half_width }
    }

    /// Turns the queries and keys in one text's rows of queries, keys and values.
    pub fn apply(&self, rows: &mut [f32], width: usize) {
        self.turn(rows, width, 1.0);
    }

    /// Turns them back, which is also the backward pass.
    pub fn undo(&self, rows: &mut [f32], width: usize) {
        self.turn(rows, width, -1.0);
    }

    fn turn(&self, rows: &mut [f32], width: usize, direction: f32) {
        let turns = self.turns.chunks_exact(self.half_width.max(1));
        for (row, turns) in rows.chunks_exact_mut(3 * width).zip(turns) {
            for head in row[..2 * width].chunks_exact_mut(2 * self.half_width) {
                let (first, second) = head.split_at_mut(self.half_width);
                for ((x, y), [cos, sin]) in first.iter_mut().zip(second).zip(turns) {
                    let sin = sin * direction;
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        }
    }
}

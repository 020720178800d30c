//! Arithmetic on as many values at once as the CPU's vectors hold.

use std::sync::LazyLock;

use fearless_simd::Level;
use fearless_simd::prelude::*;

pub static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);

/// Runs `$body`, compiled for the best instruction set at hand. What it calls must be inlined to
/// share in that.
macro_rules! vectorised {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!(*$crate::ops::cpu::simd::LEVEL, $simd => $body)
    };
}

/// Runs `$body` for each vector's worth of `0..$length`, with `$lanes` to load and store at that
/// place.
macro_rules! for_lanes {
    ($simd:expr, $length:expr, $lanes:ident => $body:expr) => {{
        let length = $length;
        let mut $lanes = $crate::ops::cpu::simd::Lanes::first($simd);
        while $lanes.end() <= length {
            $body;
            $lanes = $lanes.next();
        }
        if let Some($lanes) = $lanes.cut_at(length) {
            $body;
        }
    }};
}

#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    simd: S,
    start: usize,
    count: usize,
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn first(simd: S) -> Self {
        Self {
            simd,
            start: 0,
            count: S::f32s::LEN,
        }
    }

    #[inline(always)]
    pub fn end(self) -> usize {
        self.start + self.count
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        Self {
            start: self.end(),
            ..self
        }
    }

    #[inline(always)]
    pub fn cut_at(self, length: usize) -> Option<Self> {
        if self.start < length {
            Some(Self {
                count: length - self.start,
                ..self
            })
        } else {
            None
        }
    }

    /// The same lanes, `offset` values further on.
    #[inline(always)]
    pub fn at(self, offset: usize) -> Self {
        Self {
            start: self.start + offset,
            ..self
        }
    }

    #[inline(always)]
    pub fn splat(self, value: f32) -> S::f32s {
        S::f32s::splat(self.simd, value)
    }

    /// Lanes past the end read as zero.
    #[inline(always)]
    pub fn load(self, values: &[f32]) -> S::f32s {
        if self.count == S::f32s::LEN {
            return S::f32s::from_slice(self.simd, &values[self.start..self.end()]);
        }
        let mut vector = self.splat(0.0);
        vector.as_mut_slice()[..self.count].copy_from_slice(&values[self.start..self.end()]);
        vector
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], vector: S::f32s) {
        values[self.start..self.end()].copy_from_slice(&vector.as_slice()[..self.count]);
    }

    #[inline(always)]
    pub fn add(self, values: &mut [f32], vector: S::f32s) {
        self.store(values, self.load(values) + vector);
    }

    /// With the values below [`super::NEGLIGIBLE`] set to zero.
    #[inline(always)]
    pub fn flush(self, x: S::f32s) -> S::f32s {
        x.abs()
            .simd_lt(self.splat(super::NEGLIGIBLE))
            .select(self.splat(0.0), x)
    }

    /// eˣ = 2ⁿ eʳ with |r| ≤ ½ ln 2, where six terms of the series reach single precision.
    #[inline(always)]
    pub fn exp(self, x: S::f32s) -> S::f32s {
        // Beyond this a gate is fully open or shut, and the product of two shut gates is still a
        // normal number.
        const LIMIT: f32 = 40.0;
        // Adding this rounds to a whole number and leaves it in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        let x = self.splat(-LIMIT).max(self.splat(LIMIT).min(x));
        let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
        let r = (rounded - ROUNDER).mul_add(-std::f32::consts::LN_2, x);
        let mut series = self.splat(1.0 / 720.0);
        for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = series.mul_add(r, self.splat(term));
        }
        series * S::f32s::from_bits((rounded.to_bits() + 127) << 23)
    }

    #[inline(always)]
    pub fn sigmoid(self, x: S::f32s) -> S::f32s {
        self.splat(1.0) / (self.exp(-x) + 1.0)
    }

    #[inline(always)]
    pub fn tanh(self, x: S::f32s) -> S::f32s {
        self.splat(2.0) / (self.exp(x * -2.0) + 1.0) - 1.0
    }
}

/// `sum += factor × values`
#[inline(always)]
pub fn add_scaled<S: Simd>(_: S, sum: &mut [f32], factor: f32, values: &[f32]) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += factor * value;
    }
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    if a.len() < S::f32s::LEN {
        return a.iter().zip(b).map(|(a, b)| a * b).sum();
    }
    let mut sum = S::f32s::splat(simd, 0.0);
    for_lanes!(simd, a.len(), lanes => sum = lanes.load(a).mul_add(lanes.load(b), sum));
    sum.reduce_sum()
}

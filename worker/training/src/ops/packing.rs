//! Sequences of unequal length, laid out with no padding.

use std::cmp::Reverse;
use std::ops::Range;

/// Sequences sorted by falling length and stored time-major, so that each step works on a prefix of
/// them.
///
/// A *sequence* is a place in that sorted order, and a *position* is one row of a packed matrix.
#[derive(Debug)]
pub struct Packing {
    lengths: Vec<usize>,
    /// The first position of each step, and then the number of positions.
    starts: Vec<usize>,
    sequence_of: Vec<u32>,
}

impl Packing {
    /// There must be at least one length, and none may be zero.
    pub fn new(lengths: &[usize]) -> Self {
        let mut order: Vec<usize> = (0..lengths.len()).collect();
        order.sort_by_key(|&item| Reverse(lengths[item]));
        let mut sequence_of = vec![0; lengths.len()];
        (0..)
            .zip(&order)
            .for_each(|(sequence, &item)| sequence_of[item] = sequence);
        let lengths: Vec<usize> = order.iter().map(|&item| lengths[item]).collect();
        assert!(
            lengths.last().is_some_and(|&shortest| shortest > 0),
            "a batch needs sequences, none of them empty"
        );
        let mut starts = vec![0];
        for step in 0..lengths[0] {
            starts.push(starts[step] + lengths.partition_point(|&length| length > step));
        }
        Self {
            lengths,
            starts,
            sequence_of,
        }
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    pub fn sequences(&self) -> usize {
        self.lengths.len()
    }

    pub fn steps(&self) -> usize {
        self.lengths[0]
    }

    pub fn positions(&self) -> usize {
        self.starts[self.steps()]
    }

    /// For each of the lengths given to [`Self::new`], its sequence.
    pub fn sequence_of(&self) -> &[u32] {
        &self.sequence_of
    }

    pub fn step(&self, step: usize) -> Range<usize> {
        self.starts[step]..self.starts[step + 1]
    }

    pub fn position(&self, sequence: usize, step: usize) -> usize {
        self.starts[step] + sequence
    }

    /// The positions of one sequence, from its first step on.
    pub fn positions_of(&self, sequence: usize) -> impl Iterator<Item = usize> {
        self.starts[..self.lengths[sequence]]
            .iter()
            .map(move |start| start + sequence)
    }

    /// For each position, its sequence.
    pub fn owners(&self) -> impl Iterator<Item = u32> {
        (0..self.steps()).flat_map(|step| 0..self.step(step).len() as u32)
    }

    /// Calls `visit(sequence, position)` everywhere, each sequence in order of time. It takes a few
    /// sequences at once, so that positions are read in runs while those sequences' totals stay in
    /// the cache.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        const TOGETHER: usize = 16;
        for first in (0..self.sequences()).step_by(TOGETHER) {
            for step in 0..self.lengths[first] {
                for sequence in first..self.step(step).len().min(first + TOGETHER) {
                    visit(sequence, self.position(sequence, step));
                }
            }
        }
    }
}

//! Threads within one task.
//!
//! Work is always cut into the same parts, and no sum spans two of them. Threads only decide who
//! does which part, so the numbers never depend on how many there are.

use std::mem::MaybeUninit;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The threads of one task, whose number may change between steps.
#[derive(Default)]
pub struct Team(Option<ThreadPool>);

impl Team {
    /// Within `work`, this module's functions use `threads` threads. Anywhere else they use one.
    pub fn run<R: Send>(&mut self, threads: usize, work: impl FnOnce() -> R + Send) -> R {
        if self.0.as_ref().map_or(1, ThreadPool::current_num_threads) != threads {
            // If the system has no threads to give, the caller's does the work.
            let pool = || ThreadPoolBuilder::new().num_threads(threads).build().ok();
            self.0 = (threads > 1).then(pool).flatten();
        }
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

/// `work` on each part, with the results in order.
pub fn map<T: Send, R: Send>(
    parts: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    if rayon::current_thread_index().is_none() {
        return parts.into_iter().map(work).collect();
    }
    // A thread that is free takes the next part, which evens out parts of unequal size.
    let parts: Vec<_> = parts.into_iter().enumerate().collect();
    let numbered = parts.into_iter().par_bridge();
    let mut results: Vec<_> = numbered.map(|(at, part)| (at, work(part))).collect();
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Builds a vector from parts of the given lengths. `fill` gets the number of a part and its values.
/// They start as defaults, which the same thread has just written, so they are in its cache.
#[allow(unsafe_code)]
pub fn build<T: Copy + Default + Send, R: Send>(
    lengths: impl Iterator<Item = usize> + Clone,
    fill: impl Fn(usize, &mut [T]) -> R + Send + Sync,
) -> (Vec<T>, Vec<R>) {
    let total = lengths.clone().sum();
    let mut values = Vec::with_capacity(total);
    let mut rest = &mut values.spare_capacity_mut()[..total];
    let parts = lengths.map(|length| rest.split_off_mut(..length).expect("the lengths add up"));
    let results = map(parts.enumerate(), |(number, part)| {
        part.fill(MaybeUninit::new(T::default()));
        // SAFETY: the line above has written every value.
        fill(number, unsafe { part.assume_init_mut() })
    });
    assert!(rest.is_empty());
    // SAFETY: the parts have covered the vector, and each has been written.
    unsafe { values.set_len(total) };
    (values, results)
}

/// The lengths of the parts when `total` is cut into parts of `each`.
pub fn lengths(total: usize, each: usize) -> impl Iterator<Item = usize> + Clone {
    (0..total)
        .step_by(each)
        .map(move |start| each.min(total - start))
}

//! Threads within one task.
//!
//! Work is always cut into the same parts, and no sum spans two of them. Threads only decide who
//! does which part, so the numbers never depend on how many there are.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

thread_local! {
    static IS_IN_PART: Cell<bool> = const { Cell::new(false) };
}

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
            Some(pool) => pool.install(|| with_helpers_awake(work)),
            None => work(),
        }
    }
}

/// A step hands out parts hundreds of times, and waking a thread can take as long as a part.
fn with_helpers_awake<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let leader = rayon::current_thread_index();
    let running = Arc::new(());
    let watched = Arc::downgrade(&running);
    let (arrived, arrivals) = mpsc::channel();
    rayon::spawn_broadcast(move |helper| {
        let _ = arrived.send(());
        while Some(helper.index()) != leader && watched.strong_count() > 0 {
            if rayon::yield_now() != Some(Yield::Executed) {
                std::thread::yield_now();
            }
        }
    });
    // A helper that began to wait in the middle of other work would never finish that. So all must
    // have begun first, and the leader be done with its own copy.
    let mut absent = rayon::current_num_threads();
    while absent > 0 {
        rayon::yield_local();
        std::thread::yield_now();
        absent -= arrivals.try_iter().count();
    }
    work()
}

/// `work` on each part, with the results in order.
pub fn map<T: Send, R: Send>(
    parts: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    let parts = parts.into_iter();
    // A part that has parts of its own does them itself.
    if rayon::current_thread_index().is_none() || IS_IN_PART.get() {
        return parts.map(work).collect();
    }
    // Each thread starts on the same stretch every time, whose values its cache then still holds.
    // Once that is done it takes from the ends of the others.
    let mut parts: VecDeque<_> = parts.enumerate().collect();
    let mut results = Vec::with_capacity(parts.len());
    let threads = rayon::current_num_threads();
    let helpers = parts.len().min(threads);
    let stretch = |thread: usize| {
        Mutex::new(
            parts
                .drain(..parts.len().div_ceil(threads - thread))
                .collect(),
        )
    };
    let stretches: Vec<Mutex<VecDeque<_>>> = (0..threads).map(stretch).collect();
    let stretch = |thread: usize| {
        stretches[thread % threads]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    };
    let busy = Arc::new(());
    let take_parts = |_| {
        let own = rayon::current_thread_index().unwrap_or(0);
        let next = || {
            let first = stretch(own).pop_front();
            first.or_else(|| (1..threads).find_map(|other| stretch(own + other).pop_back()))
        };
        let working = busy.clone();
        IS_IN_PART.set(true);
        let done = Vec::from_iter(std::iter::from_fn(next).map(|(at, part)| (at, work(part))));
        IS_IN_PART.set(false);
        drop(working);
        // Waiting for the others in rayon would put this thread to sleep.
        while Arc::strong_count(&busy) > 1 {
            std::thread::yield_now();
        }
        done
    };
    results.par_extend((0..helpers).into_par_iter().flat_map_iter(take_parts));
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Memory that has yet to be written.
pub type Room<'a, T = f32> = &'a mut [MaybeUninit<T>];
/// The same memory once it is, which is the proof of that.
pub type Written<'a, T = f32> = &'a mut [T];

/// Builds a vector from parts of the given lengths. `fill` gets the number of a part and its values.
/// They start as defaults, which the same thread has just written, so they are in its cache.
#[allow(unsafe_code)]
pub fn build<T: Copy + Default + Send, R: Send>(
    lengths: impl Iterator<Item = usize> + Clone,
    fill: impl Fn(usize, &mut [T]) -> R + Send + Sync,
) -> (Vec<T>, Vec<R>) {
    write(lengths, |number, part| {
        part.fill(MaybeUninit::new(T::default()));
        // SAFETY: the line above has written every value.
        let part = unsafe { part.assume_init_mut() };
        let result = fill(number, part);
        (part, result)
    })
}

/// As [`build`], for work that writes every value itself.
#[allow(unsafe_code)]
pub fn write<T: Send, R: Send>(
    lengths: impl Iterator<Item = usize> + Clone,
    fill: impl for<'a> Fn(usize, Room<'a, T>) -> (Written<'a, T>, R) + Send + Sync,
) -> (Vec<T>, Vec<R>) {
    let total = lengths.clone().sum();
    let mut values = Vec::with_capacity(total);
    let mut rest = &mut values.spare_capacity_mut()[..total];
    let parts = lengths.map(|length| rest.split_off_mut(..length).expect("the lengths add up"));
    let results = map(parts.enumerate(), |(number, part)| {
        let span = (part.as_ptr().addr(), part.len());
        let (written, result) = fill(number, part);
        assert_eq!((written.as_ptr().addr(), written.len()), span);
        result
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

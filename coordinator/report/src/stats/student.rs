//! Student's t distribution.

use std::cell::Cell;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Beyond this it is the normal distribution to within a part in a million.
const MOST_FREEDOM: f64 = 1e6;

fn distribution(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, if freedom >= 1.0 { freedom.min(MOST_FREEDOM) } else { 1.0 })
        .expect("the freedom is positive")
}

/// The chance of a value above `t`.
pub fn tail(t: f64, freedom: f64) -> f64 {
    if t.is_nan() { 0.5 } else { distribution(freedom).sf(t) }
}

/// The value that is exceeded with chance `tail`.
pub fn critical(tail: f64, freedom: f64) -> f64 {
    // A report asks for the same one thousands of times in a row, and each takes a search.
    thread_local!(static LAST: Cell<[f64; 3]> = const { Cell::new([0.0; 3]) });
    if LAST.get()[..2] != [tail, freedom] {
        LAST.set([tail, freedom, distribution(freedom).inverse_cdf(1.0 - tail)]);
    }
    LAST.get()[2]
}

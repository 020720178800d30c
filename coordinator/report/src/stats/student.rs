//! Student's t distribution.

use std::cell::Cell;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Beyond this it is the normal distribution to within a part in a million.
const MAX_DEGREES_OF_FREEDOM: f64 = 1e6;

fn distribution(degrees_of_freedom: f64) -> StudentsT {
    StudentsT::new(
        0.0,
        1.0,
        if degrees_of_freedom >= 1.0 {
            degrees_of_freedom.min(MAX_DEGREES_OF_FREEDOM)
        } else {
            1.0
        },
    )
    .expect("the degrees of freedom are positive")
}

/// The chance of a value above `t`.
pub fn tail(t: f64, degrees_of_freedom: f64) -> f64 {
    if t.is_nan() {
        0.5
    } else {
        distribution(degrees_of_freedom).sf(t)
    }
}

/// The value that is exceeded with chance `tail`.
pub fn critical(tail: f64, degrees_of_freedom: f64) -> f64 {
    // A report asks for the same one thousands of times in a row, and each takes a search.
    thread_local!(static LAST: Cell<[f64; 3]> = const { Cell::new([0.0; 3]) });
    if LAST.get()[..2] != [tail, degrees_of_freedom] {
        LAST.set([
            tail,
            degrees_of_freedom,
            distribution(degrees_of_freedom).inverse_cdf(1.0 - tail),
        ]);
    }
    LAST.get()[2]
}

//! Tells what a study will do, and roughly what time and disk space that takes.

use tenfold_client::study::Prepared;
use tenfold_common::resources::size;
use tenfold_common::status::clock;
use tenfold_proto::v1::SubmitResponse;
use tenfold_training::ops::multiply_adds_per_second;

/// A cost counts the forward pass over all rows. Training takes three passes over four fifths of
/// them, at about three quarters of the speed of a bare product.
const PRODUCTS_PER_COST: f64 = 3.2;

pub fn tasks(response: &SubmitResponse, verb: &str) -> String {
    let SubmitResponse {
        reused,
        to_train,
        to_encode,
        at_most_more,
        ..
    } = response;
    let more = if *at_most_more > 0 {
        format!(", and searches may ask for up to {at_most_more} more")
    } else {
        String::new()
    };
    let encoding = if *to_encode > 0 {
        format!(" ({to_encode} of them encode texts)")
    } else {
        String::new()
    };
    format!("{to_train} tasks {verb} train{encoding} and {reused} are reused{more}")
}

pub struct Estimator {
    /// Those of this process's own worker, if it is the one that trains.
    own_cores: Option<u32>,
    input_bytes: u64,
    seconds_per_cost: f64,
}

impl Estimator {
    /// It times this machine, so it must come before any training.
    pub fn new(prepared: &Prepared, own_cores: Option<u32>) -> Self {
        Self {
            own_cores,
            input_bytes: prepared.blobs.values().map(|blob| blob.bytes()).sum(),
            seconds_per_cost: PRODUCTS_PER_COST / multiply_adds_per_second(),
        }
    }

    /// `None` if there is nothing to train but commands, of which nothing is known.
    pub fn describe(&self, response: &SubmitResponse) -> Option<String> {
        let work = response.workload.filter(|work| work.folds > 0)?;
        let cores = self.own_cores.map_or(work.cores, u64::from).max(1);
        let time = |cost: f64| clock(cost * self.seconds_per_cost);
        let first = (work.feature_cost / cores as f64)
            + (work.fold_cost / cores as f64).max(work.longest_cost);
        let mut line = format!(
            "roughly {} on {cores} CPU core{}",
            time(first),
            if cores == 1 { "" } else { "s" }
        );
        if self.own_cores.is_none() {
            line += " like this machine's";
        }
        if work.gpus > 0 {
            line += ", or less with the GPUs";
        }
        if response.at_most_more > 0 {
            let more = work.fold_cost / work.folds as f64 * response.at_most_more as f64;
            line += &format!(
                ", up to {} if searches ask for all",
                time(first + more / cores as f64)
            );
        }
        // A worker in this process keeps a second copy of what it reads.
        let copies = if self.own_cores.is_some() { 2.0 } else { 1.0 };
        let bytes = work.checkpoint_bytes + copies * (work.feature_bytes + self.input_bytes as f64);
        line += &format!(", and {} of disk", size(bytes as u64));
        if work.commands > 0 {
            line += ", besides what commands take";
        }
        Some(line)
    }
}

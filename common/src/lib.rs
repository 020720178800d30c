//! What the command line, the coordinator and the workers all mean by a study, a dataset, a fold and a task.

pub mod blob;
pub mod dataset;
pub mod folds;
pub mod hash;
pub mod metrics;
pub mod near_copies;
pub mod parallel;
pub mod read;
pub mod results;
pub mod seed;
pub mod settings;
pub mod status;
pub mod study;
pub mod task;
pub mod text;
pub mod vectors;
pub mod work;

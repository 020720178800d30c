//! Tenfold's domain: what every other crate means by a dataset, a fold, a model, a study and a
//! task. It does no I/O.

pub mod allowed;
pub mod blob;
pub mod dataset;
pub mod features;
pub mod folds;
pub mod hash;
pub mod layout;
pub mod metrics;
pub mod models;
pub mod near_copies;
pub mod parallel;
pub mod provenance;
pub mod record;
pub mod resources;
pub mod row_notes;
pub mod seed;
pub mod selection;
pub mod status;
pub mod study;
pub mod target;
pub mod task;
pub mod text;
pub mod vectors;

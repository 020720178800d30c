//! Models and their training. This crate has no network access and is the only one that knows burn.

pub mod arrays;
#[cfg(feature = "gpu")]
mod card;
pub mod checkpoint;
pub mod corpus;
pub mod device;
pub mod exported;
pub mod job;
mod nbsvm;
pub mod network;
mod ngrams;
pub mod ops;
pub mod parity;

//! Models and their training. This crate has no network access and is the only one that knows burn.

pub mod arrays;
pub mod checkpoint;
pub mod corpus;
pub mod data;
pub mod device;
pub mod exported;
pub mod family;
#[cfg(feature = "gpu")]
mod gpu;
pub mod job;
mod nbsvm;
pub mod network;
pub mod ops;
pub mod parity;

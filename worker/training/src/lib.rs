//! Models and their training. This crate has no network access and is the only one that knows burn.

pub mod adam;
pub mod arrays;
mod calibration;
pub mod checkpoint;
pub mod corpus;
pub mod data;
pub mod device;
pub mod ensemble;
pub mod exported;
pub mod family;
pub mod features;
mod footprint;
#[cfg(feature = "gpu")]
mod gpu;
mod head;
mod history;
pub mod job;
mod linear;
pub mod link;
mod nbsvm;
pub mod network;
pub mod ops;
pub mod parity;
pub mod program;
mod regularised;
mod threads;
pub mod tuned;

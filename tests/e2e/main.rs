//! The `tenfold` binary, as real processes on loopback.

mod chaos;
mod commands;
mod defaults;
mod encoders;
mod harness;
mod models;
mod record;
mod reports;
mod resources;
mod runs;
mod security;
#[cfg(feature = "cuda")]
mod shipping;
mod stand_in;
mod storage;
mod targets;
mod tuning;
mod upgrades;

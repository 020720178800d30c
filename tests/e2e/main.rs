//! The `tenfold` binary, as real processes on loopback.

mod chaos;
mod commands;
mod dashboard;
mod defaults;
mod encoders;
mod harness;
mod models;
mod next_steps;
mod record;
mod reports;
mod resources;
mod runs;
mod security;
mod shipping;
#[cfg(feature = "cuda")]
mod stand_in;
mod storage;
mod targets;
mod tuning;
mod upgrades;

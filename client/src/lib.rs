//! All that runs where the user's files are: reading data and study files, and a study's round trip
//! to a coordinator.

pub mod compression;
pub mod download;
mod home;
pub mod hub;
pub mod origin;
pub mod pretrained;
pub mod read;
pub mod remote;
pub mod study;
pub mod vectors;

//! Tenfold's gRPC protocol, and what every client of it needs: access files, connections and blob transfer.

pub mod access;
pub mod client;
pub mod convert;
pub mod transfer;

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("tenfold.v1");
}

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Clients send their version in this header, and a coordinator refuses any other than its own.
pub const VERSION_HEADER: &str = "tenfold-version";

pub fn version() -> String {
    version_with(tenfold_common::task::TRAINER_VERSION)
}

/// For a stored study, whose trainer may be an earlier one.
pub fn version_with(trainer: u32) -> String {
    format!("{} (trainer {trainer})", env!("CARGO_PKG_VERSION"))
}

pub const CHUNK_BYTES: usize = 256 << 10;
/// Of one message to the coordinator.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
pub const MAX_BLOB_BYTES: u64 = 16 << 30;

//! Tenfold's gRPC protocol, and what every client of it needs: access files, connections and blob
//! transfer.

pub mod access;
pub mod client;
pub mod convert;
pub mod transfer;
pub mod work;

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("tenfold.v1");
}

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Clients send their version in this header, and a coordinator refuses any other than its own.
pub const VERSION_HEADER: &str = "tenfold-version";

/// Raised whenever a message changes its meaning.
const PROTOCOL: u32 = 3;

/// The release, the protocol, and the version of each family of models.
pub fn version() -> String {
    let kinds = tenfold_common::models::Kind::all().iter();
    let versions: Vec<String> = kinds
        .map(|kind| format!("{} {}", kind.name, kind.plain.family().version()))
        .collect();
    format!(
        "{} (protocol {PROTOCOL}; {})",
        env!("CARGO_PKG_VERSION"),
        versions.join(", ")
    )
}

pub const CHUNK_BYTES: usize = 256 << 10;
/// The size limit of one message to the coordinator.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
pub const MAX_BLOB_BYTES: u64 = 16 << 30;

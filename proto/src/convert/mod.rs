//! Between the wire's messages and the types that the rest of Tenfold trusts.

mod status;
mod work;

use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenfold_common::hash::BadHash;
use tenfold_common::status::{StudyState, WorkerState};
use tenfold_common::task::{DeviceKind, FailureKind};

use crate::v1;
use crate::work::{MAX_ATTEMPTS, MAX_SLOTS};

#[derive(Debug, thiserror::Error)]
pub enum BadMessage {
    #[error("malformed message: it has no {0}")]
    Missing(&'static str),
    #[error("malformed message: {0}")]
    Json(#[from] serde_json::Error),
    #[error("malformed message: {0}")]
    Hash(#[from] BadHash),
    #[error("malformed message: {0}")]
    Name(#[from] serde::de::value::Error),
    #[error(
        "malformed message: a worker has 1 to {MAX_SLOTS} slots, and names at most {MAX_ATTEMPTS} attempts or blobs"
    )]
    WorkerSize,
    #[error("malformed message: its predictions are too large to go inline")]
    InlineSize,
    #[error("malformed message: a score or a time is NaN or infinite")]
    NotFinite,
}

impl From<BadMessage> for tonic::Status {
    fn from(error: BadMessage) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("messages are plain values")
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, BadMessage> {
    Ok(serde_json::from_str(json)?)
}

pub fn parse<T: FromStr<Err: Into<BadMessage>>>(text: &str) -> Result<T, BadMessage> {
    text.parse().map_err(Into::into)
}

pub fn parse_all<T: FromStr<Err: Into<BadMessage>>>(
    texts: &[String],
) -> Result<Vec<T>, BadMessage> {
    texts.iter().map(|text| parse(text)).collect()
}

/// Converts both ways between two enums whose variants have the same names.
macro_rules! same_variants {
    ($own:ident, $wire:ident: $($variant:ident),*) => {
        impl From<$own> for v1::$wire {
            fn from(value: $own) -> Self {
                match value { $($own::$variant => Self::$variant),* }
            }
        }

        impl From<v1::$wire> for $own {
            fn from(value: v1::$wire) -> Self {
                match value { $(v1::$wire::$variant => Self::$variant),* }
            }
        }
    };
}

same_variants!(DeviceKind, Device: Cpu, Cuda, Wgpu);
same_variants!(StudyState, StudyState: Running, Done, Incomplete, Cancelled, Interrupted);
same_variants!(WorkerState, WorkerState: Ready, Disconnected, Resting);
same_variants!(FailureKind, FailureKind: Crashed, Preempted, Diverged, Hung, OutOfMemory);

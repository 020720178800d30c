//! Why a request to the coordinator fails, and the gRPC code for each cause.

use tenfold_common::blob::BadBlob;
use tenfold_common::hash::Hash;
use tonic::Status;

use crate::plan::PlanError;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no {what} \"{wanted}\"; there is {}", if known.is_empty() { "none yet" } else { known })]
    Unknown { what: &'static str, wanted: String, known: String },
    #[error("{0}")]
    Incomplete(String),
    #[error("blob {0:.12} is not in the store; run the study again")]
    MissingBlob(Hash),
    #[error("blob {0:.12} does not match its hash, and was not kept; run the study again")]
    DamagedBlob(Hash),
    /// Nothing of the request was kept, and it may be made again.
    #[error("the coordinator cannot use its storage: {0}")]
    Storage(String),
    #[error("the connection or the coordinator is going away")]
    Interrupted,
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => Self::invalid_argument,
            Error::Unknown { .. } => Self::not_found,
            Error::Incomplete(_) | Error::MissingBlob(_) => Self::failed_precondition,
            Error::DamagedBlob(_) => Self::data_loss,
            Error::Storage(_) => Self::resource_exhausted,
            Error::Interrupted => Self::unavailable,
        };
        status(error.to_string())
    }
}

macro_rules! caused_by {
    ($variant:ident: $($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::$variant(cause.to_string())
            }
        }
    )*};
}

caused_by!(Storage: rusqlite::Error, object_store::Error, std::io::Error);
caused_by!(Invalid: PlanError, BadBlob, tenfold_common::folds::FoldError, tenfold_common::dataset::PositiveError);

//! Why a request to the coordinator fails, and the gRPC code for each cause.

use std::sync::Arc;

use tenfold_common::blob::BadBlob;
use tenfold_common::folds::FoldError;
use tenfold_common::hash::Hash;
use tenfold_common::models::SettingsError;
use tenfold_common::status::FailedAttempt;
use tenfold_common::study::StudyId;
use tenfold_common::target::PositiveError;
use tenfold_common::text::list;
use tonic::Status;

use crate::plan::PlanError;

type Cause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    // The request is at fault.
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Folds(#[from] FoldError),
    #[error(transparent)]
    Positive(#[from] PositiveError),
    #[error(transparent)]
    Threshold(#[from] tenfold_report::threshold::ThresholdError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    BadBlob(#[from] BadBlob),
    #[error("the blob is larger than the {0} bytes that its kind may have")]
    BlobTooLarge(u64),
    #[error("{0} is not of the form s3://BUCKET/PREFIX")]
    BadBlobUrl(String),
    #[error("name the study")]
    NoStudyNamed,
    #[error("choose a {what} with --{what}: {}", list(known))]
    NoChoice {
        what: &'static str,
        known: Vec<String>,
    },
    #[error(
        "\"{name}\" was submitted from several files: {}. Give the file, or a number such as '#1'",
        list(submissions)
    )]
    SeveralFiles {
        name: String,
        submissions: Vec<String>,
    },
    #[error(
        "\"{name}\" may not be this file's study: it came from {}. Give its name, or its number",
        list(submissions)
    )]
    UnknownFile {
        name: String,
        submissions: Vec<String>,
    },
    #[error(
        "the data of \"{dataset}\" has changed since the study was run; run it again, or export '{study}' to refit on the \
         rows that it had then"
    )]
    DataChanged { dataset: String, study: StudyId },
    #[error(
        "\"{0}\" is no fine-tuned encoder, so transformers has no class for it; only kind = \"encoder\" with `tune` has this format"
    )]
    NotTuned(String),
    #[error("there is no {what} \"{wanted}\"; there is {}", if known.is_empty() { "none yet".into() } else { list(known) })]
    Unknown {
        what: &'static str,
        wanted: String,
        known: Vec<String>,
    },
    #[error(
        "this file has not been submitted. \"{name}\" came from {}; give a number to mean one of those",
        list(others)
    )]
    NotSubmitted { name: String, others: Vec<String> },

    // The study is not in a state to answer it.
    #[error("study {0} has been deleted")]
    Deleted(StudyId),
    #[error("\"{model}\" has not finished all its folds on {dataset}; run the study again")]
    Unfinished { model: String, dataset: String },
    #[error("no model has finished all its folds on {0}; run the study again")]
    NoLeader(String),
    #[error(
        "study {0} kept no checkpoints of this model, and its release trained to other numbers; run the study again, or use \
         --refit"
    )]
    OtherVersion(StudyId),
    #[error("training for the export failed: {}", list(.0))]
    ExportFailed(Vec<FailedAttempt>),

    // Something that was stored is gone or damaged.
    #[error("blob {0:.12} is not in the store; run the study again")]
    MissingBlob(Hash),
    #[error("blob {0:.12} does not match its hash, and was not kept; run the study again")]
    DamagedBlob(Hash),
    #[error("the predictions of one of its tasks have been lost; run the study again")]
    MissingResult,
    #[error("what is stored of the study cannot be read: {0}")]
    Corrupt(Cause),

    /// Nothing of the request was kept, and it may be made again.
    #[error("the coordinator cannot use its storage: {0}")]
    Storage(Cause),
    #[error("an internal error; the coordinator's log has its details")]
    Panicked,
    #[error("the connection or the coordinator is going away")]
    Interrupted,
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        use Error::*;
        let status = match error {
            Plan(_)
            | Folds(_)
            | Positive(_)
            | Threshold(_)
            | Settings(_)
            | BadBlob(_)
            | BlobTooLarge(_)
            | BadBlobUrl(_)
            | NoStudyNamed
            | NoChoice { .. }
            | SeveralFiles { .. }
            | UnknownFile { .. }
            | NotTuned(_)
            | DataChanged { .. } => Self::invalid_argument,
            Unknown { .. } | NotSubmitted { .. } => Self::not_found,
            Deleted(_)
            | Unfinished { .. }
            | NoLeader(_)
            | OtherVersion(_)
            | ExportFailed(_)
            | MissingBlob(_)
            | MissingResult
            | Corrupt(_)
            | Panicked => Self::failed_precondition,
            DamagedBlob(_) => Self::data_loss,
            Storage(_) => Self::resource_exhausted,
            Interrupted => Self::unavailable,
        };
        status(error.to_string())
    }
}

/// A row that cannot be parsed will not parse the next time either, so it is no failure of the
/// storage.
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        match error {
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) => {
                Self::Corrupt(Arc::new(error))
            }
            _ => Self::Storage(Arc::new(error)),
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}

impl From<tenfold_report::Error> for Error {
    fn from(error: tenfold_report::Error) -> Self {
        match error {
            tenfold_report::Error::Source(cause) => cause
                .downcast()
                .map_or_else(|other| Self::Storage(other.into()), |own| *own),
            tenfold_report::Error::Blob(cause) => cause.into(),
            tenfold_report::Error::Positive(cause) => cause.into(),
            tenfold_report::Error::Threshold(cause) => cause.into(),
        }
    }
}

//! Why a command ends badly, and its exit status.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use tenfold_client::remote::RemoteError;
use tenfold_common::text::printable;
use tenfold_coordinator::StartError;
use tenfold_proto::transfer::DownloadError;
use tonic::{Code, Status};

#[derive(Debug)]
pub enum Fault {
    /// Status 1: the work failed or is incomplete.
    Failed(String),
    /// Status 2: the command or its input is wrong.
    Input(String),
    /// The reader of standard output closed it early, as `head` does.
    Unread,
}

impl Fault {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Failed(format!("cannot write {}: {error}", path.display()))
    }

    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Unread => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Input(message) => (2, message),
        };
        tracing::error!(
            "{}",
            message
                .lines()
                .map(printable)
                .collect::<Vec<_>>()
                .join("\n")
        );
        status.into()
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::Unread
        } else {
            Self::failed(error)
        }
    }
}

impl From<RemoteError> for Fault {
    fn from(error: RemoteError) -> Self {
        use Code::{InvalidArgument, NotFound, OutOfRange, PermissionDenied, Unauthenticated};
        match &error {
            RemoteError::Status(status)
                if matches!(
                    status.code(),
                    InvalidArgument | NotFound | Unauthenticated | PermissionDenied | OutOfRange
                ) =>
            {
                Self::input(error)
            }
            _ => Self::failed(error),
        }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        RemoteError::from(status).into()
    }
}

impl From<DownloadError> for Fault {
    fn from(error: DownloadError) -> Self {
        if let DownloadError::Remote(status) = error {
            status.into()
        } else {
            Self::failed(error)
        }
    }
}

impl From<StartError> for Fault {
    fn from(error: StartError) -> Self {
        use tenfold_coordinator::error::Error::Storage;
        if matches!(
            error,
            StartError::Database(..) | StartError::Storage(Storage(_))
        ) {
            Self::failed(error)
        } else {
            Self::input(error)
        }
    }
}

impl From<tenfold_proto::convert::BadMessage> for Fault {
    fn from(error: tenfold_proto::convert::BadMessage) -> Self {
        Self::failed(error)
    }
}

macro_rules! bad_input {
    ($($error:ty),*) => {$(
        impl From<$error> for Fault {
            fn from(error: $error) -> Self {
                Self::input(error)
            }
        }
    )*};
}

bad_input!(
    tenfold_client::read::ReadError,
    tenfold_client::read::Cause,
    tenfold_client::study::StudyError,
    tenfold_client::study::PrepareError,
    tenfold_proto::access::AccessError,
    tenfold_proto::client::BadAccess,
    tenfold_training::exported::ExportedError,
    tenfold_worker::WorkerError
);

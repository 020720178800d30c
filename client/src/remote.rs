//! A study's round trip through a coordinator: upload, submit, follow, and fetch the results.

use std::io::{self, Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tenfold_common::hash::Hash;
use tenfold_common::status::{Progress, StudyState};
use tenfold_common::study::{Origin, StudyId, StudyRef};
use tenfold_proto::client::{Backoff, Connection, describe, is_transient};
use tenfold_proto::convert::to_json;
use tenfold_proto::v1::export_event::Event;
use tenfold_proto::v1::report_chunk::File;
use tenfold_proto::v1::{
    self, ExportRequest, Exported, ReportRequest, SubmitRequest, SubmitResponse,
};
use tonic::{Code, Status};

use crate::study::{Content, Prepared, repeat};

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("{}{}", if is_unreachable(.0) { "cannot reach the coordinator: " } else { "" }, describe(.0))]
    Status(#[from] Status),
    #[error("the coordinator ended the stream")]
    StreamEnded,
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
}

fn is_unreachable(status: &Status) -> bool {
    status.code() != Code::ResourceExhausted && is_transient(status)
}

impl RemoteError {
    /// Whether trying again may help, as it does when a coordinator restarts or has a full disk.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status(status) => {
                status.code() == Code::ResourceExhausted || is_transient(status)
            }
            Self::StreamEnded => true,
            Self::Write(..) => false,
        }
    }
}

/// Tries again for as long as the error is transient.
pub async fn with_retries<T>(
    mut request: impl AsyncFnMut() -> Result<T, RemoteError>,
) -> Result<T, RemoteError> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(error) if error.is_transient() => {
                if backoff.is_worth_telling() {
                    tracing::warn!("{error}; trying again");
                }
            }
            result => return result,
        }
        backoff.wait().await;
    }
}

/// Uploads only what the coordinator lacks. A blob may be collected between the two steps, so they
/// get a second try.
pub async fn submit(
    connection: &Connection,
    prepared: &Prepared,
    origin: Option<&Origin>,
    dry_run: bool,
) -> Result<SubmitResponse, RemoteError> {
    let attempt = async || {
        for hash in connection.missing(prepared.blobs.keys().copied()).await? {
            match prepared.blobs.get(&hash) {
                Some(Content::Bytes(bytes)) => {
                    connection
                        .upload(hash, Cursor::new(bytes.clone()), || ())
                        .await?
                }
                Some(Content::File(path)) => {
                    let unreadable =
                        |error| Status::invalid_argument(format!("{}: {error}", path.display()));
                    let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                    connection.upload(hash, file, || ()).await?
                }
                None => {}
            }
        }
        let origin = origin.map(|origin| origin.0.clone());
        connection
            .studies()
            .submit(SubmitRequest {
                study_json: to_json(&prepared.study),
                dry_run,
                origin,
                study_file: prepared.study_file.clone(),
            })
            .await
    };
    let response = match attempt().await {
        Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::DataLoss) => {
            attempt().await
        }
        response => response,
    };
    Ok(response?.into_inner())
}

/// The progress of the latest submission that fits.
pub async fn progress(connection: &Connection, study: StudyRef) -> Result<Progress, RemoteError> {
    let mut updates = connection
        .studies()
        .watch(v1::StudyRef::from(study))
        .await?
        .into_inner();
    Ok(updates
        .message()
        .await?
        .ok_or(RemoteError::StreamEnded)?
        .into())
}

/// Shows a study's progress until it ends.
pub async fn watch(
    connection: &Connection,
    id: StudyId,
    mut show: impl FnMut(&Progress),
) -> Result<(), RemoteError> {
    let mut updates = connection
        .studies()
        .watch(v1::StudyRef::from(StudyRef::Number(id)))
        .await?
        .into_inner();
    while let Some(update) = updates.message().await? {
        let progress = Progress::from(update);
        show(&progress);
        if progress.state != StudyState::Running {
            return Ok(());
        }
    }
    Err(RemoteError::StreamEnded)
}

/// Names a model's checkpoints, and shows the progress of any that must be trained first.
pub async fn export(
    connection: &Connection,
    request: ExportRequest,
    mut show: impl FnMut(&Progress),
) -> Result<Exported, RemoteError> {
    let mut events = connection.studies().export(request).await?.into_inner();
    loop {
        match events.message().await?.and_then(|message| message.event) {
            Some(Event::Progress(update)) => show(&update.into()),
            Some(Event::Exported(exported)) => return Ok(exported),
            None => return Err(RemoteError::StreamEnded),
        }
    }
}

/// Writes a study's report to a folder, and returns the content of `results.json`. The files
/// replace their earlier versions only once all of them have arrived.
pub async fn fetch_report(
    connection: &Connection,
    request: ReportRequest,
    folder: &Path,
) -> Result<Vec<u8>, RemoteError> {
    let mut chunks = connection.studies().report(request).await?.into_inner();
    let mut files: Vec<(PathBuf, NamedTempFile)> = Vec::new();
    let mut results = Vec::new();
    while let Some(chunk) = chunks.message().await? {
        let path = folder.join(match chunk.file() {
            File::Results => "results.json".into(),
            File::Html => "report.html".into(),
            File::Csv => "summary.csv".into(),
            File::Markdown => "summary.md".into(),
            File::Latex => "summary.tex".into(),
            File::LabelIssues => format!("label-issues/{}.csv", file_name(&chunk.dataset)),
            File::Study => repeat::FILE_NAME.into(),
            File::Predictions => predictions_file(&chunk.dataset),
        });
        let unwritable = |error| RemoteError::Write(path.clone(), error);
        let file = match files.last_mut() {
            Some((last, file)) if *last == path => file,
            _ => {
                &mut files
                    .push_mut((
                        path.clone(),
                        begin_file(path.parent().unwrap_or(folder)).map_err(unwritable)?,
                    ))
                    .1
            }
        };
        file.write_all(&chunk.data).map_err(unwritable)?;
        if chunk.file() == File::Results {
            results.extend_from_slice(&chunk.data);
        }
    }
    if results.is_empty() {
        return Err(RemoteError::StreamEnded);
    }
    let study_file = folder.join(repeat::FILE_NAME);
    if repeat::is_replaceable(&study_file) {
        // An earlier one must not stay beside the results of a study that has none.
        let _ = std::fs::remove_file(&study_file);
    } else if files
        .extract_if(.., |(path, _)| *path == study_file)
        .count()
        > 0
    {
        tracing::info!(
            "{} is yours, so no study file is written in its place",
            study_file.display()
        );
    }
    for (path, file) in files {
        file.persist(&path)
            .map_err(|error| RemoteError::Write(path, error.error))?;
    }
    Ok(results)
}

/// A dataset's predictions, from the folder of the results.
pub fn predictions_file(dataset: &str) -> String {
    format!("predictions/{}.csv", file_name(dataset))
}

/// A temporary file with the permissions of an ordinary new one.
pub fn begin_file(folder: &Path) -> io::Result<NamedTempFile> {
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
}

/// A name as one part of a path. What could leave the folder or trouble a file system is written as
/// `%XX`.
pub fn file_name(name: &str) -> String {
    const MAX_BYTES: usize = 200;
    let escape = |(at, sign): (usize, char)| match sign {
        _ if sign.is_alphanumeric() || "_ ".contains(sign) || at > 0 && "-.".contains(sign) => {
            sign.to_string()
        }
        _ => sign
            .to_string()
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect(),
    };
    let escaped: String = name.char_indices().map(escape).collect();
    if (1..=MAX_BYTES).contains(&escaped.len()) {
        return escaped;
    }
    format!(
        "{}~{:.12}",
        &escaped[..escaped.floor_char_boundary(MAX_BYTES)],
        Hash::of(name.as_bytes())
    )
}

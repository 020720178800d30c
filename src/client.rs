//! A study's round trip through a coordinator: upload, submit, follow, and fetch the results.

use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tenfold_common::results::Results;
use tenfold_common::status::{Progress, StudyState};
use tenfold_common::study::{Prepared, StudyFile};
use tenfold_proto::client::{Backoff, Connection};
use tenfold_proto::convert::{from_json, to_json};
use tenfold_proto::v1::report_chunk::File;
use tenfold_proto::v1::{ReportRequest, StudyRef, SubmitRequest, SubmitResponse};
use tonic::Code;

use crate::fault::Fault;
use crate::output::{self, file_name};
use crate::terminal::Meter;

pub fn is_study_file(written: &str) -> bool {
    Path::new(written).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

pub fn study_file(written: &str) -> Result<Option<StudyFile>, Fault> {
    let is_file = is_study_file(written) && Path::new(written).exists();
    Ok(is_file.then(|| StudyFile::read(Path::new(written))).transpose()?)
}

/// A study's file stands for its name.
pub fn study_name(written: &str) -> Result<String, Fault> {
    Ok(study_file(written)?.map_or_else(|| written.to_owned(), |file| file.protocol.name))
}

pub fn results_folder(chosen: Option<&Path>, study: &str) -> PathBuf {
    chosen.map_or_else(|| Path::new("results").join(file_name(study)), Path::to_owned)
}

/// Tries again for as long as the trouble may pass, as it does when a coordinator restarts.
pub async fn patiently<T>(mut request: impl AsyncFnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(Fault::Passing(cause)) if backoff.is_worth_telling() => tracing::warn!("{cause}; trying again"),
            Err(Fault::Passing(_)) => {}
            result => return result,
        }
        backoff.wait().await;
    }
}

/// Uploads only what the coordinator lacks. A blob may be collected between the two steps, so they get a second go.
pub async fn submit(connection: &Connection, prepared: &Prepared, dry_run: bool) -> Result<SubmitResponse, Fault> {
    let attempt = async || {
        for hash in connection.missing(prepared.blobs.keys().copied()).await? {
            connection.upload(hash, Cursor::new(prepared.blobs.get(&hash).cloned().unwrap_or_default()), || ()).await?;
        }
        connection.studies().submit(SubmitRequest { study_json: to_json(&prepared.study), dry_run }).await
    };
    let response = match attempt().await {
        Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::DataLoss) => attempt().await,
        response => response,
    };
    Ok(response?.into_inner())
}

/// Follows a study to its end, and writes and prints its results.
pub async fn finish(connection: &Connection, id: i64, folder: &Path) -> Result<(), Fault> {
    let (study, mut meter) = (format!("#{id}"), Meter::new());
    patiently(async || {
        let mut updates = connection.studies().watch(StudyRef { study: study.clone() }).await?.into_inner();
        while let Some(update) = updates.message().await? {
            let progress: Progress = from_json(&update.progress_json)?;
            meter.show(&progress);
            if progress.state != StudyState::Running {
                return Ok(());
            }
        }
        Err(Fault::Passing("the coordinator ended the stream".into()))
    })
    .await?;
    drop(meter);
    let request = ReportRequest { study, ..ReportRequest::default() };
    conclude(&patiently(async || fetch_report(connection, request.clone(), folder).await).await?, folder)
}

/// Files replace their earlier versions only once all of them have arrived.
pub async fn fetch_report(connection: &Connection, request: ReportRequest, folder: &Path) -> Result<Results, Fault> {
    let mut chunks = connection.studies().report(request).await?.into_inner();
    let (mut files, mut results): (Vec<(PathBuf, NamedTempFile)>, _) = (Vec::new(), Vec::new());
    while let Some(chunk) = chunks.message().await? {
        let path = folder.join(match chunk.file() {
            File::Results => "results.json".into(),
            File::Html => "report.html".into(),
            File::Csv => "summary.csv".into(),
            File::Markdown => "summary.md".into(),
            File::Latex => "summary.tex".into(),
            File::Predictions => format!("predictions/{}.csv", file_name(&chunk.dataset)),
        });
        if files.last().is_none_or(|(last, _)| *last != path) {
            files.push((path.clone(), begin_file(path.parent().unwrap_or(folder)).map_err(Fault::writing(&path))?));
        }
        files.last_mut().map_or(Ok(()), |(_, file)| file.write_all(&chunk.data)).map_err(Fault::writing(&path))?;
        if chunk.file() == File::Results {
            results.extend_from_slice(&chunk.data);
        }
    }
    let results = serde_json::from_slice(&results)
        .map_err(|error| Fault::failed(format!("the report did not arrive whole: {error}")))?;
    files.into_iter().try_for_each(|(path, file)| {
        file.persist(&path).map(drop).map_err(|error| Fault::writing(&path)(error.error))
    })?;
    Ok(results)
}

/// With the permissions of an ordinary new file.
pub fn begin_file(folder: &Path) -> std::io::Result<NamedTempFile> {
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder)
}

pub fn conclude(results: &Results, folder: &Path) -> Result<(), Fault> {
    let tasks = results.tasks;
    tracing::info!(
        "{} tasks trained, {} reused, {} failed; the report is {}",
        tasks.trained,
        tasks.reused,
        tasks.failed,
        folder.join("report.html").display()
    );
    let printed = output::print(output::results(results));
    match results.state {
        StudyState::Done => Ok(printed?),
        StudyState::Incomplete if tasks.failed == 0 => Err(Fault::failed(
            "the study is incomplete: a sweep on a fixed test set has no validation scores to pick by; a command must write validation_predictions.csv",
        )),
        StudyState::Incomplete => Err(Fault::failed(format!(
            "the study is incomplete: {} tasks failed; running it again retries them",
            tasks.failed
        ))),
        state => Err(Fault::failed(format!("the study is {state}, so its results are partial"))),
    }
}

//! Waits for a study, writes its results, and turns its state into an exit status.

use std::path::{Path, PathBuf};

use serde_json::json;
use tenfold_client::remote::{self, file_name, with_retries};
use tenfold_common::status::StudyState;
use tenfold_common::study::StudyId;
use tenfold_proto::client::Connection;
use tenfold_proto::v1::ReportRequest;
use tenfold_report::results::Results;

use crate::fault::Fault;
use crate::terminal::ProgressDisplay;
use crate::{events, output};

pub fn folder(chosen: Option<&Path>, study: &str) -> PathBuf {
    chosen.map_or_else(
        || Path::new("results").join(file_name(study)),
        Path::to_owned,
    )
}

pub fn request(id: StudyId) -> ReportRequest {
    ReportRequest {
        study: id.to_string(),
        ..ReportRequest::default()
    }
}

/// Follows a study to its end, and writes and prints its results.
pub async fn wait_for(connection: &Connection, id: StudyId, folder: &Path) -> Result<(), Fault> {
    let mut display = ProgressDisplay::new();
    with_retries(async || remote::watch(connection, id, |progress| display.show(progress)).await)
        .await?;
    drop(display);
    conclude(
        id,
        &with_retries(async || remote::fetch_report(connection, request(id), folder).await).await?,
        folder,
        true,
    )
}

/// After Ctrl-C, replaces the folder's report by that of the study so far, so that an earlier one
/// is not taken for it.
pub async fn write_partial(connection: &Connection, id: StudyId, folder: &Path) {
    match remote::fetch_report(connection, request(id), folder).await {
        Ok(_) => tracing::info!(
            "the report so far is {}",
            folder.join("report.html").display()
        ),
        Err(error) => tracing::warn!(
            "the files in {} are not of this run: {error}",
            folder.display()
        ),
    }
}

/// `has_waited` is whether this command followed the training.
pub fn conclude(id: StudyId, json: &[u8], folder: &Path, has_waited: bool) -> Result<(), Fault> {
    let results: Results = serde_json::from_slice(json)
        .map_err(|error| Fault::failed(format!("the report did not arrive whole: {error}")))?;
    events::tell(|| {
        let predictions = results
            .datasets
            .iter()
            .map(|dataset| remote::predictions_file(&dataset.name));
        json!({"event": "results", "study": id, "folder": folder.to_string_lossy(), "predictions": Vec::from_iter(predictions)})
    });
    let tasks = results.tasks;
    let counts = has_waited.then(|| {
        format!(
            "{} tasks trained, {} reused, {} failed; ",
            tasks.trained, tasks.reused, tasks.failed
        )
    });
    tracing::info!(
        "{}the report is {}",
        counts.unwrap_or_default(),
        folder.join("report.html").display()
    );
    let printed = output::print(output::results(&results));
    let cause = match (results.state, results.fault) {
        (StudyState::Done, _) => return Ok(printed?),
        (StudyState::Incomplete, Some(fault)) => format!("incomplete: {fault}"),
        (StudyState::Incomplete, None) if tasks.failed > 0 => {
            format!(
                "incomplete: {} tasks failed; running it again retries them",
                tasks.failed
            )
        }
        (StudyState::Incomplete, None) if results.unfinished_tasks == 0 => {
            "incomplete: a sweep on a fixed test set has no \
            validation scores to pick by; a command must write validation_predictions.csv"
                .into()
        }
        (state, _) => format!("{state}, so its results are partial"),
    };
    Err(Fault::failed(format!("the study is {cause}")))
}

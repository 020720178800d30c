//! `status`, `cancel`, `delete` and `report`.

use tenfold_client::remote;
use tenfold_common::resources::size;
use tenfold_common::status::{Progress, Status, StudyState, WorkerStatus, clock};
use tenfold_common::text::list;
use tenfold_common::text::printable;
use tenfold_proto::v1::{Empty, ReportRequest, StudyRef, Usage};

use super::space;
use crate::args::{self, Named};
use crate::fault::Fault;
use crate::output::{print, table};
use crate::reference::study_ref;
use crate::{local, results};

const SHOWN_WORKERS: usize = 50;
const SHOWN_FAILURES: usize = 10;

pub async fn status(args: &args::Status) -> Result<(), Fault> {
    local::at(&args.place, None, async |connection| {
        let mut status = Status::from(
            connection
                .studies()
                .get_status(Empty {})
                .await?
                .into_inner(),
        );
        if let Some(study) = &args.study {
            status.studies =
                vec![remote::progress(connection, study_ref(study, &args.place)?).await?];
        }
        let usage = space::usage(connection).await;
        Ok(print(if args.json {
            let mut json = serde_json::to_value(&status).map_err(Fault::failed)?;
            json["stored_bytes"] = serde_json::json!(usage.map(|usage| usage.bytes_by_kind));
            format!("{json:#}")
        } else {
            describe(&status, usage.as_ref())
        })?)
    })
    .await
}

fn describe(status: &Status, usage: Option<&Usage>) -> String {
    let header = |titles: &[&str]| {
        titles
            .iter()
            .map(|title| (*title).to_owned())
            .collect::<Vec<_>>()
    };
    let study = |study: &Progress| {
        let counts = [
            study.tasks.trained,
            study.tasks.reused,
            study.tasks.failed,
            study.running,
            study.queued,
        ]
        .map(|count| count.to_string());
        [
            &[
                study.id.to_string(),
                study.name.clone(),
                study.state.to_string(),
            ],
            &counts[..],
            &[
                usage
                    .and_then(|usage| usage.checkpoint_bytes_by_study.get(&study.id.0))
                    .map(|&bytes| size(bytes))
                    .unwrap_or_default(),
                study.seconds_left.map(clock).unwrap_or_default(),
            ],
        ]
        .concat()
    };
    let worker = |worker: &WorkerStatus| {
        let running = worker.running.iter().map(|attempt| {
            format!(
                "{} (attempt {}, epoch {})",
                attempt.task, attempt.attempt, attempt.epoch
            )
        });
        vec![
            worker.name.clone(),
            worker.state.to_string(),
            format!("{} ({})", worker.device, worker.hardware),
            worker.slots.min(worker.cores).to_string(),
            worker.memory.map(size).unwrap_or_default(),
            list(running),
        ]
    };
    let mut blocks: Vec<String> = status
        .storage_error
        .iter()
        .map(|error| printable(error))
        .collect();
    let studies = [header(&[
        "",
        "study",
        "state",
        "trained",
        "reused",
        "failed",
        "running",
        "queued",
        "checkpoints",
        "left",
    ])]
    .into_iter()
    .chain(status.studies.iter().map(study));
    blocks.push(if status.studies.is_empty() {
        "No studies.".into()
    } else {
        table(studies)
    });
    for study in &status.studies {
        let failures = study
            .failures
            .iter()
            .rev()
            .take(SHOWN_FAILURES)
            .rev()
            .map(ToString::to_string);
        let unfinished = (study.unfinished > 0 && study.state != StudyState::Running).then(|| {
            format!(
                "{} of its {} tasks did not finish",
                study.unfinished,
                study.total()
            )
        });
        let notes: Vec<String> = study
            .waiting
            .iter()
            .chain(&study.fault)
            .cloned()
            .chain(unfinished)
            .chain(failures)
            .map(|note| printable(&format!("{}: {note}", study.id)))
            .collect();
        blocks.extend(Some(notes.join("\n")).filter(|notes| !notes.is_empty()));
    }
    let workers = [header(&[
        "worker", "state", "device", "slots", "memory", "training",
    ])]
    .into_iter()
    .chain(status.workers.iter().take(SHOWN_WORKERS).map(worker));
    blocks.push(if status.workers.is_empty() {
        "No workers.".into()
    } else {
        table(workers)
    });
    blocks.extend(
        status
            .workers
            .len()
            .checked_sub(SHOWN_WORKERS + 1)
            .map(|more| format!("And {} more workers; --json lists them all.", more + 1)),
    );
    blocks.extend(usage.map(space::describe));
    blocks.extend(
        status
            .dashboard
            .iter()
            .map(|link| printable(&format!("dashboard: {link}"))),
    );
    blocks.join("\n\n")
}

pub async fn cancel(args: &Named) -> Result<(), Fault> {
    local::at(&args.place, None, async |connection| {
        let study = StudyRef::from(study_ref(&args.study, &args.place)?);
        let progress = Progress::from(connection.studies().cancel(study).await?.into_inner());
        Ok(print(printable(&format!(
            "{} is {}; its finished tasks are kept",
            progress.name, progress.state
        )))?)
    })
    .await
}

pub async fn delete(args: &Named) -> Result<(), Fault> {
    local::at(&args.place, None, async |connection| {
        let deleted = connection
            .studies()
            .delete(StudyRef::from(study_ref(&args.study, &args.place)?))
            .await?
            .into_inner();
        Ok(print(format!(
            "deleted {} submission(s) and {} blobs, {:.1} MB",
            deleted.studies,
            deleted.blobs,
            deleted.bytes as f64 / 1e6
        ))?)
    })
    .await
}

pub async fn report(args: &args::Report) -> Result<(), Fault> {
    local::at(&args.place, None, async |connection| {
        let study = study_ref(args.study.as_deref().unwrap_or_default(), &args.place)?;
        let found = remote::progress(connection, study).await?;
        let folder = results::folder(args.out.as_deref(), &found.name);
        let request = ReportRequest {
            metric: args.metric.map_or("", |metric| metric.name()).into(),
            positive: args.positive.clone().unwrap_or_default(),
            ..results::request(found.id)
        };
        results::conclude(
            found.id,
            &remote::fetch_report(connection, request, &folder).await?,
            &folder,
            false,
        )
    })
    .await
}

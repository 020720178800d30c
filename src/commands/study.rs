//! `run` and `submit`.

use std::path::{Path, PathBuf};

use tenfold_client::study::{Prepared, StudyFile, prepare};
use tenfold_client::{origin, remote};
use tenfold_common::study::StudyId;
use tenfold_common::text::printable;
use tenfold_coordinator::{Config, Coordinator};
use tenfold_proto::client::Connection;
use tenfold_proto::v1::SubmitResponse;
use tenfold_worker::AccessSource;

use crate::args::{ComparisonFlags, Reading, Run, Submission, Submit};
use crate::fault::Fault;
use crate::reference::is_study_file;
use crate::{block_on, local, output, results};

fn study_file(
    Submission { input, .. }: &Submission,
    reading: &Reading,
    comparing: &ComparisonFlags,
) -> Result<StudyFile, Fault> {
    if !is_study_file(input) {
        let mut file = StudyFile::line_up(reading.dataset(input), &comparing.models);
        file.has_metric = comparing.metric.is_some();
        file.protocol.metric = comparing.metric.unwrap_or_default();
        file.protocol.cv.folds = comparing.folds.unwrap_or(file.protocol.cv.folds);
        Ok(file)
    } else if *comparing != ComparisonFlags::default() {
        Err(Fault::input(
            "--metric, --folds and --models are for a bare dataset; in a study file, set `metric`, `cv.folds` and [models.NAME]",
        ))
    } else if *reading == Reading::default() {
        Ok(StudyFile::read(Path::new(input))?)
    } else {
        Err(Fault::input(
            "--text, --label and the like are for a bare dataset; in a study file, set them under [datasets.NAME]",
        ))
    }
}

/// If the folder cannot be written, the user should learn that before the training.
fn results_folder(submission: &Submission, prepared: &Prepared) -> Result<PathBuf, Fault> {
    let folder = results::folder(submission.out.as_deref(), &prepared.study.protocol.name);
    if !submission.dry_run {
        remote::begin_file(&folder).map_err(|error| {
            Fault::input(format!(
                "cannot write results to {}: {error}",
                folder.display()
            ))
        })?;
    }
    Ok(folder)
}

fn forecast(response: &SubmitResponse, verb: &str) -> String {
    let SubmitResponse {
        reused,
        to_train,
        to_encode,
        at_most_more,
        ..
    } = response;
    let more = if *at_most_more > 0 {
        format!(", and searches may ask for up to {at_most_more} more")
    } else {
        String::new()
    };
    let encoding = if *to_encode > 0 {
        format!(" ({to_encode} of them encode texts)")
    } else {
        String::new()
    };
    format!("{to_train} tasks {verb} train{encoding} and {reused} are reused{more}")
}

pub fn run(args: &Run) -> Result<(), Fault> {
    let mut file = study_file(&args.submission, &args.reading, &args.comparing)?;
    let device = match (file.protocol.device, args.training.device.required()) {
        (Some(study), Some(flag)) if study != flag => {
            return Err(Fault::input(format!(
                "the study requires device = \"{study}\", but --device is {flag}"
            )));
        }
        (Some(study), None) => study.into(),
        _ => args.training.device,
    };
    file.protocol.device = device.required();
    let prepared = prepare(&file)?;
    let dry_run = args.submission.dry_run;
    let folder = results_folder(&args.submission, &prepared)?;
    let training = crate::args::Training {
        device,
        ..args.training
    };
    block_on(async {
        let config = Config {
            state: args.state.clone(),
            cluster: None,
            web: args.web.clone(),
            policy: args.failures.policy(),
        };
        let coordinator = Coordinator::start(config).await?;
        // Not a log line: its token is this run's alone, but logs are kept.
        if let Some(link) = coordinator.dashboard() {
            eprintln!("dashboard: {link}");
        }
        let input = Path::new(&args.submission.input);
        let origin = origin::beside_state(input, &args.state).or_else(|| origin::absolute(input));
        let submitted = std::cell::Cell::new(None);
        let work = async |connection: &Connection| {
            let submit =
                async || remote::submit(connection, &prepared, origin.as_ref(), dry_run).await;
            let response = remote::with_retries(submit).await?;
            drop(prepared);
            if dry_run {
                return Ok(output::print(forecast(&response, "would"))?);
            }
            submitted.set(Some(StudyId(response.id)));
            tracing::info!("{}", forecast(&response, "will"));
            results::wait_for(connection, StudyId(response.id), &folder).await
        };
        let after_interrupt = async |connection: &Connection| {
            if let Some(id) = submitted.get() {
                results::write_partial(connection, id, &folder).await;
            }
        };
        local::with_own(
            coordinator,
            &args.state,
            (!dry_run).then_some(&training),
            work,
            after_interrupt,
        )
        .await
    })
}

pub fn submit(args: &Submit) -> Result<(), Fault> {
    let dial = AccessSource::File {
        path: args.remote.access.clone(),
        address: args.remote.coordinator.clone(),
    };
    dial.access()?;
    let prepared = prepare(&study_file(
        &args.submission,
        &args.reading,
        &args.comparing,
    )?)?;
    let dry_run = args.submission.dry_run;
    let folder = (args.wait || args.submission.out.is_some())
        .then(|| results_folder(&args.submission, &prepared))
        .transpose()?;
    block_on(async {
        let connection = local::connect(&dial)?;
        let name = printable(&prepared.study.protocol.name);
        let origin = origin::absolute(Path::new(&args.submission.input));
        let response = remote::submit(&connection, &prepared, origin.as_ref(), dry_run).await?;
        drop(prepared);
        let submitted = format!(
            "submitted {name} as #{}: {}",
            response.id,
            forecast(&response, "will")
        );
        match folder {
            _ if dry_run => Ok(output::print(forecast(&response, "would"))?),
            None => Ok(output::print(submitted)?),
            Some(folder) => {
                tracing::info!("{submitted}");
                let id = StudyId(response.id);
                let waited = local::stop_signal()?
                    .run_until_cancelled_owned(results::wait_for(&connection, id, &folder))
                    .await;
                if waited.is_none() {
                    results::write_partial(&connection, id, &folder).await;
                }
                waited.unwrap_or_else(|| {
                    Err(Fault::failed(format!(
                        "stopped waiting; study {id} goes on"
                    )))
                })
            }
        }
    })
}

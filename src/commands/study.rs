//! `run` and `submit`.

use std::path::{Path, PathBuf};

use tenfold_client::study::{Prepared, StudyFile, prepare};
use tenfold_client::{origin, remote};
use tenfold_common::study::StudyId;
use tenfold_common::text::printable;
use tenfold_coordinator::{Config, Coordinator, StartError};
use tenfold_proto::client::Connection;
use tenfold_proto::v1::SubmitResponse;
use tenfold_worker::{AccessSource, offered_cores};

use crate::args::{ComparisonFlags, Place, Reading, Run, Submission, Submit};
use crate::fault::Fault;
use crate::forecast::{self, Estimator};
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
        file.set_folds(comparing.folds.unwrap_or(file.protocol.cv.folds));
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

/// A dry run's answer. The estimate has a line of its own.
fn print_dry_run(response: &SubmitResponse, estimator: &Estimator) -> Result<(), Fault> {
    output::print(forecast::tasks(response, "would"))?;
    if let Some(estimate) = estimator.describe(response) {
        output::print(format!("that would take {estimate}"))?;
    }
    Ok(())
}

fn log_estimate(response: &SubmitResponse, estimator: &Estimator) {
    if let Some(estimate) = estimator.describe(response) {
        tracing::info!("that will take {estimate}");
    }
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
    let cores = offered_cores(training.cores, training.jobs).min(offered_cores(None, None));
    let estimator = Estimator::new(&prepared, Some(cores));
    block_on(async {
        let config = Config {
            state: args.state.clone(),
            cluster: None,
            web: args.web.clone(),
            policy: args.failures.policy(),
        };
        let input = Path::new(&args.submission.input);
        let origin =
            || origin::beside_state(input, &args.state).or_else(|| origin::absolute(input));
        let coordinator = match Coordinator::start(config).await {
            Err(StartError::InUse(_)) if dry_run => {
                let place = Place {
                    access: None,
                    coordinator: None,
                    state: Some(args.state.clone()),
                };
                let ask = async |connection: &Connection| {
                    print_dry_run(
                        &remote::submit(connection, &prepared, origin().as_ref(), true).await?,
                        &estimator,
                    )
                };
                return local::at(&place, None, ask).await;
            }
            started => started?,
        };
        // Not a log line: its token is this run's alone, but logs are kept.
        if let Some(link) = coordinator.dashboard() {
            eprintln!("dashboard: {link}");
        }
        let origin = origin();
        let submitted = std::cell::Cell::new(None);
        let work = async |connection: &Connection| {
            let submit =
                async || remote::submit(connection, &prepared, origin.as_ref(), dry_run).await;
            let response = remote::with_retries(submit).await?;
            drop(prepared);
            if dry_run {
                return print_dry_run(&response, &estimator);
            }
            submitted.set(Some(StudyId(response.id)));
            tracing::info!("{}", forecast::tasks(&response, "will"));
            log_estimate(&response, &estimator);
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
    let estimator = Estimator::new(&prepared, None);
    block_on(async {
        let connection = local::connect(&dial)?;
        let name = printable(&prepared.study.protocol.name);
        let origin = origin::absolute(Path::new(&args.submission.input));
        let response = remote::submit(&connection, &prepared, origin.as_ref(), dry_run).await?;
        drop(prepared);
        let submitted = format!(
            "submitted {name} as #{}: {}",
            response.id,
            forecast::tasks(&response, "will")
        );
        match folder {
            _ if dry_run => print_dry_run(&response, &estimator),
            None => {
                output::print(submitted)?;
                log_estimate(&response, &estimator);
                Ok(())
            }
            Some(folder) => {
                tracing::info!("{submitted}");
                log_estimate(&response, &estimator);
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

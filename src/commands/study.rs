//! `run` and `submit`.

use std::path::{Path, PathBuf};

use tenfold_common::study::{Prepared, StudyFile, prepare};
use tenfold_common::text::printable;
use tenfold_coordinator::{Config, Coordinator};
use tenfold_proto::v1::SubmitResponse;
use tenfold_worker::{Device, DeviceChoice, Dial};

use crate::args::{Comparing, Reading, Run, Submission, Submit};
use crate::fault::Fault;
use crate::{block_on, client, local, output};

fn study_file(
    Submission { input, .. }: &Submission,
    reading: &Reading,
    comparing: &Comparing,
) -> Result<StudyFile, Fault> {
    if !client::is_study_file(input) {
        let mut file = StudyFile::line_up(reading.dataset(input));
        file.has_metric = comparing.metric.is_some();
        file.protocol.metric = comparing.metric.unwrap_or_default();
        file.protocol.cv.folds = comparing.folds.unwrap_or(file.protocol.cv.folds);
        Ok(file)
    } else if *comparing != Comparing::default() {
        Err(Fault::input("--metric and --folds are for a bare dataset; in a study file, set `metric` and `cv.folds`"))
    } else if *reading == Reading::default() {
        Ok(StudyFile::read(Path::new(input))?)
    } else {
        Err(Fault::input(
            "--text, --label and the like are for a bare dataset; in a study file, set them under [datasets.NAME]",
        ))
    }
}

/// A folder that cannot be written shows now, not after the training.
fn results_folder(submission: &Submission, prepared: &Prepared) -> Result<PathBuf, Fault> {
    let folder = client::results_folder(submission.out.as_deref(), &prepared.study.protocol.name);
    if !submission.dry_run {
        client::begin_file(&folder)
            .map_err(|error| Fault::input(format!("cannot write results to {}: {error}", folder.display())))?;
    }
    Ok(folder)
}

fn forecast(response: &SubmitResponse, verb: &str) -> String {
    let SubmitResponse { reused, to_train, at_most_more, .. } = response;
    let more =
        if *at_most_more > 0 { format!(", and searches may ask for up to {at_most_more} more") } else { String::new() };
    format!("{to_train} tasks {verb} train and {reused} are reused{more}")
}

pub fn run(args: &Run) -> Result<(), Fault> {
    let mut file = study_file(&args.submission, &args.reading, &args.comparing)?;
    let device = match (file.protocol.device, args.training.device.required()) {
        (Some(study), Some(flag)) if study != flag => {
            return Err(Fault::input(format!("the study requires device = \"{study}\", but --device is {flag}")));
        }
        (Some(study), None) => study.to_string().parse().unwrap_or(DeviceChoice::One(Device::Cpu)),
        _ => args.training.device,
    };
    file.protocol.device = device.required();
    let (prepared, dry_run) = (prepare(&file)?, args.submission.dry_run);
    let (folder, training) =
        (results_folder(&args.submission, &prepared)?, crate::args::Training { device, ..args.training });
    block_on(async {
        let config =
            Config { state: args.state.clone(), cluster: None, web: args.web.clone(), policy: args.failures.policy() };
        let coordinator = Coordinator::start(config).await?;
        // Not a log line: its token is this run's alone, but logs are kept.
        coordinator.dashboard().iter().for_each(|link| eprintln!("dashboard: {link}"));
        local::with_own(coordinator, &args.state, (!dry_run).then_some(&training), async |connection| {
            let response = client::patiently(async || client::submit(connection, &prepared, dry_run).await).await?;
            drop(prepared);
            if dry_run {
                return Ok(output::print(forecast(&response, "would"))?);
            }
            tracing::info!("{}", forecast(&response, "will"));
            client::finish(connection, response.id, &folder).await
        })
        .await
    })
}

pub fn submit(args: &Submit) -> Result<(), Fault> {
    let dial = Dial::File { path: args.remote.access.clone(), address: args.remote.coordinator.clone() };
    dial.access()?;
    let (prepared, dry_run) =
        (prepare(&study_file(&args.submission, &args.reading, &args.comparing)?)?, args.submission.dry_run);
    let folder = (args.wait || args.submission.out.is_some())
        .then(|| results_folder(&args.submission, &prepared))
        .transpose()?;
    block_on(async {
        let (connection, name) = (local::connect(&dial)?, printable(&prepared.study.protocol.name));
        let response = client::submit(&connection, &prepared, dry_run).await?;
        drop(prepared);
        let submitted = format!("submitted {name} as #{}: {}", response.id, forecast(&response, "will"));
        match folder {
            _ if dry_run => Ok(output::print(forecast(&response, "would"))?),
            None => Ok(output::print(submitted)?),
            Some(folder) => {
                tracing::info!("{submitted}");
                client::finish(&connection, response.id, &folder).await
            }
        }
    })
}

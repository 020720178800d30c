//! A coordinator and a worker inside this process, and the choice between them and a coordinator
//! elsewhere.

use std::path::Path;

use tenfold_coordinator::credentials::Role;
use tenfold_coordinator::{Config, Coordinator, LOCAL_ACCESS, StartError};
use tenfold_proto::client::Connection;
use tenfold_worker::{AccessSource, Worker};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::{Failures, Place, Training};
use crate::fault::Fault;

/// Cancelled by Ctrl-C or SIGTERM. A second one ends the process at once, and its trainers with it.
pub fn stop_signal() -> Result<CancellationToken, Fault> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            let is_interrupt =
                tokio::select! { _ = interrupts.recv() => true, _ = terminations.recv() => false };
            if token.is_cancelled() && is_interrupt {
                std::process::exit(1);
            }
            token.cancel();
        }
    });
    Ok(stop)
}

/// That of the worker which `run` starts.
pub fn worker_folder(state: &Path) -> std::path::PathBuf {
    state.join("worker")
}

pub fn check_state_folder(state: &Path) -> Result<(), Fault> {
    if state.join("state.db").exists() {
        return Ok(());
    }
    Err(Fault::input(format!(
        "{} is no state folder; name one with --state, or a cluster with --access",
        state.display()
    )))
}

pub fn connect(dial: &AccessSource) -> Result<Connection, Fault> {
    Ok(Connection::new(&dial.access()?)?)
}

/// Does `work` with a coordinator of this process's own, and with a worker too if there is
/// `training`. If the user stops it, its studies are marked as interrupted, and `after_interrupt`
/// runs while the coordinator still answers.
pub async fn with_own(
    mut coordinator: Coordinator,
    state: &Path,
    training: Option<&Training>,
    work: impl AsyncFnOnce(&Connection) -> Result<(), Fault>,
    after_interrupt: impl AsyncFnOnce(&Connection),
) -> Result<(), Fault> {
    let stop = stop_signal()?;
    let finished = CancellationToken::new();
    let connection = Connection::new(&coordinator.access(Role::User))?;
    let mut worker = tokio::task::JoinSet::new();
    if let Some(training) = training {
        let config = training.config(
            AccessSource::Known(coordinator.access(Role::Worker)),
            worker_folder(state),
        );
        worker.spawn(
            Worker::new(tenfold_worker::Config {
                name: Some("this machine".into()),
                ..config
            })
            .await?
            .run(finished.clone()),
        );
    }
    let result = tokio::select! {
        result = work(&connection) => result,
        () = stop.cancelled() => Err(Fault::failed("interrupted; the same command carries on from the tasks that have finished")),
        () = coordinator.died() => Err(Fault::failed("the coordinator has died")),
        Some(ended) = worker.join_next() => Err(Fault::failed(format!("the worker has stopped: {ended:?}"))),
    };
    finished.cancel();
    worker.join_all().await;
    if stop.is_cancelled() && coordinator.interrupt_studies().await.is_ok() {
        after_interrupt(&connection).await;
    }
    coordinator
        .stop(training.is_some() && !stop.is_cancelled())
        .await;
    result
}

/// Does `work` with the coordinator that the flags lead to, which is this process's own if a state
/// folder has none.
pub async fn at(
    place: &Place,
    training: Option<&Training>,
    work: impl AsyncFnOnce(&Connection) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if let Some(path) = place.access_file() {
        return work(&connect(&AccessSource::File {
            path,
            address: place.coordinator.clone(),
        })?)
        .await;
    }
    let state = place.state_folder();
    check_state_folder(&state)?;
    let config = Config {
        state: state.clone(),
        cluster: None,
        web: None,
        policy: Failures::default().policy(),
    };
    let dial = AccessSource::File {
        path: state.join(LOCAL_ACCESS),
        address: None,
    };
    // A coordinator that is starting or stopping holds the folder a moment longer than it can be
    // dialled.
    for _ in 0..100 {
        match Coordinator::start(config.clone()).await {
            Err(StartError::InUse(_)) if state.join(LOCAL_ACCESS).exists() => {
                return work(&connect(&dial)?).await;
            }
            Err(StartError::InUse(_)) => {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await
            }
            started => return with_own(started?, &state, training, work, async |_| ()).await,
        }
    }
    Err(StartError::InUse(state).into())
}

//! `coordinator` and `worker`.

use std::io::IsTerminal;

use axum::Router;
use axum::routing::get;
use tenfold_coordinator::credentials::{Secret, USER_ACCESS, WORKER_ACCESS};
use tenfold_coordinator::scheduler::Policy;
use tenfold_coordinator::{Cluster, Config, Coordinator};
use tenfold_worker::{AccessSource, Worker};

use crate::args::{self, Rotate};
use crate::fault::Fault;
use crate::local::stop_signal;

/// Each worker takes two connections, and the usual soft limit of 1,024 files would admit 500.
#[allow(unsafe_code)]
fn allow_many_files() {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both calls touch only `limit`, which outlives them.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

pub async fn coordinator(args: args::Coordinator) -> Result<(), Fault> {
    allow_many_files();
    let secret = |rotate: &Rotate| match rotate {
        Rotate::User => Secret::User,
        Rotate::Worker => Secret::Worker,
        Rotate::Certificate => Secret::Certificate,
    };
    let stop = stop_signal()?;
    let policy = args.failures.policy();
    let home = args.credentials.clone().unwrap_or(args.state.clone());
    let args::Coordinator {
        listen,
        advertise,
        credentials,
        blobs,
        state,
        ..
    } = args;
    let cluster = Cluster {
        listen,
        advertise,
        credentials,
        rotate: args.rotate.iter().map(secret).collect(),
        blobs,
    };
    let policy = Policy {
        lease: args.lease.unwrap_or(policy.lease),
        ..policy
    };
    let mut coordinator = Coordinator::start(Config {
        state,
        cluster: Some(cluster),
        web: Some(args.web).filter(|web| web != "off"),
        policy,
    })
    .await?;
    let [user, worker] =
        [USER_ACCESS, WORKER_ACCESS].map(|name| home.join(name).display().to_string());
    tracing::info!(
        "listening on {}; users need {user}, and workers {worker}",
        coordinator.address
    );
    // The link holds a token, which must not reach logs that are kept.
    match coordinator.dashboard() {
        Some(link) if std::io::stdout().is_terminal() => {
            crate::output::print(format!("dashboard: {link}")).unwrap_or_default()
        }
        Some(_) => tracing::info!("`tenfold status` prints the dashboard's link"),
        None => {}
    }
    let died = stop.run_until_cancelled(coordinator.died()).await.is_some();
    coordinator.stop(false).await;
    if died {
        Err(Fault::failed("the coordinator has died"))
    } else {
        Ok(())
    }
}

pub async fn worker(args: args::Worker) -> Result<(), Fault> {
    let stop = stop_signal()?;
    let dial = AccessSource::File {
        path: args.remote.access,
        address: args.remote.coordinator,
    };
    let state = args
        .state
        .or_else(|| Some(dirs::cache_dir()?.join("tenfold/worker")))
        .ok_or_else(|| Fault::input("there is no cache folder; name one with --state"))?;
    let config = tenfold_worker::Config {
        name: args.name,
        cache_bytes: (args.cache_gib * f64::from(1 << 30)) as u64,
        allow_commands: args.allow_commands,
        exit_when_idle: args.exit_when_idle,
        ..args.training.config(dial, state)
    };
    let Some(worker) = stop.run_until_cancelled(Worker::new(config)).await else {
        return Ok(());
    };
    let worker = worker?;
    if let Some(address) = args.health {
        let listener = tokio::net::TcpListener::bind(&address).await;
        let listener = listener
            .map_err(|error| Fault::input(format!("cannot listen on {address}: {error}")))?;
        tokio::spawn(
            axum::serve(listener, Router::new().route("/healthz", get("ok\n"))).into_future(),
        );
    }
    Ok(worker.run(stop).await?)
}

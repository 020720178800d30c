//! Tenfold's worker: dials a coordinator, fetches what its tasks need, and supervises the processes
//! that train them.

mod attempt;
mod cache;
mod devices;
mod lending;
mod machine;
mod pool;
mod session;
pub mod trainer;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenfold_proto::access::{Access, AccessError};
use tenfold_proto::client::BadAccess;
pub use tenfold_training::device::Device;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::cache::Cache;
pub use self::cache::empty_cache;
pub use self::devices::DeviceChoice;
use self::session::Session;

/// Where a worker learns how to reach its coordinator.
#[derive(Debug, Clone)]
pub enum AccessSource {
    /// The file is read at each connection, so a rotated secret needs no restart.
    File {
        path: PathBuf,
        address: Option<String>,
    },
    Known(Access),
}

impl AccessSource {
    pub fn access(&self) -> Result<Access, AccessError> {
        match self {
            Self::Known(access) => Ok(access.clone()),
            Self::File { path, address } => Access::read(path).map(|access| Access {
                address: address.clone().unwrap_or(access.address),
                ..access
            }),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Config {
    pub dial: AccessSource,
    pub name: Option<String>,
    pub device: DeviceChoice,
    /// The most tasks at once on each device. Unless set, as many as its cores and memory allow.
    pub jobs: Option<u32>,
    pub cores: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
    pub state: PathBuf,
    pub cache_bytes: u64,
    pub allow_commands: bool,
    pub snapshot_interval: Duration,
    pub exit_when_idle: Option<Duration>,
    /// Whether to try every kernel of a GPU before using it, and not just one model's.
    pub thorough: bool,
}

impl Config {
    pub const CACHE_GIB: u64 = 10;
    pub const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(180);
}

/// The cores that a worker offers, given its `--cores` and `--jobs`.
pub fn offered_cores(cores: Option<u32>, jobs: Option<u32>) -> u32 {
    cores.or(jobs).unwrap_or_else(machine::cores)
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("cannot use the worker's state folder {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("cannot train on {0}: {1}")]
    Device(Device, String),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    BadAccess(#[from] BadAccess),
    #[error("the coordinator refuses this worker: {0}")]
    Refused(String),
}

/// A worker whose devices have been tried.
pub struct Worker {
    sessions: Vec<Session>,
    exit_when_idle: Option<Duration>,
}

impl Worker {
    pub async fn new(config: Config) -> Result<Self, WorkerError> {
        let cache = Arc::new(
            Cache::open(&config.state, config.cache_bytes)
                .map_err(|error| WorkerError::Folder(config.state.clone(), error))?,
        );
        let devices = devices::open(&config).await?;
        let sessions = devices
            .into_iter()
            .map(|(offer, pool)| Session::new(offer, pool, cache.clone(), config.dial.clone()));
        Ok(Self {
            sessions: sessions.collect(),
            exit_when_idle: config.exit_when_idle,
        })
    }

    /// Once `stop` is cancelled it hands in what has finished, gives the rest back, and returns
    /// within seconds.
    pub async fn run(self, stop: CancellationToken) -> Result<(), WorkerError> {
        let stop = stop.child_token();
        let activity = self
            .sessions
            .iter()
            .map(Session::activity)
            .collect::<Vec<_>>();
        let mut sessions: JoinSet<_> = self
            .sessions
            .into_iter()
            .map(|session| session.run(stop.clone()))
            .collect();
        let idle = async {
            let Some(limit) = self.exit_when_idle else {
                return std::future::pending().await;
            };
            while activity.iter().any(|last| last.borrow().elapsed() < limit) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            tracing::info!(
                "leaving, as there has been no work for {} s",
                limit.as_secs()
            );
        };
        let first = tokio::select! {
            Some(first) = sessions.join_next() => first.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
            () = idle => Ok(()),
        };
        stop.cancel();
        sessions
            .join_all()
            .await
            .into_iter()
            .fold(first, Result::and)
    }
}

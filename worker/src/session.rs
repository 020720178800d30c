//! One device's standing conversation with the coordinator. Its attempts go on while the connection
//! is down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tenfold_proto::client::{Backoff, Connection, describe, is_transient};
use tenfold_proto::v1;
use tenfold_proto::work::{Assignment, AttemptId, FromWorker, Offer, ToWorker};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};
use tracing::{info, warn};

use crate::attempt::{Context, Link, Progress};
use crate::cache::Cache;
use crate::pool::Pool;
use crate::{AccessSource, WorkerError};

/// When stopping: for handing in what has finished, and then for the goodbye.
const HAND_IN_PATIENCE: Duration = Duration::from_secs(5);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);
/// A coordinator that starts at the same time has this long to write the access file.
const ACCESS_PATIENCE: Duration = Duration::from_secs(15);

pub struct Session {
    dial: AccessSource,
    context: Arc<Context>,
    link: watch::Sender<Option<Link>>,
    attempts: HashMap<AttemptId, (AbortHandle, Arc<Progress>)>,
    tasks: JoinSet<()>,
    /// When the worker last had an attempt to run.
    active: watch::Sender<Instant>,
    has_joined: bool,
}

enum Break {
    Fatal(WorkerError),
    Passing(String),
}

impl From<Status> for Break {
    fn from(status: Status) -> Self {
        if is_transient(&status) {
            Self::Passing(describe(&status))
        } else {
            Self::Fatal(WorkerError::Refused(describe(&status)))
        }
    }
}

impl Session {
    pub fn new(offer: Offer, pool: Arc<Pool>, cache: Arc<Cache>, dial: AccessSource) -> Self {
        let link = watch::Sender::new(None);
        let context = Arc::new(Context::new(offer, pool, cache, link.subscribe()));
        Self {
            dial,
            context,
            link,
            attempts: HashMap::new(),
            tasks: JoinSet::new(),
            active: watch::Sender::new(Instant::now()),
            has_joined: false,
        }
    }

    pub fn activity(&self) -> watch::Receiver<Instant> {
        self.active.subscribe()
    }

    /// A worker that has never been let in gives up when refused. One that has been keeps trying,
    /// because its secrets or the coordinator may be in the middle of being replaced.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), WorkerError> {
        let mut backoff = Backoff::default();
        let started = Instant::now();
        let mut last_cause = String::new();
        let result = loop {
            let ended = match stop.run_until_cancelled(self.connect()).await {
                None => Ok(()),
                Some(Ok((link, inbound))) => {
                    backoff = Backoff::default();
                    self.converse(link, inbound, &stop).await
                }
                Some(Err(reason)) => Err(reason),
            };
            self.link.send_replace(None);
            self.tidy();
            let cause = match ended {
                Ok(()) => break Ok(()),
                Err(Break::Fatal(WorkerError::Access(error)))
                    if error.is_missing() && started.elapsed() < ACCESS_PATIENCE =>
                {
                    error.to_string()
                }
                Err(Break::Fatal(error)) if !self.has_joined => break Err(error),
                Err(Break::Fatal(error)) => error.to_string(),
                Err(Break::Passing(cause)) => cause,
            };
            if backoff.is_worth_telling() || cause != last_cause {
                warn!("no connection to the coordinator ({cause}); trying again");
            }
            last_cause = cause;
            stop.run_until_cancelled(backoff.wait()).await;
        };
        self.tasks.shutdown().await;
        self.context.pool.close().await;
        result
    }

    /// Blobs get a connection of their own, so that no heartbeat queues behind a checkpoint.
    async fn connect(&mut self) -> Result<(Link, Streaming<v1::ToWorker>), Break> {
        let access = self
            .dial
            .access()
            .map_err(|error| Break::Fatal(error.into()))?;
        let connection = || Connection::new(&access).map_err(|error| Break::Fatal(error.into()));
        self.tidy();
        let offer = self.context.offer.clone();
        let attempts = self.attempts.keys().copied().collect();
        let hello = FromWorker::Hello {
            offer,
            attempts,
            cached: self.context.cache.held(),
        };
        let (sender, messages) = mpsc::channel(64);
        let outbound = futures::stream::iter([hello])
            .chain(ReceiverStream::new(messages))
            .map(v1::FromWorker::from);
        let inbound = connection()?.work().session(outbound).await?.into_inner();
        if std::mem::replace(&mut self.has_joined, true)
            || matches!(self.dial, AccessSource::File { .. })
        {
            info!(
                "{} has joined the coordinator at {}",
                self.context.offer.name, access.address
            );
        }
        Ok((
            Link {
                sender,
                blobs: connection()?,
                broken: CancellationToken::new(),
            },
            inbound,
        ))
    }

    async fn converse(
        &mut self,
        link: Link,
        mut inbound: Streaming<v1::ToWorker>,
        stop: &CancellationToken,
    ) -> Result<(), Break> {
        let _broken_on_return = link.broken.clone().drop_guard();
        self.link.send_replace(Some(link.clone()));
        let mut interval = Duration::from_secs(1);
        let mut next_heartbeat = Instant::now();
        while !stop.is_cancelled() {
            tokio::select! {
                message = receive(&mut inbound) => match message? {
                    ToWorker::Welcome { heartbeat } => interval = heartbeat,
                    ToWorker::Assign(assignment) => self.start(assignment),
                    ToWorker::Abort(attempt) | ToWorker::Ack(attempt) => self.end(|id, _| id == attempt),
                },
                () = tokio::time::sleep_until(next_heartbeat) => {
                    next_heartbeat = Instant::now() + interval;
                    // If the queue is full, the messages in it already show the coordinator that
                    // this worker is alive.
                    let _ = link.sender.try_send(FromWorker::Heartbeat(self.attempts.iter().map(|(&id, (_, progress))| progress.pulse(id)).collect()));
                }
                () = tokio::time::sleep(Duration::from_millis(250)) => {}
                () = stop.cancelled() => {}
            }
            self.tidy();
        }
        self.leave(&link, inbound).await;
        Ok(())
    }

    async fn leave(&mut self, link: &Link, mut inbound: Streaming<v1::ToWorker>) {
        self.end(|_, progress| !progress.is_handing_in());
        let hand_in = async {
            while !self.attempts.is_empty() {
                if let ToWorker::Abort(attempt) | ToWorker::Ack(attempt) =
                    receive(&mut inbound).await?
                {
                    self.end(|id, _| id == attempt);
                }
            }
            Ok::<_, Break>(())
        };
        // Whatever does not get through is queued again when the lease ends.
        let _ = timeout(HAND_IN_PATIENCE, hand_in).await;
        let goodbye = async {
            if link.sender.send(FromWorker::Leaving).await.is_ok() {
                while receive(&mut inbound).await.is_ok() {}
            }
        };
        let _ = timeout(GOODBYE_PATIENCE, goodbye).await;
    }

    fn start(&mut self, assignment: Assignment) {
        let attempt = assignment.attempt;
        let progress = Arc::new(Progress::default());
        self.end(|id, _| id.task == attempt.task);
        self.attempts.insert(
            attempt,
            (
                self.tasks
                    .spawn(self.context.clone().attempt(assignment, progress.clone())),
                progress,
            ),
        );
    }

    /// Dropping an attempt's future stops its trainer and removes its files.
    fn end(&mut self, chosen: impl Fn(AttemptId, &Progress) -> bool) {
        for (_, (handle, _)) in self
            .attempts
            .extract_if(|&id, (_, progress)| chosen(id, progress))
        {
            handle.abort();
        }
    }

    fn tidy(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.attempts.retain(|_, (handle, _)| !handle.is_finished());
        if !self.attempts.is_empty() {
            self.active.send_replace(Instant::now());
        }
        self.context.pool.retire_idle();
    }
}

async fn receive(inbound: &mut Streaming<v1::ToWorker>) -> Result<ToWorker, Break> {
    let message = inbound
        .message()
        .await
        .map_err(|status| Break::Passing(describe(&status)))?;
    message
        .ok_or_else(|| Break::Passing("it closed the stream".into()))?
        .try_into()
        .map_err(|error| Break::Passing(format!("{error}")))
}

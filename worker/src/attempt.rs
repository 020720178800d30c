//! One attempt at a task: fetch, train, hand in. Each step that needs the coordinator waits until
//! it is there.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use futures::future::OptionFuture;
use tenfold_common::hash::Hash;
use tenfold_common::task::{Failure, FailureKind};
use tenfold_common::text::printable;
use tenfold_proto::client::{Backoff, Connection, describe, is_transient};
use tenfold_proto::transfer::DownloadError;
use tenfold_proto::work::{
    Assignment, AttemptId, Delivery, FromWorker, INLINE_BYTES, Offer, Payload, Pulse,
};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tracing::{info, warn};

use crate::cache::Cache;
use crate::pool::Pool;
use crate::trainer::{Done, Event, Request, Trained};

/// The current connection.
#[derive(Clone)]
pub struct Link {
    pub sender: mpsc::Sender<FromWorker>,
    pub blobs: Connection,
    pub broken: CancellationToken,
}

#[derive(Default)]
pub struct Progress {
    steps: AtomicU64,
    epoch: AtomicU32,
    handing_in: AtomicBool,
}

impl Progress {
    fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }

    pub fn pulse(&self, attempt: AttemptId) -> Pulse {
        Pulse {
            attempt,
            steps: self.steps.load(Relaxed),
            epoch: self.epoch.load(Relaxed),
        }
    }

    pub fn is_handing_in(&self) -> bool {
        self.handing_in.load(Relaxed)
    }

    /// An attempt that waits for its turn, or for the coordinator, must not count as hung.
    async fn waiting<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        loop {
            self.step();
            if let Ok(done) = tokio::time::timeout(Duration::from_millis(250), &mut wait).await {
                return done;
            }
        }
    }
}

/// What the attempts of one device share.
pub struct Context {
    pub offer: Offer,
    pub pool: Arc<Pool>,
    pub cache: Arc<Cache>,
    link: watch::Receiver<Option<Link>>,
    slots: Semaphore,
    /// Limits how many finished results may wait on disk for upload while new tasks train.
    backlog: Semaphore,
}

/// The worker's own trouble is no fault of the task.
pub fn give_back(what: &str, error: impl std::fmt::Display) -> Failure {
    Failure::new(
        FailureKind::Preempted,
        format!("the worker cannot {what}: {error}"),
    )
}

impl Context {
    pub fn new(
        offer: Offer,
        pool: Arc<Pool>,
        cache: Arc<Cache>,
        link: watch::Receiver<Option<Link>>,
    ) -> Self {
        let [slots, backlog] = [(); 2].map(|()| Semaphore::new(offer.slots as usize));
        Self {
            offer,
            pool,
            cache,
            link,
            slots,
            backlog,
        }
    }

    async fn link(&self, progress: &Progress) -> Link {
        let mut links = self.link.clone();
        let found = progress
            .waiting(links.wait_for(|link| {
                link.as_ref()
                    .is_some_and(|link| !link.broken.is_cancelled())
            }))
            .await;
        match found.ok().and_then(|link| link.clone()) {
            Some(link) => link,
            // The session has ended, and this attempt is about to be dropped.
            None => std::future::pending().await,
        }
    }

    /// Runs until it has failed, or until the session drops it on the coordinator's
    /// acknowledgement.
    pub async fn attempt(self: Arc<Self>, assignment: Assignment, progress: Arc<Progress>) {
        let Err(failure) = self.try_attempt(&assignment, &progress).await;
        warn!(
            "{}: {}: {}",
            assignment.label,
            failure.kind,
            printable(&failure.message)
        );
        // If this message is lost, the coordinator learns of it from the next hello, which omits
        // this attempt.
        let _ = self
            .link(&progress)
            .await
            .sender
            .send(FromWorker::Failed(assignment.attempt, failure))
            .await;
    }

    async fn try_attempt(
        &self,
        assignment: &Assignment,
        progress: &Arc<Progress>,
    ) -> Result<std::convert::Infallible, Failure> {
        let slot = progress.waiting(self.slots.acquire()).await;
        let scratch = self
            .cache
            .scratch()
            .map_err(|error| give_back("make a scratch folder", error))?;
        let folder = &scratch.path;
        let Assignment {
            attempt,
            work,
            label,
            ..
        } = assignment;
        // What the cache holds is taken first, so that downloading the rest cannot evict it.
        for hash in work.inputs() {
            self.cache.link(hash, folder).await;
        }
        for hash in work.inputs() {
            self.fetch(hash, folder, false, progress).await?;
        }
        // Without its snapshot a task merely starts over.
        let snapshot = match assignment.snapshot {
            Some(hash) => self
                .fetch(hash, folder, true, progress)
                .await
                .ok()
                .map(|()| hash),
            None => None,
        };
        info!(
            "{label}: attempt {} {}",
            attempt.number,
            if snapshot.is_some() {
                "resumes from a snapshot"
            } else {
                "starts"
            }
        );
        let request = Request {
            work: work.clone(),
            folder: folder.into(),
            snapshot,
            wants_checkpoint: assignment.wants_checkpoint,
            gpu: None,
        };
        let done = self.train(*attempt, request, progress).await?;
        progress.handing_in.store(true, Relaxed);
        drop(slot);
        let result = match done {
            Done::Trained(trained) => {
                info!("{label}: trained in {:.1} s", trained.outcome.train_seconds);
                let delivery = self.delivery(*trained, folder);
                let delivery = delivery.map_err(|error| give_back("read a result", error))?;
                FromWorker::Finished(*attempt, Box::new(delivery))
            }
            Done::Encoded(blobs) => {
                info!("{label}: encoded");
                FromWorker::Encoded(*attempt, blobs)
            }
        };
        self.hand_in(*attempt, result, folder, progress).await
    }

    fn delivery(&self, trained: Trained, folder: &Path) -> std::io::Result<Delivery> {
        let Trained {
            mut outcome,
            predictions,
            checkpoint,
        } = trained;
        outcome.hardware.clone_from(&self.offer.hardware);
        let path = folder.join(predictions.to_string());
        let predictions = if path.metadata()?.len() <= INLINE_BYTES as u64 {
            Payload::Inline(std::fs::read(path)?)
        } else {
            Payload::Blob(predictions)
        };
        Ok(Delivery {
            outcome,
            predictions,
            checkpoint,
        })
    }

    async fn fetch(
        &self,
        hash: Hash,
        folder: &Path,
        skip_cache: bool,
        progress: &Progress,
    ) -> Result<(), Failure> {
        let mut backoff = Backoff::default();
        while !self.cache.link(hash, folder).await {
            let link = self.link(progress).await;
            let turn = progress.waiting(self.cache.downloading.lock()).await;
            if self.cache.link(hash, folder).await {
                break;
            }
            match self
                .cache
                .download(&link.blobs, hash, folder, skip_cache, || progress.step())
                .await
            {
                Ok(()) => {}
                Err(DownloadError::Remote(status))
                    if is_transient(&status) || status.code() == Code::Unauthenticated =>
                {
                    drop(turn);
                    backoff.wait().await;
                }
                Err(DownloadError::Remote(status)) => {
                    return Err(Failure::crashed(describe(&status)));
                }
                Err(DownloadError::Local(error)) => {
                    self.cache.evict(0);
                    return Err(give_back("store the task's data", error));
                }
            }
        }
        Ok(())
    }

    /// Snapshots go up while training goes on. One that fails is not worth a second try.
    async fn train(
        &self,
        attempt: AttemptId,
        request: Request,
        progress: &Arc<Progress>,
    ) -> Result<Done, Failure> {
        let folder = request.folder.clone();
        let mut upload = None;
        let mut job = self
            .pool
            .start(request)
            .map_err(|error| give_back("start a trainer", error))?;
        loop {
            let event = tokio::select! {
                event = job.next() => event,
                Some(()) = OptionFuture::from(upload.as_mut()) => {
                    upload = None;
                    continue;
                }
            };
            match event {
                Event::Advanced { epoch } => {
                    progress.step();
                    progress.epoch.store(epoch, Relaxed);
                }
                Event::DiskFull => self.cache.evict(0),
                Event::Snapshot(hash) => {
                    let file = tempfile::TempPath::try_from_path(folder.join(hash.to_string()));
                    let link = self.link.borrow().clone();
                    if let (Some(link), None) = (link, &upload) {
                        let folder = &folder;
                        upload = Some(Box::pin(async move {
                            if put(&link, hash, folder, Arc::default()).await.is_ok() {
                                let _ = link.sender.send(FromWorker::Snapshot(attempt, hash)).await;
                            }
                            drop(file);
                        }));
                    }
                }
                Event::Ended(result) => return result,
            }
        }
    }

    /// Hands the result in on each new connection, until it is acknowledged.
    async fn hand_in(
        &self,
        attempt: AttemptId,
        result: FromWorker,
        folder: &Path,
        progress: &Arc<Progress>,
    ) -> Result<std::convert::Infallible, Failure> {
        let blobs = result.blobs();
        let place = self.backlog.try_acquire();
        let mut backoff = Backoff::default();
        loop {
            let link = self.link(progress).await;
            let sent = async {
                let send = async |message| {
                    link.sender
                        .send(message)
                        .await
                        .map_err(|_| Status::unavailable("the stream has ended"))
                };
                if place.is_ok() && !blobs.is_empty() {
                    send(FromWorker::Released(attempt)).await?;
                }
                for &hash in &blobs {
                    put(&link, hash, folder, progress.clone()).await?;
                }
                send(result.clone()).await
            };
            match sent.await {
                Ok(()) => progress.waiting(link.broken.cancelled()).await,
                Err(status) if matches!(status.code(), Code::InvalidArgument | Code::DataLoss) => {
                    return Err(Failure::crashed(describe(&status)));
                }
                Err(status)
                    if status.code() == Code::ResourceExhausted && backoff.is_worth_telling() =>
                {
                    warn!("a result waits: {}", describe(&status))
                }
                Err(_) => {}
            }
            backoff.wait().await;
        }
    }
}

async fn put(
    link: &Link,
    hash: Hash,
    folder: &Path,
    progress: Arc<Progress>,
) -> Result<(), Status> {
    let file = tokio::fs::File::open(folder.join(hash.to_string()))
        .await
        .map_err(|error| Status::data_loss(error.to_string()))?;
    link.blobs.upload(hash, file, move || progress.step()).await
}

//! A worker's stream.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tenfold_common::blob::Blob;
use tenfold_common::task::Predictions;
use tenfold_proto::v1;
use tenfold_proto::v1::work_server::Work;
use tenfold_proto::work::{FromWorker, Payload};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Service, Shared};
use crate::error::Error;
use crate::scheduler::SessionId;

const HELLO_PATIENCE: Duration = Duration::from_secs(20);
const QUEUED_MESSAGES: usize = 64;
/// Predictions are decoded here to be checked.
const MAX_PREDICTIONS_BYTES: u64 = 2 << 30;

#[tonic::async_trait]
impl Work for Service {
    type SessionStream = Replies<v1::ToWorker>;

    async fn session(
        &self,
        request: Request<Streaming<v1::FromWorker>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let shared = self.0.clone();
        let mut inbound = request.into_inner();
        let place =
            shared.sessions.clone().try_acquire_owned().map_err(|_| {
                Status::resource_exhausted("the coordinator has its limit of workers")
            })?;
        let first = tokio::time::timeout(HELLO_PATIENCE, inbound.message())
            .await
            .map_err(|_| Error::Interrupted)??;
        let hello = FromWorker::try_from(first.unwrap_or_default())?;
        let FromWorker::Hello {
            offer, attempts, ..
        } = &hello
        else {
            return Err(Status::invalid_argument("a session opens with a hello"));
        };
        let session = SessionId(shared.next_number());
        let name = offer.name.clone();
        tracing::debug!(
            "{name} has joined with {} {} slots",
            offer.slots,
            offer.device
        );
        let (outbox, outbound) = mpsc::channel(64 + 8 * offer.slots as usize + 2 * attempts.len());
        shared.driver.connect(session, hello, outbox).await?;
        tokio::spawn(async move {
            match listen(&shared, session, inbound).await {
                Err(status) if !tenfold_proto::client::is_transient(&status) => {
                    tracing::warn!("{name} is disconnected: {}", status.message())
                }
                _ => tracing::debug!("{name} is disconnected"),
            }
            // An error means that the coordinator is stopping.
            let _ = shared.driver.disconnect(session).await;
            drop(place);
        });
        Ok(Response::new(
            ReceiverStream::new(outbound)
                .map(|message| Ok(message.into()))
                .boxed(),
        ))
    }
}

/// Heartbeats pass the messages that wait for storage, so that a slow store costs no worker its lease.
async fn listen(
    shared: &Arc<Shared>,
    session: SessionId,
    mut inbound: Streaming<v1::FromWorker>,
) -> Result<(), Status> {
    let (queue, queued) = mpsc::channel(QUEUED_MESSAGES);
    let receive = async move {
        while let Some(message) = inbound.message().await? {
            match FromWorker::try_from(message)? {
                beat @ FromWorker::Heartbeat(_) => {
                    shared.driver.hear(session, beat, None, None).await?
                }
                message => queue.send(message).await.map_err(|_| Error::Interrupted)?,
            }
        }
        Ok::<_, Status>(())
    };
    // What has arrived is still passed on when the stream breaks.
    let (received, ()) = tokio::try_join!(receive.map(Ok), pass_on(shared, session, queued))?;
    received
}

/// A message that names a blob that is not here ends the session. The worker then uploads it again.
async fn pass_on(
    shared: &Arc<Shared>,
    session: SessionId,
    mut queued: mpsc::Receiver<FromWorker>,
) -> Result<(), Status> {
    while let Some(message) = queued.recv().await {
        let predictions = match &message {
            FromWorker::Hello { .. } => {
                return Err(Status::invalid_argument("a session has one hello"));
            }
            FromWorker::Finished(_, delivery) => Some(&delivery.predictions),
            _ => None,
        };
        let blobs = message.blobs();
        let hold = if blobs.is_empty() {
            None
        } else {
            Some(shared.blobs.hold(blobs).await?)
        };
        let count = |bytes: &[u8]| {
            Predictions::decode(bytes)
                .ok()
                .map(|predictions| predictions.probabilities.len())
        };
        let probabilities = match predictions {
            Some(Payload::Inline(bytes)) => count(bytes),
            Some(Payload::Blob(hash)) => {
                let _turn = shared.checking.acquire().await;
                match shared.blobs.read(*hash, MAX_PREDICTIONS_BYTES).await {
                    Err(Error::BlobTooLarge(_)) => None,
                    bytes => tokio::task::spawn_blocking(move || bytes.map(|bytes| count(&bytes)))
                        .await
                        .unwrap_or(Ok(None))?,
                }
            }
            None => None,
        };
        shared
            .driver
            .hear(session, message, probabilities, hold)
            .await?;
    }
    Ok(())
}

//! Uploads, downloads, and the collection of blobs that nothing needs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use tenfold_common::hash::Hash;
use tenfold_proto::CHUNK_BYTES;
use tenfold_proto::convert::{parse, parse_all};
use tenfold_proto::v1::blobs_server::Blobs;
use tenfold_proto::v1::{BlobRef, Chunk, Empty, Hashes};
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Service, Shared};
use crate::error::Error;

/// Results wait while this many blobs are judged and removed.
const BATCH: usize = 64;

#[tonic::async_trait]
impl Blobs for Service {
    type GetStream = Replies<Chunk>;

    async fn missing(&self, request: Request<Hashes>) -> Result<Response<Hashes>, Status> {
        let missing = self
            .0
            .missing_blobs(parse_all(&request.into_inner().hashes)?)
            .await?;
        Ok(Response::new(Hashes {
            hashes: missing.into_iter().map(String::from).collect(),
        }))
    }

    async fn put(&self, request: Request<Streaming<Chunk>>) -> Result<Response<Empty>, Status> {
        let mut chunks = request.into_inner();
        let shared = self.0.clone();
        let first = chunks.message().await?.unwrap_or_default();
        let hash = parse(&first.hash)?;
        let data = futures::stream::iter([Ok(first)])
            .chain(chunks)
            .map_ok(|chunk| chunk.data)
            .map_err(|_| Error::Interrupted);
        // On a task of its own, so that a cut connection still aborts the upload in the store.
        let stored = tokio::spawn(async move {
            let stored = shared.blobs.put(hash, data).await;
            shared.driver.signals.note_upload(&stored);
            stored
        });
        stored.await.map_err(|_| Error::Interrupted)??;
        Ok(Response::new(Empty {}))
    }

    async fn get(&self, request: Request<BlobRef>) -> Result<Response<Self::GetStream>, Status> {
        let pieces = self
            .0
            .blobs
            .get(parse(&request.into_inner().hash)?)
            .await?
            .map_err(std::io::Error::other);
        // The store yields pieces of any size, so they are cut into chunks of the size that gRPC
        // needs.
        let reader = tokio::io::BufReader::new(tokio_util::io::StreamReader::new(pieces));
        let chunks =
            tokio_util::io::ReaderStream::with_capacity(reader, CHUNK_BYTES).map_ok(|data| Chunk {
                data,
                ..Chunk::default()
            });
        Ok(Response::new(
            chunks
                .map_err(|error| error.downcast::<Error>().unwrap_or_else(Error::from).into())
                .boxed(),
        ))
    }
}

impl Shared {
    /// A damaged blob counts as missing, so that one submission replaces all that are.
    pub(super) async fn missing_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<Hash>, Error> {
        let if_missing = |hash: Hash| async move {
            self.blobs
                .is_sound(hash)
                .await
                .map(|is_sound| (!is_sound).then_some(hash))
        };
        let answers: Vec<Option<Hash>> = futures::stream::iter(hashes)
            .map(if_missing)
            .buffered(16)
            .try_collect()
            .await?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Returns how many blobs and bytes it removed.
    pub async fn collect(&self) -> Result<(u64, u64), Error> {
        let _alone = self.collecting.lock().await;
        self.sweep().await
    }

    /// The caller holds `collecting`.
    pub(super) async fn sweep(&self) -> Result<(u64, u64), Error> {
        let unneeded = async |blobs: Vec<(Hash, u64)>| {
            let judge = move |db: &crate::store::Db| {
                blobs
                    .into_iter()
                    .filter_map(|blob| {
                        db.is_needed(blob.0)
                            .map(|needed| (!needed).then_some(blob))
                            .transpose()
                    })
                    .collect()
            };
            self.driver
                .call(move |_, db, _| {
                    Result::<Vec<_>, rusqlite::Error>::map_err(judge(db), Error::from)
                })
                .await
        };
        let mut suspects = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        for blobs in self.blobs.list().await?.chunks(16 * BATCH) {
            suspects.extend(unneeded(blobs.to_vec()).await?);
        }
        for blobs in suspects.chunks(BATCH) {
            let _no_holds = self.blobs.exclusive().await;
            let garbage = unneeded(blobs.to_vec())
                .await?
                .into_iter()
                .filter(|(hash, _)| !self.blobs.is_recent(*hash));
            for (hash, size) in garbage {
                self.blobs.remove(hash).await?;
                count += 1;
                bytes += size;
            }
        }
        Ok((count, bytes))
    }
}

/// Collects when told of garbage and at least hourly, for at most a tenth of the time.
pub async fn collect_forever(shared: Arc<Shared>) {
    loop {
        let _ = tokio::time::timeout(
            Duration::from_secs(3600),
            shared.driver.signals.garbage.notified(),
        )
        .await;
        let started = Instant::now();
        if let Err(error) = shared.collect().await {
            tracing::warn!("unused blobs were not removed: {error}");
        }
        tokio::time::sleep((9 * started.elapsed()).max(Duration::from_secs(1))).await;
    }
}

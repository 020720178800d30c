//! Blobs by hash, on the local disk or in S3.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::prefix::PrefixStore;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use tenfold_common::hash::{Hash, Hasher};
use tenfold_proto::{CHUNK_BYTES, MAX_BLOB_BYTES};
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, RwLockWriteGuard, Semaphore};
use tokio_util::io::ReaderStream;

use crate::error::Error;

/// How long an upload is kept while nothing refers to it.
const GRACE: Duration = Duration::from_secs(3600);
/// S3 takes no smaller parts.
const PART_BYTES: usize = 5 << 20;
/// With the part size, this bounds the memory that uploads take.
const UPLOADS: usize = 32;
const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);

pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    uploads: Semaphore,
    /// When each blob that nothing refers to yet was last offered.
    recent: Mutex<HashMap<Hash, Instant>>,
    /// Garbage collection takes this lock exclusively.
    gate: Arc<RwLock<()>>,
}

/// Keeps blobs from being collected between the check that they exist and the commit of the rows
/// that name them.
pub struct Hold {
    blobs: Arc<Blobs>,
    hashes: Vec<Hash>,
    _gate: OwnedRwLockReadGuard<()>,
}

impl Hold {
    /// Call this once committed rows refer to the blobs, which ends their grace period.
    pub fn settle(self) {
        for hash in &self.hashes {
            self.blobs.recent().remove(hash);
        }
    }
}

fn key(hash: Hash) -> object_store::path::Path {
    hash.to_string().into()
}

fn failed(hash: Hash) -> impl Fn(object_store::Error) -> Error {
    move |error| match error {
        object_store::Error::NotFound { .. } => Error::MissingBlob(hash),
        error => error.into(),
    }
}

impl Blobs {
    pub fn local(folder: &Path) -> Result<Self, Error> {
        std::fs::create_dir_all(folder)?;
        // What a crash left of uploads is named HASH#N, and no listing shows it.
        let unfinished = folder
            .read_dir()?
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes().contains(&b'#'));
        for entry in unfinished {
            std::fs::remove_file(entry.path())?;
        }
        Ok(Self::new(
            object_store::local::LocalFileSystem::new_with_prefix(folder)?.with_fsync(true),
        ))
    }

    /// `s3://bucket/prefix`, with the endpoint and the credentials in the usual `AWS_*` variables.
    pub fn s3(url: &str) -> Result<Self, Error> {
        let place = url
            .strip_prefix("s3://")
            .ok_or_else(|| Error::BadBlobUrl(url.into()))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let retry = object_store::RetryConfig {
            max_retries: 3,
            ..Default::default()
        };
        // The default limit is on a whole request, and would cut off a large download. Silence is what must end soon.
        let mut builder =
            object_store::aws::AmazonS3Builder::from_env().with_config("timeout".parse()?, "1h");
        let read_timeout = "read_timeout".parse()?;
        if builder.get_config_value(&read_timeout).is_none() {
            builder = builder.with_config(read_timeout, "30s");
        }
        Ok(Self::new(PrefixStore::new(
            builder.with_bucket_name(bucket).with_retry(retry).build()?,
            prefix,
        )))
    }

    pub fn new(store: impl ObjectStore) -> Self {
        Self {
            store: Arc::new(store),
            uploads: Semaphore::new(UPLOADS),
            recent: Mutex::default(),
            gate: Arc::default(),
        }
    }

    fn recent(&self) -> std::sync::MutexGuard<'_, HashMap<Hash, Instant>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the bucket is missing or its credentials are wrong.
    pub async fn check(&self) -> Result<(), Error> {
        Ok(self.store.list(None).next().await.transpose().map(drop)?)
    }

    /// Whether it is there and whole. A damaged one is removed.
    pub async fn is_sound(&self, hash: Hash) -> Result<bool, Error> {
        let read = async { self.get(hash).await?.try_for_each(async |_| Ok(())).await };
        match read.await {
            Err(Error::MissingBlob(_) | Error::DamagedBlob(_)) => Ok(false),
            read => read.map(|()| true),
        }
    }

    /// Fails unless all of them exist.
    pub async fn hold(self: &Arc<Self>, hashes: Vec<Hash>) -> Result<Hold, Error> {
        let gate = self.gate.clone().read_owned().await;
        let check = |hash: Hash| async move {
            self.store
                .head(&key(hash))
                .await
                .map(drop)
                .map_err(failed(hash))
        };
        futures::stream::iter(hashes.clone())
            .map(check)
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
        Ok(Hold {
            blobs: self.clone(),
            hashes,
            _gate: gate,
        })
    }

    /// The blob appears, whole and durable, only if the chunks have this hash.
    pub async fn put(
        &self,
        hash: Hash,
        chunks: impl Stream<Item = Result<Bytes, Error>>,
    ) -> Result<(), Error> {
        let _turn = self.uploads.acquire().await;
        let mut writer = BufWriter::with_capacity(self.store.clone(), key(hash), PART_BYTES)
            .with_max_concurrency(1);
        if let Err(error) = copy(hash, chunks, &mut writer).await {
            // A failure to clean up must not hide the first error.
            let _ = writer.abort().await;
            return Err(error);
        }
        self.recent().insert(hash, Instant::now());
        Ok(writer.shutdown().await?)
    }

    pub async fn add(&self, bytes: Vec<u8>) -> Result<Hash, Error> {
        let hash = Hash::of(&bytes);
        if !self.is_sound(hash).await? {
            self.put(hash, futures::stream::iter([Ok(bytes.into())]))
                .await?;
        }
        Ok(hash)
    }

    /// A blob that turns out to be damaged is removed, so that it is uploaded or trained again.
    pub async fn get(
        &self,
        hash: Hash,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        let chunks = match self
            .store
            .get(&key(hash))
            .await
            .map_err(failed(hash))?
            .payload
        {
            GetResultPayload::Stream(chunks) => chunks.map_err(failed(hash)).boxed(),
            // The library would read it 8 KiB at a time, each on another thread.
            GetResultPayload::File(file, _) => {
                ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES)
                    .err_into()
                    .boxed()
            }
        };
        Ok(futures::stream::try_unfold(
            (chunks, Hasher::default(), self.store.clone()),
            move |(mut chunks, mut hasher, store)| async move {
                match chunks.try_next().await? {
                    Some(chunk) => {
                        hasher.update(&chunk);
                        Ok(Some((chunk, (chunks, hasher, store))))
                    }
                    None if hasher.finish() == hash => Ok(None),
                    None => Err(store
                        .delete(&key(hash))
                        .await
                        .map_or_else(failed(hash), |()| Error::DamagedBlob(hash))),
                }
            },
        ))
    }

    /// The whole of a blob that must be decoded, unless it is larger than `most_bytes`.
    pub async fn read(&self, hash: Hash, max_bytes: u64) -> Result<Vec<u8>, Error> {
        let found = self.store.get(&key(hash)).await.map_err(failed(hash))?;
        if found.meta.size > max_bytes {
            return Err(Error::BlobTooLarge(max_bytes));
        }
        let bytes = found.bytes().await.map_err(failed(hash))?;
        if Hash::of(&bytes) != hash {
            self.remove(hash).await?;
            return Err(Error::DamagedBlob(hash));
        }
        Ok(bytes.into())
    }

    /// Lists every blob with its size.
    pub async fn list(&self) -> Result<Vec<(Hash, u64)>, Error> {
        self.recent().retain(|_, offered| offered.elapsed() < GRACE);
        let named = |found: object_store::ObjectMeta| async move {
            Ok(found
                .location
                .as_ref()
                .parse()
                .ok()
                .map(|hash| (hash, found.size)))
        };
        Ok(self
            .store
            .list(None)
            .try_filter_map(named)
            .try_collect()
            .await?)
    }

    /// Waits for all holds to end, and admits none until it is dropped.
    pub async fn exclusive(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().await
    }

    pub fn is_recent(&self, hash: Hash) -> bool {
        self.recent().contains_key(&hash)
    }

    pub async fn remove(&self, hash: Hash) -> Result<(), Error> {
        match self.store.delete(&key(hash)).await.map_err(failed(hash)) {
            Err(Error::MissingBlob(_)) => Ok(()),
            removed => removed,
        }
    }
}

async fn copy(
    hash: Hash,
    chunks: impl Stream<Item = Result<Bytes, Error>>,
    writer: &mut BufWriter,
) -> Result<(), Error> {
    let mut chunks = std::pin::pin!(chunks);
    let mut hasher = Hasher::default();
    let mut size = 0;
    while let Some(chunk) = tokio::time::timeout(UPLOAD_PATIENCE, chunks.try_next())
        .await
        .map_err(|_| Error::Interrupted)??
    {
        size += chunk.len() as u64;
        if size > MAX_BLOB_BYTES {
            return Err(Error::BlobTooLarge(MAX_BLOB_BYTES));
        }
        hasher.update(&chunk);
        writer.put(chunk).await?;
    }
    if hasher.finish() == hash {
        Ok(())
    } else {
        Err(Error::DamagedBlob(hash))
    }
}

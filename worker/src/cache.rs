//! The worker's state folder: a bounded cache of blobs, and a scratch folder for each attempt.
//!
//! Several workers may share one. An attempt reads its blobs through hard links of its own, so any
//! worker may evict any blob at any time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tenfold_common::hash::Hash;
use tenfold_proto::client::Connection;
use tenfold_proto::transfer::DownloadError;

use crate::pool::locked;

const MAX_ANNOUNCED: usize = 256;

pub struct Cache {
    blobs: PathBuf,
    max_bytes: u64,
    /// Whether blobs that are in use keep it above `max_bytes`.
    is_overfull: Mutex<bool>,
    scratch: TempDir,
    /// Tells other workers that `scratch` is in use.
    _lock: File,
    /// Blobs whose content this process has checked.
    checked: Mutex<HashSet<Hash>>,
    /// One download at a time: attempts that start together mostly want the same blob.
    pub downloading: tokio::sync::Mutex<()>,
}

/// One attempt's folder, which is removed with it.
pub struct Scratch<'a> {
    pub path: PathBuf,
    cache: &'a Cache,
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let is_overfull = *locked(&self.cache.is_overfull);
        if is_overfull {
            self.cache.evict(self.cache.max_bytes);
        }
    }
}

impl Cache {
    pub fn open(folder: &Path, max_bytes: u64) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        let blobs = folder.join("blobs");
        let scratches = folder.join("scratch");
        [&blobs, &scratches].into_iter().try_for_each(|path| {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path)
        })?;
        let opening = File::create(folder.join("lock"))?;
        opening.lock()?;
        for old in scratches.read_dir()?.flatten().map(|entry| entry.path()) {
            // What a killed worker left. Its trainers may still be going down, so this can fail,
            // until the next start.
            if File::open(&old).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(old);
            }
        }
        let scratch = TempDir::new_in(scratches)?;
        let lock = File::open(scratch.path())?;
        lock.lock()?;
        Ok(Self {
            blobs,
            max_bytes,
            is_overfull: Mutex::default(),
            scratch,
            _lock: lock,
            checked: Mutex::default(),
            downloading: Default::default(),
        })
    }

    pub fn scratch(&self) -> io::Result<Scratch<'_>> {
        Ok(Scratch {
            path: TempDir::new_in(self.scratch.path())?.keep(),
            cache: self,
        })
    }

    /// Most recently used first, with their sizes.
    fn list(&self) -> Vec<(Hash, u64)> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((
                metadata
                    .modified()
                    .ok()?
                    .elapsed()
                    .unwrap_or(Duration::ZERO),
                entry.file_name().to_str()?.parse().ok()?,
                metadata.len(),
            ))
        };
        let mut found: Vec<(Duration, Hash, u64)> = self
            .blobs
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(describe)
            .collect();
        found.sort();
        found
            .into_iter()
            .map(|(_, hash, size)| (hash, size))
            .collect()
    }

    pub fn held(&self) -> Vec<Hash> {
        self.list()
            .into_iter()
            .take(MAX_ANNOUNCED)
            .map(|(hash, _)| hash)
            .collect()
    }

    /// Puts the blob into `folder` under its hash, if the cache has it whole.
    pub async fn link(&self, hash: Hash, folder: &Path) -> bool {
        let cached = self.blobs.join(hash.to_string());
        let own = folder.join(hash.to_string());
        if own.exists() {
            return true;
        } else if fs::hard_link(&cached, &own).is_err() {
            return false;
        }
        let is_checked = locked(&self.checked).contains(&hash);
        let path = own.clone();
        if !is_checked
            && !matches!(tokio::task::spawn_blocking(move || hash_of(&path)).await, Ok(Ok(found)) if found == hash)
        {
            let _ = (fs::remove_file(cached), fs::remove_file(own));
            return false;
        }
        locked(&self.checked).insert(hash);
        // A failure here is harmless, because only the order of eviction depends on this.
        let _ = File::open(own).and_then(|file| file.set_modified(SystemTime::now()));
        true
    }

    /// Downloads the blob into `folder`, and into the cache too unless `skip_cache` is set.
    pub async fn download(
        &self,
        from: &Connection,
        hash: Hash,
        folder: &Path,
        skip_cache: bool,
        on_chunk: impl FnMut(),
    ) -> Result<(), DownloadError> {
        let (file, partial) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
        from.download(hash, tokio::fs::File::from_std(file), on_chunk)
            .await?;
        let own = folder.join(hash.to_string());
        partial.persist(&own).map_err(|error| error.error)?;
        // Another worker may have been first, or the disk may have no hard links. The attempt has
        // its copy either way.
        if !skip_cache && fs::hard_link(own, self.blobs.join(hash.to_string())).is_ok() {
            locked(&self.checked).insert(hash);
            self.evict(self.max_bytes);
        }
        Ok(())
    }

    /// A blob that an attempt is using stays. Removing it would free nothing, and the next attempt
    /// would download another copy.
    pub fn evict(&self, max_bytes: u64) {
        let mut is_overfull = locked(&self.is_overfull);
        *is_overfull = false;
        let mut kept_bytes = 0;
        for (hash, size) in self.list() {
            let path = self.blobs.join(hash.to_string());
            if kept_bytes + size <= max_bytes {
                kept_bytes += size;
            } else if path.metadata().is_ok_and(|found| found.nlink() > 1) {
                kept_bytes += size;
                *is_overfull = true;
            } else if fs::remove_file(path).is_ok() {
                locked(&self.checked).remove(&hash);
            }
        }
    }
}

pub fn hash_of(path: &Path) -> io::Result<Hash> {
    Hash::of_reader(File::open(path)?)
}

/// Removes the cached blobs of a state folder, in use or not, and returns their size.
pub fn empty_cache(folder: &Path) -> io::Result<u64> {
    let cache = Cache::open(folder, 0)?;
    let bytes = || cache.list().iter().map(|(_, size)| size).sum::<u64>();
    let before = bytes();
    cache.evict(0);
    Ok(before.saturating_sub(bytes()))
}

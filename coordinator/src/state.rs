//! The state folder: one coordinator at a time, and its database and blobs.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tenfold_common::study::StudyRef;

use crate::StartError;
use crate::error::Error;
use crate::store::Db;
use crate::store::blobs::Blobs;

/// Written by every coordinator while it runs, so that commands given `--state` can dial it.
pub const LOCAL_ACCESS: &str = "local.access";

pub struct StateFolder {
    pub path: PathBuf,
    /// The system drops the lock when the process ends, however it ends.
    _lock: File,
}

impl StateFolder {
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let failed = |error| StartError::Folder(path.into(), error);
        if !path.exists() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path)
                .map_err(failed)?;
            std::fs::write(path.join(".gitignore"), "*\n").map_err(failed)?;
        }
        let lock = File::create(path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.into(),
                _lock: lock,
            }),
            Err(TryLockError::WouldBlock) => Err(StartError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("state.db")
    }

    /// A database is created only where nothing has been stored. An empty one would disown every
    /// blob, and the collector would then delete them all.
    pub fn open_database(&self) -> Result<Db, StartError> {
        let path = self.database();
        let failed = |error| StartError::Folder(self.path.clone(), error);
        let unopened = |error| StartError::Database(path.clone(), error);
        // This file tells a database whose creation was cut short from one that has lost its
        // content.
        let creating = self.path.join("state.db.creating");
        let has_blobs = self
            .path
            .join("blobs")
            .read_dir()
            .is_ok_and(|mut blobs| blobs.next().is_some());
        if !has_blobs && (!path.exists() || creating.exists()) {
            File::create(&creating).map_err(failed)?;
        } else if !Db::has_tables(&path).map_err(unopened)? {
            return Err(StartError::LostDatabase(path));
        }
        let db = Db::open(&path).map_err(unopened)?;
        if creating.exists() {
            std::fs::remove_file(creating).map_err(failed)?;
        }
        Ok(db)
    }

    /// The database remembers where its blobs are. In S3 they get a prefix of their own, because a
    /// coordinator collects every blob that it does not know.
    pub fn blobs(&self, db: &Db, wanted: Option<&str>) -> Result<Blobs, StartError> {
        const KEY: &str = "blobs";
        const LOCAL: &str = "the state folder";
        let wanted = wanted.map(|url| url.trim_end_matches('/'));
        let stored = db.setting(KEY).map_err(Error::from)?;
        let has_studies = !db
            .find_studies(&StudyRef::Latest)
            .map_err(Error::from)?
            .is_empty();
        let place = match (stored.clone(), wanted) {
            (Some(place), None) => place,
            (Some(place), Some(wanted))
                if place.rsplit_once('/').is_some_and(|(url, _)| url == wanted) =>
            {
                place
            }
            (Some(stored), Some(wanted)) if has_studies => {
                return Err(StartError::BlobsElsewhere {
                    stored,
                    wanted: wanted.into(),
                });
            }
            (_, Some(wanted)) => format!("{wanted}/{}", hex::encode(rand::random::<[u8; 8]>())),
            (None, None) => LOCAL.into(),
        };
        let blobs = if place == LOCAL {
            Blobs::local(&self.path.join("blobs"))?
        } else {
            Blobs::s3(&place)?
        };
        if stored.as_ref() != Some(&place) {
            db.set(KEY, &place).map_err(Error::from)?;
        }
        Ok(blobs)
    }
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        // The file may not exist, so an error is ignored.
        let _ = std::fs::remove_file(self.path.join(LOCAL_ACCESS));
    }
}

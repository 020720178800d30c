//! A copy of a state folder, whether or not a coordinator is running on it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tenfold_common::hash::Hash;

use crate::credentials::{CERTIFICATE, KEY, USER_ACCESS, WORKER_ACCESS};
use crate::store::{Db, OpenError};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Files(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Open(#[from] OpenError),
}

/// Returns the blobs that the state folder itself has lost. The copy appears whole or not at all, and only its
/// owner may read it. Blobs in S3 stay there.
pub fn back_up(state: &Path, target: &Path) -> Result<BTreeSet<Hash>, BackupError> {
    let target = std::path::absolute(target)?;
    let parent = target.parent().unwrap_or(&target);
    fs::create_dir_all(parent)?;
    let copy = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    let database = copy.path().join("state.db");
    let mut lost = BTreeSet::new();
    // The coordinator may collect a blob before it is copied. A newer database then no longer needs it.
    loop {
        Db::copy(&state.join("state.db"), &database)?;
        File::open(&database)?.sync_all()?;
        let missing = copy_blobs(&state.join("blobs"), &copy.path().join("blobs"), &database)?;
        if missing == lost {
            break;
        }
        lost = missing;
        fs::remove_file(&database)?;
    }
    for name in [CERTIFICATE, KEY, USER_ACCESS, WORKER_ACCESS, ".gitignore"] {
        copy_if_there(&state.join(name), &copy.path().join(name))?;
    }
    fs::rename(copy.path(), &target)?;
    File::open(parent)?.sync_all()?;
    Ok(lost)
}

/// Returns those that the database needs and that are missing.
fn copy_blobs(from: &Path, to: &Path, database: &Path) -> Result<BTreeSet<Hash>, BackupError> {
    let mut missing = BTreeSet::new();
    if !from.exists() {
        return Ok(missing);
    }
    fs::create_dir_all(to)?;
    // Opening a database upgrades it, and the backup must still open in the release that wrote it.
    let scratch = tempfile::tempdir_in(to)?;
    fs::copy(database, scratch.path().join("db"))?;
    for hash in Db::open(&scratch.path().join("db"))?
        .blob_kinds()?
        .into_keys()
    {
        let name = hash.to_string();
        if !to.join(&name).exists() && !copy_if_there(&from.join(&name), &to.join(&name))? {
            missing.insert(hash);
        }
    }
    Ok(missing)
}

fn copy_if_there(from: &Path, to: &Path) -> io::Result<bool> {
    match fs::copy(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        copied => copied
            .and_then(|_| File::open(to)?.sync_all())
            .map(|()| true),
    }
}

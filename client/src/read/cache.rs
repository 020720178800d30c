//! The data folder, which keeps the files that were downloaded.

use std::path::{Path, PathBuf};

use super::Cause;
use super::limits::MAX_BYTES;
use crate::download::{Checksum, Download, DownloadError, agent};

/// `$TENFOLD_DATA`, or else a folder in the user's cache.
pub fn data_folder() -> PathBuf {
    let chosen = std::env::var_os("TENFOLD_DATA").filter(|folder| !folder.is_empty());
    chosen.map_or_else(
        || dirs::cache_dir().unwrap_or_default().join("tenfold"),
        PathBuf::from,
    )
}

pub fn fetch(url: &str, checksum: Checksum, path: &Path) -> Result<(), Cause> {
    let agent = agent();
    let download = Download {
        name: url,
        request: &|| agent.get(url),
        checksum: Some(checksum),
        max_bytes: MAX_BYTES,
    };
    download.save(path).map_err(|error| match error {
        DownloadError::Checksum { .. } => error.into(),
        _ => Cause::Download {
            url: url.into(),
            path: path.display().to_string(),
            cause: error.to_string(),
        },
    })
}

/// The file behind a user's URL. It is kept under its checksum, so another URL for it downloads
/// nothing.
pub fn cached(url: &str, sha256: Option<&str>) -> Result<PathBuf, Cause> {
    let sha256 = sha256
        .filter(|hex| hex.len() == 64 && hex::decode(hex).is_ok())
        .ok_or(Cause::NoChecksum)?;
    let path = data_folder()
        .join("downloads")
        .join(sha256.to_ascii_lowercase());
    if !path.exists() {
        fetch(url, Checksum::Sha256(sha256), &path)?;
    }
    Ok(path)
}

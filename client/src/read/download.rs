//! Fetches a file once, checks it, and keeps it in the data folder.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::Digest;

use super::Cause;
use super::limits::MAX_BYTES;

#[derive(Debug, Clone, Copy)]
pub enum Checksum<'a> {
    Sha256(&'a str),
    /// MD5 is used only where a file's authors publish no better checksum.
    Md5(&'a str),
}

impl Checksum<'_> {
    pub fn verify(self, path: &Path) -> Result<(), Cause> {
        let (expected, found) = match self {
            Self::Sha256(expected) => (expected, digest::<sha2::Sha256>(path)?),
            Self::Md5(expected) => (expected, digest::<md5::Md5>(path)?),
        };
        if found.eq_ignore_ascii_case(expected) {
            Ok(())
        } else {
            Err(Cause::Checksum {
                expected: expected.into(),
                found,
            })
        }
    }
}

fn digest<D: Digest>(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut digest = D::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finalize())),
            length => digest.update(&buffer[..length]),
        }
    }
}

/// `$TENFOLD_DATA`, or else a folder in the user's cache.
pub fn data_folder() -> PathBuf {
    let chosen = std::env::var_os("TENFOLD_DATA").filter(|folder| !folder.is_empty());
    chosen.map_or_else(
        || dirs::cache_dir().unwrap_or_default().join("tenfold"),
        PathBuf::from,
    )
}

/// Leaves at `path` the whole, checked file or nothing.
pub fn fetch(url: &str, checksum: Checksum, path: &Path) -> Result<(), Cause> {
    let failed = |cause: String| Cause::Download {
        url: url.into(),
        path: path.display().to_string(),
        cause,
    };
    tracing::info!("downloading {url}");
    let folder = path.parent().unwrap_or(Path::new("."));
    let partial = fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
    let mut partial = partial.map_err(|error| failed(error.to_string()))?;
    let patience = Some(Duration::from_secs(30));
    let request = ureq::get(url)
        .config()
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .build();
    let mut response = request.call().map_err(|error| failed(error.to_string()))?;
    let mut body = response.body_mut().with_config().limit(MAX_BYTES).reader();
    io::copy(&mut body, &mut partial)
        .and_then(|_| partial.flush())
        .map_err(|error| failed(error.to_string()))?;
    checksum.verify(partial.path())?;
    partial.as_file().sync_all()?;
    partial.persist(path).map_err(|error| error.error)?;
    Ok(())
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

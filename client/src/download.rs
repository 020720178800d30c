//! Downloads one file: it shows progress, resumes what was cut, and gives up on a server that stalls.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::Digest;
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const SILENCE_PATIENCE: Duration = Duration::from_secs(30);
const BYTES_WORTH_A_BAR: u64 = 5_000_000;

#[derive(Debug, Clone, Copy)]
pub enum Checksum<'a> {
    Sha256(&'a str),
    /// MD5 is used only where a file's authors publish no better checksum.
    Md5(&'a str),
}

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("{0}")]
    Transfer(String),
    #[error("its checksum is {found}, not the expected {expected}")]
    Checksum { expected: String, found: String },
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Checksum<'_> {
    pub fn verify(self, path: &Path) -> Result<(), DownloadError> {
        let (expected, found) = match self {
            Self::Sha256(expected) => (expected, digest::<sha2::Sha256>(path)?),
            Self::Md5(expected) => (expected, digest::<md5::Md5>(path)?),
        };
        if found.eq_ignore_ascii_case(expected) {
            Ok(())
        } else {
            Err(DownloadError::Checksum {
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

/// It trusts the system's certificates.
pub fn agent() -> Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("tenfold/", env!("CARGO_PKG_VERSION")))
        // A file's size and its ranges must be those of its own bytes.
        .accept_encoding("identity")
        .http_status_as_error(false)
        .timeout_resolve(Some(ANSWER_PATIENCE))
        .timeout_connect(Some(ANSWER_PATIENCE))
        .timeout_recv_response(Some(2 * ANSWER_PATIENCE))
        .timeout_per_read(Some(SILENCE_PATIENCE));
    config.build().into()
}

/// Opens a file to append to, and makes its folder.
pub fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().create(true).append(true).open(path)
}

pub struct Download<'a> {
    /// For the log.
    pub name: &'a str,
    pub request: &'a dyn Fn() -> RequestBuilder<WithoutBody>,
    pub checksum: Option<Checksum<'a>>,
    pub max_bytes: u64,
}

impl Download<'_> {
    /// Leaves at `path` the whole, checked file or nothing. What has arrived stays beside it, to be resumed.
    pub fn save(&self, path: &Path) -> Result<(), DownloadError> {
        let partial_path = path.with_added_extension("incomplete");
        let mut partial = create(&partial_path)?;
        partial.lock()?;
        if path.exists() {
            // Another process has just fetched it.
            let _ = fs::remove_file(partial_path);
            return Ok(());
        }
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        let mut most = 0;
        while let Err(error) = self.resume(&mut partial, &bar) {
            let arrived = partial.metadata()?.len();
            if arrived == 0 {
                fs::remove_file(&partial_path)?;
            }
            if arrived <= most {
                return Err(error);
            }
            most = arrived;
        }
        if let Some(Err(error)) = self.checksum.map(|checksum| checksum.verify(&partial_path)) {
            fs::remove_file(partial_path)?;
            return Err(error);
        }
        partial.sync_all()?;
        Ok(fs::rename(partial_path, path)?)
    }

    fn resume(&self, partial: &mut File, bar: &ProgressBar) -> Result<(), DownloadError> {
        let mut start = partial.seek(io::SeekFrom::End(0))?;
        let mut request = (self.request)();
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let mut response = request
            .call()
            .map_err(|error| DownloadError::Transfer(error.to_string()))?;
        let mut length = response.body_mut().content_length();
        match response.status() {
            StatusCode::PARTIAL_CONTENT => length = length.map(|rest| start + rest),
            StatusCode::OK => start = 0,
            // Nothing is left to fetch.
            StatusCode::RANGE_NOT_SATISFIABLE if start > 0 => return Ok(()),
            other => return Err(DownloadError::Transfer(other.to_string())),
        }
        if length.is_some_and(|bytes| bytes > self.max_bytes) {
            return Err(DownloadError::Transfer(format!(
                "it is larger than the limit of {} GiB",
                self.max_bytes >> 30
            )));
        }
        if let Some(bytes) =
            length.filter(|&bytes| bytes > BYTES_WORTH_A_BAR && bar.length().is_none())
        {
            tracing::info!("downloading {} ({} MB)", self.name, bytes / 1_000_000);
            let template = "{bar:30} {decimal_bytes}/{decimal_total_bytes}  {decimal_bytes_per_sec}  {eta} left";
            bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
            bar.set_length(bytes);
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        partial.set_len(start)?;
        bar.set_position(start);
        let body = response
            .body_mut()
            .with_config()
            .limit(self.max_bytes.saturating_sub(start))
            .reader();
        match io::copy(&mut bar.wrap_read(body), partial) {
            Ok(_) => Ok(()),
            Err(error) => Err(DownloadError::Transfer(format!(
                "it was cut off at {} bytes ({error})",
                bar.position()
            ))),
        }
    }
}

//! Files of a model or a dataset on the Hugging Face hub, fetched into the cache that its own libraries use.

pub mod datasets;

use std::fs;
use std::io;
use std::path::PathBuf;

use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body, RequestBuilder};

use crate::download::{Checksum, Download, DownloadError, agent, create};
use crate::home::expand_home;

const MAX_REDIRECTS: usize = 5;

/// Each message follows the name of the model or dataset.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{0} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set")]
    Offline(String),
    #[error("it is not in the Hugging Face cache, and {0} cannot be reached ({1})")]
    Unreachable(String, String),
    #[error(
        "it is no folder, and {0} has no such model or dataset for you ({1}); check the name, and for a private one set HF_TOKEN"
    )]
    Unknown(String, StatusCode),
    #[error("it is gated: accept its terms on its page at {0}, and set HF_TOKEN")]
    Gated(String),
    #[error("it has no revision \"{0}\"")]
    NoRevision(String),
    #[error("the download of its {0} failed: {1}")]
    Download(String, String),
    #[error("it cannot be stored in the Hugging Face cache, {0}: {1}")]
    Cache(PathBuf, io::Error),
}

/// Where models come from and where they are kept.
pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub is_offline: bool,
}

/// One commit of a model.
pub struct Snapshot<'a> {
    hub: &'a Hub,
    agent: Agent,
    name: &'a str,
    url: String,
    /// Its folder in the cache.
    root: PathBuf,
    pub commit: String,
    /// Whether only the cache is used.
    pub is_offline: bool,
}

/// What the hub says of a file.
struct Remote {
    url: String,
    commit: Option<String>,
    /// A hash of its content.
    etag: Option<String>,
}

fn is_hex(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether each part between slashes is safe in a URL and in a path.
pub fn is_plain_name(name: &str) -> bool {
    name.split('/').all(|part| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_allowed)
    })
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Hub {
    pub fn from_environment() -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name: &str| variable(name).map(|value| expand_home(&value));
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| expand_home("~/.cache"));
        let home = path("HF_HOME").unwrap_or(user_cache.join("huggingface"));
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = variable("HF_TOKEN").or_else(saved_token);
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: path("HF_HUB_CACHE").unwrap_or(home.join("hub")),
            token: token
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty()),
            is_offline: variable("HF_HUB_OFFLINE").is_some_and(is_true),
        }
    }

    /// The commit that `revision` names now or, if the hub does not answer, named when it last did.
    /// The name must be [plain](is_plain_name).
    pub fn snapshot<'a>(&'a self, name: &'a str, revision: &str) -> Result<Snapshot<'a>, HubError> {
        if !is_plain_name(revision) {
            return Err(HubError::NoRevision(revision.into()));
        }

        let mut snapshot = Snapshot {
            hub: self,
            agent: agent(),
            name,
            url: format!("{}/{name}", self.endpoint),
            root: self
                .cache
                .join(format!("models--{}", name.replace('/', "--"))),
            commit: revision.to_owned(),
            is_offline: self.is_offline,
        };
        if is_hex(revision, &[40]) && snapshot.folder().is_dir() {
            return Ok(snapshot);
        }
        let reference = snapshot.root.join("refs").join(revision);
        match snapshot.find_commit() {
            Ok(commit) => {
                if commit != revision {
                    // A cache that is only read still serves.
                    let _ = create(&reference).and_then(|_| fs::write(&reference, &commit));
                }
                snapshot.commit = commit;
            }
            Err(error) => {
                let cached = fs::read_to_string(reference).unwrap_or_default();
                snapshot.commit = cached.trim().to_owned();
                snapshot.is_offline = true;
                if !is_hex(&snapshot.commit, &[40]) || !snapshot.folder().is_dir() {
                    return Err(error);
                }
            }
        }
        Ok(snapshot)
    }

    fn authorised<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        // Redirects to other hosts do not get the token.

        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// False if only the file is missing.
    fn is_found(&self, response: &Response<Body>, revision: &str) -> Result<bool, HubError> {
        let status = response.status();
        match (status.as_u16(), header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => Err(HubError::Gated(self.shown())),
            (_, Some("RevisionNotFound")) => Err(HubError::NoRevision(revision.into())),
            (401 | 403, _) | (_, Some("RepoNotFound")) => {
                Err(HubError::Unknown(self.shown(), status))
            }
            (404, _) => Ok(false),
            (400.., _) => Err(HubError::Unreachable(self.shown(), status.to_string())),
            _ => Ok(true),
        }
    }

    /// The endpoint without any password in it.
    fn shown(&self) -> String {
        self.endpoint
            .rsplit('@')
            .next()
            .unwrap_or_default()
            .to_owned()
    }
}

impl Snapshot<'_> {
    pub fn folder(&self) -> PathBuf {
        self.root.join("snapshots").join(&self.commit)
    }

    fn find_commit(&self) -> Result<String, HubError> {
        if self.is_offline {
            return Err(HubError::Offline(match self.commit.as_str() {
                "main" => "it".into(),
                revision => format!("its revision \"{revision}\""),
            }));
        }
        let unknown = || HubError::Unknown(self.hub.shown(), StatusCode::NOT_FOUND);
        let commit = self.describe("config.json")?.ok_or_else(unknown)?.commit;
        commit.ok_or_else(|| {
            HubError::Unreachable(self.hub.shown(), "its answer names no commit".into())
        })
    }

    /// `None` if the model has no such file.
    fn describe(&self, file: &str) -> Result<Option<Remote>, HubError> {
        let unreachable = |cause: String| HubError::Unreachable(self.hub.shown(), cause);
        let revision = self.commit.replace('/', "%2F");
        let mut url = format!("{}/resolve/{revision}/{file}", self.url);
        for _ in 0..MAX_REDIRECTS {
            let request = self.agent.head(&url).config().max_redirects(0).build();
            let response = self
                .hub
                .authorised(request)
                .call()
                .map_err(|error| unreachable(error.to_string()))?;
            let status = response.status();
            let header = |name| header(&response, name);
            // The hub redirects within itself for a model that was renamed, and for small files.
            if let Some(path) =
                header("location").filter(|path| status.is_redirection() && path.starts_with('/'))
            {
                let path_start = url
                    .match_indices('/')
                    .nth(2)
                    .map_or(url.len(), |(at, _)| at);
                url.replace_range(path_start.., path);
                continue;
            }
            if !self.hub.is_found(&response, &self.commit)? {
                return Ok(None);
            }
            let etag = header("x-linked-etag").or(header("etag"));
            let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));

            return Ok(Some(Remote {
                commit: header("x-repo-commit")
                    .filter(|commit| is_hex(commit, &[40]))
                    .map(str::to_owned),
                etag: etag
                    .filter(|etag| is_hex(etag, &[40, 64]))
                    .map(str::to_owned),

                url,
            }));
        }
        Err(unreachable("it redirects without end".into()))
    }

    /// Brings a file into [`Self::folder`], and returns whether the model has it.
    pub fn fetch(&self, file: &str, is_optional: bool) -> Result<bool, HubError> {
        let path = self.folder().join(file);
        let absence = self.root.join(".no_exist").join(&self.commit).join(file);
        if path.exists() || absence.exists() {
            return Ok(path.exists());
        } else if self.is_offline {
            return Err(match self.hub.is_offline {
                true => HubError::Offline(format!("its {file}")),
                false => HubError::Unreachable(self.hub.shown(), format!("for {file}")),
            });
        }
        let Some(remote) = self.describe(file)? else {
            // A file that must be there is asked for again, in case a mirror has erred.
            if is_optional {
                let _ = create(&absence);
            }
            return Ok(false);
        };
        let blob_name =
            remote
                .etag
                .clone()
                .unwrap_or(format!("{}-{}", self.commit, file.replace('/', "-")));
        let blob = self.root.join("blobs").join(&blob_name);
        let unwritable = |error| HubError::Cache(self.hub.cache.clone(), error);
        let locks = self
            .hub
            .cache
            .join(".locks")
            .join(self.root.file_name().unwrap_or_default());
        let lock = create(&locks.join(format!("{blob_name}.lock"))).map_err(unwritable)?;
        lock.lock().map_err(unwritable)?;
        if !blob.exists() {
            self.download(file, &remote, &blob)?;
        }
        if !path.exists() {
            let target = format!(
                "{}blobs/{blob_name}",
                "../".repeat(1 + file.split('/').count())
            );
            // It may be a link to a blob that has been deleted.
            let _ = fs::remove_file(&path);
            let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
            folder
                .and_then(|()| std::os::unix::fs::symlink(target, &path))
                .map_err(unwritable)?;
        }
        Ok(true)
    }

    fn download(
        &self,
        file: &str,
        remote: &Remote,
        blob: &std::path::Path,
    ) -> Result<(), HubError> {
        let download = Download {
            name: &format!("{file} of {}", self.name),
            request: &|| self.hub.authorised(self.agent.get(&remote.url)),
            checksum: remote
                .etag
                .as_deref()
                .filter(|etag| etag.len() == 64)
                .map(Checksum::Sha256),
            max_bytes: tenfold_proto::MAX_BLOB_BYTES,
        };
        download.save(blob).map_err(|error| match error {
            DownloadError::Disk(error) => HubError::Cache(self.hub.cache.clone(), error),
            DownloadError::Checksum { .. } => HubError::Download(
                file.into(),
                format!("it arrived cut off or damaged: {error}"),
            ),
            DownloadError::Transfer(cause) => HubError::Download(file.into(), cause),
        })
    }
}

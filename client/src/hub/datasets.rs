//! A dataset on the hub, through its Parquet files: its own, or else those that the hub converts it to.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use tenfold_common::text::list;

use super::{Hub, HubError, Snapshot, is_hex, is_plain_name};
use crate::download::{agent, create};

const CONVERTED: &str = "refs/convert/parquet";

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error("write it as hf://OWNER/NAME, optionally with @REVISION and then /FOLDER")]
    BadName,
    #[error(
        "it has no Parquet files, and the hub has converted it to none; download its files, and name those"
    )]
    NoParquet,
    #[error("it holds {0}; choose one with `inside` (on the command line, --inside)")]
    SeveralParts(String),
    #[error("it holds nothing named \"{wanted}\"; it holds {found}")]
    NoSuchPart { wanted: String, found: String },
    #[error("its Parquet files are larger than the limit of {} GiB", .0 >> 30)]
    TooLarge(u64),
    #[error("the hub has converted only a part of it; download its files, and name those")]
    Partial,
}

/// What follows `hf://`.
struct Address<'a> {
    name: String,
    revision: Option<String>,
    /// A folder or a file. It may be empty.
    path: &'a str,
}

impl<'a> Address<'a> {
    fn parse(written: &'a str) -> Option<Self> {
        let written = written
            .strip_prefix("datasets/")
            .unwrap_or(written)
            .trim_end_matches('/');
        let (owner, rest) = written.split_once('/')?;
        let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (name, revision) = match name.split_once('@') {
            Some((name, "~parquet")) => (name, Some(CONVERTED.to_owned())),
            Some((name, revision)) => (name, Some(revision.replace("%2F", "/"))),
            None => (name, None),
        };
        let name = format!("{owner}/{name}");
        (is_plain_name(&name) && revision.as_deref().is_none_or(is_plain_name)).then_some(Self {
            name,
            revision,
            path,
        })
    }
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    rfilename: String,
    size: Option<u64>,
}

/// `data/train` for `data/train-00000-of-00002.parquet`, and for `data/train/0000.parquet`.
fn part_of(file: &str) -> Option<&str> {
    let stem = file
        .strip_suffix(".parquet")
        .filter(|_| is_plain_name(file))?;
    let numbered = stem.rsplit_once("-of-").map_or(stem, |(start, _)| start);
    let split = numbered.rsplit_once(['-', '/']).filter(|(_, number)| {
        number.len() >= 4 && number.bytes().all(|digit| digit.is_ascii_digit())
    });
    Some(split.map_or(stem, |(part, _)| part))
}

impl Hub {
    /// Downloads the shards of one split, unless they are in the cache, and returns their paths.
    pub fn dataset(
        &self,
        written: &str,
        inside: Option<&str>,
        max_bytes: u64,
    ) -> Result<Vec<PathBuf>, DatasetError> {
        let Address {
            name,
            revision,
            path,
        } = Address::parse(written).ok_or(DatasetError::BadName)?;
        let mut snapshot = Snapshot {
            hub: self,
            agent: agent(),
            name: &name,
            url: format!("{}/datasets/{name}", self.endpoint),
            root: self
                .cache
                .join(format!("datasets--{}", name.replace('/', "--"))),
            commit: String::new(),
            is_offline: self.is_offline,
        };
        let mut files = snapshot.parquet_files(revision.as_deref().unwrap_or("main"))?;
        if files.is_empty() && revision.is_none() {
            files = match snapshot.parquet_files(CONVERTED) {
                Err(HubError::NoRevision(_) | HubError::Unknown(..)) => Vec::new(),
                converted => converted?,
            };
        }
        let shards = one_part(&files, path, inside)?;
        if shards
            .iter()
            .filter_map(|shard| shard.size)
            .fold(0, u64::saturating_add)
            > max_bytes
        {
            return Err(DatasetError::TooLarge(max_bytes));
        }
        let mut paths = Vec::new();
        for File { rfilename, .. } in shards {
            if !snapshot.fetch(rfilename, false)? {
                return Err(HubError::Download(
                    rfilename.clone(),
                    "the hub lists it, but does not have it".into(),
                )
                .into());
            }
            paths.push(snapshot.folder().join(rfilename));
        }
        Ok(paths)
    }
}

fn one_part<'a>(
    files: &'a [File],
    path: &str,
    inside: Option<&str>,
) -> Result<Vec<&'a File>, DatasetError> {
    let mut parts: BTreeMap<&str, Vec<&File>> = BTreeMap::new();
    for file in files {
        parts
            .entry(part_of(&file.rfilename).unwrap_or_default())
            .or_default()
            .push(file);
    }
    if parts.is_empty() {
        return Err(DatasetError::NoParquet);
    }
    let found = list(parts.keys());
    let wanted = [path, inside.unwrap_or_default().trim_matches('/')];
    parts.retain(|part, shards| {
        shards.retain(|shard| {
            let holds = |wanted: &&str| {
                wanted.is_empty()
                    || shard.rfilename == *wanted
                    || format!("/{part}/").contains(&format!("/{wanted}/"))
            };
            wanted.iter().all(holds)
        });
        !shards.is_empty()
    });
    if parts.len() > 1 {
        return Err(DatasetError::SeveralParts(list(parts.keys())));
    }
    match parts.pop_first() {
        None => Err(DatasetError::NoSuchPart {
            wanted: wanted.join("/").trim_matches('/').into(),
            found,
        }),
        Some((part, _)) if part.contains("/partial-") => Err(DatasetError::Partial),
        Some((_, mut shards)) => {
            shards.sort_by_key(|shard| &shard.rfilename);
            Ok(shards)
        }
    }
}

impl Snapshot<'_> {
    /// Settles the commit. If the hub does not answer, this is what it said when it last did.
    fn parquet_files(&mut self, revision: &str) -> Result<Vec<File>, HubError> {
        let revision_in_url = revision.replace('/', "%2F");
        let kept = self
            .hub
            .cache
            .join(".tenfold")
            .join(self.name)
            .join(&revision_in_url);
        let answer = match self.ask_for_listing(revision, &revision_in_url) {
            Ok(answer) => {
                // A cache that is only read still serves.
                let _ = create(&kept).and_then(|_| fs::write(&kept, &answer));
                answer
            }
            Err(error @ (HubError::Offline(_) | HubError::Unreachable(..))) => {
                self.is_offline = true;
                fs::read(kept).map_err(|_| error)?
            }
            Err(error) => return Err(error),
        };
        let listing = serde_json::from_slice::<Listing>(&answer)
            .ok()
            .filter(|listing| is_hex(&listing.sha, &[40]));
        let mut listing = listing.ok_or_else(|| {
            HubError::Unreachable(self.hub.shown(), "its answer is no list of files".into())
        })?;
        self.commit = listing.sha;
        listing
            .siblings
            .retain(|file| part_of(&file.rfilename).is_some());
        Ok(listing.siblings)
    }

    fn ask_for_listing(&self, revision: &str, revision_in_url: &str) -> Result<Vec<u8>, HubError> {
        if self.is_offline {
            return Err(HubError::Offline("it".into()));
        }
        let unreachable =
            |error: ureq::Error| HubError::Unreachable(self.hub.shown(), error.to_string());
        let url = format!(
            "{}/api/datasets/{}/revision/{revision_in_url}?blobs=true",
            self.hub.endpoint, self.name
        );
        let mut response = self
            .hub
            .authorised(self.agent.get(url))
            .call()
            .map_err(unreachable)?;
        if !self.hub.is_found(&response, revision)? {
            return Err(HubError::Unknown(self.hub.shown(), response.status()));
        }
        response.body_mut().read_to_vec().map_err(unreachable)
    }
}

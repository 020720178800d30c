//! Finds a pretrained encoder's files, in a folder or on the Hugging Face hub.

mod conventions;

mod language;

use std::path::{Path, PathBuf};

use tenfold_common::features::EncoderFiles;
use tenfold_encoder::config::Config;
use tenfold_encoder::{EncoderError, FILE_NAMES, files_in, read_config};

pub use self::conventions::Conventions;

pub use self::language::suitable_encoder;
use crate::home::expand_home;
use crate::hub::{self, Hub, HubError};

/// Each message follows the encoder's name.
#[derive(Debug, thiserror::Error)]
pub enum PretrainedError {
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error(transparent)]
    Encoder(#[from] EncoderError),
    #[error(
        "it is neither a folder ({0}) nor a name on the Hugging Face hub, such as intfloat/e5-small-v2"
    )]
    NotFound(PathBuf),
    #[error("it is a folder, and `revision` is for a model on the hub")]
    RevisionOfFolder,
    #[error("it has no {0}; {advice}", advice = advice(.0))]
    Missing(&'static str),
    #[error("{0}")]
    Conventions(String),
    #[error("{0}. To download it again, delete {1}")]
    InCache(EncoderError, PathBuf),
}

fn advice(missing: &str) -> &'static str {
    if missing == FILE_NAMES.weights {
        "Tenfold reads weights from that one file, and never a pickle such as pytorch_model.bin. Load the model in transformers, and name the folder that `save_pretrained` writes"
    } else {
        "load the model and its tokenizer in transformers, and name the folder that their `save_pretrained` writes"
    }
}

pub struct Found {
    pub files: EncoderFiles<PathBuf>,
    pub config: Config,
    pub conventions: Conventions,
    /// `None` for a folder.
    pub commit: Option<String>,
}

impl Found {
    /// Says what to do about a damaged file, if it is one that Tenfold keeps.
    pub fn explain(&self, error: EncoderError) -> PretrainedError {
        let is_damage = matches!(error, EncoderError::Weights(_) | EncoderError::Tokenizer(_));
        match self.files.config.ancestors().nth(3) {
            Some(root) if is_damage && self.commit.is_some() => {
                PretrainedError::InCache(error, root.into())
            }
            _ => error.into(),
        }
    }
}

/// A folder of this name, relative to `base`, comes before a model on the hub.
pub fn find(
    name: &str,
    revision: Option<&str>,
    base: &Path,
    hub: &Hub,
) -> Result<Found, PretrainedError> {
    let folder = base.join(expand_home(name));
    if folder.is_dir() {
        if revision.is_some() {
            return Err(PretrainedError::RevisionOfFolder);
        }
        let whole_path = std::path::absolute(&folder).unwrap_or_default();
        return gather(&folder, &whole_path.to_string_lossy(), |file| {
            Ok(folder.join(file).exists())
        });
    } else if !hub::is_plain_name(name) || name.split('/').count() > 2 || folder.exists() {
        return Err(PretrainedError::NotFound(folder));
    }
    let snapshot = hub.snapshot(name, revision.unwrap_or("main"))?;
    let fetch = |file: &str| match snapshot.fetch(file, conventions::FILES.contains(&file)) {
        // Other programs cache only the files that they read.
        Err(_) if snapshot.is_offline && conventions::FILES.contains(&file) => {
            tracing::warn!(
                "{name}: its {file}, if it has one, is not in the cache, so its pooling, prefix or length may not be its own"
            );
            Ok(false)
        }
        fetched => fetched,
    };
    let found = gather(&snapshot.folder(), name, fetch)?;
    Ok(Found {
        commit: Some(snapshot.commit),
        ..found
    })
}

/// `fetch` brings a file into the folder, and says whether the model has it.
fn gather(
    folder: &Path,
    name: &str,
    fetch: impl Fn(&str) -> Result<bool, HubError>,
) -> Result<Found, PretrainedError> {
    let require = |file: &'static str| {
        fetch(file)?
            .then_some(())
            .ok_or(PretrainedError::Missing(file))
    };
    let files = files_in(folder);
    // The architecture is checked before anything large is downloaded.
    require(FILE_NAMES.config)?;
    let config = read_config(&files.config)?;
    for file in conventions::FILES {
        fetch(file)?;
    }
    require(FILE_NAMES.tokenizer)?;
    require(FILE_NAMES.weights)?;
    Ok(Found {
        conventions: Conventions::read(folder, name).map_err(PretrainedError::Conventions)?,
        files,
        config,
        commit: None,
    })
}

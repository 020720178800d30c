//! An exported model: one folder that holds all it takes to label new texts.
//!
//! `model.json` describes it. Member N of the ensemble has `weights-N.safetensors` and
//! `vocabulary-N.txt`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenfold_common::dataset::TextColumns;
use tenfold_common::models::Settings;
use tenfold_common::parallel::parallel_map;
use tenfold_common::task::Attention;

use crate::arrays::{self, BadArrays};
use crate::checkpoint::Checkpoint;
use crate::family::{Labelled, Predictor, trainable};

pub const MANIFEST: &str = "model.json";
/// Raised when a release writes folders that earlier ones cannot read. Every release reads all
/// earlier formats.
pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub study: String,
    pub dataset: String,
    pub variant: String,
    pub classes: Vec<String>,
    /// The columns that the training texts came from, where they came from a table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<TextColumns>,
    pub settings: Settings,
    pub members: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportedError {
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} is not a model's description: {1}")]
    Manifest(PathBuf, String),
    #[error(
        "{0} is in format {1}, and this release reads up to format {FORMAT}; use a newer Tenfold"
    )]
    TooNew(PathBuf, u64),
    #[error("{0}: {1}")]
    Weights(PathBuf, BadArrays),
    #[error(
        "{0} holds a command's files and checkpoints, which only that program can use: Tenfold knows how to train it, not how to make it predict"
    )]
    Command(PathBuf),
}

fn member_files(folder: &Path, member: usize) -> [PathBuf; 2] {
    [
        format!("weights-{member}.safetensors"),
        format!("vocabulary-{member}.txt"),
    ]
    .map(|name| folder.join(name))
}

pub fn write_member(folder: &Path, member: usize, checkpoint: &Checkpoint) -> io::Result<()> {
    let [weights, vocabulary] = member_files(folder, member);
    fs::write(
        weights,
        arrays::encode(&serde_json::json!({"format": FORMAT}), &checkpoint.arrays),
    )?;
    fs::write(
        vocabulary,
        checkpoint
            .vocabulary
            .iter()
            .flat_map(|word| [word, "\n"])
            .collect::<String>(),
    )
}

impl Manifest {
    fn is_command(&self) -> bool {
        trainable(self.settings.spec()).is_none()
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::write(
            folder.join(MANIFEST),
            serde_json::to_string_pretty(self)? + "\n",
        )
    }

    pub fn read(folder: &Path) -> Result<Self, ExportedError> {
        let path = folder.join(MANIFEST);
        let malformed = |cause: String| ExportedError::Manifest(path.clone(), cause);
        let bytes = fs::read(&path).map_err(|error| {
            malformed(format!("{error}; `tenfold export` writes such a folder"))
        })?;
        let json: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|error| malformed(error.to_string()))?;
        if let Some(format) = json["format"]
            .as_u64()
            .filter(|&format| format > FORMAT.into())
        {
            return Err(ExportedError::TooNew(path, format));
        }
        let manifest: Self =
            serde_json::from_value(json).map_err(|error| malformed(error.to_string()))?;
        let is_whole =
            manifest.members > 0 && (manifest.classes.len() > 1 || manifest.is_command());
        if is_whole {
            Ok(manifest)
        } else {
            Err(malformed("it has no members or no classes".into()))
        }
    }
}

/// Models whose probabilities are averaged.
pub struct Ensemble {
    pub manifest: Manifest,
    members: Vec<Box<dyn Predictor>>,
}

impl Ensemble {
    pub fn open(folder: &Path) -> Result<Self, ExportedError> {
        let manifest = Manifest::read(folder)?;
        if manifest.is_command() {
            return Err(ExportedError::Command(folder.into()));
        }
        let load = |[weights, vocabulary]: &[PathBuf; 2]| {
            let words = fs::read_to_string(vocabulary)
                .map_err(|error| ExportedError::File(vocabulary.clone(), error))?;
            let bytes =
                fs::read(weights).map_err(|error| ExportedError::File(weights.clone(), error))?;
            let settings = manifest.settings.clone();
            let classes = manifest.classes.clone();
            let vocabulary = words.lines().map(str::to_owned).collect();
            let checkpoint = arrays::decode(&bytes).map(|arrays| Checkpoint {
                settings,
                classes,
                vocabulary,
                arrays,
            });
            checkpoint
                .and_then(Checkpoint::load)
                .map_err(|error| ExportedError::Weights(weights.clone(), error))
        };
        let most = tenfold_common::folds::CrossValidation::MAX_FOLDS
            * tenfold_common::folds::CrossValidation::MAX_REPEATS;
        let files: Vec<_> = (0..manifest.members.min(most as usize + 1))
            .map(|member| member_files(folder, member))
            .collect();
        let members = parallel_map(&files, load)
            .into_iter()
            .collect::<Result<_, _>>()?;
        Ok(Self { manifest, members })
    }

    pub fn has_attention(&self) -> bool {
        self.members[0].has_attention()
    }

    pub fn prefer_speed(&mut self) {
        for member in &mut self.members {
            member.prefer_speed();
        }
    }

    /// The texts must be normalised.
    pub fn predict(&self, texts: &[String], explain: bool) -> Labelled {
        // With only one member, the texts are divided among the cores instead.
        let parts = if self.members.len() == 1 {
            std::thread::available_parallelism().map_or(1, usize::from)
        } else {
            1
        };
        let pieces = texts.chunks(texts.len().div_ceil(parts).max(1));
        let jobs: Vec<_> = pieces
            .flat_map(|texts| self.members.iter().map(move |member| (member, texts)))
            .collect();
        let answers = parallel_map(&jobs, |(member, texts)| member.predict(texts, explain));
        let mut labelled = Labelled::default();
        for answers in answers.chunks(self.members.len()) {
            let mean = |values: &dyn Fn(&Labelled) -> &[f32]| -> Vec<f32> {
                (0..values(&answers[0]).len())
                    .map(|at| {
                        answers.iter().map(|answer| values(answer)[at]).sum::<f32>()
                            / answers.len() as f32
                    })
                    .collect()
            };
            labelled
                .probabilities
                .extend(mean(&|answer| &answer.probabilities));
            labelled
                .attention
                .extend((0..answers[0].attention.len()).map(|text| Attention {
                    words: mean(&|answer| &answer.attention[text].words),
                    sentences: mean(&|answer| &answer.attention[text].sentences),
                }));
        }
        labelled
    }
}

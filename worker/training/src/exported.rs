//! An exported model: one folder that holds all it takes to label new texts.
//!
//! `model.json` describes it. Member N of the ensemble has `weights-N.safetensors` and
//! `vocabulary-N.txt`. If they read a pretrained encoder, they share the one in `encoder/`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenfold_common::dataset::TextColumns;
use tenfold_common::features::Encoding;
use tenfold_common::models::{Settings, Spec};
use tenfold_common::provenance::Provenance;
use tenfold_common::target::{Decision, Target, TargetKind, Threshold};
use tenfold_encoder::{Encoder, EncoderError, files_in};

use crate::arrays::{self, BadArrays};
use crate::checkpoint::Checkpoint;
use crate::program::StepError;

/// A command's files.
pub const FILES_FOLDER: &str = "files";
pub const MANIFEST: &str = "model.json";
pub const ENCODER_FOLDER: &str = "encoder";
/// Raised when a release writes folders that earlier ones cannot read. Every release reads all
/// earlier formats.
pub const FORMAT: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub study: String,
    pub dataset: String,
    pub variant: String,
    #[serde(default, skip_serializing_if = "TargetKind::is_class")]
    pub target: TargetKind,
    /// Or labels. Numbers have none.
    pub classes: Vec<String>,
    /// One for each label, if a row may have several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thresholds: Vec<f32>,
    /// One class or label's, that the user asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
    /// The columns that the training texts came from, where they came from a table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<TextColumns>,
    /// The column of the second text, if it reads pairs, and that of the ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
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
    #[error("{0}: {1}")]
    Encoder(PathBuf, EncoderError),
    #[error(
        "{0} holds a command's files and checkpoints, which only that program can use; give the model a `predict` step, run the study again and export it"
    )]
    Command(PathBuf),
    #[error("the model's predict step {0}")]
    Step(#[from] StepError),
}

pub(crate) fn member_files(folder: &Path, member: usize) -> [PathBuf; 2] {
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
        arrays::encode(&serde_json::json!({"format": 1}), &checkpoint.tensors),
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

/// Replaces the weights that were downloaded into the folder's encoder by those in use, converted.
/// They keep the hash of the file that they came from.
pub fn convert_encoder(folder: &Path, encoding: &Encoding) -> Result<(), ExportedError> {
    let folder = folder.join(ENCODER_FOLDER);
    let files = files_in(&folder);
    let converted = folder.join("converted");
    Encoder::open(&files, &encoding.usage)
        .map_err(|error| ExportedError::Encoder(folder, error))?
        .write_weights(&converted, encoding.files.weights.to_string())
        .and_then(|()| fs::rename(converted, &files.weights))
        .map_err(|error| ExportedError::File(files.weights, error))
}

impl Manifest {
    /// Whether it is a command that cannot predict, and so needs no classes.
    fn only_trains(&self) -> bool {
        matches!(self.settings.spec(), Spec::Command(command) if command.predict.is_empty())
    }

    /// The earliest format that can hold it, so that older releases refuse only what they would misread.
    pub fn least_format(&self) -> u32 {
        let is_plain = self.target.is_class() && self.threshold.is_none() && self.pair.is_none();
        if is_plain { 1 } else { FORMAT }
    }

    /// How many outputs it has for each text.
    pub fn width(&self) -> usize {
        self.classes.len().max(1)
    }

    pub fn decision(&self) -> Decision {
        match self.target {
            TargetKind::Class => Decision::Class,
            TargetKind::Labels => Decision::Labels(self.thresholds.clone()),
            TargetKind::Number => Decision::Number,
        }
    }

    /// As [`Decision::answer`], but a class with a threshold is named if it reaches that, and only then.
    pub fn answer<'a>(
        &self,
        decision: &Decision,
        outputs: &[f32],
        room: &'a mut Vec<u32>,
    ) -> Target<'a> {
        let threshold = self.threshold.as_ref().filter(|_| self.target.is_class());
        let place = |threshold: &Threshold| {
            self.classes
                .iter()
                .position(|class| *class == threshold.class)
        };
        let Some((class, threshold)) = threshold.and_then(place).zip(threshold) else {
            return decision.answer(outputs, room);
        };
        let mut outputs = outputs.to_vec();
        outputs[class] = if outputs[class] >= threshold.value {
            f32::MAX
        } else {
            f32::MIN
        };
        decision.answer(&outputs, room)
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
        let classes = manifest.classes.len();
        let has_outputs = match manifest.target {
            TargetKind::Class => classes > 1,
            TargetKind::Labels => classes > 1 && manifest.thresholds.len() == classes,
            TargetKind::Number => classes == 0,
        };
        let is_whole = manifest.members > 0 && (has_outputs || manifest.only_trains());
        if is_whole {
            Ok(manifest)
        } else {
            Err(malformed("it has no members or no classes".into()))
        }
    }
}

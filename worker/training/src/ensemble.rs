//! An exported model that has been opened to label texts.

use std::fs;
use std::path::{Path, PathBuf};

use tenfold_common::features::{Encoding, FeatureKind};
use tenfold_common::hash::Hash;
use tenfold_common::models::Spec;
use tenfold_common::parallel::{cores, parallel_map};
use tenfold_common::task::Attention;
use tenfold_encoder::tensors::Tensors;
use tenfold_encoder::{Encoder, EncoderError, FILE_NAMES, files_in};

use crate::arrays::BadArrays;
use crate::checkpoint::Checkpoint;
use crate::exported::{ENCODER_FOLDER, ExportedError, FILES_FOLDER, Manifest, member_files};
use crate::family::{Input, Labelled, Predictor};
use crate::features::Features;
use crate::program::PredictStep;

/// So many texts at a time keep the cores busy, and take little memory.
pub const BATCH: usize = 4096;

/// Starting threads takes longer than a model that counts words needs for fewer bytes of text.
const BYTES_WORTH_THREADS: usize = 1 << 10;

/// Models whose probabilities are averaged.
pub struct Ensemble {
    pub manifest: Manifest,
    members: Vec<Box<dyn Predictor>>,
    encoder: Option<SharedEncoder>,
    /// A command has this in place of members.
    step: Option<std::sync::Mutex<PredictStep>>,
}

struct SharedEncoder {
    encoder: Encoder,
    /// `None` if the members read only its tokens.
    kind: Option<FeatureKind>,
    folder: PathBuf,
}

impl Ensemble {
    pub fn open(folder: &Path) -> Result<Self, ExportedError> {
        let manifest = Manifest::read(folder)?;
        if let Spec::Command(command) = manifest.settings.spec() {
            let (program, arguments) = command
                .predict
                .split_first()
                .ok_or_else(|| ExportedError::Command(folder.into()))?;
            let step =
                Some(PredictStep::start(program, arguments, &folder.join(FILES_FOLDER))?.into());
            return Ok(Self {
                manifest,
                members: Vec::new(),
                encoder: None,
                step,
            });
        }
        let family = manifest.settings.family();
        let mut encoder = None;
        if let Some(encoding) = family.encoding() {
            let folder = folder.join(ENCODER_FOLDER);
            encoder = Some(SharedEncoder {
                encoder: open_encoder(&folder, &encoding)
                    .map_err(|error| ExportedError::Encoder(folder.clone(), error))?,
                kind: family.features().map(|(_, kind)| kind),
                folder,
            });
        }
        let load = |[weights, vocabulary]: &[PathBuf; 2]| {
            let words = fs::read_to_string(vocabulary)
                .map_err(|error| ExportedError::File(vocabulary.clone(), error))?;
            let settings = manifest.settings.clone();
            let classes = manifest.classes.clone();
            let vocabulary = words.lines().map(str::to_owned).collect();
            let checkpoint = Tensors::open(weights).map(|tensors| Checkpoint {
                settings,
                target: manifest.target,
                classes,
                vocabulary,
                tensors,
            });
            checkpoint
                .map_err(BadArrays::from)
                .and_then(|found| found.load(encoder.as_ref().map(|shared| &shared.encoder)))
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
        Ok(Self {
            manifest,
            members,
            encoder,
            step: None,
        })
    }

    pub fn has_attention(&self) -> bool {
        self.members
            .first()
            .is_some_and(|member| member.has_attention())
    }

    pub fn prefer_speed(&mut self) {
        for member in &mut self.members {
            member.prefer_speed();
        }
    }

    /// The texts must be normalised.
    pub fn predict(&self, texts: &[String], explain: bool) -> Result<Labelled, ExportedError> {
        if let Some(step) = &self.step {
            let mut step = step
                .lock()
                .unwrap_or_else(std::sync::PoisonError::into_inner);
            let probabilities = step.predict(texts, self.manifest.target, self.manifest.width())?;
            return Ok(Labelled {
                probabilities,
                attention: Vec::new(),
            });
        }
        let is_quick = self.encoder.is_none() && self.manifest.settings.family().is_quick();
        if is_quick && texts.iter().map(String::len).sum::<usize>() < BYTES_WORTH_THREADS {
            return self.predict_on_one_core(texts, explain);
        }
        // The texts are divided among the cores, unless the members can be.
        let answers = if self.encoder.is_none() && self.members.len() > 1 {
            let input = Input {
                texts,
                features: None,
                tokens: None,
            };
            vec![mean(&parallel_map(&self.members, |member| {
                member.predict(input, explain)
            }))]
        } else {
            let predict = |texts: &&[String]| self.predict_on_one_core(texts, explain);
            parallel_map(&pieces(texts), predict)
                .into_iter()
                .collect::<Result<_, _>>()?
        };
        let mut labelled = Labelled::default();
        for answer in answers {
            labelled.probabilities.extend(answer.probabilities);
            labelled.attention.extend(answer.attention);
        }
        Ok(labelled)
    }

    /// The outputs for any number of normalised texts and, for each output, whether it is part of the answer.
    /// An empty text has outputs of NaN.
    pub fn answer_all(&self, texts: &[String]) -> Result<(Vec<f32>, Vec<bool>), ExportedError> {
        let mut outputs = Vec::new();
        for texts in texts.chunks(BATCH) {
            outputs.extend(self.predict(texts, false)?.probabilities);
        }
        let width = self.manifest.width();
        let decision = self.manifest.decision();
        let mut named = vec![false; outputs.len()];
        let mut room = Vec::new();
        for (at, outputs) in outputs.chunks_mut(width).enumerate() {
            if texts[at].is_empty() {
                outputs.fill(f32::NAN);
                continue;
            }
            for &label in self
                .manifest
                .answer(&decision, outputs, &mut room)
                .members()
            {
                named[at * width + label as usize] = true;
            }
        }
        Ok((outputs, named))
    }

    fn predict_on_one_core(
        &self,
        texts: &[String],
        explain: bool,
    ) -> Result<Labelled, ExportedError> {
        let mut features = None;
        let mut tokens = None;
        if let Some(SharedEncoder {
            encoder,
            kind,
            folder,
        }) = &self.encoder
        {
            let failed = |error| ExportedError::Encoder(folder.clone(), error);
            match *kind {
                Some(kind) => {
                    features = Some(Features::encode(encoder, kind, texts).map_err(failed)?)
                }
                None => tokens = Some(encoder.ids_of(texts).map_err(failed)?),
            }
        }
        let input = Input {
            texts,
            features: features.as_ref(),
            tokens: tokens.as_deref(),
        };
        let answers = self
            .members
            .iter()
            .map(|member| member.predict(input, explain));
        Ok(mean(&answers.collect::<Vec<_>>()))
    }
}

/// As many pieces for each core, none so large that its features would fill the memory.
fn pieces(texts: &[String]) -> Vec<&[String]> {
    const MAX_PIECE_BYTES: usize = 128 << 10;

    let bytes: usize = texts.iter().map(String::len).sum();
    let count = bytes
        .div_ceil(MAX_PIECE_BYTES)
        .max(1)
        .next_multiple_of(cores());
    texts.chunks(texts.len().div_ceil(count).max(1)).collect()
}

/// The mean of the members' answers about the same texts.
fn mean(answers: &[Labelled]) -> Labelled {
    let mean = |values: &dyn Fn(&Labelled) -> &[f32]| -> Vec<f32> {
        let sum = |at: usize| answers.iter().map(|answer| values(answer)[at]).sum::<f32>();
        (0..values(&answers[0]).len())
            .map(|at| sum(at) / answers.len() as f32)
            .collect()
    };
    let attention = |text: usize| Attention {
        words: mean(&|answer| &answer.attention[text].words),
        sentences: mean(&|answer| &answer.attention[text].sentences),
    };
    Labelled {
        probabilities: mean(&|answer| &answer.probabilities),
        attention: (0..answers[0].attention.len()).map(attention).collect(),
    }
}

/// Refuses another encoder's files, with which the model would give wrong answers.
fn open_encoder(folder: &Path, encoding: &Encoding) -> Result<Encoder, EncoderError> {
    let files = files_in(folder);
    let encoder = Encoder::open(&files, &encoding.usage)?;
    let has_hash = |path: &Path, hash| fs::read(path).is_ok_and(|bytes| Hash::of(&bytes) == hash);
    if !has_hash(&files.config, encoding.files.config) || encoder.config.width != encoding.width {
        Err(EncoderError::Replaced(FILE_NAMES.config))
    } else if !has_hash(&files.tokenizer, encoding.files.tokenizer) {
        Err(EncoderError::Replaced(FILE_NAMES.tokenizer))
    } else if Tensors::open(&files.weights)?.header != encoding.files.weights.to_string() {
        Err(EncoderError::Replaced(FILE_NAMES.weights))
    } else {
        Ok(encoder)
    }
}

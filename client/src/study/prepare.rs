//! Reads all that a study file points to, so that every fault in the input shows before any
//! training.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::IndexMap;
use tracing::{info, warn};

use super::attachments::{attach_files, attach_vectors, count_words, vector_files};
use super::encoders::{Encoders, MAX_FEATURE_GIB};
use super::{DatasetEntry, StudyFile};
use crate::pretrained::{Hub, PretrainedError};
use crate::read::{self, Location, ReadError, Reading};
use crate::vectors::VectorsError;
use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::{CrossValidation, FoldError, Role, folds};
use tenfold_common::hash::Hash;
use tenfold_common::metrics::Metric;
use tenfold_common::models::SettingsError;
use tenfold_common::study::{Model, Protocol, Study, StudyDataset};
use tenfold_common::target::PositiveError;
use tenfold_common::text::{list, printable};

pub struct Prepared {
    pub study: Study,
    /// All that the study names.
    pub blobs: IndexMap<Hash, Content>,
}

pub enum Content {
    Bytes(Bytes),
    /// It may be too large to hold in memory.
    File(PathBuf),
}

#[derive(Default)]
pub struct Blobs(IndexMap<Hash, Content>);

impl Content {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(path) => path.metadata().map_or(0, |found| found.len()),
        }
    }
}

impl Blobs {
    pub fn add(&mut self, bytes: Vec<u8>) -> Hash {
        let hash = Hash::of(&bytes);
        self.0.insert(hash, Content::Bytes(bytes.into()));
        hash
    }

    pub fn add_file(&mut self, path: &Path) -> io::Result<Hash> {
        let hash = Hash::of_reader(File::open(path)?)?;
        self.0.insert(hash, Content::File(path.into()));
        Ok(hash)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0}: {1}")]
    Folds(Location, FoldError),
    #[error("{0}: {1}")]
    Positive(Location, PositiveError),
    #[error("{0}: {1}")]
    Vectors(Location, VectorsError),
    #[error("{0} has a vector for none of the words of {1}")]
    NoCoverage(Location, String),
    #[error("the encoder {0}: {1}")]
    Pretrained(String, PretrainedError),
    #[error(
        "the features of \"{0}\" would take about {1:.0} GiB, and the limit is {MAX_FEATURE_GIB}; use fewer rows, a narrower encoder or a lower max_length"
    )]
    TooManyFeatures(String, f64),
    #[error(transparent)]
    Settings(#[from] SettingsError),
}

pub fn prepare(file: &StudyFile) -> Result<Prepared, PrepareError> {
    let mut blobs = Blobs::default();
    let mut models = file.models.clone();
    models
        .iter_mut()
        .try_for_each(|model| attach_files(model, &file.folder, &mut blobs))?;
    let needs_words = models.iter().flat_map(vector_files).next().is_some();
    let hub = Hub::from_environment();
    let mut encoders = Encoders::new(&file.folder, &hub);
    let mut datasets = Vec::new();
    let mut words = Vec::new();
    let mut protocol = file.protocol.clone();
    for entry in &file.datasets {
        let Reading {
            dataset,
            mut summaries,
            ..
        } = read_dataset(entry, &file.protocol)?;
        if !file.has_metric
            && protocol.skewed_dataset.is_none()
            && dataset.default_metric() != Metric::default()
        {
            protocol.metric = dataset.default_metric();
            protocol.skewed_dataset = Some(entry.name.clone());
        }
        let positive = dataset.positive(entry.positive.as_deref(), file.protocol.metric);
        let positive = positive
            .map_err(|error| PrepareError::Positive(entry.source.location.clone(), error))?;
        words.extend(needs_words.then(|| count_words(&dataset)));
        let own_models = models
            .iter()
            .map(|model| with_recommended(model, &dataset, &file.protocol));
        let kept = encoders.attach(own_models.collect(), &dataset, &mut blobs)?;
        let names = models.iter().map(|model| model.name.clone());
        datasets.push(StudyDataset {
            name: entry.name.clone(),
            data: blobs.add(dataset.encode()),
            positive,
            text_columns: summaries.remove(0).text_columns,
            missing_models: names
                .filter(|name| kept.iter().all(|model| model.name != *name))
                .collect(),
            models: kept,
        });
    }
    attach_vectors(&models, &mut datasets, &words, &file.folder, &mut blobs)?;
    Ok(Prepared {
        study: Study::new(protocol, datasets),
        blobs: blobs.0,
    })
}

/// The model with what its family recommends for this dataset, wherever the user has set nothing.
fn with_recommended(model: &Model, dataset: &Dataset, protocol: &Protocol) -> Model {
    let mut complete = model.clone();
    for kind in model.kinds() {
        let recommended = kind
            .plain
            .family()
            .recommended(dataset.training_rows().len(), protocol.cv.validation > 0.0);
        for (key, value) in recommended {
            let own = complete.by_kind.get_mut(&kind.name);
            match own.and_then(|own| own.get_mut(&key)) {
                Some(unset) => *unset = value,
                None => drop(complete.table.entry(key).or_insert(value)),
            }
        }
    }
    complete
}

fn read_dataset(
    entry: &DatasetEntry,
    Protocol { cv, seed, .. }: &Protocol,
) -> Result<Reading, PrepareError> {
    let reading = read::read(&entry.source, entry.test.as_ref(), &entry.options)?;
    let name = printable(&entry.name);
    let dataset = &reading.dataset;
    let summary = &reading.summaries[0];
    let group = summary
        .group
        .as_ref()
        .map(|group| format!(", group {group}"))
        .unwrap_or_default();
    let how = printable(&format!(
        "{}; text {}, label {}{group}",
        summary.format,
        summary.text.join(" + "),
        summary.label
    ));
    info!(
        "{name}: {} rows in {} classes ({how})",
        dataset.rows.len(),
        dataset.targets.width()
    );
    for note in &reading.notes() {
        warn!("{name}: {}", printable(note));
    }
    if !dataset.near_copies.is_empty() {
        info!(
            "{name}: {} texts are near copies of others, and stay on their side of every split",
            dataset.near_copies.len()
        );
    }
    let folds = folds(
        dataset,
        CrossValidation {
            repeats: Some(1),
            ..*cv
        },
        *seed,
    );
    let folds = folds.map_err(|error| PrepareError::Folds(entry.source.location.clone(), error))?;
    match folds
        .iter()
        .map(|fold| fold.split.count(Role::LeftOut))
        .max()
    {
        None | Some(0) => {}
        Some(rows) if dataset.test_from.is_some() => {
            info!(
                "{name}: {rows} training rows are copies of a test row or share its group, and are left out"
            )
        }
        Some(rows) => {
            info!(
                "{name}: up to {rows} rows a fold are copies of a text in a held-out group, and are left out of its training"
            )
        }
    }
    let rare = dataset
        .classes()
        .names
        .iter()
        .zip(dataset.class_counts())
        .filter(|(_, rows)| *rows < cv.folds as usize);
    let rare: Vec<String> = rare
        .map(|(class, rows)| format!("\"{}\" ({rows})", printable(class)))
        .collect();
    if !rare.is_empty() && dataset.test_from.is_none() {
        warn!(
            "{name}: some folds cannot test the classes that have fewer rows than the {} folds: {}",
            cv.folds,
            list(rare)
        );
    }
    Ok(reading)
}

//! Reads all that a study file points to, so that every fault in the input shows before any
//! training.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::Value;
use tracing::{info, warn};

use super::attachments::{attach_files, attach_vectors, count_words, vector_files};
use super::encoders::{Encoders, MAX_FEATURE_GIB};
use super::{DatasetEntry, StudyFile, repeat};
use crate::hub::Hub;
use crate::pretrained::PretrainedError;
use crate::read::{self, Location, ReadError, Reading, bare_name};
use crate::vectors::VectorsError;
use tenfold_common::blob::Blob;
use tenfold_common::dataset::{Dataset, Splitting};
use tenfold_common::folds::{CrossValidation, FoldError, Role, folds, left_out};
use tenfold_common::hash::Hash;
use tenfold_common::metrics::Metric;
use tenfold_common::models::{Settings, SettingsError, Table};
use tenfold_common::provenance::Labelling;
use tenfold_common::study::{Model, Protocol, Study, StudyDataset, USUAL_ROPE};
use tenfold_common::target::{PositiveError, TargetKind};
use tenfold_common::text::{list, printable};

pub struct Prepared {
    pub study: Study,
    /// All that the study names.
    pub blobs: IndexMap<Hash, Content>,
    /// The text of a study file that repeats it.
    pub study_file: Option<String>,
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
    #[error("the model \"{model}\" cannot learn {target}, as {dataset} has: {reason}")]
    Misfit {
        model: String,
        dataset: String,
        target: TargetKind,
        reason: &'static str,
    },
    #[error("rope is {0}, and {1} is no score in the target's unit; give a fraction, such as 0.01")]
    Rope(f64, Metric),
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
    let read = file
        .datasets
        .iter()
        .map(|entry| read_dataset(entry, &file.protocol));
    let readings = read.collect::<Result<Vec<_>, _>>()?;
    let mut defaults = readings
        .iter()
        .map(|reading| reading.dataset.default_metric())
        .zip(&file.datasets);
    if let Some((metric, entry)) = defaults
        .find(|(metric, _)| *metric != Metric::default())
        .filter(|_| !file.has_metric)
    {
        protocol.metric = metric;
        protocol.skewed_dataset = (metric == Metric::MacroF1).then(|| entry.name.clone());
    }
    if protocol.rope > 1.0 && !protocol.metric.has_unit() {
        return Err(PrepareError::Rope(protocol.rope, protocol.metric));
    }
    for (entry, reading) in file.datasets.iter().zip(readings) {
        let Reading {
            dataset,
            row_notes,
            mut summaries,
            ..
        } = reading;
        let positive = dataset.positive(entry.positive.as_deref(), protocol.metric);
        let positive = positive
            .map_err(|error| PrepareError::Positive(entry.source.location.clone(), error))?;
        words.extend(needs_words.then(|| count_words(&dataset)));
        let fitting = fitting_models(&models, &entry.name, dataset.targets.kind())?;
        let own_models = fitting
            .iter()
            .map(|model| with_recommended(model, &dataset, &file.protocol));
        let mut kept = encoders.attach(own_models.collect(), &dataset, &mut blobs)?;
        let drawn = kept
            .iter()
            .find(|model| Some(&model.name) == file.curve.as_ref());
        kept.extend(drawn.map(Model::curve_points).into_iter().flatten());
        let summary = summaries.remove(0);
        let bare = |column: String| bare_name(&column);
        let rope = |spread: f64| {
            if file.has_rope && protocol.metric.has_unit() {
                protocol.rope
            } else {
                USUAL_ROPE * spread
            }
        };
        let names = fitting.iter().map(|model| model.name.clone());
        datasets.push(StudyDataset {
            name: entry.name.clone(),
            data: blobs.add(dataset.encode()),
            row_notes: Some(blobs.add(row_notes.encode())),
            positive,
            text_columns: summary.text_columns,
            pair_column: summary.pair.map(bare),
            id_column: summary.id.map(bare),
            labelling: Labelling {
                label: summary.label.into_iter().map(bare).collect(),
                labels: entry.options.labels.iter().cloned().collect(),
                drop: entry.options.drop.clone(),
            },
            rope: dataset
                .targets
                .spread(dataset.training_rows().len())
                .map(rope),
            missing_models: names
                .filter(|name| kept.iter().all(|model| model.name != *name))
                .collect(),
            models: kept,
        });
    }
    attach_vectors(&models, &mut datasets, &words, &file.folder, &mut blobs)?;
    let study = Study::new(protocol, datasets);
    Ok(Prepared {
        study_file: repeat::study_file(file, &study),
        study,
        blobs: blobs.0,
    })
}

/// Without the optional models that cannot learn this target, unless none would be left.
fn fitting_models<'a>(
    models: &'a [Model],
    dataset: &str,
    target: TargetKind,
) -> Result<Vec<&'a Model>, PrepareError> {
    let mut fitting = Vec::new();
    for (later, model) in (0..models.len()).rev().zip(models) {
        let Some(reason) = misfit(model, target) else {
            fitting.push(model);
            continue;
        };
        let error = PrepareError::Misfit {
            model: model.name.clone(),
            dataset: dataset.into(),
            target,
            reason,
        };
        if !model.is_optional || later == 0 && fitting.is_empty() {
            return Err(error);
        }
        info!("{}; it is left out", printable(&error.to_string()));
    }
    Ok(fitting)
}

/// Why one of the model's variants cannot learn this target.
fn misfit(model: &Model, target: TargetKind) -> Option<&'static str> {
    let changes: Vec<(String, Value)> = ["class_weights", "temperature"]
        .into_iter()
        .flat_map(|key| {
            model
                .values_of(key)
                .into_iter()
                .map(move |value| (key.to_owned(), value.clone()))
        })
        .collect();
    model.kinds().into_iter().find_map(|kind| {
        let named = ("kind".to_owned(), Value::from(kind.name.as_str()));
        let mut changed = changes.iter().filter_map(|change| {
            Settings::try_from(Table::from_iter([named.clone(), change.clone()])).ok()
        });
        kind.plain
            .family()
            .misfit(target)
            .or_else(|| changed.find_map(|settings| settings.family().misfit(target)))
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
    let mut how = format!(
        "{}; text {}, label {}",
        summary.format,
        summary.text.join(" + "),
        list(&summary.label)
    );
    for (role, column) in summary
        .group
        .iter()
        .map(|column| ("group", column))
        .chain(summary.other_columns())
    {
        how += &format!(", {role} {column}");
    }
    info!("{name}: {} ({})", dataset.describe(), printable(&how));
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
        .map(|fold| left_out(dataset, &fold.split))
        .max()
    {
        None | Some(0) => {}
        Some(rows) if dataset.test_from.is_some() => {
            info!(
                "{name}: {rows} training rows are copies of a test row or share its group, and are left out"
            )
        }
        Some(rows) if dataset.splitting != Splitting::Dealt => {
            info!(
                "{name}: up to {rows} rows a fold are copies of a held-out row or share a test row's group, and are left out of its training"
            )
        }
        Some(rows) => {
            info!(
                "{name}: up to {rows} rows a fold are copies of a text in a held-out group, and are left out of its training"
            )
        }
    }
    if let (Some(_), Splitting::Time(_)) = (dataset.test_from, &dataset.splitting) {
        let split = &folds[0].split;
        let late = split.count(Role::LeftOut) - left_out(dataset, split);
        if late > 0 {
            warn!(
                "{name}: {late} training rows are no earlier than the test set, and are left out"
            );
        }
    }
    let rare = dataset
        .targets
        .names
        .iter()
        .zip(dataset.class_counts())
        .filter(|(_, rows)| *rows < folds.len());
    let rare: Vec<String> = rare
        .map(|(class, rows)| format!("\"{}\" ({rows})", printable(class)))
        .collect();
    if !rare.is_empty() && dataset.test_from.is_none() {
        warn!(
            "{name}: some folds cannot test the classes that have fewer rows than the {} folds: {}",
            folds.len(),
            list(rare)
        );
    }
    Ok(reading)
}

//! Reads all that a study file points to, so that every fault in the input shows before any training.

use foldhash::HashMap;
use indexmap::IndexMap;
use tracing::{info, warn};

use super::{Contest, DatasetEntry, Model, ModelEntry, Study, StudyFile};
use crate::blob::Blob;
use crate::dataset::Dataset;
use crate::folds::{CrossValidation, FoldError, Role, folds};
use crate::hash::Hash;
use crate::read::{self, Location, ReadError};
use crate::text::{printable, tokens};
use crate::vectors::{self, Vectors, VectorsError};

pub struct Prepared {
    pub study: Study,
    /// The datasets and vectors that the study names.
    pub blobs: IndexMap<Hash, Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0}: {1}")]
    Folds(Location, FoldError),
    #[error("{0}: {1}")]
    Vectors(Location, VectorsError),
    #[error("{0} has a vector for none of the words of {1}")]
    NoCoverage(Location, String),
}

/// How often each token occurs.
type Counts = HashMap<String, u64>;

pub fn prepare(file: &StudyFile) -> Result<Prepared, PrepareError> {
    let mut blobs = IndexMap::new();
    let mut keep = |bytes: Vec<u8>| {
        let hash = Hash::of(&bytes);
        blobs.insert(hash, bytes);
        hash
    };
    let needs_words = file.models.iter().any(|model| model.vectors.is_some());
    let (mut contests, mut words) = (Vec::new(), Vec::new());
    for entry in &file.datasets {
        let dataset = read_dataset(entry, file.protocol.cv, file.protocol.seed)?;
        words.push(if needs_words { count_words(&dataset) } else { Counts::default() });
        let model = |model: &ModelEntry| Model { name: model.name.clone(), settings: model.settings.clone(), repeats: model.repeats };
        let models = file.models.iter().map(model).collect();
        contests.push(Contest { name: entry.name.clone(), data: keep(dataset.encode()), models });
    }
    let mut users: IndexMap<&Location, Vec<usize>> = IndexMap::new();
    for (at, location) in file.models.iter().enumerate().filter_map(|(at, model)| Some((at, model.vectors.as_ref()?))) {
        users.entry(location).or_default().push(at);
    }
    for (location, users) in users {
        let widths: Vec<usize> = users.iter().map(|&at| &file.models[at]).filter(|m| m.fixed_width).map(|m| m.settings.embedding).collect();
        let wanted = |word: &str| words.iter().any(|counts| counts.contains_key(word));
        let all = vectors::read(read::open_vectors(location)?, &widths, wanted);
        let all = all.map_err(|error| PrepareError::Vectors(location.clone(), error))?;
        for (contest, counts) in contests.iter_mut().zip(&words) {
            let hash = keep(covering(&all, counts, location, &contest.name)?.encode());
            for &at in &users {
                (contest.models[at].settings.vectors, contest.models[at].settings.embedding) = (Some(hash), all.width);
            }
        }
    }
    Ok(Prepared { study: Study { protocol: file.protocol.clone(), datasets: contests }, blobs })
}

fn read_dataset(entry: &DatasetEntry, cv: CrossValidation, seed: u64) -> Result<Dataset, PrepareError> {
    let reading = read::read(&entry.source, entry.test.as_ref(), &entry.options)?;
    let (name, dataset, summary) = (printable(&entry.name), &reading.dataset, &reading.summaries[0]);
    let group = summary.group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
    let how = printable(&format!("{}; text {}, label {}{group}", summary.format, summary.text.join(" + "), summary.label));
    info!("{name}: {} rows in {} classes ({how})", dataset.rows.len(), dataset.classes.len());
    reading.notes().iter().for_each(|note| warn!("{name}: {}", printable(note)));
    let folds = folds(dataset, CrossValidation { repeats: Some(1), ..cv }, seed);
    let folds = folds.map_err(|error| PrepareError::Folds(entry.source.location.clone(), error))?;
    match folds.iter().map(|fold| fold.split.count(Role::LeftOut)).max() {
        None | Some(0) => {}
        Some(rows) if dataset.test_from.is_some() => info!("{name}: {rows} training rows repeat a held-out text or group and are left out"),
        Some(rows) => info!("{name}: up to {rows} rows a fold repeat a text of a held-out group and are left out of its training"),
    }
    let rare = dataset.classes.iter().zip(dataset.class_counts()).filter(|(_, rows)| *rows < cv.folds as usize);
    let rare: Vec<String> = rare.map(|(class, rows)| format!("\"{}\" ({rows})", printable(class))).collect();
    if !rare.is_empty() && dataset.test_from.is_none() {
        warn!("{name}: some folds cannot test the classes that have fewer rows than the {} folds: {}", cv.folds, read::list(rare));
    }
    Ok(reading.dataset)
}

fn count_words(dataset: &Dataset) -> Counts {
    let mut counts = Counts::default();
    for token in dataset.rows.iter().flat_map(|row| tokens(&row.text)) {
        match counts.get_mut(&*token.word) {
            Some(count) => *count += 1,
            None => drop(counts.insert(token.word.into_owned(), 1)),
        }
    }
    counts
}

/// The part of `all` that one dataset needs, so that its tasks do not depend on which datasets stand beside it.
fn covering(all: &Vectors, counts: &Counts, location: &Location, dataset: &str) -> Result<Vectors, PrepareError> {
    let kept = || all.words.iter().zip(all.values.chunks_exact(all.width)).filter(|(word, _)| counts.contains_key(*word));
    let words: Vec<String> = kept().map(|(word, _)| word.clone()).collect();
    if words.is_empty() {
        return Err(PrepareError::NoCoverage(location.clone(), dataset.to_owned()));
    }
    let of_tokens = 100.0 * words.iter().map(|word| counts[word]).sum::<u64>() as f64 / counts.values().sum::<u64>() as f64;
    let of_words = 100.0 * words.len() as f64 / counts.len() as f64;
    info!("{}: {location} covers {of_words:.1}% of its words and {of_tokens:.1}% of its tokens", printable(dataset));
    Ok(Vectors { width: all.width, words, values: kept().flat_map(|(_, values)| values).copied().collect() })
}

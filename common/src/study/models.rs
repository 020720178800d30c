//! The study file's `[defaults]` and `[models.NAME]` tables.

use std::path::Path;

use serde_json::{Map, Value};

use super::file::{REPEATS, home};
use super::section::{Item, Section, StudyError};
use crate::hash::Hash;
use crate::read::Location;
use crate::settings::{KEYS, Key, Kind, Pooling, Scope, Settings};

#[derive(Debug, Clone, PartialEq)]
pub struct ModelEntry {
    pub name: String,
    /// Its `vectors` are a stand-in until the file has been read.
    pub settings: Settings,
    pub vectors: Option<Location>,
    /// Whether the user set `embedding`. If not, it follows the vectors.
    pub fixed_width: bool,
    pub repeats: Option<u32>,
}

pub fn parse(models: &[Item], defaults: Option<Section>, folder: &Path) -> Result<Vec<ModelEntry>, StudyError> {
    let defaults = defaults.map(checked).transpose()?;
    models.iter().map(|&item| model(item, defaults, folder)).collect()
}

/// `vectors = false` takes back the vectors of `[defaults]`.
fn is_no_vectors(item: Item) -> bool {
    item.key() == "vectors" && item.json() == false
}

fn checked(section: Section) -> Result<Section, StudyError> {
    let known: Vec<&str> = KEYS.iter().map(|key| key.name).chain(["repeats"]).collect();
    for (key, item) in settings_in(section.allow(&known, home)?).filter(|(_, item)| !is_no_vectors(*item)) {
        item.check(item.json(), key.range)?;
    }
    Ok(section)
}

fn settings_in<'a>(section: Section<'a>) -> impl Iterator<Item = (&'static Key, Item<'a>)> {
    section.items().filter_map(|item| Some((KEYS.iter().find(|key| key.name == item.key())?, item)))
}

fn model(item: Item, defaults: Option<Section>, folder: &Path) -> Result<ModelEntry, StudyError> {
    let (name, own) = (item.key(), checked(item.section()?)?);
    let written = defaults.into_iter().chain([own]).flat_map(settings_in);
    let mut table: Map<String, Value> = written.map(|(key, item)| (key.name.to_owned(), item.json())).collect();
    if !table.contains_key("kind") {
        return Err(item.error(format!("\"{name}\" needs a `kind`: {}", KEYS[0].range)));
    }
    let vectors = table.remove("vectors").and_then(|path| Some(Location::new(path.as_str()?, folder)));
    let fixed_width = table.contains_key("embedding");
    let mut settings: Settings = serde_json::from_value(table.into()).map_err(|error| item.error(error))?;
    let vectors = vectors.filter(|_| settings.has(Scope::Networks));
    settings.vectors = vectors.as_ref().map(|_| Hash::of(&[]));
    for (key, item) in settings_in(own).filter(|(key, item)| !settings.has(key.scope) && !is_no_vectors(*item)) {
        match senseless(&settings, key) {
            Some(reason) => return Err(item.error(reason)),
            None => tracing::warn!("{}", item.error(format!("{} has no effect on \"{name}\": it is for {}", key.name, key.scope))),
        }
    }
    let repeats = own.item("repeats").or(defaults.and_then(|defaults| defaults.item("repeats")));
    let repeats = repeats.map(|item| item.get(REPEATS)).transpose()?;
    Ok(ModelEntry { name: name.to_owned(), settings, vectors, fixed_width, repeats })
}

/// Why a setting that this model lacks cannot just be passed over: it asks for another model than the one trained.
fn senseless(settings: &Settings, key: &Key) -> Option<&'static str> {
    match (settings.kind, key.name) {
        (Kind::Cnn, "pooling") if settings.pooling != Pooling::Max => {
            Some("a cnn takes the maximum of each filter and has no states to pool; use lstm, gru or mlstm for this pooling")
        }
        (Kind::Cnn, "bidirectional") if settings.bidirectional => Some("a cnn reads windows of words, which have no direction"),
        (Kind::Cnn, "layers") if settings.layers > 1 => Some("a cnn has one layer of filters; lstm, gru and mlstm can be stacked"),
        (Kind::Nbsvm, "pooling" | "bidirectional" | "layers" | "vectors") => {
            Some("nbsvm counts words and word pairs: it has no vectors, layers, directions or pooling")
        }
        _ => None,
    }
}

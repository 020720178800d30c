//! The study file's `[defaults]` and `[models.NAME]` tables.

use super::file::{REPEATS, home};
use super::section::{Item, Section, StudyError};
use super::{Model, Search, sweep};
use crate::hash::Hash;
use crate::settings::{KEYS, Key, Kind, Pooling, Scope, Settings};

pub fn parse(models: &[Item], defaults: Option<Section>, search: &Search) -> Result<Vec<Model>, StudyError> {
    let defaults = defaults.map(|defaults| checked(defaults, &["repeats"])).transpose()?;
    models.iter().map(|&item| model(item, defaults, search)).collect()
}

fn checked<'a>(section: Section<'a>, others: &[&str]) -> Result<Section<'a>, StudyError> {
    let known: Vec<&str> = KEYS.iter().map(|key| key.name).chain(others.iter().copied()).collect();
    for (key, item) in settings_in(section.allow(&known, home)?) {
        if item.json().is_array()
            && item.json().as_array().is_some_and(|values| values.iter().all(|v| key.range.holds(v)))
            && !key.range.holds(&item.json())
        {
            return Err(
                item.must_be(format!("{}; to try several values, list them under [models.NAME.sweep]", key.range))
            );
        }
        item.check(item.json(), key.range)?;
    }
    Ok(section)
}

fn settings_in<'a>(section: Section<'a>) -> impl Iterator<Item = (&'static Key, Item<'a>)> {
    section.items().filter_map(|item| Some((Key::named(item.key())?, item)))
}

fn model(item: Item, defaults: Option<Section>, search: &Search) -> Result<Model, StudyError> {
    let (name, own) = (item.key(), checked(item.section()?, &["repeats", "sweep"])?);
    let written = defaults.into_iter().chain([own]).flat_map(settings_in);
    let repeats = own.item("repeats").or(defaults.and_then(|defaults| defaults.item("repeats")));
    let mut model = Model {
        name: name.to_owned(),
        table: written.map(|(key, item)| (key.name.to_owned(), item.json())).collect(),
        repeats: repeats.map(|item| item.get(REPEATS)).transpose()?,
        ..Model::default()
    };
    if let Some(item) = own.item("sweep") {
        sweep::parse(item, &mut model, search)?;
    }
    let kinds = model.values_of("kind");
    if kinds.is_empty() {
        return Err(item.error(format!("\"{name}\" needs a `kind`: {}", KEYS[0].range)));
    } else if kinds.iter().any(|kind| *kind == "command") && model.values_of("command").is_empty() {
        return Err(item.error(format!("\"{name}\" needs a `command`, such as [\"python3\", \"train.py\"]")));
    }
    let point: Vec<_> = model.sweep.iter().map(|dimension| dimension.domain.at(0.0)).collect();
    let mut settings = model.settings(&point).map_err(|error| item.error(error))?;
    settings.vectors = model.values_of("vectors").iter().any(|path| path.is_string()).then(|| Hash::of(&[]));
    // Where the architecture is swept, each variant takes the settings that it has.
    let varies = |key: &str| model.values_of(key).len() > 1;
    for (key, item) in
        settings_in(own).filter(|(key, item)| !settings.has(key.scope) && item.json() != false && !varies("kind"))
    {
        match senseless(&settings, key) {
            Some(reason) => return Err(item.error(reason)),
            None if varies("pooling") => {}
            None => tracing::warn!(
                "{}",
                item.error(format!("{} has no effect on \"{name}\": it is for {}", key.name, key.scope))
            ),
        }
    }
    if kinds.iter().all(|kind| *kind == "nbsvm" || *kind == "command") {
        model.table.remove("vectors");
    }
    Ok(model)
}

/// Why a setting that this model lacks cannot just be passed over: it asks for another model than the one trained.
fn senseless(settings: &Settings, key: &Key) -> Option<&'static str> {
    match (settings.kind, key.name) {
        (Kind::Cnn, "pooling") if settings.pooling != Pooling::Max => Some(
            "a cnn takes the maximum of each filter and has no states to pool; use lstm, gru or mlstm for this pooling",
        ),
        (Kind::Cnn, "bidirectional") => Some("a cnn reads windows of words, which have no direction"),
        (Kind::Cnn, "layers") if settings.layers > 1 => {
            Some("a cnn has one layer of filters; lstm, gru and mlstm can be stacked")
        }
        (Kind::Nbsvm, "pooling" | "bidirectional" | "layers" | "vectors") => {
            Some("nbsvm counts words and word pairs: it has no vectors, layers, directions or pooling")
        }
        (Kind::Command, _) => Some("a command gets only its `params`: write this as params = { … }"),
        _ if key.scope == Scope::Command => Some("this is for kind = \"command\""),
        _ => None,
    }
}

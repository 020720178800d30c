//! The study file's `[defaults]` and `[models.NAME]` tables.

use indexmap::IndexSet;
use serde_json::Value;
use tenfold_common::allowed::{Allowed, schema_of};
use tenfold_common::hash::Hash;
use tenfold_common::models::pretrained::AUTO;
use tenfold_common::models::{Kind, Setting, Settings};
use tenfold_common::study::{Attachment, Model, Point, Search};
use tenfold_common::text::list;

use super::keys::ModelKeys;
use super::section::{Item, Section, StudyError};
use super::sweep;

pub fn parse(
    models: &[Item],
    defaults: Option<Section>,
    search: &Search,
) -> Result<Vec<Model>, StudyError> {
    let defaults = defaults
        .map(|defaults| checked(defaults, &["repeats", "optional"]))
        .transpose()?;
    models
        .iter()
        .map(|&item| model(item, defaults, search))
        .collect()
}

pub fn setting_keys() -> Vec<&'static str> {
    Setting::all()
        .map(|setting| setting.key.as_str())
        .collect::<IndexSet<_>>()
        .into_iter()
        .collect()
}

/// Families may give one key different ranges. This accepts what any of them does, and a model's
/// own family checks it again when its settings are resolved.
pub fn allowed_for(key: &str, value: &Value) -> Option<&'static Allowed> {
    let accepting =
        Setting::all().find(|setting| setting.key == key && setting.allowed.accepts(value));
    accepting
        .or(Setting::named(key))
        .map(|setting| &setting.allowed)
}

fn checked<'a>(section: Section<'a>, other_keys: &[&str]) -> Result<Section<'a>, StudyError> {
    for item in section
        .allow(&[&setting_keys(), other_keys].concat())?
        .items()
    {
        let value = item.json();
        let Some(allowed) = allowed_for(item.key(), &value) else {
            continue;
        };
        let is_list_of_values = value
            .as_array()
            .is_some_and(|values| values.iter().all(|one| allowed.accepts(one)));
        if is_list_of_values && !allowed.accepts(&value) {
            return Err(item.must_be(format!(
                "{allowed}; to try several values, list them under [models.NAME.sweep]"
            )));
        }
        item.check(value, allowed)?;
    }
    Ok(section)
}

fn model(table: Item, defaults: Option<Section>, search: &Search) -> Result<Model, StudyError> {
    let name = table.key();
    let own = checked(table.section()?, &["repeats", "optional", "sweep"])?;
    let mut model = Model {
        name: name.to_owned(),
        ..Model::default()
    };
    for item in defaults.into_iter().chain([own]).flat_map(Section::items) {
        if item.key() == "repeats" {
            let repeats = item.check(
                item.json(),
                &Allowed::of(&schema_of::<ModelKeys>()["properties"]["repeats"]),
            )?;
            model.repeats = repeats.as_u64().map(|repeats| repeats as u32);
        } else if item.key() == "optional" {
            model.is_optional = item.check(item.json(), &Allowed::Flag)? == true;
        } else if item.key() != "sweep" {
            model.table.insert(item.key().to_owned(), item.json());
        }
    }
    if let Some(item) = own.item("sweep") {
        sweep::parse(item, &mut model, search)?;
    }
    let kinds: Vec<&Kind> = model.kinds().collect();
    if kinds.is_empty() {
        let choices = Setting::named("kind")
            .map(|kind| kind.allowed.to_string())
            .unwrap_or_default();
        return Err(table.error(format!("\"{name}\" needs a `kind`: {choices}")));
    } else if kinds.iter().any(|kind| kind.setting("command").is_some())
        && model.values_of("command").is_empty()
    {
        return Err(table.error(format!(
            "\"{name}\" needs a `command`, such as [\"python3\", \"train.py\"]"
        )));
    }
    if model.values_of("pretrained").is_empty() && kinds.iter().all(|kind| kind.name == "encoder") {
        model.table.insert("pretrained".into(), AUTO.into());
    } else if model.values_of("pretrained").is_empty()
        && kinds.iter().any(|kind| kind.name == "encoder")
    {
        return Err(table.error(format!(
            "\"{name}\" needs `pretrained`, since it may be an encoder"
        )));
    }
    for kind in &kinds {
        let declined = kind.plain.family().own_keys().iter();
        for key in declined.filter(|key| own.item(key).is_none()) {
            let table = model.by_kind.entry(kind.name.clone()).or_default();
            table.insert(key.to_string(), Value::Null);
        }
    }
    // A revision belongs to the encoder that it is written beside.
    if own.item("pretrained").is_some() && own.item("revision").is_none() {
        model.table.shift_remove("revision");
    }
    choose_word_vectors(own, &mut model)?;
    let first_variant = first_variant(&model).map_err(|error| table.error(error))?;
    // Where the kind is swept, each variant takes the settings that it has.
    if let [kind] = kinds[..] {
        for item in own.items().filter(|item| item.json() != false) {
            check_use(item, &model, kind, &first_variant)?;
        }
    }
    // Files that only other kinds would use must not be read.
    let is_used = |key: &str| kinds.iter().any(|kind| kind.setting(key).is_some());
    model.table.retain(|key, _| {
        is_used(key) || Setting::named(key).is_some_and(|setting| !setting.allowed.names_files())
    });
    Ok(model)
}

/// A network reads either word vectors or an encoder. Its own choice comes before that of
/// `[defaults]`.
fn choose_word_vectors(own: Section, model: &mut Model) -> Result<(), StudyError> {
    let is_always_set = |key: &str| {
        let values = model.values_of(key);
        !values.is_empty() && values.iter().all(|value| value.is_string())
    };
    if is_always_set("pretrained") && is_always_set("vectors") {
        match (own.item("vectors"), own.item("pretrained")) {
            (Some(item), Some(_)) => {
                return Err(item.error("a model reads either `vectors` or `pretrained`, not both"));
            }
            (Some(_), None) => model.table.shift_remove("pretrained"),
            (None, _) => model.table.shift_remove("vectors"),
        };
    }
    Ok(())
}

/// The settings at the start of the sweep, with a stand-in for any word vectors that it may use.
fn first_variant(model: &Model) -> Result<Settings, tenfold_common::models::SettingsError> {
    let point: Point = model
        .sweep
        .iter()
        .map(|dimension| dimension.domain.at(0.0))
        .collect();
    let settings = model.settings(&point)?;
    if model
        .values_of("vectors")
        .iter()
        .any(|path| path.is_string())
    {
        return settings.with(Attachment::vectors("", Hash::of(&[]), 1).settings);
    }
    Ok(settings)
}

/// Warns of a setting that has no effect, and refuses one that asks for something that the model
/// cannot be.
fn check_use(
    item: Item,
    model: &Model,
    kind: &Kind,
    settings: &Settings,
) -> Result<(), StudyError> {
    let key = item.key();
    let Some(setting) = Setting::named(key).filter(|_| !settings.table().contains_key(key)) else {
        return Ok(());
    };
    let meant_for = if kind.setting(key).is_some() {
        // Another variant may use it.
        if ["pooling", "pretrained", "tune"]
            .iter()
            .any(|key| model.is_swept(key))
        {
            return Ok(());
        }
        settings.family().unused(key).unwrap_or_default().to_owned()
    } else if let Some(conflict) = settings.family().conflict(key, &item.json()) {
        return Err(item.error(conflict));
    } else if setting.kinds().eq(["command"]) {
        return Err(item.error("this is for kind = \"command\""));
    } else {
        list(setting.kinds())
    };
    tracing::warn!(
        "{}",
        item.error(format!(
            "{key} has no effect on \"{}\": it is for {meant_for}",
            model.name
        ))
    );
    Ok(())
}

//! What one setting changes, from pairs of models that differ in nothing else.

use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::Value;
use tenfold_common::models::Table;

use crate::model::{ModelReport, shown_settings};
use crate::results::{Comparison, Effect};

const PARAM: &str = "params.";
/// A model with one of these values is the one without the thing that the setting adds.
const BASE_VALUES: [&str; 5] = ["none", "unset", "last", "false", "0.0"];

/// Unless the user sets them, these come with an encoder, and are no second difference.
const FOLLOW_ENCODER: [&str; 4] = ["prefix", "depth", "max_length", "precision"];

struct Difference {
    setting: String,
    of_a: String,
    of_b: String,
}

/// The base is the model that comes first in the study, unless the other is plainly the one
/// without.
pub fn effects(models: &[ModelReport], comparisons: &[Comparison]) -> Vec<Effect> {
    let mut settings = HashMap::default();
    for report in models.iter().filter(|report| !report.is_swept()) {
        if let Some(variant) = report.record.variants.first() {
            settings.insert(
                report.name(),
                (
                    flatten(shown_settings(report.model, variant)),
                    &report.model.table,
                ),
            );
        }
    }
    let effect = |found: &Comparison| {
        let (mut a, written_a) = settings.get(found.a.as_str())?.clone();
        let (b, written_b) = settings.get(found.b.as_str())?;
        if a.get("pretrained") != b.get("pretrained") {
            a.retain(|key, _| {
                !FOLLOW_ENCODER.contains(&key.as_str()) || written_a.get(key) != written_b.get(key)
            });
        }
        let Difference {
            setting,
            of_a,
            of_b,
        } = only_difference(&a, b)?;
        let mut sides = [(found.a.clone(), of_a), (found.b.clone(), of_b)];
        if BASE_VALUES.contains(&sides[1].1.as_str()) {
            sides.reverse();
        }
        let [(base, from), (model, to)] = sides;
        let gain = found.gain_of(&model);
        let verdict = found.relation_of(&model);
        Some(Effect {
            dataset: found.dataset.clone(),
            setting,
            from,
            to,
            base,
            model,
            gain,
            verdict,
        })
    };
    comparisons.iter().filter_map(effect).collect()
}

/// Makes each of a command's params a setting of its own.
fn flatten(mut settings: Table) -> Table {
    settings.shift_remove("vectors_hash");
    settings.shift_remove("pretrained_hash");
    // Each encoder has a revision of its own, which is no second difference.
    if let Some(Value::String(revision)) = settings.shift_remove("revision")
        && let Some(Value::String(name)) = settings.get_mut("pretrained")
    {
        *name = format!("{name}@{revision:.7}");
    }
    if let Some(Value::Object(params)) = settings.shift_remove("params") {
        settings.extend(
            params
                .into_iter()
                .map(|(key, value)| (format!("{PARAM}{key}"), value)),
        );
    }
    settings
}

/// The three dropout settings count as one choice.
fn choice(key: &str) -> &str {
    if key.ends_with("dropout") && !key.starts_with(PARAM) {
        "dropout"
    } else {
        key
    }
}

/// A setting that one model leaves unset is a difference. One that it does not have at all, as
/// `hops` without self-attention, comes with another choice and is none.
fn only_difference(a: &Table, b: &Table) -> Option<Difference> {
    let all_keys: IndexSet<&str> = a.keys().chain(b.keys()).map(String::as_str).collect();
    let both_have =
        |key: &str| key.starts_with(PARAM) || a.contains_key(key) && b.contains_key(key);
    let keys: Vec<&str> = all_keys
        .iter()
        .copied()
        .filter(|key| both_have(key) && a.get(*key) != b.get(*key))
        .collect();
    let first = *keys.first()?;
    let is_one_choice = keys.iter().all(|key| choice(key) == choice(first));
    let is_same_family = first != "kind" || all_keys.iter().all(|key| both_have(key));
    let show = |settings: &Table| {
        keys.iter()
            .map(|key| show(key, settings.get(*key)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    (is_one_choice && is_same_family).then(|| Difference {
        setting: keys.join(", "),
        of_a: show(a),
        of_b: show(b),
    })
}

fn show(key: &str, value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => if matches!(key, "vectors" | "pretrained") {
            "none"
        } else {
            "unset"
        }
        .into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

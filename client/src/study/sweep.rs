//! The study file's `[models.NAME.sweep]` tables.

use serde_json::Value;
use tenfold_common::allowed::Allowed;
use tenfold_common::models::TRAIN_SHARE;
use tenfold_common::study::{Dimension, Domain, MAX_TRIALS, Method, Model, Search};

use super::keys::RangeKeys;
use super::models::{allowed_for, setting_keys};
use super::section::{Item, StudyError};

const PARAM: &str = "params.";

/// A command's params are swept as `params.NAME`, or by their bare names.
pub fn parse(sweep: Item, model: &mut Model, search: &Search) -> Result<(), StudyError> {
    let section = sweep.section()?;
    let is_command = model
        .table
        .get("kind")
        .is_some_and(|kind| kind == "command");
    if !is_command {
        section.allow(&setting_keys())?;
    }
    let as_param = |item: Item| {
        format!(
            "{PARAM}{}",
            item.key().strip_prefix(PARAM).unwrap_or(item.key())
        )
    };
    let mut items = Vec::new();
    for item in section.items() {
        match item.key() {
            "params" => items.extend(
                item.section()?
                    .items()
                    .map(|param| (as_param(param), param)),
            ),
            key if !is_command || matches!(key, "command" | "files" | TRAIN_SHARE) => {
                items.push((key.to_owned(), item))
            }
            _ => items.push((as_param(item), item)),
        }
    }
    for (key, item) in items {
        if key == "revision" {
            return Err(item.error("a revision cannot be swept; give each one a model of its own"));
        }
        let domain = domain(&key, item)?;
        if search.method == Some(Method::Grid) && domain.grid_size().is_none() {
            return Err(item.error(
                "a grid cannot cover a range of real numbers: add steps = N, or use method = \"random\" or \"tpe\"",
            ));
        }
        model.sweep.push(Dimension { key, domain });
    }
    if search.trials_for(model) > MAX_TRIALS {
        return Err(sweep.error(format!(
            "this grid has more than the limit of {MAX_TRIALS} points; set search.trials"
        )));
    }
    Ok(())
}

fn domain(key: &str, item: Item) -> Result<Domain, StudyError> {
    // A param may have any value.
    let check = |value: Value| match allowed_for(key, &value) {
        Some(allowed) => item.check(value, allowed),
        None => Ok(value),
    };
    let domain = match item.json() {
        Value::Array(values) => {
            Domain::List(values.into_iter().map(check).collect::<Result<_, _>>()?)
        }
        Value::Object(ends) if ends.contains_key("min") && ends.contains_key("max") => {
            let RangeKeys {
                min,
                max,
                log,
                steps,
            } = item.section()?.parse(Some(item))?;
            let whole = match allowed_for(key, &min) {
                Some(allowed) => matches!(allowed.when_set(), Allowed::Integer { .. }),
                None => min.is_i64() && max.is_i64(),
            };
            let min = check(min)?.as_f64().unwrap_or(f64::NAN);
            let max = check(max)?.as_f64().unwrap_or(f64::NAN);
            Domain::Range {
                min,
                max,
                log,
                whole,
                steps,
            }
        }
        _ => Domain::List(Vec::new()),
    };
    let expected = "a list of values, or a range such as { min = 0.1, max = 0.5 } with min below max, and above 0 if log = true";
    if domain.is_valid() {
        Ok(domain)
    } else {
        Err(item.must_be(expected))
    }
}

//! The study file's `[search]` and `[models.NAME.sweep]` tables.

use serde_json::Value;

use super::file::home;
use super::section::{Item, StudyError};
use super::{Dimension, Domain, MAX_TRIALS, Method, Model, Search};
use crate::settings::{KEYS, Key, Range};

pub const SEARCH_KEYS: &[(&str, Range)] = &[
    ("method", Range::OneOf(&["grid", "random", "tpe"])),
    ("trials", Range::Whole(1, MAX_TRIALS as u64)),
    ("time", Range::Text),
    ("racing", Range::Flag),
    ("parallel", Range::Whole(1, MAX_TRIALS as u64)),
];

pub fn search(item: Item) -> Result<Search, StudyError> {
    let (section, mut search) = (item.section()?.allow_keys(SEARCH_KEYS, home)?, Search::default());
    let duration =
        |written: &str| Some(humantime::parse_duration(written).ok()?.as_secs_f64()).filter(|seconds| *seconds > 0.0);
    search.method = section.listed("method", SEARCH_KEYS)?;
    search.trials = section.listed("trials", SEARCH_KEYS)?;
    search.seconds = section
        .item("time")
        .map(|item| item.parse(duration, "a duration such as \"90s\", \"30m\" or \"2h\""))
        .transpose()?;
    search.racing = section.listed("racing", SEARCH_KEYS)?.unwrap_or(search.racing);
    search.parallel = section.listed("parallel", SEARCH_KEYS)?.unwrap_or(search.parallel);
    Ok(search)
}

/// A command's params are swept as `params.NAME`, or by their bare names.
pub fn parse(sweep: Item, model: &mut Model, search: &Search) -> Result<(), StudyError> {
    let mut section = sweep.section()?;
    let is_command = model.table.get("kind").is_some_and(|kind| kind == "command");
    if !is_command {
        section = section.allow(&KEYS.iter().map(|key| key.name).collect::<Vec<_>>(), home)?;
    }
    let mut items = Vec::new();
    for item in section.items() {
        let param = |item: Item| format!("params.{}", item.key().strip_prefix("params.").unwrap_or(item.key()));
        match Key::named(item.key()) {
            Some(key) if key.name == "params" => {
                items.extend(item.section()?.items().map(|item| (param(item), None, item)))
            }
            Some(key) if !is_command || matches!(key.name, "command" | "files") => {
                items.push((key.name.into(), Some(key.range), item))
            }
            _ => items.push((param(item), None, item)),
        }
    }
    for (key, range, item) in items {
        let domain = domain(item, range)?;
        if search.method == Some(Method::Grid) && domain.grid_size().is_none() {
            return Err(item.error(
                "a grid cannot cover a range of real numbers: add steps = N, or use method = \"random\" or \"tpe\"",
            ));
        }
        model.sweep.push(Dimension { key, domain });
    }
    if search.trials_for(model) > MAX_TRIALS {
        return Err(sweep.error(format!("this grid has more than the limit of {MAX_TRIALS} points; set search.trials")));
    }
    Ok(())
}

/// `range` is the setting's; a param has none.
fn domain(item: Item, range: Option<Range>) -> Result<Domain, StudyError> {
    let check = |value: Value| range.map_or_else(|| Ok(value.clone()), |range| item.check(value.clone(), range));
    let domain = match item.json() {
        Value::Array(values) => Domain::List(values.into_iter().map(check).collect::<Result<_, _>>()?),
        Value::Object(ends) if ends.contains_key("min") && ends.contains_key("max") => {
            let section = item.section()?.allow(&["min", "max", "log", "steps"], |_| None)?;
            let (min, max) = (check(ends["min"].clone())?, check(ends["max"].clone())?);
            Domain::Range {
                whole: range.map_or(min.is_i64() && max.is_i64(), |range| matches!(range, Range::Whole(..))),
                min: min.as_f64().unwrap_or(f64::NAN),
                max: max.as_f64().unwrap_or(f64::NAN),
                log: section.get("log", Range::Flag)?.unwrap_or(false),
                steps: section.get("steps", Range::Whole(2, MAX_TRIALS as u64))?,
            }
        }
        _ => Domain::List(Vec::new()),
    };
    let expected =
        "a list of values, or a range such as { min = 0.1, max = 0.5 } with min below max, and above 0 if log = true";
    if domain.is_valid() { Ok(domain) } else { Err(item.must_be(expected)) }
}

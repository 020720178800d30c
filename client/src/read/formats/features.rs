//! The names of classes, which Hugging Face datasets keep beside a column of their numbers.

use std::borrow::Cow;

use serde_json::Value;

use crate::read::table::{BETWEEN_ITEMS, list_cell};

/// The key in the metadata of a Parquet or Arrow file.
pub const KEY: &str = "huggingface";

pub fn from_metadata(json: &str) -> Option<Value> {
    serde_json::from_str::<Value>(json)
        .ok()?
        .pointer("/info/features")
        .cloned()
}

/// For each column, its classes if it has any.
pub fn class_names<'a>(features: &'a Value, columns: &[String]) -> Vec<Option<&'a Vec<Value>>> {
    let names = |feature: &'a Value| {
        [feature, &feature["feature"], &feature[0]]
            .into_iter()
            .find_map(|found| found["names"].as_array())
    };
    columns
        .iter()
        .map(|column| names(&features[column]))
        .collect()
}

/// A cell with its class, or its list of them, by name. Unlabelled rows have the class -1.
pub fn named<'a>(cell: Cow<'a, str>, classes: Option<&'a Vec<Value>>) -> Cow<'a, str> {
    let Some(classes) = classes else { return cell };
    let name = |number: &str| {
        number
            .parse()
            .ok()
            .and_then(|at: usize| classes.get(at)?.as_str())
            .unwrap_or("")
    };
    list_cell(&Vec::from_iter(cell.split(BETWEEN_ITEMS).map(name))).into()
}

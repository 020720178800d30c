//! A JSON Schema for study files, made from the same tables of keys as the parser uses.

use serde_json::{Map, Value, json};

use super::file::{CV_KEYS, READING_KEYS, REPEATS, SOURCE_KEYS, TOP_KEYS};
use super::sweep::SEARCH_KEYS;
use crate::settings::{KEYS, Range, Settings};

fn of_range(range: Range) -> Value {
    match range {
        Range::Whole(low, high) => json!({"type": "integer", "minimum": low, "maximum": high}),
        Range::Real(low, high) => json!({"type": "number", "minimum": low, "maximum": high}),
        Range::Flag => json!({"type": "boolean"}),
        Range::OneOf(choices) => json!({"enum": choices}),
        Range::Text => json!({"type": "string", "minLength": 1}),
        Range::FileOrNone => json!({"anyOf": [{"type": "string", "minLength": 1}, {"const": false}]}),
        Range::Texts => json!({"type": "array", "items": {"type": "string"}}),
        Range::Table => json!({"type": "object"}),
        Range::Any => json!({}),
    }
}

fn table(keys: &[(&str, Range)]) -> Value {
    let properties: Map<String, Value> = keys.iter().map(|&(key, range)| (key.to_owned(), of_range(range))).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

pub fn json_schema() -> Value {
    let mut defaults = table(&[("repeats", REPEATS)]);
    let usual = Settings::default().all();
    for key in KEYS {
        let property = &mut defaults["properties"][key.name];
        *property = of_range(key.range);
        property["description"] = format!("For {}.", key.scope).into();
        if key.range.holds(&usual[key.name]) && key.name != "kind" {
            property["default"] = usual[key.name].clone();
        }
    }
    let mut model = defaults.clone();
    model["properties"]["sweep"] = json!({"type": "object", "additionalProperties": {"type": ["array", "object"]}});
    let mut dataset = table(&[SOURCE_KEYS, READING_KEYS].concat());
    dataset["required"] = json!(["path"]);
    let named = |each: Value| json!({"type": "object", "minProperties": 1, "additionalProperties": each});
    let mut study = table(TOP_KEYS);
    let tables = [
        ("cv", table(CV_KEYS)),
        ("search", table(SEARCH_KEYS)),
        ("defaults", defaults),
        ("datasets", named(dataset)),
        ("models", named(model)),
    ];
    tables.into_iter().for_each(|(key, schema)| study["properties"][key] = schema);
    study["required"] = json!(["datasets", "models"]);
    study["title"] = "Tenfold study".into();
    study["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    study
}

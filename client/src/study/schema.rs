//! A JSON Schema for study files, put together from the schemas of the types that parse them.

use serde_json::{Value, json};
use tenfold_common::allowed::schema_of;
use tenfold_common::models::{Kind, Setting};
use tenfold_common::text::list;

use super::keys::{DatasetKeys, ModelKeys, TopLevel};

pub fn json_schema() -> Value {
    let mut defaults = schema_of::<ModelKeys>();
    for setting in Setting::all() {
        defaults["properties"][&setting.key] = describe(setting);
    }
    let mut model = defaults.clone();
    model["properties"]["sweep"] =
        json!({"type": "object", "additionalProperties": {"type": ["array", "object"]}});
    let named =
        |each: Value| json!({"type": "object", "minProperties": 1, "additionalProperties": each});
    let mut study = schema_of::<TopLevel>();
    study["properties"]["defaults"] = defaults;
    study["properties"]["datasets"] = named(schema_of::<DatasetKeys>());
    study["properties"]["models"] = named(model);
    tidy(&mut study);
    study["required"] = json!(["datasets", "models"]);
    study["title"] = "Tenfold study".into();
    study["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    study
}

/// The setting's schema, with the kinds that have it, and without a default that depends on the
/// data.
fn describe(setting: &Setting) -> Value {
    let mut schema = setting.schema.clone();
    if setting.key != "kind" {
        let description = format!(
            "{} For {}.",
            schema["description"].as_str().unwrap_or_default(),
            list(setting.kinds())
        );
        schema["description"] = description.trim_start().into();
    }
    let is_recommended = Kind::all().iter().any(|kind| {
        kind.plain
            .family()
            .recommended(1, true)
            .contains_key(&setting.key)
    });
    if is_recommended || !setting.allowed.accepts(&schema["default"]) {
        schema["default"] = Value::Null;
    }
    schema
}

/// Makes a schema that schemars derived for JSON suit TOML, which has no null, and refuse unknown
/// keys.
fn tidy(schema: &mut Value) {
    if schema["anyOf"][1]["type"] == "null" {
        let inner = schema["anyOf"][0].take();
        if let (Some(outer), Value::Object(inner)) = (schema.as_object_mut(), inner) {
            outer.shift_remove("anyOf");
            outer.extend(inner);
        }
    }
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|keyword, value| {
        !matches!(keyword.as_str(), "$schema" | "title" | "format") && !value.is_null()
    });
    if keywords.get("default").is_some_and(Value::is_object) {
        keywords.shift_remove("default");
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("type", types @ Value::Array(_)) if types[1] == "null" => *types = types[0].take(),
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("anyOf" | "oneOf", Value::Array(choices)) => choices.iter_mut().for_each(tidy),
            ("additionalProperties" | "items", inner) => tidy(inner),
            _ => {}
        }
    }
}

//! The models that a bare dataset can be given by name, as they would stand in a study file.

use indexmap::IndexSet;

/// The networks are small, to finish quickly.
const NETWORK_DEFAULTS: &str = "\
[defaults]
hidden = 128
embedding = 128
learning_rate = 0.002
input_dropout = 0.3
";

/// Each model's name and settings.
const MODELS: [(&str, &str); 10] = [
    ("nbsvm", "kind = \"nbsvm\""),
    ("linear", "kind = \"linear\""),
    (
        "encoder",
        "kind = \"encoder\"\n\
         pretrained = \"auto\"     # by the data's language; or a name on the Hugging Face hub, or a folder",
    ),
    (
        "tuned",
        "kind = \"encoder\"\n\
         pretrained = \"auto\"\n\
         tune = 4                # the top layers that learn, or \"all\"",
    ),
    ("cnn", "kind = \"cnn\""),
    ("lstm", "kind = \"lstm\""),
    (
        "global-attention",
        "kind = \"lstm\"\npooling = \"global-attention\"",
    ),
    (
        "self-attention",
        "kind = \"lstm\"\npooling = \"self-attention\"",
    ),
    (
        "hierarchical-attention",
        "kind = \"gru\"\npooling = \"hierarchical-attention\"",
    ),
    (
        "encoder-attention",
        "kind = \"lstm\"\npooling = \"self-attention\"\npretrained = \"auto\"",
    ),
];

const DEFAULT: &str = "default";
const GROUPS: [(&str, &[&str]); 2] = [
    (DEFAULT, &["nbsvm", "linear", "encoder", "cnn"]),
    (
        "paper",
        &[
            "nbsvm",
            "cnn",
            "lstm",
            "global-attention",
            "self-attention",
            "hierarchical-attention",
        ],
    ),
];

/// Every model and group.
pub fn names() -> impl Iterator<Item = &'static str> {
    let models = MODELS.iter().map(|(name, _)| *name);
    models.chain(GROUPS.iter().map(|(name, _)| *name))
}

/// The default group also shows whether more labels would help, with a model that is quick.
pub fn top_level(chosen: &[String]) -> &'static str {
    let is_default = chosen.is_empty() || chosen.iter().any(|name| name == DEFAULT);
    if is_default {
        "curve = \"linear\"        # also trained on fewer rows, to show whether more labels would help\n"
    } else {
        ""
    }
}

/// All of a study file but its datasets.
pub fn study(chosen: &[String]) -> String {
    top_level(chosen).to_owned() + &tables(chosen)
}

/// The tables of the chosen models and groups, or of the default group if there are none. An
/// encoder or nbsvm is optional unless the user named it.
pub fn tables(chosen: &[String]) -> String {
    let default = [DEFAULT.to_owned()];
    let chosen = if chosen.is_empty() { &default } else { chosen };
    let mut names = IndexSet::new();
    for name in chosen {
        match GROUPS.iter().find(|(group, _)| group == name) {
            Some((_, members)) => names.extend(members.iter().copied()),
            None => names.extend([name.as_str()]),
        }
    }
    let mut tables = NETWORK_DEFAULTS.to_owned();
    for (name, settings) in names
        .iter()
        .filter_map(|name| MODELS.iter().find(|model| model.0 == *name))
    {
        tables += &format!("\n[models.{name}]\n{settings}\n");
        if chosen.iter().any(|named| named == name) {
            continue;
        }
        if settings.contains("pretrained") {
            tables +=
                "optional = true         # left out, with a warning, if it cannot be downloaded\n";
        } else if *name == "nbsvm" {
            tables += "optional = true         # left out if the target is a number\n";
        }
    }
    tables
}

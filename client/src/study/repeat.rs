//! The study file that is written beside a study's results, and that repeats it from anywhere.

use std::path::Path;

use tenfold_common::hash::Hash;
use tenfold_common::study::Study;
use toml::{Table, Value};

use super::StudyFile;

pub const FILE_NAME: &str = "study.toml";

/// The first line ends in a hash of the rest, which shows whether the user has edited it.
fn heading(body: &str) -> String {
    format!(
        "# `tenfold run` on this file repeats the study. {:.12}\n",
        Hash::of(body.as_bytes())
    )
}

/// Whether there is no file, or only one that Tenfold wrote and nobody has changed.
pub fn is_replaceable(path: &Path) -> bool {
    let is_unchanged = |text: String| {
        text.split_once('\n')
            .is_some_and(|(_, body)| text.starts_with(&heading(body)))
    };
    !path.exists() || std::fs::read_to_string(path).is_ok_and(is_unchanged)
}

/// The file as it was written, with what was settled from its surroundings: its name, its folder,
/// its device and the commits of its encoders. `None` if the folder's path is not Unicode.
pub(super) fn study_file(file: &StudyFile, study: &Study) -> Option<String> {
    let folder = Path::new(".").join(&file.folder).canonicalize().ok()?;
    let mut table = Table::new();
    table.insert("name".into(), study.protocol.name.as_str().into());
    table.insert("folder".into(), folder.to_str()?.into());
    table.insert("metric".into(), study.protocol.metric.name().into());
    table.extend(
        study
            .protocol
            .device
            .map(|device| ("device".into(), device.to_string().into())),
    );
    for (key, value) in &file.table {
        table.entry(key).or_insert_with(|| value.clone());
    }
    for (name, model) in table.get_mut("models")?.as_table_mut()? {
        if let Some((model, pinned)) = model.as_table_mut().zip(pinned_encoder(study, name)) {
            model.extend(pinned);
        }
    }
    let body = toml::to_string(&table).ok()?;
    Some(heading(&body) + &body)
}

/// The name and the commit of a model's encoder, if it has one from the hub and the same on every dataset.
fn pinned_encoder(study: &Study, name: &str) -> Option<[(String, Value); 2]> {
    let models = study.datasets.iter().flat_map(|dataset| &dataset.models);
    let mut encoders = models
        .filter(|model| model.name == name && !model.is_swept("pretrained"))
        .flat_map(|model| &model.attachments)
        .filter(|attachment| attachment.key == "pretrained")
        .map(|attachment| {
            ["pretrained", "revision"]
                .map(|key| Some((key, attachment.settings.get(key)?.as_str()?)))
        });
    let first = encoders.next()?;
    let [Some(name), Some(commit)] = first else {
        return None;
    };
    encoders
        .all(|other| other == first)
        .then(|| [name, commit].map(|(key, value)| (key.into(), value.into())))
}

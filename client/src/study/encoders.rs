//! Gives each model that names a pretrained encoder that encoder's files and conventions.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use tenfold_common::dataset::Dataset;
use tenfold_common::features::{EncoderFiles, Encoding};
use tenfold_common::models::encoder::Tune;
use tenfold_common::models::pretrained::{AUTO, RESOLVED, Resolved};
use tenfold_common::models::{DataSize, Spec, Table};
use tenfold_common::resources::GIB;
use tenfold_common::study::{Attachment, Dimension, Domain, Model, Point};
use tenfold_common::text::printable;
use tenfold_encoder::{Encoder, EncoderError, FILE_NAMES};

use super::prepare::{Blobs, PrepareError};
use crate::hub::Hub;
use crate::pretrained::{self, Found, PretrainedError};

/// Features are kept on disk, by the coordinator and by each worker that reads them.
pub const MAX_FEATURE_GIB: f64 = 32.0;

/// The encoders of one study. Each is fetched, hashed and checked once.
pub struct Encoders<'a> {
    folder: &'a Path,
    hub: &'a Hub,
    /// By name and revision.
    found: HashMap<(String, Option<String>), (Found, Resolved)>,
    checked: HashSet<Encoding>,
}

impl<'a> Encoders<'a> {
    /// `folder` is where relative paths start.
    pub fn new(folder: &'a Path, hub: &'a Hub) -> Self {
        Self {
            folder,
            hub,
            found: HashMap::default(),
            checked: HashSet::default(),
        }
    }

    /// Leaves out the optional models whose encoders cannot be downloaded, unless none would be left.
    pub fn attach(
        &mut self,
        models: Vec<Model>,
        dataset: &Dataset,
        blobs: &mut Blobs,
    ) -> Result<Vec<Model>, PrepareError> {
        let text_bytes = dataset.rows.iter().map(|row| row.text.len()).sum();
        let size = DataSize::new(dataset.rows.len(), text_bytes, dataset.targets.width());
        let mut kept = Vec::new();
        let mut left_out = Vec::new();
        for mut model in models {
            match self.attach_to(&mut model, dataset, &size, blobs) {
                Ok(()) => kept.push(model),
                Err(error @ PrepareError::Pretrained(_, PretrainedError::Hub(_)))
                    if model.is_optional =>
                {
                    left_out.push((model.name, error))
                }
                Err(error) => return Err(error),
            }
        }
        for (name, error) in left_out {
            if kept.is_empty() {
                return Err(error);
            }
            tracing::warn!(
                "{}",
                printable(&format!("the model \"{name}\" is left out: {error}"))
            );
        }
        Ok(kept)
    }

    fn attach_to(
        &mut self,
        model: &mut Model,
        dataset: &Dataset,
        size: &DataSize,
        blobs: &mut Blobs,
    ) -> Result<(), PrepareError> {
        if !model
            .kinds()
            .any(|kind| kind.setting("pretrained").is_some())
        {
            return Ok(());
        }
        let revision = model
            .table
            .get("revision")
            .and_then(Value::as_str)
            .map(str::to_owned);
        let names = model
            .values_of("pretrained")
            .into_iter()
            .filter_map(Value::as_str);
        for written in Vec::from_iter(names.map(str::to_owned)) {
            let name = if written == AUTO {
                pretrained::suitable_encoder(dataset)
            } else {
                &written
            };
            let failed = |error| PrepareError::Pretrained(name.to_owned(), error);
            let key = (name.to_owned(), revision.clone());
            if !self.found.contains_key(&key) {
                let found = self
                    .resolve(name, revision.as_deref(), blobs)
                    .map_err(failed)?;
                self.found.insert(key.clone(), found);
            }
            let (found, resolved) = &self.found[&key];
            let resolved = &Resolved {
                pairs: dataset.has_pairs(),
                ..resolved.clone()
            };
            model
                .attachments
                .push(attachment(&written, name, found, resolved));
            for point in extremes(model, &written) {
                let settings = model.settings(&point)?;
                let Some(encoding) = settings.family().encoding() else {
                    continue;
                };
                let features = settings.family().features();
                let gib = features.map_or(0.0, |(_, kind)| encoding.bytes(kind, size)) / GIB as f64;
                if gib > MAX_FEATURE_GIB {
                    return Err(PrepareError::TooManyFeatures(model.name.clone(), gib));
                }
                let mut whole = encoding;
                if let Spec::Encoder(encoder) = settings.spec() {
                    whole.usage.depth = encoder.depth();
                    if encoder.tune.layers(encoder.depth()) > encoder.depth() {
                        return Err(failed(EncoderError::TooManyTuned(encoder.depth()).into()));
                    }
                }
                if self.checked.insert(whole.clone()) {
                    Encoder::open(&found.files, &whole.usage)
                        .map_err(|error| failed(found.explain(error)))?;
                    if model.sweep.is_empty() {
                        tell_of(name, found, &whole);
                    }
                }
                if model.sweep.is_empty() {
                    tell_of_tuning(&model.name, settings.spec());
                }
            }
        }
        Ok(())
    }

    fn resolve(
        &self,
        name: &str,
        revision: Option<&str>,
        blobs: &mut Blobs,
    ) -> Result<(Found, Resolved), PretrainedError> {
        let found = pretrained::find(name, revision, self.folder, self.hub)?;
        let mut add = |name, path| {
            blobs
                .add_file(path)
                .map_err(|error| EncoderError::File(name, error))
        };
        let resolved = Resolved {
            files: EncoderFiles {
                config: add(FILE_NAMES.config, &found.files.config)?,
                tokenizer: add(FILE_NAMES.tokenizer, &found.files.tokenizer)?,
                weights: add(FILE_NAMES.weights, &found.files.weights)?,
            },
            width: found.config.width,
            layers: found.config.layers,
            max_tokens: found.config.max_tokens(),
            pooling: found.conventions.pooling,
            pairs: false,
        };
        Ok((found, resolved))
    }
}

fn attachment(written: &str, name: &str, found: &Found, resolved: &Resolved) -> Attachment {
    let table = |entries: &[(&str, Value)]| -> Table {
        entries
            .iter()
            .map(|(key, value)| (key.to_string(), value.clone()))
            .collect()
    };
    Attachment {
        key: "pretrained".into(),
        written: written.into(),
        settings: table(&[
            ("pretrained", json!(name)),
            ("revision", json!(found.commit)),
            (RESOLVED, json!(resolved)),
        ]),
        defaults: table(&[
            ("prefix", json!(found.conventions.prefix)),
            (
                "max_length",
                json!(found.conventions.max_length.min(resolved.max_tokens)),
            ),
            ("depth", json!(resolved.layers)),
            ("precision", json!("int8")),
        ]),
        blobs: resolved.files.into_array().to_vec(),
    }
}

/// The first point of a model's sweep with this encoder, and that point with each value of a list and
/// each end of a range.
fn extremes(model: &Model, encoder: &str) -> Vec<Point> {
    let choices = |dimension: &Dimension| match &dimension.domain {
        _ if dimension.key == "pretrained" => vec![encoder.into()],
        _ if dimension.key == "kind" => {
            let reading = model
                .kinds()
                .filter(|kind| kind.setting("pretrained").is_some());
            reading.map(|kind| kind.name.as_str().into()).collect()
        }
        Domain::List(values) => values.clone(),
        range => vec![range.at(0.0), range.at(1.0)],
    };
    let choices: Vec<Vec<Value>> = model.sweep.iter().map(choices).collect();
    let first: Point = choices.iter().map(|values| values[0].clone()).collect();
    let mut points = vec![first.clone()];
    for (at, values) in choices.iter().enumerate() {
        for value in &values[1..] {
            points.push_mut(first.clone())[at] = value.clone();
        }
    }
    // Whether `tune` fits depends on `depth`, so those two are tried together.
    if let Some(at) = model
        .sweep
        .iter()
        .position(|dimension| dimension.key == "depth")
    {
        let shallowest = choices[at].iter().min_by_key(|depth| depth.as_u64());
        for mut point in points.clone() {
            point[at] = shallowest.cloned().unwrap_or_default();
            points.push(point);
        }
    }
    points
}

fn tell_of(name: &str, found: &Found, Encoding { usage, .. }: &Encoding) {
    let commit = found
        .commit
        .as_ref()
        .map(|commit| format!(" at {commit:.7}"))
        .unwrap_or_default();
    let prefix = match usage.prefix.as_str() {
        "" => "no prefix".to_owned(),
        prefix => format!("the prefix {prefix:?}"),
    };
    let line = format!(
        "{name}{commit}: {} layers, up to {} tokens, {prefix}",
        usage.depth, usage.max_length
    );
    tracing::info!("{}", printable(&line));
}

fn tell_of_tuning(model: &str, spec: &Spec) {
    let Spec::Encoder(encoder) = spec else { return };
    let part = match encoder.tune {
        Tune::Top(0) => return,
        Tune::Top(layers) => format!("the top {layers} of {} layers", encoder.depth()),
        Tune::All => "all of its encoder".to_owned(),
    };
    tracing::info!(
        "{} tunes {part}: epochs = {}, batch = {}, learning_rate = {}",
        printable(model),
        encoder.epochs,
        encoder.batch,
        encoder.rate()
    );
}

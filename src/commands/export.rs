//! `export`.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tenfold_client::read::{Cause, Options, ReadError, read};
use tenfold_client::remote;
use tenfold_common::features::Encoding;
use tenfold_common::hash::Hash;
use tenfold_common::metrics::Estimate;
use tenfold_common::models::command::Command;
use tenfold_common::models::{Settings, Spec};
use tenfold_common::provenance::Provenance;
use tenfold_common::target::Threshold;
use tenfold_common::text::printable;
use tenfold_encoder::files_in;
use tenfold_proto::client::Connection;
use tenfold_proto::convert::{from_json, parse, parse_all};
use tenfold_proto::v1::export_request::Goal;
use tenfold_proto::v1::{ExportRequest, Exported};
use tenfold_training::checkpoint::Checkpoint;
use tenfold_training::exported::{self, ENCODER_FOLDER, FILES_FOLDER, MANIFEST, Manifest};
use tenfold_training::tuned::huggingface;

use crate::args::{Export, ExportFormat};
use crate::fault::Fault;
use crate::reference::{study_file, study_ref};
use crate::terminal::ProgressDisplay;
use crate::{local, output};

/// Whether `export` could have written this entry of a folder.
fn is_ours(name: &str, had_encoder: bool) -> bool {
    let numbered = |start: &str, end: &str| {
        name.strip_prefix(start)
            .and_then(|rest| rest.strip_suffix(end))
            .is_some_and(|number| number.parse::<usize>().is_ok())
    };
    [MANIFEST, FILES_FOLDER].contains(&name)
        || had_encoder && name == ENCODER_FOLDER
        || numbered("weights-", ".safetensors")
        || numbered("vocabulary-", ".txt")
        || numbered("fold-", "")
}

pub async fn export(args: &Export) -> Result<(), Fault> {
    let out = &args.out;
    let names = || {
        out.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
    };
    let earlier = Manifest::read(out).ok();
    let earlier_for_transformers = huggingface::own_files(out);
    if names().next().is_some() && earlier.is_none() && earlier_for_transformers.is_empty() {
        return Err(Fault::input(format!(
            "{} holds other files than an exported model; choose a new or empty folder",
            out.display()
        )));
    }
    let had_encoder = earlier
        .as_ref()
        .is_some_and(|earlier| earlier.settings.family().encoding().is_some());
    let for_huggingface = args.format == ExportFormat::Huggingface;
    let dataset = args.dataset.clone().unwrap_or_default();
    let model = args.model.clone().unwrap_or_default();
    let goal = args
        .min_precision
        .map(Goal::MinPrecision)
        .or(args.min_recall.map(Goal::MinRecall));
    if for_huggingface && goal.is_some() {
        return Err(Fault::input(
            "transformers applies no threshold; leave out --format huggingface to store one",
        ));
    }
    let dataset_hashes = current_dataset_hashes(args, args.refit || for_huggingface)?;
    let request = ExportRequest {
        study: Some(study_ref(args.study.as_deref().unwrap_or_default(), &args.place)?.into()),
        dataset,
        model,
        refit: args.refit,
        one_tuned_encoder: for_huggingface,
        goal,
        positive: args.positive.clone().unwrap_or_default(),
        dataset_hashes,
    };
    local::at(&args.place, Some(&args.training), async |connection| {
        connection.missing([]).await?;
        let mut display = ProgressDisplay::new();
        let mut ask = async || {
            remote::export(connection, request.clone(), |progress| {
                display.show(progress)
            })
            .await
        };
        let exported = match ask().await {
            Err(error) if error.is_transient() && args.place.access_file().is_some() => {
                remote::with_retries(ask).await?
            }
            // A state folder's coordinator may be that of a `run`, which never comes back.
            Err(error) if error.is_transient() => ask().await?,
            exported => exported?,
        };
        drop(display);
        // An earlier export stays whole until the new one has arrived.
        let staged = fs::create_dir_all(out)
            .and_then(|()| tempfile::tempdir_in(out))
            .map_err(Fault::writing(out))?;
        if for_huggingface {
            write_for_transformers(connection, &exported, staged.path()).await?;
        } else {
            write(connection, &exported, staged.path()).await?;
        }
        let is_old = |name: &String| match earlier {
            Some(_) => is_ours(name, had_encoder),
            None => earlier_for_transformers.contains(&name.as_str()),
        };
        if let Some(name) = names().find(|name| !is_old(name) && staged.path().join(name).exists())
        {
            return Err(Fault::input(format!(
                "{} is no part of the model there, and would be replaced; move it",
                out.join(name).display()
            )));
        }
        replace(out, staged.path(), names().filter(is_old)).map_err(Fault::writing(out))?;
        let provenance: Provenance = from_json(&exported.provenance_json)?;
        let form = if exported.is_refit {
            format!(
                "trained on all rows that the study was run on ({})",
                provenance.data.rows
            )
        } else if for_huggingface {
            "the one model that the study trained".to_owned()
        } else {
            format!("an ensemble of {}", exported.checkpoints.len())
        };
        let so_far = match (args.model.is_some(), exported.is_provisional) {
            (true, true) => " (the best so far of an unfinished sweep)",
            (true, false) => "",
            (false, true) => " (the best so far of an unfinished study)",
            (false, false) => " (the leader)",
        };
        output::print(printable(&format!(
            "exported {}{so_far} on {}, {form}, to {}",
            exported.variant,
            exported.dataset,
            out.display()
        )))?;
        if let Some(score) = provenance.scores.get(&provenance.metric) {
            let metric = provenance.metric;
            output::print(printable(&format!(
                "its cross-validated {} is {}",
                metric.title(provenance.positive.as_deref()),
                score.show(metric)
            )))?;
        } else {
            tracing::warn!(
                "its predictions cannot be read, so it records no score; run the study again"
            );
        }
        if let Some(threshold) = from_json(&exported.threshold_json)? {
            output::print(printable(&achievement(&threshold)))?;
        }
        Ok(())
    })
    .await
}

fn achievement(threshold: &Threshold) -> String {
    let show = |Estimate { mean, low, high }| {
        format!(
            "{:.1}% ({:.1} to {:.1})",
            100.0 * mean,
            100.0 * low,
            100.0 * high
        )
    };
    format!(
        "it names \"{}\" from a probability of {:.4}. On rows that had no say in their threshold, precision is {} and recall {}, with 95% intervals",
        threshold.class,
        threshold.value,
        show(threshold.precision),
        show(threshold.recall)
    )
}

/// The coordinator holds the data as it was when the study ran. A study file stands for its data as
/// it is now. Only a refit needs that, as a dataset with `time` always gets.
fn current_dataset_hashes(args: &Export, is_refit: bool) -> Result<HashMap<String, String>, Fault> {
    let mut hashes = HashMap::new();
    let file = study_file(args.study.as_deref().unwrap_or_default())
        .or_else(|fault| if is_refit { Err(fault) } else { Ok(None) })?;
    let Some(file) = file else {
        return Ok(hashes);
    };
    for entry in file.datasets {
        if !is_refit && entry.options.time.is_none()
            || args
                .dataset
                .as_ref()
                .is_some_and(|wanted| *wanted != entry.name)
        {
            continue;
        }
        match read(
            &entry.source,
            entry.test.as_ref(),
            &Options {
                near_duplicates: Some(false),
                ..entry.options
            },
        ) {
            Ok(reading) => {
                hashes.insert(entry.name, reading.dataset.content_hash().to_string());
            }
            // The data may be on another machine, and then there is no newer version here to be
            // mistaken about.
            Err(ReadError {
                cause: Cause::Io(error),
                ..
            }) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                return Err(Fault::input(format!(
                    "{error}. To refit on the stored rows, give the study's name"
                )));
            }
        }
    }
    Ok(hashes)
}

fn replace(out: &Path, staged: &Path, old: impl Iterator<Item = String>) -> std::io::Result<()> {
    for path in old.map(|name| out.join(name)) {
        if path.is_dir() {
            fs::remove_dir_all(path)?
        } else {
            fs::remove_file(path)?
        }
    }
    staged.read_dir()?.try_for_each(|entry| {
        entry.and_then(|entry| fs::rename(entry.path(), out.join(entry.file_name())))
    })
}

async fn download(connection: &Connection, hash: Hash, path: &Path) -> Result<(), Fault> {
    let file = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::File::create(path))
        .map_err(Fault::writing(path))?;
    Ok(connection
        .download(hash, tokio::fs::File::from_std(file), || ())
        .await?)
}

async fn fetch_checkpoint(
    connection: &Connection,
    hash: Hash,
    folder: &Path,
) -> Result<Checkpoint, Fault> {
    let file = tempfile::NamedTempFile::new_in(folder).map_err(Fault::writing(folder))?;
    download(connection, hash, file.path()).await?;
    Checkpoint::decode(fs::read(&file)?)
        .map_err(|error| Fault::failed(format!("checkpoint {hash:.12}: {error}")))
}

async fn fetch_encoder(
    connection: &Connection,
    encoding: &Encoding,
    folder: &Path,
) -> Result<(), Fault> {
    let paths = files_in(folder).into_array();
    for (hash, path) in encoding.files.into_array().into_iter().zip(paths) {
        download(connection, hash, &path).await?;
    }
    Ok(())
}

async fn write_for_transformers(
    connection: &Connection,
    exported: &Exported,
    folder: &Path,
) -> Result<(), Fault> {
    let settings: Settings = from_json(&exported.settings_json)?;
    let checkpoints: Vec<Hash> = parse_all(&exported.checkpoints)?;
    let found = (
        settings.spec(),
        settings.family().encoding(),
        &checkpoints[..],
    );
    let (Spec::Encoder(tuned), Some(encoding), &[hash]) = found else {
        return Err(Fault::failed(
            "the coordinator did not answer with one tuned encoder",
        ));
    };
    let checkpoint = fetch_checkpoint(connection, hash, folder).await?;
    let pretrained = tempfile::tempdir_in(folder).map_err(Fault::writing(folder))?;
    fetch_encoder(connection, &encoding, pretrained.path()).await?;
    huggingface::write(
        folder,
        tuned,
        &checkpoint,
        &exported.thresholds,
        &files_in(pretrained.path()),
    )
    .map_err(|error| Fault::failed(error.to_string()))
}

/// Its files, and the description that its predict step reads.
async fn write_command(
    connection: &Connection,
    command: &Command,
    exported: &Exported,
    folder: &Path,
) -> Result<(), Fault> {
    for (name, &hash) in &command.files {
        let path = folder.join(name);
        download(connection, hash, &path).await?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))
            .map_err(Fault::writing(&path))?;
    }
    if command.predict.is_empty() {
        return Ok(());
    }
    let checkpoints =
        (0..exported.checkpoints.len()).map(|member| format!("../fold-{member}/checkpoint"));
    let task = serde_json::json!({"params": command.params, "target": exported.target, "classes": exported.classes, "checkpoints": Vec::from_iter(checkpoints)});
    let written = fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join("task.json"), task.to_string()));
    written.map_err(Fault::writing(folder))
}

async fn write(connection: &Connection, exported: &Exported, folder: &Path) -> Result<(), Fault> {
    let settings: Settings = from_json(&exported.settings_json)?;
    let checkpoints: Vec<Hash> = parse_all(&exported.checkpoints)?;

    for (member, &hash) in checkpoints.iter().enumerate() {
        if matches!(settings.spec(), Spec::Command(_)) {
            let packed = tempfile::NamedTempFile::new_in(folder).map_err(Fault::writing(folder))?;
            download(connection, hash, packed.path()).await?;
            // Unpacking keeps every entry inside the folder.
            tar::Archive::new(packed.as_file())
                .unpack(folder.join(format!("fold-{member}")))
                .map_err(Fault::writing(folder))?;
        } else {
            let checkpoint = fetch_checkpoint(connection, hash, folder).await?;
            exported::write_member(folder, member, &checkpoint).map_err(Fault::writing(folder))?;
        }
    }
    if let Spec::Command(command) = settings.spec() {
        write_command(connection, command, exported, &folder.join(FILES_FOLDER)).await?;
    }
    if let Some(encoding) = settings.family().encoding() {
        fetch_encoder(connection, &encoding, &folder.join(ENCODER_FOLDER)).await?;
        exported::convert_encoder(folder, &encoding)
            .map_err(|error| Fault::failed(error.to_string()))?;
    }
    let Exported {
        study,
        dataset,
        variant,
        ..
    } = exported.clone();
    let text = from_json(&exported.text_columns_json)?;
    let mut manifest = Manifest {
        format: 0,
        target: parse(&exported.target)?,
        provenance: from_json(&exported.provenance_json)?,
        thresholds: exported.thresholds.clone(),
        threshold: from_json(&exported.threshold_json)?,
        pair: exported.pair_column.clone(),
        id: exported.id_column.clone(),
        study,
        dataset,
        variant,
        classes: exported.classes.clone(),
        text,
        settings,
        members: checkpoints.len(),
    };
    manifest.format = manifest.least_format();
    manifest.write(folder).map_err(Fault::writing(folder))
}

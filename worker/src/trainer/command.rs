//! `kind = "command"`: gives the user's program one fold, and reads its predictions.
//! `docs/commands.md` is the contract.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::{Role, Split};
use tenfold_common::hash::Hash;
use tenfold_common::models::command::Command as CommandSettings;
use tenfold_common::target::Decision;
use tenfold_common::task::{DeviceKind, Failure, Footprint, Outcome, Predictions, Scores, Task};

use tenfold_training::job::Observer;
use tenfold_training::program;

use super::answers::read_outputs;
use super::job::{Reporter, open, open_split};
use super::{OutputTail, Request};
use crate::pool::diagnose;

const PREDICTIONS: &str = "predictions.csv";
const VALIDATION_PREDICTIONS: &str = "validation_predictions.csv";
const CHECKPOINT: &str = "checkpoint";
const PREDICT_SECONDS: &str = "predict_seconds";
const REFIT_TEST_ROWS: usize = 10;

pub fn run(
    settings: &CommandSettings,
    task: &Task,
    request: &Request,
    reporter: &mut Reporter,
) -> Result<(Outcome, Predictions, Option<Hash>), Failure> {
    let blobs = &request.folder;
    let dataset: Dataset = open(blobs, task.dataset)?;
    let split = open_split(blobs, task, &dataset)?;
    if split.0.len() != dataset.rows.len() {
        return Err(Failure::crashed("its split does not fit its dataset"));
    }
    let folder = blobs.join("work");
    reporter.with_room("lay out a command's files", || {
        lay_out(settings, task, &dataset, &split, request, &folder)
            .inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    })?;
    // The program must not see the dataset blob, which holds the test labels.
    fs::remove_file(blobs.join(task.dataset.to_string())).map_err(Failure::crashed)?;
    let started = Instant::now();
    let output = execute(settings, request.gpu.as_deref(), &folder, reporter)
        .map_err(|failure| reporter.blame(failure))?;
    let train_seconds = started.elapsed().as_secs_f64();
    let targets = &dataset.targets;
    let read = |name: &str, rows: &[u32]| {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        read_outputs(&folder.join(name), rows.len(), targets).map_err(|failure| {
            let said = if output.is_empty() {
                String::new()
            } else {
                format!("; the command's output ended: {output}")
            };
            reporter.blame(Failure::new(
                failure.kind,
                format!("{name}: {}{said}", failure.message),
            ))
        })
    };
    let tested = split.rows(Role::Test);
    let probabilities = read(PREDICTIONS, &tested)?;
    let has_validation = folder.join(VALIDATION_PREDICTIONS).exists() && !is_refit(&split);
    let held_out = if has_validation {
        split.rows(Role::Validation)
    } else {
        Vec::new()
    };
    let outputs = read(VALIDATION_PREDICTIONS, &held_out)?;
    let truth = targets.values.select(&held_out);
    let decision = Decision::fit(task.objective, &truth, &outputs, targets.width());
    let validation = Scores::of(task.objective, &truth, &outputs, &decision);
    let test = Scores::of(
        task.objective,
        &targets.values.select(&tested),
        &probabilities,
        &decision,
    );
    let outcome = Outcome {
        device: DeviceKind::Cpu,
        hardware: String::new(),
        test,
        validation,
        curve: Vec::new(),
        best_epoch: 1,
        train_tokens: 0,
        train_seconds,
        chosen_c: None,
        chosen_temperature: None,
        footprint: footprint(&folder, tested.len()),
    };
    let checkpoint = request
        .wants_checkpoint
        .then(|| reporter.store(|file| pack(&folder, file)))
        .transpose()?;
    Ok((
        outcome,
        Predictions {
            probabilities,
            attention: Vec::new(),
            decision,
        },
        checkpoint,
    ))
}

fn footprint(folder: &Path, test_rows: usize) -> Footprint {
    let written = fs::read_to_string(folder.join(PREDICT_SECONDS)).unwrap_or_default();
    let seconds = written
        .trim()
        .parse::<f64>()
        .ok()
        .map(|seconds| seconds / test_rows as f64);
    Footprint {
        model_bytes: bytes_under(&folder.join(CHECKPOINT)).ok(),
        predict_seconds: seconds.filter(|seconds| seconds.is_finite() && *seconds >= 0.0),
    }
}

/// Of a file, or of all the files in a folder.
fn bytes_under(path: &Path) -> io::Result<u64> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_dir() {
        return Ok(metadata.len());
    }
    path.read_dir()?
        .map(|entry| bytes_under(&entry?.path()))
        .sum()
}

fn is_refit(split: &Split) -> bool {
    split.count(Role::Test) == 0
}

/// The rows of a part. A refit trains on all rows, and its other parts repeat some of them, so that
/// a program that was written for folds finds no empty file.
fn rows_of(split: &Split, role: Role) -> Vec<u32> {
    match role {
        Role::Training if is_refit(split) => {
            let mut rows = [split.rows(role), split.rows(Role::Validation)].concat();
            rows.sort_unstable();
            rows
        }
        Role::Test if is_refit(split) => (0..split.0.len() as u32).take(REFIT_TEST_ROWS).collect(),
        _ => split.rows(role),
    }
}

fn lay_out(
    settings: &CommandSettings,
    task: &Task,
    dataset: &Dataset,
    split: &Split,
    request: &Request,
    folder: &Path,
) -> io::Result<()> {
    fs::create_dir(folder)?;
    for (name, role) in [
        ("train.jsonl", Role::Training),
        ("validation.jsonl", Role::Validation),
        ("test.jsonl", Role::Test),
    ] {
        let mut file = BufWriter::new(File::create(folder.join(name))?);
        for index in rows_of(split, role) {
            let index = index as usize;
            let mut line = program::text_as_json(&dataset.rows[index].text);
            line["row"] = dataset.rows[index].record.into();
            if role != Role::Test {
                line["label"] = dataset
                    .targets
                    .values
                    .get(index)
                    .to_json(&dataset.targets.names);
            }
            if let Some(id) = dataset.ids.get(index) {
                line["id"] = id.as_str().into();
            }
            writeln!(file, "{line}")?;
        }
        file.flush()?;
    }
    // Many libraries accept only a 32-bit seed.
    let description = json!({
           "params": settings.params,
           "seed": task.seed % (1 << 31),
           "classes": dataset.targets.names,
           "target": dataset.targets.kind(),
           "metric": task.objective.metric,
           "refit": is_refit(split),
    "fixed_test": dataset.test_from.is_some(),
           "cores": settings.cores,
           "memory": settings.memory_bytes(),
           "gpu": request.gpu,
       });
    fs::write(folder.join("task.json"), description.to_string())?;
    // The files are copied and not linked, because the program may change them.
    for (name, hash) in &settings.files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let mut copy = File::create_new(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
        io::copy(
            &mut File::open(request.folder.join(hash.to_string()))?,
            &mut copy,
        )?;
        copy.set_permissions(fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Returns the end of its output. It counts as making progress while it prints or computes.
fn execute(
    settings: &CommandSettings,
    gpu: Option<&str>,
    folder: &Path,
    observer: &mut dyn Observer,
) -> Result<String, Failure> {
    let (program, arguments) = settings
        .command
        .split_first()
        .ok_or_else(|| Failure::crashed("the command is empty"))?;
    let cannot_start =
        |error: io::Error| Failure::crashed(format!("cannot start {program}: {error}"));
    let (mut reader, writer) = io::pipe().map_err(cannot_start)?;
    let mut command = Command::new(program::locate(program, folder));
    command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().map_err(cannot_start)?)
        .stderr(writer);
    // The worker's own setting stands, unless the command asks for cores.
    if settings.cores > 1 || std::env::var_os("OMP_NUM_THREADS").is_none() {
        command.env("OMP_NUM_THREADS", settings.cores.to_string());
    }
    command.envs(gpu.map(|gpu| ("CUDA_VISIBLE_DEVICES", gpu)));
    let mut child = command.spawn().map_err(cannot_start)?;
    drop(command);
    let (sender, pieces) = mpsc::sync_channel(16);
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while reader
            .read(&mut buffer)
            .is_ok_and(|length| length > 0 && sender.send(buffer[..length].to_vec()).is_ok())
        {
        }
    });
    let mut tail = OutputTail::default();
    let mut used = None;
    let mut looked = Instant::now();
    let status = loop {
        match pieces.recv_timeout(Duration::from_millis(50)) {
            Ok(piece) => {
                tail.push(&piece);
                observer.advanced();
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                std::thread::sleep(Duration::from_millis(2))
            }
        }
        if let Some(status) = child.try_wait().map_err(Failure::crashed)? {
            break status;
        } else if looked.elapsed() > Duration::from_secs(1) {
            looked = Instant::now();
            if std::mem::replace(&mut used, group_ticks()) != used || used.is_none() {
                observer.advanced();
            }
        }
    };
    // A process that the program left running may hold the pipe open.
    for piece in
        std::iter::from_fn(|| pieces.recv_timeout(Duration::from_millis(100)).ok()).take(64)
    {
        tail.push(&piece);
    }
    if status.success() {
        Ok(tail.text())
    } else {
        Err(diagnose(program, status, &tail.text()))
    }
}

/// The CPU time of the other processes in this group, where the system tells it.
fn group_ticks() -> Option<u64> {
    let own = std::process::id().to_string();
    let ticks = |entry: fs::DirEntry| {
        entry
            .file_name()
            .to_str()
            .filter(|id| id.parse::<u32>().is_ok() && *id != own)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        fields
            .get(11..15)
            .filter(|_| fields[2] == own)?
            .iter()
            .map(|field| field.parse::<u64>().ok())
            .sum::<Option<u64>>()
    };
    Some(
        fs::read_dir("/proc")
            .ok()?
            .flatten()
            .filter_map(ticks)
            .sum(),
    )
}

/// A tar archive of the file or folder `checkpoint`, which is empty if the program left none.
fn pack(folder: &Path, into: &mut File) -> io::Result<()> {
    let path = folder.join(CHECKPOINT);
    let mut archive = tar::Builder::new(into);
    archive.mode(tar::HeaderMode::Deterministic);
    if path.is_dir() {
        archive.append_dir_all(CHECKPOINT, path)?;
    } else if path.exists() {
        archive.append_path_with_name(path, CHECKPOINT)?;
    }
    archive.finish()
}

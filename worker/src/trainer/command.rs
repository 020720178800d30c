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
use tenfold_common::task::{DeviceKind, Failure, FailureKind, Outcome, Predictions, Scores, Task};
use tenfold_training::job::Observer;

use super::job::{Reporter, open};
use super::{OutputTail, Request};
use crate::pool::diagnose;

const PREDICTIONS: &str = "predictions.csv";
const VALIDATION_PREDICTIONS: &str = "validation_predictions.csv";
const CHECKPOINT: &str = "checkpoint";
const REFIT_TEST_ROWS: usize = 10;
/// How far a row of probabilities may be from summing to 1, as it is when printed to two places.
const SUM_TOLERANCE: f32 = 0.02;

pub fn run(
    settings: &CommandSettings,
    task: &Task,
    request: &Request,
    reporter: &mut Reporter,
) -> Result<(Outcome, Predictions, Option<Hash>), Failure> {
    let blobs = &request.folder;
    let dataset: Dataset = open(blobs, task.dataset)?;
    let split: Split = open(blobs, task.split)?;
    if split.0.len() != dataset.rows.len() {
        return Err(Failure::crashed("its split does not fit its dataset"));
    }
    let folder = blobs.join("work");
    reporter
        .with_room(|| {
            lay_out(settings, task, &dataset, &split, request, &folder)
                .inspect_err(|_| drop(fs::remove_dir_all(&folder)))
        })
        .map_err(|error| {
            Failure::crashed(format!("cannot lay out the command's files: {error}"))
        })?;
    // The program must not see the dataset blob, which holds the test labels.
    fs::remove_file(blobs.join(task.dataset.to_string())).map_err(Failure::crashed)?;
    let started = Instant::now();
    let output = execute(settings, request.gpu.as_deref(), &folder, reporter)?;
    let train_seconds = started.elapsed().as_secs_f64();
    let answer = |name: &str, role: Role| {
        let labels = dataset.classes().labels_of(&split.rows(role));
        let probabilities = if labels.is_empty() {
            Vec::new()
        } else {
            read_probabilities(&folder.join(name), labels.len(), &dataset.classes().names)?
        };
        Ok((
            Scores::of(task.objective, &labels, &probabilities),
            probabilities,
        ))
    };
    let in_file = |name: &'static str| {
        let said = if output.is_empty() {
            String::new()
        } else {
            format!("; the command's output ended: {output}")
        };
        move |failure: Failure| {
            Failure::new(failure.kind, format!("{name}: {}{said}", failure.message))
        }
    };
    let (test, probabilities) = answer(PREDICTIONS, Role::Test).map_err(in_file(PREDICTIONS))?;
    let has_validation = folder.join(VALIDATION_PREDICTIONS).exists() && !is_refit(&split);
    let validation = has_validation.then(|| answer(VALIDATION_PREDICTIONS, Role::Validation));
    let validation = validation
        .transpose()
        .map_err(in_file(VALIDATION_PREDICTIONS))?
        .and_then(|(scores, _)| scores);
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
        },
        checkpoint,
    ))
}

fn is_refit(split: &Split) -> bool {
    split.count(Role::Test) == 0
}

/// The rows of a part. A refit trains on all rows, and its other parts repeat some of them, so that
/// a program that was written for folds finds no empty file.
fn rows_of(split: &Split, role: Role) -> Vec<u32> {
    match role {
        Role::Training if is_refit(split) => (0..split.0.len() as u32).collect(),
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
            let row = &dataset.rows[index as usize];
            let label = dataset.classes().name_of(index as usize);
            writeln!(
                file,
                "{}",
                if role == Role::Test {
                    json!({"text": row.text})
                } else {
                    json!({"text": row.text, "label": label})
                }
            )?;
        }
        file.flush()?;
    }
    // Many libraries accept only a 32-bit seed.
    let description = json!({
        "params": settings.params,
        "seed": task.seed % (1 << 31),
        "classes": dataset.classes().names,
        "metric": task.objective.metric,
        "refit": is_refit(split),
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
    let mut command = Command::new(if program.contains('/') {
        folder.join(program)
    } else {
        program.into()
    });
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

/// A line for each row, a column for each class, and optionally a header that gives the classes'
/// order.
fn read_probabilities(path: &Path, rows: usize, classes: &[String]) -> Result<Vec<f32>, Failure> {
    let file = File::open(path)
        .map_err(|error| Failure::crashed(format!("the command did not write it ({error})")))?;
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(file);
    let mut records = reader
        .records()
        .take(rows + 2)
        .collect::<Result<Vec<_>, _>>()
        .map_err(Failure::crashed)?;
    let named = |header: &csv::StringRecord| {
        classes
            .iter()
            .map(|class| header.iter().position(|name| name == class))
            .collect::<Option<Vec<_>>>()
    };
    let is_wordy =
        |record: &csv::StringRecord| record.iter().any(|cell| cell.parse::<f32>().is_err());
    // Classes named 0 and 1 make a header that looks like a row.
    let header = records
        .first()
        .filter(|first| records.len() == rows + 1 || is_wordy(first))
        .and_then(named);
    let skipped = records.drain(..usize::from(header.is_some())).count();
    if records
        .first()
        .is_some_and(|first| skipped == 0 && is_wordy(first))
    {
        return Err(Failure::crashed(format!(
            "its first line is neither numbers nor a header with the classes {}",
            classes.join(", ")
        )));
    } else if records.len() != rows {
        return Err(Failure::crashed(format!(
            "it has {} lines of probabilities, and there are {rows} texts",
            if records.len() > rows {
                "more".into()
            } else {
                records.len().to_string()
            }
        )));
    }
    let columns = header.unwrap_or_else(|| (0..classes.len()).collect());
    let mut probabilities = Vec::with_capacity(rows * classes.len());
    for (line, record) in (skipped + 1..).zip(&records) {
        let row: Option<Vec<f32>> = columns
            .iter()
            .map(|&column| record.get(column)?.parse().ok())
            .collect();
        let row = row.filter(|_| skipped > 0 || record.len() == classes.len());
        let row = row.ok_or_else(|| {
            Failure::crashed(format!(
                "line {line} must hold {} numbers, one for each class",
                classes.len()
            ))
        })?;
        let sum: f32 = row.iter().sum();
        if !sum.is_finite() {
            return Err(Failure::new(
                FailureKind::Diverged,
                format!("line {line} holds NaN or infinity"),
            ));
        } else if row.iter().any(|probability| *probability < 0.0)
            || (sum - 1.0).abs() > SUM_TOLERANCE
        {
            return Err(Failure::crashed(format!(
                "line {line} must hold probabilities, none negative and summing to 1, but its sum is {sum}"
            )));
        }
        probabilities.extend(row.iter().map(|probability| probability.abs() / sum));
    }
    Ok(probabilities)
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

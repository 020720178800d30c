//! A user's own program as a model: where it is, what it is given, and its predict step.
//! `docs/commands.md` is the contract.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tenfold_common::target::TargetKind;
use tenfold_common::text::BETWEEN_PAIR;

/// Stands for the Python that Tenfold is installed in, so that a task names no machine's path.
const PYTHON: &str = "{python}";

/// How far a row of probabilities may be from summing to 1, as it is when printed to two places.
const SUM_TOLERANCE: f32 = 0.02;

/// What to start for the first word of a command whose files are in `folder`.
pub fn locate(program: &str, folder: &Path) -> PathBuf {
    if program == PYTHON {
        let beside = std::env::current_exe().map(|own| own.with_file_name("python3"));
        beside
            .ok()
            .filter(|path| path.exists())
            .unwrap_or("python3".into())
    } else if program.contains('/') {
        folder.join(program)
    } else {
        program.into()
    }
}

pub fn text_as_json(text: &str) -> Value {
    match text.split_once(BETWEEN_PAIR) {
        Some((text, pair)) => json!({"text": text, "pair": pair}),
        None => json!({"text": text}),
    }
}

/// Each message follows the name of a row.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadOutputs {
    #[error("holds NaN or infinity")]
    NotFinite,
    #[error("must hold probabilities, each from 0 to 1")]
    OutOfRange,
    #[error("must hold probabilities, none negative and summing to 1, but its sum is {0}")]
    Sum(f32),
}

/// A program's outputs for one text. Those of classes are scaled to sum to 1.
pub fn checked(mut row: Vec<f32>, target: TargetKind) -> Result<Vec<f32>, BadOutputs> {
    let sum: f32 = row.iter().sum();
    match target {
        _ if !sum.is_finite() => return Err(BadOutputs::NotFinite),
        TargetKind::Labels if row.iter().any(|share| !(0.0..=1.0).contains(share)) => {
            return Err(BadOutputs::OutOfRange);
        }
        TargetKind::Class
            if row.iter().any(|share| *share < 0.0) || (sum - 1.0).abs() > SUM_TOLERANCE =>
        {
            return Err(BadOutputs::Sum(sum));
        }
        TargetKind::Class => row.iter_mut().for_each(|share| *share = share.abs() / sum),
        _ => {}
    }
    Ok(row)
}

/// Each message follows "its predict step".
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("cannot start {0}: {1}")]
    Start(String, io::Error),
    #[error("ended before it answered ({0})")]
    Ended(String),
    #[error(
        "must print only a JSON list with {width} numbers for each text, but for {texts} texts it printed: {line:.200}"
    )]
    Answer {
        width: usize,
        texts: usize,
        line: String,
    },
    #[error("gave an answer that {0}")]
    Outputs(#[from] BadOutputs),
}

/// A running program that gets a line for each batch of texts, and answers with a line.
pub struct PredictStep {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl PredictStep {
    pub fn start(program: &str, arguments: &[String], folder: &Path) -> Result<Self, StepError> {
        let cannot_start = |error| StepError::Start(program.into(), error);
        let folder = std::path::absolute(folder).map_err(cannot_start)?;
        let mut child = Command::new(locate(program, &folder))
            .args(arguments)
            .current_dir(folder)
            // An answer that stayed in Python's buffer would be waited for without end.
            .env("PYTHONUNBUFFERED", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(cannot_start)?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, answers })
    }

    /// `[texts, width]`. The program does not see empty texts, whose outputs are 0.
    pub fn predict(
        &mut self,
        texts: &[String],
        target: TargetKind,
        width: usize,
    ) -> Result<Vec<f32>, StepError> {
        let mut outputs = vec![0.0; texts.len() * width];
        let asked = Vec::from_iter((0..texts.len()).filter(|&at| !texts[at].is_empty()));
        if asked.is_empty() {
            return Ok(outputs);
        }
        let line = self.ask(asked.iter().map(|&at| text_as_json(&texts[at])).collect())?;
        let rows = serde_json::from_str::<Vec<Vec<f32>>>(&line).ok();
        let rows = rows
            .filter(|rows| rows.len() == asked.len() && rows.iter().all(|row| row.len() == width));
        let rows = rows.ok_or(StepError::Answer {
            width,
            texts: asked.len(),
            line,
        })?;
        for (at, row) in asked.into_iter().zip(rows) {
            outputs[at * width..][..width].copy_from_slice(&checked(row, target)?);
        }
        Ok(outputs)
    }

    fn ask(&mut self, batch: Value) -> Result<String, StepError> {
        let mut line = String::new();
        let input = self.child.stdin.as_mut().expect("it is piped");
        let sent = input.write_all(format!("{batch}\n").as_bytes());
        if sent
            .and_then(|()| self.answers.read_line(&mut line))
            .is_ok_and(|length| length > 0)
        {
            return Ok(line);
        }
        let _ = self.child.kill();
        let status = self.child.wait();
        Err(StepError::Ended(status.map_or_else(
            |error| error.to_string(),
            |status| status.to_string(),
        )))
    }
}

impl Drop for PredictStep {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

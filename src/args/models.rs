//! The flags of the commands that write and use an exported model.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};

use super::{Format, Place, Reading, Training};

fn share(written: &str) -> Result<f64, String> {
    let found = written
        .parse()
        .ok()
        .filter(|&share| share > 0.0 && share <= 1.0);
    found.ok_or_else(|| "expected a share above 0 and at most 1, such as 0.9".into())
}

fn probability(written: &str) -> Result<f32, String> {
    let found = written
        .parse()
        .ok()
        .filter(|number| (0.0..=1.0).contains(number));
    found.ok_or_else(|| "expected a probability from 0 to 1, such as 0.8".into())
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// `tenfold predict`
    Tenfold,
    /// transformers, for a fine-tuned encoder. It refits, unless the study trained only one model
    Huggingface,
}

#[derive(Debug, Args)]
pub struct Export {
    /// A study's name, file or number, as in '#3' [default: the latest]
    pub study: Option<String>,
    /// Needed if the study has several
    #[arg(long)]
    pub dataset: Option<String>,
    /// A swept model exports its winner [default: the leader]
    #[arg(long)]
    pub model: Option<String>,
    /// The folder to write
    #[arg(long, short, value_name = "DIR")]
    pub out: PathBuf,
    /// Train one model on all rows, in place of the ensemble of the folds
    #[arg(long)]
    pub refit: bool,
    /// Store the threshold with the best recall among those with this precision, as in 0.9
    #[arg(long, value_name = "P", value_parser = share, group = "goal")]
    pub min_precision: Option<f64>,
    /// Store the threshold with the best precision among those with this recall
    #[arg(long, value_name = "R", value_parser = share, group = "goal")]
    pub min_recall: Option<f64>,
    /// The class or label that the threshold is for [default: the study's positive class]
    #[arg(
        long,
        value_name = "CLASS",
        allow_hyphen_values = true,
        requires = "goal"
    )]
    pub positive: Option<String>,
    /// What loads the folder
    #[arg(long, default_value = "tenfold")]
    pub format: ExportFormat,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub training: Training,
}

#[derive(Debug, Args)]
pub struct Predict {
    /// A folder that `export` wrote
    #[arg(value_name = "DIR")]
    pub model: PathBuf,
    /// A text on each line, or a table if it is named like one or --text is given [default:
    /// standard input]
    pub file: Option<String>,
    /// Show each word's and sentence's attention: in colour on a terminal, and else as JSON
    #[arg(long)]
    pub explain: bool,
    /// Print a line of JSON for each text in place of CSV
    #[arg(long)]
    pub json: bool,
    /// Read a line of JSON for each text, as the lines arrive: an object with the model's columns, or a string
    #[arg(long)]
    pub jsonl: bool,
    /// Give only the K most probable classes or labels, best first
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..))]
    pub top: Option<u32>,
    /// Name no class or label whose probability is lower
    #[arg(long, value_name = "T", value_parser = probability)]
    pub threshold: Option<f32>,
    /// Run networks in bfloat16 where the CPU has it. Probabilities then differ slightly between
    /// machines
    #[arg(long)]
    pub fast: bool,
    /// A table's column of texts, by name or by position from 1. Give it several times to join
    /// columns
    #[arg(long, value_name = "COLUMN")]
    pub text: Vec<String>,
    /// For a model of pairs, a table's column of second texts. In a line, a tab comes before that text
    #[arg(long, value_name = "COLUMN")]
    pub pair: Option<String>,
    /// A table's column to copy into the output [default: the study's `id`, if the table has it]
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args)]
#[command(
    after_help = "Unless they are given, the columns and the mapping of labels are those of the model's study."
)]
pub struct Evaluate {
    /// A folder that `export` wrote
    #[arg(value_name = "MODEL")]
    pub model: PathBuf,
    /// Labelled rows that the model has not seen: a file, folder, archive, URL or builtin:NAME
    pub data: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub reading: Reading,
}

//! The commands and their flags.

mod data;
mod models;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use tenfold_client::study::line_up;
use tenfold_common::folds::CrossValidation;
use tenfold_common::metrics::Metric;
use tenfold_common::resources::parse_memory;

use tenfold_coordinator::scheduler::Policy;
use tenfold_proto::work::MAX_SLOTS;
use tenfold_worker::{Config, DeviceChoice};

pub use self::data::{Format, Reading};
pub use self::models::{Evaluate, Export, ExportFormat, Predict};

const STATE: &str = ".tenfold";

/// Cross-validates text classifiers, on one machine or a cluster, and says which is really better.
#[derive(Debug, Parser)]
#[command(
    name = "tenfold",
    version,
    after_help = "Exit status: 0 done, 1 the work failed or is incomplete, 2 bad input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How logs are written to standard error. TENFOLD_LOG sets their level, as in `debug`
    #[arg(
        long,
        global = true,
        env = "TENFOLD_LOG_FORMAT",
        default_value = "text",
        display_order = 900
    )]
    pub log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
    /// For the Python package: JSON, with events among the logs. The command stops when standard input ends.
    #[value(hide = true)]
    Events,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a whole study on this machine
    Run(Run),
    /// Show how a dataset is read
    Inspect(Inspect),
    /// Write a commented study file for a dataset
    Init(Init),
    /// Serve a cluster
    Coordinator(Coordinator),
    /// Train for a coordinator
    Worker(Worker),
    /// Send a study to a coordinator
    Submit(Submit),
    /// Show studies, workers and failures
    Status(Status),
    /// Stop a study, and keep its results
    Cancel(Named),
    /// Delete a study, with the results and blobs that no other study needs
    Delete(Named),
    /// Free disk space: remove checkpoints but the leaders', features and caches. Results stay
    Gc(Gc),
    /// Copy a state folder, even while a coordinator is running on it
    Backup(Backup),
    /// Write a study's report from its stored predictions
    Report(Report),
    /// Write a trained model to a folder
    Export(Export),
    /// Label new texts with an exported model
    Predict(Predict),
    /// Score an exported model on new labelled data
    Evaluate(Evaluate),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema for study files
    Schema,
    #[command(hide = true)]
    Trainer { setup: String },
    #[command(hide = true)]
    Answer { model: PathBuf },
    #[command(hide = true)]
    LineUp {
        #[arg(value_parser = PossibleValuesParser::new(line_up::names()))]
        names: Vec<String>,
    },
}

fn duration(written: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 86_400);
    let seconds = written
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let found = seconds
        .or(humantime::parse_duration(written).ok())
        .filter(|found| *found <= LONGEST);
    found.ok_or_else(|| "expected a duration such as 30s, 5m or 1h".into())
}

fn at_least_a_second(written: &str) -> Result<Duration, String> {
    Some(duration(written)?)
        .filter(|found| found.as_secs() > 0)
        .ok_or_else(|| "expected a second or more".into())
}

/// What a study file would set for a bare dataset.
#[derive(Debug, Args, Default, PartialEq)]
#[command(next_help_heading = "Comparing models on a bare dataset")]
pub struct ComparisonFlags {
    /// What ranks the models [default: accuracy, or macro_f1 where the classes are skewed; micro_f1 for
    /// several labels, and rmse for numbers]
    #[arg(long, value_parser = metric())]
    pub metric: Option<Metric>,
    /// The number of folds [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=i64::from(CrossValidation::MAX_FOLDS)))]
    pub folds: Option<u32>,
    /// The models to compare, with commas between them. `default` is nbsvm, linear, encoder and cnn,
    /// and `paper` is nbsvm and five networks
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = PossibleValuesParser::new(line_up::names()))]
    pub models: Vec<String>,
}

fn metric() -> impl TypedValueParser<Value = Metric> {
    PossibleValuesParser::new(Metric::ALL.map(Metric::name)).try_map(|name| name.parse::<Metric>())
}

#[derive(Debug, Args)]
pub struct Training {
    /// How many folds train at once on each device [default: as many as its cores and memory allow]
    #[arg(long, short, env = "TENFOLD_JOBS", value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SLOTS)))]
    pub jobs: Option<u32>,
    /// The cores that tasks share. Those that are idle are lent to fine-tuning [default: --jobs, or
    /// all]
    #[arg(long, env = "TENFOLD_CORES", value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SLOTS)))]
    pub cores: Option<u32>,
    /// The memory that tasks share, as in 16GiB [default: all, or with --jobs no limit]
    #[arg(long, env = "TENFOLD_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<u64>,
    /// auto, cpu, cuda (every GPU), cuda:N or wgpu
    #[arg(long, env = "TENFOLD_DEVICE", default_value = "auto")]
    pub device: DeviceChoice,
    /// How often a long task saves its state [default: 3m]
    #[arg(long, env = "TENFOLD_SNAPSHOT_EVERY", value_name = "DURATION", value_parser = duration)]
    pub snapshot_every: Option<Duration>,
    /// Check every kernel of a GPU against the plain operations first, and not just one model's
    #[arg(long)]
    pub check_kernels: bool,
}

impl Training {
    pub fn config(&self, dial: tenfold_worker::AccessSource, state: PathBuf) -> Config {
        let snapshot_interval = self.snapshot_every.unwrap_or(Config::SNAPSHOT_INTERVAL);
        let cache_bytes = Config::CACHE_GIB << 30;
        Config {
            dial,
            name: None,
            device: self.device,
            jobs: self.jobs,
            cores: self.cores,
            memory: self.memory,
            state,
            cache_bytes,
            allow_commands: true,
            snapshot_interval,
            exit_when_idle: None,
            thorough: self.check_kernels,
        }
    }
}

#[derive(Debug, Args, Default)]
pub struct Failures {
    /// How long a task may make no progress before it counts as hung [default: 10m]
    #[arg(long, env = "TENFOLD_STALL", value_name = "DURATION", value_parser = at_least_a_second)]
    pub stall: Option<Duration>,
    /// How often a task that crashes or hangs is tried again [default: 3]
    #[arg(long, env = "TENFOLD_RETRIES", value_name = "N", value_parser = value_parser!(u32).range(..=100))]
    pub retries: Option<u32>,
}

impl Failures {
    pub fn policy(&self) -> Policy {
        let usual = Policy::default();
        Policy {
            stall: self.stall.unwrap_or(usual.stall),
            retries: self.retries.unwrap_or(usual.retries),
            ..usual
        }
    }
}

#[derive(Debug, Args)]
pub struct Submission {
    /// A study file (.toml), or a dataset, which gets a default line-up of models
    #[arg(value_name = "STUDY.toml|DATA")]
    pub input: String,
    /// The folder for the results [default: results/NAME]
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Only say how many tasks would train, how many are reused, and roughly the time and disk space
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
pub struct Run {
    #[command(flatten)]
    pub submission: Submission,
    /// The folder that keeps finished tasks, so that no run repeats them
    #[arg(long, env = "TENFOLD_STATE", value_name = "DIR", default_value = STATE)]
    pub state: PathBuf,
    /// Serve the dashboard here while the study runs, as in 127.0.0.1:7011
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7011")]
    pub web: Option<String>,
    #[command(flatten)]
    pub training: Training,
    #[command(flatten)]
    pub failures: Failures,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub comparing: ComparisonFlags,
}

#[derive(Debug, Args)]
pub struct Remote {
    /// The access file that the coordinator wrote
    #[arg(long, env = "TENFOLD_ACCESS", value_name = "FILE")]
    pub access: PathBuf,
    /// Dial this address in place of the access file's
    #[arg(long, env = "TENFOLD_COORDINATOR", value_name = "ADDR")]
    pub coordinator: Option<String>,
}

#[derive(Debug, Args)]
pub struct Submit {
    #[command(flatten)]
    pub submission: Submission,
    #[command(flatten)]
    pub remote: Remote,
    /// Follow the study to its end, and write its results. --out implies it
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub comparing: ComparisonFlags,
}

/// A cluster, or a state folder on this machine.
#[derive(Debug, Args)]
pub struct Place {
    /// The user's access file of a coordinator [env: TENFOLD_ACCESS]
    #[arg(long, value_name = "FILE", conflicts_with = "state")]
    pub access: Option<PathBuf>,
    /// Dial this address in place of the access file's
    #[arg(long, env = "TENFOLD_COORDINATOR", value_name = "ADDR")]
    pub coordinator: Option<String>,
    /// A state folder, whether or not a coordinator is running on it [env: TENFOLD_STATE] [default:
    /// .tenfold]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Gc {
    /// Remove all checkpoints of the studies that have ended. `export` then trains them again
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Debug, Args)]
pub struct Backup {
    /// A new folder for the copy
    pub folder: PathBuf,
    /// The state folder to copy
    #[arg(long, env = "TENFOLD_STATE", value_name = "DIR", default_value = STATE)]
    pub state: PathBuf,
}

impl Place {
    /// A flag overrides both environment variables.
    pub fn access_file(&self) -> Option<PathBuf> {
        self.access.clone().or_else(|| {
            std::env::var_os("TENFOLD_ACCESS")
                .filter(|_| self.state.is_none())
                .map(PathBuf::from)
        })
    }

    pub fn state_folder(&self) -> PathBuf {
        self.state.clone().unwrap_or_else(|| {
            std::env::var_os("TENFOLD_STATE")
                .unwrap_or(STATE.into())
                .into()
        })
    }
}

#[derive(Debug, Args)]
pub struct Inspect {
    /// A file, folder, archive, URL or builtin:NAME
    pub data: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// The length at which to count the texts that networks would cut [default: 400]
    #[arg(long, value_name = "TOKENS")]
    pub max_length: Option<usize>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Debug, Args)]
pub struct Init {
    /// A file, folder, archive, URL or builtin:NAME
    pub data: String,
    /// The study file to write [default: NAME.toml]
    #[arg(long, short, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub comparing: ComparisonFlags,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Rotate {
    User,
    Worker,
    Certificate,
}

#[derive(Debug, Args)]
pub struct Coordinator {
    /// Where to serve gRPC. Use 0.0.0.0:7010 for workers on other machines
    #[arg(
        long,
        env = "TENFOLD_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:7010"
    )]
    pub listen: String,
    /// The address to write into the access files [default: the one listened on, or this machine's
    /// name]
    #[arg(long, env = "TENFOLD_ADVERTISE", value_name = "ADDR")]
    pub advertise: Option<String>,
    /// Where to serve the dashboard and the metrics, or `off`. Off loopback they use TLS
    #[arg(
        long,
        env = "TENFOLD_WEB",
        value_name = "ADDR",
        default_value = "127.0.0.1:0"
    )]
    pub web: String,
    /// The folder for the database, the blobs and the access files
    #[arg(long, env = "TENFOLD_STATE", value_name = "DIR", default_value = STATE)]
    pub state: PathBuf,
    /// Keep blobs in s3://BUCKET/PREFIX, reached through the AWS_* variables
    #[arg(long, env = "TENFOLD_BLOBS", value_name = "URL")]
    pub blobs: Option<String>,
    /// A folder with your own tls.crt, tls.key, user.access and worker.access
    #[arg(long, env = "TENFOLD_CREDENTIALS", value_name = "DIR")]
    pub credentials: Option<PathBuf>,
    /// Replace a secret before starting
    #[arg(long, value_name = "SECRET", conflicts_with = "credentials")]
    pub rotate: Vec<Rotate>,
    /// How long a worker may be silent before its tasks go to others [default: 30s]
    #[arg(long, env = "TENFOLD_LEASE", value_name = "DURATION", value_parser = at_least_a_second)]
    pub lease: Option<Duration>,
    #[command(flatten)]
    pub failures: Failures,
}

#[derive(Debug, Args)]
pub struct Worker {
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub training: Training,
    /// The folder for its cache [default: one in the user's cache folder]
    #[arg(long, env = "TENFOLD_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// The most that the cache may hold
    #[arg(long, env = "TENFOLD_CACHE_GIB", value_name = "GIB", default_value_t = Config::CACHE_GIB as f64)]
    pub cache_gib: f64,
    /// Its name in status and reports [default: the host and the process id]
    #[arg(long, env = "TENFOLD_NAME")]
    pub name: Option<String>,
    /// Also take `kind = "command"` tasks. Whoever may submit can then run any program here
    #[arg(long, env = "TENFOLD_ALLOW_COMMANDS", value_parser = BoolishValueParser::new())]
    pub allow_commands: bool,
    /// Exit after this long without a task [default when given bare: 30s]
    #[arg(long, env = "TENFOLD_EXIT_WHEN_IDLE", value_name = "DURATION", value_parser = at_least_a_second, num_args = 0..=1, default_missing_value = "30s")]
    pub exit_when_idle: Option<Duration>,
    /// Answer GET /healthz here once the devices work, whether or not the coordinator can be
    /// reached
    #[arg(long, env = "TENFOLD_HEALTH", value_name = "ADDR")]
    pub health: Option<String>,
}

#[derive(Debug, Args)]
pub struct Status {
    /// Show only this study
    pub study: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct Named {
    /// A study's file or name, which means all the submissions of one file, or the number of one,
    /// as in '#3'
    pub study: String,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Debug, Args)]
pub struct Report {
    /// A study's name, file or number, as in '#3' [default: the latest]
    pub study: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// The folder for the results [default: results/NAME]
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Rank and test by this metric in place of the study's
    #[arg(long, value_parser = metric())]
    pub metric: Option<Metric>,
    /// The class that precision, recall and f1 are of
    #[arg(long, value_name = "CLASS", allow_hyphen_values = true)]
    pub positive: Option<String>,
}

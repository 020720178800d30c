//! A real coordinator process, with simulated workers on real gRPC and TLS over loopback. Each
//! measurement is a line of JSON. `cluster.py` runs Optuna beside it.

use std::error::Error;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use tenfold_client::study::{StudyFile, prepare};
use tenfold_common::blob::Blob;
use tenfold_common::status::{Progress, StudyState};
use tenfold_common::task::{DeviceKind, Outcome, Predictions, Scores};
use tenfold_coordinator::store::Db;
use tenfold_proto::access::Access;
use tenfold_proto::client::Connection;
use tenfold_proto::convert::to_json;
use tenfold_proto::v1::{self, Empty, StudyRef, SubmitRequest};
use tenfold_proto::work::{Delivery, FromWorker, Offer, Payload, ToWorker};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const TENFOLD: &str = env!("CARGO_BIN_EXE_tenfold");

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    workers: usize,
    variants: usize,
    rows: usize,
    task_time: Duration,
}

const LOADS: [Load; 3] = [
    Load {
        name: "scale",
        workers: 1000,
        variants: 10_000,
        rows: 200,
        task_time: Duration::ZERO,
    },
    Load {
        name: "overhead",
        workers: 16,
        variants: 32,
        rows: 200,
        task_time: Duration::from_secs(1),
    },
    Load {
        name: "report",
        workers: 4,
        variants: 100,
        rows: 50_000,
        task_time: Duration::ZERO,
    },
];

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

async fn worker(access: Arc<Access>, number: usize, load: Load) -> Result<()> {
    let name = format!("worker {number}");
    let (sender, outbound) = mpsc::channel(16);
    let offer = Offer {
        instance: name.clone(),
        name,
        device: DeviceKind::Cpu,
        hardware: "simulated".into(),
        slots: 1,
        cores: 1,
        memory: None,
        gpus: 0,
        networks: true,
        commands: false,
    };
    sender
        .send(FromWorker::Hello {
            offer,
            attempts: Vec::new(),
            cached: Vec::new(),
        })
        .await?;
    let outbound = tokio_stream::wrappers::ReceiverStream::new(outbound).map(v1::FromWorker::from);
    let mut inbound = Connection::new(&access)?
        .work()
        .session(outbound)
        .await?
        .into_inner();
    loop {
        let Ok(message) = tokio::time::timeout(Duration::from_secs(5), inbound.message()).await
        else {
            sender.send(FromWorker::Heartbeat(Vec::new())).await?;
            continue;
        };
        let ToWorker::Assign(assignment) = message?
            .ok_or("the coordinator closed a session")?
            .try_into()?
        else {
            continue;
        };
        if !load.task_time.is_zero() {
            tokio::time::sleep(load.task_time).await;
        }
        let probabilities = (0..load.rows / 10)
            .map(|_| rand::random::<f32>())
            .flat_map(|chance| [chance, 1.0 - chance])
            .collect();
        let scores = Some(Scores {
            score: rand::random(),
            log_loss: 1.0,
        });
        let hardware = "simulated".into();
        let curve = Vec::new();
        let outcome = Outcome {
            device: DeviceKind::Cpu,
            hardware,
            test: scores,
            validation: scores,
            curve,
            best_epoch: 1,
            train_tokens: 1,
            train_seconds: 1.0,
            chosen_c: None,
            chosen_temperature: None,
            footprint: Default::default(),
        };
        let predictions = Payload::Inline(
            Predictions {
                probabilities,
                attention: Vec::new(),
                decision: Default::default(),
            }
            .encode(),
        );
        sender
            .send(FromWorker::Finished(
                assignment.attempt,
                Box::new(Delivery {
                    outcome,
                    predictions,
                    checkpoint: None,
                }),
            ))
            .await?;
    }
}

fn tenfold(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(TENFOLD);
    command
        .args(arguments.split(' '))
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

async fn timed(folder: &Path, arguments: &str) -> Result<f64> {
    let started = Instant::now();
    let status = tokio::process::Command::from(tenfold(folder, arguments))
        .status()
        .await?;
    if status.success() {
        Ok(started.elapsed().as_secs_f64())
    } else {
        Err(format!("{arguments} ended with {status}").into())
    }
}

fn peak_megabytes(process: &Child) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()?
            / 1024,
    )
}

async fn measure(load: Load) -> Result<Value> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let folder = folder.path();
    std::fs::write(
        folder.join("d.csv"),
        (0..load.rows)
            .map(|row| format!("made-up text {row},{}\n", row % 2))
            .collect::<String>(),
    )?;
    let sweep = format!("sweep.vocabulary = {{ min = 1, max = {} }}", load.variants);
    std::fs::write(
        folder.join("s.toml"),
        format!(
            "datasets.d.path = 'd.csv'\nsearch = {{ method = 'grid', racing = false }}\n[models.m]\nkind = 'gru'\n{sweep}"
        ),
    )?;
    let coordinator = Killed(tenfold(folder, "coordinator --listen 127.0.0.1:0").spawn()?);
    while !folder.join(".tenfold/local.access").exists() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let user = Connection::new(&Access::read(&folder.join(".tenfold/user.access"))?)?;
    let access = Arc::new(Access::read(&folder.join(".tenfold/worker.access"))?);
    let mut workers: JoinSet<_> = (0..load.workers)
        .map(|number| worker(access.clone(), number, load))
        .collect();
    while user
        .studies()
        .get_status(Empty {})
        .await?
        .into_inner()
        .workers
        .len()
        < load.workers
    {
        workers.try_join_next().transpose()?.transpose()?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let plan_seconds = timed(
        folder,
        "submit s.toml --access .tenfold/user.access --dry-run",
    )
    .await?;
    let study_json = to_json(&prepare(&StudyFile::read(&folder.join("s.toml"))?)?.study);
    let started = Instant::now();
    let mut slowest_status = 0.0_f64;
    let study = async {
        user.studies()
            .submit(SubmitRequest {
                study_file: None,
                study_json,
                dry_run: false,
                origin: None,
            })
            .await?;
        let updates: Vec<_> = user
            .studies()
            .watch(StudyRef::default())
            .await?
            .into_inner()
            .collect()
            .await;
        Result::Ok(Progress::from(
            updates.into_iter().last().ok_or("no progress")??,
        ))
    };
    let polling = async {
        loop {
            slowest_status = slowest_status.max(timed(folder, "status --json").await?);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let progress = tokio::select! {
        progress = study => progress?,
        failed = polling => return failed,
        Some(ended) = workers.join_next() => return Err(format!("a worker ended: {ended:?}").into()),
    };
    let seconds = started.elapsed().as_secs_f64();
    let peak = peak_megabytes(&coordinator.0);
    let tasks = 10 * load.variants;
    let committed = Db::snapshot(&folder.join(".tenfold/state.db"))?.count_results()?;
    if (progress.state, committed) != (StudyState::Done, tasks) {
        return Err(format!("{committed} of {tasks} results were committed").into());
    }
    let ideal = load.task_time.as_secs_f64() * (tasks / load.workers) as f64;
    Ok(json!({
        "load": load.name, "workers": load.workers, "committed": committed, "seconds": seconds, "tasks_a_second": tasks as f64 / seconds,
        "over_ideal": (ideal > 0.0).then(|| seconds / ideal - 1.0), "coordinator_peak_mb": peak, "slowest_status_seconds": slowest_status,
        "plan_seconds": plan_seconds, "report_seconds": timed(folder, "report --out out").await?,
        "report_html_bytes": folder.join("out/report.html").metadata()?.len(),
    }))
}

#[tokio::main]
async fn main() -> Result<()> {
    let chosen = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    for load in LOADS
        .into_iter()
        .filter(|load| chosen.as_ref().is_none_or(|name| name == load.name))
    {
        println!(
            "{}",
            tokio::time::timeout(Duration::from_secs(600), measure(load)).await??
        );
    }
    Ok(())
}

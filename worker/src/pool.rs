//! A device's trainer processes: one for each slot of a CPU, and one with many threads for a GPU.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tenfold_common::models::{Settings, Spec};
use tenfold_common::task::{Failure, FailureKind};
use tenfold_training::device::{Device, Probe};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::lending::{Claim, Ledger};
use crate::trainer::{Event, Instruction, JobId, OutputTail, Request, Setup, kill_group};

/// An idle trainer ends after this long, which frees its memory. A GPU's is slower to start again.
const CPU_IDLE_LIMIT: Duration = Duration::from_secs(10);
const GPU_IDLE_LIMIT: Duration = Duration::from_secs(300);
/// A job on a GPU that does not stop in this time is hung, and its trainer is killed to free the
/// slot.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

pub struct Capacity {
    pub jobs_per_trainer: usize,
    /// The cores that its jobs' threads share.
    pub cores: u32,
    /// The GPUs for commands.
    pub gpus: Vec<String>,
    /// Whether its trainers run at a low priority.
    pub yields: bool,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            jobs_per_trainer: 1,
            cores: 0,
            gpus: Vec::new(),
            yields: false,
        }
    }
}

pub struct Pool {
    ledger: Mutex<Ledger>,
    setup: Setup,
    trainers: Mutex<Vec<Arc<Trainer>>>,
    next_job: AtomicU64,
    supervisors: TaskTracker,
}

struct Trainer {
    instructions: mpsc::UnboundedSender<Instruction>,
    /// The channels need no bound: the slots limit the jobs, and each job sends only a few events a
    /// second.
    jobs: Mutex<(HashMap<JobId, mpsc::UnboundedSender<Event>>, Instant)>,
    /// The jobs that were told to stop and are still running, each with the time when it was told.
    stopping: Mutex<HashMap<JobId, Instant>>,
    /// Cancelling this token kills the trainer. It is also cancelled when the trainer dies by
    /// itself.
    doomed: CancellationToken,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task in a trainer. Dropping it stops the training.
pub struct Job<'a> {
    pool: &'a Pool,
    id: JobId,
    trainer: Arc<Trainer>,
    events: mpsc::UnboundedReceiver<Event>,
    is_command: bool,
    has_met_full_disk: bool,
    /// Whether the trainer is in good order for the next task.
    clean: bool,
}

impl Job<'_> {
    pub async fn next(&mut self) -> Event {
        let mut event = self
            .events
            .recv()
            .await
            .unwrap_or_else(|| Event::Ended(Err(Failure::crashed("the trainer has gone"))));
        self.has_met_full_disk |= matches!(event, Event::DiskFull);
        if let Event::Ended(result) = &mut event {
            // A command may have left processes behind, which end with its trainer.
            self.clean = !self.is_command;
            // A command that sends itself a signal must not be tried for ever.
            if let Err(failure) = result.as_mut()
                && self.is_command
                && !self.has_met_full_disk
                && failure.kind == FailureKind::Preempted
            {
                failure.kind = FailureKind::Crashed;
            }
        }
        event
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        let trainers = locked(&self.pool.trainers);
        locked(&self.pool.ledger).remove(self.id);
        self.pool.lend_cores(&trainers);
        let (jobs, idle_since) = &mut *locked(&self.trainer.jobs);
        jobs.remove(&self.id);
        *idle_since = Instant::now();
        if self.clean {
            return;
        }
        // The event that ends the job may be waiting in the queue already.
        if std::iter::from_fn(|| self.events.try_recv().ok())
            .all(|event| !matches!(event, Event::Ended(_)))
        {
            locked(&self.trainer.stopping).insert(self.id, Instant::now());
        }
        if jobs.is_empty()
            || self
                .trainer
                .instructions
                .send(Instruction::Stop(self.id))
                .is_err()
        {
            self.trainer.doomed.cancel();
        }
    }
}

impl Pool {
    pub fn new(device: Device, capacity: Capacity, config: &Config) -> Self {
        let setup = Setup {
            device: device.to_string(),
            threads: capacity.jobs_per_trainer,
            yields: capacity.yields,
            snapshot_interval: config.snapshot_interval,
            state: config.state.clone(),
            probe: None,
        };
        Self {
            ledger: Mutex::new(Ledger::new(capacity.cores, capacity.gpus)),
            setup,
            trainers: Mutex::default(),
            next_job: AtomicU64::new(0),
            supervisors: TaskTracker::new(),
        }
    }

    /// Tries the device in a process of its own, because a missing driver makes its library panic.
    pub async fn probe(&self, thorough: bool) -> Result<Probe, String> {
        let output = command(&Setup {
            probe: Some(thorough),
            ..self.setup.clone()
        })
        .map_err(|error| error.to_string())?
        .stdin(Stdio::null())
        .output()
        .await;
        let output = output.map_err(|error| error.to_string())?;
        let last_words = || {
            String::from_utf8_lossy(&output.stderr)
                .lines()
                .rfind(|line| !line.trim().is_empty())
                .map(str::to_owned)
        };
        serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| Err(last_words().unwrap_or(output.status.to_string())))
    }

    pub fn start(&self, mut request: Request) -> io::Result<Job<'_>> {
        let mut trainers = locked(&self.trainers);
        let settings = request.work.training().map(|task| task.settings.clone());
        let mut claim = Claim {
            cores: 1,
            uses_threads: settings
                .as_ref()
                .is_some_and(|found| found.family().uses_threads()),
            gpu: None,
        };
        let mut is_command = false;
        if let Some(Spec::Command(command)) = settings.as_ref().map(Settings::spec) {
            is_command = true;
            claim.cores = command.cores;
            if command.gpu {
                let free = locked(&self.ledger).free_gpu();
                claim.gpu = Some(free.ok_or_else(|| io::Error::other("no GPU is free"))?);
                request.gpu.clone_from(&claim.gpu);
            }
        }
        trainers.retain(|trainer| !trainer.doomed.is_cancelled());
        let trainer = match trainers
            .iter()
            .find(|trainer| locked(&trainer.jobs).0.len() < self.setup.threads)
        {
            Some(trainer) => trainer.clone(),
            None => trainers.push_mut(self.spawn()?).clone(),
        };
        let id = JobId(self.next_job.fetch_add(1, Ordering::Relaxed));
        let (sender, events) = mpsc::unbounded_channel();
        locked(&trainer.jobs).0.insert(id, sender);
        (trainer.instructions.send(Instruction::Start(id, request)))
            .map_err(|_| io::Error::other("it has just died"))?;
        locked(&self.ledger).add(id, claim);
        self.lend_cores(&trainers);
        Ok(Job {
            pool: self,
            id,
            trainer,
            events,
            is_command,
            has_met_full_disk: false,
            clean: false,
        })
    }

    fn lend_cores(&self, trainers: &[Arc<Trainer>]) {
        for (job, threads) in locked(&self.ledger).threads() {
            let has_job = |trainer: &&Arc<Trainer>| locked(&trainer.jobs).0.contains_key(&job);
            if let Some(trainer) = trainers.iter().find(has_job) {
                // A trainer that has died needs no threads.
                let _ = trainer.instructions.send(Instruction::Threads(threads));
            }
        }
    }

    fn spawn(&self) -> io::Result<Arc<Trainer>> {
        let child = command(&self.setup)?.spawn()?;
        let (instructions, queue) = mpsc::unbounded_channel();
        let trainer = Arc::new(Trainer {
            instructions,
            jobs: Mutex::new((HashMap::new(), Instant::now())),
            stopping: Mutex::default(),
            doomed: CancellationToken::new(),
        });
        self.supervisors
            .spawn(supervise(child, trainer.clone(), queue));
        Ok(trainer)
    }

    pub fn retire_idle(&self) {
        let limit = if self.setup.device == Device::Cpu.to_string() {
            CPU_IDLE_LIMIT
        } else {
            GPU_IDLE_LIMIT
        };
        for trainer in locked(&self.trainers).iter() {
            let (jobs, idle_since) = &*locked(&trainer.jobs);
            let is_stuck = locked(&trainer.stopping)
                .values()
                .any(|told| told.elapsed() > STOP_PATIENCE);
            if is_stuck || jobs.is_empty() && idle_since.elapsed() > limit {
                trainer.doomed.cancel();
            }
        }
    }

    /// Returns once every trainer has ended.
    pub async fn close(&self) {
        for trainer in locked(&self.trainers).drain(..) {
            trainer.doomed.cancel();
        }
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}

/// A trainer leads a process group of its own: a terminal's Ctrl-C reaches only the worker, and one
/// signal ends a trainer with all that it started.
fn command(setup: &Setup) -> io::Result<Command> {
    // An upgrade may have replaced this program on disk, and then only Linux still has it.
    let program = Some(std::env::current_exe()?)
        .filter(|path| path.exists())
        .unwrap_or_else(|| PathBuf::from("/proc/self/exe"));
    let mut command = Command::new(program);
    command
        .arg("trainer")
        .arg(serde_json::to_string(setup)?)
        .process_group(0)
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let is_secret = |name: &[u8]| name.starts_with(b"TENFOLD_") || name.starts_with(b"AWS_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_secret(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    // Each batch frees and takes the same memory again. Giving it back to the system in between
    // costs a tenth of the time.
    command.env("MIMALLOC_PURGE_DELAY", "10000");
    let device: Device = setup.device.parse().map_err(io::Error::other)?;
    command.envs(device.environment(&setup.state)?);
    Ok(command)
}

async fn supervise(
    mut child: Child,
    trainer: Arc<Trainer>,
    mut queue: mpsc::UnboundedReceiver<Instruction>,
) {
    let (Some(mut stdin), Some(stdout), Some(mut stderr), Some(pid)) = (
        child.stdin.take(),
        child.stdout.take(),
        child.stderr.take(),
        child.id(),
    ) else {
        return;
    };
    let mut lines = BufReader::new(stdout).lines();
    let mut tail = OutputTail::default();
    let mut buffer = [0; 4096];
    let mut stderr_open = true;
    loop {
        tokio::select! {
            line = lines.next_line() => {
                let Ok(Some(line)) = line else { break };
                // Libraries may print to the same stream, so lines that are not events are skipped.
                let Ok((id, event)) = serde_json::from_str::<(JobId, Event)>(&line) else { continue };
                match locked(&trainer.jobs).0.get(&id) {
                    Some(job) => drop(job.send(event)),
                    None => locked(&trainer.stopping).retain(|stopping, _| *stopping != id || !matches!(event, Event::Ended(_))),
                }
            }
            Some(instruction) = queue.recv() => {
                let line = serde_json::to_string(&instruction).unwrap_or_default() + "\n";
                // A failed write needs no handling: if the trainer has died, the task that reads
                // its output finds out.
                let _ = trainer.doomed.run_until_cancelled(stdin.write_all(line.as_bytes())).await;
            }
            read = stderr.read(&mut buffer), if stderr_open => match read {
                Ok(length @ 1..) => tail.push(&buffer[..length]),
                _ => stderr_open = false,
            },
            () = trainer.doomed.cancelled() => break,
        }
    }
    trainer.doomed.cancel();
    queue.close();
    // Before it is reaped, so that its number cannot have gone to another process.
    kill_group(pid);
    let status = child.wait().await;
    let mut rest = Vec::new();
    let _ = tokio::time::timeout(
        Duration::from_secs(1),
        stderr.take(1 << 20).read_to_end(&mut rest),
    )
    .await;
    tail.push(&rest);
    let failure = status.map_or_else(Failure::crashed, |status| {
        diagnose("the trainer", status, &tail.text())
    });
    let jobs = std::mem::take(&mut locked(&trainer.jobs).0);
    let failure = Failure {
        shared: jobs.len() > 1,
        ..failure
    };
    for (_, job) in jobs {
        // Nobody listens for a job that has been dropped.
        let _ = job.send(Event::Ended(Err(failure.clone())));
    }
}

/// Why a process ended, from its status and the end of its output.
pub fn diagnose(what: &str, status: ExitStatus, output: &str) -> Failure {
    const NO_MEMORY: [&str; 5] = [
        "memory allocation of",
        "out of memory",
        "out_of_memory",
        "can't allocate",
        "memoryerror",
    ];
    let lower = output.to_lowercase();
    let kind = match status.signal() {
        Some(libc::SIGKILL) => FailureKind::OutOfMemory,
        // A job scheduler signals every process of a job that it takes back.
        Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => FailureKind::Preempted,
        _ if NO_MEMORY.iter().any(|sign| lower.contains(sign)) => FailureKind::OutOfMemory,
        _ => FailureKind::Crashed,
    };
    Failure::new(
        kind,
        if output.is_empty() {
            format!("{what} ended with {status}")
        } else {
            format!("{what} ended with {status}, after: {output}")
        },
    )
}

//! The trainer: a child process that takes instructions on its standard input and reports on its
//! standard output, a line of JSON each. Its files, in both directions, lie in the request's folder
//! under their hashes.

mod answers;
mod command;
mod encode;
mod job;

use std::collections::{HashSet, VecDeque};
use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenfold_common::features::FeatureBlobs;
use tenfold_common::hash::Hash;
use tenfold_common::task::{Failure, Outcome, Work};
use tenfold_training::device::Device;

/// Tells apart the tasks that one trainer has been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// Its one argument.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub device: String,
    /// How many jobs it runs at once.
    pub threads: usize,
    /// Whether it runs at a low priority.
    pub yields: bool,
    pub snapshot_interval: Duration,
    pub state: PathBuf,
    /// Only try the device, thoroughly or not, and print what was found.
    pub probe: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    Start(JobId, Request),
    Stop(JobId),
    /// How many threads a job may use from its next step on.
    Threads(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub work: Work,
    pub folder: PathBuf,
    pub snapshot: Option<Hash>,
    pub wants_checkpoint: bool,
    /// For a command that asks for one, as `CUDA_VISIBLE_DEVICES` names it.
    pub gpu: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Advanced { epoch: u32 },
    DiskFull,
    Snapshot(Hash),
    Ended(Result<Done, Failure>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Done {
    Trained(Box<Trained>),
    Encoded(FeatureBlobs),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trained {
    pub outcome: Outcome,
    pub predictions: Hash,
    pub checkpoint: Option<Hash>,
}

/// The end of a process's output.
#[derive(Default)]
pub struct OutputTail(VecDeque<u8>);

impl OutputTail {
    const BYTES: usize = 2000;

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(Self::BYTES));
    }

    pub fn text(&mut self) -> String {
        String::from_utf8_lossy(self.0.make_contiguous())
            .trim()
            .to_owned()
    }
}

#[allow(unsafe_code)]
pub fn kill_group(leader: u32) {
    // SAFETY: sending a signal touches no memory of this process.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Threads and programs that start later inherit it.
#[allow(unsafe_code)]
fn lower_priority() {
    // SAFETY: this touches no memory of the process. If it is refused, nothing changes.
    unsafe { libc::nice(10) };
}

fn tell(job: JobId, event: &Event) {
    // If the worker has gone, the main thread is about to end this process.
    let _ = writeln!(
        std::io::stdout().lock(),
        "{}",
        serde_json::to_string(&(job, event)).unwrap_or_default()
    );
}

/// A panic's message as one line that fits an [`OutputTail`]. CubeCL repeats a compiler's error for every
/// launch, each time with the kernel's whole source.
fn cause(message: &str) -> String {
    let before_source = message.split("[Source]").next().unwrap_or_default();
    let mut line = Vec::from_iter(before_source.split_whitespace()).join(" ");
    line.truncate(line.floor_char_boundary(OutputTail::BYTES - 1));
    line
}

/// Serves until its standard input ends, which it does even if the worker is killed.
pub fn main(setup: &str) -> Result<(), Box<dyn std::error::Error>> {
    let setup: Setup = serde_json::from_str(setup)?;
    let device: Device = setup.device.parse()?;
    // CubeCL's device thread only logs its panics, running out of memory included, and would then
    // give wrong results.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{}", cause(&panic.to_string()));
        std::process::abort();
    }));
    if setup.yields {
        lower_priority();
    }
    device.keep_kernels_in(&setup.state.join("kernels"));
    if setup.probe.is_some() {
        return Ok(serde_json::to_writer(
            std::io::stdout(),
            &device
                .probe(setup.probe == Some(true))
                .map_err(|error| error.to_string()),
        )?);
    }
    let (jobs, queue) = mpsc::channel();
    let stopped = Arc::new(Mutex::new(HashSet::new()));
    let threads = Arc::new(AtomicUsize::new(1));
    let queue = Arc::new(Mutex::new(queue));
    let cache = Arc::new(job::DataCache::default());
    let encoders = Arc::new(encode::EncoderCache::default());
    for _ in 0..setup.threads {
        let slot = job::Slot {
            device,
            snapshot_interval: setup.snapshot_interval,
            cache: cache.clone(),
            encoders: encoders.clone(),
            stopped: stopped.clone(),
            threads: threads.clone(),
        };
        let queue = queue.clone();
        let next = move || {
            queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .recv()
                .ok()
        };
        std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn(move || {
                std::iter::from_fn(next).for_each(|(id, request)| slot.serve(id, &request))
            })?;
    }
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Instruction::Start(id, request)) => jobs.send((id, request))?,
            Ok(Instruction::Stop(id)) => drop(
                stopped
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(id),
            ),
            Ok(Instruction::Threads(count)) => threads.store(count, Ordering::Relaxed),
            Err(error) => return Err(error.into()),
        }
    }
    kill_group(std::process::id());
    Ok(())
}

//! One task in a trainer: opens its blobs, trains, and writes what came of it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::Split;
use tenfold_common::hash::Hash;
use tenfold_common::models::Spec;
use tenfold_common::task::{Failure, FailureKind, Task, Work};
use tenfold_encoder::tensors::Tensors;
use tenfold_training::data::TrainingData;
use tenfold_training::device::Device;
use tenfold_training::job::{Job, Observer, TrainError};

use super::encode::{self, EncoderCache};
use super::{Done, Event, JobId, Request, Trained, command, tell};
use crate::attempt::give_back;
use crate::cache::hash_of;

const SECONDS_FOR_ROOM: u32 = 3;
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// The last dataset, with what was derived from it, for its next fold.
#[derive(Default)]
pub struct DataCache(Mutex<Option<(Hash, Arc<TrainingData>)>>);

impl DataCache {
    fn get(&self, hash: Hash, folder: &Path) -> Result<Arc<TrainingData>, Failure> {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Another dataset is freed before this one is read.
        let data = match cached.take().filter(|(found, _)| *found == hash) {
            Some((_, data)) => data,
            None => Arc::new(TrainingData::new(open(folder, hash)?)),
        };
        *cached = Some((hash, data.clone()));
        Ok(data)
    }
}

fn read(folder: &Path, hash: Hash) -> Result<Vec<u8>, Failure> {
    std::fs::read(folder.join(hash.to_string())).map_err(Failure::crashed)
}

pub fn open<T: Blob>(folder: &Path, hash: Hash) -> Result<T, Failure> {
    T::decode(&read(folder, hash)?).map_err(Failure::crashed)
}

pub fn open_split(folder: &Path, task: &Task, dataset: &Dataset) -> Result<Split, Failure> {
    let split: Split = open(folder, task.split)?;
    Ok(match task.settings.train_share() {
        Some(share) => split.thinned(dataset, share, task.seed),
        None => split,
    })
}

/// Names what `write` writes after its hash.
fn keep(
    folder: &Path,
    write: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
) -> io::Result<Hash> {
    let mut file = NamedTempFile::new_in(folder)?;
    write(&mut file)?;
    let hash = hash_of(file.path())?;
    file.persist(folder.join(hash.to_string()))?;
    Ok(hash)
}

pub struct Slot {
    pub device: Device,
    pub snapshot_interval: Duration,
    pub cache: Arc<DataCache>,
    pub encoders: Arc<EncoderCache>,
    pub stopped: Arc<Mutex<HashSet<JobId>>>,
    pub threads: Arc<AtomicUsize>,
}

pub struct Reporter<'a> {
    slot: &'a Slot,
    id: JobId,
    folder: &'a Path,
    epoch: u32,
    reported: Instant,
    snapshot_taken: Instant,
}

impl Observer for Reporter<'_> {
    fn began_epoch(&mut self, epoch: u32) {
        self.epoch = epoch;
    }

    fn advanced(&mut self) {
        if self.reported.elapsed() < REPORT_INTERVAL {
            return;
        }
        self.reported = Instant::now();
        tell(self.id, &Event::Advanced { epoch: self.epoch });
        if self
            .slot
            .stopped
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.id)
        {
            // Its neighbours on the GPU go on. This unwinds without the panic hook.
            resume_unwind(Box::new(()));
        }
    }

    fn threads(&mut self) -> usize {
        self.slot.threads.load(Ordering::Relaxed)
    }

    fn wants_snapshot(&mut self) -> bool {
        self.snapshot_taken.elapsed() >= self.slot.snapshot_interval
    }

    /// One that cannot be written is skipped.
    fn snapshot(&mut self, tensors: Tensors) {
        if let Ok(hash) = keep(self.folder, |file| tensors.write(file.path())) {
            tell(self.id, &Event::Snapshot(hash));
        }
        self.snapshot_taken = Instant::now();
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

impl Reporter<'_> {
    /// A full disk is no fault of the task. It waits while the worker makes room, and is then given back.
    pub fn with_room<T>(
        &mut self,
        what: &str,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> Result<T, Failure> {
        let mut tries = 0;
        loop {
            match write() {
                Ok(written) => return Ok(written),
                Err(error) if !is_full(&error) => {
                    return Err(Failure::crashed(format!("cannot {what}: {error}")));
                }
                Err(error) if tries == SECONDS_FOR_ROOM => return Err(give_back(what, error)),
                Err(_) => tell(self.id, &Event::DiskFull),
            }
            tries += 1;
            std::thread::sleep(Duration::from_secs(1));
            self.advanced();
        }
    }

    /// A program has failed. If the disk has no room, that is the likely cause, whatever the program said.
    pub fn blame(&self, failure: Failure) -> Failure {
        let probe = tempfile::tempfile_in(self.folder)
            .and_then(|mut file| file.write_all(&vec![1; 1 << 20]));
        match probe {
            Err(error) if is_full(&error) => {
                tell(self.id, &Event::DiskFull);
                give_back("hold a command's files", error)
            }
            _ => failure,
        }
    }

    /// Saves what `write` writes, in a file that is named after its hash.
    pub fn store(&mut self, write: impl Fn(&mut File) -> io::Result<()>) -> Result<Hash, Failure> {
        let folder = self.folder;
        self.with_room("store a result", || {
            keep(folder, |file| write(file.as_file_mut()))
        })
    }
}

impl Slot {
    pub fn serve(&self, id: JobId, request: &Request) {
        let now = Instant::now();
        let mut reporter = Reporter {
            slot: self,
            id,
            folder: &request.folder,
            epoch: 0,
            reported: now,
            snapshot_taken: now,
        };
        let result = catch_unwind(AssertUnwindSafe(|| self.run(request, &mut reporter)));
        tell(
            id,
            &Event::Ended(
                result.unwrap_or_else(|_| {
                    Err(Failure::new(FailureKind::Preempted, "it was stopped"))
                }),
            ),
        );
    }

    fn run(&self, request: &Request, reporter: &mut Reporter) -> Result<Done, Failure> {
        match &request.work {
            Work::Encode(task) => {
                encode::run(task, &request.folder, &self.encoders, reporter).map(Done::Encoded)
            }
            Work::Train(task) => {
                self.encoders.clear();
                self.run_fold(task, request, reporter)
                    .map(|trained| Done::Trained(Box::new(trained)))
            }
        }
    }

    fn run_fold(
        &self,
        task: &Task,
        request: &Request,
        reporter: &mut Reporter,
    ) -> Result<Trained, Failure> {
        let (outcome, predictions, checkpoint) =
            if let Spec::Command(settings) = task.settings.spec() {
                command::run(settings, task, request, reporter)?
            } else {
                let trained = self.train(task, request, reporter)?;
                let checkpoint = request
                    .wants_checkpoint
                    .then(|| reporter.store(|file| file.write_all(&trained.checkpoint.encode())));
                (
                    trained.outcome,
                    trained.predictions,
                    checkpoint.transpose()?,
                )
            };
        Ok(Trained {
            outcome,
            predictions: reporter.store(|file| file.write_all(&predictions.encode()))?,
            checkpoint,
        })
    }

    fn train(
        &self,
        task: &Task,
        Request {
            folder, snapshot, ..
        }: &Request,
        reporter: &mut Reporter,
    ) -> Result<tenfold_training::job::Trained, Failure> {
        let data = self.cache.get(task.dataset, folder)?;
        let split = open_split(folder, task, &data.dataset)?;
        let snapshot = snapshot.and_then(|hash| Tensors::open(&folder.join(hash.to_string())).ok());
        let job = Job {
            task,
            data: &data,
            split: &split,
            blobs: folder,
            snapshot: snapshot.as_ref(),
        };
        let trained = match job.train(self.device, reporter) {
            Err(TrainError::Snapshot(_)) => Job {
                snapshot: None,
                ..job
            }
            .train(self.device, reporter),
            trained => trained,
        };
        trained.map_err(|error| {
            Failure::new(
                if matches!(error, TrainError::Diverged) {
                    FailureKind::Diverged
                } else {
                    FailureKind::Crashed
                },
                error,
            )
        })
    }
}

//! The thread that owns the core and the database. It takes whatever requests are waiting as one
//! batch, commits them together, and only then acknowledges them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use tenfold_common::status::Status;
use tenfold_proto::work::{FromWorker, ToWorker};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::core::Core;
use crate::error::Error;
use crate::scheduler::{Policy, SessionId, Time};
use crate::search::Tuning;
use crate::store::Db;
use crate::store::blobs::Hold;

const QUEUE: usize = 4096;
const TICK: Duration = Duration::from_millis(200);

pub type Outbox = mpsc::Sender<ToWorker>;

/// Runs inside the transaction, and returns what to do once that has been committed.
type Job = Box<dyn FnOnce(&mut Driver, Time) -> Result<AfterCommit, Error> + Send>;
type AfterCommit = Box<dyn FnOnce()>;

#[derive(Default)]
pub struct Signals {
    /// Changes when a study or an export may have ended.
    pub endings: watch::Sender<()>,
    pub garbage: Notify,
    /// The last failure of each kind of write, until such a write succeeds.
    failures: Mutex<BTreeMap<Write, Error>>,
    /// Each moment at which the driver's clock stood still, and for how long.
    standstills: Mutex<Vec<(Time, Duration)>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Write {
    Rows,
    Blob,
}

impl Signals {
    fn failures(&self) -> MutexGuard<'_, BTreeMap<Write, Error>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, write: Write, failure: Option<Error>) {
        let earlier = match failure.clone() {
            Some(failure) => self.failures().insert(write, failure),
            None => self.failures().remove(&write),
        };
        match (earlier, failure) {
            (None, Some(failure)) => {
                tracing::error!("{failure}; nothing is lost, and work goes on once it can")
            }
            (Some(_), None) => tracing::info!("the coordinator's storage works again"),
            _ => {}
        }
    }

    pub fn note_upload(&self, result: &Result<(), Error>) {
        if let Ok(()) | Err(Error::Storage(_)) = result {
            self.note(Write::Blob, result.clone().err());
        }
    }

    /// When a moment by the driver's clock was, by the clock on the wall.
    pub fn wall_time(&self, at: Time) -> Time {
        let standstills = self
            .standstills
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        at + standstills
            .iter()
            .filter(|(start, _)| *start < at)
            .map(|(_, length)| *length)
            .sum::<Duration>()
    }

    pub fn storage_error(&self) -> Option<Error> {
        self.failures().values().next().cloned()
    }
}

#[derive(Clone)]
pub struct Handle {
    jobs: mpsc::Sender<Job>,
    pub signals: Arc<Signals>,
}

struct Driver {
    db: Db,
    core: Core,
    /// False until the core has taken up the stored studies.
    resumed: bool,
    sessions: HashMap<SessionId, Outbox>,
    stopping: bool,
}

impl Handle {
    /// The receiver closes when the thread has ended, and the database with it.
    pub fn spawn(
        db: Db,
        policy: Policy,
        attached: bool,
    ) -> std::io::Result<(Self, oneshot::Receiver<()>)> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (alive, ended) = oneshot::channel();
        let handle = Self {
            jobs,
            signals: Arc::default(),
        };
        let signals = handle.signals.clone();
        let ticker = handle.clone();
        let driver = Driver {
            db,
            core: Core::new(policy, attached, Tuning::default()),
            resumed: false,
            sessions: HashMap::default(),
            stopping: false,
        };
        std::thread::Builder::new()
            .name("driver".into())
            .spawn(move || {
                driver.run(queue, &signals, || {
                    Core::new(policy, attached, Tuning::default())
                });
                drop::<oneshot::Sender<()>>(alive);
            })?;
        tokio::spawn(async move {
            while ticker
                .tell(|driver, now| driver.core.tick(&driver.db, now).map(|()| None))
                .await
                .is_ok()
            {
                tokio::time::sleep(TICK).await;
            }
        });
        Ok((handle, ended))
    }

    /// Answers once whatever `request` wrote is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Core, &Db, Time) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let job: Job =
            Box::new(
                move |driver, now| match request(&mut driver.core, &driver.db, now) {
                    Err(error @ Error::Storage(_)) => Err(error),
                    result => Ok(Box::new(move || drop(reply.send(result)))),
                },
            );
        self.jobs.send(job).await.map_err(|_| Error::Interrupted)?;
        answer
            .await
            .unwrap_or_else(|_| Err(self.signals.storage_error().unwrap_or(Error::Interrupted)))
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let status = self.call(|core, db, now| core.status(db, now)).await?;
        Ok(Status {
            storage_error: self.signals.storage_error().map(|error| error.to_string()),
            ..status
        })
    }

    async fn tell(
        &self,
        event: impl FnOnce(&mut Driver, Time) -> Result<Option<Hold>, Error> + Send + 'static,
    ) -> Result<(), Error> {
        let job: Job = Box::new(move |driver, now| {
            event(driver, now).map(|hold| Box::new(|| hold.into_iter().for_each(Hold::settle)) as _)
        });
        self.jobs.send(job).await.map_err(|_| Error::Interrupted)
    }

    pub async fn connect(
        &self,
        session: SessionId,
        hello: FromWorker,
        outbox: Outbox,
    ) -> Result<(), Error> {
        self.tell(move |driver, now| {
            driver.sessions.insert(session, outbox);
            driver
                .core
                .hear(&driver.db, session, hello, None, now)
                .map(|()| None)
        })
        .await
    }

    pub async fn hear(
        &self,
        session: SessionId,
        message: FromWorker,
        probabilities: Option<usize>,
        hold: Option<Hold>,
    ) -> Result<(), Error> {
        self.tell(move |driver, now| {
            driver
                .core
                .hear(&driver.db, session, message, probabilities, now)
                .map(|()| hold)
        })
        .await
    }

    pub async fn disconnect(&self, session: SessionId) -> Result<(), Error> {
        self.tell(move |driver, now| {
            driver.sessions.remove(&session);
            driver.core.scheduler.disconnected(session, now);
            Ok(None)
        })
        .await
    }

    pub async fn stop(&self) {
        let stop = |driver: &mut Driver, _| {
            driver.stopping = true;
            Ok(None)
        };
        // An error means that it has stopped already.
        let _ = self.tell(stop).await;
    }
}

impl Driver {
    fn run(
        mut self,
        mut queue: mpsc::Receiver<Job>,
        signals: &Signals,
        new_core: impl Fn() -> Core,
    ) {
        let mut last = Instant::now();
        let mut now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut jobs = Vec::new();
        while !self.stopping && queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
            // Time in which the coordinator itself stood still, suspended or busy, is not held
            // against its workers.
            let passed = std::mem::replace(&mut last, Instant::now()).elapsed();
            if passed > 5 * TICK {
                signals
                    .standstills
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push((now, passed - 5 * TICK));
            }
            now += passed.min(5 * TICK);
            let mut waiting = jobs.drain(..);
            let mut after = Vec::new();
            let changes = self.db.changes();
            // The error is stored first, because callers look for it when they find that their
            // request was dropped.
            let note = |error: Error| signals.note(Write::Rows, Some(error));
            if self
                .batch(&mut waiting, &mut after, now, signals, note)
                .is_ok()
            {
                if self.db.changes() > changes {
                    signals.note(Write::Rows, None);
                }
                for action in after {
                    action();
                }
                continue;
            }
            // As after a crash: workers dial again, say what they run, and hand in what was not
            // acknowledged.
            self.core = new_core();
            self.resumed = false;
            self.sessions.clear();
            if let Err(error) = self.db.roll_back() {
                tracing::error!("cannot roll back: {error}");
            }
            drop((waiting, after));
            std::thread::sleep(TICK);
        }
    }

    fn batch(
        &mut self,
        jobs: impl Iterator<Item = Job>,
        after: &mut Vec<AfterCommit>,
        now: Time,
        signals: &Signals,
        note: impl Fn(Error) + Copy,
    ) -> Result<(), ()> {
        self.db.begin().map_err(Error::from).map_err(note)?;
        if !std::mem::replace(&mut self.resumed, true) {
            self.core.resume(&self.db, now).map_err(note)?;
        }
        for job in jobs {
            after.push(job(self, now).map_err(note)?);
        }
        let outgoing = self.core.settle(&self.db, now).map_err(note)?;
        // An assignment promises nothing, so it need not wait for the disk.
        let (later, at_once) = outgoing
            .messages
            .into_iter()
            .partition(|(_, message)| matches!(message, None | Some(ToWorker::Ack(_))));
        self.send(at_once, now);
        self.db.commit().map_err(Error::from).map_err(note)?;
        self.send(later, now);
        if outgoing.run_ended {
            signals.endings.send_replace(());
        }
        if outgoing.has_garbage {
            signals.garbage.notify_one();
        }
        Ok(())
    }

    /// A worker that does not read its stream is disconnected.
    fn send(&mut self, messages: Vec<(SessionId, Option<ToWorker>)>, now: Time) {
        for (session, message) in messages {
            if message
                .zip(self.sessions.get(&session))
                .is_none_or(|(message, outbox)| outbox.try_send(message).is_err())
            {
                self.sessions.remove(&session);
                self.core.scheduler.disconnected(session, now);
            }
        }
    }
}

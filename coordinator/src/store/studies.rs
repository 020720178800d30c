//! Studies: their submissions, their progress, and their failures.

use foldhash::HashMap;
use tenfold_common::hash::Hash;
use tenfold_common::layout::Layout;
use tenfold_common::record::TaskResult;
use tenfold_common::status::{FailedAttempt, Progress, StudyState, TaskCounts};
use tenfold_common::study::{Origin, Study, StudyId, StudyRef};
use tenfold_common::task::TaskId;

use super::{Db, Result, Text, count, text};
use crate::scheduler::{History, Time};

pub struct Submission {
    pub id: StudyId,
    pub name: String,
    /// `None` if the client gave none, or an earlier release stored the study.
    pub origin: Option<Origin>,
    pub state: StudyState,
    pub submitted: Time,
}

pub struct DatedFailure {
    pub study: StudyId,
    pub name: String,
    pub at: Option<Time>,
    pub attempt: FailedAttempt,
}

/// A task that has failed in a study.
pub struct TaskHistory {
    pub history: History,
    /// Set if the study gave it up.
    pub result: Option<TaskResult>,
}

fn submission(row: &rusqlite::Row) -> Result<Submission> {
    Ok(Submission {
        id: StudyId(row.get(0)?),
        name: row.get(1)?,
        origin: row.get::<_, Option<String>>(2)?.map(Origin),
        state: text(row, 3)?,
        submitted: Time::from_millis(row.get::<_, i64>(4)? as u64),
    })
}

macro_rules! select_submissions {
    ($rest:literal) => {
        concat!(
            "SELECT id, name, origin, state, submitted_ms FROM studies ",
            $rest
        )
    };
}

fn content(study: &Study, origin: Option<&Origin>) -> Text<Hash> {
    Text(Hash::of_json(&(study, origin)))
}

impl Db {
    /// The earlier submission of this very study from this very file.
    pub fn same_submission(
        &self,
        study: &Study,
        origin: Option<&Origin>,
    ) -> Result<Option<Submission>> {
        self.one(
            select_submissions!("WHERE content = ?"),
            [content(study, origin)],
            submission,
        )
    }

    /// Makes the same study count as a new one when it is submitted again.
    pub fn close_submission(&self, id: StudyId) -> Result<()> {
        self.execute(
            "UPDATE studies SET content = '#' || id WHERE id = ?",
            [id.0],
        )
        .map(drop)
    }

    pub fn add_study(
        &self,
        study: &Study,
        origin: Option<&Origin>,
        layouts: &[Layout],
    ) -> Result<StudyId> {
        let sql = "INSERT INTO studies (name, content, origin, release, study, layouts, task_counts, state, attached, submitted_ms)
                   VALUES (?, ?, ?, ?, ?, ?, ?, 'running', 0, 0)";
        let params = (
            &study.protocol.name,
            content(study, origin),
            origin.map(|origin| &origin.0),
            tenfold_proto::version(),
            Text(study),
            Text(layouts),
            Text(TaskCounts::default()),
        );
        self.execute(sql, params)?;
        let id = StudyId(self.0.last_insert_rowid());
        for blob in study
            .inputs()
            .into_iter()
            .chain(layouts.iter().flat_map(Layout::blobs))
        {
            self.add_blob(id, blob)?;
        }
        Ok(id)
    }

    /// Makes it the latest study. One that ran before keeps its variants, and loses its failures so
    /// that they are tried again.
    pub fn start_study(&self, id: StudyId, attached: bool, now: Time) -> Result<()> {
        let sql =
            "UPDATE studies SET state = 'running', attached = ?2, task_counts = ?3, fault = NULL,
                       submitted_ms = max(?4, (SELECT max(submitted_ms) + 1 FROM studies))
                   WHERE id = ?1";
        self.execute(
            sql,
            (
                id.0,
                attached,
                Text(TaskCounts::default()),
                now.as_millis() as i64,
            ),
        )?;
        self.execute("DELETE FROM failures WHERE study = ?", [id.0])?;
        self.execute(
            "UPDATE study_tasks SET reused = NULL WHERE study = ?",
            [id.0],
        )
        .map(drop)
    }

    pub fn add_blob(&self, study: StudyId, blob: Hash) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO study_blobs VALUES (?, ?)",
            (study.0, Text(blob)),
        )
        .map(drop)
    }

    /// Latest first. A file's name fits here, wherever the study came from.
    pub fn find_studies(&self, reference: &StudyRef) -> Result<Vec<Submission>> {
        match reference {
            StudyRef::Latest => self.all(
                select_submissions!("ORDER BY submitted_ms DESC"),
                (),
                submission,
            ),
            StudyRef::Number(id) => {
                self.all(select_submissions!("WHERE id = ?"), [id.0], submission)
            }
            StudyRef::Name(name) | StudyRef::File { name, .. } => self.all(
                select_submissions!("WHERE name = ? ORDER BY submitted_ms DESC"),
                [name],
                submission,
            ),
        }
    }

    pub fn running_studies(&self, attached: bool) -> Result<Vec<Submission>> {
        self.all(
            select_submissions!("WHERE state = 'running' AND attached = ? ORDER BY id"),
            [attached],
            submission,
        )
    }

    pub fn interrupt_attached_studies(&self) -> Result<()> {
        self.execute(
            "UPDATE studies SET state = 'interrupted' WHERE state = 'running' AND attached",
            (),
        )
        .map(drop)
    }

    pub fn set_state(&self, id: StudyId, state: StudyState) -> Result<()> {
        self.execute(
            "UPDATE studies SET state = ? WHERE id = ?",
            (Text(state), id.0),
        )
        .map(drop)
    }

    pub fn set_study_file(&self, id: StudyId, text: Option<&str>) -> Result<()> {
        self.execute(
            "UPDATE studies SET study_file = ? WHERE id = ?",
            (text, id.0),
        )
        .map(drop)
    }

    pub fn study_file(&self, id: StudyId) -> Result<Option<String>> {
        let text = self.one(
            "SELECT study_file FROM studies WHERE id = ?",
            [id.0],
            |row| row.get::<_, Option<String>>(0),
        );
        Ok(text?.flatten())
    }

    pub fn set_fault(&self, id: StudyId, fault: &str) -> Result<()> {
        self.execute("UPDATE studies SET fault = ? WHERE id = ?", (fault, id.0))
            .map(drop)
    }

    pub fn set_counts(&self, id: StudyId, counts: TaskCounts, unfinished: usize) -> Result<()> {
        let sql = "UPDATE studies SET task_counts = ?, unfinished = ? WHERE id = ?";
        self.execute(sql, (Text(counts), unfinished as i64, id.0))
            .map(drop)
    }

    /// What is stored of a study's progress, with at most this many of its latest failures.
    pub fn progress(&self, id: StudyId, failures: u32) -> Result<Option<Progress>> {
        let sql = "SELECT failed_attempt FROM failures WHERE study = ? AND number > 0 ORDER BY rowid DESC LIMIT ?";
        let mut failures: Vec<FailedAttempt> =
            self.all(sql, (id.0, failures), |row| text(row, 0))?;
        failures.reverse();
        self.one(
            "SELECT name, state, task_counts, unfinished, fault FROM studies WHERE id = ?",
            [id.0],
            |row| {
                Ok(Progress {
                    id,
                    name: row.get(0)?,
                    state: text(row, 1)?,
                    tasks: text(row, 2)?,
                    unfinished: count(row, 3)?,
                    fault: row.get(4)?,
                    failures,
                    ..Progress::default()
                })
            },
        )
    }

    pub fn add_failure(
        &self,
        study: StudyId,
        task: TaskId,
        attempt: &FailedAttempt,
        spent: bool,
    ) -> Result<()> {
        let params = (
            study.0,
            Text(task),
            attempt.attempt,
            spent,
            attempt.last,
            Text(attempt),
        );
        self.execute(
            "INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?, unixepoch())",
            params,
        )
        .map(drop)
    }

    /// A task that was given up with no failed attempt of its own to show.
    pub fn add_abandoned(&self, study: StudyId, task: TaskId) -> Result<()> {
        self.execute(
            "INSERT INTO failures VALUES (?, ?, 0, 0, 1, '{\"kind\": \"abandoned\"}', NULL)",
            (study.0, Text(task)),
        )
        .map(drop)
    }

    /// The latest first, of one study or of all.
    pub fn latest_failures(&self, study: Option<StudyId>, most: u32) -> Result<Vec<DatedFailure>> {
        let sql = "SELECT failures.study, name, failed_at, failed_attempt FROM failures JOIN studies ON id = failures.study
                   WHERE number > 0 AND failures.study = ifnull(?, failures.study) ORDER BY failures.rowid DESC LIMIT ?";
        self.all(sql, (study.map(|id| id.0), most), |row| {
            let seconds: Option<i64> = row.get(2)?;
            Ok(DatedFailure {
                study: StudyId(row.get(0)?),
                name: row.get(1)?,
                at: seconds.map(|seconds| Time::from_secs(seconds as u64)),
                attempt: text(row, 3)?,
            })
        })
    }

    pub fn histories(&self, study: StudyId) -> Result<HashMap<TaskId, TaskHistory>> {
        let sql = "SELECT task, max(number), sum(spent), max(last), max(failed_attempt ->> 'kind' = 'diverged')
                   FROM failures WHERE study = ? GROUP BY task";
        self.all(sql, [study.0], |row| {
            let history = History {
                attempts: row.get(1)?,
                spent: row.get(2)?,
            };
            let result = row.get::<_, bool>(3)?.then_some(TaskResult::Failed {
                diverged: row.get(4)?,
            });
            Ok((text(row, 0)?, TaskHistory { history, result }))
        })
    }

    /// Also deletes the results that no other study refers to.
    pub fn delete_study(&self, id: StudyId) -> Result<()> {
        self.execute("DELETE FROM studies WHERE id = ?", [id.0])?;
        for table in ["results", "snapshots", "features"] {
            let sql =
                format!("DELETE FROM {table} WHERE task NOT IN (SELECT task FROM study_tasks)");
            self.execute(&sql, ())?;
        }
        self.drop_unkept_checkpoints()
    }
}

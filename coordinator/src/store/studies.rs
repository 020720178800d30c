//! Studies, and what each has asked for and suffered.

use foldhash::HashMap;
use tenfold_common::hash::Hash;
use tenfold_common::status::{FailedAttempt, Progress, StudyId, StudyState, TaskCounts};
use tenfold_common::study::Study;
use tenfold_common::task::TRAINER_VERSION;

use super::{Db, Result, Text, text};
use crate::layout::Layout;
use crate::plan::{Plan, PlanError};
use crate::scheduler::{History, Time};

pub struct StoredStudy {
    pub state: StudyState,
    pub submitted: Time,
    pub trainer: u32,
    study: Study,
    layouts: Vec<Layout>,
    pub caps: Option<Vec<usize>>,
}

impl StoredStudy {
    /// Its plan, before any result has been fed to it.
    pub fn plan(self) -> std::result::Result<Plan, PlanError> {
        let mut plan = Plan::new(self.study, self.layouts)?;
        plan.trainer = self.trainer;
        plan.entries.iter_mut().zip(self.caps.unwrap_or_default()).for_each(|(entry, cap)| entry.searcher.cap(cap));
        Ok(plan)
    }
}

/// Under another trainer the same file is another study, which leaves the earlier one its results.
fn content(study: &Study) -> Text<Hash> {
    Text(Hash::of(&serde_json::to_vec(&(TRAINER_VERSION, study)).expect("a study is plain values")))
}

impl Db {
    pub fn study_like(&self, study: &Study) -> Result<Option<StudyId>> {
        self.one("SELECT id FROM studies WHERE content = ?", [content(study)], |row| row.get(0))
    }

    /// A study that was submitted before keeps its number and loses its failures, so that they are tried again.
    pub fn start_study(&self, study: &Study, layouts: &[Layout], attached: bool, now: Time) -> Result<StudyId> {
        let sql = "INSERT INTO studies (name, content, state, attached, submitted_ms, task_counts, study, layouts, trainer)
                   VALUES (?1, ?2, 'running', ?3, max(?4, ifnull((SELECT max(submitted_ms) + 1 FROM studies), 0)), ?5, ?6, ?7, ?8)
                   ON CONFLICT (content) DO UPDATE SET state = 'running', attached = ?3, submitted_ms = excluded.submitted_ms,
                       caps = NULL, task_counts = ?5, layouts = ?7
                   RETURNING id";
        let params = (
            &study.protocol.name,
            content(study),
            attached,
            now.as_millis() as i64,
            Text(TaskCounts::default()),
            Text(study),
            Text(layouts),
            TRAINER_VERSION,
        );
        let id: StudyId = self.0.prepare_cached(sql)?.query_row(params, |row| row.get(0))?;
        self.execute("DELETE FROM failures WHERE study = ?", [id])?;
        self.execute("UPDATE study_tasks SET reused = NULL WHERE study = ?", [id])?;
        let splits = layouts.iter().flat_map(|layout| &layout.folds).map(|fold| fold.split);
        study.inputs().into_iter().chain(splits).try_for_each(|blob| self.add_blob(id, blob))?;
        Ok(id)
    }

    pub fn add_blob(&self, study: StudyId, blob: Hash) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO study_blobs VALUES (?, ?)", (study, Text(blob))).map(drop)
    }

    pub fn study(&self, id: StudyId) -> Result<Option<StoredStudy>> {
        self.one("SELECT state, submitted_ms, study, layouts, caps, trainer FROM studies WHERE id = ?", [id], |row| {
            let submitted = Time::from_millis(row.get::<_, i64>(1)? as u64);
            Ok(StoredStudy {
                state: text(row, 0)?,
                submitted,
                study: text(row, 2)?,
                layouts: text(row, 3)?,
                caps: text(row, 4)?,
                trainer: row.get(5)?,
            })
        })
    }

    /// The studies that a name or `#number` refers to, latest first. An empty name refers to all.
    pub fn find_studies(&self, reference: &str) -> Result<Vec<StudyId>> {
        let sql = "SELECT id FROM studies WHERE ?1 = '' OR '#' || id = ?1
                       OR name = ?1 AND NOT EXISTS (SELECT 1 FROM studies WHERE '#' || id = ?1)
                   ORDER BY submitted_ms DESC";
        self.all(sql, [reference], |row| row.get(0))
    }

    pub fn running_studies(&self, attached: bool) -> Result<Vec<StudyId>> {
        self.all("SELECT id FROM studies WHERE state = 'running' AND attached = ? ORDER BY id", [attached], |row| {
            row.get(0)
        })
    }

    pub fn interrupt_attached_studies(&self) -> Result<()> {
        self.execute("UPDATE studies SET state = 'interrupted' WHERE state = 'running' AND attached", ()).map(drop)
    }

    pub fn set_state(&self, id: StudyId, state: StudyState) -> Result<()> {
        self.execute("UPDATE studies SET state = ? WHERE id = ?", (Text(state), id)).map(drop)
    }

    pub fn set_counts(&self, id: StudyId, counts: TaskCounts) -> Result<()> {
        self.execute("UPDATE studies SET task_counts = ? WHERE id = ?", (Text(counts), id)).map(drop)
    }

    pub fn set_caps(&self, id: StudyId, caps: &[usize]) -> Result<()> {
        self.execute("UPDATE studies SET caps = ? WHERE id = ?", (Text(caps), id)).map(drop)
    }

    /// What is stored of a study's progress, with at most this many of its latest failures.
    pub fn progress(&self, id: StudyId, failures: u32) -> Result<Option<Progress>> {
        let sql = "SELECT failed_attempt FROM failures WHERE study = ? ORDER BY rowid DESC LIMIT ?";
        let mut failures: Vec<FailedAttempt> = self.all(sql, (id, failures), |row| text(row, 0))?;
        failures.reverse();
        self.one("SELECT name, state, task_counts FROM studies WHERE id = ?", [id], |row| {
            Ok(Progress {
                id,
                name: row.get(0)?,
                state: text(row, 1)?,
                tasks: text(row, 2)?,
                failures,
                ..Progress::default()
            })
        })
    }

    /// Notes that a study has asked for a task, and returns whether it had a result when the study first did so.
    pub fn add_task(&self, study: StudyId, task: Hash, has_result: bool, keeps_checkpoint: bool) -> Result<bool> {
        let sql = "SELECT reused FROM study_tasks WHERE task = ? AND study = ? AND reused IS NOT NULL";
        if let Some(reused) = self.one(sql, (Text(task), study), |row| row.get(0))? {
            return Ok(reused);
        }
        self.execute(
            "INSERT OR REPLACE INTO study_tasks VALUES (?, ?, ?, ?)",
            (study, Text(task), has_result, keeps_checkpoint),
        )?;
        Ok(has_result)
    }

    pub fn add_failure(&self, study: StudyId, task: Hash, attempt: &FailedAttempt, spent: bool) -> Result<()> {
        let params = (study, Text(task), attempt.attempt, spent, attempt.last, Text(attempt));
        self.execute("INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?)", params).map(drop)
    }

    /// For each task that has failed in a study: its attempts, and whether the study gave it up.
    pub fn histories(&self, study: StudyId) -> Result<HashMap<Hash, (History, bool)>> {
        self.all(
            "SELECT task, max(number), sum(spent), max(last) FROM failures WHERE study = ? GROUP BY task",
            [study],
            |row| Ok((text(row, 0)?, (History { attempts: row.get(1)?, spent: row.get(2)? }, row.get(3)?))),
        )
    }

    /// Also deletes the results that no other study refers to.
    pub fn delete_study(&self, id: StudyId) -> Result<()> {
        self.execute("DELETE FROM studies WHERE id = ?", [id])?;
        self.execute("DELETE FROM results WHERE task NOT IN (SELECT task FROM study_tasks)", ())?;
        self.execute("DELETE FROM snapshots WHERE task NOT IN (SELECT task FROM study_tasks)", ())?;
        self.drop_unkept_checkpoints()
    }
}

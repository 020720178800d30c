//! Results, which belong to no study, and the blobs that they name.

use tenfold_common::hash::Hash;
use tenfold_common::record::TaskResult;
use tenfold_common::study::StudyId;
use tenfold_common::task::{DeviceKind, Outcome, TaskId};
use tenfold_proto::work::{Delivery, Payload};

use super::{Db, Result, Text, text};

/// The first result of the task from a suitable device.
macro_rules! first_result {
    ($columns:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM results WHERE task = ?1 AND device = ifnull(?2, device) ORDER BY rowid LIMIT 1"
        )
    };
}

impl Db {
    /// The first result from a kind of device stays. A later one only brings back a checkpoint that
    /// has gone.
    pub fn add_result(&self, task: TaskId, delivery: &Delivery) -> Result<()> {
        let Delivery {
            outcome,
            predictions,
            checkpoint,
        } = delivery;
        let Outcome {
            device,
            test,
            validation,
            ..
        } = outcome;
        let inline = if let Payload::Inline(bytes) = predictions {
            Some(bytes)
        } else {
            None
        };
        let sql = "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET checkpoint = ifnull(excluded.checkpoint, checkpoint)";
        let [test, validation] = [test, validation].map(|scores| scores.map(|scores| scores.score));
        self.execute(
            sql,
            (
                Text(task),
                Text(device),
                test,
                validation,
                Text(checkpoint),
                Text(predictions.blob()),
                Text(outcome),
                inline,
            ),
        )?;
        self.execute("DELETE FROM snapshots WHERE task = ?", [Text(task)])
            .map(drop)
    }

    pub fn task_result(
        &self,
        task: TaskId,
        device: Option<DeviceKind>,
    ) -> Result<Option<TaskResult>> {
        let read = |row: &rusqlite::Row| {
            Ok(TaskResult::Scored {
                test: row.get(0)?,
                validation: row.get(1)?,
                device: text(row, 2)?,
            })
        };
        self.one(
            first_result!("test_score, validation_score, device"),
            (Text(task), Text(device)),
            read,
        )
    }

    pub fn result(&self, task: TaskId, device: DeviceKind) -> Result<Option<Delivery>> {
        self.one(
            first_result!("outcome, predictions_blob, predictions, checkpoint"),
            (Text(task), Text(device)),
            |row| {
                let predictions = text::<Option<Hash>>(row, 1)?.map_or_else(
                    || row.get(2).map(Payload::Inline),
                    |blob| Ok(Payload::Blob(blob)),
                )?;
                Ok(Delivery {
                    outcome: text(row, 0)?,
                    predictions,
                    checkpoint: text(row, 3)?,
                })
            },
        )
    }

    /// Any checkpoint of the task from a suitable device.
    pub fn checkpoint(&self, task: TaskId, device: Option<DeviceKind>) -> Result<Option<Hash>> {
        let sql = "SELECT checkpoint FROM results WHERE task = ?1 AND device = ifnull(?2, device) AND checkpoint IS NOT NULL ORDER BY rowid";
        self.one(sql, (Text(task), Text(device)), |row| text(row, 0))
    }

    pub fn count_results(&self) -> Result<usize> {
        Ok(self
            .one("SELECT count(*) FROM results", (), |row| {
                row.get::<_, i64>(0)
            })?
            .unwrap_or(0) as usize)
    }

    pub fn snapshots(&self) -> Result<foldhash::HashMap<TaskId, Hash>> {
        self.all("SELECT task, blob FROM snapshots", (), |row| {
            Ok((text(row, 0)?, text(row, 1)?))
        })
    }

    pub fn set_snapshot(&self, task: TaskId, blob: Hash) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO snapshots VALUES (?, ?)",
            (Text(task), Text(blob)),
        )
        .map(drop)
    }

    pub fn keep_checkpoint(&self, study: StudyId, task: TaskId) -> Result<()> {
        let sql = "INSERT INTO study_tasks (study, task, keeps_checkpoint) VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET keeps_checkpoint = 1";
        self.execute(sql, (study.0, Text(task))).map(drop)
    }

    /// The checkpoint goes unless another study keeps it. Returns whether one went.
    pub fn release_checkpoint(&self, study: StudyId, task: TaskId) -> Result<bool> {
        self.execute(
            "UPDATE study_tasks SET keeps_checkpoint = 0 WHERE task = ? AND study = ? AND keeps_checkpoint",
            (Text(task), study.0),
        )?;
        let sql = "UPDATE results SET checkpoint = NULL WHERE task = ?1 AND checkpoint IS NOT NULL
                   AND NOT EXISTS (SELECT 1 FROM study_tasks WHERE task = ?1 AND keeps_checkpoint)";
        Ok(self.execute(sql, [Text(task)])? > 0)
    }

    /// Keeps the checkpoints of only these of the study's tasks. Those that an export added stay
    /// too.
    pub fn keep_only(&self, study: StudyId, tasks: &[TaskId]) -> Result<()> {
        self.execute(
            "UPDATE study_tasks SET keeps_checkpoint = 0 WHERE study = ? AND reused IS NOT NULL AND keeps_checkpoint",
            [study.0],
        )?;
        tasks
            .iter()
            .try_for_each(|&task| self.keep_checkpoint(study, task))?;
        self.drop_unkept_checkpoints()
    }

    pub(super) fn drop_unkept_checkpoints(&self) -> Result<()> {
        let sql = "UPDATE results SET checkpoint = NULL WHERE checkpoint IS NOT NULL
                   AND NOT EXISTS (SELECT 1 FROM study_tasks WHERE task = results.task AND keeps_checkpoint)";
        self.execute(sql, ()).map(drop)
    }

    /// The blobs that hold the predictions of a study's results.
    pub fn prediction_blobs(&self, study: StudyId) -> Result<Vec<Hash>> {
        let sql = "SELECT DISTINCT predictions_blob FROM cells JOIN results USING (task)
                   WHERE study = ? AND predictions_blob IS NOT NULL";
        self.all(sql, [study.0], |row| text(row, 0))
    }

    /// Forgets a result whose predictions have been lost, so that running its study again trains
    /// it.
    pub fn forget_results_with(&self, predictions: Hash) -> Result<()> {
        self.execute(
            "DELETE FROM results WHERE predictions_blob = ?",
            [Text(predictions)],
        )
        .map(drop)
    }

    pub fn is_needed(&self, blob: Hash) -> Result<bool> {
        let sql = "SELECT 1 WHERE EXISTS (SELECT 1 FROM study_blobs WHERE blob = ?1) OR EXISTS (SELECT 1 FROM snapshots WHERE blob = ?1)
                   OR EXISTS (SELECT 1 FROM results WHERE checkpoint = ?1) OR EXISTS (SELECT 1 FROM results WHERE predictions_blob = ?1)
                   OR EXISTS (SELECT 1 FROM features WHERE pooled = ?1) OR EXISTS (SELECT 1 FROM features WHERE words = ?1)";
        Ok(self.one(sql, [Text(blob)], |_| Ok(()))?.is_some())
    }
}

//! The results of feature tasks, which belong to no study.

use tenfold_common::features::FeatureBlobs;
use tenfold_common::hash::Hash;
use tenfold_common::study::StudyId;
use tenfold_common::task::TaskId;

use super::{Db, Result, Text, text};

fn feature_blobs(row: &rusqlite::Row) -> Result<FeatureBlobs> {
    Ok(FeatureBlobs {
        pooled: text(row, 0)?,
        words: text(row, 1)?,
    })
}

impl Db {
    /// The first result of a task stays. Returns that one.
    pub fn add_features(
        &self,
        task: TaskId,
        texts: Hash,
        blobs: FeatureBlobs,
    ) -> Result<FeatureBlobs> {
        let values = (
            Text(task),
            Text(texts),
            Text(blobs.pooled),
            Text(blobs.words),
        );
        self.execute("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", values)?;
        Ok(self.features(task)?.unwrap_or(blobs))
    }

    pub fn features(&self, task: TaskId) -> Result<Option<FeatureBlobs>> {
        self.one(
            "SELECT pooled, words FROM features WHERE task = ?",
            [Text(task)],
            feature_blobs,
        )
    }

    /// Notes that a study needs a feature task. Returns whether the task was done when this
    /// submission first asked for it.
    pub fn add_feature_task(&self, study: StudyId, task: TaskId, is_done: bool) -> Result<bool> {
        let sql = "INSERT INTO study_tasks (study, task, reused, keeps_checkpoint)
                   VALUES (?1, ?2, ?3, 0)
                   ON CONFLICT DO UPDATE SET reused = ifnull(reused, ?3) RETURNING reused";
        Ok(self.one(sql, (study.0, Text(task), is_done), |row| row.get(0))? == Some(true))
    }

    /// The feature tasks that this submission of a study has asked for and that are done, each with
    /// whether it was reused.
    pub fn done_feature_tasks(&self, study: StudyId) -> Result<Vec<(TaskId, FeatureBlobs, bool)>> {
        let sql = "SELECT pooled, words, task, reused FROM study_tasks JOIN features USING (task)
                   WHERE study = ? AND reused IS NOT NULL";
        self.all(sql, [study.0], |row| {
            Ok((text(row, 2)?, feature_blobs(row)?, row.get(3)?))
        })
    }

    /// The blobs of every encoding of these shards.
    pub fn feature_blobs(&self, shards: &[Hash]) -> Result<Vec<Hash>> {
        let mut blobs = Vec::new();
        for shard in shards {
            let sql = "SELECT pooled, words FROM features WHERE texts = ?";
            let found: Vec<FeatureBlobs> = self.all(sql, [Text(shard)], feature_blobs)?;
            blobs.extend(found.into_iter().flat_map(FeatureBlobs::all));
        }
        Ok(blobs)
    }

    pub fn forget_features_with(&self, blob: Hash) -> Result<()> {
        let sql = "DELETE FROM features WHERE pooled = ?1 OR words = ?1";
        self.execute(sql, [Text(blob)]).map(drop)
    }
}

//! What takes room, and how to let go of it.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use tenfold_common::hash::Hash;
use tenfold_common::study::StudyId;
use tenfold_common::task::TaskId;

use super::{Db, Result, text};

impl Db {
    /// Every blob that is needed, with what it is.
    pub fn blob_kinds(&self) -> Result<HashMap<Hash, String>> {
        let sql = "SELECT blob, 'data and encoders' FROM study_blobs
                   UNION ALL SELECT blob, 'snapshots' FROM snapshots
                   UNION ALL SELECT checkpoint, 'checkpoints' FROM results WHERE checkpoint IS NOT NULL
                   UNION ALL SELECT predictions_blob, 'predictions' FROM results WHERE predictions_blob IS NOT NULL
                   UNION ALL SELECT pooled, 'features' FROM features
                   UNION ALL SELECT words, 'features' FROM features WHERE words IS NOT NULL";
        self.all(sql, (), |row| Ok((text(row, 0)?, row.get(1)?)))
    }

    pub fn kept_checkpoints(&self) -> Result<Vec<(StudyId, Hash)>> {
        let sql = "SELECT DISTINCT study, checkpoint FROM study_tasks JOIN results USING (task)
                   WHERE keeps_checkpoint AND checkpoint IS NOT NULL";
        self.all(sql, (), |row| Ok((StudyId(row.get(0)?), text(row, 1)?)))
    }

    pub fn bytes(&self) -> Result<u64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Ok(self.one(sql, (), |row| row.get::<_, i64>(0))?.unwrap_or(0) as u64)
    }

    pub fn release_all_but(&self, study: StudyId, spared: &HashSet<TaskId>) -> Result<()> {
        let sql = "SELECT task FROM study_tasks WHERE study = ? AND keeps_checkpoint";
        let kept: HashSet<TaskId> = self.all(sql, [study.0], |row| text(row, 0))?;
        kept.difference(spared)
            .try_for_each(|&task| self.release_checkpoint(study, task).map(drop))
    }

    pub fn forget_features(&self) -> Result<()> {
        self.execute("DELETE FROM features", ()).map(drop)
    }

    /// Copies a database as it is at one moment, whether or not it is in use. `to` must not exist.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        let db = Self::snapshot(from)?;
        db.roll_back()?;
        let name = rusqlite::types::ValueRef::Text(to.as_os_str().as_encoded_bytes());
        db.execute(
            "VACUUM INTO ?",
            [rusqlite::types::ToSqlOutput::Borrowed(name)],
        )
        .map(drop)
    }
}

//! Tasks that are trained again for their checkpoints. Such a job is not stored: it ends with the
//! call that asked for it.

use tenfold_common::status::{Progress, StudyState};
use tenfold_common::study::StudyId;

use super::Core;
use crate::error::Error;
use crate::plan::FoldOrder;
use crate::scheduler::{ExportId, History, RunId, Time};
use crate::store::Db;

impl Core {
    /// Queues the tasks, and links them to the study so that their checkpoints are kept. `export`
    /// must be an unused id.
    pub fn start_export(
        &mut self,
        db: &Db,
        export: ExportId,
        study: StudyId,
        orders: Vec<FoldOrder>,
    ) -> Result<(), Error> {
        let name = db.progress(study, 0)?.ok_or(Error::Deleted(study))?.name;
        let progress = Progress {
            id: study,
            name,
            ..Progress::default()
        };
        self.exports.insert(export, progress);
        for mut fold in orders {
            db.keep_checkpoint(study, fold.order.id)?;
            db.add_blob(study, fold.task.split)?;
            fold.order.wants_checkpoint = true;
            self.want(db, RunId::Export(export), fold, History::default())?;
        }
        self.release_folds(db, RunId::Export(export))
    }

    /// `None` once the export has been lost or ended.
    pub fn export_progress(&self, export: ExportId, now: Time) -> Option<Progress> {
        let mut progress = self.exports.get(&export)?.clone();
        self.describe(RunId::Export(export), &mut progress, now);
        if self.open_tasks(RunId::Export(export)) == 0 {
            progress.state = if progress.tasks.failed > 0 {
                StudyState::Incomplete
            } else {
                StudyState::Done
            };
        }
        Some(progress)
    }

    pub fn end_export(&mut self, export: ExportId) {
        self.exports.remove(&export);
        self.drop_run(RunId::Export(export));
    }

    pub(super) fn end_exports_of(&mut self, study: StudyId) {
        let ended = self
            .exports
            .extract_if(.., |_, progress| progress.id == study);
        for export in Vec::from_iter(ended.map(|(export, _)| export)) {
            self.drop_run(RunId::Export(export));
        }
    }
}

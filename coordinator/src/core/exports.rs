//! Tasks that are trained again for their checkpoints. Such a job is not stored: it ends with the
//! call that asked for it.

use tenfold_common::status::{Progress, StudyState};
use tenfold_common::study::StudyId;

use super::Core;
use crate::error::Error;
use crate::scheduler::{ExportId, History, Order, RunId, Time};
use crate::store::Db;

impl Core {
    /// Queues the tasks, and links them to the study so that their checkpoints are kept. `export`
    /// must be an unused id.
    pub fn start_export(
        &mut self,
        db: &Db,
        export: ExportId,
        study: StudyId,
        orders: Vec<Order>,
    ) -> Result<(), Error> {
        let name = db.progress(study, 0)?.ok_or(Error::Deleted(study))?.name;
        for order in orders {
            db.keep_checkpoint(study, order.id)?;
            db.add_blob(study, order.task.split)?;
            self.scheduler.want(
                RunId::Export(export),
                Order {
                    wants_checkpoint: true,
                    ..order
                },
                History::default(),
            );
        }
        self.exports.insert(
            export,
            Progress {
                id: study,
                name,
                ..Progress::default()
            },
        );
        Ok(())
    }

    /// `None` once the export has been lost or ended.
    pub fn export_progress(&self, export: ExportId, now: Time) -> Option<Progress> {
        let mut progress = self.exports.get(&export)?.clone();
        self.scheduler
            .describe(RunId::Export(export), &mut progress, now);
        if self.scheduler.open_tasks(RunId::Export(export)) == 0 {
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
        self.scheduler.drop_run(RunId::Export(export));
    }

    pub(super) fn end_exports_of(&mut self, study: StudyId) {
        for (export, _) in self
            .exports
            .extract_if(.., |_, progress| progress.id == study)
        {
            self.scheduler.drop_run(RunId::Export(export));
        }
    }
}

//! What is kept of a study that has ended, and what `gc` lets go.

use foldhash::HashSet;
use tenfold_common::record::{Cell, ModelRecord, StudyRecord, TaskResult};
use tenfold_common::status::StudyState;
use tenfold_common::study::{Retention, StudyId, StudyRef};
use tenfold_common::task::TaskId;

use super::{Core, record};
use crate::error::Error;
use crate::plan::{Plan, PlanError};
use crate::store::Db;

/// By default, a model that does not lead loses its checkpoints if each is larger than this, and is made again
/// in less time than that.
const SMALL_CHECKPOINT_BYTES: f64 = 4e6;
const SLOW_TRAINING_SECONDS: f64 = 60.0;

fn winners_tasks(model: &ModelRecord) -> impl Iterator<Item = TaskId> {
    model
        .winner()
        .into_iter()
        .flat_map(|variant| &variant.cells)
        .map(|cell| cell.task)
}

fn leaders_tasks(record: &StudyRecord) -> Vec<TaskId> {
    (0..record.layouts.len())
        .filter_map(|dataset| record.leader_on(dataset))
        .flat_map(winners_tasks)
        .collect()
}

fn is_worth_keeping(db: &Db, record: &StudyRecord, model: &ModelRecord) -> Result<bool, Error> {
    let Some(winner) = model.winner().filter(|_| !record.model(model).is_for_curve) else {
        return Ok(false);
    };
    let settings = record
        .model(model)
        .settings(&winner.point)
        .map_err(PlanError::from)?;
    if settings
        .family()
        .checkpoint_bytes(&record.layouts[model.dataset].size())
        <= SMALL_CHECKPOINT_BYTES
    {
        return Ok(true);
    }
    let Some(&Cell {
        task,
        result: Some(TaskResult::Scored { device, .. }),
    }) = winner.cells.first()
    else {
        return Ok(false);
    };
    Ok(db
        .result(task, device)?
        .is_some_and(|result| result.outcome.train_seconds >= SLOW_TRAINING_SECONDS))
}

pub(super) fn drop_unwanted_checkpoints(db: &Db, id: StudyId, plan: &Plan) -> Result<(), Error> {
    let kept = match plan.study.protocol.checkpoints {
        Some(Retention::All) => return Ok(()),
        Some(Retention::None) => Vec::new(),
        Some(Retention::Best) => leaders_tasks(&record(db, id)?),
        None if plan.is_complete() => {
            let record = record(db, id)?;
            let mut kept = leaders_tasks(&record);
            for model in &record.models {
                if is_worth_keeping(db, &record, model)? {
                    kept.extend(winners_tasks(model));
                }
            }
            kept
        }
        // An incomplete study may have another leader once it is run again.
        Some(Retention::Winners) | None => plan.tasks_of_winners(),
    };
    Ok(db.keep_only(id, &kept)?)
}

impl Core {
    /// Lets go of what can be made again from the stored studies. Returns whether that included the features.
    pub fn free_space(&self, db: &Db, all_checkpoints: bool) -> Result<bool, Error> {
        for study in db.find_studies(&StudyRef::Latest)? {
            if study.state == StudyState::Running {
                continue;
            }
            let record = record(db, study.id)?;
            if all_checkpoints {
                db.release_all_but(study.id, &HashSet::default())?;
            } else if study.state == StudyState::Done && record.study.protocol.checkpoints.is_none()
            {
                db.release_all_but(study.id, &leaders_tasks(&record).into_iter().collect())?;
            }
        }
        let is_idle = self.studies.is_empty()
            && self.waiting.is_empty()
            && self.scheduler.running_tasks().is_empty();
        if is_idle {
            db.forget_features()?;
        }
        Ok(is_idle)
    }
}

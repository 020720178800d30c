//! Writes and reads the record of what a study did.

use rusqlite::types::Type;
use tenfold_common::layout::Layout;
use tenfold_common::record::{
    Cell, ModelRecord, SearchState, StudyRecord, TaskResult, VariantRecord,
};
use tenfold_common::study::{Study, StudyId};
use tenfold_common::task::{DeviceKind, TaskId};

use super::{Db, Result, Text, count, text};
use crate::plan::Change;

const RECORDED_FAILURES: u32 = 1000;

/// The error for a row that names a model or a variant that the study does not have.
fn misplaced() -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(
        0,
        Type::Integer,
        "a row of its record is out of place".into(),
    )
}

impl Db {
    pub fn apply(&self, study: StudyId, change: Change) -> Result<()> {
        let study = study.0;
        match change {
            Change::NewVariant {
                model,
                variant,
                record,
            } => self.execute(
                "INSERT INTO variants VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    study,
                    model as i64,
                    variant as i64,
                    record.trial as i64,
                    record.name,
                    Text(record.point),
                    Text(record.settings),
                    record.is_random,
                    Text(record.state),
                ),
            ),
            Change::VariantState {
                model,
                variant,
                state,
            } => self.execute(
                "UPDATE variants SET state = ? WHERE study = ? AND model = ? AND variant = ?",
                (Text(state), study, model as i64, variant as i64),
            ),
            Change::Cell { place, task } => self.execute(
                "INSERT OR IGNORE INTO cells VALUES (?, ?, ?, ?, ?)",
                (
                    study,
                    place.model as i64,
                    place.variant as i64,
                    place.fold as i64,
                    Text(task),
                ),
            ),
            Change::Search { model, state } => self.execute(
                "INSERT OR REPLACE INTO searches VALUES (?, ?, ?)",
                (study, model as i64, Text(state)),
            ),
        }
        .map(drop)
    }

    /// Notes that a study has asked for a task, with the result that it has already. Returns
    /// whether the task had a result when this submission first asked for it.
    pub fn add_task(
        &self,
        study: StudyId,
        task: TaskId,
        result: Option<TaskResult>,
        keeps_checkpoint: bool,
    ) -> Result<bool> {
        let sql = "INSERT INTO study_tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT DO UPDATE SET reused = ifnull(reused, ?3),
                       keeps_checkpoint = iif(reused IS NULL, ?4, keeps_checkpoint),
                       device = ?5, test_score = ?6, validation_score = ?7";
        let Scores {
            device,
            test,
            validation,
        } = result.into();
        self.execute(
            sql,
            (
                study.0,
                Text(task),
                result.is_some(),
                keeps_checkpoint,
                Text(device),
                test,
                validation,
            ),
        )?;
        if result.is_none() {
            return Ok(false);
        }
        let sql = "SELECT reused FROM study_tasks WHERE task = ? AND study = ?";
        Ok(self.one(sql, (Text(task), study.0), |row| row.get(0))? == Some(true))
    }

    /// Notes which result the study has taken for a task.
    pub fn set_task_result(&self, study: StudyId, task: TaskId, result: TaskResult) -> Result<()> {
        let sql = "UPDATE study_tasks SET device = ?, test_score = ?, validation_score = ? WHERE task = ? AND study = ?";
        let Scores {
            device,
            test,
            validation,
        } = Some(result).into();
        self.execute(sql, (Text(device), test, validation, Text(task), study.0))
            .map(drop)
    }

    pub fn record(&self, id: StudyId) -> Result<Option<StudyRecord>> {
        let Some(progress) = self.progress(id, RECORDED_FAILURES)? else {
            return Ok(None);
        };
        let sql = "SELECT study, layouts, release FROM studies WHERE id = ?";
        let (study, layouts, release): (Study, Vec<Layout>, String) =
            self.0.query_row(sql, [id.0], |row| {
                Ok((text(row, 0)?, text(row, 1)?, row.get(2)?))
            })?;
        let mut models = Vec::new();
        for (dataset, entry) in study.datasets.iter().enumerate() {
            let empty = |model| ModelRecord {
                dataset,
                model,
                search: SearchState::default(),
                variants: Vec::new(),
            };
            models.extend((0..entry.models.len()).map(empty));
        }
        self.read_searches(id, &mut models)?;
        self.read_variants(id, &mut models)?;
        self.read_cells(id, &mut models)?;
        Ok(Some(StudyRecord {
            study,
            layouts,
            progress,
            release,
            models,
        }))
    }

    fn read_searches(&self, id: StudyId, models: &mut [ModelRecord]) -> Result<()> {
        self.all(
            "SELECT model, search_state FROM searches WHERE study = ?",
            [id.0],
            |row| {
                models.get_mut(count(row, 0)?).ok_or_else(misplaced)?.search = text(row, 1)?;
                Ok(())
            },
        )
    }

    fn read_variants(&self, id: StudyId, models: &mut [ModelRecord]) -> Result<()> {
        let sql = "SELECT model, trial, name, point, settings, is_random, state FROM variants WHERE study = ?
                   ORDER BY model, variant";
        self.all(sql, [id.0], |row| {
            models
                .get_mut(count(row, 0)?)
                .ok_or_else(misplaced)?
                .variants
                .push(VariantRecord {
                    trial: count(row, 1)?,
                    name: row.get(2)?,
                    point: text(row, 3)?,
                    settings: text(row, 4)?,
                    is_random: row.get(5)?,
                    state: text(row, 6)?,
                    cells: Vec::new(),
                });
            Ok(())
        })
    }

    fn read_cells(&self, id: StudyId, models: &mut [ModelRecord]) -> Result<()> {
        let histories = self.histories(id)?;
        let sql = "SELECT model, variant, task, device, test_score, validation_score
                   FROM cells LEFT JOIN study_tasks USING (task, study) WHERE study = ? ORDER BY model, variant, fold";
        self.all(sql, [id.0], |row| {
            let task = text(row, 2)?;
            let result = match text(row, 3)? {
                Some(device) => Some(TaskResult::Scored {
                    device,
                    test: row.get(4)?,
                    validation: row.get(5)?,
                }),
                None => histories.get(&task).and_then(|failed| failed.result),
            };
            let model = models.get_mut(count(row, 0)?).ok_or_else(misplaced)?;
            model
                .variants
                .get_mut(count(row, 1)?)
                .ok_or_else(misplaced)?
                .cells
                .push(Cell { task, result });
            Ok(())
        })
    }
}

/// A result as the columns of `study_tasks` hold it.
#[derive(Default)]
struct Scores {
    device: Option<DeviceKind>,
    test: Option<f64>,
    validation: Option<f64>,
}

impl From<Option<TaskResult>> for Scores {
    fn from(result: Option<TaskResult>) -> Self {
        match result {
            Some(TaskResult::Scored {
                device,
                test,
                validation,
            }) => Self {
                device: Some(device),
                test,
                validation,
            },
            _ => Self::default(),
        }
    }
}

//! Upgrades a database of schema 2, which had no record of its studies.
//!
//! That release found a study's results by running its search again, and looking up each task by a
//! hash. This does the same one last time, records what it finds, and renames the tasks. Nothing
//! else knows the old way.
//!
//! It runs today's search with that release's constants. If racing or a sampler changes in another
//! way, its old code must move here: the tests that open `tests/stored` fail until it does.

use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use tenfold_common::hash::Hash;
use tenfold_common::layout::Layout;
use tenfold_common::models::{Kind, Table};
use tenfold_common::status::{StudyState, TaskCounts};
use tenfold_common::study::{Attachment, Study, StudyId};
use tenfold_common::task::{Task, TaskId};

use super::{Db, Result, Text, text};
use crate::error::Error;
use crate::plan::{FoldOrder, Plan};
use crate::search::Tuning;

const OLD_TUNING: Tuning = Tuning {
    significance: 0.1,
    revives: false,
    max_repeats: 20,
    max_draws: 24,
    startup_trials: 8,
    startup_results: 3,
    candidates: 24,
    good_share: 0.1,
    max_good: 25,
    max_bad: 500,
    good_bandwidth: 0.6,
    bad_bandwidth: 0.4,
};

/// The settings that there were, in the order in which they were hashed.
const OLD_KEYS: &str = "kind pooling bidirectional layers hidden filters embedding vectors tune_vectors vector_length \
    attention_size hops penalty dropout input_dropout word_dropout batch learning_rate clip averaging epochs patience \
    vocabulary max_length precision class_weights c beta command files params";

pub fn from_schema_2(db: &Db) -> Result<()> {
    db.0.execute_batch(include_str!("schema-3.sql"))?;
    let studies: Vec<i64> = db.all("SELECT id FROM studies ORDER BY id", (), |row| row.get(0))?;
    let mut new_ids = HashMap::default();
    for id in studies.into_iter().map(StudyId) {
        // One study that cannot be read must not keep the others from opening.
        let recorded = catch_unwind(AssertUnwindSafe(|| record_study(db, id, &mut new_ids)));
        match recorded.unwrap_or(Err(Error::Panicked)) {
            Ok(()) => {}
            Err(Error::Storage(cause)) => {
                return Err(rusqlite::Error::ToSqlConversionFailure(cause.into()));
            }
            Err(fault) => {
                db.set_state(id, StudyState::Incomplete)?;
                db.set_fault(id, &fault.to_string())?;
            }
        }
    }
    rename_tasks(db, &new_ids)?;
    db.0.execute_batch(
        "ALTER TABLE studies DROP COLUMN caps; ALTER TABLE studies DROP COLUMN trainer",
    )
}

struct OldStudy {
    study: Value,
    layouts: Vec<Layout>,
    /// The trials of each model when its time budget ran out.
    caps: Option<Vec<usize>>,
    trainer: u32,
    state: StudyState,
    counts: TaskCounts,
}

fn record_study(
    db: &Db,
    id: StudyId,
    new_ids: &mut HashMap<TaskId, TaskId>,
) -> std::result::Result<(), Error> {
    let sql = "SELECT study, layouts, caps, trainer, state, task_counts FROM studies WHERE id = ?";
    let old = db.0.query_row(sql, [id.0], |row| {
        Ok(OldStudy {
            study: text(row, 0)?,
            layouts: text(row, 1)?,
            caps: text(row, 2)?,
            trainer: row.get(3)?,
            state: text(row, 4)?,
            counts: text(row, 5)?,
        })
    })?;
    let own_results = own_results(db, id, &old)?;
    let study = convert_study(old.study, old.trainer)
        .map_err(|error| Error::Corrupt(std::sync::Arc::new(error)))?;
    let release = format!("0.1.0 (trainer {})", old.trainer);
    db.execute(
        "UPDATE studies SET study = ?, release = ? WHERE id = ?",
        (Text(&study), release, id.0),
    )?;

    let mut plan = Plan::new(study, old.layouts, OLD_TUNING)?;
    for (model, cap) in plan.models.iter_mut().zip(old.caps.unwrap_or_default()) {
        model.searcher.cap(cap);
    }
    let histories = db.histories(id)?;
    let mut unfinished = 0;
    plan.advance(usize::MAX, |FoldOrder { task, order, .. }| {
        let task = old_id(&task);
        new_ids.insert(task, order.id);
        let result = match histories.get(&task).and_then(|failed| failed.result) {
            None if own_results.contains(&task) => db.task_result(task, order.lane.device())?,
            given_up => given_up,
        };
        match result {
            Some(result) => db.set_task_result(id, task, result)?,
            None => unfinished += 1,
        }
        Ok::<_, Error>(result)
    })?;
    for change in plan.take_changes() {
        db.apply(id, change)?;
    }
    db.set_counts(id, old.counts, unfinished)?;
    // That release deleted a result when a report found its predictions missing.
    if old.state == StudyState::Done && unfinished > 0 {
        db.set_state(id, StudyState::Incomplete)?;
    }
    Ok(())
}

/// The tasks that had results when the study stopped. Other studies may have finished more of its
/// tasks since. So this takes those that it reused, and the oldest N of the rest, where N is how
/// many it trained.
fn own_results(db: &Db, id: StudyId, old: &OldStudy) -> Result<HashSet<TaskId>> {
    let was_stopped = matches!(old.state, StudyState::Cancelled | StudyState::Interrupted);
    let limit = if was_stopped {
        old.counts.trained as i64
    } else {
        -1
    };
    let sql = "SELECT task FROM study_tasks WHERE study = ?1 AND reused
               UNION ALL SELECT * FROM (
                   SELECT task FROM study_tasks JOIN results USING (task) WHERE study = ?1 AND NOT reused
                   GROUP BY task ORDER BY min(results.rowid) LIMIT ?2)";
    db.all(sql, (id.0, limit), |row| text(row, 0))
}

fn old_id(task: &Task) -> TaskId {
    let table = task.settings.table();
    let is_set = |key: &str| {
        Some((
            key.to_owned(),
            table.get(key).filter(|value| !value.is_null())?.clone(),
        ))
    };
    let settings: Table = OLD_KEYS.split(' ').filter_map(is_set).collect();
    TaskId(Hash::of_json(&json!({
        "trainer": task.version,
        "dataset": task.dataset,
        "split": task.split,
        "settings": settings,
        "objective": task.objective,
        "seed": task.seed,
    })))
}

/// Models kept their vectors and files in two maps of their own, and one version served every
/// family.
fn convert_study(mut old: Value, trainer: u32) -> serde_json::Result<Study> {
    let datasets = old["datasets"].as_array_mut().into_iter().flatten();
    for model in datasets
        .filter_map(|dataset| dataset["models"].as_array_mut())
        .flatten()
    {
        model["attachments"] = serde_json::to_value(attachments(model)?)?;
    }
    old["versions"] = json!({});
    let mut study: Study = serde_json::from_value(old)?;
    let kinds: Vec<&Kind> = study
        .datasets
        .iter()
        .flat_map(|dataset| &dataset.models)
        .flat_map(|model| model.kinds())
        .collect();
    study.versions = kinds
        .into_iter()
        .map(|kind| (kind.name.clone(), trainer))
        .collect();
    Ok(study)
}

fn attachments(model: &Value) -> serde_json::Result<Vec<Attachment>> {
    let mut attachments = Vec::new();
    for (written, found) in model["vectors"].as_object().into_iter().flatten() {
        let (blob, width): (Hash, usize) = serde_json::from_value(found.clone())?;
        attachments.push(Attachment::vectors(written, blob, width));
    }
    let sweep = model["sweep"].as_array().into_iter().flatten();
    let swept = sweep
        .filter(|dimension| dimension["key"] == "files")
        .filter_map(|files| files["domain"]["list"].as_array());
    for written in swept.flatten().chain(model["table"].get("files")) {
        let mut files = std::collections::BTreeMap::new();
        let paths = written
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        for path in paths {
            if let Some(found) = model["files"].get(path) {
                files.append(&mut serde_json::from_value(found.clone())?);
            }
        }
        attachments.push(Attachment::files(written.clone(), files));
    }
    Ok(attachments)
}

fn rename_tasks(db: &Db, new_ids: &HashMap<TaskId, TaskId>) -> Result<()> {
    db.0.execute_batch(
        "CREATE TEMP TABLE renamed (old TEXT PRIMARY KEY, new TEXT NOT NULL) WITHOUT ROWID",
    )?;
    for (old, new) in new_ids {
        db.execute("INSERT INTO renamed VALUES (?, ?)", [Text(old), Text(new)])?;
    }
    for table in ["results", "study_tasks", "failures", "snapshots"] {
        db.0.execute_batch(&format!(
            "UPDATE {table} SET task = renamed.new FROM renamed WHERE task = renamed.old"
        ))?;
    }
    db.0.execute_batch("DROP TABLE renamed")
}

//! What the core can tell of its studies.

use tenfold_common::read::list;
use tenfold_common::status::{Progress, Status, StudyId, StudyState};

use super::Core;
use super::runs::gone;
use crate::error::Error;
use crate::plan::{Ending, Plan};
use crate::scheduler::{RunId, Time};
use crate::store::Db;

const SHOWN_FAILURES: u32 = 20;
/// Besides all that are running.
const SHOWN_STUDIES: usize = 50;
const SHOWN_VARIANTS: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CellState {
    Unasked,
    Queued,
    Running,
    Done(Option<f64>),
    Failed,
}

/// A study's latest variants by their folds.
#[derive(Default)]
pub struct Grid {
    /// The dataset, the variant and its folds.
    pub rows: Vec<(String, String, Vec<CellState>)>,
    pub hidden: usize,
    pub metric: tenfold_common::metrics::Metric,
}

impl Db {
    /// The studies that a name or `#number` refers to, latest first; at least one.
    pub fn resolve(&self, reference: &str) -> Result<Vec<StudyId>, Error> {
        let found = self.find_studies(reference)?;
        if !found.is_empty() {
            return Ok(found);
        }
        let all = self.find_studies("")?.into_iter().filter_map(|id| self.progress(id, 0).transpose());
        let names: indexmap::IndexSet<String> =
            all.map(|progress| progress.map(|found| found.name)).collect::<Result<_, _>>()?;
        Err(Error::Unknown { what: "study", wanted: reference.into(), known: list(names) })
    }
}

impl Core {
    pub fn progress(&self, db: &Db, id: StudyId, now: Time) -> Result<Progress, Error> {
        let mut progress = db.progress(id, SHOWN_FAILURES)?.ok_or_else(|| gone(id))?;
        let Some(study) = self.studies.get(&id) else {
            if progress.state == StudyState::Running {
                progress
                    .waiting
                    .push("no coordinator is running it; start `tenfold coordinator` on this state folder".into());
            }
            return Ok(progress);
        };
        let searchers = || study.plan.entries.iter().map(|entry| &entry.searcher);
        progress.tasks = study.counts;
        progress.expected =
            if study.deadline.is_some() { 0 } else { searchers().map(|searcher| searcher.likely_to_come()).sum() };
        self.scheduler.describe(id, &mut progress, now);
        let unproposed = searchers().any(|searcher| searcher.unproposed() > 0);
        if let Some(deadline) = study.deadline.filter(|_| unproposed) {
            progress.seconds_left =
                Some(deadline.saturating_sub(now).as_secs_f64() + progress.seconds_left.unwrap_or(0.0));
        }
        let idle = self.scheduler.idle_slots();
        if unproposed && idle > 0 && progress.queued == 0 {
            let parallel = study.plan.study.protocol.search.parallel;
            progress.waiting.push(format!(
                "{idle} slots stand idle, as search.parallel = {parallel} lets the search run no further ahead"
            ));
        }
        Ok(progress)
    }

    pub fn at_most_more(&self, id: StudyId) -> usize {
        self.studies
            .get(&id)
            .into_iter()
            .flat_map(|study| &study.plan.entries)
            .map(|entry| entry.searcher.most_to_come())
            .sum()
    }

    /// `None` once the errand has been lost or ended.
    pub fn errand_progress(&self, run: RunId, now: Time) -> Option<Progress> {
        let mut progress = self.errands.get(&run)?.progress.clone();
        self.scheduler.describe(run, &mut progress, now);
        if self.scheduler.open_tasks(run) == 0 {
            progress.state = if progress.tasks.failed > 0 { StudyState::Incomplete } else { StudyState::Done };
        }
        Some(progress)
    }

    pub fn status(&self, db: &Db, now: Time) -> Result<Status, Error> {
        let shown = db
            .find_studies("")?
            .into_iter()
            .enumerate()
            .filter(|(at, id)| *at < SHOWN_STUDIES || self.studies.contains_key(id));
        let studies = shown.map(|(_, id)| self.progress(db, id, now)).collect::<Result<_, _>>()?;
        Ok(Status {
            studies,
            workers: self.scheduler.workers(now),
            demand: self.scheduler.demand(),
            ..Status::default()
        })
    }

    /// `None` unless the study is running.
    pub fn grid(&self, id: StudyId) -> Option<Grid> {
        self.studies.get(&id).map(|study| Grid::new(&study.plan, |task| self.scheduler.is_running(task)))
    }
}

impl Grid {
    pub fn new(plan: &Plan, is_running: impl Fn(tenfold_common::hash::Hash) -> bool) -> Self {
        let state = |task: &Option<_>| match task.map(|task| (task, plan.ending(task))) {
            None => CellState::Unasked,
            Some((task, None)) if is_running(task) => CellState::Running,
            Some((_, None)) => CellState::Queued,
            Some((_, Some(Ending::Scored { test, .. }))) => CellState::Done(test),
            Some((_, Some(Ending::Failed))) => CellState::Failed,
        };
        let each =
            (SHOWN_VARIANTS / plan.entries.iter().filter(|entry| entry.searcher.is_swept()).count().max(1)).max(1);
        let mut grid = Self { metric: plan.study.protocol.metric, ..Self::default() };
        for entry in &plan.entries {
            let hidden = entry.tasks.len().saturating_sub(each);
            grid.hidden += hidden;
            for (variant, tasks) in entry.tasks.iter().enumerate().skip(hidden) {
                let dataset = plan.study.datasets[entry.dataset].name.clone();
                grid.rows.push((dataset, entry.searcher.name(variant), tasks.iter().map(state).collect()));
            }
        }
        grid
    }
}

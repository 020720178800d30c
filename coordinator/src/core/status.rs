//! What the core can tell of its studies.

use tenfold_common::status::{Progress, Status, StudyState};
use tenfold_common::study::{StudyId, StudyRef};

use super::Core;
use crate::error::Error;
use crate::scheduler::{RunId, Time};
use crate::store::Db;

const SHOWN_FAILURES: u32 = 20;
/// Besides all that are running.
const SHOWN_STUDIES: usize = 50;

impl Core {
    pub fn progress(&self, db: &Db, id: StudyId, now: Time) -> Result<Progress, Error> {
        let mut progress = db.progress(id, SHOWN_FAILURES)?.ok_or(Error::Deleted(id))?;
        let Some(study) = self.studies.get(&id) else {
            if progress.state == StudyState::Running {
                progress
                    .waiting
                    .push("no coordinator is running it; start `tenfold coordinator` on this state folder".into());
            }
            return Ok(progress);
        };
        let searchers = || study.plan.models.iter().map(|model| &model.searcher);
        progress.tasks = study.counts;
        progress.unfinished = 0;
        progress.expected = if study.deadline.is_some() {
            0
        } else {
            searchers().map(|searcher| searcher.likely_to_come()).sum()
        };
        self.describe(RunId::Study(id), &mut progress, now);
        let unproposed = searchers().any(|searcher| searcher.unproposed() > 0);
        if let Some(deadline) = study
            .deadline
            .filter(|_| unproposed && progress.running > 0)
        {
            progress.seconds_left = Some(
                deadline.saturating_sub(now).as_secs_f64() + progress.seconds_left.unwrap_or(0.0),
            );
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
            .map_or(0, |study| study.plan.most_to_come())
    }

    pub fn status(&self, db: &Db, now: Time) -> Result<Status, Error> {
        let mut shown = Vec::from_iter(
            db.find_studies(&StudyRef::Latest)?
                .into_iter()
                .map(|submission| submission.id)
                .enumerate(),
        );
        shown.retain(|(at, id)| *at < SHOWN_STUDIES || self.studies.contains_key(id));
        let studies = shown
            .into_iter()
            .map(|(_, id)| self.progress(db, id, now))
            .collect::<Result<_, _>>()?;
        Ok(Status {
            studies,
            workers: self.scheduler.workers(now),
            demand: self.scheduler.demand(),
            ..Status::default()
        })
    }
}

//! Everything that is said of a study's results. It is computed from stored predictions, with no checkpoint.

mod compare;
mod conclusion;
mod exhibits;
mod folds;
pub mod html;
mod model;
mod predictions;
mod scoring;
mod summary;
mod sweep;

use tenfold_common::hash::Hash;
use tenfold_common::metrics::Metric;
use tenfold_common::results::{DatasetResult, Results};
use tenfold_common::status::StudyId;
use tenfold_proto::v1::report_chunk::File;

use self::exhibits::Exhibits;
use self::folds::Folds;
use self::model::ModelReport;
use crate::core::replay;
use crate::error::Error;
use crate::plan::Plan;
use crate::store::Db;

const SHOWN_FAILURES: u32 = 1000;

pub struct Sources<'a> {
    pub db: &'a Db,
    pub blob: &'a dyn Fn(Hash) -> Result<Vec<u8>, Error>,
}

/// In place of the study's own.
#[derive(Debug, Default)]
pub struct Options {
    pub metric: Option<Metric>,
    pub positive: Option<String>,
}

/// Takes a dataset's name, and the next piece of its predictions as CSV.
pub type PredictionsSink<'a> = &'a dyn Fn(&str, &[u8]) -> Result<(), Error>;

pub struct Report {
    pub results: Results,
    /// One for each dataset.
    exhibits: Vec<Exhibits>,
}

impl Report {
    pub fn build(
        sources: &Sources,
        id: StudyId,
        options: &Options,
        sink: Option<PredictionsSink>,
    ) -> Result<Self, Error> {
        let (plan, progress) = (replay(sources.db, id)?, sources.db.progress(id, SHOWN_FAILURES)?.unwrap_or_default());
        let protocol = plan.study.protocol.clone();
        let (datasets, results, comparisons, effects, sweeps) = Default::default();
        let results = Results {
            study: progress.name,
            state: progress.state,
            tasks: progress.tasks,
            version: tenfold_proto::version_with(plan.trainer),
            metric: options.metric.unwrap_or(protocol.metric),
            protocol,
            datasets,
            results,
            comparisons,
            effects,
            sweeps,
            ranks: None,
            failures: progress.failures,
        };
        let mut report = Self { results, exhibits: Vec::new() };
        for dataset in 0..plan.layouts.len() {
            report.add(
                &Folds::load(sources, &plan, dataset, report.results.metric, options.positive.as_deref())?,
                &plan,
                sink,
            )?;
        }
        report.results.ranks = compare::ranks(&report.results);
        Ok(report)
    }

    fn add(&mut self, folds: &Folds, plan: &Plan, sink: Option<PredictionsSink>) -> Result<(), Error> {
        let entries = plan.entries.iter().filter(|entry| entry.dataset == folds.index);
        let models = entries.map(|entry| ModelReport::new(folds, entry)).collect::<Result<Vec<_>, _>>()?;
        if let Some(sink) = sink {
            predictions::write(folds, &models, |rows| sink(folds.name, rows))?;
        }
        let (metric, results) = (self.results.metric, &mut self.results);
        let (comparisons, smallest_gap) = compare::compare(folds, &models, results.protocol.rope);
        results.effects.extend(compare::effects(&models, &comparisons));
        results.comparisons.extend(comparisons);
        let mut dataset = DatasetResult {
            name: folds.name.to_owned(),
            hash: plan.study.datasets[folds.index].data,
            rows: folds.dataset.rows.len(),
            classes: folds.dataset.classes.clone(),
            positive: folds.positive.map(|class| folds.dataset.classes[class as usize].clone()),
            fixed_test: folds.layout.fixed_test,
            left_out: folds.left_out,
            majority: folds.majority(),
            leaderboard: compare::ranked(&models, metric).into_iter().map(|(_, standing)| standing.clone()).collect(),
            incomplete: models
                .iter()
                .filter(|model| model.standing.is_none())
                .map(|model| model.name().to_owned())
                .collect(),
            smallest_gap,
            conclusion: String::new(),
        };
        dataset.conclusion =
            conclusion::conclude(results, &dataset, models.iter().any(|model| model.lacks_seeds(folds)));
        results.datasets.push(dataset);
        self.exhibits.push(Exhibits::new(folds, &models)?);
        for model in models {
            results.sweeps.extend(model.sweep);
            results.results.extend(model.variants);
        }
        Ok(())
    }

    /// `results.json` comes last, so a client that has it has them all.
    pub fn files(&self) -> [(File, String); 5] {
        let json = if self.results.results.len() > 1000 { serde_json::to_string } else { serde_json::to_string_pretty };
        [
            (File::Html, html::document(self)),
            (File::Csv, summary::csv(&self.results)),
            (File::Markdown, summary::markdown(&self.results)),
            (File::Latex, summary::latex(&self.results)),
            (File::Results, json(&self.results).expect("results are plain values") + "\n"),
        ]
    }
}

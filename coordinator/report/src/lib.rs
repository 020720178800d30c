//! From the record of a study and its stored predictions to statistics and files.
//!
//! It knows no planner and no database, and it changes nothing.

mod attention;
mod compare;
mod conclusion;
mod curves;
mod effects;
pub mod evaluation;
mod exhibits;
pub mod export;
mod folds;
pub mod html;
mod label_issues;
mod mistakes;
mod model;
mod more_rows;
mod predictions;
pub mod results;
mod scoring;
mod slices;
pub mod stats;
mod summary;
mod sweep;
pub mod threshold;
mod wording;

use tenfold_common::blob::BadBlob;
use tenfold_common::hash::Hash;
use tenfold_common::metrics::Metric;
use tenfold_common::record::StudyRecord;
use tenfold_common::target::PositiveError;
use tenfold_common::task::{DeviceKind, Outcome, TaskId};

use self::exhibits::Exhibits;
use self::folds::Folds;
use self::model::ModelReport;
use self::results::{DatasetResult, Results};

pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Where the things that a record names are kept.
pub trait Source {
    fn blob(&self, hash: Hash) -> Result<Vec<u8>, SourceError>;

    /// A task's outcome, and its encoded predictions.
    fn result(&self, task: TaskId, device: DeviceKind) -> Result<(Outcome, Vec<u8>), SourceError>;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// From the [`Source`] or the [`RowsSink`].
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Blob(#[from] BadBlob),
    #[error(transparent)]
    Positive(#[from] PositiveError),
    #[error(transparent)]
    Threshold(#[from] threshold::ThresholdError),
}

/// What to rank by in place of the study's own choice. Winners of sweeps stay the same.
#[derive(Debug, Default)]
pub struct Options {
    pub metric: Option<Metric>,
    pub positive: Option<String>,
}

/// The files that have lines for a dataset's rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowsFile {
    Predictions,
    LabelIssues,
}

/// Takes a dataset's name, and the next piece of one of its files.
pub type RowsSink<'a> = &'a dyn Fn(RowsFile, &str, &[u8]) -> Result<(), SourceError>;

pub struct Report {
    pub results: Results,
    /// One for each dataset.
    exhibits: Vec<Exhibits>,
}

impl Report {
    pub fn build(
        record: &StudyRecord,
        source: &dyn Source,
        options: &Options,
        sink: Option<RowsSink>,
    ) -> Result<Self, Error> {
        let progress = record.progress.clone();
        let results = Results {
            study: progress.name,
            state: progress.state,
            tasks: progress.tasks,
            unfinished_tasks: progress.unfinished,
            fault: progress.fault,
            version: record.release.clone(),
            metric: options.metric.unwrap_or(record.study.protocol.metric),
            protocol: record.study.protocol.clone(),
            datasets: Vec::new(),
            results: Vec::new(),
            comparisons: Vec::new(),
            effects: Vec::new(),
            sweeps: Vec::new(),
            slices: Vec::new(),
            curves: Vec::new(),
            ranks: None,
            failures: progress.failures,
        };
        let mut report = Self {
            results,
            exhibits: Vec::new(),
        };
        for dataset in 0..record.layouts.len() {
            let folds = Folds::load(
                source,
                record,
                dataset,
                report.results.metric,
                options.positive.as_deref(),
            )?;
            report.add_dataset(&folds, sink)?;
        }
        report.results.ranks = compare::ranks(&report.results);
        Ok(report)
    }

    fn add_dataset(&mut self, folds: &Folds, sink: Option<RowsSink>) -> Result<(), Error> {
        let mut models = Vec::new();
        for model in folds.record.models_on(folds.index) {
            models.push(ModelReport::new(folds, model)?);
        }
        if let Some(sink) = sink {
            predictions::write(folds, &models, |rows| {
                Ok(sink(RowsFile::Predictions, folds.name, rows)?)
            })?;
        }
        let results = &mut self.results;
        let compared = compare::compare(folds, &models);
        results
            .effects
            .extend(effects::effects(&models, &compared.comparisons));
        results.comparisons.extend(compared.comparisons);
        let (exhibits, findings) = Exhibits::new(folds, &models, &compared.leaderboard)?;
        self.exhibits.push(exhibits);
        results.slices.extend(findings.slices);
        results.curves.extend(more_rows::curves(folds)?);
        if let Some(sink) = sink {
            sink(
                RowsFile::LabelIssues,
                folds.name,
                label_issues::csv(folds, &findings.label_issues).as_bytes(),
            )?;
        }

        let unranked = models.iter().filter(|model| model.ranked().is_none());
        let entry = &folds.record.study.datasets[folds.index];
        let mut dataset = DatasetResult {
            label_columns: entry.labelling.label.clone(),
            id_column: entry.id_column.clone(),
            name: folds.name.to_owned(),
            hash: entry.data,
            rows: folds.dataset.rows.len(),
            target: folds.target(),
            classes: folds.class_names().to_vec(),
            positive: folds
                .positive
                .map(|class| folds.class_names()[class as usize].clone()),
            fixed_test: folds.layout.fixed_test,
            split: folds.split(),
            folds: folds.per_repeat(),
            repeats: folds.tests.len() / folds.per_repeat(),
            rope: folds.rope(),
            left_out: folds.left_out,
            majority: folds.majority(),
            leaderboard: compared
                .leaderboard
                .iter()
                .map(|entrant| entrant.score.standing.clone())
                .collect(),
            incomplete: unranked.map(|model| model.name().to_owned()).collect(),
            smallest_gap: compared.smallest_gap,
            missing_models: entry.missing_models.clone(),
            label_issues: findings
                .label_issues
                .iter()
                .filter(|issue| issue.is_confident)
                .count(),
            conclusion: String::new(),
        };
        dataset.conclusion = conclusion::conclude(results, &dataset, &compared.leaderboard);
        results.datasets.push(dataset);

        for model in models {
            results.sweeps.extend(model.sweep);
            results.results.extend(model.variants);
        }
        Ok(())
    }

    pub fn html(&self) -> String {
        html::document(self)
    }

    pub fn csv(&self) -> String {
        summary::csv(&self.results)
    }

    pub fn markdown(&self) -> String {
        summary::markdown(&self.results)
    }

    pub fn latex(&self) -> String {
        summary::latex(&self.results)
    }

    /// It is indented unless it is very long.
    pub fn json(&self) -> String {
        let write = if self.results.results.len() > 1000 {
            serde_json::to_string
        } else {
            serde_json::to_string_pretty
        };
        write(&self.results).expect("results are plain values") + "\n"
    }
}

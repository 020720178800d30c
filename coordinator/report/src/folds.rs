//! One dataset's folds: their test rows and labels, and the stored predictions for them.

use std::collections::BTreeMap;

use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::{Role, Split};
use tenfold_common::layout::Layout;
use tenfold_common::metrics::Metric;
use tenfold_common::record::{StudyRecord, TaskResult, VariantRecord};
use tenfold_common::study::Protocol;
use tenfold_common::task::{Outcome, Predictions};

use crate::scoring::{Scoring, fold_scores};
use crate::stats::mean;
use crate::{Error, Source};

pub struct Folds<'a> {
    source: &'a dyn Source,
    pub record: &'a StudyRecord,
    pub index: usize,
    pub name: &'a str,
    pub layout: &'a Layout,
    pub dataset: Dataset,
    pub metric: Metric,
    pub positive: Option<u32>,
    pub tests: Vec<Test>,
    pub left_out: usize,
    units: std::cell::OnceCell<TestUnits>,
}

/// The test rows by their groups, or else by their families of copies. Rows of one unit do not vary
/// independently.
pub struct TestUnits {
    pub of_rows: Vec<u32>,
    pub count: usize,
    /// The mean size of a family of copies.
    pub rows_per_text: f64,
}

/// A fold's test rows.
pub struct Test {
    pub rows: Vec<u32>,
    pub labels: Vec<u32>,
}

/// One task's result.
pub struct Answer {
    pub fold: usize,
    pub outcome: Outcome,
    pub predictions: Predictions,
}

impl<'a> Folds<'a> {
    pub fn load(
        source: &'a dyn Source,
        record: &'a StudyRecord,
        index: usize,
        metric: Metric,
        positive: Option<&str>,
    ) -> Result<Self, Error> {
        let entry = &record.study.datasets[index];
        let layout = &record.layouts[index];
        let dataset = Dataset::decode(&source.blob(entry.data)?)?;
        let own_positive = entry
            .positive
            .map(|class| dataset.classes().names[class as usize].as_str());
        let positive = dataset.positive(positive.or(own_positive), metric)?;
        let mut tests = Vec::new();
        let mut left_out = 0;
        for fold in &layout.folds {
            let split = Split::decode(&source.blob(fold.split)?)?;
            let rows = split.rows(Role::Test);
            tests.push(Test {
                labels: dataset.classes().labels_of(&rows),
                rows,
            });
            left_out = left_out.max(split.count(Role::LeftOut));
        }
        Ok(Self {
            source,
            record,
            index,
            name: &entry.name,
            layout,
            dataset,
            metric,
            positive,
            tests,
            left_out,
            units: Default::default(),
        })
    }

    pub fn protocol(&self) -> &'a Protocol {
        &self.record.study.protocol
    }

    pub fn class_names(&self) -> &[String] {
        &self.dataset.classes().names
    }

    pub fn per_repeat(&self) -> usize {
        self.layout.folds_per_repeat()
    }

    /// The metrics that this dataset has.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        Metric::ALL
            .into_iter()
            .filter(|metric| self.positive.is_some() || !metric.needs_positive())
    }

    /// The scores of always naming the largest class. It is one class for all folds: that of each
    /// fold's own training rows would, on even classes, be the one that its test rows have fewer
    /// of.
    pub fn majority(&self) -> BTreeMap<Metric, f64> {
        let shares = self
            .dataset
            .targets
            .baseline(self.dataset.training_rows().len());
        let repeated = shares.repeat(
            self.tests
                .iter()
                .map(|test| test.rows.len())
                .max()
                .unwrap_or(0),
        );
        let predictions = self
            .tests
            .iter()
            .map(|test| &repeated[..test.rows.len() * shares.len()]);
        let folds = fold_scores(self, &Vec::from_iter(predictions.enumerate()));
        self.metrics()
            .map(|metric| {
                (
                    metric,
                    mean(
                        &folds
                            .iter()
                            .map(|scores| scores[&metric])
                            .collect::<Vec<_>>(),
                    ),
                )
            })
            .collect()
    }

    /// The results that a variant has.
    pub fn answers(&self, variant: &VariantRecord) -> Result<Vec<Answer>, Error> {
        (0..variant.cells.len())
            .filter_map(|fold| self.answer(variant, fold).transpose())
            .collect()
    }

    pub fn answer(&self, variant: &VariantRecord, fold: usize) -> Result<Option<Answer>, Error> {
        let cell = &variant.cells[fold];
        let Some(TaskResult::Scored { device, .. }) = cell.result else {
            return Ok(None);
        };
        let (outcome, predictions) = self.source.result(cell.task, device)?;
        Ok(Some(Answer {
            fold,
            outcome,
            predictions: Predictions::decode(&predictions)?,
        }))
    }

    pub fn scoring(&self, answers: &[Answer]) -> Scoring {
        let predictions = answers
            .iter()
            .map(|answer| (answer.fold, answer.predictions.probabilities.as_slice()));
        Scoring::new(self, &Vec::from_iter(predictions))
    }

    pub fn units(&self) -> &TestUnits {
        self.units.get_or_init(|| {
            let families = self.dataset.families();
            let tested = self.dataset.test_from.unwrap_or(0) as usize..families.len();
            let mut numbers = foldhash::HashMap::default();
            let mut of_rows = vec![0; families.len()];
            let mut is_tested = vec![false; families.len()];
            for row in tested.clone() {
                let next = numbers.len() as u32;
                of_rows[row] = *numbers
                    .entry(self.dataset.rows[row].group.ok_or(families[row]))
                    .or_insert(next);
                is_tested[families[row] as usize] = true;
            }
            let texts = is_tested.into_iter().filter(|&is_tested| is_tested).count();
            TestUnits {
                of_rows,
                count: numbers.len(),
                rows_per_text: tested.len() as f64 / texts as f64,
            }
        })
    }
}

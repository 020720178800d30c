//! One dataset's folds: their test rows and labels, and the stored predictions for them.

use std::collections::BTreeMap;

use tenfold_common::blob::Blob;
use tenfold_common::dataset::{Dataset, Splitting};
use tenfold_common::folds::{self, Role, Split};
use tenfold_common::layout::Layout;
use tenfold_common::metrics::Metric;
use tenfold_common::record::{StudyRecord, TaskResult, VariantRecord};
use tenfold_common::row_notes::RowNotes;
use tenfold_common::study::{Protocol, USUAL_ROPE};
use tenfold_common::target::{Target, TargetKind, Values};
use tenfold_common::task::{Outcome, Predictions};

use crate::results::Split as SplitKind;
use crate::scoring::{FoldPredictions, Scoring, fold_scores, metrics_for};
use crate::stats::mean;
use crate::stats::paired::TEstimate;
use crate::{Error, Source};

pub struct Folds<'a> {
    source: &'a dyn Source,
    pub record: &'a StudyRecord,
    pub index: usize,
    pub name: &'a str,
    pub layout: &'a Layout,
    pub dataset: Dataset,
    /// Empty for a study that was stored without them.
    pub notes: RowNotes,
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

impl TestUnits {
    pub fn of(dataset: &Dataset) -> Self {
        let families = dataset.families();
        let tested = dataset.test_from.unwrap_or(0) as usize..families.len();
        let mut numbers = foldhash::HashMap::default();
        let mut of_rows = vec![0; families.len()];
        let mut is_tested = vec![false; families.len()];
        for row in tested.clone() {
            let next = numbers.len() as u32;
            of_rows[row] = *numbers
                .entry(dataset.rows[row].group.ok_or(families[row]))
                .or_insert(next);
            is_tested[families[row] as usize] = true;
        }
        let texts = is_tested.into_iter().filter(|&is_tested| is_tested).count();
        Self {
            of_rows,
            count: numbers.len(),
            rows_per_text: tested.len() as f64 / texts as f64,
        }
    }
}

/// A fold's test rows.
pub struct Test {
    pub rows: Vec<u32>,
    pub truth: Values,
    /// How many rows the fold learns from, and for numbers the mean of those.
    pub learned_rows: usize,
    learned_mean: Option<f32>,
}

/// One task's result.
pub struct Answer {
    pub fold: usize,
    pub outcome: Outcome,
    pub predictions: Predictions,
}

impl Answer {
    pub fn borrowed(&self) -> FoldPredictions<'_> {
        FoldPredictions {
            fold: self.fold,
            outputs: &self.predictions.probabilities,
            decision: &self.predictions.decision,
        }
    }
}

/// To five digits, or to a whole number if it has more.
fn rounded(number: f64) -> String {
    let scale = 10_f64.powf((4.0 - number.abs().log10().floor()).clamp(0.0, 15.0));
    ((number * scale).round() / scale).to_string()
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
        let notes = entry.row_notes.map(|hash| source.blob(hash)).transpose()?;
        let notes = notes
            .map(|blob| RowNotes::decode(&blob))
            .transpose()?
            .filter(|notes| notes.places.len() == dataset.rows.len());
        let own_positive = entry
            .positive
            .map(|class| dataset.targets.names[class as usize].as_str());
        let positive = dataset.positive(positive.or(own_positive), metric)?;
        let mut tests = Vec::new();
        let mut left_out = 0;
        for fold in &layout.folds {
            let split = Split::decode(&source.blob(fold.split)?)?;
            let rows = split.rows(Role::Test);
            let targets = &dataset.targets;
            let learned = || {
                [Role::Training, Role::Validation]
                    .map(|role| split.rows(role))
                    .concat()
            };
            tests.push(Test {
                truth: targets.values.select(&rows),
                learned_rows: split.0.len() - rows.len() - split.count(Role::LeftOut),
                learned_mean: (targets.kind() == TargetKind::Number)
                    .then(|| targets.baseline(&learned()).0[0]),
                rows,
            });
            left_out = left_out.max(folds::left_out(&dataset, &split));
        }
        Ok(Self {
            source,
            record,
            index,
            name: &entry.name,
            layout,
            dataset,
            notes: notes.unwrap_or_default(),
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

    /// Where a person finds a row: its line or file, and its id if it has one.
    pub fn name_of_row(&self, row: usize) -> String {
        let place = self
            .notes
            .describe(row)
            .unwrap_or_else(|| format!("record {}", self.dataset.rows[row].record + 1));
        match self.dataset.ids.get(row) {
            Some(id) => format!("id {id}, {place}"),
            None => place,
        }
    }

    /// A target for people to read.
    pub fn show(&self, target: Target) -> String {
        match target {
            Target::Labels([]) => "(none)".into(),
            Target::Number(number) => rounded(number),
            _ => target.show(self.class_names()),
        }
    }

    pub fn class_names(&self) -> &[String] {
        &self.dataset.targets.names
    }

    pub fn target(&self) -> TargetKind {
        self.dataset.targets.kind()
    }

    /// How many outputs a row has.
    pub fn width(&self) -> usize {
        self.dataset.targets.width()
    }

    pub fn split(&self) -> SplitKind {
        match self.dataset.splitting {
            _ if self.layout.fixed_test => SplitKind::FixedTest,
            Splitting::Time(_) => SplitKind::Time,
            Splitting::Given(_) => SplitKind::Given,
            _ => SplitKind::Shuffled,
        }
    }

    /// The mean of a score, or of a gap between two, from its value on each fold.
    pub fn over_folds(&self, values: &[f64]) -> TEstimate {
        if self.split() == SplitKind::Shuffled {
            return TEstimate::over_folds(values, self.per_repeat());
        }
        let ratio = |test: &Test| test.rows.len() as f64 / test.learned_rows as f64;
        TEstimate::over_fixed_folds(
            values,
            self.per_repeat(),
            mean(&Vec::from_iter(self.tests.iter().map(ratio))),
        )
    }

    /// In the unit of the metric that ranks. The study's own rope is in that of the study's metric.
    pub fn rope(&self) -> f64 {
        match self.record.study.datasets[self.index].rope {
            Some(rope) if self.metric.has_unit() => rope,
            _ if self.protocol().metric.has_unit() => USUAL_ROPE,
            _ => self.protocol().rope,
        }
    }

    pub fn per_repeat(&self) -> usize {
        self.layout.folds_per_repeat()
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        metrics_for(self.target(), self.metric, self.positive)
    }

    /// The scores of reading no text. The largest class is one for all folds: that of each fold's own training
    /// rows would, on even classes, be the one that its test rows have fewer of.
    pub fn majority(&self) -> BTreeMap<Metric, f64> {
        let training = Vec::from_iter(0..self.dataset.training_rows().len() as u32);
        let (shares, decision) = self.dataset.targets.baseline(&training);
        let longest = self
            .tests
            .iter()
            .map(|test| test.rows.len())
            .max()
            .unwrap_or(0);
        let repeated = shares.repeat(longest);
        let means = Vec::from_iter(
            self.tests
                .iter()
                .map(|test| test.learned_mean.map(|mean| vec![mean; longest])),
        );
        let predictions = self
            .tests
            .iter()
            .zip(&means)
            .enumerate()
            .map(|(fold, (test, mean))| FoldPredictions {
                fold,
                outputs: &mean.as_ref().unwrap_or(&repeated)[..test.rows.len() * shares.len()],
                decision: &decision,
            });
        let folds = fold_scores(self, &Vec::from_iter(predictions));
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
        let predictions = Predictions::decode(&predictions)?;
        let thresholds = if self.target() == TargetKind::Labels {
            self.width()
        } else {
            0
        };
        if predictions.decision.kind() != self.target()
            || predictions.decision.thresholds().len() != thresholds
        {
            return Err(Error::Source(
                "a task's predictions are for another kind of target".into(),
            ));
        }
        Ok(Some(Answer {
            fold,
            outcome,
            predictions,
        }))
    }

    /// Each test row's place in the dataset, its target, and the model's outputs.
    pub fn rows_of<'b>(
        &'b self,
        answer: &'b Answer,
    ) -> impl Iterator<Item = (usize, Target<'b>, &'b [f32])> {
        let test = &self.tests[answer.fold];
        let outputs = answer.predictions.probabilities.chunks(self.width());
        let rows = test.rows.iter().zip(test.truth.iter()).zip(outputs);
        rows.map(|((&row, target), outputs)| (row as usize, target, outputs))
    }

    pub fn scoring(&self, answers: &[Answer]) -> Scoring {
        Scoring::new(self, &Vec::from_iter(answers.iter().map(Answer::borrowed)))
    }

    /// Later repeats test the same rows again.
    pub fn first_repeat<'b>(&self, answers: &'b [Answer]) -> &'b [Answer] {
        &answers[..answers.partition_point(|answer| answer.fold < self.per_repeat())]
    }

    pub fn units(&self) -> &TestUnits {
        self.units.get_or_init(|| TestUnits::of(&self.dataset))
    }
}

//! One dataset's folds, as the ground that predictions are scored on.

use std::collections::BTreeMap;

use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::{Role, Split};
use tenfold_common::metrics::{Metric, Objective, Scored};
use tenfold_common::study::Protocol;
use tenfold_common::task::{Outcome, Predictions};
use tenfold_common::work::Payload;

use super::Sources;
use super::scoring::{Scoring, fold_scores};
use crate::error::Error;
use crate::layout::Layout;
use crate::plan::{Ending, Entry, Plan};
use crate::scheduler::Lane;
use crate::stats::mean;

pub struct Folds<'a> {
    sources: &'a Sources<'a>,
    plan: &'a Plan,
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

/// The test rows by their groups, or else by their families of copies. Rows of one unit do not vary independently.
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
        sources: &'a Sources,
        plan: &'a Plan,
        index: usize,
        metric: Metric,
        positive: Option<&str>,
    ) -> Result<Self, Error> {
        let (contest, layout) = (&plan.study.datasets[index], &plan.layouts[index]);
        let dataset = Dataset::decode(&(sources.blob)(contest.data)?)?;
        let positive = dataset
            .positive(positive.or(contest.positive.map(|class| dataset.classes[class as usize].as_str())), metric)?;
        let (mut tests, mut left_out) = (Vec::new(), 0);
        for fold in &layout.folds {
            let split = Split::decode(&(sources.blob)(fold.split)?)?;
            let rows = split.rows(Role::Test);
            tests.push(Test { labels: dataset.labels(&rows), rows });
            left_out = left_out.max(split.count(Role::LeftOut));
        }
        Ok(Self {
            sources,
            plan,
            index,
            name: &contest.name,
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
        &self.plan.study.protocol
    }

    pub fn per_repeat(&self) -> usize {
        if self.layout.fixed_test { 1 } else { self.protocol().cv.folds as usize }
    }

    pub fn objective(&self) -> Objective {
        Objective::new(self.metric, self.positive)
    }

    /// The metrics that this dataset has.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        Metric::ALL.into_iter().filter(|metric| self.positive.is_some() || !metric.needs_positive())
    }

    pub fn scored<'b>(&'b self, answer: &'b Answer) -> Scored<'b> {
        Scored::new(&self.tests[answer.fold].labels, &answer.predictions.probabilities)
    }

    /// The scores of always naming the largest class. It is one class for all folds: that of each fold's own training
    /// rows would, on even classes, be the one that its test rows have fewer of.
    pub fn majority(&self) -> BTreeMap<Metric, f64> {
        let rows = self.dataset.training_rows().len() as f32;
        let shares: Vec<f32> = self.dataset.training_counts().into_iter().map(|count| count as f32 / rows).collect();
        let repeated = shares.repeat(self.tests.iter().map(|test| test.rows.len()).max().unwrap_or(0));
        let predictions = self.tests.iter().map(|test| &repeated[..test.rows.len() * shares.len()]);
        let folds = fold_scores(self, &Vec::from_iter(predictions.enumerate()));
        self.metrics()
            .map(|metric| (metric, mean(&folds.iter().map(|scores| scores[&metric]).collect::<Vec<_>>())))
            .collect()
    }

    /// The results that a variant has.
    pub fn answers(&self, entry: &Entry, variant: usize) -> Result<Vec<Answer>, Error> {
        (0..entry.tasks[variant].len()).filter_map(|fold| self.answer(entry, variant, fold).transpose()).collect()
    }

    pub fn answer(&self, entry: &Entry, variant: usize, fold: usize) -> Result<Option<Answer>, Error> {
        let device = Lane::of(&entry.searcher.variants[variant].settings, self.protocol().device).device();
        let is_scored = |&task: &_| matches!(self.plan.ending(task), Some(Ending::Scored { .. }));
        let Some(task) = entry.tasks[variant][fold].filter(is_scored) else { return Ok(None) };
        let Some(result) = self.sources.db.result(task, device)? else { return Ok(None) };
        let predictions = match result.predictions {
            Payload::Inline(bytes) => Predictions::decode(&bytes)?,
            Payload::Blob(hash) => Predictions::decode(&(self.sources.blob)(hash)?)?,
        };
        Ok(Some(Answer { fold, outcome: result.outcome, predictions }))
    }

    pub fn scoring(&self, answers: &[Answer]) -> Scoring {
        let predictions = answers.iter().map(|answer| (answer.fold, answer.predictions.probabilities.as_slice()));
        Scoring::new(self, &Vec::from_iter(predictions))
    }

    /// Whether the report ranks by what the study's tasks were scored by.
    pub fn has_own_objective(&self) -> bool {
        self.objective() == Objective::new(self.protocol().metric, self.plan.study.datasets[self.index].positive)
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
                of_rows[row] = *numbers.entry(self.dataset.rows[row].group.ok_or(families[row])).or_insert(next);
                is_tested[families[row] as usize] = true;
            }
            let texts = is_tested.into_iter().filter(|&is_tested| is_tested).count();
            TestUnits { of_rows, count: numbers.len(), rows_per_text: tested.len() as f64 / texts as f64 }
        })
    }
}

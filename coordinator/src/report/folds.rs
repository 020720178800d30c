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
    units: std::cell::OnceCell<(Vec<u32>, usize)>,
}

/// A fold's test rows.
pub struct Test {
    pub rows: Vec<u32>,
    pub labels: Vec<u32>,
    /// Each class's share of its training rows.
    shares: Vec<f32>,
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
            let (rows, training) = (split.rows(Role::Test), dataset.labels(&split.rows(Role::Training)));
            let mut counts = vec![0_usize; dataset.classes.len()];
            training.iter().for_each(|&label| counts[label as usize] += 1);
            let shares = counts.iter().map(|&count| count as f32 / training.len() as f32).collect();
            tests.push(Test { labels: dataset.labels(&rows), rows, shares });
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

    pub fn scores(&self, scored: &Scored) -> BTreeMap<Metric, f64> {
        self.metrics().map(|metric| (metric, scored.score(Objective::new(metric, self.positive)))).collect()
    }

    pub fn majority(&self) -> BTreeMap<Metric, f64> {
        let of_fold = |test: &Test| self.scores(&Scored::new(&test.labels, &test.shares.repeat(test.labels.len())));
        let folds: Vec<_> = self.tests.iter().map(of_fold).collect();
        self.metrics()
            .map(|metric| (metric, mean(&folds.iter().map(|scores| scores[&metric]).collect::<Vec<_>>())))
            .collect()
    }

    /// The results that a variant has.
    pub fn answers(&self, entry: &Entry, variant: usize) -> Result<Vec<Answer>, Error> {
        let device = Lane::of(&entry.searcher.variants[variant].settings, self.protocol().device).device();
        let mut answers = Vec::new();
        for (fold, task) in entry.tasks[variant].iter().enumerate() {
            let Some(task) = task.filter(|&task| matches!(self.plan.ending(task), Some(Ending::Scored { .. }))) else {
                continue;
            };
            let Some(result) = self.sources.db.result(task, device)? else { continue };
            let predictions = match result.predictions {
                Payload::Inline(bytes) => Predictions::decode(&bytes)?,
                Payload::Blob(hash) => Predictions::decode(&(self.sources.blob)(hash)?)?,
            };
            answers.push(Answer { fold, outcome: result.outcome, predictions });
        }
        Ok(answers)
    }

    /// For each row that is ever tested, the number of its group, or else of its text; and how many there are. Rows of
    /// one unit do not vary independently.
    pub fn units(&self) -> &(Vec<u32>, usize) {
        self.units.get_or_init(|| {
            let (mut numbers, copies) = (foldhash::HashMap::default(), self.dataset.first_copies());
            let mut units = vec![0; copies.len()];
            for row in self.dataset.test_from.unwrap_or(0) as usize..copies.len() {
                let next = numbers.len() as u32;
                units[row] = *numbers.entry(self.dataset.rows[row].group.ok_or(copies[row])).or_insert(next);
            }
            (units, numbers.len())
        })
    }

    /// Each unit's influence on the mean of the answers' scores.
    pub fn influences(&self, answers: &[Answer], metric: Metric) -> Vec<f64> {
        let (units, count) = self.units();
        let mut sums = vec![0.0; *count];
        for answer in answers {
            let influences = self.scored(answer).influences(Objective::new(metric, self.positive));
            self.tests[answer.fold]
                .rows
                .iter()
                .zip(influences)
                .for_each(|(&row, own)| sums[units[row as usize] as usize] += own / answers.len() as f64);
        }
        sums
    }
}

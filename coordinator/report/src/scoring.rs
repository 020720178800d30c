//! The scores of one set of out-of-fold predictions: on each fold, and with an interval over all of
//! them.

use std::collections::BTreeMap;

use crate::results::Estimate;
use tenfold_common::metrics::{Metric, Objective, Scorer, scorer};
use tenfold_common::target::{Decision, TargetKind, Values};

use crate::folds::Folds;
use crate::stats::mean;
use crate::stats::paired::TEstimate;
use crate::stats::rows::{DOUBTFUL_ROWS, RowEvidence};

/// The metrics that a dataset has. For classes, micro F1 is accuracy, and the average precision of each
/// takes long, so those two are there only if they rank.
pub fn metrics_for(
    target: TargetKind,
    ranking: Metric,
    positive: Option<u32>,
) -> impl Iterator<Item = Metric> {
    let has = move |&metric: &Metric| match metric {
        _ if metric == ranking => true,
        Metric::MicroF1 => target == TargetKind::Labels,
        Metric::AveragePrecision => target == TargetKind::Labels || positive.is_some(),
        _ => metric.fits(target) && (positive.is_some() || !metric.needs_positive()),
    };
    Metric::ALL.into_iter().filter(has)
}

/// What a model says of one fold's test rows.
#[derive(Clone, Copy)]
pub struct FoldPredictions<'a> {
    /// Its place in the layout.
    pub fold: usize,
    pub outputs: &'a [f32],
    pub decision: &'a Decision,
}

#[derive(Default)]
pub struct Scoring {
    /// In the order of the predictions.
    pub folds: Vec<BTreeMap<Metric, f64>>,
    /// Empty with no predictions.
    pub estimates: BTreeMap<Metric, Estimate>,
    /// By the metric that ranks.
    pub evidence: RowEvidence,
}

/// The test rows of one repeat's folds together.
pub struct Pool {
    pub rows: Vec<u32>,
    truth: Values,
    outputs: Vec<f32>,
    named: Vec<bool>,
    folds: usize,
}

impl Pool {
    pub fn new(folds: &Folds, predictions: &[FoldPredictions]) -> Self {
        let mut rows = Vec::new();
        let mut outputs = Vec::new();
        let mut named = Vec::new();
        for found in predictions {
            rows.extend(&folds.tests[found.fold].rows);
            outputs.extend(found.outputs);
            named.extend(found.decision.named(found.outputs));
        }
        Self {
            truth: folds.dataset.targets.values.select(&rows),
            rows,
            outputs,
            named,
            folds: predictions.len(),
        }
    }

    /// Only the rows at these places among its own.
    pub fn select(&self, places: &[u32]) -> Self {
        fn rows_at<T: Copy>(values: &[T], rows: usize, places: &[u32]) -> Vec<T> {
            let width = values.len() / rows;
            places
                .iter()
                .flat_map(|&at| &values[at as usize * width..][..width])
                .copied()
                .collect()
        }
        let count = self.rows.len();
        Self {
            rows: rows_at(&self.rows, count, places),
            truth: self.truth.select(places),
            outputs: rows_at(&self.outputs, count, places),
            named: rows_at(&self.named, count, places),
            folds: 1,
        }
    }

    pub fn scored(&self) -> Box<dyn Scorer + '_> {
        scorer(&self.truth, &self.outputs, &self.named, self.folds)
    }
}

fn by_repeat<'a, 'b>(
    folds: &Folds,
    predictions: &'a [FoldPredictions<'b>],
) -> Vec<&'a [FoldPredictions<'b>]> {
    predictions
        .chunk_by(|a, b| folds.layout.folds[a.fold].repeat == folds.layout.folds[b.fold].repeat)
        .collect()
}

/// A fold that lacks the class that a metric is about takes the score of its whole repeat.
pub fn fold_scores(folds: &Folds, predictions: &[FoldPredictions]) -> Vec<BTreeMap<Metric, f64>> {
    let mut scores = Vec::new();
    for repeat in by_repeat(folds, predictions) {
        let pool = std::cell::LazyCell::new(|| Pool::new(folds, repeat));
        let mut pooled = BTreeMap::new();
        for found in repeat {
            let named = Vec::from_iter(found.decision.named(found.outputs));
            let scored = scorer(&folds.tests[found.fold].truth, found.outputs, &named, 1);
            let mut score = |metric: Metric| {
                let objective = Objective::new(metric, folds.positive);
                if scored.can_score(objective) {
                    scored.score(objective)
                } else {
                    *pooled
                        .entry(metric)
                        .or_insert_with(|| pool.scored().score(objective))
                }
            };
            scores.push(
                folds
                    .metrics()
                    .map(|metric| (metric, score(metric)))
                    .collect(),
            );
        }
    }
    scores
}

impl Scoring {
    pub fn new(folds: &Folds, predictions: &[FoldPredictions]) -> Self {
        let mut scoring = Self {
            folds: fold_scores(folds, predictions),
            ..Self::default()
        };
        let pools: Vec<Pool> = by_repeat(folds, predictions)
            .into_iter()
            .map(|repeat| Pool::new(folds, repeat))
            .collect();
        let scored: Vec<_> = pools.iter().map(Pool::scored).collect();
        for metric in folds.metrics().filter(|_| !predictions.is_empty()) {
            let scores = scoring.scores(metric);
            let evidence = row_evidence(folds, &pools, &scored, metric, mean(&scores));
            let uncertain = if folds.layout.fixed_test {
                TEstimate::over_rows_and_seeds(mean(&scores), &evidence.influences, &[&scores])
            } else {
                folds.over_folds(&scores)
            };
            scoring.estimates.insert(
                metric,
                evidence.widen(uncertain.estimate()).within_range(metric),
            );
            if metric == folds.metric {
                scoring.evidence = evidence;
            }
        }
        scoring
    }

    pub fn scores(&self, metric: Metric) -> Vec<f64> {
        self.folds.iter().map(|scores| scores[&metric]).collect()
    }
}

/// The evidence from the test rows, averaged over the repeats. Every repeat tests the same rows, so
/// more repeats do not count as more rows.
fn row_evidence(
    folds: &Folds,
    pools: &[Pool],
    scored: &[Box<dyn Scorer + '_>],
    metric: Metric,
    fold_mean: f64,
) -> RowEvidence {
    let objective = Objective::new(metric, folds.positive);
    let units = folds.units();
    let share = 1.0 / pools.len() as f64;
    let mut evidence = RowEvidence {
        influences: vec![0.0; units.count],
        ..RowEvidence::default()
    };
    for (pool, scored) in pools.iter().zip(scored) {
        let score = if metric.is_mean_of_rows() {
            fold_mean
        } else {
            scored.score(objective)
        };
        let reach = scored.reach(objective, score, DOUBTFUL_ROWS * units.rows_per_text);
        evidence.score += share * score;
        evidence.reach.down += share * reach.down;
        evidence.reach.up += share * reach.up;
        for (&row, influence) in pool.rows.iter().zip(scored.influences(objective)) {
            evidence.influences[units.of_rows[row as usize] as usize] += share * influence;
        }
    }
    evidence
}

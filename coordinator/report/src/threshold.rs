//! The thresholds that an export stores, from a variant's out-of-fold predictions.

use std::collections::BTreeSet;

use statrs::distribution::{Beta, ContinuousCDF};
use tenfold_common::models::median;
use tenfold_common::record::VariantRecord;
use tenfold_common::target::{TargetKind, Threshold};
use tenfold_common::text::list;

use crate::Error;
use crate::folds::{Answer, Folds};
use crate::results::{Estimate, Split};
use crate::stats::paired::ALPHA;

/// A threshold must name at least so many rows. The precision of fewer is mostly luck.
const LEAST_NAMED: usize = 10;
/// A fixed test set is cut into so many parts, which take the place of folds.
const PARTS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Precision(f64),
    Recall(f64),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum ThresholdError {
    #[error("its target is a number, so it has no threshold")]
    OfNumbers,
    #[error("a threshold is for one class or label; pass --positive with one of {0}")]
    NoClass(String),
    #[error("only {0} test rows have that class, and a threshold needs {LEAST_NAMED}")]
    TooFew(usize),
    #[error(
        "no threshold that names {LEAST_NAMED} rows or more has a precision of {:.1}%; the best is {:.1}%, at a recall of {:.1}%",
        100.0 * goal, 100.0 * precision, 100.0 * recall
    )]
    OutOfReach {
        goal: f64,
        precision: f64,
        recall: f64,
    },
    #[error("a threshold's goal must be above 0 and at most 1")]
    OutOfRange,
}

/// One row, with its probability of the class.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub probability: f32,
    pub is_positive: bool,
    pub fold: usize,
}

#[derive(Clone, Copy)]
struct Point {
    threshold: f32,
    precision: f64,
    recall: f64,
}

/// Every threshold that names enough rows, from the highest down. The cases are in falling order.
fn points<'a>(cases: impl Iterator<Item = &'a Case>) -> Vec<Point> {
    let cases = Vec::from_iter(cases);
    let positives = cases.iter().filter(|case| case.is_positive).count().max(1) as f64;
    let mut points = Vec::new();
    let mut hits = 0.0;
    for (named, case) in (1..).zip(&cases) {
        hits += f64::from(case.is_positive);
        if named >= LEAST_NAMED.min(cases.len())
            && cases
                .get(named)
                .is_none_or(|next| next.probability < case.probability)
        {
            points.push(Point {
                threshold: case.probability,
                precision: hits / named as f64,
                recall: hits / positives,
            });
        }
    }
    points
}

impl Goal {
    /// The point that meets it and is best otherwise, or else the one with the best precision.
    fn choose(self, points: &[Point]) -> Result<Point, Option<Point>> {
        let best = |merit: fn(&Point) -> (f64, f64), is_allowed: &dyn Fn(&&Point) -> bool| {
            let allowed = points.iter().filter(is_allowed).copied();
            allowed.reduce(|best, next| {
                if merit(&next) > merit(&best) {
                    next
                } else {
                    best
                }
            })
        };
        let by_precision = |point: &Point| (point.precision, point.recall);
        let found = match self {
            Self::Precision(least) => best(|point| (point.recall, point.precision), &|point| {
                point.precision >= least
            }),
            Self::Recall(least) => best(by_precision, &|point| point.recall >= least),
        };
        found.ok_or_else(|| best(by_precision, &|_| true))
    }
}

/// Clopper and Pearson's interval.
fn share(hits: usize, rows: usize) -> Estimate {
    let [hits, misses] = [hits, rows - hits].map(|count| count as f64);
    let bound = |a: f64, b: f64, tail: f64| Beta::new(a, b).ok().map(|beta| beta.inverse_cdf(tail));
    Estimate {
        mean: hits / rows.max(1) as f64,
        low: bound(hits, misses + 1.0, ALPHA / 2.0).unwrap_or(0.0),
        high: bound(hits + 1.0, misses, 1.0 - ALPHA / 2.0).unwrap_or(1.0),
    }
}

/// The threshold comes from all the cases. What it achieves comes from each fold's cases under the threshold
/// that the other folds would choose.
pub fn fit(class: &str, mut cases: Vec<Case>, goal: Goal) -> Result<Threshold, ThresholdError> {
    let (Goal::Precision(least) | Goal::Recall(least)) = goal;
    let positives = cases.iter().filter(|case| case.is_positive).count();
    if !(least > 0.0 && least <= 1.0) {
        return Err(ThresholdError::OutOfRange);
    } else if positives < LEAST_NAMED {
        return Err(ThresholdError::TooFew(positives));
    }
    cases.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    let chosen = goal
        .choose(&points(cases.iter()))
        .map_err(|best| ThresholdError::OutOfReach {
            goal: least,
            precision: best.map_or(0.0, |point| point.precision),
            recall: best.map_or(0.0, |point| point.recall),
        })?;
    let mut named = 0;
    let mut hits = 0;
    for fold in BTreeSet::from_iter(cases.iter().map(|case| case.fold)) {
        let of_others = goal.choose(&points(cases.iter().filter(|case| case.fold != fold)));
        let threshold = of_others
            .map_or_else(|best| best, Some)
            .map_or(f32::MAX, |point| point.threshold);
        for case in cases
            .iter()
            .filter(|case| case.fold == fold && case.probability >= threshold)
        {
            named += 1;
            hits += usize::from(case.is_positive);
        }
    }
    Ok(Threshold {
        class: class.into(),
        value: chosen.threshold,
        precision: share(hits, named),
        recall: share(hits, positives),
    })
}

/// For each label, the median of the folds' thresholds. Other targets have none.
pub(crate) fn medians(answers: &[Answer]) -> Vec<f32> {
    let labels = answers
        .first()
        .map_or(0, |answer| answer.predictions.decision.thresholds().len());
    let of_label = |label: usize| {
        let thresholds = answers
            .iter()
            .map(|answer| answer.predictions.decision.thresholds()[label]);
        median(thresholds.map(f64::from)).map(|median| median as f32)
    };
    (0..labels).filter_map(of_label).collect()
}

/// Each label's threshold if a row may have several, and the one that meets the goal if there is one.
pub(crate) fn for_export(
    folds: &Folds,
    variant: &VariantRecord,
    goal: Option<Goal>,
) -> Result<(Vec<f32>, Option<Threshold>), Error> {
    let target = folds.target();
    if goal.is_none() && target != TargetKind::Labels {
        return Ok(Default::default());
    } else if target == TargetKind::Number {
        return Err(ThresholdError::OfNumbers.into());
    }
    let answers = folds.answers(variant)?;
    let mut answers = folds.first_repeat(&answers);
    // In time order, the early folds are unlike a refit.
    if folds.split() == Split::Time {
        answers = &answers[(answers.len() / 2).min(answers.len().saturating_sub(2))..];
    }
    let mut thresholds = medians(answers);
    let Some(goal) = goal else {
        return Ok((thresholds, None));
    };
    let class = folds
        .positive
        .ok_or_else(|| ThresholdError::NoClass(list(folds.class_names())))?
        as usize;
    let mut cases = Vec::new();
    for answer in answers {
        cases.extend(folds.rows_of(answer).map(|(row, target, outputs)| Case {
            probability: outputs[class],
            is_positive: target.has(class),
            fold: if answers.len() > 1 {
                answer.fold
            } else {
                folds.units().of_rows[row] as usize % PARTS
            },
        }));
    }
    let threshold = fit(&folds.class_names()[class], cases, goal)?;
    if let Some(own) = thresholds.get_mut(class) {
        *own = threshold.value;
    }
    Ok((thresholds, Some(threshold)))
}

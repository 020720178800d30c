//! Model against model: within a dataset, and across datasets.

use crate::conclusion::names;
use crate::folds::Folds;
use crate::model::{FoldScores, ModelReport, ModelScore};
use crate::results::{Comparison, Ranks, Relation, Results, Verdict};
use crate::stats::paired::{ALPHA, TEstimate, verdict};
use crate::stats::ranks::friedman;
use crate::stats::{holm, mean};

/// Below this many datasets, rank tests have next to no power.
const FEW_DATASETS: usize = 5;

/// A model that has finished.
#[derive(Clone, Copy)]
pub struct RankedModel<'a> {
    pub report: &'a ModelReport<'a>,
    pub score: &'a ModelScore,
}

pub struct Compared<'a> {
    /// Best first. Equals stay in the study's order.
    pub leaderboard: Vec<RankedModel<'a>>,
    pub comparisons: Vec<Comparison>,
    /// The least gap that would have been significant in each of the leader's pairs, even at Holm's
    /// first step.
    pub smallest_gap: Option<f64>,
}

struct Pair<'a> {
    a: &'a str,
    b: &'a str,
    gap: TEstimate,
    folds: usize,
    is_testable: bool,
}

pub fn compare<'a>(folds: &Folds, models: &'a [ModelReport]) -> Compared<'a> {
    let entrants: Vec<RankedModel> = models
        .iter()
        .filter_map(|report| {
            Some(RankedModel {
                report,
                score: report.ranked()?,
            })
        })
        .collect();
    let mut pairs = Vec::new();
    for (index, a) in entrants.iter().enumerate() {
        for b in &entrants[index + 1..] {
            let is_testable = !a.score.lacks_seeds && !b.score.lacks_seeds;
            let (of_a, of_b) = shared_folds(a.score, b.score);
            pairs.push(Pair {
                a: a.report.name(),
                b: b.report.name(),
                gap: gap(folds, of_a, of_b),
                folds: of_a.scores.len().min(of_b.scores.len()),
                is_testable,
            });
        }
    }
    let p_values: Vec<f64> = pairs
        .iter()
        .filter(|pair| pair.is_testable)
        .map(|pair| pair.gap.p())
        .collect();
    let mut adjusted = holm(&p_values).into_iter();
    let mut comparisons = Vec::new();
    for pair in &pairs {
        let p_holm = if pair.is_testable {
            adjusted.next()
        } else {
            None
        };
        comparisons.push(comparison(folds, pair, p_holm));
    }
    let leaderboard = rank(folds, entrants, &comparisons);
    let leader = leaderboard.first().map(|entrant| entrant.report.name());
    let with_leader = pairs
        .iter()
        .filter(|pair| pair.is_testable && [Some(pair.a), Some(pair.b)].contains(&leader));
    let smallest_gap = with_leader
        .map(|pair| pair.gap.margin(ALPHA / p_values.len() as f64))
        .reduce(f64::max);
    Compared {
        leaderboard,
        comparisons,
        smallest_gap,
    }
}

/// The scores of two models on the folds that are honest for both.
fn shared_folds<'a>(a: &'a ModelScore, b: &'a ModelScore) -> (&'a FoldScores, &'a FoldScores) {
    match (&a.unsearched, &b.unsearched) {
        (Some(of_a), Some(of_b)) if a.was_searched || b.was_searched => (of_a, of_b),
        _ => (&a.own, &b.own),
    }
}

/// A's score minus B's.
pub fn gap(folds: &Folds, a: &FoldScores, b: &FoldScores) -> TEstimate {
    let evidence = a.evidence.minus(&b.evidence);
    let gap = if folds.layout.fixed_test {
        TEstimate::over_rows_and_seeds(
            mean(&a.scores) - mean(&b.scores),
            &evidence.influences,
            &[&a.scores, &b.scores],
        )
    } else {
        let differences: Vec<f64> = a.scores.iter().zip(&b.scores).map(|(a, b)| a - b).collect();
        folds.over_folds(&differences)
    };
    gap.no_surer_than(evidence.least_margin(gap.mean))
}

/// `p_holm` is `None` for a pair that cannot be tested.
fn comparison(folds: &Folds, pair: &Pair, p_holm: Option<f64>) -> Comparison {
    let gap = pair.gap;
    let estimate = gap.estimate();
    let merit = folds.metric.merit(gap.mean);
    let [p_a, p_rope, p_b] = TEstimate { mean: merit, ..gap }.chances(folds.rope());
    Comparison {
        dataset: folds.name.to_owned(),
        a: pair.a.to_owned(),
        b: pair.b.to_owned(),
        difference: gap.mean,
        low: estimate.low,
        high: estimate.high,
        folds: pair.folds,
        t: p_holm.map_or(0.0, |_| gap.t()),
        p: p_holm.map_or(1.0, |_| gap.p()),
        p_holm: p_holm.unwrap_or(1.0),
        p_a,
        p_rope,
        p_b,
        verdict: p_holm.map_or(Verdict::Undecided, |p_holm| verdict(merit, p_holm, p_rope)),
    }
}

/// Sorts the models by score. Scores can come from different folds, so a model that significantly
/// beats the leader in the paired test moves to first place.
fn rank<'a>(
    folds: &Folds,
    mut entrants: Vec<RankedModel<'a>>,
    comparisons: &[Comparison],
) -> Vec<RankedModel<'a>> {
    let merit = |entrant: &RankedModel| {
        folds
            .metric
            .merit(entrant.score.standing.metrics[&folds.metric].mean)
    };
    entrants.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    for index in 1..entrants.len() {
        let name = entrants[index].report.name();
        let with_first = comparisons
            .iter()
            .find(|found| found.is_between(name, entrants[0].report.name()));
        if with_first.is_some_and(|found| found.relation_of(name) == Relation::Better) {
            entrants[..=index].rotate_right(1);
        }
    }
    entrants
}

pub fn ranks(results: &Results) -> Option<Ranks> {
    let metric = results.metric;
    let datasets = results.datasets.len();
    let merits = |model: &String| -> Option<Vec<f64>> {
        let standings = results.datasets.iter().map(|dataset| {
            dataset
                .leaderboard
                .iter()
                .find(|standing| standing.model == *model)
        });
        standings
            .map(|standing| Some(metric.merit(standing?.metrics[&metric].mean)))
            .collect()
    };
    let models: Vec<_> = results
        .datasets
        .first()?
        .leaderboard
        .iter()
        .filter_map(|standing| Some((&standing.model, merits(&standing.model)?)))
        .collect();
    if datasets < 2 || models.len() < 2 {
        return None;
    }
    let found = friedman(
        &(0..datasets)
            .map(|dataset| models.iter().map(|(_, merits)| merits[dataset]).collect())
            .collect::<Vec<_>>(),
    );
    let mut mean_ranks: Vec<(String, f64)> = models
        .iter()
        .map(|(model, _)| (*model).clone())
        .zip(found.mean_ranks)
        .collect();
    mean_ranks.sort_by(|a, b| a.1.total_cmp(&b.1));
    let best_rank = mean_ranks[0].1;
    let first: Vec<&String> = mean_ranks
        .iter()
        .filter(|(_, rank)| *rank == best_rank)
        .map(|(model, _)| model)
        .collect();
    let verb = if first.len() == 1 { "has" } else { "tie for" };
    let best = format!(
        "{} {verb} the best mean rank ({best_rank:.2})",
        names(first)
    );
    let gap = found.critical_difference;
    let p = found.p;
    let note = if datasets < FEW_DATASETS {
        format!(
            "{best}, but {datasets} datasets are too few for rank tests to tell much: mean ranks would have to differ by {gap:.2}."
        )
    } else if p < ALPHA {
        format!(
            "{best}. The ranks differ (Friedman, p = {p:.3}), and models more than {gap:.2} apart differ significantly (Nemenyi)."
        )
    } else {
        format!("{best}, but the ranks do not differ significantly (Friedman, p = {p:.3}).")
    };
    Some(Ranks {
        mean_ranks,
        chi_squared: found.chi_squared,
        f: found.f,
        p,
        critical_difference: gap,
        note,
    })
}

//! Against scikit-learn, SciPy, statsmodels, baycomp and published examples.

use serde_json::Value;
use tenfold_common::metrics::{Metric, Objective, Scored, Scorer, scorer};
use tenfold_common::target::{Decision, Values};
use tenfold_report::stats::paired::TEstimate;
use tenfold_report::stats::ranks::friedman;
use tenfold_report::stats::{holm, mean, variance};

fn reference() -> Value {
    serde_json::from_str(include_str!("../fixtures/reference.json")).unwrap()
}

fn numbers<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    serde_json::from_value(value.clone()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert!(
        found.len() == expected.len()
            && found
                .iter()
                .zip(expected)
                .all(|(a, b)| (a - b).abs() <= tolerance),
        "{found:?} against {expected:?}"
    );
}

/// Rows with their targets, and what a model made of them.
struct Case {
    truth: Values,
    outputs: Vec<f32>,
    decision: Decision,
}

impl Case {
    fn new(case: &Value) -> Self {
        let truth = serde_json::from_value(case["truth"].clone()).unwrap();
        let decision = match truth {
            Values::Classes(_) => Decision::Class,
            Values::Labels(_) => Decision::Labels(numbers(&case["thresholds"])),
            Values::Numbers(_) => Decision::Number,
        };
        Self {
            truth,
            outputs: numbers(&case["outputs"]),
            decision,
        }
    }

    fn objectives(&self) -> impl Iterator<Item = Objective> {
        let fitting = Metric::ALL
            .into_iter()
            .filter(|metric| metric.fits(self.truth.kind()));
        let is_binary = self.outputs.len() == 2 * self.truth.len();
        fitting.map(move |metric| {
            Objective::new(metric, (is_binary || metric.needs_positive()).then_some(1))
        })
    }

    fn on<T>(&self, rows: &[u32], ask: impl Fn(&dyn Scorer) -> T) -> T {
        let width = self.outputs.len() / self.truth.len();
        let of_row = |&row: &u32| self.outputs[row as usize * width..][..width].to_vec();
        let outputs = Vec::from_iter(rows.iter().flat_map(of_row));
        let named = Vec::from_iter(self.decision.named(&outputs));
        ask(&*scorer(&self.truth.select(rows), &outputs, &named, 1))
    }
}

#[test]
fn metrics_match_scikit_learn_and_scipy() {
    for stored in reference()["scored"].as_array().unwrap() {
        let case = Case::new(stored);
        let rows = Vec::from_iter(0..case.truth.len() as u32);
        for objective in case.objectives() {
            let found = case.on(&rows, |scorer| scorer.score(objective));
            let expected = stored["expected"][objective.metric.name()]
                .as_f64()
                .unwrap();
            assert!(
                (found - expected).abs() < 1e-6,
                "{objective:?}: {found} against {expected}"
            );
        }
    }
}

#[test]
fn a_perfect_classifier_scores_one_on_a_fold_that_lacks_a_class() {
    assert_eq!(
        Scored::new(&[0, 2], &[1.0, 0.0, 0.0, 0.0, 0.0, 1.0])
            .score(Objective::new(Metric::MacroF1, None)),
        1.0
    );
}

#[test]
fn influences_give_the_variance_that_the_jackknife_does() {
    for stored in [1, 3, 4].map(|at| reference()["scored"][at].clone()) {
        let case = Case::new(&stored);
        let rows = Vec::from_iter(0..case.truth.len() as u32).repeat(5);
        for objective in case.objectives() {
            let without = |at: usize| {
                case.on(&[&rows[..at], &rows[at + 1..]].concat(), |scorer| {
                    scorer.score(objective)
                })
            };
            let jackknife =
                variance(&Vec::from_iter((0..300).map(without))) * 299.0 * 299.0 / 300.0;
            let influences = case.on(&rows, |scorer| scorer.influences(objective));
            let found: f64 = influences
                .iter()
                .map(|influence| influence * influence)
                .sum();
            // The effects on Spearman's rho take the ranks as given.
            let tolerance = if objective.metric == Metric::Spearman {
                0.3
            } else {
                0.05
            };
            assert!(
                (found / jackknife - 1.0).abs() < tolerance,
                "{objective:?}: {found} against {jackknife}"
            );
        }
    }
}

#[test]
fn the_corrected_and_the_bayesian_test_match_scipy_and_baycomp() {
    for case in reference()["paired"].as_array().unwrap() {
        let gap = TEstimate::over_folds(
            &numbers(&case["differences"]),
            case["folds"].as_u64().unwrap() as usize,
        );
        assert_close(
            &[gap.t(), gap.p()],
            &[case["t"].as_f64().unwrap(), case["p"].as_f64().unwrap()],
            1e-9,
        );
        assert_close(
            &[gap.estimate().low, gap.estimate().high],
            &numbers(&case["interval"]),
            1e-8,
        );
        assert_close(&gap.chances(0.01), &numbers(&case["chances"]), 1e-8);
    }
}

#[test]
fn scikit_learns_published_example_is_reproduced() {
    let gap = TEstimate::over_folds(&numbers(&reference()["paired"][0]["differences"]), 10);
    assert_close(
        &[&[gap.t(), gap.p() / 2.0][..], &gap.chances(0.01)].concat(),
        &[0.750, 0.227, 0.500, 0.432, 0.068],
        0.0006,
    );
}

#[test]
fn seeds_alone_give_welchs_test() {
    let case = &reference()["welch"];
    let a = numbers(&case["a"]);
    let b = numbers(&case["b"]);
    assert_close(
        &[TEstimate::over_rows_and_seeds(mean(&a) - mean(&b), &[0.0; 50], &[&a, &b]).p()],
        &[case["p"].as_f64().unwrap()],
        1e-9,
    );
}

#[test]
fn holm_matches_statsmodels() {
    let case = &reference()["holm"];
    assert_close(
        &holm(&numbers(&case["p"])),
        &numbers(&case["adjusted"]),
        1e-12,
    );
}

#[test]
fn friedman_and_nemenyi_match_scipy_and_demsar() {
    let case = &reference()["friedman"];
    let found = friedman(&numbers(&case["merits"]));
    assert_close(
        &[found.chi_squared, found.critical_difference],
        &["chi_squared", "critical_difference"].map(|key| case[key].as_f64().unwrap()),
        1e-4,
    );
    // Rankings made up to have the rank sums of Demšar's 14 datasets: 44, 28, 40.5 and 27.5.
    let rankings = [
        ([3.0, 1.0, 4.0, 2.0], 6),
        ([2.0, 4.0, 1.0, 3.0], 2),
        ([2.0, 3.0, 1.0, 4.0], 1),
        ([4.0, 2.0, 3.0, 1.0], 4),
        ([4.0, 3.0, 1.5, 1.5], 1),
    ];
    let merits: Vec<Vec<f64>> = rankings
        .iter()
        .flat_map(|(ranks, times)| vec![ranks.map(|rank: f64| -rank).to_vec(); *times])
        .collect();
    let found = friedman(&merits);
    assert_close(&found.mean_ranks, &[3.143, 2.000, 2.893, 1.964], 0.001);
    assert_close(
        &[found.chi_squared, found.f, found.critical_difference],
        &[9.28, 3.69, 1.25],
        0.006,
    );
}

#[test]
fn settings_that_vary_together_do_not_claim_the_same_variance_twice() {
    let cause = Vec::from_iter((0..200).map(|trial| trial % 4));
    let follower =
        Vec::from_iter((0..200).map(|trial| if trial % 10 == 0 { 0 } else { trial % 4 }));
    let lesser = Vec::from_iter((0..200).map(|trial| trial / 4 % 2));
    let scores = Vec::from_iter(
        cause
            .iter()
            .zip(&lesser)
            .map(|(cause, lesser)| (cause + lesser) as f64),
    );
    let (order, shares): (Vec<_>, Vec<_>) =
        tenfold_report::stats::importance::shares(&[follower, lesser, cause], &scores)
            .into_iter()
            .unzip();
    assert_eq!(order, [2, 1, 0]);
    assert_close(&shares, &[1.25 / 1.5, 0.25 / 1.5, 0.0], 0.01);
}

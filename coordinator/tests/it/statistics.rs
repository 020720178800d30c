//! Against scikit-learn, SciPy, statsmodels, baycomp and published examples.

use serde_json::Value;
use tenfold_common::metrics::{Metric, Objective, Scored};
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

#[test]
fn metrics_match_scikit_learn() {
    for case in reference()["scored"].as_array().unwrap() {
        let labels = numbers(&case["labels"]);
        let probabilities = numbers(&case["probabilities"]);
        let found = Metric::ALL.map(|metric| {
            Scored::new(&labels, &probabilities).score(Objective::new(metric, Some(1)))
        });
        assert_close(
            &found,
            &Metric::ALL.map(|metric| case["expected"][metric.name()].as_f64().unwrap()),
            1e-6,
        );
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
    let case = &reference()["scored"][1];
    let labels = numbers::<u32>(&case["labels"]).repeat(5);
    let probabilities = numbers::<f32>(&case["probabilities"]).repeat(5);
    for objective in Metric::ALL.map(|metric| Objective::new(metric, Some(1))) {
        let without = |row: usize| {
            Scored::new(
                &[&labels[..row], &labels[row + 1..]].concat(),
                &[&probabilities[..4 * row], &probabilities[4 * row + 4..]].concat(),
            )
            .score(objective)
        };
        let jackknife =
            variance(&(0..300).map(without).collect::<Vec<_>>()) * 299.0 * 299.0 / 300.0;
        let found: f64 = Scored::new(&labels, &probabilities)
            .influences(objective)
            .iter()
            .map(|influence| influence * influence)
            .sum();
        assert_close(&[found / jackknife], &[1.0], 0.05);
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

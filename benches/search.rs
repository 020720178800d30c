//! Runs Tenfold's searches on standard test functions, and prints each seed's best value as JSON.
//! `search.py` compares them with Optuna's.

use std::f64::consts::{E, PI, TAU};

use serde_json::json;
use tenfold_common::study::{Dimension, Domain, Method, Model, Search};
use tenfold_coordinator::search::{Cell, SearchFolds, Searcher, Tuning};

const SEEDS: u64 = 30;
const TRIALS: usize = 100;

/// A name, a number of dimensions, and a function on the unit cube that is to be minimised.
type Function = (&'static str, usize, fn(&[f64]) -> f64);

const FUNCTIONS: [Function; 7] = [
    ("branin", 2, |u| {
        let x = 15.0 * u[0] - 5.0;
        let y = 15.0 * u[1];
        (y - 5.1 / (4.0 * PI * PI) * x * x + 5.0 / PI * x - 6.0).powi(2)
            + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * x.cos()
            + 10.0
    }),
    ("rosenbrock", 3, |u| {
        u.windows(2)
            .map(|u| [4.0 * u[0] - 2.0, 4.0 * u[1] - 2.0])
            .map(|[x, y]| 100.0 * (y - x * x).powi(2) + (1.0 - x).powi(2))
            .sum()
    }),
    ("styblinski-tang", 4, |u| {
        u.iter()
            .map(|u| 10.0 * u - 5.0)
            .map(|x| (x.powi(4) - 16.0 * x * x + 5.0 * x) / 2.0)
            .sum()
    }),
    ("ackley", 5, |u| {
        let mean = |of: fn(f64) -> f64| {
            u.iter().map(|u| of(45.0 * u - 15.0)).sum::<f64>() / u.len() as f64
        };
        20.0 + E - 20.0 * (-0.2 * mean(|x| x * x).sqrt()).exp() - mean(|x| (TAU * x).cos()).exp()
    }),
    ("sphere", 8, |u| {
        u.iter().map(|u| (10.0 * u - 3.0).powi(2)).sum()
    }),
    ("rastrigin", 3, |u| {
        u.iter()
            .map(|u| 8.0 * u - 3.0)
            .map(|x| 10.0 + x * x - 10.0 * (TAU * x).cos())
            .sum()
    }),
    ("griewank", 6, |u| {
        let x = || u.iter().map(|u| 300.0 * u - 100.0);
        let waves: f64 = (1..)
            .zip(x())
            .map(|(axis, x)| (x / f64::from(axis).sqrt()).cos())
            .product();
        1.0 + x().map(|x| x * x).sum::<f64>() / 4000.0 - waves
    }),
];

fn best((_, dimensions, function): Function, method: Method, parallel: usize, seed: u64) -> f64 {
    let domain = Domain::Range {
        min: 0.0,
        max: 1.0,
        log: false,
        whole: false,
        steps: None,
    };
    let sweep = (0..dimensions)
        .map(|axis| Dimension {
            key: format!("params.x{axis}"),
            domain: domain.clone(),
        })
        .collect();
    let model = Model {
        sweep,
        table: [
            ("kind".to_owned(), json!("command")),
            ("command".to_owned(), json!(["true"])),
        ]
        .into_iter()
        .collect(),
        ..Model::default()
    };
    let search = Search {
        method: Some(method),
        trials: Some(TRIALS),
        parallel,
        ..Search::default()
    };
    let mut searcher = Searcher::new(
        model,
        &search,
        SearchFolds {
            count: 1,
            per_repeat: None,
        },
        seed,
        Tuning::default(),
    );
    let mut best = f64::MAX;
    while !searcher.state().is_finished {
        for (variant, fold) in searcher.advance().asked {
            let value = function(
                &searcher.variants[variant]
                    .point
                    .iter()
                    .filter_map(|value| value.as_f64())
                    .collect::<Vec<_>>(),
            );
            searcher.tell(variant, fold, Cell::Merit(-value));
            best = best.min(value);
        }
    }
    best
}

fn main() {
    for function in FUNCTIONS {
        let bests = |method, parallel| {
            (0..SEEDS)
                .map(|seed| best(function, method, parallel, seed))
                .collect::<Vec<_>>()
        };
        let random = bests(Method::Random, 1);
        let serial = bests(Method::Tpe, 1);
        let parallel = bests(Method::Tpe, 16);
        println!(
            "{}",
            json!({"function": function.0, "dimensions": function.1, "trials": TRIALS, "random": random, "1": serial, "16": parallel})
        );
    }
}

//! Searches, through the real planner and report.

use rand::RngExt;
use tenfold_common::record::TaskResult;
use tenfold_common::seed::generator;
use tenfold_common::task::{DeviceKind, Task};
use tenfold_report::results::{ReportedState, Results};
use tenfold_report::stats::mean;

use crate::bench::{Bench, hidden, normal, setting};

pub fn sweep(method: &str, seed: u64, trials: usize) -> String {
    let range = format!(
        "{{ min = 0, max = 0.9{} }}",
        if method == "grid" { ", steps = 10" } else { "" }
    );
    format!(
        "seed = {seed}\nsearch = {{ method = '{method}', trials = {trials} }}\nmodels.m = {{ kind = 'gru', sweep.dropout = {range}, sweep.clip = {range} }}"
    )
}

/// Pure noise. Each row is right on one side of a random wave over the two settings, so nearby
/// variants agree.
pub fn noise(seed: u64, rows: u32) -> impl FnMut(&Task) -> (f64, Box<dyn FnMut(u32) -> bool>) {
    let mut dice = generator(seed, "waves", &[]);
    let waves: std::rc::Rc<[[f64; 3]]> = (0..rows)
        .map(|_| {
            [
                6.0 * normal(&mut dice),
                6.0 * normal(&mut dice),
                7.0 * dice.random::<f64>() * std::f64::consts::TAU,
            ]
        })
        .collect();
    move |task| {
        let waves = waves.clone();
        let x = setting(task, "dropout");
        let y = setting(task, "clip");
        (
            x,
            Box::new(move |row| {
                (waves[row as usize][0] * x + waves[row as usize][1] * y + waves[row as usize][2])
                    .sin()
                    > 0.0
            }),
        )
    }
}

#[test]
fn on_pure_noise_the_corrected_score_stays_at_chance() {
    for method in ["grid", "random", "tpe"] {
        let run = |seed| {
            let mut results =
                Bench::new(1000, None).run(&sweep(method, seed, 100), 16, |_| 0, noise(seed, 1000));
            let sweep = results.sweeps.remove(0);
            let dataset = &results.datasets[0];
            assert_eq!(
                dataset.leaderboard[0].metrics[&results.metric],
                sweep.corrected
            );
            assert!(
                dataset
                    .conclusion
                    .contains(&results.metric.show(sweep.corrected.mean)),
                "{}",
                dataset.conclusion
            );
            sweep
        };
        let sweeps: Vec<_> = crate::seeds(40).map(run).collect();
        let of = |value: fn(&tenfold_report::results::Sweep) -> f64| {
            100.0 * mean(&sweeps.iter().map(value).collect::<Vec<_>>())
        };
        let naive = of(|sweep| sweep.naive);
        let corrected = of(|sweep| sweep.corrected.mean);
        let covered =
            of(|sweep| f64::from((sweep.corrected.low..=sweep.corrected.high).contains(&0.5)));
        println!(
            "{method}: naive {naive:.2}, corrected {corrected:.2}, chance covered in {covered:.1}% of {} runs",
            sweeps.len()
        );
        // A score from 500 rows has a standard deviation of 2.2 points. Three standard errors are
        // allowed.
        let tolerance = 3.0 * 2.24 / (sweeps.len() as f64).sqrt();
        assert!(naive > 52.5 && (corrected - 50.0).abs() < tolerance && covered >= 93.0);
    }
}

#[test]
fn racing_trains_under_half_the_tasks_and_loses_next_to_nothing() {
    const ROWS: u32 = 10_000;
    let mut shares = Vec::new();
    let mut losses = Vec::new();
    for seed in crate::seeds(12) {
        let truth =
            |hidden: usize| 0.8 + 0.01 * normal(&mut generator(seed, "truth", &[hidden as u64]));
        let shared: Vec<f64> = generator(seed, "rows", &[])
            .random_iter()
            .take(ROWS as usize)
            .collect();
        let mut bench = Bench::new(ROWS, None);
        // Two variants disagree on about a tenth of the rows, as networks on MR do.
        let mut run = |racing: bool| {
            let text = format!(
                "seed = {seed}\nsearch = {{ method = 'grid', racing = {racing} }}\nmodels.m = {{ kind = 'gru', sweep.hidden = {{ min = 1, max = 50 }} }}"
            );
            let results = bench.run(
                &text,
                16,
                |_| 0,
                |task| {
                    let accuracy = truth(hidden(task));
                    let shared = &shared;
                    let mut dice = generator(task.seed, "own", &[hidden(task) as u64]);
                    (
                        0.5,
                        move |row| if dice.random_bool(0.2) { dice.random() } else { shared[row as usize] } < accuracy,
                    )
                },
            );
            let winner = results
                .results
                .iter()
                .find(|variant| variant.variant == results.sweeps[0].best)
                .unwrap();
            (
                results.tasks.ended() as f64,
                truth(winner.settings["hidden"].as_u64().unwrap() as usize),
            )
        };
        let raced = run(true);
        let whole = run(false);
        shares.push(raced.0 / whole.0);
        losses.push(whole.1 - raced.1);
    }
    println!(
        "racing trained {:.1}% of the tasks and lost {:.3} points over {} sweeps",
        100.0 * mean(&shares),
        100.0 * mean(&losses),
        shares.len()
    );
    assert!(mean(&shares) <= 0.45 && mean(&losses) < 0.002);
}

#[test]
fn a_variant_that_is_worst_on_one_fold_and_best_overall_survives() {
    let text = "search.method = 'grid'\nmodels.m = { kind = 'gru', sweep.hidden = { min = 1, max = 12 } }\nmodels.named = { kind = 'gru', hidden = 99 }";
    for bad_fold in 0..5 {
        let mut bench = Bench::new(2000, None);
        let bad_split = bench.plan(text).layouts[0].folds[bad_fold].split;
        let results = bench.run(
            text,
            3,
            |_| 0,
            |task| {
                let (hidden, mut dice, mut seen) = (
                    hidden(task),
                    generator(task.seed, "", &[hidden(task) as u64]),
                    0,
                );
                let right = dice.random_range(0..3)
                    + if hidden == 7 {
                        if task.split == bad_split { 120 } else { 168 }
                    } else {
                        160 - hidden.min(50)
                    };
                (0.5, move |_| {
                    seen += 1;
                    seen <= right
                })
            },
        );
        assert_eq!(results.sweeps[0].best, "m[hidden=7]");
        assert!(
            results.sweeps[0].dropped > 3
                && results.results.last().unwrap().state == ReportedState::Complete
        );
        assert_eq!(
            results
                .comparisons
                .iter()
                .map(|found| [found.a.as_str(), &found.b])
                .collect::<Vec<_>>(),
            [["m", "named"]]
        );
    }
}

fn story(results: &Results) -> Vec<(String, ReportedState, usize)> {
    results
        .results
        .iter()
        .map(|variant| (variant.variant.clone(), variant.state, variant.folds.len()))
        .collect()
}

#[test]
fn a_search_is_the_same_on_any_number_of_slots_and_in_two_halves() {
    for method in ["grid", "random", "tpe"] {
        let alone = Bench::new(500, None).run(&sweep(method, 3, 50), 1, |_| 0, noise(3, 500));
        let mut dice = generator(0, "order", &[]);
        let crowded = Bench::new(500, None).run(
            &sweep(method, 3, 50),
            100,
            |running| dice.random_range(0..running),
            noise(3, 500),
        );
        let mut bench = Bench::new(500, None);
        let halves = [25, 50].map(|trials| {
            bench.run(
                &sweep(method, 3, trials),
                7,
                |running| running - 1,
                noise(3, 500),
            )
        });
        assert!(alone.sweeps[0].dropped > 0 && story(&alone).len() == 50);
        assert_eq!(
            (story(&crowded), story(&halves[1])),
            (story(&alone), story(&alone))
        );
        assert_eq!(
            (crowded.sweeps[0].corrected, halves[1].tasks.reused),
            (alone.sweeps[0].corrected, halves[0].tasks.trained)
        );
    }
}

#[test]
fn on_a_fixed_test_set_the_winner_is_picked_by_validation_scores() {
    let text = "models.m = { kind = 'gru', sweep.hidden = [1, 2, 3] }";
    let results = Bench::new(200, Some(100)).run(
        text,
        2,
        |_| 0,
        |task| {
            let hidden = hidden(task) as u32;
            (1.0 / f64::from(hidden), move |row| row % 4 < hidden)
        },
    );
    assert_eq!(
        (
            results.sweeps[0].best.as_str(),
            results.sweeps[0].corrected.mean
        ),
        ("m[hidden=1]", 0.25)
    );
}

#[test]
fn points_with_the_same_settings_train_once_and_only_the_leader_keeps_its_checkpoints() {
    let text = "search.racing = false\nmodels.m = { kind = 'gru', sweep.pooling = ['last', 'self-attention'], sweep.hops = [1, 2, 3] }";
    let mut bench = Bench::new(400, None);
    let mut tasks = Vec::new();
    let results = bench.run(
        text,
        2,
        |_| 0,
        |task| {
            let hops = setting(task, "hops") as u32;
            tasks.push((hops, task.id()));
            (0.5, move |row| row % 4 <= hops)
        },
    );
    assert_eq!((results.results.len(), results.tasks.trained), (4, 40));
    assert!(
        tasks
            .iter()
            .all(|&(hops, task)| bench.db.checkpoint(task, None).unwrap().is_some() == (hops == 3))
    );
    assert!(
        results.sweeps[0].toml.contains("[models.m]")
            && results.sweeps[0].toml.contains("hops = 3")
    );
}

#[test]
fn tpe_finds_a_peak_that_random_search_misses_and_names_the_setting_that_matters() {
    let merit = |task: &Task| {
        0.9 - (setting(task, "dropout") - 0.3).abs() * 0.5
            - (setting(task, "clip") - 0.6).abs() * 0.1
    };
    let run = |method: &str, seed| {
        Bench::new(4000, None).run(
            &format!("cv.folds = 2\n{}", sweep(method, seed, 60)),
            4,
            |_| 0,
            |task| {
                let right = (merit(task) * 2000.0) as u32;
                let mut seen = 0;
                (0.5, move |_| {
                    seen += 1;
                    seen <= right
                })
            },
        )
    };
    let regret = |method| {
        mean(
            &(0..6)
                .map(|seed| 0.9 - run(method, seed).sweeps[0].naive)
                .collect::<Vec<_>>(),
        )
    };
    assert!(
        regret("tpe") < 0.7 * regret("random"),
        "{} against {}",
        regret("tpe"),
        regret("random")
    );
    let importance = run("random", 0).sweeps.remove(0).importance;
    assert!(
        importance[0].0 == "dropout" && importance[0].1 > 0.6 && importance[1].1 < 0.2,
        "{importance:?}"
    );
}

#[test]
fn a_search_ends_once_it_has_tried_all_of_a_small_space() {
    let results = Bench::new(100, None).run(
        "search.time = '1h'\nmodels.m = { kind = 'gru', sweep.hidden = [1, 2] }",
        2,
        |_| 0,
        noise(0, 100),
    );
    assert_eq!(
        (results.state, results.results.len()),
        (tenfold_common::status::StudyState::Done, 2)
    );
}

#[test]
fn when_the_leader_diverges_on_a_late_fold_the_best_dropped_variant_wins() {
    let mut bench = Bench::new(100, None);
    let mut plan = bench.plan("models.m = { kind = 'gru', sweep.hidden = [1, 2, 3, 4] }");
    let last_split = plan.layouts[0].folds[9].split;
    let mut proposed = Vec::new();
    let planned = plan.advance(usize::MAX, |order| {
        let size = hidden(&order.task);
        if !proposed.contains(&size) {
            proposed.push(size);
        }
        let place = proposed.iter().position(|&known| known == size).unwrap();
        let test = Some([0.9, 0.5, 0.7, 0.6][place]);
        Ok::<_, ()>(Some(if place == 0 && order.task.split == last_split {
            TaskResult::Failed { diverged: true }
        } else {
            TaskResult::Scored {
                device: DeviceKind::Cpu,
                test,
                validation: None,
            }
        }))
    });
    planned.unwrap();
    let searcher = &plan.models[0].searcher;
    let states: Vec<_> = searcher
        .variants
        .iter()
        .map(|variant| variant.state())
        .collect();
    use tenfold_common::record::VariantState::{Complete, Dropped, Failed};
    assert_eq!(states, [Failed, Dropped, Complete, Dropped]);
    assert!(plan.is_complete());
}

//! A report shows what its own study did, whatever happens afterwards.

use tenfold_common::status::StudyState;
use tenfold_common::study::StudyId;
use tenfold_coordinator::core::Core;
use tenfold_coordinator::scheduler::{Policy, Time};
use tenfold_coordinator::search::Tuning;
use tenfold_report::results::Results;

use crate::bench::Bench;
use crate::sweeps::{noise, sweep};

const FIRST: StudyId = StudyId(1);

fn run(bench: &mut Bench, text: &str) -> Results {
    bench.run(text, 1, |_| 0, noise(0, 200))
}

fn variants(results: &Results) -> Vec<&str> {
    results
        .results
        .iter()
        .map(|variant| variant.variant.as_str())
        .collect()
}

#[test]
fn other_constants_change_new_searches_and_no_stored_report() {
    let text = format!("name = 'a'\n{}", sweep("tpe", 0, 40));
    let mut bench = Bench::new(200, None);
    let first = run(&mut bench, &text);
    let stored = bench.report(FIRST).html();
    bench.tuning = Tuning {
        significance: 0.4,
        startup_trials: 3,
        good_share: 0.5,
        ..Tuning::default()
    };
    assert_ne!(
        variants(&run(&mut bench, &text.replace("'a'", "'b'"))),
        variants(&first)
    );
    assert!(bench.report(FIRST).html() == stored);
    let again = run(&mut bench, &text);
    assert_eq!(
        (variants(&again), again.tasks.trained),
        (variants(&first), 0)
    );
}

#[test]
fn raising_one_familys_version_retrains_only_that_family() {
    let text = "models.network.kind = 'gru'\nmodels.linear.kind = 'nbsvm'";
    let mut bench = Bench::new(200, None);
    run(&mut bench, text);
    let mut plan = bench.plan(text);
    *plan.study.versions.get_mut("nbsvm").unwrap() += 1;
    let mut to_train = Vec::new();
    let planned = plan.advance(usize::MAX, |fold| {
        let result = bench.db.task_result(fold.order.id, None);
        if matches!(result, Ok(None)) {
            to_train.push(fold.task.settings.kind().to_owned());
        }
        result
    });
    planned.unwrap();
    assert_eq!(to_train, ["nbsvm"; 10]);
}

#[test]
fn a_stopped_sweep_is_neither_ranked_nor_tested() {
    let text = "search.racing = false\nmodels.m = { kind = 'gru', sweep.hidden = { min = 1, max = 30 } }\n\
                models.slow = { kind = 'lstm', hidden = 999 }";
    let mut bench = Bench::new(200, None);
    bench.cancel_after = Some(150);
    let results = run(&mut bench, &format!("search.method = 'grid'\n{text}"));
    let dataset = &results.datasets[0];
    assert_eq!(
        (dataset.leaderboard.len(), &dataset.incomplete[..]),
        (1, &["m".to_owned()][..])
    );
    assert!(results.comparisons.is_empty() && !results.sweeps[0].finished);
}

#[test]
fn a_cancelled_study_gains_nothing_from_another_studys_results() {
    let text = "models.a.kind = 'gru'\nmodels.b.kind = 'lstm'";
    let mut bench = Bench::new(200, None);
    bench.cancel_after = Some(4);
    let cancelled = run(&mut bench, &format!("name = 'first'\n{text}"));
    assert_eq!(
        (
            cancelled.state,
            cancelled.tasks.ended(),
            cancelled.unfinished_tasks
        ),
        (StudyState::Cancelled, 4, 16)
    );
    let before = bench.report(FIRST).json();
    bench.cancel_after = None;
    assert_eq!(
        run(&mut bench, &format!("name = 'second'\n{text}")).datasets[0]
            .leaderboard
            .len(),
        2
    );
    assert!(bench.report(FIRST).json() == before && cancelled.datasets[0].leaderboard.is_empty());
    assert_eq!(bench.db.progress(FIRST, 0).unwrap().unwrap().total(), 20);
}

#[test]
fn a_finished_timed_sweep_that_runs_again_is_a_new_study() {
    let text = "search.time = '1h'\nmodels.m = { kind = 'gru', sweep.hidden = [1, 2] }";
    let mut bench = Bench::new(200, None);
    run(&mut bench, text);
    let before = bench.report(FIRST).json();
    run(&mut bench, text);
    assert!(bench.report(FIRST).json() == before);
    assert_eq!(bench.report(StudyId(2)).results.tasks.trained, 0);
}

#[test]
fn a_panic_in_one_study_ends_only_that_study() {
    let mut bench = Bench::new(200, None);
    let mut core = Core::new(Policy::default(), false, Tuning::default());
    let sound = bench.plan("name = 'sound'\nmodels.m.kind = 'gru'");
    let mut broken = bench.plan("name = 'broken'\nmodels.m.kind = 'lstm'");
    broken.layouts[0].folds.clear();
    let ids = [sound, broken].map(|plan| core.submit(&bench.db, plan, None, Time::ZERO).unwrap());
    let mut restarted = Core::new(Policy::default(), false, Tuning::default());
    restarted.resume(&bench.db, Time::ZERO).unwrap();
    let [sound, broken] = ids.map(|id| bench.db.progress(id, 0).unwrap().unwrap());
    assert_eq!(
        (sound.state, broken.state, broken.fault.is_some()),
        (StudyState::Running, StudyState::Incomplete, true)
    );
}

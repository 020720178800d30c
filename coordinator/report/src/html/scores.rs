//! The comparison itself: leaderboard, differences, effects and ranks.

use crate::results::{Comparison, DatasetResult, Effect, Ranks, Results, Standing};
use maud::{Markup, html};

use super::charts::{Axis, Dot, Interval, Plot, intervals};
use super::tables::{Layout, Table};
use super::{IN_RESULTS, scale};

/// Charts show the best models, and tables all of them.
const CHARTED: usize = 30;
const LISTED_PAIRS: usize = 300;

fn cut_note(count: usize) -> Markup {
    html! { @if count > CHARTED { " The first " (CHARTED) " of " (count) " are shown." } }
}

pub fn leaderboard<'a>(results: &Results, dataset: &'a DatasetResult) -> Markup {
    let metric = results.metric;
    let rows = results.table(dataset);
    let standings = &dataset.leaderboard;
    let interval = |standing: &'a Standing| {
        let score = standing.metrics[&metric];
        let label = standing.model.clone();
        let tip = score.show(metric);
        Interval {
            label,
            tip,
            class: "",
            mean: score.mean,
            range: (score.low, score.high),
            points: &standing.scores,
        }
    };
    let metrics: Vec<_> = dataset.majority.keys().copied().collect();
    let header: Vec<String> = ["model".to_owned()]
        .into_iter()
        .chain(metrics.iter().map(|&metric| dataset.title(metric)))
        .collect();
    let all_scores = |standing: &Standing| {
        Vec::from_iter(
            [standing.model.clone()].into_iter().chain(
                metrics
                    .iter()
                    .map(|metric| metric.show(standing.metrics[metric].mean)),
            ),
        )
    };
    html! {
        p.note {
            (dataset.describe()) ", " (if dataset.fixed_test { "with " } else { "in " }) (dataset.how_tested()) ". "
            @if dataset.left_out > 0 { "Up to " (dataset.left_out) " training rows were left out for being copies of a held-out text or sharing its group. " }
            "Intervals are 95%, and p-values are adjusted by Holm's method. Sizes and times are those of one fold's model, and rank nothing."
        }
        (Table::new(Layout::Cards, &rows[0]).rows(&rows[1..]))
        @if !standings.is_empty() {
            details { summary { "All metrics" }
                (Table::new(Layout::Figures, &header).rows(standings.iter().map(all_scores)))
            }
            h3 { "Scores" }
            p.note { "Mean " (dataset.title(metric)) " with its interval. Pale dots are single " (if dataset.fixed_test { "seeds." } else { "folds." }) (cut_note(standings.len())) }
            (intervals(&standings.iter().take(CHARTED).map(interval).collect::<Vec<_>>(), scale(metric), None))
        }
    }
}

pub fn differences(results: &Results, dataset: &DatasetResult) -> Markup {
    let metric = results.metric;
    let rope = dataset.rope;
    let models = &dataset.leaderboard;
    let interval = |standing: &Standing| {
        let found = results.comparison(&dataset.name, &standing.model, &models[0].model)?;
        let gap = found.gain_of(&standing.model);
        let word = found.relation_of(&standing.model).word();
        let label = format!("{} ({word})", standing.model);
        Some(Interval {
            label,
            tip: gap.show(metric),
            class: word,
            mean: gap.mean,
            range: (gap.low, gap.high),
            points: &[],
        })
    };
    let pairs: Vec<&Comparison> = results
        .comparisons
        .iter()
        .filter(|found| found.dataset == dataset.name)
        .collect();
    let row = |found: &&Comparison| {
        let chances = [found.p_a, found.p_rope, found.p_b]
            .map(|chance| format!("{:.0}%", 100.0 * chance))
            .join(" / ");
        let [t, p, p_holm] = [
            format!("{:.2}", found.t),
            format!("{:.4}", found.p),
            format!("{:.4}", found.p_holm),
        ];
        [
            found.a.clone(),
            found.b.clone(),
            found.relation_of(&found.a).word().into(),
            found.gain_of(&found.a).show(metric),
            t,
            p,
            p_holm,
            chances,
        ]
    };
    html! {
        @if models.len() > 1 {
            h3 { "Differences from " (models[0].model) }
            p.note {
                "Each gap in " (dataset.title(metric)) " is paired, on the same rows. The band holds gaps too small to matter. An interval can miss zero and "
                "still be undecided, because verdicts allow for the number of pairs." (cut_note(models.len()))
            }
            (intervals(&models[1..].iter().take(CHARTED).filter_map(interval).collect::<Vec<_>>(), scale(metric), Some((-rope, rope))))
            details { summary { "All pairs" }
                (Table::new(Layout::Cards, &["a", "b", "a is", "a − b", "t", "p", "Holm's p", "a better / equivalent / b better"]).at_most(LISTED_PAIRS, IN_RESULTS).rows(pairs.iter().map(row)))
            }
        }
    }
}

pub fn effects<'a>(results: &'a Results, dataset: &DatasetResult) -> Markup {
    let effects: Vec<&Effect> = results
        .effects
        .iter()
        .filter(|effect| effect.dataset == dataset.name)
        .collect();
    let interval = |effect: &&'a Effect| {
        let Effect {
            setting,
            from,
            to,
            base,
            model,
            gain,
            verdict,
            ..
        } = *effect;
        let verdict = verdict.word();
        let label = format!("{setting}: {from} → {to} ({verdict})");
        let tip = format!("{model} against {base}: {}", gain.show(results.metric));
        Interval {
            label,
            tip,
            class: verdict,
            mean: gain.mean,
            range: (gain.low, gain.high),
            points: &[],
        }
    };
    let row = |effect: &&Effect| {
        [
            effect.setting.clone(),
            effect.from.clone(),
            effect.to.clone(),
            effect.gain.show(results.metric),
            effect.verdict.word().to_owned(),
            format!("{} against {}", effect.model, effect.base),
        ]
    };
    html! {
        @if !effects.is_empty() {
            h3 { "What one setting changes" }
            p.note { "The change in " (dataset.title(results.metric)) " between models that differ in nothing else." (cut_note(effects.len())) }
            (intervals(&effects.iter().take(CHARTED).map(interval).collect::<Vec<_>>(), scale(results.metric), Some((0.0, 0.0))))
            details { summary { "As a table" } (Table::new(Layout::Cards, &["setting", "from", "to", "change", "verdict", "models"]).at_most(LISTED_PAIRS, IN_RESULTS).rows(effects.iter().map(row))) }
        }
    }
}

pub fn against_time(results: &Results, dataset: &DatasetResult) -> Markup {
    let metric = results.metric;
    let at = |standing: &Standing| (standing.train_seconds, standing.metrics[&metric].mean);
    let x = Axis::over(
        dataset.leaderboard.iter().map(|s| at(s).0).chain([0.0]),
        1.0,
    );
    let y = Axis::over(dataset.leaderboard.iter().map(|s| at(s).1), scale(metric));
    // Only the models that no faster one beats are named, which keeps the names apart.
    let mut fastest = f64::MAX;
    let dots = dataset.leaderboard.iter().map(|standing| {
        let is_worth_its_time = standing.train_seconds < 0.8 * fastest;
        fastest = fastest.min(standing.train_seconds);
        let class = if is_worth_its_time { "" } else { "undecided" };
        Dot {
            at: at(standing),
            class,
            tip: standing.model.clone(),
            label: (is_worth_its_time || dataset.leaderboard.len() <= 4)
                .then(|| standing.model.clone()),
        }
    });
    html! {
        @if dataset.leaderboard.len() > 1 {
            h3 { "Score against training time" }
            p.note { "Mean " (dataset.title(metric)) ". Grey models are beaten by one that is about as fast or faster; the leaderboard has their times." }
            (Plot { x, y, x_title: "seconds a fold", dots: dots.collect(), lines: Vec::new() }.draw(200))
        }
    }
}

/// Demšar's critical-difference diagram, with a row for each model.
pub fn across_datasets(ranks: &Ranks) -> Markup {
    let gap = ranks.critical_difference;
    let best = ranks.mean_ranks[0].1;
    let interval = |(model, rank): &(String, f64)| {
        let class = if rank - best > gap { "worse" } else { "" };
        Interval {
            label: format!("{model} ({rank:.2})"),
            tip: format!("mean rank {rank:.2}"),
            class,
            mean: *rank,
            range: (*rank, rank + gap),
            points: &[],
        }
    };
    html! {
        h2 #overall { "Across datasets" }
        h3 { "Critical differences" }
        p.note {
            "Each dot is a mean rank, 1 being best, and its bar is one critical difference (" (format!("{gap:.2}")) "). A model cannot be told from "
            "those whose dots lie along its bar. Friedman's χ² is " (format!("{:.2}", ranks.chi_squared)) "." (cut_note(ranks.mean_ranks.len()))
        }
        (intervals(&ranks.mean_ranks.iter().take(CHARTED).map(interval).collect::<Vec<_>>(), 1.0, None))
    }
}

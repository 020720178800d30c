//! A dataset's result in a plain sentence.

use tenfold_common::results::{DatasetResult, Results, Standing, Verdict};

const MOST_NAMED: usize = 8;

fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<&str> = names.into_iter().map(String::as_str).collect();
    match &names[..] {
        all if all.len() > MOST_NAMED => {
            format!("{} and {} more", all[..MOST_NAMED - 1].join(", "), all.len() + 1 - MOST_NAMED)
        }
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

/// `one_seed` is whether some random model has a single seed on a fixed test set.
pub fn conclude(results: &Results, dataset: &DatasetResult, one_seed: bool) -> String {
    let (metric, name) = (results.metric, &dataset.name);
    let Some((leader, others)) = dataset.leaderboard.split_first() else {
        return format!("On {name}, no model has finished all its folds, so none is ranked.");
    };
    let (percent, points) = if metric.is_share() { ("%", " points") } else { ("", "") };
    let score = leader.metrics[&metric].mean;
    let role = if others.is_empty() { "is the only complete model," } else { "leads" };
    let mut sentence = format!("On {name}, {} {role} with {}{percent} {metric}", leader.model, metric.show(score));
    let with = |verdict: Verdict| -> Vec<&String> {
        let has = |other: &&Standing| {
            results.comparison(name, &leader.model, &other.model).is_some_and(|found| found.verdict == verdict)
        };
        others.iter().filter(has).map(|other| &other.model).collect()
    };
    let (undecided, equivalent) = (with(Verdict::Undecided), with(Verdict::Equivalent));
    if !undecided.is_empty() {
        sentence += &format!("; {} cannot be told from it", names(undecided.clone()));
    }
    if !equivalent.is_empty() {
        let (verb, rope) = (if equivalent.len() == 1 { "is" } else { "are" }, metric.show(results.protocol.rope));
        sentence += &format!("; {} {verb} equivalent to it, within {rope}{points}", names(equivalent.clone()));
    }
    if undecided.is_empty() && equivalent.is_empty() && !others.is_empty() {
        sentence += " and is better than every other model";
    }
    if let Some(gap) = dataset.smallest_gap {
        sentence += &format!("; the smallest gap that this data could show is about {}{points}", metric.show(gap));
    }
    sentence += ".";
    if metric.merit(score) <= metric.merit(dataset.majority[&metric]) + 1e-12 {
        sentence += " No model does better than always naming the largest class.";
    }
    if one_seed {
        sentence += " One seed of a random model decides nothing on a fixed test set: give it two repeats or more.";
    }
    if !dataset.incomplete.is_empty() {
        sentence += &format!(" Incomplete, and so not ranked: {}.", names(&dataset.incomplete));
    }
    sentence
}

//! Model against model: within a dataset, for one setting at a time, and across datasets.

use serde_json::{Map, Value};
use tenfold_common::metrics::Metric;
use tenfold_common::results::{Comparison, Effect, Ranks, Results, Standing, Verdict};

use super::conclusion::names;
use super::folds::Folds;
use super::model::ModelReport;
use crate::stats::paired::{ALPHA, Uncertain, verdict};
use crate::stats::ranks::friedman;
use crate::stats::{holm, mean};

/// Below this many datasets, rank tests have next to no power.
const FEW_DATASETS: usize = 5;

type Entrant<'a> = (&'a ModelReport<'a>, &'a Standing);

fn complete<'a>(models: &'a [ModelReport]) -> Vec<Entrant<'a>> {
    models.iter().filter_map(|model| Some((model, model.standing.as_ref()?))).collect()
}

/// Best first; equals stay in the study's order.
pub fn ranked<'a>(models: &'a [ModelReport], metric: Metric) -> Vec<Entrant<'a>> {
    let (mut ranked, merit) =
        (complete(models), |(_, standing): &Entrant| metric.merit(standing.metrics[&metric].mean));
    ranked.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    ranked
}

fn gap(folds: &Folds, (a_model, a): Entrant, (b_model, b): Entrant) -> Uncertain {
    let evidence = a_model.evidence.minus(&b_model.evidence);
    let gap = if folds.layout.fixed_test {
        Uncertain::over_rows_and_seeds(mean(&a.scores) - mean(&b.scores), &evidence.influences, &[&a.scores, &b.scores])
    } else {
        let differences: Vec<f64> = a.scores.iter().zip(&b.scores).map(|(a, b)| a - b).collect();
        Uncertain::over_folds(&differences, folds.per_repeat())
    };
    gap.no_surer_than(evidence.least_margin(gap.mean))
}

/// Every pair of complete models, and the least gap that would have been significant in each of the leader's pairs,
/// even at Holm's first step.
pub fn compare(folds: &Folds, models: &[ModelReport], rope: f64) -> (Vec<Comparison>, Option<f64>) {
    let (entrants, metric) = (complete(models), folds.metric);
    let pairs = entrants.iter().enumerate().flat_map(|(at, &a)| entrants[at + 1..].iter().map(move |&b| (a, b)));
    let pairs: Vec<_> =
        pairs.map(|(a, b)| (a.1, b.1, gap(folds, a, b), !a.0.lacks_seeds(folds) && !b.0.lacks_seeds(folds))).collect();
    let mut adjusted = holm(&pairs.iter().filter(|pair| pair.3).map(|pair| pair.2.p()).collect::<Vec<_>>()).into_iter();
    let (tested, leader) = (adjusted.len(), ranked(models, metric).first().map(|(_, standing)| &standing.model));
    let (mut comparisons, mut margins) = (Vec::new(), Vec::new());
    for (a, b, gap, decidable) in pairs {
        let (estimate, [p_a, p_rope, p_b]) =
            (gap.estimate(), Uncertain { mean: metric.merit(gap.mean), ..gap }.chances(rope));
        let (p, p_holm) = if decidable { (gap.p(), adjusted.next().unwrap_or(1.0)) } else { (1.0, 1.0) };
        let verdict = if decidable { verdict(metric.merit(gap.mean), p_holm, p_rope) } else { Verdict::Undecided };
        if decidable && gap.error > 0.0 && [Some(&a.model), Some(&b.model)].contains(&leader) {
            margins.push(gap);
        }
        let (dataset, a, b, t) =
            (folds.name.to_owned(), a.model.clone(), b.model.clone(), if decidable { gap.t() } else { 0.0 });
        let (difference, low, high) = (gap.mean, estimate.low, estimate.high);
        comparisons.push(Comparison { dataset, a, b, difference, low, high, t, p, p_holm, p_a, p_rope, p_b, verdict });
    }
    (comparisons, margins.iter().map(|gap| gap.margin(ALPHA / tested as f64)).reduce(f64::max))
}

/// Settings that are written apart but make one choice.
fn choice(key: &str) -> &str {
    if key.ends_with("dropout") { "dropout" } else { key }
}

/// The one choice in which two models differ. A setting that only one of them has comes with that choice.
fn only_difference(a: &Map<String, Value>, b: &Map<String, Value>) -> Option<Vec<String>> {
    let flat = |settings: &Map<String, Value>| {
        let params = settings
            .get("params")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(key, value)| (format!("params.{key}"), value.clone()));
        let rest = settings
            .iter()
            .filter(|(key, _)| !matches!(key.as_str(), "params" | "vectors_hash"))
            .map(|(key, value)| (key.clone(), value.clone()));
        [("vectors".to_owned(), "none".into())].into_iter().chain(rest).chain(params).collect::<Map<String, Value>>()
    };
    let (a, b) = (flat(a), flat(b));
    let keys: Vec<&String> = a.keys().filter(|key| b.get(*key).is_some_and(|other| *other != a[*key])).collect();
    let is_cell = |settings: &Map<String, Value>| settings.contains_key("pooling");
    let comparable = keys.iter().all(|key| choice(key) == choice(keys[0]))
        && (*keys.first()? != "kind" || is_cell(&a) && is_cell(&b));
    let show = |settings: &Map<String, Value>| {
        keys.iter()
            .map(|key| settings[*key].as_str().map_or_else(|| settings[*key].to_string(), str::to_owned))
            .collect::<Vec<_>>()
            .join(", ")
    };
    comparable.then(|| vec![keys.iter().map(|key| key.as_str()).collect::<Vec<_>>().join(", "), show(&a), show(&b)])
}

/// The base is the model that comes first in the study, unless the other is plainly the one without.
pub fn effects(models: &[ModelReport], comparisons: &[Comparison]) -> Vec<Effect> {
    let named = models.iter().filter(|model| !model.entry.searcher.is_swept());
    let settings: foldhash::HashMap<&str, _> =
        named.filter_map(|model| Some((model.name(), &model.variants.first()?.settings))).collect();
    let effect = |found: &Comparison| {
        let [setting, from, to] =
            only_difference(settings.get(found.a.as_str())?, settings.get(found.b.as_str())?)?.try_into().ok()?;
        let is_base = ["none", "last", "false", "0.0"].contains(&to.as_str());
        let ((base, from), (model, to)) =
            if is_base { ((&found.b, to), (&found.a, from)) } else { ((&found.a, from), (&found.b, to)) };
        let (gain, verdict) = (found.gain_of(model), found.word_for(model).into());
        Some(Effect {
            dataset: found.dataset.clone(),
            setting,
            from,
            to,
            base: base.clone(),
            model: model.clone(),
            gain,
            verdict,
        })
    };
    comparisons.iter().filter_map(effect).collect()
}

pub fn ranks(results: &Results) -> Option<Ranks> {
    let (metric, datasets) = (results.metric, results.datasets.len());
    let merits = |model: &String| -> Option<Vec<f64>> {
        let standings =
            results.datasets.iter().map(|dataset| dataset.leaderboard.iter().find(|standing| standing.model == *model));
        standings.map(|standing| Some(metric.merit(standing?.metrics[&metric].mean))).collect()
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
        &(0..datasets).map(|dataset| models.iter().map(|(_, merits)| merits[dataset]).collect()).collect::<Vec<_>>(),
    );
    let mut mean_ranks: Vec<(String, f64)> =
        models.iter().map(|(model, _)| (*model).clone()).zip(found.mean_ranks).collect();
    mean_ranks.sort_by(|a, b| a.1.total_cmp(&b.1));
    let best_rank = mean_ranks[0].1;
    let first: Vec<&String> =
        mean_ranks.iter().filter(|(_, rank)| *rank == best_rank).map(|(model, _)| model).collect();
    let verb = if first.len() == 1 { "has" } else { "tie for" };
    let best = format!("{} {verb} the best mean rank ({best_rank:.2})", names(first));
    let (gap, p) = (found.critical_difference, found.p);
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
    Some(Ranks { mean_ranks, chi_squared: found.chi_squared, f: found.f, p, critical_difference: gap, note })
}

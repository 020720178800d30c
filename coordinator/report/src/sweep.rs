//! What a sweep found: its winner's honest score, the settings that mattered, and the winner as
//! TOML.

use serde_json::{Value, json};
use tenfold_common::allowed::Allowed;
use tenfold_common::models::pretrained::RESOLVED;
use tenfold_common::models::{Setting, Table};
use tenfold_common::record::{VariantRecord, VariantState};
use tenfold_common::study::{Dimension, Domain, Model};

use crate::folds::Folds;
use crate::model::{ModelReport, ModelScore};
use crate::results::{ReportedState, Sweep, VariantResult};
use crate::stats::importance::shares;
use crate::stats::mean;

/// A range's values are compared in this many bins.
const BINS: f64 = 4.0;

pub fn summarise(folds: &Folds, report: &ModelReport, winner: usize, score: &ModelScore) -> Sweep {
    let variants = &report.record.variants;
    let count = |state: VariantState| {
        variants
            .iter()
            .filter(|variant| variant.state == state)
            .count()
    };
    Sweep {
        dataset: folds.name.to_owned(),
        model: report.name().to_owned(),
        best: variants[winner].name.clone(),
        naive: report.variants[winner].metrics[&folds.metric].mean,
        corrected: score.standing.metrics[&folds.metric],
        corrected_folds: score.own.scores.len(),
        finished: report.record.search.is_finished,
        variants: variants.len(),
        dropped: count(VariantState::Dropped),
        failed: count(VariantState::Failed),
        incomplete: count(VariantState::Open),
        importance: importance(folds, report),
        toml: as_toml(report.model, &variants[winner]),
    }
}

/// Each variant's mean score on the first N folds, where N is the fewest that any complete or
/// dropped variant has. On a fixed test set these are validation scores.
pub fn early_scores(folds: &Folds, variants: &[VariantResult]) -> Vec<Option<f64>> {
    let sound = variants
        .iter()
        .filter(|variant| variant.state != ReportedState::Incomplete);
    let shared = sound.map(|variant| variant.folds.len()).min().unwrap_or(1);
    let score = |variant: &VariantResult| {
        let early = variant.folds.get(..shared)?.iter();
        let scores = early.map(|fold| {
            if folds.layout.fixed_test {
                fold.validation
            } else {
                Some(fold.metrics[&folds.metric])
            }
        });
        Some(mean(&scores.collect::<Option<Vec<f64>>>()?))
    };
    variants.iter().map(score).collect()
}

/// The most important setting comes first.
fn importance(folds: &Folds, report: &ModelReport) -> Vec<(String, f64)> {
    let early = early_scores(folds, &report.variants);
    let scored = || {
        report
            .record
            .variants
            .iter()
            .zip(&early)
            .filter_map(|(variant, score)| Some((variant, (*score)?)))
    };
    let sweep = &report.model.sweep;
    let bins = |(axis, dimension): (usize, &Dimension)| {
        let count = if let Domain::List(values) = &dimension.domain {
            values.len() as f64
        } else {
            BINS
        };
        let bin = |(variant, _): (&VariantRecord, f64)| {
            (dimension.domain.place(&variant.point[axis]) * count).min(count - 1.0) as usize
        };
        scored().map(bin).collect()
    };
    let factors = Vec::from_iter(sweep.iter().enumerate().map(bins));
    let found = shares(&factors, &Vec::from_iter(scored().map(|(_, score)| score)));
    found
        .into_iter()
        .map(|(axis, share)| (sweep[axis].key.clone(), share))
        .collect()
}

/// It spells out every setting, unset ones too, so that no `[defaults]` around it can make it
/// another model.
fn as_toml(model: &Model, variant: &VariantRecord) -> String {
    let written = model.table_at(&variant.point);
    let mut table = Table::new();
    for (key, value) in variant.settings.iter().filter(|(key, _)| *key != RESOLVED) {
        let value = match Setting::named(key).map(|setting| &setting.allowed) {
            _ if value.is_null() => Value::Bool(false),
            Some(Allowed::Paths) => written.get(key).cloned().unwrap_or(json!([])),
            Some(allowed) if allowed.names_files() => {
                written.get(key).cloned().unwrap_or(Value::Bool(false))
            }
            _ => value.clone(),
        };
        table.insert(key.clone(), value);
    }
    if let Some(repeats) = model.repeats {
        table.insert("repeats".into(), repeats.into());
    }
    toml::to_string(&json!({"models": {&model.name: table}})).unwrap_or_default()
}

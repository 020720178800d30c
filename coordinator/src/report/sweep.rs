//! What a sweep found: its winner's honest score, the settings that mattered, and the winner as TOML.

use tenfold_common::metrics::Reach;
use tenfold_common::results::{Estimate, Sweep, VariantResult, VariantState};
use tenfold_common::seed::generator;
use tenfold_common::settings::Key;
use tenfold_common::study::{Dimension, Domain};

use super::folds::{Answer, Folds, TestUnits};
use super::model::scores;
use crate::search::Searcher;
use crate::stats::mean;
use crate::stats::selection::{Units, corrected, share_between};

/// A range's values are compared in this many bins.
const BINS: f64 = 4.0;

/// `None` where no variant is picked by its test scores.
pub fn units(folds: &Folds, searcher: &Searcher) -> Option<Units> {
    let TestUnits { of_rows: units, count, .. } =
        (searcher.is_swept() && !folds.layout.fixed_test).then(|| folds.units())?;
    let (mut sizes, mut unseen) = (vec![0.0; *count], vec![true; *count]);
    for (fold, test) in folds.tests[..folds.per_repeat()].iter().enumerate() {
        for unit in test.rows.iter().map(|&row| units[row as usize] as usize) {
            sizes[unit] += 1.0;
            unseen[unit] &= fold >= searcher.searched_folds;
        }
    }
    Some(Units { sizes, unseen, merits: Vec::new() })
}

/// For accuracy a row's merit is simply 1 or 0. Other metrics are taken to first order about their fold's score.
pub fn add_variant(units: &mut Units, folds: &Folds, answers: &[Answer]) {
    let (repeats, mut merits) = ((answers.len() / folds.per_repeat()) as f64, vec![0.0; units.sizes.len()]);
    for answer in answers {
        let (scored, rows) = (folds.scored(answer), &folds.tests[answer.fold].rows);
        let score = scored.score(folds.objective());
        for (&row, influence) in rows.iter().zip(scored.influences(folds.objective())) {
            merits[folds.units().of_rows[row as usize] as usize] +=
                (folds.metric.merit(score + rows.len() as f64 * influence) / repeats) as f32;
        }
    }
    units.merits.push(merits);
}

/// Each variant's mean score on the first folds, which all have that were not cut short by a failure. On a fixed test
/// set these are validation scores.
pub fn early_scores(folds: &Folds, variants: &[VariantResult]) -> Vec<Option<f64>> {
    let sound = variants.iter().filter(|variant| variant.state != VariantState::Incomplete);
    let shared = sound.map(|variant| variant.folds.len()).min().unwrap_or(1);
    let score = |variant: &VariantResult| {
        let early = variant.folds.get(..shared)?;
        let validation = || early.iter().map(|fold| fold.validation).collect::<Option<Vec<f64>>>();
        Some(mean(&if folds.layout.fixed_test { validation()? } else { scores(early, folds.metric) }))
    };
    variants.iter().map(score).collect()
}

pub fn summarise(
    folds: &Folds,
    searcher: &Searcher,
    variants: &[VariantResult],
    best: usize,
    units: Option<Units>,
    reach: Reach,
) -> Sweep {
    let (metric, own) = (folds.metric, variants[best].metrics[&folds.metric]);
    let corrected = units
        .and_then(|units| corrected(&units, &mut generator(folds.protocol().seed, "bootstrap", &[])))
        .map_or(own, |found| {
            // Being picked never lowers a score, so whatever lies above the winner's own is the luck of the unseen folds.
            let mean = found.mean.min(metric.merit(own.mean));
            let [mean, a, b] = [mean, found.low.min(mean), found.high].map(|merit| metric.clamp(metric.merit(merit)));
            // A bootstrap sees only the mistakes that were made, and with none it would leave no doubt.
            let (low, high) = (a.min(b).min(mean - reach.down), a.max(b).max(mean + reach.up));
            Estimate { mean, low: metric.clamp(low), high: metric.clamp(high) }
        });
    let early = early_scores(folds, variants);
    let share = |(axis, Dimension { key, domain }): (usize, &Dimension)| {
        let bins = if let Domain::List(values) = domain { values.len() as f64 } else { BINS };
        let binned = searcher.variants.iter().zip(&early).filter_map(|(variant, score)| {
            Some(((domain.place(&variant.point[axis]) * bins).min(bins - 1.0) as usize, (*score)?))
        });
        let (bins, scores): (Vec<_>, Vec<_>) = binned.unzip();
        (key.clone(), share_between(&bins, &scores))
    };
    let mut importance: Vec<(String, f64)> = searcher.model.sweep.iter().enumerate().map(share).collect();
    importance.sort_by(|a, b| b.1.total_cmp(&a.1));
    Sweep {
        dataset: folds.name.to_owned(),
        model: searcher.model.name.clone(),
        best: variants[best].variant.clone(),
        naive: own.mean,
        corrected,
        variants: variants.len(),
        dropped: variants.iter().filter(|variant| variant.state == VariantState::Dropped).count(),
        importance,
        toml: block(searcher, best),
    }
}

fn block(searcher: &Searcher, variant: usize) -> String {
    let variant = &searcher.variants[variant];
    let mut table = searcher.model.table_at(&variant.point);
    table.retain(|key, _| Key::named(key).is_some_and(|key| variant.settings.has(key.scope)));
    toml::to_string(&serde_json::json!({"models": {&searcher.model.name: table}})).unwrap_or_default()
}

//! Whether more labels would help: the scores of variants that differ only in `train_share`.

use indexmap::IndexMap;
use tenfold_common::hash::Hash;
use tenfold_common::models::TRAIN_SHARE;
use tenfold_common::record::{VariantRecord, VariantState};

use crate::folds::Folds;
use crate::model::FoldScores;
use crate::results::{CurvePoint, Estimate, RowsCurve};
use crate::stats::mean;
use crate::{Error, compare};

/// A sweep over `train_share` and other settings could give hundreds.
const MAX_CURVES: usize = 6;

pub fn curves(folds: &Folds) -> Result<Vec<RowsCurve>, Error> {
    let models = folds
        .record
        .models
        .iter()
        .filter(|model| model.dataset == folds.index);
    let variants = models
        .flat_map(|model| &model.variants)
        .filter(|variant| variant.state == VariantState::Complete);
    let mut alike: IndexMap<Hash, Vec<(f64, &VariantRecord)>> = IndexMap::new();
    for variant in variants {
        let mut settings = variant.settings.clone();
        let share = settings
            .shift_remove(TRAIN_SHARE)
            .and_then(|share| share.as_f64());
        alike
            .entry(Hash::of_json(&(settings, variant.cells.len())))
            .or_default()
            .push((share.unwrap_or(1.0), variant));
    }
    for points in alike.values_mut() {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points.dedup_by_key(|(share, _)| *share);
    }
    let drawn = alike
        .values()
        .filter(|points| points.len() > 1)
        .take(MAX_CURVES);
    drawn.map(|points| curve(folds, points)).collect()
}

/// `variants` are two or more, in the order of their shares.
fn curve(folds: &Folds, variants: &[(f64, &VariantRecord)]) -> Result<RowsCurve, Error> {
    let all_rows = mean(&Vec::from_iter(
        folds.tests.iter().map(|test| test.learned_rows as f64),
    ));
    let mut points = Vec::new();
    let mut scores = Vec::new();
    for &(train_share, variant) in variants {
        let scoring = folds.scoring(&folds.answers(variant)?);
        points.push(CurvePoint {
            train_share,
            rows: (train_share * all_rows).round() as usize,
            score: scoring.estimates[&folds.metric],
        });
        scores.push(FoldScores {
            scores: scoring.scores(folds.metric),
            evidence: scoring.evidence,
        });
    }
    let last = variants.len() - 1;
    let last_gain = compare::gap(folds, &scores[last], &scores[last - 1]).estimate();
    let advice = advice(folds, last_gain);
    let conclusion = format!(
        "From {} to {} training rows, {}'s {} changes by {}. {advice}",
        points[last - 1].rows,
        points[last].rows,
        variants[last].1.name,
        folds.metric,
        last_gain.show(folds.metric)
    );
    Ok(RowsCurve {
        dataset: folds.name.to_owned(),
        variant: variants[last].1.name.clone(),
        points,
        last_gain,
        conclusion,
    })
}

fn advice(folds: &Folds, gain: Estimate) -> &'static str {
    let ends = [gain.low, gain.high].map(|end| folds.metric.merit(end));
    if ends.iter().all(|&end| end > 0.0) {
        "It was still gaining, so more labels would probably help."
    } else if ends.iter().all(|&end| end < folds.rope()) {
        "It has levelled off, so more labels like these would help it little."
    } else {
        "That is too uncertain to say whether more labels would help."
    }
}

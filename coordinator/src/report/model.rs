//! One model on one dataset: the scores of its variants, and its standing against other models.

use std::collections::BTreeMap;

use tenfold_common::metrics::{Metric, Tally, predicted};
use tenfold_common::results::{ClassResult, Estimate, FoldResult, Standing, Sweep, VariantResult, VariantState};
use tenfold_common::settings::Kind;

use super::folds::{Answer, Folds};
use super::sweep;
use crate::error::Error;
use crate::plan::Entry;
use crate::stats::mean;
use crate::stats::paired::Uncertain;

pub struct ModelReport<'a> {
    pub entry: &'a Entry,
    pub variants: Vec<VariantResult>,
    /// The best complete variant.
    pub best: Option<usize>,
    pub standing: Option<Standing>,
    /// On a fixed test set, each unit's influence on the best variant's score.
    pub influences: Vec<f64>,
    pub sweep: Option<Sweep>,
}

pub fn scores(folds: &[FoldResult], metric: Metric) -> Vec<f64> {
    folds.iter().map(|fold| fold.metrics[&metric]).collect()
}

/// `answers` are needed only on a fixed test set.
fn estimates(folds: &Folds, results: &[FoldResult], answers: &[Answer]) -> BTreeMap<Metric, Estimate> {
    let estimate = |metric: Metric| {
        let scores = scores(results, metric);
        let uncertain = if folds.layout.fixed_test {
            Uncertain::over_rows_and_seeds(mean(&scores), &folds.influences(answers, metric), &[&scores])
        } else {
            Uncertain::over_folds(&scores, folds.per_repeat())
        };
        let Estimate { mean, low, high } = uncertain.estimate();
        (metric, Estimate { mean, low: metric.clamp(low), high: metric.clamp(high) })
    };
    folds.metrics().filter(|_| !results.is_empty()).map(estimate).collect()
}

fn variant_result(folds: &Folds, entry: &Entry, variant: usize, answers: &[Answer]) -> VariantResult {
    let fold_result = |answer: &Answer| FoldResult {
        repeat: folds.layout.folds[answer.fold].repeat,
        fold: folds.layout.folds[answer.fold].fold,
        metrics: folds.scores(&folds.scored(answer)),
        validation: answer.outcome.validation.map(|scores| scores.score),
        best_epoch: answer.outcome.best_epoch,
        train_tokens: answer.outcome.train_tokens,
        train_seconds: answer.outcome.train_seconds,
        device: answer.outcome.device,
        hardware: answer.outcome.hardware.clone(),
        curve: Vec::new(),
    };
    let (searcher, results) = (&entry.searcher, answers.iter().map(fold_result).collect::<Vec<_>>());
    let mut settings = searcher.variants[variant].settings.in_force();
    let written = searcher.model.table_at(&searcher.variants[variant].point);
    // People know their vectors by the path that they wrote.
    if let Some((hash, path)) = settings.get_mut("vectors").zip(written.get("vectors")) {
        let hash = std::mem::replace(hash, path.clone());
        settings.insert("vectors_hash".into(), hash);
    }
    VariantResult {
        dataset: folds.name.to_owned(),
        model: searcher.model.name.clone(),
        variant: searcher.name(variant),
        settings,
        state: searcher.variants[variant].state(),
        metrics: estimates(folds, &results, answers),
        classes: Vec::new(),
        folds: results,
    }
}

fn class_results(folds: &Folds, answers: &[Answer]) -> Vec<ClassResult> {
    let (classes, repeats) = (&folds.dataset.classes, answers.len() / folds.per_repeat());
    let mut tally = Tally::new(classes.len());
    for answer in answers {
        let rows = folds.tests[answer.fold].labels.iter().zip(answer.predictions.probabilities.chunks(classes.len()));
        rows.for_each(|(&label, row)| tally.add(label as usize, predicted(row), 1.0));
    }
    let result = |(at, class): (usize, &String)| {
        let rows = tally.rows(at) as usize / repeats.max(1);
        ClassResult {
            class: class.clone(),
            rows,
            precision: tally.precision(at),
            recall: tally.recall(at),
            f1: tally.f1(at),
        }
    };
    classes.iter().enumerate().map(result).collect()
}

/// The first of the best.
fn best_by(candidates: &[usize], merit: impl Fn(usize) -> f64) -> Option<usize> {
    candidates
        .iter()
        .map(|&at| (at, merit(at)))
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
        .map(|(at, _)| at)
}

impl<'a> ModelReport<'a> {
    pub fn new(folds: &Folds, entry: &'a Entry) -> Result<Self, Error> {
        let (searcher, metric) = (&entry.searcher, folds.metric);
        let (mut variants, mut units) = (Vec::new(), sweep::units(folds, searcher));
        for variant in 0..searcher.variants.len() {
            let answers = folds.answers(entry, variant)?;
            variants.push(variant_result(folds, entry, variant, &answers));
            if let Some(units) = units.as_mut().filter(|_| variants[variant].state == VariantState::Complete) {
                sweep::add_variant(units, folds, &answers);
            }
        }
        let complete: Vec<usize> =
            (0..variants.len()).filter(|&at| variants[at].state == VariantState::Complete).collect();
        let by_test = || best_by(&complete, |at| metric.merit(variants[at].metrics[&metric].mean));
        let best = if folds.layout.fixed_test { searcher.leader().map(|(variant, _)| variant) } else { by_test() };
        let mut report = Self { entry, variants, best, standing: None, influences: Vec::new(), sweep: None };
        let Some(best) = best else { return Ok(report) };
        let answers = folds.answers(entry, best)?;
        report.standing = Some(report.stand(folds, best, &complete, &answers));
        report.influences = if folds.layout.fixed_test { folds.influences(&answers, metric) } else { Vec::new() };
        report.sweep = searcher.is_swept().then(|| sweep::summarise(folds, searcher, &report.variants, best, units));
        report.variants[best].classes = class_results(folds, &answers);
        report.variants[best]
            .folds
            .iter_mut()
            .zip(answers)
            .for_each(|(fold, answer)| fold.curve = answer.outcome.curve);
        Ok(report)
    }

    /// Each fold is answered by the variant that is best on the other folds of its repeat, so none picks for itself.
    fn stand(&self, folds: &Folds, best: usize, complete: &[usize], answers: &[Answer]) -> Standing {
        let (metric, per_repeat) = (folds.metric, folds.per_repeat());
        let pick = |fold: usize| {
            let others = (fold - fold % per_repeat..).take(per_repeat).filter(|&other| other != fold);
            let merit = |at: usize| {
                metric.merit(others.clone().map(|other| self.variants[at].folds[other].metrics[&metric]).sum())
            };
            let variant = if folds.layout.fixed_test { best } else { best_by(complete, merit).unwrap_or(best) };
            self.variants[variant].folds[fold].clone()
        };
        let picked: Vec<FoldResult> = (0..answers.len()).map(pick).collect();
        Standing {
            model: self.name().to_owned(),
            variant: self.variants[best].variant.clone(),
            metrics: estimates(folds, &picked, answers),
            scores: scores(&picked, metric),
            train_seconds: mean(&picked.iter().map(|fold| fold.train_seconds).collect::<Vec<_>>()),
        }
    }

    pub fn name(&self) -> &str {
        &self.entry.searcher.model.name
    }

    /// On a fixed test set, one seed of a random model says nothing of how its seeds differ.
    pub fn lacks_seeds(&self, folds: &Folds) -> bool {
        let is_random = |best: usize| self.entry.searcher.variants[best].settings.kind != Kind::Nbsvm;
        folds.layout.fixed_test && self.best.is_some_and(|best| is_random(best) && self.variants[best].folds.len() < 2)
    }
}

//! One model on one dataset: the scores of its variants, and its standing against other models.

use tenfold_common::metrics::{Metric, Tally, predicted};
use tenfold_common::results::{ClassResult, FoldResult, Standing, Sweep, VariantResult, VariantState};
use tenfold_common::settings::Kind;

use super::folds::{Answer, Folds};
use super::sweep;
use crate::error::Error;
use crate::plan::Entry;
use crate::stats::mean;
use crate::stats::rows::RowEvidence;

pub struct ModelReport<'a> {
    pub entry: &'a Entry,
    pub variants: Vec<VariantResult>,
    /// The best complete variant.
    pub best: Option<usize>,
    pub standing: Option<Standing>,
    /// On the standing's score.
    pub evidence: RowEvidence,
    pub sweep: Option<Sweep>,
}

pub fn scores(folds: &[FoldResult], metric: Metric) -> Vec<f64> {
    folds.iter().map(|fold| fold.metrics[&metric]).collect()
}

fn variant_result(folds: &Folds, entry: &Entry, variant: usize, answers: &[Answer]) -> VariantResult {
    let scoring = folds.scoring(answers);
    let fold_result = |(answer, metrics): (&Answer, _)| FoldResult {
        repeat: folds.layout.folds[answer.fold].repeat,
        fold: folds.layout.folds[answer.fold].fold,
        metrics,
        validation: answer.outcome.validation.map(|scores| scores.score),
        best_epoch: answer.outcome.best_epoch,
        train_tokens: answer.outcome.train_tokens,
        train_seconds: answer.outcome.train_seconds,
        device: answer.outcome.device,
        hardware: answer.outcome.hardware.clone(),
        curve: Vec::new(),
    };
    let (searcher, results) = (&entry.searcher, answers.iter().zip(scoring.folds).map(fold_result).collect::<Vec<_>>());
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
        metrics: scoring.estimates,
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
        let best = if folds.layout.fixed_test || folds.has_own_objective() {
            searcher.leader().map(|(variant, _)| variant)
        } else {
            by_test()
        };
        let mut report = Self { entry, variants, best, standing: None, evidence: RowEvidence::default(), sweep: None };
        let Some(best) = best else { return Ok(report) };
        let answers = folds.answers(entry, best)?;
        report.stand(folds, best, &complete)?;
        report.sweep = searcher
            .is_swept()
            .then(|| sweep::summarise(folds, searcher, &report.variants, best, units, report.evidence.reach));
        report.variants[best].classes = class_results(folds, &answers);
        report.variants[best]
            .folds
            .iter_mut()
            .zip(answers)
            .for_each(|(fold, answer)| fold.curve = answer.outcome.curve);
        Ok(report)
    }

    /// Each fold is answered by the variant that is best on the other folds of its repeat, so none picks for itself.
    fn stand(&mut self, folds: &Folds, best: usize, complete: &[usize]) -> Result<(), Error> {
        let (metric, per_repeat) = (folds.metric, folds.per_repeat());
        let pick = |fold: usize| {
            let others = (fold - fold % per_repeat..).take(per_repeat).filter(|&other| other != fold);
            let merit = |at: usize| {
                metric.merit(others.clone().map(|other| self.variants[at].folds[other].metrics[&metric]).sum())
            };
            let variant = if folds.layout.fixed_test { best } else { best_by(complete, merit).unwrap_or(best) };
            folds.answer(self.entry, variant, fold).transpose()
        };
        let picked = (0..self.variants[best].folds.len()).filter_map(pick).collect::<Result<Vec<Answer>, _>>()?;
        let scoring = folds.scoring(&picked);
        self.standing = Some(Standing {
            model: self.name().to_owned(),
            variant: self.variants[best].variant.clone(),
            scores: scoring.scores(metric),
            metrics: scoring.estimates,
            train_seconds: mean(&picked.iter().map(|answer| answer.outcome.train_seconds).collect::<Vec<_>>()),
        });
        self.evidence = scoring.evidence;
        Ok(())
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

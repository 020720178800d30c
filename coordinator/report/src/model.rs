//! One model on one dataset: the scores of its variants, and the score that it is ranked by.

use tenfold_common::metrics::{Metric, Objective, Tally};
use tenfold_common::models::pretrained::RESOLVED;
use tenfold_common::models::{Table, median};
use tenfold_common::record::{ModelRecord, VariantRecord};
use tenfold_common::selection::Contenders;
use tenfold_common::study::Model;
use tenfold_common::target::TargetKind;
use tenfold_common::task::Footprint;

use crate::folds::{Answer, Folds};
use crate::results::{ClassResult, Estimate, FoldResult, Standing, Sweep, VariantResult};
use crate::scoring::Pool;
use crate::stats::mean;
use crate::stats::rows::RowEvidence;
use crate::{Error, sweep, threshold};

pub struct ModelReport<'a> {
    pub model: &'a Model,
    pub record: &'a ModelRecord,
    pub variants: Vec<VariantResult>,
    /// `None` until a variant is complete.
    pub score: Option<ModelScore>,
    pub sweep: Option<Sweep>,
}

pub struct ModelScore {
    pub standing: Standing,
    /// On the folds that the standing comes from.
    pub own: FoldScores,
    /// This model's scores on the folds that no search on this dataset looked at. `None` if no
    /// model was searched, or the test set is fixed.
    pub unsearched: Option<FoldScores>,
    pub was_searched: bool,
    /// On a fixed test set, one seed of a random model says nothing of how its seeds differ.
    pub lacks_seeds: bool,
}

/// By the metric that ranks.
pub struct FoldScores {
    pub scores: Vec<f64>,
    pub evidence: RowEvidence,
}

impl<'a> ModelReport<'a> {
    pub fn new(folds: &Folds<'a>, record: &'a ModelRecord) -> Result<Self, Error> {
        let model = folds.record.model(record);
        let mut report = Self {
            model,
            record,
            variants: Vec::new(),
            score: None,
            sweep: None,
        };
        let mut winning_answers = Vec::new();
        for (number, variant) in record.variants.iter().enumerate() {
            let answers = folds.answers(variant)?;
            report
                .variants
                .push(variant_result(folds, model, variant, &answers));
            if record.search.winner == Some(number) {
                winning_answers = answers;
            }
        }
        let Some(winner) = record.search.winner else {
            return Ok(report);
        };
        let result = &mut report.variants[winner];
        result.classes = class_results(folds, &winning_answers);
        for (fold, answer) in result.folds.iter_mut().zip(winning_answers) {
            fold.curve = answer.outcome.curve;
            fold.thresholds = answer.predictions.decision.thresholds().to_vec();
        }
        let score = report.honest_score(folds, winner)?;
        report.sweep = report
            .is_swept()
            .then(|| sweep::summarise(folds, &report, winner, &score));
        report.score = Some(score);
        Ok(report)
    }

    /// Each fold is answered by the variant that is best on the other folds, so that none is picked
    /// by its own score.
    fn honest_score(&self, folds: &Folds, winner: usize) -> Result<ModelScore, Error> {
        let contenders = folds.record.contenders(self.record);
        let answers = self.picked_answers(folds, &contenders)?;
        let mut scoring = folds.scoring(&answers);
        for (metric, estimate) in &mut scoring.estimates {
            // As in `Contenders::honest_merit`, anything above the winner's own score is luck.
            let own = self.variants[winner].metrics[metric];
            if metric.merit(estimate.mean) > metric.merit(own.mean) {
                *estimate = Estimate {
                    mean: own.mean,
                    low: estimate.low.min(own.low),
                    high: estimate.high.max(own.high),
                };
            }
        }
        let scores = scoring.scores(folds.metric);
        let searches = folds
            .record
            .models_on(folds.index)
            .map(|model| model.search.searched_folds);
        let mut unsearched = None;
        if let Some(searched) = searches
            .max()
            .filter(|&searched| searched > 0 && !folds.layout.fixed_test)
        {
            // These folds are among the honest ones, so their answers have been read already.
            let start = answers.partition_point(|answer| answer.fold < searched);
            let end = answers.partition_point(|answer| answer.fold < folds.per_repeat());
            let scoring = folds.scoring(&answers[start..end]);
            unsearched = Some(FoldScores {
                scores: scoring.scores(folds.metric),
                evidence: scoring.evidence,
            });
        }
        let standing = Standing {
            model: self.name().to_owned(),
            variant: self.variants[winner].variant.clone(),
            metrics: scoring.estimates,
            scores: scores.clone(),
            footprint: footprint(&answers),
            train_seconds: mean(
                &answers
                    .iter()
                    .map(|answer| answer.outcome.train_seconds)
                    .collect::<Vec<_>>(),
            ),
        };
        Ok(ModelScore {
            standing,
            own: FoldScores {
                scores,
                evidence: scoring.evidence,
            },
            unsearched,
            was_searched: contenders.searched_folds > 0,
            lacks_seeds: folds.layout.fixed_test
                && self.record.variants[winner].is_random
                && answers.len() < 2,
        })
    }

    fn picked_answers(&self, folds: &Folds, contenders: &Contenders) -> Result<Vec<Answer>, Error> {
        let mut answers = Vec::new();
        for fold in contenders.honest_folds() {
            if let Some((variant, _)) = contenders.pick_for(fold) {
                answers.extend(folds.answer(&self.record.variants[variant], fold)?);
            }
        }
        Ok(answers)
    }

    pub fn name(&self) -> &str {
        &self.model.name
    }

    pub fn is_swept(&self) -> bool {
        !self.model.sweep.is_empty()
    }

    /// Its score, unless its search has yet to finish.
    pub fn ranked(&self) -> Option<&ModelScore> {
        self.score
            .as_ref()
            .filter(|_| self.record.search.is_finished)
    }
}

fn footprint(answers: &[Answer]) -> Footprint {
    let folds = || answers.iter().map(|answer| answer.outcome.footprint);
    let bytes = median(folds().filter_map(|fold| Some(fold.model_bytes? as f64)));
    Footprint {
        model_bytes: bytes.map(|bytes| bytes as u64),
        predict_seconds: median(folds().filter_map(|fold| fold.predict_seconds)),
    }
}

/// A variant's settings, with its word vectors and encoder under the names that the user knows them by.
pub fn shown_settings(model: &Model, variant: &VariantRecord) -> Table {
    let mut settings = variant.settings.clone();
    let written = model.table_at(&variant.point);
    if let Some(resolved) = settings.shift_remove(RESOLVED) {
        settings.insert(
            "pretrained_hash".into(),
            resolved["files"]["weights"].clone(),
        );
    }
    if let Some((hash, path)) = settings
        .get_mut("vectors")
        .filter(|hash| !hash.is_null())
        .zip(written.get("vectors"))
    {
        let hash = std::mem::replace(hash, path.clone());
        settings.insert("vectors_hash".into(), hash);
    }
    settings
}

fn variant_result(
    folds: &Folds,
    model: &Model,
    variant: &VariantRecord,
    answers: &[Answer],
) -> VariantResult {
    let scoring = folds.scoring(answers);
    let mut results = Vec::new();
    for (answer, metrics) in answers.iter().zip(scoring.folds) {
        results.push(FoldResult {
            repeat: folds.layout.folds[answer.fold].repeat,
            fold: folds.layout.folds[answer.fold].fold,
            metrics,
            validation: answer.outcome.validation.map(|scores| scores.score),
            best_epoch: answer.outcome.best_epoch,
            train_tokens: answer.outcome.train_tokens,
            train_seconds: answer.outcome.train_seconds,
            chosen_c: answer.outcome.chosen_c,
            chosen_temperature: answer.outcome.chosen_temperature,
            device: answer.outcome.device,
            hardware: answer.outcome.hardware.clone(),
            curve: Vec::new(),
            thresholds: Vec::new(),
        });
    }
    let mut settings = shown_settings(model, variant);
    settings.retain(|_, value| !value.is_null());
    VariantResult {
        dataset: folds.name.to_owned(),
        model: model.name.clone(),
        variant: variant.name.clone(),
        settings,
        state: variant.state.into(),
        metrics: scoring.estimates,
        classes: Vec::new(),
        folds: results,
    }
}

fn class_results(folds: &Folds, answers: &[Answer]) -> Vec<ClassResult> {
    let classes = folds.class_names();
    let repeats = (answers.len() / folds.per_repeat()).max(1);
    let mut tally = Tally::new(classes.len());
    let mut predicted = vec![0; classes.len()];
    let mut room = Vec::new();
    for answer in answers {
        for (_, target, outputs) in folds.rows_of(answer) {
            let named = answer.predictions.decision.answer(outputs, &mut room);
            for &label in target.members() {
                tally.add_label(label as usize, true, named.has(label as usize), 1.0);
            }
            for &label in named.members() {
                predicted[label as usize] += 1;
            }
            for &label in named
                .members()
                .iter()
                .filter(|&&label| !target.has(label as usize))
            {
                tally.add_label(label as usize, false, true, 1.0);
            }
        }
    }
    let thresholds = threshold::medians(answers);
    let precisions = average_precisions(folds, folds.first_repeat(answers));
    let result = |(class, name): (usize, &String)| ClassResult {
        class: name.clone(),
        rows: tally.rows(class) as usize / repeats,
        predicted: predicted[class] / repeats,
        correct: (tally.recall(class) * tally.rows(class)).round() as usize / repeats,
        precision: tally.precision(class),
        recall: tally.recall(class),
        f1: tally.f1(class),
        average_precision: precisions.get(class).copied(),
        threshold: thresholds.get(class).copied(),
    };
    classes.iter().enumerate().map(result).collect()
}

/// Of each label over these folds together, if a row may have several.
fn average_precisions(folds: &Folds, answers: &[Answer]) -> Vec<f64> {
    if folds.target() != TargetKind::Labels || answers.is_empty() {
        return Vec::new();
    }
    let pool = Pool::new(folds, &Vec::from_iter(answers.iter().map(Answer::borrowed)));
    let scored = pool.scored();
    let of_label = |label| scored.score(Objective::new(Metric::AveragePrecision, Some(label)));
    (0..folds.width() as u32).map(of_label).collect()
}

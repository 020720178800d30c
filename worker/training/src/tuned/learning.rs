//! Fine-tuning one fold: a fixed number of epochs, with a learning rate that rises and then falls to
//! zero (Mosbach et al. 2021). The last weights are kept.

use std::time::Instant;

use burn::tensor::Device;
use rand::seq::SliceRandom;
use tenfold_common::folds::Role;
use tenfold_common::models::Family;
use tenfold_common::models::encoder::Encoder as Settings;
use tenfold_common::models::network::Precision;
use tenfold_common::seed::generator;
use tenfold_common::target::Values;
use tenfold_common::task::{DeviceKind, Outcome};
use tenfold_encoder::names::Names;
use tenfold_encoder::tensors::Tensors;
use tenfold_encoder::{Encoder, EncoderError, read_config};

use super::parts::{OUTPUT, OUTPUT_BIAS};
use super::{Batch, Model, Optimiser, Texts, WORDS, Words};
use crate::arrays::{self, BadArrays};
use crate::calibration::{Calibration, Fitting};
use crate::features::Features;
use crate::history::History;
use crate::job::{Job, Observer, TrainError, Trained};
use crate::link::{Lesson, Link};
use crate::ops::{Learner, Weights, matrix, values};
use crate::threads::Team;

/// Steps between looks at the loss, which end a run that has diverged. A look waits for the device.
const STEPS_BETWEEN_CHECKS: usize = 32;
/// Rows that are predicted between signs of life.
const PREDICTED_ROWS: usize = 256;

struct Learning<'a, L: Learner> {
    job: &'a Job<'a>,
    model: &'a Model,
    texts: Texts<'a>,
    /// As of the last prediction, if the embeddings learn.
    words: Option<Words>,
    lesson: Lesson,
    optimiser: Optimiser<'a, L>,
    history: History,
    team: Team,
    observer: &'a mut dyn Observer,
}

pub fn train<L: Learner>(
    settings: &Settings,
    job: &Job,
    device: &Device<L::Backend>,
    kind: DeviceKind,
    observer: &mut dyn Observer,
) -> Result<Trained, TrainError> {
    let encoding =
        (settings.encoding()).ok_or(TrainError::Misfit("its encoder was not resolved"))?;
    let files = encoding.files.map(|&blob| job.path_of(blob));
    let lesson = job.lesson(settings.class_weights, &job.split.rows(Role::Training));
    let mut model = Model::new(read_config(&files.config)?, settings, job.width())?.on::<L>(device);
    model.link = lesson.link;
    let pretrained = Tensors::open(&files.weights).map_err(EncoderError::from)?;
    let pretrained = Names::of(model.config.architecture).bare(pretrained);
    let weights = model.initial(&pretrained, job.task.seed, device);
    let mut weights = weights.map_err(EncoderError::from)?;
    drop(pretrained);
    if let Some(biases) = lesson.first_biases() {
        weights.insert(OUTPUT_BIAS.into(), matrix(biases, [1, job.width()], device));
    }

    let features;
    let mut ids = Vec::new();
    let mut words = None;
    let texts = if settings.tune.is_all() {
        let encoder = Encoder::open(&files, &encoding.usage)?;
        for row in &job.data.dataset.rows {
            ids.extend(encoder.ids_of(&[&row.text])?);
            observer.advanced();
        }
        let training = job.split.rows(Role::Training).into_iter();
        let seen = training.flat_map(|row| &ids[row as usize].ids).copied();
        let words = words.insert(Words::new(encoder.word_embeddings(), seen));
        let shape = [words.ids.len(), model.config.width];
        weights.insert(WORDS.into(), matrix(words.learned.to_f32(), shape, device));
        Texts::Tokens(&ids)
    } else {
        features = Features::open(job)?;
        Texts::States(&features)
    };

    let mut learning = Learning::<L> {
        job,
        model: &model,
        texts,
        words,
        lesson,
        optimiser: Optimiser::new(&model, weights),
        history: History::new(kind),
        team: Team::default(),
        observer,
    };
    if let Some(snapshot) = job.snapshot {
        learning.resume(snapshot)?;
    }
    let mut held_out = Vec::new();
    while learning.history.curve.len() < settings.epochs as usize {
        held_out = learning.epoch(device)?;
    }
    learning.finish(held_out)
}

/// The share of the learning rate at a step, counted from 0. It is never zero.
fn schedule(step: u64, steps: u64, warmup: f64) -> f64 {
    let rising = (warmup * steps as f64).floor();
    let step = step as f64;
    ((step + 1.0) / (rising + 1.0)).min((steps as f64 - step) / (steps as f64 - rising))
}

/// Fine-tuning leaves a model far too sure of itself, on small data above all. Dividing its logits by
/// one number mends that, and changes no label (Guo et al. 2017).
fn choose_temperature(logits: &[f32], truth: &Values, lesson: &Lesson) -> f64 {
    let fitting = Fitting {
        scale_prior: 0.0,
        bias_prior: 1e6,
        tolerance: 1e-5,
    };
    let start = Calibration::scaled(1.0, lesson);
    let (found, _) = start.refine(logits, truth, &lesson.class_weights, fitting);
    f64::from(found.scale).recip().clamp(0.25, 10.0)
}

impl<L: Learner> Learning<'_, L> {
    fn resume(&mut self, snapshot: &Tensors) -> Result<(), BadArrays> {
        self.history.resume(snapshot)?;
        Ok(self.optimiser.adam.restore(snapshot, self.history.steps)?)
    }

    /// Returns the probabilities of the validation rows.
    fn epoch(&mut self, device: &Device<L::Backend>) -> Result<Vec<f32>, TrainError> {
        let settings = &self.model.settings;
        let seed = self.job.task.seed;
        let epoch = self.history.curve.len() as u64;
        self.observer.began_epoch(epoch as u32 + 1);
        let mut order = self.job.split.rows(Role::Training);
        order.shuffle(&mut generator(seed, "order", &[epoch]));
        let batches = order.chunks(settings.batch);
        let steps = batches.len() as u64 * u64::from(settings.epochs);
        let mut total = matrix(vec![self.history.epoch_loss], [1, 1], device);
        for (step, rows) in batches.enumerate().skip(self.history.epoch_steps) {
            if self.history.steps > 0 && self.observer.wants_snapshot() {
                self.history.epoch_loss = values(total.clone())[0];
                let tensors = self.optimiser.adam.save();
                self.observer
                    .snapshot(arrays::with_header(&self.history, tensors));
            }
            let started = Instant::now();
            let known_ids = self.words.as_ref().map_or(&[][..], |words| &words.ids);
            let batch = Batch::new(
                self.model,
                self.texts,
                rows,
                self.lesson.targets(&self.job.targets(rows)),
                known_ids,
            );
            let noise = generator(seed, "dropout", &[epoch, step as u64]);
            let share = schedule(self.history.steps, steps, settings.warmup);
            let optimiser = &mut self.optimiser;
            let step = || {
                let (loss, gradients) = optimiser.gradients(&batch, noise);
                optimiser.apply(&batch, gradients, share);
                L::add_scaled(total, rows.len() as f32, loss)
            };
            total = self.team.run(self.observer.threads(), || L::submit(step));
            self.history.add_step(batch.tokens(), started);
            if self
                .history
                .epoch_steps
                .is_multiple_of(STEPS_BETWEEN_CHECKS)
            {
                self.history.mean_loss(total.clone(), order.len())?;
            }
            self.observer.advanced();
        }
        let train_loss = self
            .history
            .mean_loss(total, order.len() * self.lesson.terms_of_loss())?;
        let rows = self.job.split.rows(Role::Validation);
        let weights = self.optimiser.adam.weights();
        let probabilities = self.predict(&weights, &rows, settings.precision);
        let (validation, _) = self.job.validate(&probabilities)?;
        self.history.end_epoch(train_loss, validation);
        Ok(probabilities)
    }

    fn predict(
        &mut self,
        weights: &Weights<L::Backend>,
        rows: &[u32],
        precision: Precision,
    ) -> Vec<f32> {
        if let Some(words) = &mut self.words {
            words.learned = arrays::store(&weights[WORDS]);
        }
        let Self {
            model,
            texts,
            words,
            ..
        } = self;
        let mut probabilities = Vec::new();
        for rows in rows.chunks(PREDICTED_ROWS) {
            let predict = || model.predict::<L>(weights, words.as_ref(), *texts, rows, precision);
            probabilities.extend(self.team.run(self.observer.threads(), predict));
            self.observer.advanced();
        }
        probabilities
    }

    /// Test rows are predicted in single precision, as an exported model predicts on any machine.
    fn finish(mut self, mut held_out: Vec<f32>) -> Result<Trained, TrainError> {
        let mut chosen_temperature = None;
        let mut scale = 1.0;
        if self.lesson.link == Link::Softmax {
            let truth = self.job.targets(&self.job.split.rows(Role::Validation));
            let logits: Vec<f32> = held_out.iter().map(|share| share.max(1e-30).ln()).collect();
            let given = self.model.settings.temperature;
            chosen_temperature = (given.is_none() && !truth.is_empty())
                .then(|| choose_temperature(&logits, &truth, &self.lesson));
            scale = given.or(chosen_temperature).unwrap_or(1.0).recip() as f32;
            held_out = Calibration::scaled(scale, &self.lesson).probabilities(logits);
        }
        let (validation, decision) = self.job.validate(&held_out)?;
        // In the last layer, the temperature goes wherever the weights do.
        let mut weights = self.optimiser.adam.weights();
        for (_, weight) in weights
            .iter_mut()
            .filter(|(name, _)| name.starts_with(OUTPUT))
        {
            *weight = weight.clone() * scale;
        }
        let rows = self.job.split.rows(Role::Test);
        let job = self.job;
        let tested = job.test(|| self.predict(&weights, &rows, Precision::F32), decision)?;
        drop(self.optimiser);
        let mut tensors = self.model.save(weights);
        self.lesson.link.save(&mut tensors);
        if let Some(words) = self.words {
            words.save(&mut tensors);
        }
        let last_epoch = self.history.curve.len();
        Ok(Trained {
            outcome: Outcome {
                validation,
                chosen_temperature,
                ..self.history.outcome(last_epoch, &tested)
            },
            predictions: tested.predictions,
            checkpoint: self.job.checkpoint(&[], tensors),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::schedule;

    #[test]
    fn the_rate_rises_over_the_warm_up_and_then_falls_in_a_line() {
        let shares =
            |steps, warmup| Vec::from_iter((0..steps).map(|step| schedule(step, steps, warmup)));
        assert_eq!(shares(5, 0.2), [0.5, 1.0, 0.75, 0.5, 0.25]);
        assert_eq!(shares(2, 0.0), [1.0, 0.5]);
        assert_eq!(shares(3, 1.0), [0.25, 0.5, 0.75]);
        assert_eq!(shares(1, 0.1), [1.0]);
    }
}

//! NBSVM (Wang and Manning 2012): a linear SVM over which unigrams and bigrams a text holds, each
//! scaled by its naive Bayes log-count ratio.

mod features;
mod ngrams;
mod svm;

use std::time::Instant;

use tenfold_common::folds::Role;
use tenfold_common::models::nbsvm::Nbsvm;
use tenfold_common::seed::generator;
use tenfold_common::task::{DeviceKind, Outcome};
use tenfold_encoder::tensors::{Tensor, Tensors};

use self::features::{Features, Learned};
use self::ngrams::Ngrams;
use crate::arrays::BadArrays;
use crate::calibration::{Calibration, Fitting};
use crate::checkpoint::Checkpoint;
use crate::corpus::{Corpus, Vocabulary};
use crate::data::TrainingData;
use crate::device::Device;
use crate::family::{Input, Labelled, Predictor, Pretrained, Trainable};
use crate::job::{Job, Observer, TrainError, Trained};
use crate::link::Link;

impl Trainable for Nbsvm {
    fn train(
        &self,
        job: &Job,
        _: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError> {
        train(self, job, observer)
    }

    fn tokenising_seconds(&self, data: &TrainingData) -> f64 {
        data.seconds_of::<Corpus>() + data.seconds_of::<Ngrams>()
    }

    fn load(
        &self,
        checkpoint: Checkpoint,
        _: Option<&Pretrained>,
    ) -> Result<Box<dyn Predictor>, BadArrays> {
        let link = checkpoint.link()?;
        let vocabulary = Vocabulary::new(checkpoint.vocabulary);
        Ok(Box::new(Model::load(
            &checkpoint.tensors,
            vocabulary,
            link,
            checkpoint.classes.len(),
        )?))
    }
}

struct Model {
    vocabulary: Vocabulary,
    features: Features,
    /// `[separators, features]`, where feature 0 is the bias. Two classes need one separator, and
    /// more need one each.
    weights: Tensor,
    calibration: Calibration,
}

/// Learns from the training rows, turns margins into probabilities on the validation rows, and then
/// learns again from both: there is no epoch to pick, so holding the validation rows back would
/// only weaken the baseline.
fn train(settings: &Nbsvm, job: &Job, observer: &mut dyn Observer) -> Result<Trained, TrainError> {
    let corpus = job.data.derived::<Corpus>();
    let started = Instant::now();
    let [training, validation, test] =
        [Role::Training, Role::Validation, Role::Test].map(|role| job.split.rows(role));
    let both = [&training[..], &validation].concat();
    let vocabulary = corpus.vocabulary(&both, usize::MAX, usize::MAX);
    let lesson = job.lesson(settings.class_weights, &both);
    let ngrams = job.data.derived::<Ngrams>();
    let learned = Learned::new(
        &ngrams,
        &both,
        corpus.numbers(&vocabulary),
        vocabulary.size(),
    );
    let margins = |weights: &[f32], rows: &[u32]| {
        margins(
            weights,
            learned.count,
            rows.iter().map(|&row| learned.of(row)),
        )
    };
    let mut calibration = Calibration::scaled(1.0, &lesson);
    let mut held_out = Vec::new();
    if !validation.is_empty() {
        let margins = margins(
            &fit(settings, job, &learned, &training, observer),
            &validation,
        );
        let margins = lesson.link.for_each_output(margins, job.width());
        (calibration, _) = calibration.refine(
            &margins,
            &job.targets(&validation),
            &lesson.class_weights,
            Fitting {
                scale_prior: settings.scale_prior,
                bias_prior: 4.0,
                tolerance: 0.0,
            },
        );
        held_out = calibration.probabilities(margins);
    }
    let weights = fit(settings, job, &learned, &both, observer);
    let train_seconds = started.elapsed().as_secs_f64();
    let (validation, decision) = job.validate(&held_out)?;
    let tested = job.test(|| calibration.outputs(margins(&weights, &test)), decision)?;
    let outcome = Outcome {
        device: DeviceKind::Cpu,
        hardware: String::new(),
        test: tested.scores,
        footprint: tested.footprint,
        validation,
        curve: Vec::new(),
        best_epoch: 1,
        train_tokens: corpus.tokens(&both),
        train_seconds,
        chosen_c: None,
        chosen_temperature: None,
    };
    let checkpoint = job.checkpoint(vocabulary.words(), save(weights, learned, calibration));
    Ok(Trained {
        outcome,
        predictions: tested.predictions,
        checkpoint,
    })
}

/// Each class against the rest; of two classes, only the second. `rows` are the first of those that
/// were learned.
fn fit(
    settings: &Nbsvm,
    job: &Job,
    learned: &Learned,
    rows: &[u32],
    observer: &mut dyn Observer,
) -> Vec<f32> {
    let classes = job.width();
    let lesson = job.lesson(settings.class_weights, rows);
    let separators = lesson.link.separators(classes);
    let targets = job.targets(rows);
    let costs: Vec<f32> = targets
        .iter()
        .map(|target| settings.c as f32 * lesson.weight(target))
        .collect();
    let mut weights = Vec::with_capacity(separators * learned.count);
    let rows = &learned.rows[..rows.len()];
    let shared = learned.shared;
    for class in classes - separators..classes {
        let positive: Vec<bool> = targets.iter().map(|target| target.has(class)).collect();
        let problem = svm::Problem {
            rows,
            positive: &positive,
            costs: &costs,
            shared,
        };
        weights.extend(problem.solve(
            settings.beta as f32,
            generator(job.task.seed, "svm", &[class as u64]),
            observer,
        ));
        weights.resize(weights.len().next_multiple_of(learned.count), 0.0);
    }
    weights
}

/// `[rows, separators]`
fn margins(weights: &[f32], features: usize, rows: impl Iterator<Item = Vec<u32>>) -> Vec<f32> {
    let mut margins = Vec::new();
    for row in rows {
        let margin = |weights: &[f32]| {
            row.iter()
                .map(|&feature| weights[feature as usize])
                .sum::<f32>()
        };
        margins.extend(weights.chunks_exact(features).map(margin));
    }
    margins
}

fn save(weights: Vec<f32>, learned: Learned, calibration: Calibration) -> Tensors {
    let matrix =
        |values: Vec<f32>, width: usize| Tensor::new(&[values.len() / width, width], values);
    let mut tensors = Tensors::from_iter([
        ("weights", matrix(weights, learned.count)),
        ("bigrams", matrix(learned.bigrams.into_flattened(), 2)),
    ]);
    calibration.save(&mut tensors);
    tensors
}

impl Predictor for Model {
    fn predict(&self, input: Input, _: bool) -> Labelled {
        let rows = input
            .texts
            .iter()
            .map(|text| self.features.of(&self.vocabulary.encode(text, usize::MAX)));
        let probabilities =
            self.calibration
                .outputs(margins(self.weights.values(), self.features.count(), rows));
        Labelled {
            probabilities,
            attention: Vec::new(),
        }
    }
}

impl Model {
    fn load(
        tensors: &Tensors,
        vocabulary: Vocabulary,
        link: Link,
        classes: usize,
    ) -> Result<Self, BadArrays> {
        let words = vocabulary.size();
        let bigrams = tensors.rows_of("bigrams");
        let features = Features::from_bigrams(
            tensors.exact::<f32>("bigrams", &[bigrams, 2])?.values(),
            words,
        );
        if features.count() != words + bigrams {
            return Err(BadArrays::misfit("bigrams"));
        }
        Ok(Self {
            weights: tensors
                .exact::<f32>("weights", &[link.separators(classes), features.count()])?,
            calibration: Calibration::load(tensors, link, classes)?,
            features,
            vocabulary,
        })
    }
}

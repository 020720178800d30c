//! The training loop: epochs of shuffled batches, until the validation rows stop improving.

use std::time::Instant;

use burn::tensor::Device;
use rand::seq::SliceRandom;
use tenfold_common::folds::Role;
use tenfold_common::metrics::Metric;
use tenfold_common::seed::generator;
use tenfold_common::target::Decision;
use tenfold_common::task::{DeviceKind, Predictions, Scores};

use tenfold_common::vectors::Vectors;
use tenfold_encoder::tensors::Tensors;

use super::average::Average;
use super::inputs::{WordStates, WordVectors};
use super::{Architecture, Network, Optimiser, Weights};
use crate::arrays::{self, BadArrays, load_like};
use crate::corpus::{Corpus, Document};
use crate::features::Features;
use crate::history::History;
use crate::job::{Job, Observer, TrainError, Trained};
use crate::link::{Lesson, Link};
use crate::ops::{Learner, matrix, values};

/// How many test rows have their attention kept.
const EXPLAINED_ROWS: usize = 24;

struct Examples<'a> {
    documents: Vec<Document>,
    rows: Vec<u32>,
    /// Unless the network has an embedding.
    vectors: Option<&'a dyn WordVectors>,
}

impl History {
    /// The epoch, from 1, with the best validation `metric`; log loss settles ties. With no
    /// validation rows, the last.
    fn best_epoch(&self, metric: Metric) -> usize {
        self.best_by(|scores| (metric.merit(scores.score), -scores.log_loss))
    }

    fn best_by<M: PartialOrd>(&self, merit: impl Fn(Scores) -> M) -> usize {
        let merit = |epoch: usize| self.curve[epoch].validation.map(&merit);
        1 + (0..self.curve.len()).fold(0, |best, epoch| {
            if merit(epoch) >= merit(best) {
                epoch
            } else {
                best
            }
        })
    }

    /// A falling log loss counts as progress too: accuracy can sit at the majority class for the
    /// first epochs.
    fn stalled_epochs(&self, metric: Metric) -> usize {
        self.curve.len().saturating_sub(
            self.best_epoch(metric)
                .max(self.best_by(|scores| -scores.log_loss)),
        )
    }
}

struct Learning<'a, L: Learner> {
    job: &'a Job<'a>,
    network: &'a Network,
    lesson: &'a Lesson,
    optimiser: Optimiser<'a, L>,
    best: Weights<L::Backend>,
    /// Of the epoch under way.
    average: Average<L::Backend>,
    history: History,
}

pub fn train<L: Learner>(
    architecture: &Architecture,
    job: &Job,
    device: &Device<L::Backend>,
    kind: DeviceKind,
    observer: &mut dyn Observer,
) -> Result<Trained, TrainError> {
    let settings = &architecture.settings;
    let metric = job.task.objective.metric;
    let vectors: Option<Vectors> = settings.vectors.map(|blob| job.open(blob)).transpose()?;
    if vectors
        .as_ref()
        .is_some_and(|vectors| vectors.width != settings.embedding)
    {
        return Err(TrainError::Misfit(
            "its vectors are not as wide as its embedding",
        ));
    }
    let training_rows = job.split.rows(Role::Training);
    let features = settings
        .pretrained
        .is_set()
        .then(|| Features::open(job))
        .transpose()?;
    let fit = |features| WordStates::fit(features, &training_rows, settings.vector_length);
    let states = features.as_ref().map(fit);
    let corpus = job.data.derived::<Corpus>();
    let known_words = if states.is_some() {
        0
    } else {
        settings.vocabulary
    };
    let vocabulary = corpus.vocabulary(&training_rows, known_words, settings.max_length);
    let examples = |role| {
        let rows = job.split.rows(role);
        let text = |row: u32| &job.data.dataset.rows[row as usize].text;
        Examples {
            documents: match &states {
                Some(states) => rows
                    .iter()
                    .map(|&row| states.document(row, text(row)))
                    .collect(),
                None => corpus.encode(&rows, &vocabulary, settings.max_length),
            },
            rows,
            vectors: states.as_ref().map(|states| states as _),
        }
    };
    let training = examples(Role::Training);
    let validation = examples(Role::Validation);
    let embedding_rows = if states.is_some() {
        0
    } else {
        vocabulary.size()
    };
    let lesson = job.lesson(settings.class_weights, &training_rows);
    let mut network = Network::new(architecture.clone(), embedding_rows, job.width());
    network.link = lesson.link;
    let mut initial = network.initial(job.task.seed, &vocabulary, vectors.as_ref());
    if let Some((biases, first)) = initial.get_mut("output.bias").zip(lesson.first_biases()) {
        biases.values = first;
    }
    let best = network.load(&mut initial, device)?;
    let steps = training_rows
        .len()
        .div_ceil(settings.batch_for(training_rows.len()));
    let mut learning = Learning::<L> {
        job,
        network: &network,
        lesson: &lesson,
        optimiser: Optimiser::new(&network, best.clone()),
        best,
        average: Average::new(steps, settings.averaging),
        history: History::new(kind),
    };
    if let Some(snapshot) = job.snapshot {
        learning.resume(snapshot)?;
    }
    while !learning.is_finished() {
        learning.epoch(&training, &validation, device, observer)?;
    }
    let Learning {
        best,
        history,
        optimiser,
        ..
    } = learning;
    drop(optimiser);
    // Only labels have thresholds, for which the best epoch must predict the validation rows again.
    let decision = match lesson.link {
        Link::Softmax => Decision::Class,
        Link::Sigmoid => {
            job.validate(&predict::<L>(&network, &best, &validation, observer))?
                .1
        }
        Link::Number(_) => Decision::Number,
    };
    let test = examples(Role::Test);
    let tested = job.test(|| predict::<L>(&network, &best, &test, observer), decision)?;
    let sample = (0..test.rows.len()).step_by(test.rows.len().div_ceil(EXPLAINED_ROWS).max(1));
    let (rows, documents): (Vec<_>, Vec<_>) = sample
        .map(|at| (test.rows[at], test.documents[at].clone()))
        .unzip();
    let attention = rows
        .into_iter()
        .zip(
            network
                .predict::<L>(&best, &documents, test.vectors, true)
                .attention,
        )
        .collect();
    let best_epoch = history.best_epoch(metric);
    let outcome = history.outcome(best_epoch, &tested);
    let mut tensors = arrays::to_tensors(&best, "");
    lesson.link.save(&mut tensors);
    if let Some(states) = &states {
        states.scaling.save(&mut tensors);
    }
    let checkpoint = job.checkpoint(vocabulary.words(), tensors);
    Ok(Trained {
        outcome,
        predictions: Predictions {
            attention,
            ..tested.predictions
        },
        checkpoint,
    })
}

fn predict<L: Learner>(
    network: &Network,
    weights: &Weights<L::Backend>,
    rows: &Examples,
    observer: &mut dyn Observer,
) -> Vec<f32> {
    let part = |documents| {
        observer.advanced();
        network
            .predict::<L>(weights, documents, rows.vectors, false)
            .probabilities
    };
    rows.documents.chunks(2048).flat_map(part).collect()
}

impl<'a, L: Learner> Learning<'a, L> {
    fn is_finished(&self) -> bool {
        let settings = &self.network.settings;
        self.history.curve.len() >= settings.epochs as usize
            || self.history.stalled_epochs(self.job.task.objective.metric)
                >= settings.patience as usize
    }

    fn epoch(
        &mut self,
        training: &Examples,
        validation: &Examples,
        device: &Device<L::Backend>,
        observer: &mut dyn Observer,
    ) -> Result<(), TrainError> {
        let seed = self.job.task.seed;
        let epoch = self.history.curve.len();
        observer.began_epoch(epoch as u32 + 1);

        let mut order: Vec<usize> = (0..training.rows.len()).collect();
        order.shuffle(&mut generator(seed, "order", &[epoch as u64]));
        let mut total = matrix(vec![self.history.epoch_loss], [1, 1], device);
        let batches = order.chunks(self.network.settings.batch_for(order.len()));
        for (step, rows) in batches.enumerate().skip(self.history.epoch_steps) {
            if self.history.steps > 0 && observer.wants_snapshot() {
                self.history.epoch_loss = values(total.clone())[0];
                observer.snapshot(self.snapshot());
            }
            let started = Instant::now();
            let batch = self.network.batch(
                &rows
                    .iter()
                    .map(|&row| &training.documents[row][..])
                    .collect::<Vec<_>>(),
                training.vectors,
            );
            let targets = self
                .job
                .targets(&Vec::from_iter(rows.iter().map(|&row| training.rows[row])));
            let targets = self.lesson.targets(&targets);
            let noise = generator(seed, "dropout", &[epoch as u64, step as u64]);
            total = L::submit(|| {
                let (loss, gradients) = self.optimiser.gradients(&batch, &targets, noise);
                self.optimiser.apply(&batch, gradients);
                self.average.observe(step, || self.optimiser.adam.weights());
                L::add_scaled(total, rows.len() as f32, loss)
            });
            self.history
                .add_step(batch.tokens.packing.positions(), started);
            observer.advanced();
        }
        let weights = self.average.finish();
        let train_loss = self
            .history
            .mean_loss(total, order.len() * self.lesson.terms_of_loss())?;
        let (validation, _) =
            self.job
                .validate(&predict::<L>(self.network, &weights, validation, observer))?;
        self.history.end_epoch(train_loss, validation);
        if self.history.best_epoch(self.job.task.objective.metric) == epoch + 1 {
            self.best = weights;
        }
        Ok(())
    }

    fn snapshot(&self) -> Tensors {
        let mut tensors = self.optimiser.adam.save();
        for (weights, prefix) in [(&self.best, "best."), (&self.average.sum, "average.")] {
            tensors
                .named
                .extend(arrays::to_tensors(weights, prefix).named);
        }
        arrays::with_header(&self.history, tensors)
    }

    fn resume(&mut self, snapshot: &Tensors) -> Result<(), BadArrays> {
        self.history.resume(snapshot)?;
        self.optimiser.adam.restore(snapshot, self.history.steps)?;
        for (name, best) in &mut self.best {
            *best = load_like(best, snapshot, &format!("best.{name}"))?;
            // The epoch may have had no sample yet.
            if let Ok(sum) = load_like(best, snapshot, &format!("average.{name}")) {
                self.average.sum.insert(name.clone(), sum);
            }
        }
        Ok(())
    }
}

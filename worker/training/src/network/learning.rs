//! The training loop: epochs of shuffled batches, until the validation rows stop improving.

use std::time::Instant;

use burn::prelude::Tensor;
use burn::tensor::Device;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use tenfold_common::folds::Role;
use tenfold_common::metrics::Metric;
use tenfold_common::seed::generator;
use tenfold_common::task::{DeviceKind, Epoch, Outcome, Predictions, Scores};

use tenfold_common::vectors::Vectors;

use super::average::Average;
use super::inputs::{WordStates, WordVectors};
use super::weights::save;
use super::{Architecture, Network, Optimiser, Weights};
use crate::arrays::{self, BadArrays};
use crate::corpus::{Corpus, Document};
use crate::features::Features;
use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{Learner, values};

/// How many test rows have their attention kept.
const EXPLAINED_ROWS: usize = 24;

struct Examples<'a> {
    documents: Vec<Document>,
    labels: Vec<u32>,
    /// Unless the network has an embedding.
    vectors: Option<&'a dyn WordVectors>,
}

/// All that a snapshot holds besides arrays.
#[derive(Default, Serialize, Deserialize)]
struct History {
    /// A result is filed under one kind of device, so all its epochs must have run there.
    device: Option<DeviceKind>,
    curve: Vec<Epoch>,
    steps: u64,
    tokens: u64,
    seconds: f64,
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
    optimiser: Optimiser<'a, L>,
    best: Weights<L::Backend>,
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
            labels: job.labels(&rows),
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
    let network = Network::new(architecture.clone(), embedding_rows, job.classes());
    let mut learning = match job.snapshot {
        Some(snapshot) => Learning::<L>::resume(job, &network, snapshot, device)?,
        None => {
            let best = network.load(
                &mut network.initial(job.task.seed, &vocabulary, vectors.as_ref()),
                "",
                device,
            )?;
            Learning {
                job,
                network: &network,
                optimiser: Optimiser::new(&network, best.clone()),
                best,
                history: History {
                    device: Some(kind),
                    ..History::default()
                },
            }
        }
    };
    if learning.history.device != Some(kind) {
        return Err(TrainError::Snapshot(BadArrays::misfit("device")));
    }
    while !learning.is_finished() {
        if !learning.history.curve.is_empty() && observer.wants_snapshot() {
            observer.snapshot(learning.snapshot());
        }
        learning.epoch(&training, &validation, device, observer)?;
    }
    let Learning {
        best,
        history,
        optimiser,
        ..
    } = learning;
    drop(optimiser);
    let test = examples(Role::Test);
    let probabilities = predict::<L>(&network, &best, &test, observer);
    let sample = (0..test.labels.len()).step_by(test.labels.len().div_ceil(EXPLAINED_ROWS).max(1));
    let (rows, documents): (Vec<_>, Vec<_>) = {
        let rows = job.split.rows(Role::Test);
        sample
            .map(|at| (rows[at], test.documents[at].clone()))
            .unzip()
    };
    let attention = rows
        .into_iter()
        .zip(
            network
                .predict::<L>(&best, &documents, test.vectors, true)
                .attention,
        )
        .collect();
    let best_epoch = history.best_epoch(metric);
    let outcome = Outcome {
        device: kind,
        hardware: String::new(),
        test: job.scores(&test.labels, &probabilities)?,
        validation: history.curve[best_epoch - 1].validation,
        curve: history.curve,
        best_epoch: best_epoch as u32,
        train_tokens: history.tokens,
        train_seconds: history.seconds,
        chosen_c: None,
    };
    let mut tensors = arrays::to_tensors(save(best, ""));
    if let Some(states) = &states {
        states.scaling.save(&mut tensors);
    }
    let checkpoint = job.checkpoint(vocabulary.words(), tensors);
    Ok(Trained {
        outcome,
        predictions: Predictions {
            probabilities,
            attention,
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
        let started = Instant::now();
        let class_weights = self
            .job
            .class_weights(self.network.settings.class_weights, &training.labels);
        let mut order: Vec<usize> = (0..training.labels.len()).collect();
        order.shuffle(&mut generator(seed, "order", &[epoch as u64]));
        let mut total = Tensor::zeros([1, 1], device);
        let batches = order.chunks(self.network.settings.batch_for(order.len()));
        let mut average = Average::new(batches.len(), self.network.settings.averaging);
        for (step, rows) in batches.enumerate() {
            let batch = self.network.batch(
                &rows
                    .iter()
                    .map(|&row| &training.documents[row][..])
                    .collect::<Vec<_>>(),
                training.vectors,
            );
            let labels: Vec<u32> = rows.iter().map(|&row| training.labels[row]).collect();
            let noise = generator(seed, "dropout", &[epoch as u64, step as u64]);
            let (loss, gradients) =
                self.optimiser
                    .gradients(&batch, &labels, &class_weights, noise);
            self.optimiser.apply(&batch, gradients);
            average.observe(step, || self.optimiser.weights());
            total = total + loss * rows.len() as f32;
            self.history.tokens += batch.tokens.packing.positions() as u64;
            observer.advanced();
        }
        let weights = average.finish();
        // The only value that an epoch reads back from the device.
        let train_loss = f64::from(values(total)[0]) / order.len() as f64;
        self.history.seconds += started.elapsed().as_secs_f64();
        self.history.steps = self.optimiser.steps;
        if !train_loss.is_finite() {
            return Err(TrainError::Diverged);
        }
        let validation = self.job.scores(
            &validation.labels,
            &predict::<L>(self.network, &weights, validation, observer),
        )?;
        self.history.curve.push(Epoch {
            train_loss,
            validation,
        });
        if self.history.best_epoch(self.job.task.objective.metric) == epoch + 1 {
            self.best = weights;
        }
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut arrays = self.optimiser.save();
        arrays.extend(save(self.best.clone(), "best."));
        arrays::encode(&self.history, &arrays::to_tensors(arrays))
    }

    fn resume(
        job: &'a Job,
        network: &'a Network,
        snapshot: &[u8],
        device: &Device<L::Backend>,
    ) -> Result<Self, BadArrays> {
        let (history, tensors) = arrays::decode::<History>(snapshot.to_vec())?;
        let mut arrays = arrays::from_tensors(&tensors)?;
        let optimiser = Optimiser::load(network, &mut arrays, history.steps, device)?;
        Ok(Self {
            job,
            network,
            optimiser,
            best: network.load(&mut arrays, "best.", device)?,
            history,
        })
    }
}

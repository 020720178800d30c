//! How a linear model with one setting of regularisation, `c`, is trained on a fold.
//!
//! It learns from the training rows, while the validation rows choose `c` and calibrate its margins.
//! It then learns again from both. There is no epoch to pick, so holding the validation rows back
//! would only weaken it.

use std::time::Instant;

use tenfold_common::folds::Role;
use tenfold_common::models::ClassWeights;
use tenfold_common::task::{DeviceKind, Outcome, Predictions};
use tenfold_encoder::tensors::Tensors;

use crate::calibration::{Calibration, Fitting};
use crate::corpus::Corpus;
use crate::job::{Job, Observer, TrainError, Trained};

/// The most steps that `c` takes from its usual value.
const MAX_STEPS: usize = 4;
/// A step that lowers the validation loss by less than this share is the last, because the next would
/// pass the minimum.
const MIN_GAIN: f64 = 0.03;

/// The rows to learn from.
pub struct Examples {
    pub rows: Vec<u32>,
    pub labels: Vec<u32>,
    /// What each row's loss is multiplied by.
    pub weights: Vec<f32>,
    pub classes: usize,
}

/// A loss over some examples, which can be minimised for any `c`.
pub trait Problem {
    type Solution: Default;

    /// `start` is empty, or solves this problem for another `c`, or one on the first of its rows.
    fn solve(&self, c: f64, start: &Self::Solution, observer: &mut dyn Observer) -> Self::Solution;

    /// `[rows, classes]`, for any rows of the dataset.
    fn margins(&self, solution: &Self::Solution, rows: &[u32]) -> Vec<f32>;

    fn save(&self, solution: Self::Solution) -> Tensors;
}

pub struct Recipe {
    /// Unless set, it is searched for.
    pub c: Option<f64>,
    /// Where the search starts, and what holds if there are no validation rows.
    pub usual_c: f64,
    /// What the search multiplies `c` by. If that does not help, it divides.
    pub step: f64,
    /// What turns margins into logits if there are no validation rows.
    pub usual_scale: f32,
    /// See [`Fitting::bias_prior`].
    pub bias_prior: f64,
    pub class_weights: ClassWeights,
}

struct Candidate<S> {
    c: f64,
    solution: S,
    margins: Vec<f32>,
    calibration: Calibration,
    /// After calibration. It is much steadier on few rows than accuracy or F1.
    loss: f64,
}

/// Two classes need one separator, and more need one each.
pub fn separators(classes: usize) -> usize {
    if classes == 2 { 1 } else { classes }
}

/// From `[rows, separators]` to `[rows, classes]`.
pub fn for_each_class(margins: Vec<f32>, classes: usize) -> Vec<f32> {
    if classes == 2 {
        margins
            .iter()
            .flat_map(|&margin| [-margin, margin])
            .collect()
    } else {
        margins
    }
}

impl Recipe {
    pub fn train<P: Problem>(
        &self,
        job: &Job,
        observer: &mut dyn Observer,
        pose: impl Fn(Examples) -> P,
    ) -> Result<Trained, TrainError> {
        let started = Instant::now();
        let [training, validation, test] =
            [Role::Training, Role::Validation, Role::Test].map(|role| job.split.rows(role));
        let both = [&training[..], &validation].concat();
        let tokens = job.data.derived::<Corpus>().tokens(&both);
        let class_weights = job.class_weights(self.class_weights, &job.labels(&both));
        let examples = |rows: Vec<u32>| {
            let labels = job.labels(&rows);
            Examples {
                weights: labels
                    .iter()
                    .map(|&label| class_weights[label as usize])
                    .collect(),
                rows,
                labels,
                classes: job.classes(),
            }
        };
        let mut best = Candidate {
            c: self.c.unwrap_or(self.usual_c),
            solution: P::Solution::default(),
            margins: Vec::new(),
            calibration: Calibration::scaled(self.usual_scale, job.classes()),
            loss: f64::INFINITY,
        };
        let held_out = job.labels(&validation);
        if !validation.is_empty() {
            let fitting = Fitting {
                scale_prior: 8.0,
                bias_prior: self.bias_prior,
                tolerance: 1e-5,
            };
            let problem = pose(examples(training));
            best = self.search(best, |c, from| {
                let solution = problem.solve(c, &from.solution, observer);
                let margins = problem.margins(&solution, &validation);
                let (calibration, loss) =
                    from.calibration
                        .refine(&margins, &held_out, &class_weights, fitting);
                Candidate {
                    c,
                    solution,
                    margins,
                    calibration,
                    loss,
                }
            });
        }
        let problem = pose(examples(both));
        let solution = problem.solve(best.c, &best.solution, observer);
        let train_seconds = started.elapsed().as_secs_f64();
        let probabilities = best
            .calibration
            .probabilities(problem.margins(&solution, &test));
        let outcome = Outcome {
            device: DeviceKind::Cpu,
            hardware: String::new(),
            test: job.scores(&job.labels(&test), &probabilities)?,
            validation: job.scores(&held_out, &best.calibration.probabilities(best.margins))?,
            curve: Vec::new(),
            best_epoch: 1,
            train_tokens: tokens,
            train_seconds,
            chosen_c: self.c.is_none().then_some(best.c),
            chosen_temperature: None,
        };
        let mut tensors = problem.save(solution);
        best.calibration.save(&mut tensors);
        Ok(Trained {
            outcome,
            predictions: Predictions {
                probabilities,
                attention: Vec::new(),
            },
            checkpoint: job.checkpoint(&[], tensors),
        })
    }

    /// Steps from the usual `c` for as long as the loss falls well.
    fn search<S>(
        &self,
        start: Candidate<S>,
        mut attempt: impl FnMut(f64, &Candidate<S>) -> Candidate<S>,
    ) -> Candidate<S> {
        let mut best = attempt(start.c, &start);
        for step in [self.step, self.step.recip()] {
            if self.c.is_some() || best.c != start.c {
                break;
            }
            for _ in 0..MAX_STEPS {
                let next = attempt(best.c * step, &best);
                let gain = 1.0 - next.loss / best.loss;
                if gain > 0.0 {
                    best = next;
                }
                if gain < MIN_GAIN {
                    break;
                }
            }
        }
        best
    }
}

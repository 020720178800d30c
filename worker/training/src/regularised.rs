//! How a linear model with one setting of regularisation, `c`, is trained on a fold.
//!
//! It learns from the training rows, while the validation rows choose `c` and calibrate its margins.
//! It then learns again from both. There is no epoch to pick, so holding the validation rows back
//! would only weaken it.

use std::time::Instant;

use tenfold_common::folds::Role;
use tenfold_common::models::ClassWeights;
use tenfold_common::target::{Target, Values};
use tenfold_common::task::{DeviceKind, Outcome};
use tenfold_encoder::tensors::Tensors;

use crate::calibration::{Calibration, Fitting};
use crate::corpus::Corpus;
use crate::job::{Job, Observer, TrainError, Trained};
use crate::link::Lesson;

/// The most steps that `c` takes from its usual value.
const MAX_STEPS: usize = 4;
/// A step that lowers the validation loss by less than this share is the last, because the next would
/// pass the minimum.
const MIN_GAIN: f64 = 0.03;

/// The rows to learn from.
pub struct Examples {
    pub rows: Vec<u32>,
    targets: Values,
    pub lesson: Lesson,
}

impl Examples {
    /// Each row's target as it is learned, and what its loss is multiplied by.
    pub fn targets(&self) -> impl Iterator<Item = (Target<'_>, f32)> {
        self.targets.iter().map(|target| {
            (
                self.lesson.link.standardised(target),
                self.lesson.weight(target),
            )
        })
    }

    pub fn separators(&self) -> usize {
        self.lesson.link.separators(self.lesson.width())
    }
}

/// A loss over some examples, which can be minimised for any `c`.
pub trait Problem {
    type Solution: Default;

    /// `start` is empty, or solves this problem for another `c`, or one on the first of its rows.
    fn solve(&self, c: f64, start: &Self::Solution, observer: &mut dyn Observer) -> Self::Solution;

    /// `[rows, separators]`, for any rows of the dataset.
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
        let lesson = job.lesson(self.class_weights, &both);
        let examples = |rows: Vec<u32>| Examples {
            targets: job.targets(&rows),
            rows,
            lesson: lesson.clone(),
        };
        let scale = if job.width() > 1 {
            self.usual_scale
        } else {
            1.0
        };
        let mut best = Candidate {
            c: self.c.unwrap_or(self.usual_c),
            solution: P::Solution::default(),
            margins: Vec::new(),
            calibration: Calibration::scaled(scale, &lesson),
            loss: f64::INFINITY,
        };
        let held_out = job.targets(&validation);
        if !validation.is_empty() {
            let fitting = Fitting {
                scale_prior: 8.0,
                bias_prior: self.bias_prior,
                tolerance: 1e-5,
            };
            let problem = pose(examples(training));
            best = self.search(best, |c, from| {
                let solution = problem.solve(c, &from.solution, observer);
                let margins = lesson
                    .link
                    .for_each_output(problem.margins(&solution, &validation), job.width());
                let (calibration, loss) =
                    from.calibration
                        .refine(&margins, &held_out, &lesson.class_weights, fitting);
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
        let (validation, decision) = job.validate(&best.calibration.probabilities(best.margins))?;
        let tested = job.test(
            || best.calibration.outputs(problem.margins(&solution, &test)),
            decision,
        )?;
        let outcome = Outcome {
            device: DeviceKind::Cpu,
            hardware: String::new(),
            test: tested.scores,
            footprint: tested.footprint,
            validation,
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
            predictions: tested.predictions,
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

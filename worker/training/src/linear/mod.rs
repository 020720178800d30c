//! A linear SVM over the TF-IDF of words, word pairs and runs of characters.

mod svm;
mod terms;
mod tfidf;
mod weights;

use foldhash::HashMap;
use tenfold_common::models::linear::Linear;
use tenfold_common::seed::generator;
use tenfold_encoder::tensors::{Tensor, Tensors};

use self::svm::Separators;
use self::terms::{Counter, Terms};
use self::weights::{Entry, SparseWeights};
use crate::arrays::BadArrays;
use crate::calibration::Calibration;
use crate::checkpoint::Checkpoint;
use crate::data::TrainingData;
use crate::device::Device;
use crate::family::{Input, Labelled, Predictor, Pretrained, Trainable};
use crate::job::{Job, Observer, TrainError, Trained};
use crate::regularised::{Examples, Problem, Recipe};

/// Weights below this share of their class's largest are dropped.
const NEGLIGIBLE_SHARE: f32 = 0.004;
const KEYS: &str = "terms";
const IDF: &str = "idf";

impl Trainable for Linear {
    fn train(
        &self,
        job: &Job,
        _: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError> {
        let terms = job.data.derived::<Terms>();
        let recipe = Recipe {
            c: self.c,
            usual_c: 0.3,
            step: 3.0,
            usual_scale: 2.0,
            bias_prior: 30.0,
            class_weights: self.class_weights,
        };
        recipe.train(job, observer, |examples| {
            Svms::new(&terms, examples, job.task.seed)
        })
    }

    fn tokenising_seconds(&self, data: &TrainingData) -> f64 {
        data.seconds_of::<Terms>()
    }

    fn load(
        &self,
        checkpoint: Checkpoint,
        _: Option<&Pretrained>,
    ) -> Result<Box<dyn Predictor>, BadArrays> {
        let tensors = &checkpoint.tensors;
        let link = checkpoint.link()?;
        let classes = checkpoint.width();
        let terms = tensors.rows_of(KEYS);
        let keys = tensors.exact::<u64>(KEYS, &[terms])?;
        Ok(Box::new(Model {
            numbers: keys.values().iter().copied().zip(0..).collect(),
            idf: tensors.exact::<f32>(IDF, &[terms])?,
            weights: SparseWeights::load(tensors, terms, link.separators(classes))?,
            calibration: Calibration::load(tensors, link, classes)?,
        }))
    }
}

struct Svms<'a> {
    terms: &'a Terms,
    examples: Examples,
    /// 0 for the terms that no example holds.
    idf: Vec<f32>,
    /// The TF-IDF of one example after another.
    values: Vec<f32>,
    seed: u64,
}

#[derive(Default)]
struct Solution {
    /// For each separator, the examples whose dual variables are not zero, with those.
    duals: Vec<Vec<(u32, f32)>>,
    entries: Vec<Entry>,
    biases: Vec<f32>,
}

impl<'a> Svms<'a> {
    fn new(terms: &'a Terms, examples: Examples, seed: u64) -> Self {
        let idf = tfidf::inverse_frequencies(terms, &examples.rows);
        let bags = || examples.rows.iter().map(|&row| &terms.bags[row as usize]);
        let mut values = Vec::with_capacity(bags().map(|bag| bag.terms.len()).sum());
        for bag in bags() {
            tfidf::extend(&mut values, bag, &idf);
        }
        Self {
            terms,
            examples,
            idf,
            values,
            seed,
        }
    }

    fn rows(&self, c: f64) -> Vec<svm::Row<'_>> {
        let mut rest = &self.values[..];
        let row = |(&row, (target, weight)): (&u32, (_, f32))| {
            let terms = &self.terms.bags[row as usize].terms;
            let values;
            (values, rest) = rest.split_at(terms.len());
            svm::Row {
                terms,
                values,
                squared_length: 1.0 + tfidf::squared_length(values),
                target,
                cost: c as f32 * weight,
            }
        };
        self.examples
            .rows
            .iter()
            .zip(self.examples.targets())
            .map(row)
            .collect()
    }

    /// Of two classes, only the second has a separator.
    fn solve_by<const N: usize>(
        &self,
        c: f64,
        start: &Solution,
        observer: &mut dyn Observer,
    ) -> Solution {
        let rows = self.rows(c);
        let count = self.examples.separators();
        let first_class = self.examples.lesson.width() - count;
        let mut solution = Solution::default();
        let mut found = Separators::<N> {
            weights: vec![[0.0; N]; self.idf.len()],
            biases: [0.0; N],
            duals: vec![[0.0; N]; rows.len()],
        };
        for first in (0..count).step_by(N) {
            let lanes = N.min(count - first);
            found.duals.fill([0.0; N]);
            for (lane, duals) in start.duals.iter().skip(first).take(N).enumerate() {
                for &(row, dual) in duals {
                    found.duals[row as usize][lane] = dual;
                }
            }
            let classes = first_class + first..first_class + first + lanes;
            found.solve(
                &rows,
                classes,
                generator(self.seed, "svm", &[first as u64]),
                observer,
            );
            solution.extend(&found, lanes);
        }
        solution
    }
}

impl Solution {
    fn extend<const N: usize>(&mut self, found: &Separators<N>, lanes: usize) {
        let mut floors = [0.0_f32; N];
        for weights in &found.weights {
            for (floor, weight) in floors.iter_mut().zip(weights) {
                let share = NEGLIGIBLE_SHARE * weight.abs();
                *floor = if share > *floor { share } else { *floor };
            }
        }
        let first = self.biases.len();
        for (term, weights) in (0..).zip(&found.weights) {
            // Whether a weight is kept is hard to predict, so this does not branch on it.
            let mut kept = 0_u64;
            for lane in 0..N {
                kept |= u64::from(weights[lane].abs() > floors[lane]) << lane;
            }
            while kept != 0 {
                let lane = kept.trailing_zeros() as usize;
                self.entries.push(Entry {
                    term,
                    separator: (first + lane) as u16,
                    weight: weights[lane],
                });
                kept &= kept - 1;
            }
        }
        self.biases.extend(&found.biases[..lanes]);
        for lane in 0..lanes {
            let duals = (0..)
                .zip(&found.duals)
                .map(|(row, duals)| (row, duals[lane]));
            self.duals
                .push(duals.filter(|&(_, dual)| dual != 0.0).collect());
        }
    }
}

impl Problem for Svms<'_> {
    type Solution = Solution;

    fn solve(&self, c: f64, start: &Solution, observer: &mut dyn Observer) -> Solution {
        match self.examples.separators() {
            1 => self.solve_by::<1>(c, start, observer),
            ..=4 => self.solve_by::<4>(c, start, observer),
            5..=8 => self.solve_by::<8>(c, start, observer),
            _ => self.solve_by::<16>(c, start, observer),
        }
    }

    fn margins(&self, solution: &Solution, rows: &[u32]) -> Vec<f32> {
        let weights =
            SparseWeights::new(&solution.entries, self.idf.len(), solution.biases.clone());
        let mut margins = Vec::new();
        let mut values = Vec::new();
        for &row in rows {
            let bag = &self.terms.bags[row as usize];
            values.clear();
            tfidf::extend(&mut values, bag, &self.idf);
            weights.extend_with_margins(&mut margins, &bag.terms, &values);
        }
        margins
    }

    /// Terms are numbered anew as the examples meet them, so that no trace of other rows is left.
    fn save(&self, mut solution: Solution) -> Tensors {
        const UNMET: u32 = u32::MAX;
        let mut numbers = vec![UNMET; self.idf.len()];
        let mut keys = Vec::new();
        let mut idf = Vec::new();
        for &row in &self.examples.rows {
            for &term in &self.terms.bags[row as usize].terms {
                if numbers[term as usize] == UNMET {
                    numbers[term as usize] = keys.len() as u32;
                    keys.push(self.terms.keys[term as usize]);
                    idf.push(self.idf[term as usize]);
                }
            }
        }
        for entry in &mut solution.entries {
            entry.term = numbers[entry.term as usize];
        }
        let terms = keys.len();
        let mut tensors = Tensors::from_iter([
            (KEYS, Tensor::new(&[terms], keys)),
            (IDF, Tensor::new(&[terms], idf)),
        ]);
        SparseWeights::new(&solution.entries, terms, solution.biases).save(&mut tensors);
        tensors
    }
}

struct Model {
    numbers: HashMap<u64, u32>,
    idf: Tensor,
    weights: SparseWeights,
    calibration: Calibration,
}

impl Predictor for Model {
    fn predict(&self, input: Input, _: bool) -> Labelled {
        let mut margins = Vec::new();
        let mut values = Vec::new();
        Counter::with(|counter| {
            for text in input.texts {
                let bag = counter.count(text, |key| self.numbers.get(&key).copied());
                values.clear();
                tfidf::extend(&mut values, bag, self.idf.values());
                self.weights
                    .extend_with_margins(&mut margins, &bag.terms, &values);
            }
        });

        Labelled {
            probabilities: self.calibration.outputs(margins),
            attention: Vec::new(),
        }
    }
}

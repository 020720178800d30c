//! The head of a frozen encoder: logistic regression on its pooled states.

mod lbfgs;

use tenfold_common::features::Encoding;
use tenfold_common::models::Family;
use tenfold_common::models::encoder::Encoder;
use tenfold_encoder::tensors::{Tensor, Tensors};

use crate::arrays::BadArrays;
use crate::calibration::Calibration;
use crate::checkpoint::Checkpoint;
use crate::device::Device;
use crate::family::{Input, Labelled, Predictor, Pretrained, Trainable};
use crate::features::{Features, Scaling};
use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{Projection, ProjectionGradient};
use crate::regularised::{Examples, Problem, Recipe, for_each_class, separators};

/// Rows that are scaled and multiplied at once.
const BLOCK_ROWS: usize = 48;
/// The scale of the lower depths' states beside the top one's. They help with sentiment and style,
/// but at full scale they cost accuracy on intents.
const LOWER_DEPTHS_SCALE: f32 = 0.6;
/// The best `c` grows with the number of classes, each of which has fewer rows.
const USUAL_C_PER_CLASS: f64 = 0.002;

impl Trainable for Encoder {
    fn train(
        &self,
        job: &Job,
        _: Device,
        observer: &mut dyn Observer,
    ) -> Result<Trained, TrainError> {
        let features = Features::open(job)?;
        let (encoding, _) = self.features().expect("features have just been opened");
        let recipe = Recipe {
            c: self.c,
            usual_c: USUAL_C_PER_CLASS * job.classes() as f64,
            step: 0.25,
            usual_scale: 1.0,
            // Its biases are calibrated already, on far more rows.
            bias_prior: 1e6,
            class_weights: self.class_weights,
        };
        recipe.train(job, observer, |examples| Regression {
            scaling: scaling(&features, &examples.rows, &encoding),
            features: &features,
            examples,
        })
    }

    fn load(
        &self,
        checkpoint: Checkpoint,
        _: Option<&Pretrained>,
    ) -> Result<Box<dyn Predictor>, BadArrays> {
        let (encoding, kind) = self
            .features()
            .ok_or_else(|| BadArrays::misfit("encoder"))?;
        let width = encoding.width_of(kind);
        let classes = checkpoint.classes.len();
        let tensors = &checkpoint.tensors;
        let weights = tensors.real(WEIGHTS, &[separators(classes), width])?;
        let biases = tensors.real(BIASES, &[1, separators(classes)])?;
        Ok(Box::new(Head {
            scaling: Scaling::load(tensors, width)?,
            parameters: [weights.to_f32(), biases.to_f32()].concat(),
            calibration: Calibration::load(tensors, classes)?,
        }))
    }
}

const WEIGHTS: &str = "output.weight";
const BIASES: &str = "output.bias";

/// Rows get the same length for any encoder, so that `c` means the same for all.
fn scaling(features: &Features, rows: &[u32], encoding: &Encoding) -> Scaling {
    const SQUARED_LENGTH: f32 = 384.0;
    let mut scaling = Scaling::standardising(features, rows);
    let lower = features.width() - encoding.width;
    let squared_length = encoding.width as f32 + lower as f32 * LOWER_DEPTHS_SCALE.powi(2);
    for (column, factor) in scaling.factors.iter_mut().enumerate() {
        let scale = if column < lower {
            LOWER_DEPTHS_SCALE
        } else {
            1.0
        };
        *factor *= scale * (SQUARED_LENGTH / squared_length).sqrt();
    }
    scaling
}

/// Goes through the rows in blocks. `visit` gets each block's scaled features, `[rows, width]`, and
/// margins, `[rows, separators]`. `parameters` holds the weights, and then the biases.
fn for_each_block(
    features: &Features,
    scaling: &Scaling,
    parameters: &[f32],
    rows: &[u32],
    mut visit: impl FnMut(&[f32], &mut [f32]),
) {
    let width = features.width();
    let outputs = parameters.len() / (width + 1);
    let (weights, biases) = parameters.split_at(outputs * width);
    let mut projection = Projection::new(weights, width);
    let mut block = Vec::new();
    let mut margins = Vec::new();
    for rows in rows.chunks(BLOCK_ROWS) {
        block.clear();
        for &row in rows {
            scaling.extend(&mut block, features.of(row));
        }
        margins.resize(rows.len() * outputs, 0.0);
        projection.apply(&block, &mut margins);
        for (margin, bias) in margins.iter_mut().zip(biases.iter().cycle()) {
            *margin += bias;
        }
        visit(&block, &mut margins);
    }
}

fn margins(features: &Features, scaling: &Scaling, parameters: &[f32], rows: &[u32]) -> Vec<f32> {
    let mut all = Vec::new();
    for_each_block(features, scaling, parameters, rows, |_, margins| {
        all.extend_from_slice(margins)
    });
    all
}

/// Returns a row's cross-entropy, and replaces its margins by the gradient of that.
fn cross_entropy(margins: &mut [f32], label: usize) -> f32 {
    /// Lower logits count for nothing, and would give denormal numbers.
    const LOWEST_LOGIT: f32 = -30.0;
    if let [margin] = margins {
        let mut both = [-*margin, *margin];
        let loss = cross_entropy(&mut both, label);
        *margin = both[1] - both[0];
        return loss;
    }
    let peak = margins.iter().copied().fold(f32::MIN, f32::max);
    let own = margins[label] - peak;
    for margin in margins.iter_mut() {
        *margin = (*margin - peak).max(LOWEST_LOGIT).exp();
    }
    let sum: f32 = margins.iter().sum();
    for share in margins.iter_mut() {
        *share /= sum;
    }
    margins[label] -= 1.0;
    sum.ln() - own
}

struct Regression<'a> {
    features: &'a Features,
    scaling: Scaling,
    examples: Examples,
}

impl Regression<'_> {
    /// The summed cross-entropy plus ‖weights‖² / 2c, and its gradient.
    fn assess(&self, c: f64, parameters: &[f32]) -> (f64, Vec<f32>) {
        let Examples {
            rows,
            labels,
            weights,
            classes,
        } = &self.examples;
        let outputs = separators(*classes);
        let mut loss = 0.0;
        let mut of_weights = ProjectionGradient::new(outputs, self.features.width());
        let mut of_biases = vec![0.0; outputs];
        let mut targets = labels.iter().zip(weights);
        for_each_block(
            self.features,
            &self.scaling,
            parameters,
            rows,
            |block, margins| {
                for (row, (&label, &weight)) in
                    margins.chunks_exact_mut(outputs).zip(targets.by_ref())
                {
                    loss += f64::from(weight * cross_entropy(row, label as usize));
                    for (slope, sum) in row.iter_mut().zip(&mut of_biases) {
                        *slope *= weight;
                        *sum += *slope;
                    }
                }
                of_weights.add(margins, block);
            },
        );
        let mut gradient = of_weights.finish();
        for (slope, &weight) in gradient.iter_mut().zip(parameters) {
            *slope += weight / c as f32;
            loss += f64::from(weight * weight) / (2.0 * c);
        }
        gradient.extend(of_biases);
        (loss, gradient)
    }
}

impl Problem for Regression<'_> {
    type Solution = Vec<f32>;

    fn solve(&self, c: f64, start: &Vec<f32>, observer: &mut dyn Observer) -> Vec<f32> {
        let mut start = start.clone();
        start.resize(
            separators(self.examples.classes) * (self.features.width() + 1),
            0.0,
        );
        lbfgs::minimise(start, |parameters| {
            observer.advanced();
            self.assess(c, parameters)
        })
    }

    fn margins(&self, parameters: &Vec<f32>, rows: &[u32]) -> Vec<f32> {
        for_each_class(
            margins(self.features, &self.scaling, parameters, rows),
            self.examples.classes,
        )
    }

    fn save(&self, mut parameters: Vec<f32>) -> Tensors {
        let outputs = separators(self.examples.classes);
        let biases = parameters.split_off(outputs * self.features.width());
        let mut tensors = Tensors::from_iter([
            (
                WEIGHTS,
                Tensor::new(&[outputs, self.features.width()], parameters),
            ),
            (BIASES, Tensor::new(&[1, outputs], biases)),
        ]);
        self.scaling.save(&mut tensors);
        tensors
    }
}

struct Head {
    scaling: Scaling,
    parameters: Vec<f32>,
    calibration: Calibration,
}

impl Predictor for Head {
    fn predict(&self, input: Input, _: bool) -> Labelled {
        let rows = Vec::from_iter(0..input.texts.len() as u32);
        let margins = margins(input.features(), &self.scaling, &self.parameters, &rows);
        let classes = self.calibration.biases.len();
        Labelled {
            probabilities: self
                .calibration
                .probabilities(for_each_class(margins, classes)),
            attention: Vec::new(),
        }
    }
}

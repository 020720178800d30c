//! Turns margins into probabilities: a softmax with one scale and a bias for each class, after
//! Platt 1999.

use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};

const MAX_STEPS: usize = 100;

/// How a calibration is fitted.
#[derive(Clone, Copy)]
pub struct Fitting {
    /// The weight of a prior that keeps the scale from falling below 1. Without it, a few unlucky
    /// validation rows drive the scale to zero, and the model then names one class whatever the text.
    pub scale_prior: f64,
    /// The weight of a prior that keeps biases near zero, so that a few validation rows cannot move
    /// the boundary far.
    pub bias_prior: f64,
    /// The search ends once a step changes the loss by less than this share.
    pub tolerance: f64,
}

#[derive(Clone)]
pub struct Calibration {
    pub scale: f32,
    pub biases: Vec<f32>,
}

impl Calibration {
    const SCALE: &str = "calibration.scale";
    const BIASES: &str = "calibration.bias";

    pub fn scaled(scale: f32, classes: usize) -> Self {
        Self {
            scale,
            biases: vec![0.0; classes],
        }
    }

    pub fn save(self, tensors: &mut Tensors) {
        tensors.insert(Self::SCALE, Tensor::new(&[1, 1], vec![self.scale]));
        tensors.insert(
            Self::BIASES,
            Tensor::new(&[1, self.biases.len()], self.biases),
        );
    }

    pub fn load(tensors: &Tensors, classes: usize) -> Result<Self, TensorsError> {
        Ok(Self {
            scale: tensors.real(Self::SCALE, &[1, 1])?.to_f32()[0],
            biases: tensors.real(Self::BIASES, &[1, classes])?.to_f32(),
        })
    }

    /// From `[rows, classes]` margins.
    pub fn probabilities(&self, mut margins: Vec<f32>) -> Vec<f32> {
        for row in margins.chunks_exact_mut(self.biases.len()) {
            for (margin, bias) in row.iter_mut().zip(&self.biases) {
                *margin = *margin * self.scale + bias;
            }
            let peak = row.iter().copied().fold(f32::MIN, f32::max);
            for logit in row.iter_mut() {
                *logit = (*logit - peak).exp();
            }
            let sum: f32 = row.iter().sum();
            for share in row.iter_mut() {
                *share /= sum;
            }
        }
        margins
    }

    /// Minimises the log loss from here, by Newton steps on each parameter alone, halved until they
    /// help. Returns the loss too.
    pub fn refine(
        &self,
        margins: &[f32],
        labels: &[u32],
        class_weights: &[f32],
        fitting: Fitting,
    ) -> (Self, f64) {
        let mut best = self.clone();
        let (mut loss, mut step) = best.assess(margins, labels, class_weights, fitting);
        let mut size = 1.0;
        for _ in 0..MAX_STEPS {
            let moved = |value: f32, step: f64| value - (size * step) as f32;
            let biases = best
                .biases
                .iter()
                .zip(&step[1..])
                .map(|(&bias, &step)| moved(bias, step))
                .collect();
            // A negative scale would turn the classifier upside down on the word of a few rows.
            let next = Self {
                scale: moved(best.scale, step[0]).max(best.scale / 2.0),
                biases,
            };
            let (next_loss, next_step) = next.assess(margins, labels, class_weights, fitting);
            if (loss - next_loss).abs() < fitting.tolerance * loss {
                break;
            } else if next_loss < loss {
                best = next;
                loss = next_loss;
                step = next_step;
                size = (size * 1.5).min(1.0);
            } else {
                size /= 2.0;
            }
        }
        (best, loss)
    }

    /// The loss, and the Newton step for the scale and then for each bias.
    fn assess(
        &self,
        margins: &[f32],
        labels: &[u32],
        class_weights: &[f32],
        fitting: Fitting,
    ) -> (f64, Vec<f64>) {
        let Fitting {
            scale_prior,
            bias_prior,
            ..
        } = fitting;
        let classes = self.biases.len();
        // Softened targets keep the scale finite when no validation row is wrong.
        let doubt = 1.0 / (labels.len() as f64 + 2.0);
        let biases = || self.biases.iter().map(|&bias| f64::from(bias));
        let mut loss: f64 = biases().map(|bias| bias_prior / 2.0 * bias * bias).sum();
        let mut slopes: Vec<f64> = [0.0]
            .into_iter()
            .chain(biases().map(|bias| bias_prior * bias))
            .collect();
        let mut curvatures: Vec<f64> = [1e-9]
            .into_iter()
            .chain(biases().map(|_| bias_prior))
            .collect();
        let scale = f64::from(self.scale);
        if scale_prior > 0.0 && scale < 1.0 {
            loss += scale_prior / 2.0 * scale.ln().powi(2);
            slopes[0] += scale_prior * scale.ln() / scale;
            curvatures[0] += scale_prior / (scale * scale);
        }
        let probabilities = self.probabilities(margins.to_vec());
        let rows = margins
            .chunks(classes)
            .zip(probabilities.chunks(classes))
            .zip(labels);
        for ((margins, shares), &label) in rows {
            let weight = f64::from(class_weights[label as usize]);
            let mean: f64 = margins
                .iter()
                .zip(shares)
                .map(|(margin, share)| f64::from(margin * share))
                .sum();
            for class in 0..classes {
                let margin = f64::from(margins[class]);
                let share = f64::from(shares[class]);
                let target = if class == label as usize {
                    1.0 - doubt
                } else {
                    doubt / (classes - 1) as f64
                };
                loss -= weight * target * share.max(1e-30).ln();
                slopes[0] += weight * (share - target) * margin;
                curvatures[0] += weight * share * (margin - mean).powi(2);
                slopes[1 + class] += weight * (share - target);
                curvatures[1 + class] += weight * share * (1.0 - share);
            }
        }
        (
            loss,
            slopes
                .iter()
                .zip(curvatures)
                .map(|(slope, curvature)| slope / curvature)
                .collect(),
        )
    }
}

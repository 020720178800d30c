//! One class against the rest: an SVM with squared hinge loss, by dual coordinate descent (Hsieh et al. 2008).

use rand::seq::SliceRandom;
use tenfold_common::seed::Generator;

use crate::job::Observer;

/// The solution is accepted once no row's projected gradient is larger.
const TOLERANCE: f32 = 0.02;
const MAX_PASSES: usize = 300;

pub struct Problem<'a> {
    /// Each row's distinct features, starting with the bias.
    pub rows: &'a [Vec<u32>],
    pub positive: &'a [bool],
    /// What each row's loss is multiplied by.
    pub costs: &'a [f32],
    pub features: usize,
}

/// Side by side, since both are read at random.
#[derive(Clone, Copy)]
struct Feature {
    ratio: f32,
    weight: f32,
}

impl Problem<'_> {
    /// What each feature adds to the margin. `beta` is the SVM's share against plain naive Bayes.
    pub fn solve(&self, beta: f32, generator: Generator, observer: &mut dyn Observer) -> Vec<f32> {
        let (mut features, seen) = self.ratios();
        self.descend(&mut features, generator, observer);
        let magnitude = features[1..].iter().map(|feature| f64::from(feature.weight.abs())).sum::<f64>() / seen;
        let mixed = |feature: &Feature| feature.ratio * ((1.0 - beta) * magnitude as f32 + beta * feature.weight);
        std::iter::once(beta * features[0].weight).chain(features[1..].iter().map(mixed)).collect()
    }

    /// Log-count ratios with add-one smoothing, and how many features these rows hold. The others count for nothing.
    fn ratios(&self) -> (Vec<Feature>, f64) {
        let mut counts = vec![[0_u32; 2]; self.features];
        let mut totals = [0.0; 2];
        for (row, &positive) in self.rows.iter().zip(self.positive) {
            row[1..].iter().for_each(|&feature| counts[feature as usize][usize::from(positive)] += 1);
            totals[usize::from(positive)] += (row.len() - 1) as f64;
        }
        let seen = counts.iter().filter(|&&counts| counts != [0, 0]).count() as f64;
        let balance = ((totals[0] + seen) / (totals[1] + seen)) as f32;
        let feature = |&[negative, positive]: &[u32; 2]| {
            let ratio = ((positive + 1) as f32 / (negative + 1) as f32 * balance).ln();
            Feature { ratio: if negative + positive == 0 { 0.0 } else { ratio }, weight: 0.0 }
        };
        let mut features: Vec<Feature> = counts.iter().map(feature).collect();
        features[0].ratio = 1.0;
        (features, seen)
    }

    fn descend(&self, features: &mut [Feature], mut generator: Generator, observer: &mut dyn Observer) {
        let length = |row: &Vec<u32>| row.iter().map(|&feature| features[feature as usize].ratio.powi(2)).sum();
        let squared_lengths: Vec<f32> = self.rows.iter().map(length).collect();
        let mut duals = vec![0.0; self.rows.len()];
        let mut active: Vec<usize> = (0..self.rows.len()).collect();
        let mut far = f32::INFINITY;
        for _ in 0..MAX_PASSES {
            let (complete, mut worst) = (active.len() == self.rows.len(), 0.0_f32);
            active.shuffle(&mut generator);
            // A row well beyond the margin is set aside until the others have settled.
            active.retain(|&at| {
                let (row, sign, ridge) =
                    (&self.rows[at], if self.positive[at] { 1.0 } else { -1.0 }, 0.5 / self.costs[at]);
                let margin: f32 =
                    row.iter().map(|&feature| features[feature as usize]).map(|f| f.ratio * f.weight).sum();
                let gradient = sign * margin - 1.0 + ridge * duals[at];
                if duals[at] == 0.0 && gradient >= 0.0 {
                    return gradient <= far;
                }
                worst = worst.max(gradient.abs());
                let change = (-gradient / (squared_lengths[at] + ridge)).max(-duals[at]);
                duals[at] += change;
                for &feature in row {
                    let feature = &mut features[feature as usize];
                    feature.weight += change * sign * feature.ratio;
                }
                true
            });
            observer.advanced();
            far = worst;
            if worst < TOLERANCE {
                if complete {
                    return;
                }
                (active, far) = ((0..self.rows.len()).collect(), f32::INFINITY);
            }
        }
    }
}

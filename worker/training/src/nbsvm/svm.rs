//! One class against the rest: an SVM with squared hinge loss, by dual coordinate descent (Hsieh et
//! al. 2008).

use rand::seq::SliceRandom;
use tenfold_common::seed::Generator;

use super::features::Row;
use crate::job::Observer;
use crate::ops::prefetch;

/// The solution is accepted once no row's projected gradient is larger.
const TOLERANCE: f32 = 0.02;
const MAX_PASSES: usize = 300;
/// How many rows ahead their features are fetched from memory.
const LOOK_AHEAD: usize = 4;

pub struct Problem<'a> {
    pub rows: &'a [Row],
    pub positive: &'a [bool],
    /// What each row's loss is multiplied by.
    pub costs: &'a [f32],
    /// The number of features that rows may share.
    pub shared: usize,
}

/// The two values are stored together, because features are visited in random order.
#[derive(Clone, Copy)]
struct Feature {
    ratio: f32,
    weight: f32,
}

/// Log-count ratios with add-one smoothing.
struct Ratios {
    shared: Vec<Feature>,
    /// Of a feature that only one row holds: a negative one, or a positive one.
    lone: [f32; 2],
    /// How many features these rows hold. The others count for nothing.
    seen: f64,
}

/// In several running sums, so that one addition need not wait for the last.
fn sum_over(row: &[u32], features: &[Feature], term: impl Fn(Feature) -> f32) -> f32 {
    let (fours, rest) = row.as_chunks::<4>();
    let term = |&feature: &u32| term(features[feature as usize]);
    let sums = fours.iter().fold([0.0; 4], |sums, four| {
        std::array::from_fn(|at| sums[at] + term(&four[at]))
    });
    sums.into_iter().chain(rest.iter().map(term)).sum()
}

impl Problem<'_> {
    /// What each feature of these rows adds to the margin. `beta` is the SVM's share against plain
    /// naive Bayes.
    pub fn solve(&self, beta: f32, generator: Generator, observer: &mut dyn Observer) -> Vec<f32> {
        let mut ratios = self.ratios();
        let duals = self.descend(&mut ratios, generator, observer);
        let lone = duals.iter().enumerate().flat_map(|(at, dual)| {
            let ratio = ratios.lone[usize::from(self.positive[at])];
            std::iter::repeat_n(
                Feature {
                    ratio,
                    weight: dual * self.sign(at) * ratio,
                },
                self.rows[at].lone,
            )
        });
        let features = ratios.shared[1..].iter().copied().chain(lone);
        let magnitude = features
            .clone()
            .map(|feature| f64::from(feature.weight.abs()))
            .sum::<f64>()
            / ratios.seen;
        let mut weights = vec![beta * ratios.shared[0].weight];
        for f in features {
            weights.push(f.ratio * ((1.0 - beta) * magnitude as f32 + beta * f.weight));
        }
        weights
    }

    fn sign(&self, row: usize) -> f32 {
        if self.positive[row] { 1.0 } else { -1.0 }
    }

    fn ratios(&self) -> Ratios {
        let mut counts = vec![[0_u32; 2]; self.shared];
        let mut totals = [0.0; 2];
        for (row, &positive) in self.rows.iter().zip(self.positive) {
            for &feature in row.shared[1..].iter() {
                counts[feature as usize][usize::from(positive)] += 1;
            }
            totals[usize::from(positive)] += (row.shared.len() - 1 + row.lone) as f64;
        }
        let lone: usize = self.rows.iter().map(|row| row.lone).sum();
        let seen = (counts.iter().filter(|&&counts| counts != [0, 0]).count() + lone) as f64;
        let balance = ((totals[0] + seen) / (totals[1] + seen)) as f32;
        let ratio = |[negative, positive]: [u32; 2]| match negative + positive {
            0 => 0.0,
            _ => ((positive + 1) as f32 / (negative + 1) as f32 * balance).ln(),
        };
        let mut shared: Vec<_> = counts
            .into_iter()
            .map(|counts| Feature {
                ratio: ratio(counts),
                weight: 0.0,
            })
            .collect();
        shared[0].ratio = 1.0;
        Ratios {
            shared,
            lone: [[1, 0], [0, 1]].map(ratio),
            seen,
        }
    }

    /// Sets the shared features' weights, and returns each row's dual variable.
    fn descend(
        &self,
        ratios: &mut Ratios,
        mut generator: Generator,
        observer: &mut dyn Observer,
    ) -> Vec<f32> {
        let features = &mut ratios.shared[..];
        let coordinate = |row: usize| {
            let shared = &self.rows[row].shared[..];
            let lone = self.rows[row].lone;
            // A lone feature's weight follows its row's dual alone, just as the squared hinge's own
            // term does.
            let ridge = 0.5 / self.costs[row]
                + lone as f32 * ratios.lone[usize::from(self.positive[row])].powi(2);
            let curvature = ridge + sum_over(shared, features, |f| f.ratio * f.ratio);
            Coordinate {
                row,
                shared,
                sign: self.sign(row),
                ridge,
                curvature,
                dual: 0.0,
            }
        };
        let mut all: Vec<Coordinate> = (0..self.rows.len()).map(coordinate).collect();
        let mut active = all.len();
        let mut far = f32::INFINITY;
        for _ in 0..MAX_PASSES {
            let complete = active == all.len();
            let mut worst = 0.0_f32;
            let mut kept = 0;
            all[..active].shuffle(&mut generator);
            for at in 0..active {
                if let Some(soon) = all.get(at + LOOK_AHEAD) {
                    prefetch(soon.shared);
                }
                let gradient = all[at].gradient(features);
                if all[at].dual > 0.0 || gradient < 0.0 {
                    worst = worst.max(gradient.abs());
                    all[at].descend(gradient, features);
                } else if gradient > far {
                    // A row well beyond the margin is set aside until the others have settled.
                    continue;
                }
                all.swap(kept, at);
                kept += 1;
            }
            observer.advanced();
            (active, far) = if worst < TOLERANCE {
                (all.len(), f32::INFINITY)
            } else {
                (kept, worst)
            };
            if worst < TOLERANCE && complete {
                break;
            }
        }
        let mut duals = vec![0.0; all.len()];
        for coordinate in all.iter() {
            duals[coordinate.row] = coordinate.dual;
        }
        duals
    }
}

/// A row's dual variable with all that a step on it needs, so that shuffled rows are still read in
/// order.
struct Coordinate<'a> {
    row: usize,
    shared: &'a [u32],
    sign: f32,
    ridge: f32,
    curvature: f32,
    dual: f32,
}

impl Coordinate<'_> {
    fn gradient(&self, features: &[Feature]) -> f32 {
        self.sign * sum_over(self.shared, features, |f| f.ratio * f.weight) - 1.0
            + self.ridge * self.dual
    }

    fn descend(&mut self, gradient: f32, features: &mut [Feature]) {
        let change = (-gradient / self.curvature).max(-self.dual);
        self.dual += change;
        for &feature in self.shared {
            let feature = &mut features[feature as usize];
            feature.weight += change * self.sign * feature.ratio;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use tenfold_common::seed::generator;

    use super::*;

    struct Silent;

    impl Observer for Silent {}

    #[test]
    fn lone_features_get_the_weights_that_visiting_them_would_give() {
        let mut dice = generator(0, "rows", &[]);
        let mut row = |at: usize| Row {
            shared: (0..30)
                .filter(|&f| f == 0 || dice.random_bool(0.2))
                .collect(),
            lone: at % 7,
        };
        let folded: Vec<Row> = (0..200).map(&mut row).collect();
        let mut next = 30..;
        let spell_out = |row: &Row| Row {
            shared: row
                .shared
                .iter()
                .copied()
                .chain(next.by_ref().take(row.lone))
                .collect(),
            lone: 0,
        };
        let spelled: Vec<Row> = folded.iter().map(spell_out).collect();
        let positive: Vec<bool> = folded
            .iter()
            .map(|row| row.shared.contains(&1) || row.lone == 3)
            .collect();
        let [found, expected] =
            [(&folded, 30), (&spelled, next.start as usize)].map(|(rows, shared)| {
                let problem = Problem {
                    rows,
                    positive: &positive,
                    costs: &[1.0; 200],
                    shared,
                };
                problem.solve(0.9, generator(0, "svm", &[]), &mut Silent)
            });
        assert!(
            found.len() == expected.len()
                && expected[30..].iter().any(|weight| weight.abs() > 0.05)
        );
        assert!(
            found
                .iter()
                .zip(&expected)
                .all(|(found, expected)| (found - expected).abs() < 1e-3)
        );
    }
}

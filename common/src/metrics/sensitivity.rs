//! How much a score depends on single rows, which bounds how sure anyone can be of it.

use indexmap::IndexSet;

use super::{Metric, Objective, Scored, loss, predicted, ranking};

/// Changing rows moves a score most in the rarest classes, so only this many are tried.
const TRIED_CLASSES: usize = 8;

/// How far a score could move if a few rows had come out otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reach {
    pub down: f64,
    pub up: f64,
}

/// The cells of the confusion matrix that hold a row.
pub(super) struct Cells {
    /// A label and a prediction.
    filled: IndexSet<(usize, usize), foldhash::fast::RandomState>,
    of_rows: Vec<u32>,
}

impl Scored<'_> {
    /// Each row's first-order effect on the score. They sum to zero, and the sum of their squares
    /// is the score's variance over test sets of this size.
    pub fn influences(&self, objective: Objective) -> Vec<f64> {
        let rows = self.labels.len() as f64;
        let mut effects: Vec<f64> = match objective.metric {
            Metric::LogLoss => self
                .rows()
                .map(|(label, row)| loss(row[label]) / rows)
                .collect(),
            Metric::RocAuc => ranking::auc(self).1,
            _ => self.slopes(objective),
        };
        let mean = effects.iter().sum::<f64>() / rows;
        for effect in &mut effects {
            *effect -= mean;
        }
        effects
    }

    /// For each row, the slope of the score in the weight of its cell of the confusion matrix.
    fn slopes(&self, objective: Objective) -> Vec<f64> {
        const NUDGE: f64 = 1.0 / 1024.0;
        let cells = self.cells.get_or_init(|| {
            let mut filled = IndexSet::default();
            let of_rows = self
                .rows()
                .map(|(label, row)| filled.insert_full((label, predicted(row))).0 as u32)
                .collect();
            Cells { filled, of_rows }
        });
        let score = self.score(objective);
        let mut tally = self.tally.clone();
        let mut slopes = Vec::with_capacity(cells.filled.len());
        for &(label, guess) in &cells.filled {
            tally.add(label, guess, NUDGE);
            slopes.push((objective.of_tally(&tally) - score) / NUDGE);
            tally.add(label, guess, -NUDGE);
        }
        cells
            .of_rows
            .iter()
            .map(|&cell| slopes[cell as usize])
            .collect()
    }

    /// The most that `score`, which is that of these rows, moves if so many `rows` of one class
    /// come out otherwise.
    pub fn reach(&self, objective: Objective, score: f64, rows: f64) -> Reach {
        let tally = &self.tally;
        let mut present: Vec<usize> = (0..tally.classes())
            .filter(|&class| tally.rows(class) > 0.0)
            .collect();
        match objective.metric {
            // Rows on which the model would have known nothing, or everything.
            Metric::LogLoss => {
                let step = rows * (tally.classes() as f64).ln() / self.labels.len() as f64;
                Reach {
                    down: step,
                    up: step,
                }
            }
            // Rows that would have been ranked last, or first.
            Metric::RocAuc => {
                let weights = if present.len() > 2 {
                    present.iter().map(|&class| tally.presence(class)).sum()
                } else {
                    1.0
                };
                let step = |&class: &usize| {
                    let weight = if present.len() > 2 {
                        tally.presence(class) / weights
                    } else {
                        1.0
                    };
                    weight * (rows / tally.rows(class)).min(1.0)
                };
                let step = present.iter().map(step).fold(0.0, f64::max);
                Reach {
                    down: step * score,
                    up: step * (1.0 - score),
                }
            }
            _ => {
                present.sort_by(|&a, &b| tally.rows(a).total_cmp(&tally.rows(b)));
                let largest = present.last().copied();
                present.truncate(TRIED_CLASSES);
                present.extend(largest);
                present.extend(objective.positive.map(|class| class as usize));
                self.reach_of_tally(objective, rows, &present)
            }
        }
    }

    fn reach_of_tally(&self, objective: Objective, rows: f64, classes: &[usize]) -> Reach {
        let score = self.score(objective);
        let mut tally = self.tally.clone();
        let mut reach = Reach::default();
        let mut try_moving = |label: usize, from: usize, to: usize, rows: f64| {
            tally.add(label, from, -rows);
            tally.add(label, to, rows);
            let change = objective.of_tally(&tally) - score;
            tally.add(label, to, -rows);
            tally.add(label, from, rows);
            reach = Reach {
                down: reach.down.max(-change),
                up: reach.up.max(change),
            };
        };
        let all = 0..self.tally.classes();
        for &label in classes {
            let hits = self.tally.hits(label);
            let misses = self.tally.rows(label) - hits;
            let others = all.clone().filter(|&other| other != label);
            let usual_mistake = others.max_by(|&a, &b| {
                self.tally
                    .false_alarms(a)
                    .total_cmp(&self.tally.false_alarms(b))
            });
            let others = [
                usual_mistake,
                classes.first().copied(),
                classes.last().copied(),
            ]
            .into_iter()
            .flatten();
            for other in others {
                if other != label {
                    try_moving(label, label, other, rows.min(hits));
                    try_moving(
                        label,
                        other,
                        label,
                        rows.min(misses).min(self.tally.false_alarms(other)),
                    );
                }
            }
        }
        reach
    }
}

//! What the models get wrong: their confusions, and the rows that most of them miss.

use std::collections::BTreeMap;

use tenfold_common::target::Target;

use crate::folds::{Answer, Folds};

/// By label and prediction. Each row counts once for each repeat.
pub type Confusions = BTreeMap<(usize, usize), usize>;

pub struct HardRow {
    pub row: usize,
    /// What the model that doubts the label most says instead.
    pub predicted: String,
    pub wrong: usize,
}

/// How the models fare on one row.
#[derive(Clone, Default)]
struct RowErrors {
    /// The models that get it wrong in most repeats.
    wrong: usize,
    /// The sum of their doubts.
    total: f32,
    /// The greatest doubt of a model that is wrong, and the outputs behind it, as it decided them.
    greatest: (f32, String),
}

/// Judges one row's outputs.
pub struct Judge {
    /// A number is wrong if it is further off than this, the standard deviation.
    spread: f64,
    room: Vec<u32>,
}

impl Judge {
    pub fn new(folds: &Folds) -> Self {
        let spread = folds.dataset.targets.spread(folds.dataset.rows.len());
        Self {
            spread: spread.unwrap_or(1.0),
            room: Vec::new(),
        }
    }

    /// How far the outputs are from the target.
    fn doubt(&self, target: Target, outputs: &[f32]) -> f32 {
        match target {
            Target::Class(class) => 1.0 - outputs[class as usize],
            Target::Labels(_) => outputs
                .iter()
                .enumerate()
                .map(|(label, output)| (f32::from(target.has(label)) - output).abs())
                .sum(),
            Target::Number(number) => ((f64::from(outputs[0]) - number).abs() / self.spread) as f32,
        }
    }

    /// The model's answer, and whether it is right.
    pub fn judge(
        &mut self,
        answer: &Answer,
        target: Target,
        outputs: &[f32],
    ) -> (Target<'_>, bool) {
        let is_near = matches!(target, Target::Number(_)) && self.doubt(target, outputs) <= 1.0;
        let said = answer.predictions.decision.answer(outputs, &mut self.room);
        (said, is_near || said == target)
    }
}

/// Gathers the errors of one model after another.
pub struct Mistakes {
    rows: Vec<RowErrors>,
    models: usize,
}

impl Mistakes {
    pub fn new(folds: &Folds) -> Self {
        Self {
            rows: vec![RowErrors::default(); folds.dataset.rows.len()],
            models: 0,
        }
    }

    pub fn add(&mut self, folds: &Folds, answers: &[Answer]) -> Confusions {
        let repeats = answers.len() / folds.per_repeat();
        let mut judge = Judge::new(folds);
        let mut confusions = Confusions::new();
        let mut misses = vec![0; self.rows.len()];
        for answer in answers {
            for (row, target, outputs) in folds.rows_of(answer) {
                let errors = &mut self.rows[row];
                let doubt = judge.doubt(target, outputs);
                let (said, is_right) = judge.judge(answer, target, outputs);
                if let (Target::Class(label), Target::Class(guess)) = (target, said) {
                    *confusions
                        .entry((label as usize, guess as usize))
                        .or_default() += 1;
                }
                errors.total += doubt / repeats as f32;
                misses[row] += usize::from(!is_right);
                if !is_right && doubt > errors.greatest.0 {
                    errors.greatest = (doubt, folds.show(said));
                }
            }
        }
        for (errors, misses) in self.rows.iter_mut().zip(misses) {
            errors.wrong += usize::from(2 * misses > repeats);
        }
        self.models += 1;
        confusions
    }

    /// The rows that most models get wrong, the surest mistakes first.
    pub fn hard_rows(self) -> Vec<HardRow> {
        let rows = self.rows.into_iter().enumerate();
        let mut hard = Vec::from_iter(rows.filter(|(_, errors)| 2 * errors.wrong > self.models));
        hard.sort_by(|(_, a), (_, b)| b.wrong.cmp(&a.wrong).then(b.total.total_cmp(&a.total)));
        hard.into_iter()
            .map(|(row, errors)| HardRow {
                row,
                predicted: errors.greatest.1,
                wrong: errors.wrong,
            })
            .collect()
    }
}

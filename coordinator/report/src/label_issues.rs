//! The rows whose labels are probably wrong, by confident learning (Northcutt et al. 2021).

use tenfold_common::metrics::scorer;
use tenfold_common::target::{Target, Values};
use tenfold_common::text::{csv_cell, readable};

use crate::folds::{Answer, Folds};

/// A number is suspect if its error is over so many times the median one: about 3.4 standard deviations.
const TIMES_MEDIAN_ERROR: f32 = 5.0;

pub struct LabelIssue {
    pub row: usize,
    pub suggested: String,
    /// The probability of its label, and of the suggestion. For a number, neither.
    pub probabilities: Option<[f32; 2]>,
    /// Whether confident learning counts it as wrong. Otherwise the models only prefer another class.
    pub is_confident: bool,
    /// The less, the likelier a mistake.
    support: f32,
}

/// The mean of several models' out-of-fold outputs, which doubts a sound label less often than any one.
#[derive(Default)]
pub struct Panel {
    pub models: Vec<String>,
    rows: Vec<u32>,
    outputs: Vec<f32>,
    loss: f64,
}

impl Panel {
    /// A model joins if the mean has a lower loss with it. `answers` are one repeat's.
    pub fn consider(&mut self, folds: &Folds, model: &str, answers: &[Answer]) {
        self.rows = answers
            .iter()
            .flat_map(|answer| &folds.tests[answer.fold].rows)
            .copied()
            .collect();
        let mut mean = Vec::from_iter(
            answers
                .iter()
                .flat_map(|answer| &answer.predictions.probabilities)
                .copied(),
        );
        let earlier = self.models.len() as f32;
        for (own, others) in mean.iter_mut().zip(&self.outputs) {
            *own = (*own + earlier * others) / (earlier + 1.0);
        }
        let truth = folds.dataset.targets.values.select(&self.rows);
        let loss = scorer(&truth, &mean, &vec![false; mean.len()], 1).loss();
        if self.models.is_empty() || loss < self.loss {
            self.models.push(model.to_owned());
            self.outputs = mean;
            self.loss = loss;
        }
    }

    /// The likeliest mistake comes first.
    pub fn issues(&self, folds: &Folds) -> Vec<LabelIssue> {
        let truth = folds.dataset.targets.values.select(&self.rows);
        let cases = Vec::from_iter(truth.iter().zip(self.outputs.chunks(folds.width())));
        let mut found = match &truth {
            _ if cases.is_empty() => Vec::new(),
            Values::Classes(_) => wrong_classes(folds, &cases),
            Values::Labels(_) => wrong_labels(folds, &cases),
            Values::Numbers(numbers) => wrong_numbers(folds, numbers, &self.outputs),
        };
        found.sort_by(|a, b| a.support.total_cmp(&b.support));
        for issue in &mut found {
            issue.row = self.rows[issue.row] as usize;
        }
        found
    }
}

type Case<'a> = (Target<'a>, &'a [f32]);

/// For each class, the mean probability that it gets in the rows that have it, or that lack it. A row with more
/// is confidently of that class, or confidently not.
fn thresholds(cases: &[Case], has_it: bool) -> Vec<f32> {
    let mut sums = vec![(0.0, 0.0_f64); cases[0].1.len()];
    for (target, outputs) in cases {
        for (class, (sum, count)) in sums
            .iter_mut()
            .enumerate()
            .filter(|(class, _)| target.has(*class) == has_it)
        {
            *sum += f64::from(outputs[class]);
            *count += 1.0;
        }
    }
    // A class with no such rows gets NaN, which no probability passes.
    sums.into_iter()
        .map(|(sum, count)| (sum / count) as f32)
        .collect()
}

/// Every row for which the models prefer another class. They are confident if that class reaches its threshold,
/// or if they rule the row's own class out as surely as they do in the rows of other classes.
fn wrong_classes(folds: &Folds, cases: &[Case]) -> Vec<LabelIssue> {
    let least = thresholds(cases, true);
    let elsewhere = thresholds(cases, false);
    let issue = |(row, (target, outputs)): (usize, &Case)| {
        let own = target.members()[0] as usize;
        let best = tenfold_common::metrics::predicted(outputs);
        let is_confident = outputs[best] >= least[best] || outputs[own] <= elsewhere[own];
        (best != own).then(|| LabelIssue {
            row,
            is_confident,
            suggested: folds.class_names()[best].clone(),
            probabilities: Some([outputs[own], outputs[best]]),
            support: outputs[own],
        })
    };
    cases.iter().enumerate().filter_map(issue).collect()
}

/// Each label is a question of yes or no. A row's probabilities are those of its most doubtful answer.
fn wrong_labels(folds: &Folds, cases: &[Case]) -> Vec<LabelIssue> {
    let yes = thresholds(cases, true);
    let no = thresholds(cases, false);
    let issue = |(row, (target, outputs)): (usize, &Case)| {
        let mut suggested = Vec::new();
        let mut least = None;
        for (label, &probability) in outputs.iter().enumerate() {
            let has_it = target.has(label);
            let is_wrong = if has_it {
                probability <= no[label].min(0.5)
            } else {
                probability >= yes[label].max(0.5)
            };
            if is_wrong {
                least = Some(
                    if has_it {
                        probability
                    } else {
                        1.0 - probability
                    }
                    .min(least.unwrap_or(1.0)),
                );
            }
            if has_it != is_wrong {
                suggested.push(label as u32);
            }
        }
        let suggested = Target::Labels(&suggested).show(folds.class_names());
        least.map(|least| LabelIssue {
            row,
            suggested,
            probabilities: Some([least, 1.0 - least]),
            is_confident: true,
            support: least,
        })
    };
    cases.iter().enumerate().filter_map(issue).collect()
}

fn wrong_numbers(folds: &Folds, numbers: &[f64], outputs: &[f32]) -> Vec<LabelIssue> {
    let errors = Vec::from_iter(
        numbers
            .iter()
            .zip(outputs)
            .map(|(&number, output)| (number as f32 - output).abs()),
    );
    let median = tenfold_common::models::median(errors.iter().map(|&error| error.into()))
        .unwrap_or(0.0) as f32;
    let far = (0..errors.len()).filter(|&row| errors[row] > TIMES_MEDIAN_ERROR * median);
    far.map(|row| LabelIssue {
        row,
        suggested: folds.show(Target::Number(outputs[row].into())),
        probabilities: None,
        is_confident: true,
        support: -errors[row],
    })
    .collect()
}

/// `label-issues/DATASET.csv`.
pub fn csv(folds: &Folds, issues: &[LabelIssue]) -> String {
    let dataset = &folds.dataset;
    let mut out = format!(
        "row,{}label,suggested,p_label,p_suggested,confident,place,text\n",
        if dataset.ids.is_empty() { "" } else { "id," }
    );
    for LabelIssue {
        row,
        suggested,
        probabilities,
        is_confident,
        ..
    } in issues
    {
        let mut cells = vec![dataset.rows[*row].record.to_string()];
        cells.extend(dataset.ids.get(*row).cloned());
        cells.extend([dataset.targets.show(*row), suggested.clone()]);
        cells.extend(
            probabilities
                .map(|both| both.map(|one| one.to_string()))
                .unwrap_or_default(),
        );
        cells.push(is_confident.to_string());
        cells.push(folds.notes.describe(*row).unwrap_or_default());
        cells.push(readable(&dataset.rows[*row].text).replace('\n', " "));
        out += &Vec::from_iter(cells.iter().map(|cell| csv_cell(cell))).join(",");
        out.push('\n');
    }
    out
}

//! The scores of one finished model on rows that it has never seen.

use std::collections::BTreeMap;

use tenfold_common::dataset::Dataset;
use tenfold_common::metrics::{Estimate, Metric, Objective, scorer};

use crate::folds::TestUnits;
use crate::scoring::metrics_for;
use crate::stats::rows::estimate;

/// What a model says of every row of a dataset.
pub struct Answers {
    /// `[rows, classes]`, or a number for each row.
    pub outputs: Vec<f32>,
    /// For each probability, whether the model names that class or label.
    pub named: Vec<bool>,
}

/// The intervals hold only the doubt that comes from the rows, since the model is fixed. A metric is
/// left out if the rows lack the class that it is about.
pub fn scores(
    dataset: &Dataset,
    answers: &Answers,
    ranking: Metric,
    positive: Option<u32>,
) -> BTreeMap<Metric, Estimate> {
    let target = dataset.targets.kind();
    let truth = &dataset.targets.values;
    let units = TestUnits::of(dataset);
    let by_outputs = scorer(truth, &answers.outputs, &answers.named, 1);
    // With a threshold, the class that is named need not be the most probable one.
    let certain = Vec::from_iter(answers.named.iter().map(|&is_named| f32::from(is_named)));
    let by_answers = target.is_class().then(|| scorer(truth, &certain, &[], 1));

    let mut scores = BTreeMap::new();
    for metric in metrics_for(target, ranking, positive) {
        let scored = by_answers
            .as_ref()
            .filter(|_| !metric.reads_probabilities())
            .unwrap_or(&by_outputs);
        let objective = Objective::new(metric, positive);
        let score = estimate(
            &**scored,
            objective,
            units.of_rows.iter().copied(),
            units.rows_per_text,
        );
        scores.extend(score.map(|score| (metric, score)));
    }
    scores
}

//! What the HTML report shows beyond the numbers of `results.json`: confusions, attention, hard
//! rows and searches.

use std::collections::BTreeMap;

use crate::results::ReportedState;
use tenfold_common::metrics::{Metric, predicted};
use tenfold_common::study::Dimension;
use tenfold_common::task::Attention;
use tenfold_common::text::tokens;

use crate::Error;
use crate::compare::RankedModel;
use crate::folds::{Answer, Folds};
use crate::model::ModelReport;
use crate::sweep::early_scores;

/// How many of the best models the report shows in detail.
pub const CLOSER_LOOKS: usize = 12;
const EXAMPLES_OF_EACH_KIND: usize = 3;
const HARD_ROWS: usize = 15;
const MAX_WORDS: usize = 150;
const MAX_CHARACTERS: usize = 500;

#[derive(Default)]
pub struct Exhibits {
    pub models: Vec<ModelDetails>,
    pub hard_rows: Vec<HardRow>,
    pub searches: Vec<SearchHistory>,
}

pub struct ModelDetails {
    pub model: String,
    pub repeats: usize,
    /// By label and prediction. Each row counts once for each repeat.
    pub confusions: BTreeMap<(usize, usize), usize>,
    pub examples: Vec<Example>,
}

pub struct Example {
    pub record: u32,
    pub label: usize,
    pub predicted: usize,
    pub confidence: f32,
    /// Each token with the space before it, and its weight over the greatest.
    pub words: Vec<(String, f32)>,
    pub is_cut: bool,
}

pub struct HardRow {
    pub record: u32,
    pub text: String,
    pub label: usize,
    /// What the model that doubts the label most says instead.
    pub predicted: usize,
    pub wrong: usize,
}

pub struct SearchHistory {
    pub model: String,
    pub metric: Metric,
    pub dimensions: Vec<Dimension>,
    /// In the order proposed.
    pub trials: Vec<Trial>,
}

pub struct Trial {
    pub name: String,
    pub state: ReportedState,
    /// On the folds that all variants have.
    pub score: f64,
    /// Its place in each dimension, from 0 to 1.
    pub places: Vec<f64>,
}

/// How the models fare on one row.
#[derive(Clone, Copy, Default)]
struct RowErrors {
    /// The models that get it wrong in most repeats.
    wrong: usize,
    /// The sum of the probabilities that they give to other classes than the label.
    total: f32,
    greatest: (f32, usize),
}

impl Exhibits {
    pub fn new(
        folds: &Folds,
        models: &[ModelReport],
        ranked: &[RankedModel],
    ) -> Result<Self, Error> {
        let mut exhibits = Self::default();
        let classes = folds.class_names().len();
        let mut doubts = vec![RowErrors::default(); folds.dataset.rows.len()];
        for (model, best) in ranked
            .iter()
            .filter_map(|entrant| Some((entrant.report, entrant.report.record.winner()?)))
        {
            let answers = folds.answers(best)?;
            let repeats = answers.len() / folds.per_repeat();
            let mut confusions = BTreeMap::new();
            let mut mistakes = vec![0; doubts.len()];
            for answer in &answers {
                let test = &folds.tests[answer.fold];
                let rows = test
                    .rows
                    .iter()
                    .zip(&test.labels)
                    .zip(answer.predictions.probabilities.chunks(classes));
                for ((&row, &label), probabilities) in rows {
                    let doubt = &mut doubts[row as usize];
                    let guess = predicted(probabilities);
                    let own = 1.0 - probabilities[label as usize];
                    *confusions.entry((label as usize, guess)).or_default() += 1;
                    doubt.total += own / repeats as f32;
                    if guess != label as usize {
                        mistakes[row as usize] += 1;
                        doubt.greatest = if own > doubt.greatest.0 {
                            (own, guess)
                        } else {
                            doubt.greatest
                        };
                    }
                }
            }
            for (doubt, mistakes) in doubts.iter_mut().zip(mistakes) {
                doubt.wrong += usize::from(2 * mistakes > repeats);
            }
            if exhibits.models.len() < CLOSER_LOOKS {
                exhibits.models.push(ModelDetails {
                    model: model.name().to_owned(),
                    repeats,
                    confusions,
                    examples: examples(folds, &answers[..folds.per_repeat().min(answers.len())]),
                });
            }
        }
        let mut hard: Vec<(usize, RowErrors)> = doubts
            .into_iter()
            .enumerate()
            .filter(|(_, doubt)| 2 * doubt.wrong > ranked.len())
            .collect();
        hard.sort_by(|(_, a), (_, b)| b.wrong.cmp(&a.wrong).then(b.total.total_cmp(&a.total)));
        exhibits
            .hard_rows
            .extend(hard.into_iter().take(HARD_ROWS).map(|(index, doubt)| {
                let row = &folds.dataset.rows[index];
                let text = row.text.char_indices().nth(MAX_CHARACTERS).map_or_else(
                    || row.text.clone(),
                    |(end, _)| format!("{}…", &row.text[..end]),
                );
                HardRow {
                    record: row.record,
                    text,
                    label: folds.dataset.classes().labels[index] as usize,
                    predicted: doubt.greatest.1,
                    wrong: doubt.wrong,
                }
            }));
        exhibits.searches.extend(
            models
                .iter()
                .filter(|model| model.is_swept())
                .map(|model| history(folds, model)),
        );
        Ok(exhibits)
    }
}

/// Sampled rows of about a sentence, some that were got right and some that were got wrong.
fn examples(folds: &Folds, answers: &[Answer]) -> Vec<Example> {
    let example = |answer: &Answer, (row, attention): &(u32, Attention)| {
        let at = folds.tests[answer.fold].rows.binary_search(row).ok()?;
        let classes = folds.class_names().len();
        let row = &folds.dataset.rows[*row as usize];
        let probabilities = &answer.predictions.probabilities[at * classes..][..classes];
        let peak = attention
            .words
            .iter()
            .copied()
            .fold(f32::MIN_POSITIVE, f32::max);
        let mut end = 0;
        let spans = tokens(&row.text).map(|token| {
            row.text[std::mem::replace(&mut end, token.span.end)..token.span.end].to_owned()
        });
        let words = spans
            .zip(
                attention
                    .words
                    .iter()
                    .map(|weight| (weight / peak).clamp(0.0, 1.0)),
            )
            .take(MAX_WORDS)
            .collect::<Vec<_>>();
        let is_cut = tokens(&row.text).nth(words.len()).is_some();
        let predicted = predicted(probabilities);
        Some(Example {
            record: row.record,
            label: folds.tests[answer.fold].labels[at] as usize,
            predicted,
            confidence: probabilities[predicted],
            words,
            is_cut,
        })
    };
    let mut all: Vec<Example> = answers
        .iter()
        .flat_map(|answer| {
            answer
                .predictions
                .attention
                .iter()
                .filter_map(|found| example(answer, found))
        })
        .collect();
    all.sort_by_key(|example| (example.is_cut, example.words.len().abs_diff(20)));
    let (right, wrong): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|example| example.label == example.predicted);
    [right, wrong]
        .into_iter()
        .flat_map(|kind| kind.into_iter().take(EXAMPLES_OF_EACH_KIND))
        .collect()
}

fn history(folds: &Folds, model: &ModelReport) -> SearchHistory {
    let mut trials = Vec::new();
    let scored = model
        .record
        .variants
        .iter()
        .zip(early_scores(folds, &model.variants));
    for (variant, score) in scored {
        let Some(score) = score else { continue };
        let values = model.model.sweep.iter().zip(&variant.point);
        let places = values
            .map(|(dimension, value)| dimension.domain.place(value))
            .collect();
        trials.push(Trial {
            name: variant.name.clone(),
            state: variant.state.into(),
            score,
            places,
        });
    }
    let metric = if folds.layout.fixed_test {
        folds.protocol().metric
    } else {
        folds.metric
    };
    SearchHistory {
        model: model.name().to_owned(),
        metric,
        dimensions: model.model.sweep.clone(),
        trials,
    }
}

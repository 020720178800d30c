//! A few test rows with the words that a model attended to.

use tenfold_common::target::Target;
use tenfold_common::task::Attention;
use tenfold_common::text::{readable, tokens, weighed_tokens};

use crate::folds::{Answer, Folds};
use crate::mistakes::Judge;

const EXAMPLES_OF_EACH_KIND: usize = 3;

pub struct Example {
    pub row: String,
    pub label: String,
    /// With its probability, if it is a class.
    pub predicted: String,
    pub is_right: bool,
    /// Each token with the space before it, and its weight over the greatest.
    pub words: Vec<(String, f32)>,
    /// Whether the text goes on past what the model read.
    pub is_cut: bool,
}

/// Sampled rows of about a sentence, some that were got right and some that were got wrong.
pub fn examples(folds: &Folds, answers: &[Answer]) -> Vec<Example> {
    let mut judge = Judge::new(folds);
    let mut example = |answer: &Answer, (row, attention): &(u32, Attention)| {
        let at = folds.tests[answer.fold].rows.binary_search(row).ok()?;
        let (index, target, outputs) = folds.rows_of(answer).nth(at)?;
        let row = &folds.dataset.rows[index];
        let peak = attention
            .words
            .iter()
            .copied()
            .fold(f32::MIN_POSITIVE, f32::max);
        let mut end = 0;
        let spans = weighed_tokens(&row.text, attention.words.len()).map(|token| {
            readable(&row.text[std::mem::replace(&mut end, token.span.end)..token.span.end])
        });
        let words = spans
            .zip(
                attention
                    .words
                    .iter()
                    .map(|weight| (weight / peak).clamp(0.0, 1.0)),
            )
            .collect::<Vec<_>>();
        let is_cut = tokens(&row.text).nth(words.len()).is_some();
        let (said, is_right) = judge.judge(answer, target, outputs);
        let mut predicted = folds.show(said);
        if let Target::Class(class) = said {
            predicted += &format!(" ({:.0}%)", 100.0 * outputs[class as usize]);
        }
        (!words.is_empty()).then(|| Example {
            row: folds.name_of_row(index),
            label: folds.show(target),
            predicted,
            is_right,
            words,
            is_cut,
        })
    };
    let mut all = Vec::new();
    for answer in answers {
        all.extend(
            answer
                .predictions
                .attention
                .iter()
                .filter_map(|found| example(answer, found)),
        );
    }
    all.sort_by_key(|example| (example.is_cut, example.words.len().abs_diff(20)));
    let (right, wrong): (Vec<_>, Vec<_>) = all.into_iter().partition(|example| example.is_right);
    [right, wrong]
        .into_iter()
        .flat_map(|kind| kind.into_iter().take(EXAMPLES_OF_EACH_KIND))
        .collect()
}

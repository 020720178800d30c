//! `predictions/DATASET.csv`.

use std::io::Write;

use crate::results::{ReportedState, VariantResult};
use tenfold_common::metrics::predicted;
use tenfold_common::text::csv_cell;

use crate::Error;
use crate::folds::Folds;
use crate::model::ModelReport;

/// Of a larger sweep only the best are written, or the file would run to billions of lines.
const MAX_VARIANTS: usize = 200;
const BUFFER_BYTES: usize = 1 << 20;

pub fn write(
    folds: &Folds,
    models: &[ModelReport],
    send: impl Fn(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let classes: Vec<String> = folds
        .class_names()
        .iter()
        .map(|class| csv_cell(class))
        .collect();
    let columns: Vec<String> = folds
        .class_names()
        .iter()
        .map(|class| csv_cell(&format!("p_{class}")))
        .collect();
    let mut out = format!(
        "variant,repeat,fold,row,label,predicted,{}\n",
        columns.join(",")
    )
    .into_bytes();
    for (model, variant) in models.iter().flat_map(|model| {
        written(folds, model)
            .into_iter()
            .map(move |variant| (model, variant))
    }) {
        for answer in folds.answers(&model.record.variants[variant])? {
            let fold = &folds.layout.folds[answer.fold];
            let rows = &folds.tests[answer.fold].rows;
            let start = format!(
                "{},{},{},",
                csv_cell(&model.variants[variant].variant),
                fold.repeat,
                fold.fold
            );
            for (&row, probabilities) in rows
                .iter()
                .zip(answer.predictions.probabilities.chunks(classes.len()))
            {
                let label = folds.dataset.classes().labels[row as usize];
                let row = &folds.dataset.rows[row as usize];
                write!(
                    out,
                    "{start}{},{},{}",
                    row.record,
                    classes[label as usize],
                    classes[predicted(probabilities)]
                )
                .expect("writing to memory cannot fail");
                for &probability in probabilities {
                    out.push(b',');
                    out.extend_from_slice(ryu::Buffer::new().format(probability).as_bytes());
                }
                out.push(b'\n');
                if out.len() >= BUFFER_BYTES {
                    send(&out)?;
                    out.clear();
                }
            }
        }
    }
    send(&out)
}

fn written(folds: &Folds, model: &ModelReport) -> Vec<usize> {
    let worth = |at: usize| {
        let VariantResult { state, metrics, .. } = &model.variants[at];
        (
            model.record.search.winner == Some(at),
            *state == ReportedState::Complete,
            metrics
                .get(&folds.metric)
                .map(|score| folds.metric.merit(score.mean)),
        )
    };
    let mut variants: Vec<usize> = (0..model.variants.len()).collect();
    variants.sort_by(|&a, &b| {
        worth(b)
            .partial_cmp(&worth(a))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    variants.truncate(MAX_VARIANTS);
    variants.sort_unstable();
    variants
}

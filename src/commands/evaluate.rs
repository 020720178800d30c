//! `evaluate`.

use std::collections::BTreeMap;

use serde_json::json;
use tenfold_client::read::{Options, read_for_scoring};
use tenfold_common::dataset::{Dataset, TextColumns};
use tenfold_common::metrics::{Estimate, Metric};
use tenfold_common::target::Targets;
use tenfold_common::text::{list, printable};
use tenfold_report::evaluation::{self, Answers};
use tenfold_training::ensemble::Ensemble;
use tenfold_training::exported::Manifest;

use crate::args::Evaluate;
use crate::fault::Fault;
use crate::output::{print, table};

type Scores = BTreeMap<Metric, Estimate>;

pub fn evaluate(args: &Evaluate) -> Result<(), Fault> {
    let ensemble = Ensemble::open(&args.model)?;
    let manifest = &ensemble.manifest;
    let provenance = manifest.provenance.as_ref();
    let (mut dataset, mut notes) = read(args, manifest)?;
    if provenance.is_some_and(|known| known.data.content_hash == dataset.content_hash()) {
        notes.push(
            "these are the rows that the model learned from, so its scores on them are too high"
                .into(),
        );
    }
    let ranking = provenance.map_or_else(|| dataset.default_metric(), |known| known.metric);

    dataset.targets = dataset.targets.starting_with(&manifest.classes);
    notes.extend(unknown_classes(&dataset.targets, manifest)?);
    let own_positive = manifest
        .threshold
        .as_ref()
        .map(|threshold| &threshold.class)
        .or(provenance.and_then(|known| known.positive.as_ref()));
    let positive = args
        .reading
        .positive
        .as_ref()
        .or(own_positive)
        .map(String::as_str);
    let positive = dataset.positive(positive, ranking).map_err(Fault::input)?;
    let scores = evaluation::scores(&dataset, &answers(&ensemble, &dataset)?, ranking, positive);
    let positive = positive.map(|class| dataset.targets.names[class as usize].as_str());
    let earlier = cross_validated(manifest, positive);

    for note in &notes {
        tracing::warn!("{}", printable(note));
    }
    if args.json {
        let report = json!({
            "model": manifest.variant, "rows": dataset.rows.len(), "target": manifest.target, "metric": ranking, "positive": positive,
            "metrics": scores, "cross_validated": earlier, "notes": notes,
        });
        return Ok(print(format!("{report:#}"))?);
    }
    let mut rows = vec![Vec::from(
        ["metric", "on these rows", "cross-validated"].map(String::from),
    )];
    let mut scores = Vec::from_iter(scores);
    scores.sort_by_key(|(metric, _)| *metric != ranking);
    for (metric, score) in scores {
        let earlier = earlier.get(&metric).map(|earlier| earlier.show(metric));
        rows.push(vec![
            metric.heading(positive),
            score.show(metric),
            earlier.unwrap_or_default(),
        ]);
    }
    let title = format!(
        "{} on {} rows of {}, with 95% intervals",
        manifest.variant,
        dataset.rows.len(),
        args.data
    );
    Ok(print(format!("{}\n\n{}", printable(&title), table(rows)))?)
}

/// The rows, and what to know of reading them. Where no flag says otherwise, they are read as the study's were.
fn read(args: &Evaluate, manifest: &Manifest) -> Result<(Dataset, Vec<String>), Fault> {
    let entry = args.reading.dataset(&args.data);
    let mut options = entry.options;
    if options.fold.is_some()
        || options.time.is_some()
        || options
            .target
            .is_some_and(|target| target != manifest.target)
    {
        return Err(Fault::input(format!(
            "every row is scored, and the model predicts {}; leave out --fold, --time and --target",
            manifest.target
        )));
    } else if options.pair.is_some() && manifest.pair.is_none() {
        return Err(Fault::input(format!(
            "{} was not trained on pairs, so it takes no --pair",
            manifest.variant
        )));
    }
    let labelling = manifest
        .provenance
        .as_ref()
        .map(|known| known.data.labelling.clone())
        .unwrap_or_default();
    // A position says little of another table, and nor do the made-up columns of a folder.
    if let Some(TextColumns::Named(names)) = &manifest.text {
        if options.text.is_empty() {
            options.text.clone_from(names);
        }
        if options.label.is_empty() {
            options.label = labelling.label;
        }
    }
    let options = Options {
        pair: options.pair.or(manifest.pair.clone()),
        target: Some(manifest.target),
        labels: labelling.labels.into_iter().collect(),
        drop: labelling.drop,
        ..options
    };
    let reading = read_for_scoring(&entry.source, &options).map_err(|error| {
        Fault::input(format!("{error}. Unless --text and --label name others, the columns are those of the model's study"))
    })?;
    let notes = reading.notes();
    Ok((reading.dataset, notes))
}

/// A note on the classes that only the data has. If it has no others, it is not data for this model.
fn unknown_classes(targets: &Targets, manifest: &Manifest) -> Result<Option<String>, Fault> {
    let known = manifest.classes.len();
    let counts = targets.counts(usize::MAX);
    let unknown = list(&targets.names[known..]);
    match counts[known..].iter().sum::<usize>() {
        0 => Ok(None),
        _ if counts[..known].iter().all(|&rows| rows == 0) => Err(Fault::input(format!(
            "the data's classes are {unknown}, and the model knows none of them; its own are {}",
            list(&manifest.classes)
        ))),
        rows => Ok(Some(format!(
            "the model does not know the classes {unknown}, so their {rows} rows count as mistakes"
        ))),
    }
}

/// With a probability of 0 for the classes that the model does not know.
fn answers(ensemble: &Ensemble, dataset: &Dataset) -> Result<Answers, Fault> {
    fn widened<T: Clone + Default>(values: &[T], from: usize, to: usize) -> Vec<T> {
        let rows = values.chunks(from);
        rows.flat_map(|row| {
            row.iter()
                .cloned()
                .chain(std::iter::repeat_n(T::default(), to - from))
        })
        .collect()
    }
    let texts = Vec::from_iter(dataset.rows.iter().map(|row| row.text.clone()));
    let (outputs, named) = ensemble.answer_all(&texts)?;
    let from = ensemble.manifest.width();
    let to = dataset.targets.width();
    Ok(Answers {
        outputs: widened(&outputs, from, to),
        named: widened(&named, from, to),
    })
}

/// The study's scores that measure the same thing as those here.
fn cross_validated(manifest: &Manifest, positive: Option<&str>) -> Scores {
    let Some(provenance) = &manifest.provenance else {
        return Scores::new();
    };
    let mut scores = provenance.scores.clone();
    scores
        .retain(|metric, _| !metric.takes_positive() || provenance.positive.as_deref() == positive);
    if let Some(threshold) = &manifest.threshold {
        scores.retain(|metric, _| metric.reads_probabilities());
        if positive == Some(&threshold.class) {
            scores.extend([
                (Metric::Precision, threshold.precision),
                (Metric::Recall, threshold.recall),
            ]);
        }
    }
    scores
}

//! `predict`: reads texts as a table, as lines or as lines of JSON.

mod attention;
mod printer;

use std::io::{self, Read};
use std::path::Path;

use tenfold_client::read::{Cause, Fields, Options, is_named_as_table, read_texts, stream_lines};
use tenfold_common::dataset::TextColumns;
use tenfold_common::target::TargetKind;
use tenfold_common::text::{normalise, pair};
use tenfold_training::ensemble::{BATCH, Ensemble};
use tenfold_training::exported::Manifest;

use self::printer::Printer;
use crate::args::Predict;
use crate::fault::Fault;

pub fn predict(args: &Predict) -> Result<(), Fault> {
    let mut ensemble = Ensemble::open(&args.model)?;
    if args.fast {
        ensemble.prefer_speed();
    }
    let manifest = &ensemble.manifest;
    let misfit = if args.explain && !ensemble.has_attention() {
        Some("has no attention to show; --explain needs a model with attention pooling")
    } else if args.pair.is_some() && manifest.pair.is_none() {
        Some("was not trained on pairs, so it takes no --pair")
    } else if manifest.target == TargetKind::Number
        && (args.top.is_some() || args.threshold.is_some())
    {
        Some("predicts a number, so it takes no --top or --threshold")
    } else {
        None
    };
    if let Some(misfit) = misfit {
        return Err(Fault::input(format!("{} {misfit}", manifest.variant)));
    }

    let mut printer = Printer::new(&ensemble, args);
    let file = args.file.as_deref().filter(|file| *file != "-");
    let format = &args.format;
    let is_table = !args.text.is_empty()
        || args.pair.is_some()
        || args.id.is_some()
        || format.header.is_some()
        || format.separator.is_some()
        || format.inside.is_some()
        || file.is_some_and(is_named_as_table);
    if args.jsonl {
        label_json_lines(open(file)?, args, manifest, &mut printer)
    } else if is_table {
        label_table(file.unwrap_or("/dev/stdin"), args, manifest, &mut printer)
    } else {
        label_lines(open(file)?, args, manifest, &mut printer)
    }
}

fn open(file: Option<&str>) -> Result<Box<dyn Read>, Fault> {
    let Some(file) = file else {
        return Ok(Box::new(io::stdin().lock()));
    };
    if Path::new(file).is_dir() {
        return Err(Fault::input(format!(
            "{file} is a folder, not a file of texts"
        )));
    }
    let opened =
        std::fs::File::open(file).map_err(|error| Fault::input(format!("{file}: {error}")))?;
    Ok(Box::new(opened))
}

fn label_table(
    file: &str,
    args: &Predict,
    manifest: &Manifest,
    printer: &mut Printer,
) -> Result<(), Fault> {
    let options = Options {
        pair: args.pair.clone().or(manifest.pair.clone()),
        id: args.id.clone().or(manifest.id.clone()),
        is_id_optional: args.id.is_none(),
        ..args.format.options(&args.text)
    };
    let found = read_texts(&args.format.source(file), &options, manifest.text.as_ref())?;
    let mut ids = found.ids.chunks(BATCH);
    for texts in found.texts.chunks(BATCH) {
        printer.label(texts, ids.next().unwrap_or_default())?;
    }
    Ok(())
}

fn label_lines(
    source: impl Read,
    args: &Predict,
    manifest: &Manifest,
    printer: &mut Printer,
) -> Result<(), Fault> {
    stream_lines(source, args.format.encoding, |lines| {
        let mut texts = Vec::new();
        for (number, line) in (printer.rows + 1..).zip(lines) {
            texts.push(match line.split_once('\t') {
                _ if manifest.pair.is_none() || line.trim().is_empty() => normalise(line),
                Some((first, second)) => pair(&normalise(first), &normalise(second)),
                None => return Err(Fault::input(format!("line {number} has no tab, and this model reads pairs: a text, a tab and a second text"))),
            });
        }
        printer.label(&texts, &[])
    })
}

/// The records before a bad line are answered, and then it is refused.
fn label_json_lines(
    source: impl Read,
    args: &Predict,
    manifest: &Manifest,
    printer: &mut Printer,
) -> Result<(), Fault> {
    let fields = Fields {
        text: match &manifest.text {
            _ if !args.text.is_empty() => args.text.clone(),
            Some(TextColumns::Named(names)) => names.clone(),
            _ => vec!["text".into()],
        },
        pair: args.pair.clone().or(manifest.pair.clone()),
        id: args.id.clone().or(manifest.id.clone()),
        needs_id: args.id.is_some(),
    };
    let mut number = 0;
    // The first record decides, since the header must.
    let mut has_ids = None;
    stream_lines(source, args.format.encoding, |lines| {
        let mut texts = Vec::new();
        let mut ids = Vec::new();
        let read: Result<(), Cause> = lines.into_iter().try_for_each(|line| {
            number += 1;
            if !line.trim().is_empty() {
                let record = fields.read(line)?;
                if *has_ids.get_or_insert(record.id.is_some()) {
                    ids.push(record.id.unwrap_or_default());
                }
                texts.push(record.text);
            }
            Ok(())
        });
        printer.label(&texts, &ids)?;
        read.map_err(|cause| Fault::input(format!("line {number}: {cause}")))
    })
}

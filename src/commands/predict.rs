//! `predict`.

use std::io::{self, BufWriter, IsTerminal, Write};

use serde_json::{Map, Value, json};
use tenfold_client::read::{Cause, read_texts, stream_lines};
use tenfold_common::metrics::predicted;
use tenfold_common::task::Attention;
use tenfold_common::text::{Token, csv_cell, normalise, printable, tokens};
use tenfold_training::exported::Ensemble;

use crate::args::Predict;
use crate::fault::Fault;

const TABLES: [&str; 8] = [
    "csv", "tsv", "json", "jsonl", "xlsx", "parquet", "gz", "zip",
];
const BATCH: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Csv,
    Json,
    Colour,
}

struct Printer<'a> {
    ensemble: &'a Ensemble,
    style: Style,
    explain: bool,
    row: usize,
}

pub fn predict(args: &Predict) -> Result<(), Fault> {
    let mut ensemble = Ensemble::open(&args.model)?;
    if args.fast {
        ensemble.prefer_speed();
    }
    if args.explain && !ensemble.has_attention() {
        return Err(Fault::input(format!(
            "{} has no attention to show; --explain needs a model with attention pooling",
            ensemble.manifest.variant
        )));
    }
    let colours = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let style = match (args.json, args.explain) {
        (false, true) if colours => Style::Colour,
        (false, false) => Style::Csv,
        _ => Style::Json,
    };
    let mut printer = Printer {
        ensemble: &ensemble,
        style,
        explain: args.explain,
        row: 0,
    };
    let file = args.file.as_deref().filter(|file| *file != "-");
    let is_table = |file: &str| {
        file.rsplit_once('.')
            .is_some_and(|(_, end)| TABLES.contains(&end.to_lowercase().as_str()))
    };
    let format = &args.format;
    if !args.text.is_empty()
        || format.header.is_some()
        || format.separator.is_some()
        || format.inside.is_some()
        || file.is_some_and(is_table)
    {
        let source = args.format.source(file.unwrap_or("/dev/stdin"));
        let texts = read_texts(
            &source,
            &args.format.options(&args.text),
            ensemble.manifest.text.as_ref(),
        )?;
        return texts
            .chunks(BATCH)
            .try_for_each(|texts| printer.label(texts));
    }
    let source: Box<dyn io::Read> = match file {
        Some(file) if std::path::Path::new(file).is_dir() => {
            return Err(Fault::input(format!(
                "{file} is a folder, not a file of texts"
            )));
        }
        Some(file) => Box::new(
            std::fs::File::open(file)
                .map_err(|error| Fault::input(format!("{file}: {}", Cause::from(error))))?,
        ),
        None => Box::new(io::stdin().lock()),
    };
    stream_lines(source, args.format.encoding, |lines| {
        printer.label(&lines.into_iter().map(normalise).collect::<Vec<_>>())
    })
}

impl Printer<'_> {
    /// An empty text gets a row with no label, so that the output stays in step with the input.
    fn label(&mut self, texts: &[String]) -> Result<(), Fault> {
        let classes = &self.ensemble.manifest.classes;
        let labelled = self.ensemble.predict(texts, self.explain)?;
        let mut out = BufWriter::new(io::stdout().lock());
        let cells = classes
            .iter()
            .map(|class| csv_cell(class))
            .collect::<Vec<_>>();
        if self.row == 0 && self.style == Style::Csv {
            writeln!(
                out,
                "row,predicted,{}",
                classes
                    .iter()
                    .map(|class| csv_cell(&format!("p_{class}")))
                    .collect::<Vec<_>>()
                    .join(",")
            )?;
        }
        let rows = texts
            .iter()
            .zip(labelled.probabilities.chunks(classes.len()))
            .enumerate();
        for (at, (text, probabilities)) in rows {
            let row = self.row + at;
            let class = predicted(probabilities);
            let attention = labelled.attention.get(at);
            match self.style {
                Style::Csv if text.is_empty() => {
                    writeln!(out, "{row},{}", ",".repeat(classes.len()))?
                }
                Style::Csv => writeln!(
                    out,
                    "{row},{},{}",
                    cells[class],
                    probabilities
                        .iter()
                        .map(f32::to_string)
                        .collect::<Vec<_>>()
                        .join(",")
                )?,
                Style::Json if text.is_empty() => {
                    writeln!(out, "{}", json!({"row": row, "predicted": null}))?
                }
                Style::Json => {
                    let probabilities: Map<String, Value> = classes
                        .iter()
                        .cloned()
                        .zip(probabilities.iter().copied().map(number))
                        .collect();
                    let mut line = json!({"row": row, "predicted": classes[class], "probabilities": probabilities});
                    if let Some(attention) = attention {
                        explain(&mut line, text, attention);
                    }
                    writeln!(out, "{line}")?;
                }
                Style::Colour if text.is_empty() => writeln!(out)?,
                Style::Colour => {
                    let shaded = attention
                        .map(|attention| coloured(text, attention))
                        .unwrap_or_default();
                    writeln!(
                        out,
                        "\x1b[1m{}\x1b[0m {:.1}%\n{shaded}",
                        printable(&classes[class]),
                        100.0 * probabilities[class]
                    )?;
                }
            }
        }
        self.row += texts.len();
        Ok(out.flush()?)
    }
}

/// With the digits of single precision, and no more.
fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().ok().into()
}

/// The tokens that the model read, with their weights.
fn weighted<'a>(text: &'a str, attention: &Attention) -> Vec<(Token<'a>, f32)> {
    tokens(text).zip(attention.words.iter().copied()).collect()
}

fn sentences<'a, 'b>(
    words: &'b [(Token<'a>, f32)],
) -> impl Iterator<Item = &'b [(Token<'a>, f32)]> {
    words.chunk_by(|_, (next, _)| !next.starts_sentence)
}

fn explain(line: &mut Value, text: &str, attention: &Attention) {
    let words = weighted(text, attention);
    line["words"] = words
        .iter()
        .map(|(token, weight)| json!({"word": text[token.span.clone()], "weight": number(*weight)}))
        .collect();
    let sentence = |(words, &weight): (&[(Token, f32)], &f32)| json!({"text": text[words[0].0.span.start..words[words.len() - 1].0.span.end], "weight": number(weight)});
    line["sentences"] = sentences(&words)
        .zip(&attention.sentences)
        .map(sentence)
        .collect();
}

/// A line for each sentence, with its share, and its words shaded from white to red.
fn coloured(text: &str, attention: &Attention) -> String {
    const SHADES: [u8; 6] = [231, 230, 222, 215, 209, 203];
    let words = weighted(text, attention);
    let peak = attention
        .words
        .iter()
        .copied()
        .fold(f32::MIN_POSITIVE, f32::max);
    let mut out = String::new();
    for (sentence, share) in sentences(&words).zip(&attention.sentences) {
        out += &format!("{:4.0}% ", 100.0 * share);
        for (token, weight) in sentence {
            let space = if text[..token.span.start].ends_with(' ') {
                " "
            } else {
                ""
            };
            let word = printable(&text[token.span.clone()]);
            out += &match (weight / peak * 5.0).round() as usize {
                0 => format!("{space}{word}"),
                shade => format!(
                    "{space}\x1b[38;5;16;48;5;{}m{word}\x1b[0m",
                    SHADES[shade.min(5)]
                ),
            };
        }
        out.push('\n');
    }
    out
}

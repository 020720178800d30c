//! A model's answers as CSV, as JSON or in colour.

use std::io::{self, BufWriter, IsTerminal, Write};

use serde_json::{Map, Value, json};
use tenfold_common::target::{Decision, Target, TargetKind};
use tenfold_common::task::Attention;
use tenfold_common::text::{csv_cell, printable};
use tenfold_training::ensemble::Ensemble;

use super::attention::{coloured, explain};
use crate::args::Predict;
use crate::fault::Fault;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Csv,
    Json,
    Colour,
}

pub struct Printer<'a> {
    ensemble: &'a Ensemble,
    args: &'a Predict,
    decision: Decision,
    style: Style,
    /// The rows that it has printed.
    pub rows: usize,
}

/// What the model says of a text that is not empty.
struct Answer<'a> {
    text: &'a str,
    /// `None` if its class is below `--threshold`.
    predicted: Option<Target<'a>>,
    /// A number has neither.
    probabilities: &'a [f32],
    confidence: Option<f32>,
    attention: Option<&'a Attention>,
}

impl<'a> Printer<'a> {
    pub fn new(ensemble: &'a Ensemble, args: &'a Predict) -> Self {
        let colours = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let style = match (args.json, args.explain) {
            (false, true) if colours => Style::Colour,
            (false, false) => Style::Csv,
            _ => Style::Json,
        };
        let mut decision = ensemble.manifest.decision();
        if let (Decision::Labels(thresholds), Some(threshold)) = (&mut decision, args.threshold) {
            thresholds.fill(threshold);
        }
        Self {
            ensemble,
            args,
            decision,
            style,
            rows: 0,
        }
    }

    fn classes(&self) -> &'a [String] {
        &self.ensemble.manifest.classes
    }

    /// An empty text gets a row with no label, so that the output stays in step with the input.
    /// `ids` has one for each text, or none.
    pub fn label(&mut self, texts: &[String], ids: &[String]) -> Result<(), Fault> {
        if texts.is_empty() {
            return Ok(());
        }
        let manifest = &self.ensemble.manifest;
        let labelled = self.ensemble.predict(texts, self.args.explain)?;
        let mut out = BufWriter::new(io::stdout().lock());
        let columns = self.score_columns();
        if self.rows == 0 && self.style == Style::Csv {
            let id = if ids.is_empty() { "" } else { "id," };
            let names = columns.iter().map(|name| format!(",{}", csv_cell(name)));
            writeln!(out, "row,{id}predicted{}", String::from_iter(names))?;
        }
        let mut room = Vec::new();
        for (at, outputs) in labelled.probabilities.chunks(manifest.width()).enumerate() {
            let predicted = manifest.answer(&self.decision, outputs, &mut room);
            let confidence = confidence(predicted, outputs);
            let is_unsure = manifest.target.is_class() && confidence < self.args.threshold;
            let answer = (!texts[at].is_empty()).then(|| Answer {
                text: &texts[at],
                predicted: (!is_unsure).then_some(predicted),
                probabilities: &outputs[..manifest.classes.len()],
                confidence,
                attention: labelled.attention.get(at),
            });
            let row = self.rows + at;
            match (self.style, answer) {
                (Style::Csv, answer) => {
                    write!(out, "{row},")?;
                    if let Some(id) = ids.get(at) {
                        write!(out, "{},", csv_cell(id))?;
                    }
                    match answer {
                        Some(answer) => self.write_cells(&mut out, &answer)?,
                        None => writeln!(out, "{}", ",".repeat(columns.len()))?,
                    }
                }
                (Style::Json, answer) => {
                    writeln!(out, "{}", self.as_json(row, ids.get(at), answer))?
                }
                (Style::Colour, Some(answer)) => writeln!(out, "{}", self.in_colour(&answer))?,
                (Style::Colour, None) => writeln!(out)?,
            }
        }
        self.rows += texts.len();
        Ok(out.flush()?)
    }

    /// The names of the columns after `predicted`.
    fn score_columns(&self) -> Vec<String> {
        let mut names: Vec<String> = match self.args.top {
            None => self
                .classes()
                .iter()
                .map(|class| format!("p_{class}"))
                .collect(),
            Some(top) => (1..=self.classes().len().min(top as usize))
                .flat_map(|rank| [format!("top_{rank}"), format!("top_{rank}_p")])
                .collect(),
        };
        if self.ensemble.manifest.target != TargetKind::Number {
            names.push("confidence".into());
        }
        names
    }

    /// All classes in their order, or with `--top` the most probable first.
    fn shown(&self, answer: &Answer) -> Vec<(&'a String, f32)> {
        let mut shown = Vec::from_iter(
            self.classes()
                .iter()
                .zip(answer.probabilities.iter().copied()),
        );
        if let Some(top) = self.args.top {
            shown.sort_by(|a, b| b.1.total_cmp(&a.1));
            shown.truncate(top as usize);
        }
        shown
    }

    fn name(&self, answer: &Answer) -> String {
        answer
            .predicted
            .map(|predicted| predicted.show(self.classes()))
            .unwrap_or_default()
    }

    fn write_cells(&self, out: &mut impl Write, answer: &Answer) -> io::Result<()> {
        write!(out, "{}", csv_cell(&self.name(answer)))?;
        for (class, probability) in self.shown(answer) {
            if self.args.top.is_some() {
                write!(out, ",{}", csv_cell(class))?;
            }
            write!(out, ",{probability}")?;
        }
        if let Some(confidence) = answer.confidence {
            write!(out, ",{confidence}")?;
        }
        writeln!(out)
    }

    fn as_json(&self, row: usize, id: Option<&String>, answer: Option<Answer>) -> Value {
        let mut line = json!({"row": row});
        if let Some(id) = id {
            line["id"] = id.as_str().into();
        }
        let predicted = answer.as_ref().and_then(|answer| answer.predicted);
        line["predicted"] = predicted
            .map(|predicted| predicted.to_json(self.classes()))
            .into();
        let Some(answer) = answer else { return line };
        if let Some(confidence) = answer.confidence {
            let shown = self.shown(&answer).into_iter();
            line["probabilities"] = Map::from_iter(
                shown.map(|(class, probability)| (class.clone(), number(probability))),
            )
            .into();
            line["confidence"] = number(confidence);
        }
        if let Some(attention) = answer.attention {
            explain(&mut line, answer.text, attention);
        }
        line
    }

    fn in_colour(&self, answer: &Answer) -> String {
        let confidence = answer
            .confidence
            .map(|share| format!(" {:.1}%", 100.0 * share));
        let shaded = answer
            .attention
            .map(|attention| coloured(answer.text, attention));
        format!(
            "\x1b[1m{}\x1b[0m{}\n{}",
            printable(&self.name(answer)),
            confidence.unwrap_or_default(),
            shaded.unwrap_or_default()
        )
    }
}

/// The probability of the class. With several labels, that of the least sure of the choices to name one
/// or not.
fn confidence(predicted: Target, outputs: &[f32]) -> Option<f32> {
    let of_choice = |(label, &probability): (usize, &f32)| {
        if predicted.has(label) {
            probability
        } else {
            1.0 - probability
        }
    };
    match predicted {
        Target::Class(class) => Some(outputs[class as usize]),
        Target::Labels(_) => outputs.iter().enumerate().map(of_choice).reduce(f32::min),
        Target::Number(_) => None,
    }
}

/// With the digits of single precision, and no more.
pub fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().ok().into()
}

//! Each model's precision against its recall, and its predictions against what came true.

use maud::{Markup, html};
use tenfold_common::target::TargetKind;

use super::charts::{Axis, Dot, Plot};
use crate::curves::{Bin, Curves};
use crate::exhibits::Exhibits;
use crate::results::DatasetResult;

const HEIGHT: u32 = 150;

fn percent() -> Axis {
    Axis::over([0.0, 1.0], 100.0)
}

fn precision_recall(curves: &Curves) -> Markup {
    let lines = vec![("", curves.precision_recall.clone())];
    Plot {
        x: percent(),
        y: percent(),
        x_title: "recall %",
        dots: Vec::new(),
        lines,
    }
    .draw(HEIGHT)
}

fn reliability(curves: &Curves, target: TargetKind) -> Markup {
    let points = Vec::from_iter(curves.reliability.iter().map(Bin::means));
    let values = || {
        points
            .iter()
            .flat_map(|&(predicted, observed)| [predicted, observed])
    };
    let (ends, scale, x_title) = match target {
        TargetKind::Number => (
            [
                values().fold(f64::MAX, f64::min),
                values().fold(f64::MIN, f64::max),
            ],
            1.0,
            "predicted",
        ),
        _ => ([0.0, 1.0], 100.0, "probability %"),
    };
    let dot = |bin: &Bin| Dot {
        at: bin.means(),
        class: "",
        tip: format!("{} cases", bin.cases),
        label: None,
    };
    Plot {
        x: Axis::over(ends, scale),
        y: Axis::over(ends, scale),
        x_title,
        dots: curves.reliability.iter().map(dot).collect(),
        lines: vec![("warm", ends.map(|end| (end, end)).into()), ("", points)],
    }
    .draw(HEIGHT)
}

pub fn section(dataset: &DatasetResult, exhibits: &Exhibits) -> Markup {
    let looks = &exhibits.models;
    let subject = match (&dataset.positive, dataset.target) {
        (Some(class), _) => format!("\"{class}\""),
        (None, TargetKind::Labels) => "any label".into(),
        (None, _) => "the class that was named".into(),
    };
    html! {
        @if looks.iter().any(|look| !look.curves.precision_recall.is_empty()) {
            h3 { "Precision against recall" }
            p.note { "The precision of " (subject) ", in percent, as the threshold falls. " code { "export --min-precision" } " stores a threshold." }
            .cards { @for look in looks { .card { h4 { (look.model) } (precision_recall(&look.curves)) } } }
        }
        @if !looks.is_empty() {
            h3 { "Reliability" }
            p.note {
                @if dataset.target == TargetKind::Number { "The true mean of each tenth of the rows, by their predictions." }
                @else { "How often " (subject) " was right, in percent, at each probability." }
                " On the orange line, a prediction means what it says."
            }
            .cards { @for look in looks { .card { h4 { (look.model) } (reliability(&look.curves, dataset.target)) } } }
        }
    }
}

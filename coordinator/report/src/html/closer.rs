//! A closer look at the best models: how they learned, what they confuse, and where they look.

use maud::{Markup, html};
use tenfold_common::task::Epoch;

use super::charts::{Axis, Dot, Plot};
use super::next_steps::rows;
use super::{classes, reliability};
use crate::attention::Example;
use crate::exhibits::{Exhibits, ModelDetails};
use crate::results::{DatasetResult, Results, VariantResult};

const CURVES: usize = 10;

fn curves(variant: &VariantResult) -> Markup {
    let mut lines = Vec::new();
    let mut dots = Vec::new();
    for fold in variant.folds.iter().take(CURVES) {
        let line = |loss: fn(&Epoch) -> Option<f64>| {
            (1..)
                .map(f64::from)
                .zip(&fold.curve)
                .filter_map(|(at, epoch)| Some((at, loss(epoch)?)))
                .collect::<Vec<_>>()
        };
        let validation = line(|epoch| epoch.validation.map(|scores| scores.log_loss));
        let kept = validation
            .iter()
            .find(|point| point.0 == f64::from(fold.best_epoch));
        dots.extend(kept.map(|&at| Dot {
            at,
            class: "warm",
            tip: format!("fold {} kept epoch {}", fold.fold, fold.best_epoch),
            label: None,
        }));
        lines.extend([
            ("", line(|epoch| Some(epoch.train_loss))),
            ("warm", validation),
        ]);
    }
    let points = || lines.iter().flat_map(|(_, line)| line);
    let x = Axis::over(points().map(|point| point.0), 1.0).whole();
    let y = Axis::over(points().map(|point| point.1), 1.0);
    Plot {
        x,
        y,
        x_title: "epoch",
        dots,
        lines,
    }
    .draw(130)
}

fn example(example: &Example) -> Markup {
    html! {
        p.note {
            @if example.is_right { span.better { "Right" } } @else { span.wrong { "Wrong" } }
            ": " bdi { (example.row) } " is " bdi { (example.label) } ", and it said " bdi { (example.predicted) }
        }
        p.words dir="auto" {
            @for (word, heat) in &example.words {
                @if word.starts_with(char::is_whitespace) { " " }
                span.heat style=(format!("--heat:{heat:.2}")) { (word.trim_start()) }
            }
            @if example.is_cut { span.note { " … (the model read no further)" } }
        }
    }
}

pub fn section(results: &Results, dataset: &DatasetResult, exhibits: &Exhibits) -> Markup {
    let best = |look: &ModelDetails| {
        results
            .results
            .iter()
            .find(|found| found.model == look.model && found.is_winner_of(dataset))
    };
    let looks = Vec::from_iter(
        exhibits
            .models
            .iter()
            .filter_map(|look| Some((look, best(look)?))),
    );
    let trained = Vec::from_iter(
        looks
            .iter()
            .filter(|(_, variant)| variant.folds.iter().any(|fold| !fold.curve.is_empty())),
    );
    let attentive = Vec::from_iter(
        exhibits
            .models
            .iter()
            .filter(|look| !look.examples.is_empty()),
    );
    html! {
        @if looks.len() < dataset.leaderboard.len() { p.note { "These are the best " (looks.len()) " of " (dataset.leaderboard.len()) " models." } }
        @if !dataset.classes.is_empty() { (classes::section(dataset, &looks)) }
        (reliability::section(dataset, exhibits))
        @if !trained.is_empty() {
            h3 { "Learning curves" }
            p.note {
                "Loss on training rows in blue and on validation rows in orange, a line for each fold. Dots mark the epochs that were kept."
                @if trained.iter().any(|(_, variant)| variant.folds.len() > CURVES) { " The first " (CURVES) " folds are drawn." }
            }
            .cards { @for (look, variant) in trained { .card { h4 { (look.model) } (curves(variant)) } } }
        }
        @if !attentive.is_empty() {
            h3 { "Attention" }
            p.note { "Test rows, with each word shaded by its share of the model's attention. That shows where a model looks, not why it decides." }
            .cards { @for look in attentive { .card { h4 { (look.model) } @for found in &look.examples { (example(found)) } } } }
        }
        @if exhibits.hard_rows.count > 0 {
            h3 { "Rows that most models get wrong" }
            p.note {
                "The surest mistakes come first."
                @if dataset.classes.is_empty() { " A number is wrong if it is over a standard deviation off." }
            }
            (rows(&exhibits.hard_rows, ["predicted", "wrong"], "The predictions file has every row."))
        }
    }
}

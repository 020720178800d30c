//! The dashboard's pages. Each has a part that its script fetches again and again.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Html;
use maud::{Markup, html};
use tenfold_common::status::{Progress, Status, WorkerStatus, clock};
use tenfold_common::study::StudyId;
use tenfold_common::text::list;

use super::grid::grid;
use crate::core::record;
use crate::error::Error;
use crate::service::Shared;
use tenfold_report::Options;
use tenfold_report::html::charts::table;
use tenfold_report::html::{body, failures, harmless, page};

const SHOWN_WORKERS: usize = 200;

type Page = Result<Html<String>, Error>;

fn live_page(title: &str, content: &Markup) -> Html<String> {
    let body = html! { p #notice .conclusion.alarm hidden {} (content) script src="/live.js" {} };
    Html(page(title, "script-src 'self'; connect-src 'self'", &body))
}

pub async fn overview(State(shared): State<Arc<Shared>>) -> Page {
    let part = cluster(&shared.driver.status().await?);
    Ok(live_page(
        "Tenfold",
        &html! { h1 { "Tenfold" } #live data-source="/live" { (part) } },
    ))
}

pub async fn overview_part(State(shared): State<Arc<Shared>>) -> Page {
    Ok(Html(harmless(&cluster(&shared.driver.status().await?))))
}

pub async fn study(State(shared): State<Arc<Shared>>, Path(id): Path<StudyId>) -> Page {
    let (name, part) = folds(&shared, id).await?;
    let content = html! {
        a href="/" { "All studies" }
        h1 { (name) }
        #live data-source={ "/study/" (id.0) "/live" } { (part) }
        h2 { "The report so far" }
        #report data-source={ "/study/" (id.0) "/report" } { p.note { "Loading…" } }
    };
    Ok(live_page(&name, &content))
}

pub async fn study_part(State(shared): State<Arc<Shared>>, Path(id): Path<StudyId>) -> Page {
    Ok(Html(harmless(&folds(&shared, id).await?.1)))
}

pub async fn report_part(State(shared): State<Arc<Shared>>, Path(id): Path<StudyId>) -> Page {
    shared
        .read(move |snapshot| {
            Ok(Html(harmless(&body(&snapshot.report(
                id,
                &Options::default(),
                None,
            )?))))
        })
        .await
}

fn bar(study: &Progress) -> Markup {
    html! { progress max=(study.total().max(1)) value=(study.tasks.ended()) {} " " (study.tasks.ended()) " of " (study.total()) }
}

fn cluster(status: &Status) -> Markup {
    let study = |study: &Progress| {
        [
            html! { a href={ "/study/" (study.id.0) } { (study.name) } },
            html! { span class=(study.state) { (study.state) } },
            bar(study),
            html! { (study.tasks.failed) },
            html! { (study.seconds_left.map(clock).unwrap_or_default()) },
            html! { (study.waiting.join("; ")) },
        ]
    };
    let worker = |worker: &WorkerStatus| {
        let running = list(worker.running.iter().map(|attempt| &attempt.task));
        let slots = format!(
            "{} of {}",
            worker.running.len().min(worker.slots as usize),
            worker.slots
        );
        [
            worker.name.clone(),
            worker.state.to_string(),
            format!("{} ({})", worker.device, worker.hardware),
            slots,
            running,
        ]
    };
    let failed: Vec<_> = status
        .studies
        .iter()
        .take(5)
        .rev()
        .flat_map(|study| study.failures.clone())
        .collect();
    html! {
        @if let Some(error) = &status.storage_error { p.conclusion.alarm { (error) } }
        h2 { "Studies" }
        @if status.studies.is_empty() { p.note { "None yet. Send one with tenfold submit." } }
        @else { (table("prose", &["study", "state", "tasks", "failed", "left", "waiting"], status.studies.iter().map(study))) }
        h2 { "Workers (" (status.workers.len()) ")" }
        @if status.workers.is_empty() { p.note { "None is connected. Start one with tenfold worker." } }
        @else { (table("prose", &["worker", "state", "device", "busy", "training"], status.workers.iter().take(SHOWN_WORKERS).map(worker))) }
        (failures(&failed))
    }
}

/// The study's name, and its progress with its grid.
async fn folds(shared: &Shared, id: StudyId) -> Result<(String, Markup), Error> {
    let (progress, running) = shared
        .driver
        .call(move |core, db, now| {
            Ok((core.progress(db, id, now)?, core.scheduler.running_tasks()))
        })
        .await?;
    let grid = shared
        .read(move |snapshot| Ok(grid(&record(&snapshot.db, id)?, &running)))
        .await?;
    let markup = html! {
        p data-version={ (progress.state) (progress.tasks.ended()) } {
            span class=(progress.state) { (progress.state) } " " (bar(&progress)) " tasks"
            @if let Some(seconds) = progress.seconds_left { ", about " (clock(seconds)) " left" }
        }
        @for reason in &progress.waiting { p.note { (reason) } }
        @if let Some(fault) = &progress.fault { p.conclusion.alarm { (fault) } }
        (grid)
        (failures(&progress.failures))
    };
    Ok((progress.name, markup))
}

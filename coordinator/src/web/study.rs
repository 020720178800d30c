//! A study's page: its progress, its grid and its report so far.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Html;
use maud::{Markup, html};
use tenfold_common::status::clock;
use tenfold_common::study::{StudyId, StudyRef};
use tenfold_report::Options;
use tenfold_report::html::{body, harmless};

use super::grid::grid;
use super::parts::{Page, SHOWN_FAILURES, bar, dated_failures, live_page};
use crate::core::{lookup, record};
use crate::error::Error;
use crate::service::Shared;

/// The study with this number, or else the latest with this name.
async fn find(shared: &Shared, written: String) -> Result<StudyId, Error> {
    let reference = written.parse().map_or(StudyRef::Name(written), |number| {
        StudyRef::Number(StudyId(number))
    });
    shared
        .driver
        .call(move |_, db, _| lookup::latest(db, &reference))
        .await
}

pub async fn page(State(shared): State<Arc<Shared>>, Path(study): Path<String>) -> Page {
    let id = find(&shared, study).await?;
    let (name, part) = folds(&shared, id).await?;
    let content = html! {
        a href="/" { "All studies" }
        h1 { (id) " " (name) }
        #live data-source={ "/study/" (id.0) "/live" } { (part) }
        h2 { "The report" }
        #report data-source={ "/study/" (id.0) "/report" } { p.note { "Loading…" } }
    };
    Ok(live_page(&name, &content))
}

pub async fn part(State(shared): State<Arc<Shared>>, Path(study): Path<String>) -> Page {
    let (_, part) = folds(&shared, find(&shared, study).await?).await?;
    Ok(Html(harmless(&part)))
}

pub async fn report(State(shared): State<Arc<Shared>>, study: Option<Path<String>>) -> Page {
    let id = match study {
        Some(Path(study)) => find(&shared, study).await?,
        None => {
            shared
                .driver
                .call(|_, db, _| lookup::latest(db, &StudyRef::Latest))
                .await?
        }
    };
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

/// The study's name, and its progress with its grid.
async fn folds(shared: &Shared, id: StudyId) -> Result<(String, Markup), Error> {
    let (progress, running) = shared
        .driver
        .call(move |core, db, now| {
            Ok((core.progress(db, id, now)?, core.scheduler.running_tasks()))
        })
        .await?;
    let details = shared.read(move |snapshot| {
        let failures = snapshot.db.latest_failures(Some(id), SHOWN_FAILURES)?;
        Ok(html! { (grid(&record(&snapshot.db, id)?, &running)) (dated_failures(&failures)) })
    });
    let markup = html! {
        #progress data-version={ (progress.state) (progress.tasks.ended()) } {
            p {
                span class=(progress.state) { (progress.state) } " " (bar(&progress)) " tasks"
                @if let Some(seconds) = progress.seconds_left { ", about " (clock(seconds)) " left" }
            }
            @for reason in &progress.waiting { p.note { (reason) } }
            @if let Some(fault) = &progress.fault { p.conclusion.alarm { (fault) } }
        }
        (details.await?)
    };
    Ok((progress.name, markup))
}

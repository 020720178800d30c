//! The dashboard's first page: studies, workers and failures.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Html;
use maud::{Markup, html};
use tenfold_common::status::{Progress, StudyState, WorkerStatus, clock};
use tenfold_common::study::StudyRef;
use tenfold_common::text::list;
use tenfold_report::html::harmless;
use tenfold_report::html::tables::{Layout, Table};

use super::parts::{Page, SHOWN_FAILURES, bar, dated_failures, live_page, moment};
use crate::core::Core;
use crate::error::Error;
use crate::scheduler::{GoneWorker, Time};
use crate::service::Shared;
use crate::store::{Db, Submission};

const STUDIES_PER_PAGE: usize = 50;
const SHOWN_WORKERS: usize = 200;

type Arguments = Query<HashMap<String, String>>;

pub async fn page(State(shared): State<Arc<Shared>>, Query(query): Arguments) -> Page {
    let content = html! {
        h1 { "Tenfold" }
        h2 { "Studies" }
        input #filter type="search" aria-label="Filter" placeholder="Filter by name, number or state" value=[query.get("filter")];
        #live data-source="/live" { (cluster(&shared, &query).await?) }
        // The command may end before its user has opened the study's own page.
        @if shared.dashboard.as_ref().is_some_and(|dashboard| dashboard.ends_with_its_run) {
            h2 { "The report of this run" }
            #report data-source="/report" { p.note { "Loading…" } }
        }
    };
    Ok(live_page("Tenfold", &content))
}

pub async fn part(State(shared): State<Arc<Shared>>, Query(query): Arguments) -> Page {
    Ok(Html(harmless(&cluster(&shared, &query).await?)))
}

/// One page of the studies that fit the filter.
struct Listing {
    studies: Vec<(Progress, Time)>,
    first: usize,
    count: usize,
    /// It changes when the latest study's report does.
    version: String,
}

fn listing(core: &Core, db: &Db, now: Time, filter: &str, page: usize) -> Result<Listing, Error> {
    let mut found = db.find_studies(&StudyRef::Latest)?;
    let latest = found
        .first()
        .map(|latest| core.progress(db, latest.id, now))
        .transpose()?;
    let fits = |Submission {
                    id, name, state, ..
                }: &Submission| {
        let described = format!("{id} {name} {state}").to_lowercase();
        filter
            .to_lowercase()
            .split_whitespace()
            .all(|word| described.contains(word))
    };
    found.retain(fits);
    found.sort_by_key(|study| Reverse(study.state == StudyState::Running));
    let first = page.saturating_mul(STUDIES_PER_PAGE).min(found.len());
    let mut studies = Vec::new();
    for study in found[first..].iter().take(STUDIES_PER_PAGE) {
        studies.push((core.progress(db, study.id, now)?, study.submitted));
    }
    let version =
        latest.map(|study| format!("{} {} {}", study.id, study.state, study.tasks.ended()));
    Ok(Listing {
        studies,
        first,
        count: found.len(),
        version: version.unwrap_or_default(),
    })
}

async fn cluster(shared: &Shared, query: &HashMap<String, String>) -> Result<Markup, Error> {
    let filter = query.get("filter").cloned().unwrap_or_default();
    let page = query
        .get("page")
        .and_then(|page| page.parse().ok())
        .unwrap_or(0);
    let wanted = filter.clone();
    let gather = move |core: &mut Core, db: &Db, now| {
        let everyone = (core.scheduler.workers(now), core.scheduler.gone_workers());
        Ok((
            listing(core, db, now, &wanted, page)?,
            everyone,
            db.latest_failures(None, SHOWN_FAILURES)?,
        ))
    };
    let (mut listing, (present, mut gone), failures) = shared.driver.call(gather).await?;
    for (_, submitted) in &mut listing.studies {
        *submitted = shared.driver.signals.wall_time(*submitted);
    }
    for worker in &mut gone {
        worker.left = shared.driver.signals.wall_time(worker.left);
    }
    Ok(html! {
        @if let Some(error) = shared.driver.signals.storage_error() { p.conclusion.alarm { (error) } }
        #studies data-version=(listing.version) { (studies(&listing, &filter, page)) }
        #workers { (workers(&present, &gone)) }
        (dated_failures(&failures))
    })
}

fn studies(listing: &Listing, filter: &str, page: usize) -> Markup {
    let row = |(study, submitted): &(Progress, Time)| {
        let cells = [
            html! { a href={ "/study/" (study.id.0) } { (study.id) " " (study.name) } },
            html! { span class=(study.state) { (study.state) } @if study.tasks.failed > 0 { ", " (study.tasks.failed) " failed" } },
            bar(study),
            html! { (study.seconds_left.map(clock).unwrap_or_default()) },
            moment(*submitted),
            html! { (study.waiting.join("; ")) },
        ];
        (Some(study.id.to_string()), cells)
    };
    let end = listing.first + listing.studies.len();
    let link = |page: usize| {
        format!(
            "/?{}",
            form_urlencoded::Serializer::new(String::new())
                .append_pair("filter", filter)
                .append_pair("page", &page.to_string())
                .finish()
        )
    };
    html! {
        @if listing.count == 0 {
            p.note { @if filter.is_empty() { "None yet. Send one with tenfold submit." } @else { "No study fits the filter." } }
        } @else {
            (Table::new(Layout::Cards, &["study", "state", "tasks", "left", "submitted", "waiting"]).keyed_rows(listing.studies.iter().map(row)))
        }
        @if listing.studies.len() < listing.count {
            p.note {
                "These are " (listing.first + 1) " to " (end) " of " (listing.count) ". "
                @if page > 0 { a href=(link(page - 1)) { "Newer" } " " }
                @if end < listing.count { a href=(link(page + 1)) { "Older" } }
            }
        }
    }
}

fn workers(present: &[WorkerStatus], gone: &[GoneWorker]) -> Markup {
    let row = |worker: &WorkerStatus| {
        let cells = [
            html! { (worker.name) },
            html! { span class=(worker.state) { (worker.state) } },
            html! { (worker.device) " (" (worker.hardware) ")" },
            html! { (worker.running.len().min(worker.slots as usize)) " of " (worker.slots) },
            html! { (list(worker.running.iter().map(|attempt| &attempt.task))) },
        ];
        (Some(format!("{} {}", worker.name, worker.device)), cells)
    };

    let gone_row = |worker: &GoneWorker| {
        let cells = [
            html! { (worker.offer.name) },
            html! { span.gone { "gone" } },
            moment(worker.left),
            html! { (worker.why) },
        ];
        (Some(worker.offer.instance.clone()), cells)
    };
    html! {
        h2 { "Workers (" (present.len()) ")" }
        #present {
            @if present.is_empty() { p.note { "None is connected. Start one with tenfold worker." } } @else {
                (Table::new(Layout::Prose, &["worker", "state", "device", "busy", "training"]).at_most(SHOWN_WORKERS, "tenfold status --json lists them all.").keyed_rows(present.iter().map(row)))
            }
        }
        @if !gone.is_empty() { #gone { (Table::new(Layout::Cards, &["worker", "state", "since", "cause"]).keyed_rows(gone.iter().map(gone_row))) } }
    }
}

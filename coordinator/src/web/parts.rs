//! What the dashboard's pages share.

use std::time::SystemTime;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, PreEscaped, html};
use tenfold_common::status::Progress;
use tenfold_report::html::{failures, page};

use crate::error::Error;
use crate::scheduler::Time;
use crate::store::DatedFailure;

pub type Page = Result<Html<String>, Error>;

pub const SHOWN_FAILURES: u32 = 200;

/// Its script fetches each element with a `data-source` again and again.
pub fn live_page(title: &str, content: &Markup) -> Html<String> {
    let body = html! {
        style { (PreEscaped(include_str!("style.css"))) }
        p #notice .conclusion.alarm role="status" hidden {}
        (content)
        script type="module" src="/live.js" {}
    };
    Html(page(title, "script-src 'self'; connect-src 'self'", &body))
}

pub fn error_page(status: StatusCode, message: &str) -> Response {
    let body =
        html! { h1 { "Tenfold" } p.conclusion.alarm { (message) } a href="/" { "All studies" } };
    (status, Html(page("Tenfold", "", &body))).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let is_transient = matches!(self, Self::Storage(_) | Self::Interrupted);
        error_page(
            if is_transient {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::NOT_FOUND
            },
            &self.to_string(),
        )
    }
}

/// A moment since 1970. The script shows it in the reader's own time.
pub fn moment(at: Time) -> Markup {
    let written = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + at).to_string();
    html! { time datetime=(written) { (written) } }
}

pub fn bar(study: &Progress) -> Markup {
    html! { span.tasks { progress max=(study.total().max(1)) value=(study.tasks.ended()) {} " " (study.tasks.ended()) " of " (study.total()) } }
}

pub fn dated_failures(found: &[DatedFailure]) -> Markup {
    let cells = |DatedFailure {
                     study, name, at, ..
                 }: &DatedFailure| {
        vec![
            html! { a href={ "/study/" (study.0) } { (study) " " (name) } },
            at.map(moment).unwrap_or_default(),
        ]
    };
    html! {
        #failures {
            (failures::section(&["study", "time"], found.iter().map(|failure| (&failure.attempt, cells(failure)))))
            @if found.len() >= SHOWN_FAILURES as usize { p.note { "Only the latest " (SHOWN_FAILURES) " attempts are counted." } }
        }
    }
}

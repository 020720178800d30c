//! The read-only dashboard, the Prometheus metrics, and a health check for probes.

mod grid;
mod metrics;
mod pages;
mod tls;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::StartError;
use crate::credentials::{Credentials, Role};
use crate::error::Error;
use crate::service::Shared;

/// Anywhere but on loopback the dashboard speaks TLS, so that its token never crosses a network in
/// the clear.
fn is_secure(address: SocketAddr) -> bool {
    !address.ip().is_loopback()
}

pub fn link(address: SocketAddr, host: &str, credentials: &Credentials) -> String {
    format!(
        "{}://{host}/?token={}",
        if is_secure(address) { "https" } else { "http" },
        credentials.token(Role::Viewer).reveal()
    )
}

pub fn serve(
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
) -> Result<impl Future<Output = ()>, StartError> {
    let acceptor = is_secure(address)
        .then(|| tls::acceptor(&shared.credentials))
        .transpose()?;
    let router = Router::new()
        .route("/", get(pages::overview))
        .route("/live", get(pages::overview_part))
        .route("/study/{id}", get(pages::study))
        .route("/study/{id}/live", get(pages::study_part))
        .route("/study/{id}/report", get(pages::report_part))
        .route(
            "/live.js",
            get((
                [(header::CONTENT_TYPE, "text/javascript")],
                include_str!("live.js"),
            )),
        )
        .route("/metrics", get(metrics::metrics))
        .route("/demand", get(metrics::demand))
        .layer(middleware::from_fn_with_state(
            (shared.clone(), address),
            admit,
        ))
        .route("/healthz", get("ok\n"))
        .with_state(shared);
    Ok(async move {
        let served = match acceptor {
            Some(acceptor) => axum::serve(tls::Listener::new(listener, acceptor), router).await,
            None => axum::serve(listener, router).await,
        };
        tracing::error!("the dashboard has stopped: {served:?}");
    })
}

fn header_text(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

/// A link's token moves into a cookie, and so out of the address bar. The cookie only ever holds
/// the viewer's token.
async fn admit(
    State((shared, address)): State<(Arc<Shared>, SocketAddr)>,
    Query(query): Query<HashMap<String, String>>,
    request: Request,
    next: Next,
) -> Response {
    let may_look = |token: &str| {
        matches!(
            shared.credentials.role_of(token.as_bytes()),
            Some(Role::User | Role::Viewer)
        )
    };
    let headers = request.headers();
    let cookie = format!("tenfold{}=", address.port());
    let cookies = header_text(headers, header::COOKIE)
        .split(';')
        .filter_map(|found| found.trim().strip_prefix(&cookie));
    let admitted = cookies
        .chain(header_text(headers, header::AUTHORIZATION).strip_prefix("Bearer "))
        .any(may_look);
    let linked = query.get("token").is_some_and(|token| may_look(token));
    let mut response = if linked && header_text(headers, header::ACCEPT).contains("text/html") {
        let token = shared.credentials.token(Role::Viewer);
        let secure = if is_secure(address) { "; Secure" } else { "" };
        let cookie = format!(
            "{cookie}{}; Path=/; HttpOnly; SameSite=Lax{secure}",
            token.reveal()
        );
        (
            [(header::SET_COOKIE, cookie)],
            Redirect::to(&format!(
                "/{}",
                request.uri().path().trim_start_matches(['/', '\\'])
            )),
        )
            .into_response()
    } else if linked || admitted {
        next.run(request).await
    } else {
        (
            StatusCode::UNAUTHORIZED,
            "This page needs a token. Open the link that `tenfold status` prints.\n",
        )
            .into_response()
    };
    let fixed = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let is_transient = matches!(self, Self::Storage(_) | Self::Interrupted);
        (
            if is_transient {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::NOT_FOUND
            },
            self.to_string(),
        )
            .into_response()
    }
}

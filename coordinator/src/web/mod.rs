//! The read-only dashboard, the Prometheus metrics, and a health check for probes.

mod grid;
mod metrics;
mod overview;
mod parts;
mod study;
mod tls;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use self::parts::error_page;
use crate::StartError;
use crate::credentials::{Credentials, Role};
use crate::door::{Door, Strangers};
use crate::error::Error;
use crate::service::Shared;

/// Anywhere but on loopback the dashboard speaks TLS, so that its token never crosses a network in
/// the clear.
fn is_secure(address: SocketAddr) -> bool {
    !address.ip().is_loopback()
}

pub struct Dashboard {
    pub link: String,
    /// Whether it is that of `tenfold run`.
    pub ends_with_its_run: bool,
    is_ending: AtomicBool,
    /// When an open page last took the coordinator's pulse.
    last_seen: Mutex<Option<Instant>>,
}

impl Dashboard {
    pub fn new(
        address: SocketAddr,
        host: &str,
        credentials: &Credentials,
        ends_with_its_run: bool,
    ) -> Self {
        let scheme = if is_secure(address) { "https" } else { "http" };
        let link = format!(
            "{scheme}://{host}/?token={}",
            credentials.token(Role::Viewer).reveal()
        );
        Self {
            link,
            ends_with_its_run,
            is_ending: AtomicBool::new(false),
            last_seen: Mutex::default(),
        }
    }
}

/// It goes through the driver, so that it shows whether the coordinator works, and not only its web server.
async fn pulse(State(shared): State<Arc<Shared>>) -> Result<&'static str, Error> {
    shared.driver.call(|_, _, _| Ok(())).await?;
    let Some(dashboard) = &shared.dashboard else {
        return Ok("");
    };
    *dashboard
        .last_seen
        .lock()
        .unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    Ok(if dashboard.is_ending.load(Ordering::Relaxed) {
        "ending"
    } else {
        "running"
    })
}

/// Gives the pages that are open the time to learn that the run has ended, and to fetch its final report.
pub async fn see_off(shared: &Shared) {
    const BETWEEN_PULSES: Duration = Duration::from_secs(2);
    const LONGEST_REPORT: Duration = Duration::from_secs(30);
    let Some(dashboard) = &shared.dashboard else {
        return;
    };
    let last_seen = *dashboard
        .last_seen
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    if last_seen.is_some_and(|seen| seen.elapsed() < 2 * BETWEEN_PULSES) {
        dashboard.is_ending.store(true, Ordering::Relaxed);
        tokio::time::sleep(BETWEEN_PULSES).await;
        let _ = tokio::time::timeout(LONGEST_REPORT, shared.reads_ended()).await;
        // The last answer still has to be sent.
        tokio::time::sleep(BETWEEN_PULSES / 8).await;
    }
}

pub fn serve(
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
) -> Result<impl Future<Output = ()>, StartError> {
    let acceptor = is_secure(address)
        .then(|| tls::acceptor(&shared.credentials))
        .transpose()?;
    let door = Door::new(listener);
    let script = |source: &'static str| get(([(header::CONTENT_TYPE, "text/javascript")], source));
    let router = Router::new()
        .route("/", get(overview::page))
        .route("/live", get(overview::part))
        .route("/report", get(study::report))
        .route("/study/{id}", get(study::page))
        .route("/study/{id}/live", get(study::part))
        .route("/study/{id}/report", get(study::report))
        .route("/pulse", get(pulse))
        .route("/live.js", script(include_str!("live.js")))
        .route("/patch.js", script(include_str!("patch.js")))
        .fallback(async || error_page(StatusCode::NOT_FOUND, "There is no such page."))
        .route("/metrics", get(metrics::metrics))
        .route("/demand", get(metrics::demand))
        .layer(middleware::from_fn_with_state(
            (shared.clone(), address, door.strangers.clone()),
            admit,
        ))
        .route("/healthz", get("ok\n"))
        .with_state(shared)
        .into_make_service_with_connect_info::<SocketAddr>();
    Ok(async move {
        // Tapping a listener is what gives handlers its peers' addresses.
        let served = match acceptor {
            Some(acceptor) => {
                axum::serve(tls::Listener::new(door, acceptor).tap_io(|_| ()), router).await
            }
            None => axum::serve(door.tap_io(|_| ()), router).await,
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
    State((shared, address, strangers)): State<(Arc<Shared>, SocketAddr, Strangers)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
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
    if linked || admitted {
        strangers.remove(peer);
    }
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
        error_page(
            StatusCode::UNAUTHORIZED,
            "This page needs a token. Open the link that `tenfold status` or `tenfold run --web` prints.",
        )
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

//! Standard error: logs, and the progress bar that shares it with them.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tenfold_common::status::{FailedAttempt, Progress, StudyState, clock};
use tenfold_common::text::printable;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::args::LogFormat;
use crate::events;

/// Without a terminal: how soon a change is logged, and how often progress is logged with none.
const NEWS_INTERVAL: Duration = Duration::from_secs(2);
const QUIET_INTERVAL: Duration = Duration::from_secs(60);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For a person who is watching: no time, and a level only where it matters.
struct PlainFormat;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for PlainFormat
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        match *event.metadata().level() {
            Level::ERROR => write!(writer, "error: ")?,
            Level::WARN => write!(writer, "warning: ")?,
            _ => {}
        }
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}

/// Commands that are no `service` tell of tasks through their progress, so the parts that they
/// start stay quiet.
pub fn start_logging(format: LogFormat, service: bool) {
    let usual = if service {
        "error,tenfold=info"
    } else {
        "error,tenfold=info,tenfold_coordinator::core=error,tenfold_worker::attempt=error"
    };
    let filter = EnvFilter::try_from_env("TENFOLD_LOG").unwrap_or_else(|_| EnvFilter::new(usual));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| LogWriter)
        .log_internal_errors(false);
    match format {
        LogFormat::Json | LogFormat::Events => logs.json().flatten_event(true).init(),
        LogFormat::Text if service => logs
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .init(),
        LogFormat::Text => logs.with_ansi(false).event_format(PlainFormat).init(),
    }
}

/// Shows a study's progress: as a bar on a terminal, and as log lines elsewhere.
pub struct ProgressDisplay {
    bar: Option<ProgressBar>,
    /// When it last logged, how many tasks had ended, and whether nothing could run.
    logged: (Instant, (usize, bool)),
    told: Vec<FailedAttempt>,
    /// The causes whose output has been shown.
    causes: HashSet<String>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len} tasks  {elapsed}  {wide_msg}")
                .expect("the template is valid");
        let bar = || {
            BARS.add(
                ProgressBar::new(0)
                    .with_style(style)
                    .with_finish(ProgressFinish::AndClear),
            )
        };
        Self {
            bar: io::stderr().is_terminal().then(bar),
            logged: (Instant::now(), (0, false)),
            told: Vec::new(),
            causes: HashSet::new(),
        }
    }

    pub fn show(&mut self, progress: &Progress) {
        let new_failures = progress
            .failures
            .iter()
            .filter(|failure| !self.told.contains(failure));
        for failure in new_failures {
            let mut failure = failure.clone();
            if !self.causes.insert(failure.cause())
                && let Some((_, last)) = failure.message.rsplit_once('\n')
            {
                failure.message = format!("as above, {}", last.trim());
            }
            let lines = Vec::from_iter(failure.to_string().lines().map(printable));
            tracing::warn!("{}", lines.join("\n    "));
        }
        self.told.clone_from(&progress.failures);
        let done = progress.tasks.ended();
        let total = progress.total();
        let left = progress
            .seconds_left
            .map(|seconds| format!(", about {} left", clock(seconds)))
            .unwrap_or_default();
        let stuck = progress.running == 0 && !progress.waiting.is_empty();
        let note = if stuck {
            printable(&progress.waiting.join("; "))
        } else {
            format!("{} running{left}", progress.running)
        };
        if events::tell(|| json!({"event": "progress", "done": done, "total": total, "note": note}))
        {
            return;
        }
        if let Some(bar) = &self.bar {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(note);
        } else if progress.state == StudyState::Running {
            let has_news = self.logged.1 != (done, stuck);
            if self.logged.0.elapsed()
                > if has_news {
                    NEWS_INTERVAL
                } else {
                    QUIET_INTERVAL
                }
            {
                self.logged = (Instant::now(), (done, stuck));
                tracing::info!("{done} of {total} tasks done; {note}");
            }
        }
    }
}

//! The log on standard error.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const REPEAT_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Klog,
    Json,
    Pretty,
}

pub(crate) fn start(format: LogFormat, verbosity: i32) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .log_internal_errors(false);
    let layer = match format {
        LogFormat::Klog => layer.event_format(Klog).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
        LogFormat::Pretty => {
            let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            layer.with_ansi(colour).with_target(false).boxed()
        }
    };
    // This fails if a provider has set up a log of its own, which then gets our lines.
    let _ = tracing_subscriber::registry().with(layer).with(targets(verbosity)).try_init();

    // A driver's panic may quote a secret. Whoever catches a panic decides what to show of it.
    std::panic::set_hook(Box::new(|panic| match panic.location() {
        Some(location) => tracing::error!("panicked at {location}"),
        None => tracing::error!("panicked at an unknown place"),
    }));
}

/// Verbosity applies to our own crates only: the debug output of clients and SDKs shows secrets.
fn targets(verbosity: i32) -> Targets {
    let ours = match verbosity {
        ..2 => Level::INFO,
        2..4 => Level::DEBUG,
        4.. => Level::TRACE,
    };
    let clients = ["kube", "hyper", "tower", "rustls"].map(|name| (name, LevelFilter::OFF));
    Targets::new().with_default(Level::INFO).with_target("mcm_", ours).with_targets(clients)
}

/// The header that Kubernetes components write, and one line per entry.
struct Klog;

impl<S, N> FormatEvent<S, N> for Klog
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let metadata = event.metadata();
        let severity = match *metadata.level() {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        let time = jiff::Timestamp::now().strftime("%m%d %H:%M:%S%.6f");
        let file = metadata.file().and_then(|path| path.rsplit('/').next()).unwrap_or("unknown");
        let (pid, line) = (std::process::id(), metadata.line().unwrap_or(0));
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let message = message.replace('\n', "\\n").replace('\r', "\\r");
        writeln!(writer, "{severity}{time} {pid:>7} {file}:{line}] {message}")
    }
}

/// Keeps a lasting error from flooding the log.
#[derive(Default)]
pub(crate) struct LogThrottle {
    last_logged: Mutex<HashMap<String, Instant>>,
}

impl LogThrottle {
    pub(crate) fn is_due(&self, throttle_key: String) -> bool {
        let mut last_logged = self.last_logged.lock();
        last_logged.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let due = !last_logged.contains_key(&throttle_key);
        last_logged.entry(throttle_key).or_insert_with(Instant::now);
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_verbosity_turns_on_the_debug_output_of_other_crates() {
        let targets = targets(10);
        assert!(targets.would_enable("mcm_k8s::runner", &Level::TRACE));
        assert!(!targets.would_enable("aws_smithy_runtime", &Level::DEBUG));
        assert!(!targets.would_enable("kube_client::client", &Level::ERROR));
    }

    #[test]
    fn a_repeated_error_is_logged_once() {
        let log_throttle = LogThrottle::default();
        assert_eq!(
            ["a", "a", "b"].map(|throttle_key| log_throttle.is_due(throttle_key.into())),
            [true, false, true]
        );
    }
}

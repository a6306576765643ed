//! The log on standard error.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use mcm_api::text::escape_json;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use super::fields::QuotedFields;
use super::span;

const REPEAT_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Klog,
    Json,
    Pretty,
}

pub(crate) fn start(format: LogFormat, verbosity: i32) {
    let layer = layer(format, std::io::stderr);
    // This fails if a provider has set up a log of its own, which then gets our lines.
    let _ = tracing_subscriber::registry().with(layer).with(targets(verbosity)).try_init();

    // A driver's panic may quote a secret. Whoever catches a panic decides what to show of it.
    std::panic::set_hook(Box::new(|panic| match panic.location() {
        Some(location) => tracing::error!("panicked at {location}"),
        None => tracing::error!("panicked at an unknown place"),
    }));
}

fn layer<W>(format: LogFormat, writer: W) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let layer = layer.with_ansi(false);
    match format {
        LogFormat::Klog => layer.fmt_fields(QuotedFields).event_format(Klog).boxed(),
        LogFormat::Json => layer.json().event_format(FlatJson).boxed(),
        LogFormat::Pretty => {
            let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            layer.with_ansi(colour).with_target(false).fmt_fields(QuotedFields).boxed()
        }
    }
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

/// One line per entry: the header that Kubernetes components write, then message and fields.
struct Klog;

impl FormatEvent<Registry, QuotedFields> for Klog {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, QuotedFields>,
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
        message.extend(object_fields(context).map(|fields| format!(" {fields}")));
        writeln!(writer, "{severity}{time} {pid:>7} {file}:{line}] {message}")
    }
}

/// JSON lines with the object's fields at the top level. The stock format would put them under
/// `span`, where the span's own `name` overwrites the object's.
struct FlatJson;

impl FormatEvent<Registry, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let stock = tracing_subscriber::fmt::format().json().flatten_event(true);
        let mut line = String::new();
        if let Some(fields) = object_fields(context) {
            let stock = stock.with_current_span(false).with_span_list(false);
            stock.format_event(context, Writer::new(&mut line), event)?;
            let parse = |json| serde_json::from_str::<Map<_, _>>(json).map_err(|_| fmt::Error);
            line = Value::from_iter(parse(&line)?.into_iter().chain(parse(&fields)?)).to_string();
        } else {
            stock.format_event(context, Writer::new(&mut line), event)?;
        }
        writeln!(writer, "{}", escape_json(line.trim_end_matches('\n')))
    }
}

fn object_fields<N>(context: &FmtContext<'_, Registry, N>) -> Option<String>
where
    N: for<'a> FormatFields<'a> + 'static,
{
    let span = context.event_scope()?.find(|span| span.name() == span::NAME)?;
    span.extensions().get::<FormattedFields<N>>().map(ToString::to_string)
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
    use mcm_api::text::escape;
    use proptest::prelude::*;

    use super::*;

    /// What `log` writes as klog, pretty and JSON.
    fn in_each_format(log: impl Fn()) -> [String; 3] {
        [LogFormat::Klog, LogFormat::Pretty, LogFormat::Json].map(|format| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let _log =
                Registry::default().with(layer(format, file.reopen().unwrap())).set_default();
            log();
            std::fs::read_to_string(file).unwrap()
        })
    }

    /// The keys that a reader of `key=value` finds: it skips what is in quotes.
    fn keys_of(line: &str) -> Vec<String> {
        let (mut unquoted, mut is_quoted, mut characters) = (String::new(), false, line.chars());
        while let Some(character) = characters.next() {
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' if is_quoted => _ = characters.next(),
                _ if is_quoted => {}
                _ => unquoted.push(character),
            }
        }
        let keys = unquoted.split(' ').filter_map(|word| Some(word.split_once('=')?.0));
        keys.filter(|key| !key.is_empty()).map(str::to_owned).collect()
    }

    proptest! {
        #[test]
        fn no_text_forges_a_field_or_a_line(
            text in "([a \"=\\\\\n\r\0\x1b\x7f\u{85}\u{200b}\u{2028}\u{202e}\u{e0041}]| node=){0,12}"
        ) {
            let lines = in_each_format(|| tracing::warn!(error = text, count = 1u64, "{text}"));
            for line in &lines {
                let line = line.strip_suffix('\n').unwrap();
                prop_assert_eq!(escape(line), line);
            }
            let [klog, _, json] = lines;
            prop_assert_eq!(keys_of(&klog), ["error", "count"], "{}", klog);
            let json: Value = serde_json::from_str(&json).unwrap();
            prop_assert_eq!([&json["message"], &json["error"]], [&text, &text]);
        }
    }

    #[test]
    fn a_line_has_the_fields_of_its_innermost_object_as_text_in_every_format() {
        let name = "a\"\n\u{1b}b";
        let [klog, pretty, json] = in_each_format(|| {
            let _outer = span::of_object("Machine", "shoot", "outer").entered();
            span::of_object("Pod", "web", name).in_scope(|| tracing::info!("evicted"));
        });
        let fields = r#"kind="Pod" namespace="web" name="a\"\n\u001bb""#;
        assert!(klog.ends_with(&format!("] evicted {fields}\n")), "{klog}");
        assert!(pretty.contains(fields) && !pretty.contains("outer"), "{pretty}");
        let json: Value = serde_json::from_str(&json).unwrap();
        let values = ["message", "kind", "namespace", "name"].map(|field| &json[field]);
        assert_eq!(values, ["evicted", "Pod", "web", name]);
    }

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

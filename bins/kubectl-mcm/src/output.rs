//! Terminal output. Control characters in text from a cluster are always escaped.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use mcm_api::text::{escape, escape_json};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const HEALTHY: Style = AnsiColor::Green.on_default();
pub(crate) const PENDING: Style = AnsiColor::Yellow.on_default();
pub(crate) const PROBLEM: Style = AnsiColor::Red.on_default();
pub(crate) const COMMAND: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

/// Standard output is a pipe that has been closed, as by `head`.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct StdoutClosed;

/// Styled text. Styles and line ends are the only control characters that it can hold.
#[derive(Default, PartialEq)]
pub(crate) struct Text(String);

impl Text {
    pub(crate) fn add(&mut self, style: Style, words: &str) -> &mut Self {
        self.0 += &format!("{style}{}{style:#}", sanitize(words));
        self
    }

    pub(crate) fn line(&mut self, style: Style, words: &str) -> &mut Self {
        self.add(style, words).0.push('\n');
        self
    }

    /// Styles show only on a terminal, and not with `NO_COLOR`.
    pub(crate) fn print(&self) -> Result<()> {
        write_out(anstream::stdout(), &self.0)
    }

    pub(crate) fn eprint(&self) {
        let _ = anstream::stderr().write_all(self.0.as_bytes());
    }

    #[cfg(test)]
    pub(crate) fn unstyled(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

/// Prints the snapshot's notes to standard error, where they do not disturb a pipe.
pub(crate) fn print_notes(notes: &[String]) {
    let mut text = Text::default();
    for note in notes {
        text.add(PENDING, "note: ").line(PLAIN, note);
    }
    text.eprint();
}

pub(crate) fn clear_screen() -> Result<()> {
    write_out(io::stdout(), "\x1b[H\x1b[2J")
}

impl Format {
    /// Several documents in a row make a valid stream.
    pub(crate) fn print(self, data: &impl Serialize) -> Result<()> {
        write_out(io::stdout(), &self.render(data)?)
    }

    fn render(self, data: &impl Serialize) -> Result<String> {
        // Both serialisers leave some control and format characters unescaped.
        if self == Self::Json {
            let document = serde_json::to_string_pretty(data)?;
            return Ok(document.lines().map(|line| escape_json(line) + "\n").collect());
        }
        let mut document = serde_saphyr::to_string(data)?;
        if document.split('\n').any(|line| escape(line) != line) {
            document = serde_saphyr::to_string(&QuotedForEscapes(&serde_json::to_value(data)?))?;
        }
        Ok(["---"].into_iter().chain(document.lines()).map(|line| escape(line) + "\n").collect())
    }
}

/// Puts each string that needs an escape in double quotes, since YAML reads escapes nowhere else.
struct QuotedForEscapes<'a>(&'a Value);

impl Serialize for QuotedForEscapes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if escape(text) != *text => {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(QuotedForEscapes)),
            Value::Object(members) => serializer
                .collect_map(members.iter().map(|(key, value)| (key, QuotedForEscapes(value)))),
            other => other.serialize(serializer),
        }
    }
}

fn write_out(mut stream: impl Write, text: &str) -> Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Puts the text on one line, and escapes what could move the cursor, set colours or reverse text.
pub(crate) fn sanitize(text: &str) -> String {
    escape(&text.replace("\r\n", " ").replace(['\n', '\t'], " ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROLS: &str = "a\x1b[2Jb\u{9b}1m\r\x07\x7f\u{202e}ü\nc";

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(sanitize(CONTROLS), r"a\u001b[2Jb\u009b1m\r\u0007\u007f\u202eü c");
    }

    #[test]
    fn json_and_yaml_are_escaped_too_and_parse_back_the_same() {
        let long = format!("{}\u{200b}", "word ".repeat(30));
        for text in [CONTROLS, "a\u{202e}b", "a\0b", "a\n\tb\u{2028}", "\\\u{e0041}", &long] {
            let data = serde_json::json!([{"message": text, "count": 1}]);
            let [json, yaml] = [Format::Json, Format::Yaml].map(|it| it.render(&data).unwrap());
            assert!(json.lines().chain(yaml.lines()).all(|line| escape(line) == line), "{text:?}");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), data);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), data, "{yaml}");
        }
    }
}

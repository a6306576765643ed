//! Terminal output. Control characters in text from a cluster are always escaped.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;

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
        let document = match self {
            Self::Json => serde_json::to_string_pretty(data)?,
            Self::Yaml => format!("---\n{}", serde_saphyr::to_string(data)?),
        };
        // Both serialisers leave some control characters unescaped.
        Ok(document.lines().map(|line| escape(line) + "\n").collect())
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
    escape(&text.replace("\r\n", " ").replace(['\n', '\t'], " "))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let is_bidi = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c.is_control() || is_bidi {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROLS: &str = "a\x1b[2Jb\u{9b}1m\r\x07\x7f\u{202e}ü\nc";

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(sanitize(CONTROLS), r"a\u001b[2Jb\u009b1m\u000d\u0007\u007f\u202eü c");
    }

    #[test]
    fn json_and_yaml_are_escaped_too_and_parse_back_the_same() {
        for format in [Format::Json, Format::Yaml] {
            let document = format.render(&[CONTROLS]).unwrap();
            assert!(document.lines().all(|line| escape(line) == line), "{document:?}");
            let read: Vec<String> = serde_saphyr::from_str(&document).unwrap();
            assert_eq!(read, [CONTROLS]);
        }
    }
}

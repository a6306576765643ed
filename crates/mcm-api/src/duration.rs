//! Durations in Go's notation, such as `1h30m0s`.

use std::fmt;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that Go would not accept as a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a duration: use numbers with the units h, m, s or ms, such as 1h30m")]
pub struct InvalidDuration {
    text: String,
}

/// Reads a duration as Go does. The result is within about 292 years of zero.
///
/// ```
/// assert_eq!(mcm_api::duration::parse("1.5h")?.as_mins(), 90);
/// assert!(mcm_api::duration::parse("1d").is_err());
/// # Ok::<(), mcm_api::duration::InvalidDuration>(())
/// ```
pub fn parse(text: &str) -> Result<SignedDuration, InvalidDuration> {
    let invalid = || InvalidDuration { text: text.to_owned() };
    // kube's parser is more lenient: it reads "" and "-" as zero, and takes "--1s" and "1s0".
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let starts_with_number = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    if unsigned != "0" && !(starts_with_number && unsigned.ends_with(char::is_alphabetic)) {
        return Err(invalid());
    }
    let parsed: kube::core::Duration = text.parse().map_err(|_| invalid())?;
    let nanos =
        i64::try_from(std::time::Duration::from(parsed).as_nanos()).map_err(|_| invalid())?;
    Ok(SignedDuration::from_nanos(if parsed.is_negative() { -nanos } else { nanos }))
}

/// Writes a duration as Go does.
///
/// ```
/// assert_eq!(mcm_api::duration::format(jiff::SignedDuration::from_mins(90)), "1h30m0s");
/// ```
pub fn format(duration: SignedDuration) -> String {
    const SECOND: u128 = 1_000_000_000;
    let sign = if duration.is_negative() { "-" } else { "" };
    let nanos = duration.as_nanos().unsigned_abs();
    let (minutes, seconds) = (nanos / (60 * SECOND), decimal(nanos % (60 * SECOND), 9));
    match nanos {
        0 => "0s".to_owned(),
        1..1_000 => format!("{sign}{nanos}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(nanos, 3)),
        1_000_000..SECOND => format!("{sign}{}ms", decimal(nanos, 6)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

fn decimal(value: u128, places: u32) -> String {
    let unit = 10u128.pow(places);
    let text = format!("{}.{:0width$}", value / unit, value % unit, width = places as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A duration field. It keeps its text, valid or not, and compares by value: `10m` equals `10m0s`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GoDuration(String);

impl GoDuration {
    /// The duration that the text stands for.
    pub fn value(&self) -> Result<SignedDuration, InvalidDuration> {
        parse(&self.0)
    }
}

impl From<SignedDuration> for GoDuration {
    fn from(duration: SignedDuration) -> Self {
        Self(format(duration))
    }
}

impl PartialEq for GoDuration {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.value().is_ok_and(|value| other.value() == Ok(value))
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_written_as_go_does() {
        for (text, written) in [
            ("0", "0s"),
            ("-0", "0s"),
            ("+20m", "20m0s"),
            ("1.5h", "1h30m0s"),
            ("96h", "96h0m0s"),
            ("100s", "1m40s"),
            ("10s", "10s"),
            (".5s", "500ms"),
            ("-1s", "-1s"),
            ("1m0.25s", "1m0.25s"),
            ("1500us", "1.5ms"),
            ("300µs", "300µs"),
            ("7ns", "7ns"),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), Ok(written), "{text}");
        }
    }

    #[test]
    fn what_go_rejects_is_rejected() {
        for text in ["", "-", "5", "1d", "two hours", "1h 30m", "--1s", "1s0", "s", "3000000h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn fields_compare_by_value() {
        let field = |text: &str| GoDuration(text.to_owned());
        assert_eq!(field("10m"), field("10m0s"));
        assert_eq!(field("soon"), field("soon"));
        assert_ne!(field("soon"), field("later"));
        assert_ne!(field("10m"), field("11m"));
    }
}

#[cfg(test)]
mod properties;

//! Reads a time that people edit. The API server's `date-time` format takes more than jiff does.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A time beyond the last instant that jiff can represent is read as that instant.
pub(crate) fn clamped<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Time>, D::Error> {
    let Some(text) = Option::<String>::deserialize(source)? else { return Ok(None) };
    let time = text.parse().or_else(|error: jiff::Error| out_of_range(&text).ok_or(error));
    time.map(|time| Some(Time(time))).map_err(D::Error::custom)
}

/// Covers the last day of the year 9999, any offset of two digits, and any length of fraction.
fn out_of_range(text: &str) -> Option<Timestamp> {
    let (local, rest) = text.split_at_checked("0000-00-00T00:00:00".len())?;
    let offset = rest.rfind(['+', '-']).and_then(|sign| {
        let (hours, minutes) = rest.get(sign + 1..)?.split_once(':')?;
        let minutes: u8 = minutes.get(..2)?.parse().ok()?;
        let minutes = i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes);
        Some(if rest.get(sign..)?.starts_with('-') { -minutes } else { minutes })
    });
    let offset = SignedDuration::from_mins(offset.unwrap_or(0));
    let utc = local.parse::<DateTime>().ok()?.saturating_sub(offset);
    Some(Offset::UTC.to_timestamp(utc).unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_time_that_the_api_server_takes_is_read() {
        let last = Timestamp::MAX.to_string();
        for (text, want) in [
            ("2031-01-01T00:00:00Z", "2031-01-01T00:00:00Z"),
            ("2031-01-01t02:00:00+02:00", "2031-01-01T00:00:00Z"),
            ("2031-01-01T00:00:00.0000000000001z", "2031-01-01T00:00:00Z"),
            ("2031-01-01T00:00:00-48:30", "2031-01-03T00:30:00Z"),
            ("0000-01-01T00:00:00Z", "0000-01-01T00:00:00Z"),
            ("9999-12-31T23:59:59Z", &last),
            ("9999-12-31T23:59:59-99:99", &last),
        ] {
            assert_eq!(clamped(json!(text)).unwrap(), Some(Time(want.parse().unwrap())), "{text}");
        }
        assert_eq!(clamped(json!(null)).unwrap(), None);
        assert!(clamped(json!("the day after tomorrow")).is_err());
    }
}

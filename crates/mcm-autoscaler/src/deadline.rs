//! Reads the `grpc-timeout` header.

use std::time::Duration;

use hyper::HeaderMap;

/// The timeout of a call without the header, and the upper limit for one with it.
const MAX_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn timeout(headers: &HeaderMap) -> Duration {
    let header = headers.get("grpc-timeout").and_then(|value| value.to_str().ok());
    header.and_then(parse).map_or(MAX_TIMEOUT, |time| time.min(MAX_TIMEOUT))
}

fn parse(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_sets_the_timeout_up_to_a_limit() {
        for (header, millis) in [
            ("4999873u", 4999),
            ("250m", 250),
            ("5S", 5000),
            ("0n", 0),
            ("1M", 60_000),
            ("99999999H", 60_000),
            ("-1S", 60_000),
            ("5", 60_000),
            ("", 60_000),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("grpc-timeout", header.parse().unwrap());
            assert_eq!(timeout(&headers).as_millis(), millis, "{header}");
        }
    }
}

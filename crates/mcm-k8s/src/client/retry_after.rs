//! Holds requests back for as long as the server has asked with `Retry-After`.
//!
//! The request that got the header still fails, since only its sender knows whether it is worth
//! repeating. Each resource has its own pause: a server also asks for one while it fills the cache
//! of a single resource.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::route::Route;

/// An API server asks for at most half of this. A proxy's mistake must not stop work for hours.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// When the pause of each resource ends.
#[derive(Default)]
pub(super) struct ServerPauses(Mutex<BTreeMap<String, Instant>>);

impl ServerPauses {
    pub(super) fn add(&self, route: &Route, pause: Duration) {
        let (mut pauses, end) = (self.0.lock(), Instant::now() + pause);
        let latest = pauses.entry(route.resource.plural.clone()).or_insert(end);
        *latest = end.max(*latest);
    }

    pub(super) async fn wait(&self, route: &Route) {
        let end = self.0.lock().get(&route.resource.plural).copied();
        if let Some(end) = end.filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

/// The pause that a response asks for, in seconds or up to a date.
pub(super) fn requested_pause(
    code: StatusCode,
    headers: &HeaderMap,
    now: Timestamp,
) -> Option<Duration> {
    let is_overload = code == StatusCode::TOO_MANY_REQUESTS || code.is_server_error();
    let text = headers.get(header::RETRY_AFTER).filter(|_| is_overload)?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?;
            date.duration_since(now).try_into().ok()?
        }
    };
    Some(pause.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use mcm_core::{Cause, Kind, ObjectRef, Request};
    use serde_json::json;

    use super::*;
    use crate::client::mock;

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date_and_is_limited() {
        for (code, text, want) in [
            (429, "3", Some(3)),
            (503, "Thu, 01 Jan 1970 00:00:07 GMT", Some(7)),
            (503, "Wed, 31 Dec 1969 23:00:00 GMT", None),
            (504, "18446744073709551615", Some(60)),
            (429, "-1", None),
            (429, "soon", None),
            (403, "3", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
            let pause = requested_pause(code.try_into().unwrap(), &headers, Timestamp::UNIX_EPOCH);
            assert_eq!(pause.map(|pause| pause.as_secs()), want, "{code} {text}");
        }
    }

    #[tokio::test]
    async fn an_overloaded_server_pauses_its_resource_and_a_budget_nothing() {
        let (connection, mut server) = mock::connect();
        let of = |kind| ObjectRef { kind, namespace: "shoot".to_owned(), name: "a".to_owned() };
        let mut refuse = async |request: Request, seconds, details| {
            let answer = async {
                let body = mock::status(429, "TooManyRequests", details);
                server.expect("").await.ask_to_retry_after(seconds, body);
            };
            let error = tokio::join!(connection.execute(&request), answer).0.unwrap_err();
            assert_eq!(error.cause, Cause::TooManyRequests);
        };
        let evict = || Request::Evict { object: of(Kind::Pod), body: json!({}) };
        let budget = || json!({"causes": [{"reason": "DisruptionBudget", "message": "None."}]});
        let start = Instant::now();

        refuse(Request::Get(of(Kind::Node)), 60, json!({})).await;
        refuse(evict(), 60, budget()).await;
        refuse(evict(), 1, json!({})).await;
        refuse(Request::Get(of(Kind::Pod)), 0, json!({})).await;
        assert!((1..60).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    }
}

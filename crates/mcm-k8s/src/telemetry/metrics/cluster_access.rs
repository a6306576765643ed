//! Tracks whether each cluster answers the controller and lets it in.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mcm_core::Side;
use parking_lot::Mutex;
use prometheus::{IntGaugeVec, Result, register_int_gauge_vec_with_registry as gauge};

use super::catalog::DescribedRegistry;

/// A forbidden request that is still needed is repeated well within this time.
const FORGET_FORBIDDEN_AFTER: Duration = Duration::from_secs(120);

/// What the end of one request says about the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AccessOutcome {
    /// The server has looked at the request, whatever it then said.
    Admitted,
    /// The credentials are not accepted.
    Unauthorized,
    /// The roles do not allow the request. Without a list or a watch, the caches grow stale.
    Forbidden { fills_cache: bool },
    /// No answer came, or an error which shows that the server cannot be used.
    Unanswered,
}

pub(crate) struct ClusterAccess {
    failing: IntGaugeVec,
    clusters: Mutex<BTreeMap<&'static str, AccessRecord>>,
}

#[derive(Default)]
struct AccessRecord {
    is_unanswered: bool,
    unauthorized_since: Option<Instant>,
    /// By verb and path. Other requests succeed meanwhile, so only the same one ends a refusal.
    forbidden: BTreeMap<String, ForbiddenRequest>,
}

struct ForbiddenRequest {
    first: Instant,
    last: Instant,
    fills_cache: bool,
}

impl AccessRecord {
    fn forget_old(&mut self, now: Instant) {
        self.forbidden.retain(|_, it| now.duration_since(it.last) < FORGET_FORBIDDEN_AFTER);
    }
}

impl ClusterAccess {
    pub(super) fn new(registry: &DescribedRegistry) -> Result<Self> {
        let failing = gauge!(
            "mcm_api_server_failing",
            "1 while the control or target cluster refuses the controller's credentials or roles, \
             or is unreachable.",
            // Many Prometheus set-ups give every series a label `cluster` of their own.
            &["cluster_role", "cause"],
            registry
        )?;
        Ok(Self { failing, clusters: Mutex::default() })
    }

    /// `request` names the verb and the path, and is called only if something is forbidden.
    pub(crate) fn record(
        &self,
        side: Side,
        request: impl FnOnce() -> String,
        outcome: AccessOutcome,
        now: Instant,
    ) {
        let mut clusters = self.clusters.lock();
        let name = if side == Side::Control { "control" } else { "target" };
        let record = clusters.entry(name).or_default();
        record.forget_old(now);
        record.is_unanswered = outcome == AccessOutcome::Unanswered;
        match outcome {
            AccessOutcome::Unanswered => {}
            AccessOutcome::Unauthorized => _ = record.unauthorized_since.get_or_insert(now),
            AccessOutcome::Forbidden { fills_cache } => {
                record.unauthorized_since = None;
                let new = ForbiddenRequest { first: now, last: now, fills_cache };
                record.forbidden.entry(request()).or_insert(new).last = now;
            }
            AccessOutcome::Admitted => {
                record.unauthorized_since = None;
                if !record.forbidden.is_empty() {
                    record.forbidden.remove(&request());
                }
            }
        }
    }

    /// A cluster that has refused the credentials, a list or a watch for at least `span`.
    pub(crate) fn locked_out_of(&self, span: Duration, now: Instant) -> Option<&'static str> {
        self.clusters.lock().iter_mut().find_map(|(name, record)| {
            record.forget_old(now);
            let of_caches = record.forbidden.values().filter(|it| it.fills_cache);
            let mut lengths = (of_caches.map(|it| it.last.duration_since(it.first)))
                .chain(record.unauthorized_since.map(|since| now.duration_since(since)));
            lengths.any(|length| length >= span).then_some(*name)
        })
    }

    /// Brings the gauge up to date, for a scrape.
    pub(super) fn measure(&self, now: Instant) {
        for (name, record) in self.clusters.lock().iter_mut() {
            record.forget_old(now);
            let is_refused = record.unauthorized_since.is_some() || !record.forbidden.is_empty();
            for (cause, is_on) in [("refused", is_refused), ("unreachable", record.is_unanswered)] {
                self.failing.with_label_values(&[*name, cause]).set(is_on.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AccessOutcome::*;
    use super::*;

    #[test]
    fn a_refusal_lasts_until_the_same_request_is_admitted_or_no_longer_made() {
        let (list, write) = (Forbidden { fills_cache: true }, Forbidden { fills_cache: false });
        // The requests come 10 s apart. Wanted: refused, unreachable and locked out.
        for (requests, then, want) in [
            (&[("a", Admitted)][..], 0, [false, false, false]),
            (&[("a", Unauthorized)], 9, [true, false, false]),
            (&[("a", Unauthorized), ("b", Unauthorized)], 0, [true, false, true]),
            (&[("a", Unauthorized), ("b", Admitted)], 0, [false, false, false]),
            (&[("a", list)], 60, [true, false, false]),
            (&[("a", list), ("b", Admitted), ("a", list)], 0, [true, false, true]),
            (&[("a", list), ("a", list), ("a", Admitted)], 0, [false, false, false]),
            (&[("a", list), ("a", list)], 120, [false, false, false]),
            (&[("a", write), ("a", write)], 119, [true, false, false]),
            (&[("a", Unanswered), ("a", Unanswered)], 600, [false, true, false]),
            (&[("a", Unanswered), ("b", Admitted)], 0, [false, false, false]),
        ] {
            let access = ClusterAccess::new(&DescribedRegistry::default()).unwrap();
            let mut now = Instant::now();
            for (request, outcome) in requests {
                now += Duration::from_secs(10);
                access.record(Side::Target, || (*request).to_owned(), *outcome, now);
                access.record(Side::Control, || (*request).to_owned(), Admitted, now);
            }
            now += Duration::from_secs(then);
            access.measure(now);
            let is_on = |cause| access.failing.with_label_values(&["target", cause]).get() == 1;
            let locked_out = access.locked_out_of(Duration::from_secs(10), now) == Some("target");
            assert_eq!([is_on("refused"), is_on("unreachable"), locked_out], want, "{requests:?}");
        }
    }
}

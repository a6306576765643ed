//! What a dry run has seen, and the verdict with which `--dry-run-for` ends.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mcm_core::Sample;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

const READINESS_CHECK: Duration = Duration::from_millis(50);
/// Keeps the summary within the 16 KiB that a container runtime logs as one line, for most actions.
const ACTIONS_SHOWN: usize = 20;
const ORPHAN_METRICS: [&str; 1] = ["mcm_machine_orphan_vms"];
const OBJECT_METRICS: [&str; 3] = [
    "mcm_machine_items_total",
    "mcm_machine_set_items_total",
    "mcm_machine_deployment_items_total",
];

/// The discriminant is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum DryRunVerdict {
    Clean = 0,
    Failed = 1,
    Changes = 2,
    Destructive = 3,
    Incomplete = 4,
}

#[derive(Clone, Default, Serialize)]
struct ActionList {
    count: usize,
    first: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DryRunSummary {
    verdict: DryRunVerdict,
    /// Why the dry run has not seen all that it should have.
    problem: Option<String>,
    observed_seconds: u64,
    /// The machine controller's Machines, or the other's sets and deployments. This and the next
    /// are unknown if the engine has not answered.
    objects: Option<u64>,
    /// VMs that the last listings showed without a Machine, even if their grace period still runs.
    orphaned_vms: Option<u64>,
    destructive: ActionList,
    other: ActionList,
}

#[derive(Default)]
pub(crate) struct DryRunFindings {
    /// Counted by the connections.
    pub(crate) failed_requests: Arc<AtomicU64>,
    /// Driver calls that have failed or have yet to return.
    pub(super) unanswered_calls: AtomicU64,
    state: Mutex<FindingsState>,
}

#[derive(Default)]
struct FindingsState {
    began: Option<Instant>,
    /// Set when the time is up, to the reason if the process was not ready then.
    ended: Option<Result<(), String>>,
    destructive: ActionList,
    other: ActionList,
}

impl DryRunFindings {
    pub(super) fn add(&self, action: String, is_destructive: bool) {
        let mut state = self.state.lock();
        let list = if is_destructive { &mut state.destructive } else { &mut state.other };
        list.count += 1;
        if list.first.len() < ACTIONS_SHOWN {
            list.first.push(action);
        }
    }

    /// Waits up to `time_to_start` for the process to become ready, and then for `duration`.
    pub(crate) async fn observe(
        &self,
        time_to_start: Duration,
        duration: Duration,
        unready_reason: impl Fn() -> Option<&'static str>,
    ) {
        let until_ready = async {
            while unready_reason().is_some() {
                sleep(READINESS_CHECK).await;
            }
        };
        let ended = if timeout(time_to_start, until_ready).await.is_ok() {
            // The caches are filled, so whatever has failed until now was made up for.
            self.failed_requests.store(0, Ordering::Relaxed);
            self.state.lock().began = Some(Instant::now());
            sleep(duration).await;
            unready_reason().map_or(Ok(()), |why| Err(format!("at the end it was {why}")))
        } else {
            let why = unready_reason().unwrap_or("starting");
            Err(format!("it never became ready, and was still {why}"))
        };
        self.state.lock().ended = Some(ended);
    }

    /// `fatal` is the error that has ended the process, and `samples` are the engine's: one that
    /// is ready and answers always has some.
    pub(crate) fn summarize(&self, fatal: Option<String>, samples: &[Sample]) -> DryRunSummary {
        let state = self.state.lock();
        let total = |metrics: &[&str]| {
            let chosen = samples.iter().filter(|sample| metrics.contains(&sample.metric.name));
            (!samples.is_empty()).then(|| chosen.map(|sample| sample.value as u64).sum())
        };
        let (objects, orphaned_vms) = (total(&OBJECT_METRICS), total(&ORPHAN_METRICS));
        let counts = [&*self.failed_requests, &self.unanswered_calls];
        let gap = match (&state.ended, counts.map(|count| count.load(Ordering::Relaxed))) {
            (None, _) => Some("it was stopped before its time".to_owned()),
            (Some(Err(why)), _) => Some(why.clone()),
            (_, [0, 0]) => match objects {
                None => Some("at the end it was too busy to count objects and VMs".to_owned()),
                Some(0) => Some(
                    "it has found nothing to manage; check --namespace and --control-kubeconfig"
                        .to_owned(),
                ),
                Some(_) => None,
            },
            (_, [requests, 0]) => Some(format!("requests to an API server failed: {requests}")),
            (_, [_, calls]) => Some(format!("driver calls failed or did not return: {calls}")),
        };
        let verdict = if fatal.is_some() {
            DryRunVerdict::Failed
        } else if state.destructive.count > 0 || orphaned_vms.is_some_and(|vms| vms > 0) {
            DryRunVerdict::Destructive
        } else if gap.is_some() {
            DryRunVerdict::Incomplete
        } else if state.other.count > 0 {
            DryRunVerdict::Changes
        } else {
            DryRunVerdict::Clean
        };
        DryRunSummary {
            verdict,
            problem: fatal.or(gap),
            observed_seconds: state.began.map_or(0, |began| began.elapsed().as_secs()),
            objects,
            orphaned_vms,
            destructive: state.destructive.clone(),
            other: state.other.clone(),
        }
    }
}

impl DryRunSummary {
    /// Prints one line of JSON on standard output, and returns the verdict as an exit status.
    pub(crate) fn print(&self) -> ExitCode {
        let json = serde_json::to_string(self).unwrap_or_default();
        // Without a reader, the exit status still tells the verdict.
        let _ = writeln!(std::io::stdout(), "{}", mcm_api::text::escape_json(&json));
        ExitCode::from(self.verdict as u8)
    }
}

#[cfg(test)]
mod tests {
    use mcm_core::{Metric, MetricKind};

    use super::DryRunVerdict::*;
    use super::*;

    fn machines(value: f64) -> [Sample; 1] {
        static METRIC: Metric =
            Metric { name: OBJECT_METRICS[0], help: "", kind: MetricKind::Gauge, labels: &[] };
        [Sample { metric: &METRIC, labels: Vec::new(), value }]
    }

    #[tokio::test]
    async fn a_run_that_has_counted_no_object_is_incomplete() {
        let findings = DryRunFindings::default();
        findings.observe(Duration::from_secs(60), Duration::ZERO, || None).await;
        let empty = findings.summarize(None, &machines(0.0));
        assert_eq!((empty.verdict, empty.objects), (Incomplete, Some(0)));
        let stuck = findings.summarize(None, &[]);
        assert_eq!((stuck.verdict, stuck.objects, stuck.orphaned_vms), (Incomplete, None, None));
    }

    #[tokio::test]
    async fn only_a_run_that_has_seen_everything_is_clean() {
        type Edit = fn(&DryRunFindings);
        let nothing: Edit = |_| {};
        let other: Edit = |it| it.add(String::new(), false);
        let destructive: Edit = |it| it.add(String::new(), true);
        let request: Edit = |it| it.failed_requests.store(1, Ordering::Relaxed);
        let call: Edit = |it| it.unanswered_calls.store(1, Ordering::Relaxed);
        let stopped: Edit = |it| it.state.lock().ended = None;
        for (case, unready, edits, want) in [
            ("idle", None, [nothing, nothing], Clean),
            ("a harmless action", None, [other, nothing], Changes),
            ("both kinds", None, [other, destructive], Destructive),
            ("never ready", Some("waiting"), [nothing, nothing], Incomplete),
            ("a failed request", None, [other, request], Incomplete),
            ("a failed call", None, [call, nothing], Incomplete),
            ("stopped early", None, [stopped, nothing], Incomplete),
            ("stopped after a finding", None, [stopped, destructive], Destructive),
        ] {
            let findings = DryRunFindings::default();
            request(&findings);
            let moment = Duration::from_millis(1);
            findings.observe(moment, moment, || unready).await;
            edits.iter().for_each(|edit| edit(&findings));
            assert_eq!(findings.summarize(None, &machines(1.0)).verdict, want, "{case}");
            assert_eq!(findings.summarize(Some(String::new()), &[]).verdict, Failed, "{case}");
        }
    }
}

//! Notices a template whose machines keep failing after they have joined. Each failure is repaired,
//! so between them nothing else shows that the pool is in trouble.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation::RECENT_FAILURES;
use mcm_api::{Machine, MachineSet};

use crate::domain::description::says_vm_vanished;
use crate::domain::node_identity::has_joined;
use crate::domain::readiness::is_failed;
use crate::object::Meta;
use crate::object::time::{after, minutes, stamp};
use crate::plan::{Event, Plan, Step};

/// With this many recent failures, a set's machines keep failing.
pub(crate) const TOO_MANY: usize = 3;
/// A failure counts for this long, and only if the machine was younger than this.
pub(crate) const RECENT: SignedDuration = minutes(6 * 60);
const MAX_STORED: usize = 10;

/// The set's recent failures, stored as `NAME~TIME` with commas between, the latest last.
pub(crate) fn on(set: &MachineSet, now: Timestamp) -> Vec<(&str, Timestamp)> {
    let entries = set.annotation(RECENT_FAILURES).unwrap_or_default().split(',');
    let entries = entries.filter_map(|it| it.split_once('~'));
    let entries = entries.filter_map(|(name, time)| Some((name, time.parse().ok()?)));
    entries.filter(|(_, time)| now < after(*time, RECENT)).collect()
}

/// Stores new failures. Entries that have aged are dropped only then, to spare a write.
pub(super) fn record(set: &MachineSet, machines: &[&Machine], now: Timestamp, plan: &mut Plan) {
    let mut failures = on(set, now);
    if failures.len() >= TOO_MANY {
        let message = "Machines of this template keep failing after they have joined. Check its \
                       image, and roll back if an earlier template worked";
        plan.report(Event::warning(set, "MachinesKeepFailing", message));
    }
    let failed_young = |machine: &&&Machine| {
        is_failed(machine)
            && has_joined(machine, None)
            && !says_vm_vanished(machine)
            && now < after(machine.created(), RECENT)
    };
    // Only the latest failures are stored, so of more than that the same ones must count each time.
    let failed = machines.iter().filter(failed_young).take(MAX_STORED);
    let names: Vec<_> = failed.map(|machine| machine.name()).collect();
    if names.iter().all(|name| failures.iter().any(|(stored, _)| stored == name)) {
        return;
    }
    failures.retain(|(stored, _)| !names.contains(stored));
    failures.extend(names.into_iter().map(|name| (name, stamp(now).0)));
    let latest = failures.iter().skip(failures.len().saturating_sub(MAX_STORED));
    let text = Vec::from_iter(latest.map(|(name, time)| format!("{name}~{time}"))).join(",");
    plan.push(Step::edit(set, |set| set.set_annotation(RECENT_FAILURES, text)));
}

//! Releases a failed machine from its set, to be retained instead of deleted.
//!
//! An ordinary failure takes three writes: the machine is annotated `leaving-for-retention`, which
//! takes a slot under the cap; its replacement is created; and it is released. In that order, the
//! machine controller's limit on concurrent replacements always counts one of the two machines, and
//! after a restart the Machine shows what is left to do.

use jiff::Timestamp;
use kube::ResourceExt;
use mcm_api::keys::annotation::{AWAITING_RETENTION, KEPT_FROM_CASCADE, LEAVING_FOR_RETENTION};
use mcm_api::keys::label;
use mcm_api::{Machine, MachineSet};

use crate::domain::retention::{self, RetentionCause, RetentionPolicy};
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::{Event, Plan, Step};
use crate::store::Store;

/// Keeps a failed machine in its set, unreplaced, because the cap is reached.
pub(crate) fn await_retention(
    set: &MachineSet,
    machine: &Machine,
    policy: RetentionPolicy,
    plan: &mut Plan,
) {
    let message = format!(
        "The machine is neither deleted nor replaced: {} may have {} retained machines. Delete one \
         of them, or raise the limit",
        retention::origin_of_set(set),
        policy.cap
    );
    plan.report(Event::warning(machine, "RetentionLimitReached", message));
    plan.push(Step::edit(machine, |machine| machine.set_annotation(AWAITING_RETENTION, "true")));
}

/// Removes the retention annotations from the machines that are no longer to be retained.
pub(crate) fn clear_stale_annotations(
    machines: &[&Machine],
    policy: RetentionPolicy,
    store: &Store,
) -> Vec<Step> {
    let keys = [AWAITING_RETENTION, LEAVING_FOR_RETENTION];
    let outdated = machines.iter().filter(|machine| {
        keys.iter().any(|key| machine.annotation(key).is_some())
            && !machine.is_deleting()
            && !retention::must_retain(machine, policy, store)
    });
    let clear = |machine: &mut Machine| keys.iter().for_each(|key| machine.remove_annotation(key));
    outdated.filter_map(|machine| Step::edit(*machine, clear)).collect()
}

/// The selector's labels that a released machine keeps: Gardener's migration finds the Machine by
/// its group label, and the node label names its Node.
const KEPT_LABELS: [&str; 2] = [label::GROUP, label::NODE];

pub(crate) fn release(set: &MachineSet, machine: &Machine) -> Option<Step> {
    release_with_mark(set, machine, None)
}

/// In a foreground deletion, the garbage collector may have read the Machine already, and deletes
/// it with only its UID as a precondition. The release cannot prevent that, so it adds
/// `cascade_mark`, which protects the VM.
pub(crate) fn release_with_mark(
    set: &MachineSet,
    machine: &Machine,
    cascade_mark: Option<Timestamp>,
) -> Option<Step> {
    let origin = retention::origin_of_set(set);
    let selected = set.spec.selector.iter().flat_map(|s| s.match_labels.iter().flatten());
    let step = Step::edit(machine, |machine| {
        machine.owner_references_mut().retain(|reference| reference.uid != set.id());
        for (key, _) in selected.filter(|(key, _)| !KEPT_LABELS.contains(&key.as_str())) {
            machine.remove_label(key);
        }
        machine.set_label(label::RETAINED_FROM, &origin);
        RetentionCause::record(machine);
        machine.remove_annotation(AWAITING_RETENTION);
        machine.remove_annotation(LEAVING_FOR_RETENTION);
        if let Some(time) = cascade_mark {
            machine.set_annotation(KEPT_FROM_CASCADE, stamp(time).0.to_string());
        }
    })?;
    let end = if machine.is_deleting() { "labelled force-deletion=True" } else { "deleted" };
    let own = format!("The machine has left {origin}. Its VM is kept until the Machine is {end}");
    Some(step.then_all([
        Event::normal(machine, "Retained", own),
        Event::normal(set, "RetainedMachine", format!("Retained machine: {}", machine.name())),
    ]))
}

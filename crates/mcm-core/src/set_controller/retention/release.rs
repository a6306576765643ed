//! Lets a failed machine leave its set instead of deleting it.
//!
//! An ordinary failure takes three writes: the machine is given a place under the cap, its
//! replacement is created, and it is released. In that order the machine controller's limit on
//! replacements always sees one of the two, and a restart finds on the Machine what is left to do.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use mcm_api::keys::annotation::{AWAITING_RETENTION, KEPT_FROM_CASCADE, LEAVING_FOR_RETENTION};
use mcm_api::keys::label;
use mcm_api::{Machine, MachineSet};

use crate::domain::retention;
use crate::domain::retention::RetentionPolicy;
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::{Event, Plan, Step};
use crate::store::Store;

/// The places under a cap whose writes are planned and not yet seen. All sets share them.
#[derive(Default)]
pub(crate) struct Reservations(BTreeMap<String, Reservation>);

struct Reservation {
    origin: String,
    /// The write can take effect only while the Machine has this version.
    version: Option<String>,
}

impl Reservations {
    /// Ends the machine's reservation if its write is now seen or impossible, and tells the origin.
    pub(crate) fn end_if_resolved(&mut self, name: &str, now: Option<&Machine>) -> Option<String> {
        let version = &self.0.get(name)?.version;
        if now.is_some_and(|machine| machine.metadata.resource_version == *version) {
            return None;
        }
        self.0.remove(name).map(|reservation| reservation.origin)
    }

    /// Divides failed machines into those for which there is room, and those that must wait.
    pub(crate) fn split_at_cap<'a>(
        &self,
        set: &MachineSet,
        mut machines: Vec<&'a Machine>,
        policy: RetentionPolicy,
        store: &Store,
    ) -> (Vec<&'a Machine>, Vec<&'a Machine>) {
        let origin = retention::origin_of_set(set);
        let retained =
            retention::retained_from(&origin, store).filter(|m| !m.is_deleting()).count();
        let reserved = self.0.iter().filter(|(name, reservation)| {
            reservation.origin == origin && !machines.iter().any(|m| m.name() == *name)
        });
        let room = policy.cap.saturating_sub(retained + reserved.count());
        machines.sort_by_key(|machine| {
            let since = &machine.status_or_empty().current_status.last_update_time;
            (!self.0.contains_key(machine.name()), since.as_ref().map(|time| time.0))
        });
        let waiting = machines.split_off(room.min(machines.len()));
        (machines, waiting)
    }

    /// Gives the machine its place. From that write on it is retained, even if it recovers: its
    /// replacement would otherwise make a healthy machine the surplus.
    pub(crate) fn reserve(&mut self, set: &MachineSet, machine: &Machine) -> Option<Step> {
        let origin = retention::origin_of_set(set);
        let step = Step::edit(machine, |m| m.set_annotation(LEAVING_FOR_RETENTION, &origin));
        let version = machine.metadata.resource_version.clone();
        self.0.insert(machine.name().to_owned(), Reservation { origin, version });
        step
    }
}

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

/// Removes our annotations from the machines that are no longer to be retained.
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

/// Gardener's migration saves a Machine by its group label, and the Node is found by the other.
const KEPT_LABELS: [&str; 2] = [label::GROUP, label::NODE];

pub(crate) fn release(set: &MachineSet, machine: &Machine) -> Option<Step> {
    release_with(set, machine, |_| {})
}

/// The garbage collector reads a Machine and then deletes it, with only its UID as a precondition.
/// A release in between does not stop that deletion, so the Machine is marked to outlast it.
pub(crate) fn release_from_cascade(
    set: &MachineSet,
    machine: &Machine,
    now: Timestamp,
) -> Option<Step> {
    release_with(set, machine, |it| it.set_annotation(KEPT_FROM_CASCADE, stamp(now).0.to_string()))
}

fn release_with(
    set: &MachineSet,
    machine: &Machine,
    also: impl FnOnce(&mut Machine),
) -> Option<Step> {
    let origin = retention::origin_of_set(set);
    let selected = set.spec.selector.iter().flat_map(|s| s.match_labels.iter().flatten());
    let step = Step::edit(machine, |machine| {
        machine.owner_references_mut().retain(|reference| reference.uid != set.id());
        for (key, _) in selected.filter(|(key, _)| !KEPT_LABELS.contains(&key.as_str())) {
            machine.remove_label(key);
        }
        machine.set_label(label::RETAINED_FROM, &origin);
        machine.remove_annotation(AWAITING_RETENTION);
        machine.remove_annotation(LEAVING_FOR_RETENTION);
        also(machine);
    })?;
    let end = if machine.is_deleting() { "labelled force-deletion=True" } else { "deleted" };
    let own = format!("The machine has left {origin}. Its VM is kept until the Machine is {end}");
    Some(step.then_all([
        Event::normal(machine, "Retained", own),
        Event::normal(set, "RetainedMachine", format!("Retained machine: {}", machine.name())),
    ]))
}

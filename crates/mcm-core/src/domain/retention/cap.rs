//! Which failed machines get a slot under the cap on retained machines.

use std::collections::BTreeMap;

use mcm_api::keys::annotation::LEAVING_FOR_RETENTION;
use mcm_api::{Machine, MachineSet};

use super::{RetentionPolicy, origin_of_set, retained_from};
use crate::object::Meta;
use crate::plan::Step;
use crate::store::Store;

/// The slots under a cap that are taken by writes that the cache does not show yet, by machine
/// name. All sets share this, since the sets of a deployment share one cap.
#[derive(Default)]
pub(crate) struct Reservations(BTreeMap<String, Reservation>);

struct Reservation {
    origin: String,
    /// The write's precondition: it can succeed only while the Machine has this resource version.
    version: Option<String>,
}

impl Reservations {
    /// Ends the machine's reservation once its write is cached or can no longer succeed. Returns
    /// the origin whose cap it counted against.
    pub(crate) fn end_if_resolved(
        &mut self,
        name: &str,
        current: Option<&Machine>,
    ) -> Option<String> {
        let version = &self.0.get(name)?.version;
        if current.is_some_and(|machine| machine.metadata.resource_version == *version) {
            return None;
        }
        self.0.remove(name).map(|reservation| reservation.origin)
    }

    /// Splits failed machines into those that fit under the cap and those that must wait. One with
    /// a reservation comes first, and then the one that failed earliest.
    pub(crate) fn split_at_cap<'a>(
        &self,
        set: &MachineSet,
        mut machines: Vec<&'a Machine>,
        policy: RetentionPolicy,
        store: &Store,
    ) -> (Vec<&'a Machine>, Vec<&'a Machine>) {
        let origin = origin_of_set(set);
        let retained = retained_from(&origin, store).filter(|m| !m.is_deleting()).count();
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

    /// Takes a slot under the cap. After this write the machine is retained even if it recovers:
    /// its replacement would otherwise make a healthy machine surplus.
    pub(crate) fn reserve(&mut self, set: &MachineSet, machine: &Machine) -> Option<Step> {
        let origin = origin_of_set(set);
        let step = Step::edit(machine, |m| m.set_annotation(LEAVING_FOR_RETENTION, &origin));
        let version = machine.metadata.resource_version.clone();
        self.0.insert(machine.name().to_owned(), Reservation { origin, version });
        step
    }
}

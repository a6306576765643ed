//! Lets the health timeout fail one machine of a group at a time, so that no outage empties a pool.

use std::collections::{BTreeMap, BTreeSet};

use mcm_api::keys::label;
use mcm_api::{Machine, Phase};

use crate::cluster::Cluster;
use crate::engine::{Key, Queue};
use crate::index::Index;
use crate::meta::Meta;

#[derive(Default)]
pub(in crate::machines) struct Replacements {
    /// By group: the machine whose write of `Failed` is planned and not yet seen.
    failing: BTreeMap<String, String>,
    /// By group: the machines to wake when it has room again.
    waiting: BTreeMap<String, BTreeSet<String>>,
}

fn is_being_replaced(machine: &Machine) -> bool {
    match machine.phase() {
        _ if machine.is_deleting() => true,
        Phase::Running | Phase::Unknown => false,
        Phase::Terminating => true,
        _ => machine.status_or_empty().current_status.preserve_expiry_time.is_none(),
    }
}

impl Replacements {
    /// Takes the group's turn, or names the machine that has it.
    pub(super) fn take_turn(&mut self, cluster: &Cluster, machine: &Machine) -> Result<(), String> {
        let Some(group) = machine.label(label::GROUP) else { return Ok(()) };
        // Two failed updates would otherwise wait for each other for ever.
        let both_failed_updates = |other: &Machine| {
            [other, machine]
                .iter()
                .all(|m| *m.phase() == Phase::InPlaceUpdateFailed && !m.is_deleting())
        };
        let mut others = cluster.find::<Machine>(Index::Group, group);
        let blocker = others
            .find(|o| o.id() != machine.id() && is_being_replaced(o) && !both_failed_updates(o))
            .map(|other| other.name())
            .or(self.failing.get(group).map(String::as_str).filter(|name| *name != machine.name()));
        match blocker.map(str::to_owned) {
            Some(blocker) => {
                self.give_up_turn(machine);
                self.waiting.entry(group.to_owned()).or_default().insert(machine.name().to_owned());
                Err(blocker)
            }
            None => {
                self.failing.insert(group.to_owned(), machine.name().to_owned());
                Ok(())
            }
        }
    }

    pub(in crate::machines) fn give_up_turn(&mut self, machine: &Machine) -> bool {
        let Some(group) = machine.label(label::GROUP) else { return false };
        self.failing.get(group).is_some_and(|name| name == machine.name())
            && self.failing.remove(group).is_some()
    }

    pub(in crate::machines) fn changed(
        &mut self,
        old: &Machine,
        new: Option<&Machine>,
        wake: &mut Vec<Key>,
    ) {
        let Some(group) = old.label(label::GROUP) else { return };
        let new = new.filter(|new| new.id() == old.id() && new.label(label::GROUP) == Some(group));
        let moved_on = new.is_none_or(|new| new.phase() != old.phase());
        let had_turn = (moved_on && self.give_up_turn(old)) || is_being_replaced(old);
        if had_turn && !new.is_some_and(is_being_replaced) {
            let waiting = self.waiting.remove(group).into_iter().flatten();
            wake.extend(waiting.map(|name| Queue::Machine.key(&name)));
        }
    }
}

//! The outage brake. When most of a group is unreachable at once, the network is the likelier
//! culprit, and the VMs are probably alive.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;
use mcm_api::keys::label;

use super::conditions;
use crate::cluster::Cluster;
use crate::engine::{Key, Queue};
use crate::machines::node::identity;
use crate::machines::pass::Pass;
use crate::meta::Meta;
use crate::object::Kind;
use crate::request::Scope;
use crate::retention;

/// Fewer unreachable machines are no pattern.
const MIN_UNREACHABLE: u64 = 3;

/// Counts that follow each change, so that judging one machine does not scan the fleet.
#[derive(Default)]
pub(in crate::machines) struct Outage {
    threshold_percent: u8,
    /// The machines that have joined, by name. `None` until they have first been counted.
    members: Option<BTreeMap<String, Member>>,
    namespace: Tally,
    groups: BTreeMap<String, Tally>,
}

#[derive(PartialEq)]
struct Member {
    group: Option<String>,
    unreachable: bool,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    joined: u64,
    unreachable: u64,
}

impl Tally {
    fn is_outage(self, threshold_percent: u8) -> bool {
        threshold_percent > 0
            && self.unreachable >= MIN_UNREACHABLE
            && self.unreachable * 100 >= self.joined * u64::from(threshold_percent)
    }

    fn count(&mut self, member: &Member, by: i64) {
        self.joined = self.joined.saturating_add_signed(by);
        self.unreachable =
            self.unreachable.saturating_add_signed(by * i64::from(member.unreachable));
    }
}

/// Nothing is heard from the kubelet. One that reports trouble is reachable.
pub(in crate::machines) fn is_unreachable(node: Option<&Node>) -> bool {
    let ready = node.and_then(|node| conditions::find(node, conditions::READY));
    ready.is_some_and(|ready| ready.status == "Unknown")
}

/// Whether live lists have just shown what the brake counts, if it could concern this machine. A
/// watch that stalls as an outage begins would otherwise make the first victim look like the only.
pub(super) fn confirm_counts(pass: &mut Pass<'_>) -> bool {
    // One after the other, so that the slower list does not outlast the other's validity.
    let is_listed = |kind| pass.view.list(Scope::All(kind), &mut pass.plan).is_some();
    pass.settings.outage_threshold_percent == 0
        || !is_unreachable(pass.node)
        || [Kind::Node, Kind::Machine].into_iter().all(is_listed)
}

fn member(cluster: &Cluster, machine: &Machine) -> Option<Member> {
    let node = identity::node_of(cluster, machine);
    let counts = !machine.is_deleting()
        && !retention::is_retained(machine)
        && retention::once_joined(machine, node);
    let group = || machine.label(label::GROUP).map(str::to_owned);
    counts.then(|| Member { group: group(), unreachable: is_unreachable(node) })
}

impl Outage {
    pub(in crate::machines) fn new(threshold_percent: u8) -> Self {
        Self { threshold_percent, ..Self::default() }
    }

    pub(in crate::machines) fn count_all_once(&mut self, cluster: &Cluster) {
        if self.members.is_none() {
            self.members = Some(BTreeMap::new());
            for machine in cluster.all::<Machine>() {
                self.replace(machine.name(), member(cluster, machine));
            }
        }
    }

    /// Counts one machine afresh, and wakes those for which the brake engages or lifts.
    pub(in crate::machines) fn recount(
        &mut self,
        cluster: &Cluster,
        name: &str,
        wake: &mut Vec<Key>,
    ) {
        let Some(members) = &self.members else { return };
        let new = cluster.get::<Machine>(name).and_then(|machine| member(cluster, machine));
        if members.get(name) == new.as_ref() {
            return;
        }
        let groups = [members.get(name), new.as_ref()].map(|m| m.and_then(|m| m.group.clone()));
        let brakes = |this: &Self| {
            [None, groups[0].as_deref(), groups[1].as_deref()].map(|group| this.is_suspected(group))
        };
        let before = brakes(self);
        self.replace(name, new);
        if before != brakes(self) {
            let unreachable = self.members.iter().flatten().filter(|(_, m)| m.unreachable);
            wake.extend(unreachable.map(|(name, _)| Queue::Machine.key(name)));
        }
    }

    fn replace(&mut self, name: &str, new: Option<Member>) {
        let Some(members) = &mut self.members else { return };
        let old = members.remove(name);
        for (member, by) in old.iter().zip([-1]).chain(new.iter().zip([1])) {
            self.namespace.count(member, by);
            if let Some(group) = &member.group {
                let tally = self.groups.entry(group.clone()).or_default();
                tally.count(member, by);
                if tally.joined == 0 {
                    self.groups.remove(group);
                }
            }
        }
        members.extend(new.map(|member| (name.to_owned(), member)));
    }

    fn is_suspected(&self, group: Option<&str>) -> bool {
        let mut tallies =
            group.and_then(|g| self.groups.get(g)).into_iter().chain([&self.namespace]);
        tallies.any(|tally| tally.is_outage(self.threshold_percent))
    }

    /// Whether the health timeout must spare this machine.
    pub(in crate::machines) fn brakes(&self, machine: &Machine) -> bool {
        let member = self.members.as_ref().and_then(|members| members.get(machine.name()));
        member
            .is_some_and(|member| member.unreachable && self.is_suspected(member.group.as_deref()))
    }

    /// The namespace, as the empty name, and each group.
    pub(in crate::machines) fn suspicions(&self) -> impl Iterator<Item = (&str, bool)> {
        let groups =
            self.groups.keys().filter(|name| !name.is_empty()).map(|name| Some(name.as_str()));
        [None]
            .into_iter()
            .chain(groups)
            .map(|group| (group.unwrap_or_default(), self.is_suspected(group)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_takes_three_machines_and_the_threshold() {
        for (unreachable, joined, threshold, want) in [
            (2, 2, 55, false),
            (3, 5, 55, true),
            (3, 6, 55, false),
            (11, 20, 55, true),
            (10, 20, 55, false),
            (20, 20, 0, false),
        ] {
            let suspected = Tally { joined, unreachable }.is_outage(threshold);
            assert_eq!(suspected, want, "{unreachable} of {joined} at {threshold}%");
        }
    }
}

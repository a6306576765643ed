//! The outage brake suspends the health timeout while most machines of a group, or of the
//! namespace, are unreachable at once. The network is then the likely cause, and the VMs live.
//!
//! It lifts when Nodes return, or when a probe rules the outage out. Deleting machines or adding new
//! ones changes the shares but shows nothing, so each machine records the counts that engaged it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mcm_api::{Machine, Phase};

use super::group;
use crate::domain::outage_record::OutageRecord;
use crate::domain::{conditions, node_identity, retention, stand_in};
use crate::engine::{Key, Queue};
use crate::machine_controller::MachineSettings;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, seconds, stamp};
use crate::object::{Meta, Node};
use crate::plan::{CONTINUE, Flow};
use crate::store::Store;

/// Fewer unreachable machines never engage the brake.
const MIN_UNREACHABLE: u64 = 3;

/// Counts that are updated on each change, so that a health check need not scan all machines.
#[derive(Default)]
pub(crate) struct OutageBrake {
    threshold_percent: u8,
    /// The machines that have joined, by name. `None` until the first count.
    members: Option<BTreeMap<String, CountedMachine>>,
    namespace: OutageCounts,
    groups: BTreeMap<String, OutageCounts>,
}

#[derive(PartialEq)]
struct CountedMachine {
    group: Option<String>,
    unreachable: bool,
    node_deleted: bool,
    node_created: Option<Timestamp>,
    joined_at: Option<Timestamp>,
    record: Option<OutageRecord>,
}

impl CountedMachine {
    fn is_recorded(&self) -> bool {
        self.unreachable && self.record.and_then(OutageRecord::engaged_since).is_some()
    }
}

#[derive(Clone, Copy, Default)]
struct OutageCounts {
    joined: u64,
    unreachable: u64,
    nodes_deleted: u64,
    recorded: u64,
}

/// How near one group, or the namespace, is to the brake.
pub(crate) struct BrakeReading<'a> {
    /// `None` stands for the namespace.
    pub(crate) group: Option<&'a str>,
    pub(crate) joined: u64,
    pub(crate) unreachable: u64,
    pub(crate) nodes_deleted: u64,
    /// How many unreachable machines, or deleted Nodes, engage the brake.
    pub(crate) needed: u64,
}

impl OutageCounts {
    fn needed(self, threshold_percent: u8) -> u64 {
        (self.joined * u64::from(threshold_percent)).div_ceil(100).max(MIN_UNREACHABLE)
    }

    fn is_outage(self, threshold_percent: u8) -> bool {
        threshold_percent > 0 && self.unreachable >= self.needed(threshold_percent)
    }

    fn count(&mut self, member: &CountedMachine, by: i64) {
        self.joined = self.joined.saturating_add_signed(by);
        self.unreachable =
            self.unreachable.saturating_add_signed(by * i64::from(member.unreachable));
        self.nodes_deleted =
            self.nodes_deleted.saturating_add_signed(by * i64::from(member.node_deleted));
        self.recorded = self.recorded.saturating_add_signed(by * i64::from(member.is_recorded()));
    }
}

/// Whether the Node is missing or its kubelet is silent, as opposed to reporting trouble.
pub(crate) fn is_unreachable(node: Option<&Node>) -> bool {
    node.is_none_or(|node| {
        conditions::find(node, conditions::READY).is_some_and(|ready| ready.status == "Unknown")
    })
}

/// Stops until what the brake counts is current, if the brake could apply to this machine. If a
/// watch stalled as an outage began, the first unreachable machine would look like the only one.
pub(super) fn refresh_counts(ctx: &mut ReconcileContext<'_>) -> Flow {
    let could_apply = is_unreachable(ctx.node) || ctx.node.is_some_and(Meta::is_deleting);
    if ctx.settings.outage_threshold_percent == 0 || !could_apply {
        return CONTINUE;
    }
    // One after the other: if it comes to lists, the first must not expire while the slower one runs.
    ctx.catch_up_on_nodes()?;
    ctx.catch_up_on_machines()
}

fn member(store: &Store, machine: &Machine) -> Option<CountedMachine> {
    let node = node_identity::node_of(store, machine);
    // A machine that is kept after an earlier failure says nothing about the network now.
    let counts = !machine.is_deleting()
        && *machine.phase() != Phase::Failed
        && !retention::is_retained(machine)
        && !stand_in::is_stand_in(machine, store)
        && node_identity::has_joined(machine, node);
    counts.then(|| CountedMachine {
        group: group::name(store, machine).map(str::to_owned),
        unreachable: is_unreachable(node),
        node_deleted: node.is_none_or(Meta::is_deleting),
        node_created: node.map(Meta::created),
        joined_at: node.map(|node| node_identity::joined_at(machine, node)),
        record: OutageRecord::on(machine),
    })
}

impl OutageBrake {
    pub(crate) fn new(settings: &MachineSettings) -> Self {
        let threshold_percent =
            if settings.has_target { settings.outage_threshold_percent } else { 0 };
        Self { threshold_percent, ..Self::default() }
    }

    pub(crate) fn count_all_once(&mut self, store: &Store) {
        if self.members.is_none() {
            self.members = Some(BTreeMap::new());
            for machine in store.all::<Machine>() {
                self.replace(machine.name(), member(store, machine));
            }
        }
    }

    /// Recounts one machine, and enqueues the machines for which the brake engages or lifts.
    pub(crate) fn recount(&mut self, store: &Store, name: &str, enqueue: &mut Vec<Key>) {
        let Some(members) = &self.members else { return };
        let new = store.get::<Machine>(name).and_then(|machine| member(store, machine));
        if members.get(name) == new.as_ref() {
            return;
        }
        let groups = [members.get(name), new.as_ref()].map(|m| m.and_then(|m| m.group.clone()));
        let engaged = |this: &Self| {
            [None, groups[0].as_deref(), groups[1].as_deref()]
                .map(|group| (this.is_suspected(group), this.is_mass_deletion(group)))
        };
        let before = engaged(self);
        let has_returned = members.get(name).is_some_and(|old| old.unreachable)
            && new.as_ref().is_some_and(|new| !new.unreachable);
        self.replace(name, new);
        // Below the threshold only the records hold machines, and each return may end that.
        let may_lift =
            has_returned && self.namespace.recorded > 0 && !self.is_suspected(groups[1].as_deref());
        if may_lift || before != engaged(self) {
            let unreachable =
                self.members.iter().flatten().filter(|(_, m)| m.unreachable || m.node_deleted);
            enqueue.extend(unreachable.map(|(name, _)| Queue::Machine.key(name)));
        }
    }

    fn replace(&mut self, name: &str, new: Option<CountedMachine>) {
        let Some(members) = &mut self.members else { return };
        let old = members.remove(name);
        for (member, by) in old.iter().zip([-1]).chain(new.iter().zip([1])) {
            self.namespace.count(member, by);
            if let Some(group) = &member.group {
                let counts = self.groups.entry(group.clone()).or_default();
                counts.count(member, by);
                if counts.joined == 0 {
                    self.groups.remove(group);
                }
            }
        }
        members.extend(new.map(|member| (name.to_owned(), member)));
    }

    fn counts_for(&self, group: Option<&str>) -> impl Iterator<Item = &OutageCounts> {
        group.and_then(|group| self.groups.get(group)).into_iter().chain([&self.namespace])
    }

    fn is_suspected(&self, group: Option<&str>) -> bool {
        self.counts_for(group).any(|counts| counts.is_outage(self.threshold_percent))
    }

    fn is_mass_deletion(&self, group: Option<&str>) -> bool {
        self.counts_for(group).any(|counts| {
            OutageCounts { unreachable: counts.nodes_deleted, ..*counts }
                .is_outage(self.threshold_percent)
        })
    }

    /// The counts of the machine's group and namespace. There are none if the brake is disabled, or
    /// does not count this machine.
    pub(crate) fn readings(&self, machine: &Machine) -> Vec<BrakeReading<'_>> {
        let member = self.members.as_ref().and_then(|members| members.get(machine.name()));
        let Some(member) = member.filter(|_| self.threshold_percent > 0) else { return Vec::new() };
        let own =
            member.group.as_deref().and_then(|name| Some((Some(name), *self.groups.get(name)?)));
        let reading = |(group, counts): (_, OutageCounts)| BrakeReading {
            group,
            joined: counts.joined,
            unreachable: counts.unreachable,
            nodes_deleted: counts.nodes_deleted,
            needed: counts.needed(self.threshold_percent),
        };
        own.into_iter().chain([(None, self.namespace)]).map(reading).collect()
    }

    /// Whether the namespace has enough machines for the brake to engage at all.
    pub(super) fn could_engage(&self) -> bool {
        self.threshold_percent > 0 && self.namespace.joined >= MIN_UNREACHABLE
    }

    /// The time to store for a machine that joins now. It is later than any record, written or about
    /// to be: in a record's second, or after a step of the clock, the machine would pass for one that
    /// the record has counted, and so for a Node that has returned.
    pub(super) fn time_of_join(&self, now: Timestamp) -> Timestamp {
        if self.namespace.recorded == 0 && self.namespace.unreachable < MIN_UNREACHABLE {
            return now;
        }
        let members = self.members.iter().flat_map(BTreeMap::values);
        let records = members.filter_map(|it| it.record?.engaged_since());
        after(records.fold(now, Timestamp::max), seconds(1))
    }

    /// Whether enough Nodes are deleted, in the machine's group or namespace, to engage the brake.
    pub(super) fn sees_mass_deletion(&self, machine: &Machine) -> bool {
        let member = self.members.as_ref().and_then(|members| members.get(machine.name()));
        self.is_mass_deletion(member.and_then(|member| member.group.as_deref()))
    }

    /// Whether the brake suspends this machine's health timeout.
    pub(crate) fn applies_to(&self, machine: &Machine) -> bool {
        let member = self.members.as_ref().and_then(|members| members.get(machine.name()));
        member.is_some_and(|member| self.holds(member))
    }

    fn holds(&self, member: &CountedMachine) -> bool {
        member.unreachable
            && member.record != Some(OutageRecord::RuledOut)
            && (self.is_suspected(member.group.as_deref())
                || self.holds_by_record(member, member.record)
                || self.inherited_record(member).is_some())
    }

    /// Another machine's record that counted this one and still holds. The shares may fall before a
    /// machine has stored its own, and a machine may go silent later than the others.
    fn inherited_record(&self, member: &CountedMachine) -> Option<OutageRecord> {
        if member.record.is_some() || self.namespace.recorded == 0 {
            return None;
        }
        let others = self.members.iter().flat_map(BTreeMap::values).filter(|it| it.unreachable);
        let records = others.filter_map(|other| match other.record? {
            OutageRecord::Engaged { since, in_group, in_namespace } => {
                let in_group = if other.group == member.group { in_group } else { 0 };
                (member.node_created <= Some(since)).then_some(OutageRecord::Engaged {
                    since,
                    in_group,
                    in_namespace,
                })
            }
            OutageRecord::RuledOut => None,
        });
        let distinct: BTreeSet<_> = records.collect();
        distinct.into_iter().find(|record| self.holds_by_record(member, Some(*record)))
    }

    /// Counts as unreachable all the machines that had joined then, but for those that report now.
    fn holds_by_record(&self, member: &CountedMachine, record: Option<OutageRecord>) -> bool {
        let Some(OutageRecord::Engaged { since, in_group, in_namespace }) = record else {
            return false;
        };
        let reporting = || {
            let all = self.members.iter().flat_map(BTreeMap::values);
            all.filter(|other| !other.unreachable && other.joined_at <= Some(since))
        };
        let in_own_group = reporting().filter(|other| other.group == member.group).count();
        [(in_group, in_own_group), (in_namespace, reporting().count())].into_iter().any(
            |(joined, reporting)| {
                let unreachable = joined.saturating_sub(reporting as u64);
                OutageCounts { joined, unreachable, ..OutageCounts::default() }
                    .is_outage(self.threshold_percent)
            },
        )
    }

    /// The record for a machine that the brake has begun to hold. A count is 0 unless it has engaged
    /// the brake: a later scale-down of healthy machines must not look like a loss of Nodes.
    pub(super) fn record_for(&self, machine: &Machine, now: Timestamp) -> OutageRecord {
        let member = self.members.as_ref().and_then(|members| members.get(machine.name()));
        let below_threshold = member.filter(|it| !self.is_suspected(it.group.as_deref()));
        if let Some(record) = below_threshold.and_then(|it| self.inherited_record(it)) {
            return record;
        }
        let group = member.and_then(|member| self.groups.get(member.group.as_deref()?));
        let [in_group, in_namespace] = [group, Some(&self.namespace)].map(|counts| {
            counts.filter(|it| it.is_outage(self.threshold_percent)).map_or(0, |it| it.joined)
        });
        OutageRecord::Engaged { since: stamp(now).0, in_group, in_namespace }
    }

    /// Whether the brake is engaged for the namespace, under the empty name, and for each group.
    pub(crate) fn engagements(&self) -> impl Iterator<Item = (&str, bool)> {
        let groups =
            self.groups.keys().filter(|name| !name.is_empty()).map(|name| Some(name.as_str()));
        [None].into_iter().chain(groups).map(|group| {
            let members = self.members.iter().flat_map(BTreeMap::values);
            let mut recorded =
                members.filter(|it| it.is_recorded() && it.group.as_deref() == group);
            let is_engaged = self.is_suspected(group)
                || self.is_mass_deletion(group)
                || (self.namespace.recorded > 0
                    && recorded.any(|it| self.holds_by_record(it, it.record)));
            (group.unwrap_or_default(), is_engaged)
        })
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
            let suspected = OutageCounts { joined, unreachable, ..OutageCounts::default() }
                .is_outage(threshold);
            assert_eq!(suspected, want, "{unreachable} of {joined} at {threshold}%");
        }
    }
}

//! A node group with its machines, and how far it may shrink.

use std::collections::BTreeSet;

use mcm_api::keys::annotation::TRIGGER_DELETION;
use mcm_api::{Machine, MachineSet};

use super::group::GroupDeployment;
use super::instance::{GroupMachine, Instance, InstanceProgress, MemberRole};
use super::{NodeGroupError, NodeGroups, lookup};
use crate::domain::suspension::Suspension;
use crate::object::Meta;
use crate::set_controller::ownership::{ClaimedChildren, ValidSelector, claim_sets};
use crate::set_controller::preservation_slots;
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::template::shares_template;
use crate::store::children;

pub(super) struct NodeGroupMembers<'a> {
    pub(super) group: GroupDeployment<'a>,
    /// Sorted by name, for a binary search.
    pub(super) members: Vec<GroupMachine<'a>>,
    /// A set of an earlier template that still has replicas or machines.
    old_set: Option<&'a MachineSet>,
    /// Whether sets or machines await adoption, as after a restore, and are missing from `members`.
    is_adopting: bool,
    suspension: Option<Suspension>,
}

impl<'a> NodeGroupMembers<'a> {
    pub(super) fn of(group: GroupDeployment<'a>, groups: NodeGroups<'a>) -> Self {
        let (deployment, view) = (group.deployment, groups.view);
        let entries = deployment.annotation(TRIGGER_DELETION).unwrap_or_default().split(',');
        let victims: BTreeSet<_> = entries.filter_map(|it| it.trim().split('~').next()).collect();
        let sets: Vec<&MachineSet> = children(deployment, view.store).collect();
        let current = sets.iter().filter(|set| shares_template(deployment, set));
        let new_set = current.min_by_key(|set| set.created());
        // While a rollout waits to begin, one set has all the machines and can shrink as usual.
        let record = new_set.and_then(|set| RolloutRecord::on(set));
        let is_waiting = record.is_some_and(|record| record.is_idle())
            && sets.iter().filter(|set| set.spec.replicas != 0).count() == 1;
        let new_set = new_set.map(|set| set.id());

        let (mut members, mut old_set) = (Vec::new(), None);
        let mut is_adopting = !claim_sets(deployment, view.store).adoptable.is_empty();
        for set in sets {
            let selection = ValidSelector::of(set.spec.selector.as_ref()).ok();
            let claim = ClaimedChildren::<Machine>::of(set, selection.as_ref(), view.store);
            is_adopting |= !claim.adoptable.is_empty();
            let machines: Vec<&Machine> = children(set, view.store).collect();
            if Some(set.id()) != new_set && (set.spec.replicas != 0 || !machines.is_empty()) {
                old_set = Some(set);
            }
            let picked = preservation_slots::chosen(set, &machines, view);
            let member = |it: &&'a Machine| GroupMachine::of(it, &victims, &picked, groups);
            members.extend(machines.iter().map(member));
        }
        members.sort_by_key(|member| member.machine.name());
        let suspension = Suspension::on(deployment, view.now);
        Self { group, members, old_set: old_set.filter(|_| !is_waiting), is_adopting, suspension }
    }

    pub(super) fn member(&self, machine: &Machine) -> Option<&GroupMachine<'a>> {
        let index = self.members.binary_search_by_key(&machine.name(), |it| it.machine.name());
        self.members.get(index.ok()?)
    }

    /// By how many replicas the group may shrink. Zero is an error that says why.
    pub(super) fn max_decrease(&self) -> Result<usize, NodeGroupError> {
        let (name, min) = (self.group.name(), self.group.bounds.min);
        if let Some(suspension) = self.suspension {
            return Err(NodeGroupError::Refused(format!("{name} cannot shrink: {suspension}")));
        }
        // A rollout spreads a decrease over its sets, regardless of which set owns the victim.
        if let Some(set) = self.old_set {
            let why = format!("{name} cannot shrink while it rolls off MachineSet {}", set.name());
            return Err(NodeGroupError::Refused(why));
        }
        // Machines that await adoption would look like replicas without a machine.
        if self.is_adopting {
            let why = format!("{name} cannot shrink before it has adopted its sets and machines");
            return Err(NodeGroupError::Refused(why));
        }
        let room = usize::try_from(self.group.replicas().saturating_sub(min)).ok();
        let why = || format!("{name} cannot go below its minimum of {min}");
        room.filter(|room| *room > 0).ok_or_else(|| NodeGroupError::Refused(why()))
    }

    /// The autoscaler deletes each instance that has an error, and stalls while that is refused. So
    /// errors are reported for only as many instances as may be deleted.
    pub(super) fn instances(&self) -> Vec<Instance> {
        let mut errors_left = self.max_decrease().unwrap_or(0);
        let list = |member: &GroupMachine<'_>| {
            let with_error = member.error.is_some() && errors_left > 0;
            errors_left -= usize::from(with_error);
            member.instance(with_error)
        };
        let is_listed =
            |it: &&GroupMachine<'_>| it.role != MemberRole::StandIn || it.node.is_some();
        let mut instances: Vec<_> = self.members.iter().filter(is_listed).map(list).collect();
        instances.extend(self.vacancies(errors_left));
        instances
    }

    /// Instances for the replicas that the autoscaler would miss, beyond the `removable` ones.
    ///
    /// When it has missed a replica for its provision time, it asks for a decrease in every loop,
    /// and ends that loop for all groups, whatever the answer. An instance that never registers
    /// stops nothing.
    fn vacancies(&self, removable: usize) -> impl Iterator<Item = Instance> {
        let is_counted = |it: &&GroupMachine<'_>| {
            it.node.is_some() || matches!(it.role, MemberRole::Removable | MemberRole::Protected)
        };
        let accounted_for =
            self.members.iter().filter(is_counted).count().saturating_add(removable);
        let replicas = usize::try_from(self.group.replicas()).unwrap_or(0);
        (0..replicas.saturating_sub(accounted_for)).map(|number| Instance {
            id: lookup::vacancy_id(self.group.name(), number),
            progress: InstanceProgress::Creating,
        })
    }
}

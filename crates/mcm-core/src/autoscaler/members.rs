//! A node group with its machines, and how far it may shrink.

use std::collections::BTreeSet;

use mcm_api::keys::annotation::TRIGGER_DELETION;
use mcm_api::{Machine, MachineSet};

use super::group::Group;
use super::instance::{Instance, Member};
use super::{NodeGroupError, NodeGroups};
use crate::object::Meta;
use crate::set_controller::machine_set::auto_preservation;
use crate::set_controller::ownership::{ClaimedChildren, ValidSelector, claim_sets};
use crate::set_controller::template::shares_template;
use crate::store::children;

pub(super) struct NodeGroupMembers<'a> {
    pub(super) group: Group<'a>,
    /// In order of name.
    pub(super) members: Vec<Member<'a>>,
    /// A set of an earlier template that still has replicas or machines.
    old_set: Option<&'a MachineSet>,
    /// Sets or machines are yet to be adopted, as after a restore, and so are not among the members.
    is_adopting: bool,
}

impl<'a> NodeGroupMembers<'a> {
    pub(super) fn of(group: Group<'a>, groups: NodeGroups<'a>) -> Self {
        let (deployment, view) = (group.deployment, groups.view);
        let entries = deployment.annotation(TRIGGER_DELETION).unwrap_or_default().split(',');
        let named: BTreeSet<_> = entries.filter_map(|it| it.trim().split('~').next()).collect();
        let sets: Vec<&MachineSet> = children(deployment, view.store).collect();
        let current = sets.iter().filter(|set| shares_template(deployment, set));
        let new_set = current.min_by_key(|set| set.created()).map(|set| set.id());

        let (mut members, mut old_set) = (Vec::new(), None);
        let mut is_adopting = !claim_sets(deployment, view.store).adoptable.is_empty();
        for set in sets {
            let selection = ValidSelector::of(set.spec.selector.as_ref()).ok();
            is_adopting |= !ClaimedChildren::<Machine>::of(set, selection.as_ref(), view.store)
                .adoptable
                .is_empty();
            let machines: Vec<&Machine> = children(set, view.store).collect();
            if Some(set.id()) != new_set && (set.spec.replicas != 0 || !machines.is_empty()) {
                old_set = Some(set);
            }
            let picks = auto_preservation::chosen(set, &machines, view);
            members.extend(machines.iter().map(|it| Member::of(it, &named, &picks, groups)));
        }
        members.sort_by_key(|member| member.machine.name());
        Self { group, members, old_set, is_adopting }
    }

    pub(super) fn member(&self, machine: &Machine) -> Option<&Member<'a>> {
        let place = self.members.binary_search_by_key(&machine.name(), |it| it.machine.name());
        self.members.get(place.ok()?)
    }

    /// By how many replicas the group may shrink, which is at least one.
    pub(super) fn leeway(&self) -> Result<usize, NodeGroupError> {
        let (name, min) = (self.group.name(), self.group.bounds.min);
        // A rollout spreads a lower count over its sets, whichever of them holds the victim.
        if let Some(set) = self.old_set {
            let why = format!("{name} cannot shrink while it rolls off MachineSet {}", set.name());
            return Err(NodeGroupError::NotNow(why));
        }
        // The replicas of running machines would look vacant.
        if self.is_adopting {
            let why = format!("{name} cannot shrink before it has adopted its sets and machines");
            return Err(NodeGroupError::NotNow(why));
        }
        let leeway = usize::try_from(self.group.replicas().saturating_sub(min)).ok();
        let at_minimum =
            || NodeGroupError::NotNow(format!("{name} cannot go below its minimum of {min}"));
        leeway.filter(|leeway| *leeway > 0).ok_or_else(at_minimum)
    }

    /// The autoscaler deletes each instance that has an error, and stalls for as long as that is
    /// refused. So only as many show theirs as could go.
    pub(super) fn instances(&self) -> Vec<Instance> {
        let mut leeway = self.leeway().unwrap_or(0);
        let list = |member: &Member<'_>| {
            let with_error = member.error.is_some() && leeway > 0;
            leeway -= usize::from(with_error);
            member.instance(with_error)
        };
        self.members.iter().map(list).collect()
    }
}

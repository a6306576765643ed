//! Turns an order of the autoscaler into the one write that carries it out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_api::MachineDeployment;
use mcm_api::keys::annotation::{SCALER_TIME, TRIGGER_DELETION};
use mcm_api::keys::label::MACHINE_NAME;

use super::group::Group;
use super::instance::{Member, Standing};
use super::lookup::{self, Nature, NodeRef};
use super::members::NodeGroupMembers;
use super::{NodeGroupError, NodeGroups};
use crate::domain::configuration::invalid_field;
use crate::object::time::stamp;
use crate::object::{Kind, Meta, ObjectRef, Scope, is_label};
use crate::plan::{Event, Plan, Step};
use crate::set_controller::machine_set::scale_down::scaler_time;

/// Beyond this many machines, two lists replace their reads: the autoscaler waits 5 s.
const MAX_READS: usize = 40;
/// How many victims an Event names.
const MAX_NAMED: usize = 10;

/// What the autoscaler wants of a node group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizeRequest {
    /// Add this many replicas.
    Increase(i32),
    /// Add this negative number of replicas, as far as no machine fills them.
    Decrease(i32),
    /// Delete the machines of these nodes, each together with its replica.
    Delete(Vec<NodeRef>),
}

impl NodeGroups<'_> {
    /// Plans the live reads on which the order rests, or after them its write, or nothing.
    pub(crate) fn plan(
        self,
        name: &str,
        order: &ResizeRequest,
        plan: &mut Plan,
    ) -> Result<(), NodeGroupError> {
        let group = Group::named(name, self)?;
        let write = match order {
            ResizeRequest::Increase(delta) => increase(&group, *delta)?,
            ResizeRequest::Decrease(delta) => {
                self.decrease(&NodeGroupMembers::of(group, self), *delta, plan)?
            }
            ResizeRequest::Delete(nodes) => {
                self.delete(&NodeGroupMembers::of(group, self), nodes, plan)?
            }
        };
        if plan.steps.is_empty() {
            plan.push(write);
        }
        Ok(())
    }

    /// After a timeout the autoscaler sends both this and the deletion of the same machines.
    fn decrease(
        self,
        members: &NodeGroupMembers<'_>,
        delta: i32,
        plan: &mut Plan,
    ) -> Result<Option<Step>, NodeGroupError> {
        if delta >= 0 {
            return Err(NodeGroupError::Invalid(format!(
                "a decrease must be negative, not {delta}"
            )));
        }
        let (group, leeway) = (&members.group, members.leeway()?);
        let having = |standing| members.members.iter().filter(move |it| it.standing == standing);
        let filled = having(Standing::Live).count() + having(Standing::Kept).count();
        let vacant = usize::try_from(group.replicas()).unwrap_or(0).saturating_sub(filled);
        if vacant == 0 {
            return Err(NodeGroupError::NotNow(format!(
                "each replica of {} has a machine",
                group.name()
            )));
        }
        let count = usize::try_from(delta.unsigned_abs()).unwrap_or(0).min(vacant).min(leeway);

        // A set counts its failed machines, and unless they are named may give up a healthy one.
        let mut spent: Vec<_> = having(Standing::Spent).collect();
        self.confirm(group, &spent, plan);
        spent.truncate(spent.len().saturating_sub(vacant - count));
        let names: Vec<_> = spent.iter().map(|member| member.machine.name()).collect();
        let detail = ", taking back replicas that no machine fills";
        Ok(resize(group, -signed(count), detail, |it| name_victims(it, &names, self.view.now)))
    }

    fn delete(
        self,
        members: &NodeGroupMembers<'_>,
        nodes: &[NodeRef],
        plan: &mut Plan,
    ) -> Result<Option<Step>, NodeGroupError> {
        let mut victims = BTreeMap::new();
        for node in nodes {
            victims.extend(self.victim(members, node)?.map(|it| (it.machine.name(), it)));
        }
        if victims.is_empty() {
            return Ok(None);
        }
        let (names, victims): (Vec<_>, Vec<_>) = victims.into_iter().unzip();
        let group = &members.group;
        if victims.len() > members.leeway()? {
            let (name, count, min) = (group.name(), victims.len(), group.bounds.min);
            let why = format!("{name} cannot lose {count} machines: its minimum is {min}");
            return Err(NodeGroupError::NotNow(why));
        }
        self.confirm(group, &victims, plan);
        let listed: Vec<_> = names.iter().copied().take(MAX_NAMED).collect();
        let rest = if names.len() > MAX_NAMED { " and others" } else { "" };
        let detail = format!(", removing {}{rest}", listed.join(", "));
        let name_victims = |it: &mut MachineDeployment| name_victims(it, &names, self.view.now);
        Ok(resize(group, -signed(victims.len()), &detail, name_victims))
    }

    /// `None` for a node that is to cost nothing: its replica is gone already, or the autoscaler
    /// has judged by an outdated list.
    fn victim<'r, 'm>(
        self,
        members: &'r NodeGroupMembers<'m>,
        node: &NodeRef,
    ) -> Result<Option<&'r Member<'m>>, NodeGroupError> {
        let store = self.view.store;
        let machines = node.machines(store);
        let Some(&machine) = machines.first() else { return Ok(None) };
        if let Some(other) = machines.get(1).filter(|other| !other.is_deleting()) {
            let (node, one, other) = (node.name(), machine.name(), other.name());
            return Err(NodeGroupError::NotNow(format!(
                "both {one} and {other} claim {node:.253}"
            )));
        }
        let Some(member) = members.member(machine) else {
            if machine.is_deleting() && lookup::deployment_of(machine, store).is_none() {
                return Ok(None);
            }
            let why = format!("Machine {} is not of {}", machine.name(), members.group.name());
            return Err(NodeGroupError::Invalid(why));
        };
        let goes = match (member.standing, node.nature) {
            (Standing::Kept, Nature::Real) => {
                let invalid = invalid_field(machine);
                let problem = store.decode_error(machine).or(invalid.as_deref());
                let why = problem.unwrap_or("it is preserved");
                return Err(NodeGroupError::NotNow(format!(
                    "Machine {} stays: {why}",
                    machine.name()
                )));
            }
            (Standing::Kept | Standing::Spent | Standing::Leaving, _) => false,
            (Standing::Live, Nature::Real) => true,
            (Standing::Live, Nature::Errored) => member.error.is_some(),
            (Standing::Live, Nature::Unregistered) => !member.has_joined(),
        };
        Ok(goes.then_some(member))
    }

    /// A moment ago one of them may have joined, recovered or failed, or someone may have asked on
    /// its Node that it be preserved.
    fn confirm(self, group: &Group<'_>, members: &[&Member<'_>], plan: &mut Plan) {
        let (view, machines) = (self.view, members.iter().map(|member| member.machine));
        if members.len() > MAX_READS {
            view.live_list(group.scope.clone(), plan);
            view.live_list(Scope::All(Kind::Node), plan);
            return;
        }
        for machine in machines {
            view.confirm(ObjectRef::of(machine), plan);
            if let Some(node) = machine.node_name() {
                view.confirm(ObjectRef::node(node), plan);
            } else if is_label(MACHINE_NAME, machine.name()) {
                let labels = [(MACHINE_NAME.to_owned(), machine.name().to_owned())];
                view.live_list(Scope::Labelled(Kind::Node, labels.into()), plan);
            }
        }
    }
}

fn increase(group: &Group<'_>, delta: i32) -> Result<Option<Step>, NodeGroupError> {
    let (name, replicas, max) = (group.name(), group.replicas(), group.bounds.max);
    if delta <= 0 {
        Err(NodeGroupError::Invalid(format!("an increase must be positive, not {delta}")))
    } else if delta > max.saturating_sub(replicas) {
        let why = format!("{name} cannot grow from {replicas} by {delta}: its maximum is {max}");
        Err(NodeGroupError::NotNow(why))
    } else {
        Ok(resize(group, delta, "", |_| {}))
    }
}

fn resize(
    group: &Group<'_>,
    delta: i32,
    detail: &str,
    also: impl FnOnce(&mut MachineDeployment),
) -> Option<Step> {
    let (before, after) = (group.replicas(), group.replicas().saturating_add(delta));
    let step = Step::edit(group.deployment, |deployment| {
        deployment.spec.replicas = after;
        also(deployment);
    })?;
    let message = format!("The autoscaler scaled it from {before} to {after}{detail}");
    Some(step.then(Event::normal(group.deployment, "Autoscaled", message)))
}

/// A set deletes the named machines only up to the scaler's time, so that never falls behind one.
fn name_victims(deployment: &mut MachineDeployment, names: &[&str], now: Timestamp) {
    if names.is_empty() {
        return;
    }
    let now = stamp(now).0;
    let earlier = deployment.annotation(TRIGGER_DELETION).unwrap_or_default().split(',');
    let earlier = earlier.map(str::trim).filter(|entry| !entry.is_empty());
    let times = earlier.clone().filter_map(|entry| entry.split_once('~')?.1.parse().ok());
    let latest = times.chain(scaler_time(deployment)).fold(now, Timestamp::max);
    let added = names.iter().map(|name| format!("{name}~{now}"));
    let entries: Vec<_> = earlier.map(str::to_owned).chain(added).collect();
    deployment.set_annotation(TRIGGER_DELETION, entries.join(","));
    deployment.set_annotation(SCALER_TIME, latest.to_string());
}

fn signed(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

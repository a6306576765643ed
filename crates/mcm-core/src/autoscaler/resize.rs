//! Plans the live reads and the one write that carry out a resize request.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_api::MachineDeployment;
use mcm_api::keys::annotation::{SCALER_TIME, TRIGGER_DELETION};
use mcm_api::keys::label::MACHINE_NAME;

use super::group::GroupDeployment;
use super::instance::GroupMachine;
use super::instance::MemberRole::{Deleting, Failed, Protected, Removable, StandIn};
use super::lookup::{self, NodeOrigin, NodeRef};
use super::members::NodeGroupMembers;
use super::{NodeGroupError, NodeGroups};
use crate::domain::configuration::invalid_field;
use crate::object::time::stamp;
use crate::object::{Kind, Meta, ObjectRef, Scope, is_label};
use crate::plan::{Event, Flow, Plan, Step, together};
use crate::set_controller::scale_down::scaler_time;

/// Above this many machines, two lists replace the single gets: the autoscaler waits only 5 s.
const MAX_LIVE_GETS: usize = 40;
const MAX_NAMES_IN_EVENT: usize = 10;

/// A change of a node group's size that the autoscaler requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResizeRequest {
    /// Add this many replicas.
    Increase(i32),
    /// Add this negative number of replicas, but remove only those that have no machine.
    Decrease(i32),
    /// Delete the machines of these nodes, each together with its replica.
    Delete(Vec<NodeRef>),
}

/// `None` while live reads are outstanding, or if nothing has to change.
type PlannedWrite = Result<Option<Step>, NodeGroupError>;

impl NodeGroups<'_> {
    /// Plans the live reads that the request depends on, or its write once they are done.
    pub(crate) fn plan(
        self,
        name: &str,
        request: &ResizeRequest,
        plan: &mut Plan,
    ) -> Result<(), NodeGroupError> {
        let group = GroupDeployment::named(name, self)?;
        let members = |group| NodeGroupMembers::of(group, self);
        let write = match request {
            ResizeRequest::Increase(delta) => increase(&group, *delta)?,
            ResizeRequest::Decrease(delta) => self.decrease(&members(group), *delta, plan)?,
            ResizeRequest::Delete(nodes) => self.delete(&members(group), nodes, plan)?,
        };
        plan.push(write);
        Ok(())
    }

    /// Removes only replicas without a machine, or with a failed one: after a provisioning timeout,
    /// the autoscaler sends both a decrease and the deletion of the same machines.
    fn decrease(self, members: &NodeGroupMembers<'_>, delta: i32, plan: &mut Plan) -> PlannedWrite {
        if delta >= 0 {
            let why = format!("a decrease must be negative, not {delta}");
            return Err(NodeGroupError::Invalid(why));
        }
        let (group, max_decrease) = (&members.group, members.max_decrease()?);
        let in_role = |role| members.members.iter().filter(move |it| it.role == role);
        let filled = in_role(Removable).count() + in_role(Protected).count();
        let vacant = usize::try_from(group.replicas()).unwrap_or(0).saturating_sub(filled);
        if vacant == 0 {
            let why = format!("each replica of {} has a machine", group.name());
            return Err(NodeGroupError::Refused(why));
        }
        let count =
            usize::try_from(delta.unsigned_abs()).unwrap_or(0).min(vacant).min(max_decrease);

        // A set counts its failed machines, and may delete a healthy one unless they are listed.
        let mut failed: Vec<_> = in_role(Failed).collect();
        if self.refresh(group, &failed, plan).is_break() {
            return Ok(None);
        }
        failed.truncate(failed.len().saturating_sub(vacant - count));
        let names: Vec<_> = failed.iter().map(|member| member.machine.name()).collect();
        let detail = ", removing replicas that have no machine";
        Ok(resize(group, -signed(count), detail, |it| list_victims(it, &names, self.view.now)))
    }

    fn delete(
        self,
        members: &NodeGroupMembers<'_>,
        nodes: &[NodeRef],
        plan: &mut Plan,
    ) -> PlannedWrite {
        let mut victims = BTreeMap::new();
        for node in nodes {
            victims.extend(self.victim(members, node)?.map(|it| (it.machine.name(), it)));
        }
        if victims.is_empty() {
            return Ok(None);
        }
        let (names, victims): (Vec<_>, Vec<_>) = victims.into_iter().unzip();
        let group = &members.group;
        if victims.len() > members.max_decrease()? {
            let (name, count, min) = (group.name(), victims.len(), group.bounds.min);
            let why = format!("{name} cannot lose {count} machines: its minimum is {min}");
            return Err(NodeGroupError::Refused(why));
        }
        if self.refresh(group, &victims, plan).is_break() {
            return Ok(None);
        }
        let listed: Vec<_> = names.iter().copied().take(MAX_NAMES_IN_EVENT).collect();
        let rest = if names.len() > MAX_NAMES_IN_EVENT { " and others" } else { "" };
        let detail = format!(", removing {}{rest}", listed.join(", "));
        let list_victims = |it: &mut MachineDeployment| list_victims(it, &names, self.view.now);
        Ok(resize(group, -signed(victims.len()), &detail, list_victims))
    }

    /// The machine to delete for this Node. `None` if its replica is removed already, or if the
    /// autoscaler decided from an outdated list of instances.
    fn victim<'r, 'm>(
        self,
        members: &'r NodeGroupMembers<'m>,
        node: &NodeRef,
    ) -> Result<Option<&'r GroupMachine<'m>>, NodeGroupError> {
        let store = self.view.store;
        let machines = node.machines(store);
        let Some(&machine) = machines.first() else { return Ok(None) };
        if let Some(other) = machines.get(1).filter(|other| !other.is_deleting()) {
            let (node, one, other) = (&node.name, machine.name(), other.name());
            let why = format!("both {one} and {other} claim {node:.253}");
            return Err(NodeGroupError::Refused(why));
        }
        let Some(member) = members.member(machine) else {
            if machine.is_deleting() && lookup::deployment_of(machine, store).is_none() {
                return Ok(None);
            }
            let why = format!("Machine {} is not in {}", machine.name(), members.group.name());
            return Err(NodeGroupError::Invalid(why));
        };
        let is_deleted = match (member.role, node.origin) {
            (Protected, NodeOrigin::Real) => {
                let invalid = invalid_field(machine);
                let problem = store.decode_error(machine).or(invalid.as_deref());
                let problem = problem.unwrap_or("it is preserved");
                let why = format!("Machine {} cannot be deleted: {problem}", machine.name());
                return Err(NodeGroupError::Refused(why));
            }
            (StandIn, NodeOrigin::Real) => {
                let why = format!("Machine {} cannot be deleted: it is a stand-in", machine.name());
                return Err(NodeGroupError::Refused(why));
            }
            (Protected | StandIn | Failed | Deleting, _) => false,
            (Removable, NodeOrigin::Real) => true,
            (Removable, NodeOrigin::CreateError) => member.error.is_some(),
            (Removable, NodeOrigin::Unregistered) => !member.has_joined(),
        };
        Ok(is_deleted.then_some(member))
    }

    /// Reads the machines and their Nodes live. The cache may not show yet that one has joined,
    /// recovered or failed, or that its Node was annotated for preservation.
    fn refresh(
        self,
        group: &GroupDeployment<'_>,
        members: &[&GroupMachine<'_>],
        plan: &mut Plan,
    ) -> Flow {
        let view = self.view;
        if members.len() > MAX_LIVE_GETS {
            let scopes = [group.scope.clone(), Scope::All(Kind::Node)];
            return together(scopes.map(|scope| view.refresh_all(scope, plan)));
        }
        let mut reads = Vec::new();
        for &&GroupMachine { machine, .. } in members {
            reads.push(view.refresh(ObjectRef::of(machine), plan));
            if let Some(node) = machine.node_name() {
                reads.push(view.refresh(ObjectRef::node(node), plan));
            } else if is_label(MACHINE_NAME, machine.name()) {
                let labels = [(MACHINE_NAME.to_owned(), machine.name().to_owned())];
                reads.push(view.refresh_all(Scope::Labelled(Kind::Node, labels.into()), plan));
            }
        }
        together(reads)
    }
}

fn increase(group: &GroupDeployment<'_>, delta: i32) -> PlannedWrite {
    let (name, replicas, max) = (group.name(), group.replicas(), group.bounds.max);
    if delta <= 0 {
        Err(NodeGroupError::Invalid(format!("an increase must be positive, not {delta}")))
    } else if delta > max.saturating_sub(replicas) {
        let why = format!("{name} cannot grow from {replicas} by {delta}: its maximum is {max}");
        Err(NodeGroupError::Refused(why))
    } else {
        Ok(resize(group, delta, "", |_| {}))
    }
}

fn resize(
    group: &GroupDeployment<'_>,
    delta: i32,
    detail: &str,
    edit: impl FnOnce(&mut MachineDeployment),
) -> Option<Step> {
    let (before, after) = (group.replicas(), group.replicas().saturating_add(delta));
    let step = Step::edit(group.deployment, |deployment| {
        deployment.spec.replicas = after;
        edit(deployment);
    })?;
    let message = format!("The autoscaler scaled it from {before} to {after}{detail}");
    Some(step.then(Event::normal(group.deployment, "Autoscaled", message)))
}

/// Lists the machines for deletion. A set ignores entries later than the scaler time annotation, so
/// that is set to the latest of them.
fn list_victims(deployment: &mut MachineDeployment, names: &[&str], now: Timestamp) {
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

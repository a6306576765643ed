//! The guard: the one place where the deletion of a VM is allowed. `DeleteMachine` needs a
//! [`DeletionPermit`], and only [`authorize`] makes one.
//!
//! The guard trusts no stored step and no earlier decision. It first checks the caches: the reason
//! still holds, no suspension, cascade mark or hook blocks, no other Machine has the VM or its Node,
//! and the target cluster looks like the right one. It then proves by live reads that the caches are
//! current, and that the VM's Nodes are cordoned, have had their time with the load balancers, and
//! have no workload. Only a Machine's own Node may keep the pods that its drain skips: an orphan has
//! had no drain. A forced deletion skips the suspension, our own hooks and the checks of Nodes and
//! pods. [`Refusal`] lists every reason to refuse.

mod nodes;
mod refusal;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_api::keys::label;
use mcm_provider::{MachineRequest, Vm, VmList};

pub(super) use self::refusal::Refusal;
use super::class::Class;
use super::context::{ReconcileContext, instance_hooks};
use super::drain::load_balancer::LoadBalancerWait;
use super::{MachineSettings, adoption, deletion_protection, drain, orphan_rules};
use crate::domain::description::quote;
use crate::domain::node_identity;
use crate::domain::readiness::is_cordoned;
use crate::domain::suspension::Suspension;
use crate::domain::workload::workload;
use crate::engine::View;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, Node, ObjectRef, Scope};
use crate::plan::permit::LIFETIME;
use crate::plan::{DeletionPermit, LaneKind, NeedsApproval, Plan, PlanNumber, Verb};

/// A refusal may end through a change that enqueues nothing, so callers requeue after this long.
pub(super) const RECHECK: SignedDuration = seconds(10);
/// The part of a permit's lifetime that is reserved for getting the call to the driver.
const MARGIN: SignedDuration = seconds(5);
/// With an older proof of the cache, the Machine is read again: a hook may just have been added.
const MACHINE_READ_AFTER: SignedDuration = seconds(2);

/// The argument that [`DeletionPermit::new`] needs. Only this module can construct it.
pub(crate) struct Approval(());

impl NeedsApproval for DeletionPermit {
    type Approval = Approval;
}

#[derive(Clone, Copy)]
pub(super) enum DeletionReason<'a> {
    MachineDeleted(&'a Machine),
    /// The VM was just created for this Machine, but another VM's Node has its node name.
    NodeNameTaken(&'a Machine, &'a Vm),
    /// No Machine accounts for the VM. If another listed VM has the same name, the two are twins,
    /// and `is_told_apart` says whether the driver distinguishes them by provider ID.
    Orphan {
        id: &'a str,
        name: &'a str,
        listing: &'a VmList,
        is_told_apart: bool,
    },
}

#[must_use]
pub(super) enum GuardDecision {
    Allowed(Box<DeletionPermit>),
    Refused(Refusal),
    /// The guard has planned live reads, or waits for a turn at the driver. Ask again in the next
    /// reconcile.
    AwaitingReads,
}

/// One attempt to delete a VM. Only reads from after its start count as evidence.
#[derive(Default)]
pub(super) struct DeletionAttempt {
    since: Option<PlanNumber>,
}

impl DeletionAttempt {
    /// Starts the attempt, if it has not started. A write in this plan can then serve as evidence.
    pub(super) fn begin(&mut self, view: View<'_>) -> PlanNumber {
        *self.since.get_or_insert(view.plan_number())
    }
}

/// Decides whether the VM may be deleted now. Call this in every reconcile until it has decided.
pub(super) fn authorize(
    view: View<'_>,
    settings: &MachineSettings,
    class: &Class<'_>,
    reason: DeletionReason<'_>,
    attempt: &mut DeletionAttempt,
    plan: &mut Plan,
) -> GuardDecision {
    let check = DeletionCheck { view, settings, class: class.name(), reason };
    let gathered = check.check_caches().and_then(|()| {
        // The turn comes before the evidence, which would grow old in the line.
        if view.await_turn(class.lane(LaneKind::Deletion), plan).is_break() {
            return Ok(None);
        }
        check.gather_evidence(attempt.begin(view), plan)
    });
    let decision = match gathered {
        Ok(None) => {
            let failed = attempt.since.and_then(|since| check.failed_read(since));
            return failed.map_or(GuardDecision::AwaitingReads, GuardDecision::Refused);
        }
        Ok(Some(oldest)) if view.now.duration_since(oldest).abs() > LIFETIME - MARGIN => {
            *attempt = DeletionAttempt::default();
            plan.discards_live_reads = true;
            view.fresh_since(Kind::Machine, attempt.begin(view), plan);
            return GuardDecision::AwaitingReads;
        }
        Ok(Some(oldest)) => {
            let permit = DeletionPermit::new(Approval(()), check.request(class), oldest);
            GuardDecision::Allowed(Box::new(permit))
        }
        // Keep the attempt for the next orphan, or each refused one would cost a list.
        Err(refusal) if check.machine().is_none() => return GuardDecision::Refused(refusal),
        Err(refusal) => GuardDecision::Refused(refusal),
    };
    *attempt = DeletionAttempt::default();
    decision
}

/// What [`authorize`] would refuse a deleted Machine from the caches alone, without any request.
pub(super) fn cached_refusal(ctx: &ReconcileContext<'_>) -> Option<Refusal> {
    let reason = DeletionReason::MachineDeleted(ctx.machine);
    let class = &ctx.machine.spec.class.name;
    DeletionCheck { view: ctx.view, settings: ctx.settings, class, reason }.check_caches().err()
}

struct DeletionCheck<'a> {
    view: View<'a>,
    settings: &'a MachineSettings,
    class: &'a str,
    reason: DeletionReason<'a>,
}

impl<'a> DeletionCheck<'a> {
    fn machine(&self) -> Option<&'a Machine> {
        match self.reason {
            DeletionReason::MachineDeleted(machine) | DeletionReason::NodeNameTaken(machine, _) => {
                Some(machine)
            }
            DeletionReason::Orphan { .. } => None,
        }
    }

    fn provider_id(&self) -> &'a str {
        match self.reason {
            DeletionReason::MachineDeleted(machine) => &machine.spec.provider_id,
            DeletionReason::NodeNameTaken(_, vm) => &vm.provider_id,
            DeletionReason::Orphan { id, .. } => id,
        }
    }

    fn ctx(&self, machine: &'a Machine) -> ReconcileContext<'a> {
        ReconcileContext::new(self.view, self.settings, machine)
    }

    fn needs_drain(&self) -> bool {
        let is_waived = matches!(self.reason, DeletionReason::MachineDeleted(m) if self.ctx(m).is_force_deleted());
        self.settings.has_target && !is_waived
    }

    fn nodes(&self) -> Vec<&'a Node> {
        let store = self.view.store;
        match self.reason {
            _ if !self.needs_drain() => Vec::new(),
            DeletionReason::MachineDeleted(machine) => nodes::of_machine(store, machine),
            DeletionReason::NodeNameTaken(_, vm) => {
                node_identity::nodes_on(store, &vm.provider_id).collect()
            }
            DeletionReason::Orphan { id, name, listing, .. } => {
                nodes::of_orphan(store, id, name, self.class, listing)
            }
        }
    }

    fn check_caches(&self) -> Result<(), Refusal> {
        let store = self.view.store;
        self.check_reason()?;
        let suspension = match self.machine() {
            Some(machine) => Suspension::of_machine(machine, self.view),
            None => Suspension::of_any_pool(self.view),
        };
        suspension.map_or(Ok(()), |suspension| Err(Refusal::Suspended(suspension)))?;
        let other = self
            .machine()
            .and_then(|m| node_identity::other_machine_with_id(store, self.provider_id(), m));
        if let Some(other) = other {
            return Err(Refusal::SharedId(other.name().to_owned()));
        }
        let nodes = self.nodes();
        for node in &nodes {
            let own_uid = self.machine().map_or("", Meta::id);
            if let Some(other) = nodes::other_machine(store, node, own_uid) {
                let (node, machine) = (node.name().to_owned(), other.name().to_owned());
                return Err(Refusal::NodeInUse { node, machine });
            }
        }
        if nodes.is_empty() && self.needs_drain() && self.suspects_wrong_target() {
            return Err(Refusal::WrongTarget);
        }
        match self.reason {
            DeletionReason::MachineDeleted(machine) => {
                // A hook expects a drained Node, so the cordon is checked first.
                check_cordons(&nodes)?;
                check_waits(&self.ctx(machine))
            }
            DeletionReason::NodeNameTaken(..) => Ok(()),
            DeletionReason::Orphan { name, .. } => {
                store.get(name).map_or(Ok(()), |it| check_twin(it))
            }
        }
    }

    fn check_reason(&self) -> Result<(), Refusal> {
        let store = self.view.store;
        let holds = match self.reason {
            DeletionReason::MachineDeleted(machine) => {
                let ctx = self.ctx(machine);
                if let Some(why) = deletion_protection::deletion_veto(&ctx) {
                    return Err(Refusal::Retained(why));
                }
                if self.provider_id().is_empty()
                    && adoption::by_node(&ctx, Some(&VmList::new())).is_some()
                {
                    return Err(Refusal::Unidentified);
                }
                machine.is_deleting()
            }
            DeletionReason::NodeNameTaken(machine, vm) => {
                let is_stale = |node: &Arc<Node>| node_identity::is_stale(node, machine, vm, true);
                machine.spec.provider_id.is_empty()
                    && store.get(&vm.node_name).is_some_and(is_stale)
            }
            DeletionReason::Orphan { id, name, listing, is_told_apart } => {
                let is_orphan = orphan_rules::is_orphan(store, id, name, listing);
                if is_orphan && !is_told_apart && orphan_rules::twin_of(id, name, listing).is_some()
                {
                    return Err(Refusal::Indistinguishable);
                }
                is_orphan
            }
        };
        if holds { Ok(()) } else { Err(Refusal::NoLongerWanted) }
    }

    /// Whether so many Nodes are missing that the target kubeconfig may name the wrong cluster. For
    /// a Machine one missing Node is not enough, or a lone machine could never be deleted.
    fn suspects_wrong_target(&self) -> bool {
        match self.reason {
            DeletionReason::MachineDeleted(machine) => {
                nodes::may_have_node(machine) && nodes::count_if_all_lost(self.view.store) > 1
            }
            DeletionReason::NodeNameTaken(..) => false,
            DeletionReason::Orphan { .. } => nodes::count_if_all_lost(self.view.store) > 0,
        }
    }

    /// Plans the live reads that prove what [`Self::check_caches`] saw, and checks for pods.
    /// Returns the time of the oldest read once all are answered.
    fn gather_evidence(
        &self,
        since: PlanNumber,
        plan: &mut Plan,
    ) -> Result<Option<Timestamp>, Refusal> {
        let (view, nodes) = (self.view, self.nodes());
        let Some(mut oldest) = view.fresh_since(Kind::Machine, since, plan) else {
            return Ok(None);
        };
        let needs_machine = view.now.duration_since(oldest).abs() > MACHINE_READ_AFTER;

        // A get can confirm a Node that is known to be the VM's. Without one, only a fresh cache
        // shows that there is none.
        let id = self.provider_id();
        let is_known = |node: &&Node| {
            let is_labelled = |m: &Machine| node.label(label::MACHINE_NAME) == Some(m.name());
            node_identity::runs_on(view.store, node, id)
                .unwrap_or(self.machine().is_some_and(is_labelled))
        };
        if self.needs_drain() && !nodes.iter().any(is_known) {
            let Some(proven) = view.fresh_since(Kind::Node, since, plan) else { return Ok(None) };
            oldest = oldest.min(proven);
        }

        let mut complete = Suspension::refresh(self.machine(), view, plan).is_continue();
        if let Some(machine) = self.machine().filter(|_| needs_machine) {
            complete &= view.refresh(ObjectRef::of(machine), plan).is_continue();
        }
        let present = nodes.iter().map(|node| (node.name(), Some(*node)));
        for (name, node) in present.chain(self.absent_node(&nodes).map(|name| (name, None))) {
            complete &= node.is_none() || view.refresh(ObjectRef::node(name), plan).is_continue();
            let Some(listed) = view.live_list(Scope::PodsOn(name.to_owned()), plan) else {
                complete = false;
                continue;
            };
            let pods = match self.reason {
                DeletionReason::MachineDeleted(_) => drain::remaining(node, listed).len(),
                _ => workload(listed).len(),
            };
            if pods > 0 {
                return Err(Refusal::NotDrained { node: name.to_owned(), pods });
            }
        }
        for twin in self.twins(&nodes) {
            match view.live_list(Scope::PodsOn(twin.to_owned()), plan) {
                None => complete = false,
                Some(listed) if workload(listed).is_empty() => {}
                Some(_) => return Err(Refusal::TwinInUse(twin.to_owned())),
            }
        }
        if !complete {
            return Ok(None);
        }
        check_cordons(&nodes)?;
        Ok(Some(view.oldest_read().map_or(oldest, |read| read.min(oldest))))
    }

    /// The Nodes of a deleted Machine's twins. A driver that goes by name deletes those VMs too.
    fn twins(&self, own: &[&Node]) -> Vec<&'a str> {
        let DeletionReason::MachineDeleted(machine) = self.reason else { return Vec::new() };
        let names = nodes::of_twins(self.view.store, machine).into_iter().map(Meta::name);
        names.filter(|name| self.needs_drain() && own.iter().all(|it| it.name() != *name)).collect()
    }

    /// The name of a Node that is gone. Pods stay bound to it, and its kubelet still runs them.
    fn absent_node(&self, found: &[&Node]) -> Option<&'a str> {
        let name = match self.reason {
            _ if !found.is_empty() || !self.needs_drain() => return None,
            DeletionReason::MachineDeleted(machine) => {
                machine.node_name().unwrap_or(machine.name())
            }
            DeletionReason::NodeNameTaken(..) => return None,
            DeletionReason::Orphan { name, .. } => Some(name).filter(|name| is_node_name(name))?,
        };
        self.view.store.get::<Node>(name).is_none().then_some(name)
    }

    /// A read from before the attempt may never be repeated. Its error would then take turns with the
    /// true refusal in the status, and each write would start the next attempt.
    fn failed_read(&self, since: PlanNumber) -> Option<Refusal> {
        let mut reads = [Kind::Machine, Kind::MachineSet, Kind::Node, Kind::Pod]
            .into_iter()
            .flat_map(|kind| [(Verb::Get, kind), (Verb::List, kind)]);
        let error = reads.find_map(|(verb, kind)| self.view.failure_since(verb, kind, since))?;
        Some(Refusal::Unreadable(error.clone()))
    }

    fn request(&self, class: &Class<'_>) -> MachineRequest {
        let mut machine = self.machine().cloned().unwrap_or_default();
        if let DeletionReason::Orphan { id, name, .. } = self.reason {
            machine = orphan_rules::placeholder_machine(self.view.store, id, name);
        }
        self.provider_id().clone_into(&mut machine.spec.provider_id);
        class.request(machine, self.settings.call_timeout(SignedDuration::MAX))
    }
}

/// Refuses while a hook or the load balancers keep a deleted Machine's VM. The two run side by side.
fn check_waits(ctx: &ReconcileContext<'_>) -> Result<(), Refusal> {
    match (LoadBalancerWait::of(ctx), ctx.vm_hooks().as_slice()) {
        (LoadBalancerWait::NotBegun, _) => {
            Err(Refusal::InLoadBalancers(ctx.node_name().unwrap_or_default().to_owned()))
        }
        (LoadBalancerWait::Until(end), []) => Err(Refusal::LoadBalancersDrain(end)),
        (LoadBalancerWait::Over, []) => Ok(()),
        (_, hooks) => Err(Refusal::Hook(quote(&hooks.join(", ")))),
    }
}

/// Upstream's hook guards what no drain sees, such as an etcd member, and that may run on a twin.
fn check_twin(machine: &Machine) -> Result<(), Refusal> {
    let hooks: Vec<_> = instance_hooks(machine).map(|(key, _)| key).collect();
    if hooks.is_empty() {
        return Ok(());
    }
    Err(Refusal::TwinOfHooked { machine: machine.name().into(), hooks: quote(&hooks.join(", ")) })
}

pub(super) fn check_cordons(nodes: &[&Node]) -> Result<(), Refusal> {
    let open = nodes.iter().find(|node| !is_cordoned(node));
    open.map_or(Ok(()), |node| Err(Refusal::NotCordoned(node.name().into())))
}

/// A listed name comes from the cloud, and may go into a field selector only if it is plain.
fn is_node_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
}

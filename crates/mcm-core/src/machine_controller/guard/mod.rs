//! Decides whether a VM may be destroyed now, whoever asks.
//!
//! The guard trusts no stored step and no earlier verdict. It first refuses whatever the caches
//! already speak against, which costs no request, and then gathers evidence for one attempt.

mod nodes;
mod refusal;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;
use mcm_api::keys::annotation::PRE_TERMINATE_HOOK_PREFIX;
use mcm_api::keys::label;
use mcm_provider::{MachineRequest, Vm, VmList};

pub(super) use self::refusal::Refusal;
use super::class::Class;
use super::context::ReconcileContext;
use super::{MachineSettings, adoption, drain, orphan_rules};
use crate::domain::description::quote;
use crate::domain::node_identity;
use crate::engine::View;
use crate::machine_controller::protection;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, ObjectRef, Scope};
use crate::plan::{DeletionPermit, NeedsApproval, Plan, PlanNumber, Verb};

/// A refusal may end through a change that wakes nobody, so whoever is refused asks again.
pub(super) const RECHECK: SignedDuration = seconds(10);
/// The part of a permit's lifetime that is left for the way to the driver.
const MARGIN: SignedDuration = seconds(5);
/// A hook may be added at the last moment, so an older proof does not vouch for the Machine itself.
const MACHINE_READ_AFTER: SignedDuration = seconds(2);

/// What it takes to make a [`DeletionPermit`]. Its private field keeps that to this module.
pub(crate) struct Approval(());

impl NeedsApproval for DeletionPermit {
    type Approval = Approval;
}

/// Why a VM is to go.
#[derive(Clone, Copy)]
pub(super) enum Ground<'a> {
    /// Its Machine is being deleted.
    Deletion(&'a Machine),
    /// It was just made for this Machine, and another VM's Node has its node name.
    NameTaken(&'a Machine, &'a Vm),
    /// No Machine accounts for it. With a namesake in the listing, it is a twin.
    Orphan { id: &'a str, name: &'a str, listing: &'a VmList, is_told_apart: bool },
}

#[must_use]
pub(super) enum Verdict {
    Allowed(Box<DeletionPermit>),
    Refused(Refusal),
    /// The plan asks for evidence. Ask again when the key is woken.
    Open,
}

/// One attempt to delete a VM. Only evidence from after its start counts.
#[derive(Default)]
pub(super) struct Attempt {
    since: Option<PlanNumber>,
}

impl Attempt {
    /// Starts the attempt early, so that a write in this plan can serve as its evidence.
    pub(super) fn begin(&mut self, view: View<'_>) -> PlanNumber {
        *self.since.get_or_insert(view.plan_number())
    }
}

pub(super) fn judge(
    view: View<'_>,
    settings: &MachineSettings,
    class: &Class<'_>,
    ground: Ground<'_>,
    attempt: &mut Attempt,
    plan: &mut Plan,
) -> Verdict {
    let case = Case { view, settings, ground };
    let gathered = case.objection().and_then(|()| case.gather(attempt.begin(view), plan));
    let verdict = match gathered {
        Ok(None) => return case.failed_read().map_or(Verdict::Open, Verdict::Refused),
        Ok(Some(oldest))
            if view.now.duration_since(oldest).abs() > crate::plan::permit::LIFETIME - MARGIN =>
        {
            *attempt = Attempt::default();
            plan.discards_live_reads = true;
            view.fresh_since(Kind::Machine, attempt.begin(view), plan);
            return Verdict::Open;
        }
        Ok(Some(oldest)) => Verdict::Allowed(Box::new(DeletionPermit::new(
            Approval(()),
            case.request(class),
            oldest,
        ))),
        // The next orphan can use the same proof, or each kept one would cost a list.
        Err(refusal) if case.machine().is_none() => return Verdict::Refused(refusal),
        Err(refusal) => Verdict::Refused(refusal),
    };
    *attempt = Attempt::default();
    verdict
}

/// What [`judge`] would refuse on the word of the caches alone.
pub(super) fn objection(
    view: View<'_>,
    settings: &MachineSettings,
    ground: Ground<'_>,
) -> Option<Refusal> {
    Case { view, settings, ground }.objection().err()
}

struct Case<'a> {
    view: View<'a>,
    settings: &'a MachineSettings,
    ground: Ground<'a>,
}

impl<'a> Case<'a> {
    fn machine(&self) -> Option<&'a Machine> {
        match self.ground {
            Ground::Deletion(machine) | Ground::NameTaken(machine, _) => Some(machine),
            Ground::Orphan { .. } => None,
        }
    }

    fn provider_id(&self) -> &'a str {
        match self.ground {
            Ground::Deletion(machine) => &machine.spec.provider_id,
            Ground::NameTaken(_, vm) => &vm.provider_id,
            Ground::Orphan { id, .. } => id,
        }
    }

    fn ctx(&self, machine: &'a Machine) -> ReconcileContext<'a> {
        ReconcileContext::new(self.view, self.settings, machine)
    }

    fn needs_drain(&self) -> bool {
        let is_waived = matches!(self.ground, Ground::Deletion(m) if self.ctx(m).is_forced());
        self.settings.has_target && !is_waived
    }

    fn nodes(&self) -> Vec<&'a Node> {
        let store = self.view.store;
        match self.ground {
            _ if !self.needs_drain() => Vec::new(),
            Ground::Deletion(machine) => nodes::of_machine(store, machine),
            Ground::NameTaken(_, vm) => node_identity::nodes_on(store, &vm.provider_id).collect(),
            Ground::Orphan { id, name, listing, .. } => nodes::of_orphan(store, id, name, listing),
        }
    }

    fn objection(&self) -> Result<(), Refusal> {
        let store = self.view.store;
        self.check_ground()?;
        let other = self
            .machine()
            .and_then(|m| node_identity::other_machine_with_id(store, self.provider_id(), m));
        if let Some(other) = other {
            return Err(Refusal::SharedId(other.name().to_owned()));
        }
        let nodes = self.nodes();
        for node in &nodes {
            let asker = self.machine().map_or("", Meta::id);
            if let Some(user) = nodes::user(store, node, asker) {
                let (node, machine) = (node.name().to_owned(), user.name().to_owned());
                return Err(Refusal::NodeInUse { node, machine });
            }
        }
        if nodes.is_empty() && self.needs_drain() && self.doubts_target() {
            return Err(Refusal::WrongTarget);
        }
        let Ground::Deletion(machine) = self.ground else { return Ok(()) };
        // A hook expects a drained Node, so that comes first.
        check_cordons(&nodes)?;
        match self.ctx(machine).hooks(PRE_TERMINATE_HOOK_PREFIX).as_slice() {
            [] => Ok(()),
            hooks => Err(Refusal::Hook(quote(&hooks.join(", ")))),
        }
    }

    /// Whether what the decision rested on is still true.
    fn check_ground(&self) -> Result<(), Refusal> {
        let store = self.view.store;
        let holds = match self.ground {
            Ground::Deletion(machine) => {
                let ctx = self.ctx(machine);
                if let Some(why) = protection::deletion_veto(&ctx) {
                    return Err(Refusal::Kept(why));
                }
                if self.provider_id().is_empty()
                    && adoption::by_node(&ctx, Some(&VmList::new())).is_some()
                {
                    return Err(Refusal::Unidentified);
                }
                machine.is_deleting()
            }
            Ground::NameTaken(machine, vm) => {
                let is_stale = |node: &Arc<Node>| node_identity::is_stale(node, machine, vm, true);
                machine.spec.provider_id.is_empty()
                    && store.get(&vm.node_name).is_some_and(is_stale)
            }
            Ground::Orphan { id, name, listing, is_told_apart } => {
                let is_orphan = orphan_rules::is_orphan(store, id, name, listing);
                if is_orphan && !is_told_apart && orphan_rules::twin_of(id, name, listing).is_some()
                {
                    return Err(Refusal::Indistinguishable);
                }
                is_orphan
            }
        };
        if holds { Ok(()) } else { Err(Refusal::Withdrawn) }
    }

    /// One lost Node is no sign of a wrong cluster, or a lone machine could never be deleted.
    fn doubts_target(&self) -> bool {
        match self.ground {
            Ground::Deletion(machine) => {
                nodes::may_have_node(machine) && nodes::all_missing(self.view.store) > 1
            }
            Ground::NameTaken(..) => false,
            Ground::Orphan { .. } => nodes::all_missing(self.view.store) > 0,
        }
    }

    /// The time of the oldest evidence, once the caches that [`Self::objection`] read are proven.
    fn gather(&self, since: PlanNumber, plan: &mut Plan) -> Result<Option<Timestamp>, Refusal> {
        let (view, nodes) = (self.view, self.nodes());
        let Some(mut oldest) = view.fresh_since(Kind::Machine, since, plan) else {
            return Ok(None);
        };
        let needs_machine = view.now.duration_since(oldest).abs() > MACHINE_READ_AFTER;

        // A read can confirm a Node that is known to be the VM's, but not that there is no other.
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

        let mut complete = true;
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
            let pods = match self.ground {
                Ground::Deletion(_) => drain::remaining(node, listed).len(),
                _ => drain::workload(listed).len(),
            };
            if pods > 0 {
                return Err(Refusal::NotDrained { node: name.to_owned(), pods });
            }
        }
        if !complete {
            return Ok(None);
        }
        check_cordons(&nodes)?;
        Ok(Some(view.oldest_read().map_or(oldest, |read| read.min(oldest))))
    }

    /// Pods stay bound to the name of a Node that is gone, and its kubelet goes on running them.
    fn absent_node(&self, found: &[&Node]) -> Option<&'a str> {
        let name = match self.ground {
            _ if !found.is_empty() || !self.needs_drain() => return None,
            Ground::Deletion(machine) => machine.node_name().unwrap_or(machine.name()),
            Ground::NameTaken(..) => return None,
            Ground::Orphan { name, .. } => Some(name).filter(|name| is_node_name(name))?,
        };
        self.view.store.get::<Node>(name).is_none().then_some(name)
    }

    fn failed_read(&self) -> Option<Refusal> {
        let mut reads = [Kind::Machine, Kind::Node, Kind::Pod]
            .into_iter()
            .flat_map(|kind| [(Verb::Get, kind), (Verb::List, kind)]);
        let error = reads.find_map(|(verb, kind)| self.view.failure(verb, kind))?;
        Some(Refusal::Unreadable(error.clone()))
    }

    fn request(&self, class: &Class<'_>) -> MachineRequest {
        let mut machine = self.machine().cloned().unwrap_or_default();
        if let Ground::Orphan { name, .. } = self.ground {
            machine.metadata.name = Some(name.to_owned());
            machine.metadata.namespace = Some(self.view.store.namespace().to_owned());
        }
        self.provider_id().clone_into(&mut machine.spec.provider_id);
        class.request(machine, self.settings.call_timeout(SignedDuration::MAX))
    }
}

pub(super) fn check_cordons(nodes: &[&Node]) -> Result<(), Refusal> {
    let is_open = |node: &&&Node| node.spec.as_ref().and_then(|s| s.unschedulable) != Some(true);
    nodes.iter().find(is_open).map_or(Ok(()), |node| Err(Refusal::NotCordoned(node.name().into())))
}

/// A listed name is the cloud's text, and must not become part of a selector unless it is plain.
fn is_node_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
}

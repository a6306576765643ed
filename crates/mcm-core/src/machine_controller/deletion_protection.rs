//! Keeps a deleted Node, or a cascading deletion, from taking a machine that is to be preserved or
//! retained. This file gathers the facts for the rules in [`crate::domain`].

use mcm_api::keys::annotation::KEPT_FROM_CASCADE;
use mcm_api::keys::label;
use mcm_api::{MachineDeployment, MachineSet, Phase};

use super::context::ReconcileContext;
use crate::domain::preservation::protection;
use crate::domain::{node_identity, preservation, retention};
use crate::object::time::stamp;
use crate::object::{Kind, Meta, Node, Object, Scope};
use crate::plan::{CONTINUE, Flow, Plan, together};
use crate::store::owner_of;

/// Whether the machine stays when its Node is deleted.
pub(super) fn outlives_its_node(ctx: &ReconcileContext<'_>) -> bool {
    let (machine, node) = (ctx.machine, ctx.node);
    let set = owner_of::<MachineSet, _>(machine, ctx.view.store);
    protection::is_kept_in_any_phase(machine, node)
        || (is_unhealthy(ctx)
            && protection::is_kept_if_it_fails(machine, node, set, is_under_retain(ctx)))
}

/// Stops for live lists of the owners, if [`outlives_its_node`] depends on their policy.
pub(super) fn refresh_policy(ctx: &mut ReconcileContext<'_>) -> Flow {
    if !is_unhealthy(ctx) {
        return CONTINUE;
    }
    refresh_owners(ctx, &[Kind::MachineSet, Kind::MachineDeployment])
}

/// Whether our finalizer may come off a deleted Node whose machine stays. The Node's preserve
/// request must first be copied to the Machine, or it would be lost with the Node.
pub(super) fn may_release_node(ctx: &ReconcileContext<'_>, node: &Node) -> bool {
    let is_remembered = || {
        let mut machine = ctx.machine.clone();
        preservation::copy_node_request(&mut machine, node);
        machine == *ctx.machine
    };
    node.is_deleting() && outlives_its_node(ctx) && !ctx.is_writing_status() && is_remembered()
}

/// Annotates a Machine that the garbage collector has deleted although its set would retain it.
/// This must come before the phase `Terminating`, which hides that the machine was unhealthy.
pub(super) fn mark_cascade(ctx: &mut ReconcileContext<'_>) -> Flow {
    let (machine, now) = (ctx.machine, ctx.now);
    let is_retained_or_pending = retention::is_retained_or_pending(machine);
    let may_be_retained = is_retained_or_pending
        || (retention::is_failing(machine, ctx.node)
            && retention::may_hold_data(machine, ctx.node));
    let is_decided =
        retention::is_protected_from_cascade(machine) || *ctx.phase() == Phase::Terminating;
    if is_decided || !may_be_retained || ctx.is_force_deleted() {
        return CONTINUE;
    }
    refresh_owners(ctx, &[Kind::MachineSet])?;
    let set = owner_of::<MachineSet, _>(machine, ctx.view.store);
    if !set.is_some_and(|set| retention::is_deleted_by_cascade(machine, set)) {
        return CONTINUE;
    }
    refresh_owners(ctx, &[Kind::MachineDeployment])?;
    if is_retained_or_pending || is_under_retain(ctx) {
        ctx.edit(|it| it.set_annotation(KEPT_FROM_CASCADE, stamp(now).0.to_string()))?;
    }
    CONTINUE
}

/// Why a deleted Machine keeps its VM for now, as words that continue "The deletion waits: ".
pub(super) fn deletion_veto(ctx: &ReconcileContext<'_>) -> Option<String> {
    retention::is_protected_from_cascade(ctx.machine).then(|| {
        format!(
            "a foreground deletion of its owner has reached the machine, and the reclaim policy \
             Retain keeps its VM. To delete that, label the Machine {}=True",
            label::FORCE_DELETION
        )
    })
}

/// Also looks at the Node, which may be deleted before the phase has followed its conditions.
fn is_unhealthy(ctx: &ReconcileContext<'_>) -> bool {
    retention::is_failing(ctx.machine, ctx.node)
        || (ctx.node.is_some()
            && !ctx.is_healthy()
            && node_identity::has_joined(ctx.machine, ctx.node))
}

/// Uses lists, because the machine controller has no permission to get single sets or deployments.
fn refresh_owners(ctx: &mut ReconcileContext<'_>, kinds: &[Kind]) -> Flow {
    let has_set = ctx.settings.has_target && ctx.machine.controller().is_some();
    together(kinds.iter().filter(|_| has_set).map(|kind| ctx.refresh_all(*kind)))
}

/// Whether the reclaim policy would retain the machine. A deployment that has just been listed
/// counts too, because the set controller may not have copied its annotation yet.
fn is_under_retain(ctx: &ReconcileContext<'_>) -> bool {
    let Some(set) = owner_of::<MachineSet, _>(ctx.machine, ctx.view.store) else {
        return false;
    };
    let listed = ctx.view.live_list(Scope::All(Kind::MachineDeployment), &mut Plan::default());
    let mut deployments = listed.into_iter().flatten().filter_map(Object::get::<MachineDeployment>);
    let deployment = deployments.find(|it| set.controller().is_some_and(|o| o.uid == it.id()));
    retention::is_annotated_to_retain(set, deployment.map(AsRef::as_ref))
        && retention::may_hold_data(ctx.machine, ctx.node)
        && !ctx.is_force_deleted()
}

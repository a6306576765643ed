//! What preservation and retention forbid the rest of the machine controller to do.

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::annotation::KEPT_FROM_CASCADE;
use mcm_api::keys::label;
use mcm_api::{MachineDeployment, MachineSet, Phase};

use super::context::ReconcileContext;
use crate::domain::preservation::PreserveMode;
use crate::domain::{preservation, retention};
use crate::object::time::stamp;
use crate::object::{Kind, Meta, Object, Scope};
use crate::plan::Plan;
use crate::store::owner_of;

/// Whether the machine stays when its Node is deleted.
///
/// A cloud-controller-manager deletes unhealthy Nodes by itself, so that is nobody's decision.
pub(crate) fn outlives_its_node(ctx: &ReconcileContext<'_>) -> bool {
    let (machine, node) = (ctx.machine, ctx.node);
    let mode = preservation::effective(machine, node);
    let is_kept_if_it_fails = || match mode {
        Some(mode) if mode.preserves() => true,
        _ if retention::has_no_vm(machine, node) => false,
        None if owner_of::<MachineSet, _>(ctx.machine, ctx.view.store)
            .is_some_and(|it| it.spec.auto_preserve_failed_machine_max > 0) =>
        {
            true
        }
        _ => is_under_retain(ctx),
    };
    retention::is_retained_or_pending(machine)
        || mode == Some(PreserveMode::Now)
        || (is_unhealthy(ctx) && is_kept_if_it_fails())
}

/// Whether live lists have just shown the policy, where [`outlives_its_node`] depends on it.
pub(crate) fn confirm_policy(ctx: &mut ReconcileContext<'_>) -> bool {
    !is_unhealthy(ctx) || list_owners(ctx, &[Kind::MachineSet, Kind::MachineDeployment])
}

/// Whether our finalizer may come off a deleted Node whose machine stays. What keeps the machine
/// must first be stored on the Machine, or it would go with the Node.
pub(crate) fn lets_node_go(ctx: &ReconcileContext<'_>, node: &Node) -> bool {
    let is_remembered = || {
        let mut machine = ctx.machine.clone();
        preservation::copy_node_request(&mut machine, node);
        machine == *ctx.machine
    };
    node.is_deleting() && outlives_its_node(ctx) && !ctx.is_writing_status() && is_remembered()
}

/// Marks a Machine that the garbage collector has deleted although its set would retain it.
/// True while that is being found out or written.
///
/// This must come before the phase `Terminating`, which hides that the machine was unhealthy.
pub(crate) fn mark_cascade(ctx: &mut ReconcileContext<'_>) -> bool {
    let (machine, now) = (ctx.machine, ctx.now);
    if deletion_veto(ctx).is_some() {
        return false;
    }
    let is_retained_or_pending = retention::is_retained_or_pending(machine);
    let may_be_retained = is_retained_or_pending
        || (retention::is_unhealthy(machine, ctx.node)
            && retention::may_hold_data(machine, ctx.node));
    if !may_be_retained || *ctx.phase() == Phase::Terminating || ctx.is_forced() {
        return false;
    }
    if !list_owners(ctx, &[Kind::MachineSet]) {
        return true;
    }
    // A Machine that was deleted before its set was deleted by someone who meant it.
    let is_collected = owner_of::<MachineSet, _>(ctx.machine, ctx.view.store).is_some_and(|set| {
        retention::is_deleted_in_foreground(set) && set.deleted() <= machine.deleted()
    });
    is_collected
        && (!list_owners(ctx, &[Kind::MachineDeployment])
            || ((is_retained_or_pending || is_under_retain(ctx))
                && ctx.edit(|it| it.set_annotation(KEPT_FROM_CASCADE, stamp(now).0.to_string()))))
}

/// Why a deleted Machine keeps its VM for now, as words that continue "The deletion waits: ".
pub(crate) fn deletion_veto(ctx: &ReconcileContext<'_>) -> Option<String> {
    retention::is_protected_from_cascade(ctx.machine).then(|| {
        format!(
            "a foreground deletion of its owner has reached the machine, and the reclaim policy \
             Retain keeps its VM. To delete that, label the Machine {}=True",
            label::FORCE_DELETION
        )
    })
}

/// The Node may be deleted before the phase has followed its conditions.
fn is_unhealthy(ctx: &ReconcileContext<'_>) -> bool {
    retention::is_unhealthy(ctx.machine, ctx.node)
        || (ctx.node.is_some() && !ctx.is_healthy() && retention::has_joined(ctx.machine, ctx.node))
}

/// These are lists, because the machine controller may not get single sets and deployments.
fn list_owners(ctx: &mut ReconcileContext<'_>, kinds: &[Kind]) -> bool {
    let has_set = ctx.settings.has_target && ctx.machine.controller().is_some();
    let mut is_unlisted =
        |kind: &Kind| ctx.view.live_list(Scope::All(*kind), &mut ctx.plan).is_none();
    !has_set || kinds.iter().filter(|kind| is_unlisted(kind)).count() == 0
}

/// The deployment counts if it has just been listed: the set controller may not have copied its
/// annotation yet.
fn is_under_retain(ctx: &ReconcileContext<'_>) -> bool {
    let Some(set) = owner_of::<MachineSet, _>(ctx.machine, ctx.view.store) else {
        return false;
    };
    let listed = ctx.view.live_list(Scope::All(Kind::MachineDeployment), &mut Plan::default());
    let mut deployments = listed.into_iter().flatten().filter_map(Object::get::<MachineDeployment>);
    let deployment = deployments.find(|it| set.controller().is_some_and(|o| o.uid == it.id()));
    retention::is_annotated_to_retain(set, deployment.map(AsRef::as_ref))
        && retention::may_hold_data(ctx.machine, ctx.node)
        && !ctx.is_forced()
}

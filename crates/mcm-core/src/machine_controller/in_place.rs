//! The machine's part in an in-place update: drains the Node, hands it to the agent on the Node,
//! and shows the agent's result in the phase. [`super::update_stage`] defines the handshake.

use mcm_api::keys::{annotation, label, node_condition};
use mcm_api::{OperationState, OperationType, Phase, duration};

use super::context::ReconcileContext;
use super::drain::{Drain, DrainSpec, DrainUse, Progress};
use super::drain_purpose::DrainPurpose;
use super::operation::Operation;
use super::update_stage::{UpdateResult, UpdateStage, next_stage, update_result};
use crate::domain::description::DeletionStep;
use crate::domain::readiness::is_selected_for_update;
use crate::domain::{conditions, description, retention};
use crate::object::{Meta, Node};
use crate::plan::{CONTINUE, Flow, STOP};

fn why_failed(node: &Node) -> String {
    description::quote(&node.annotation(annotation::UPDATE_FAILED_REASON).unwrap_or_default())
}

/// Whether the machine's last operation was an update that has not succeeded.
pub(super) fn is_unfinished(ctx: &ReconcileContext<'_>) -> bool {
    let released = ctx.node.and_then(UpdateStage::of);
    ctx.operation().type_ == OperationType::InPlaceUpdate
        && matches!(released, Some(UpdateStage::Ready | UpdateStage::Failed))
}

/// Moves the handshake on by one stage, and drains the Node while it is selected.
pub(super) fn reconcile(ctx: &mut ReconcileContext<'_>, drain: &mut Drain) -> DrainUse {
    if retention::is_retained(ctx.machine) {
        return DrainUse::Unused;
    }
    apply_agent_result(ctx);
    let Some(node) = ctx.node else { return DrainUse::Unused };
    let stage = UpdateStage::of(node);
    let mut next = stage;
    if node.label(label::CANDIDATE_FOR_UPDATE).is_some() {
        let is_selected = is_selected_for_update(node);
        next = Some(next_stage(stage, is_selected, update_result(node)));
    }
    let mut drain_use = DrainUse::Unused;
    if next == stage {
        next = match (stage, ctx.phase()) {
            (Some(UpdateStage::Selected), Phase::Pending | Phase::Failed) => stage,
            (Some(UpdateStage::Selected), _) => {
                drain_use = DrainUse::InUse;
                let drained = drain_for_update(ctx, drain, node).is_continue();
                if drained { Some(UpdateStage::Drained) } else { stage }
            }
            (Some(UpdateStage::Drained), _) => Some(UpdateStage::Ready),
            _ => stage,
        };
    }
    if let Some(next) = next.filter(|next| Some(*next) != stage || *next == UpdateStage::Failed) {
        let (reason, text) = next.reason_and_message();
        let message = match next {
            UpdateStage::Failed if update_result(node).is_none() => return DrainUse::Unused,
            UpdateStage::Failed => format!("{text}: {}", why_failed(node)),
            _ => text.to_owned(),
        };
        let (kind, now) = (node_condition::IN_PLACE_UPDATE, ctx.now);
        _ = ctx.edit_node_status(|node| conditions::set(node, kind, true, reason, &message, now));
    }
    drain_use
}

/// Stops until the agent may have the Node. The phase is stored first, so that its timeout runs.
/// The phase does not prove a drain, since a restore of the target's etcd brings the pods back.
fn drain_for_update(ctx: &mut ReconcileContext<'_>, drain: &mut Drain, node: &Node) -> Flow {
    let is_updating = *ctx.phase() == Phase::InPlaceUpdating;
    let spec = DrainSpec { node: node.name(), purpose: DrainPurpose::InPlaceUpdate };
    match drain.run(ctx, &spec) {
        Progress::Done { .. } if is_updating => return CONTINUE,
        Progress::Done { .. } => {
            let text = format!("Machine {} is undergoing an in-place update", ctx.machine.name());
            ctx.set_phase(Phase::InPlaceUpdating, &update(OperationState::Processing, text));
        }
        Progress::Blocked(blocker) | Progress::ForceFailed(blocker) => {
            let text = DeletionStep::Drain.describe(&blocker.note);
            let operation =
                Operation::new(OperationType::DrainNode, OperationState::Processing, text);
            let operation = Operation { quotes_error: blocker.quotes_error, ..operation };
            if is_updating {
                ctx.set_phase(Phase::Running, &operation);
            } else {
                ctx.set_operation(&operation);
            }
        }
        Progress::Working => {}
    }
    STOP
}

fn apply_agent_result(ctx: &mut ReconcileContext<'_>) {
    use Phase::{InPlaceUpdateFailed, InPlaceUpdating};
    let (name, timeout) = (ctx.machine.name(), ctx.limits.in_place_update);
    let text = match (ctx.phase(), ctx.node.and_then(|n| Some((n, update_result(n)?)))) {
        (InPlaceUpdating | InPlaceUpdateFailed, Some((_, UpdateResult::Successful))) => {
            let text = format!("Machine {name} successfully updated dependencies");
            let operation = update(OperationState::Successful, text);
            return ctx.set_phase(Phase::InPlaceUpdateSuccessful, &operation);
        }
        (InPlaceUpdating, Some((node, UpdateResult::Failed))) => {
            format!("Machine {name} failed to update dependencies: {}", why_failed(node))
        }
        (InPlaceUpdating, None) if ctx.has_lasted(ctx.phase_since(), timeout) => {
            let timeout = duration::format(timeout);
            format!("Machine {name} was not updated in place within {timeout}.")
        }
        _ => return,
    };
    ctx.set_phase(InPlaceUpdateFailed, &update(OperationState::Failed, text));
}

fn update(state: OperationState, text: String) -> Operation {
    Operation::new(OperationType::InPlaceUpdate, state, text)
}

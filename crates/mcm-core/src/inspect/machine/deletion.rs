//! Explains a machine that is being deleted or drained.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use mcm_api::OperationState;
use mcm_api::keys::annotation::{DRAIN, PRE_DRAIN_HOOK_PREFIX};
use mcm_api::keys::finalizer;
use mcm_api::keys::label::CLUSTER_API_DRAIN;

use super::{check_class, check_suspension};
use crate::domain::conditions;
use crate::domain::description::{self, DeletionStep};
use crate::inspect::{Explanation, class};
use crate::machine_controller::context::{ReconcileContext, instance_hooks};
use crate::machine_controller::drain::load_balancer::LoadBalancerWait;
use crate::machine_controller::drain::{force_times, stored_first_try};
use crate::object::time::{after, minutes};
use crate::object::{Meta, is_object_name};

/// As long as the alert `MachineDrainStuck` waits.
const LONG_DRAIN: SignedDuration = minutes(30);
/// Some clouds take several minutes to delete a VM.
const LONG_STEP: SignedDuration = minutes(15);

pub(super) fn explain(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    let (machine, operation) = (ctx.machine, ctx.operation());
    if !machine.has_finalizer(finalizer::MANAGER) {
        let others = machine.finalizers().join(", ");
        let state = format!("Only the finalizers of others are left: {others}.");
        answer.problem("ForeignFinalizer", state).waits_for("Their owners to remove them.");
        let command = format!("kubectl edit machine {}", machine.name());
        answer.command("If their owners are gone for good, remove them by hand", command);
        return;
    }
    // A drain that is not blocked writes no status, so the stored step may be the one before it.
    let has_node = ctx.settings.has_target && machine.node_name().is_some();
    let step = match DeletionStep::stored_in(operation) {
        None | Some(DeletionStep::FindNode) if has_node => DeletionStep::Drain,
        stored => stored.unwrap_or(DeletionStep::FindNode),
    };
    if step <= DeletionStep::DeleteVm {
        if check_suspension(ctx, "The machine is to be drained and deleted", answer).is_break() {
            return suggest_force(ctx, "Delete this one in spite of that, undrained", answer);
        } else if check_class(ctx, "delete the VM", answer).is_break() {
            return;
        }
    }
    let before_drain = ctx.hooks(PRE_DRAIN_HOOK_PREFIX);
    let before_vm = ctx.vm_hooks();
    // The description stays until the deletion is next blocked, so it may name a removed hook, or
    // a suspension that has ended.
    let has_note = DeletionStep::stored_in(operation).is_some()
        && !description::says_hook_holds(operation)
        && !description::says_suspended(operation);
    let note = if has_note { DeletionStep::note_in(operation) } else { "" };
    // Without the Node or the flags, only the description tells of the load balancers.
    let stored_end = description::load_balancers_end(operation);
    let written = last_progress(ctx).max(stored_end).unwrap_or(ctx.now);
    let is_slow = ctx.now > after(written, LONG_STEP);
    let load_balancers = LoadBalancerWait::of(ctx);
    if let LoadBalancerWait::Until(end) = load_balancers {
        answer.timeout("wait for the load balancers", end, "they no longer keep the VM");
    }
    if step == DeletionStep::Drain && !before_drain.is_empty() {
        explain_hooks(ctx, &before_drain, "the Node is drained", answer);
    } else if step == DeletionStep::DeleteVm && !before_vm.is_empty() {
        explain_hooks(ctx, &before_vm, "the VM is deleted", answer);
    } else if has_note && description::says_deletion_waits(operation) {
        if super::turn::check_wait(operation, answer).is_continue() {
            answer.problem("DeleteBlocked", note);
            answer.next("The controller continues once that is fixed. No timeout runs.");
            if description::says_not_found_is_doubted(operation) {
                class::advise_check(&machine.spec.class.name, ctx.view.store, answer);
                if ctx.node.is_some_and(conditions::is_ready) {
                    suggest_force(ctx, "If the VM is gone although its Node is ready", answer);
                }
            }
            answer.events("Fix the cause that the message names. See what else has blocked it");
        }
    } else if step == DeletionStep::Drain && ctx.is_force_deleted() && !is_slow {
        answer.state("Draining", "The pods are being deleted, regardless of disruption budgets.");
    } else if step == DeletionStep::Drain {
        drain(ctx, has_note, answer);
        answer.next(match before_vm.is_empty() {
            true => "When the Node is empty, the VM and the Node are deleted.".to_owned(),
            false => {
                format!("When the Node is empty, {} blocks the deletion.", before_vm.join(", "))
            }
        });
        if answer.is_problem {
            let advice = match instance_hooks(machine).next() {
                None => "Delete the pods and the VM now, ignoring budgets and hooks",
                Some(_) => "Delete the pods now, ignoring budgets",
            };
            suggest_force(ctx, advice, answer);
        }
    } else if operation.state == OperationState::Failed {
        answer.problem("DeleteFailed", note).waits_for("An attempt that succeeds.");
        answer.next("The controller retries with back-off. No timeout runs.");
        if description::says_deletion_backs_off(operation) {
            class::advise_check(&machine.spec.class.name, ctx.view.store, answer);
            answer.advice("In the cloud, look for a lock or a deletion protection on the VM");
        } else {
            answer.advice("Check that machine-controller may write to the target cluster");
        }
    } else if step == DeletionStep::DeleteVm
        && match load_balancers {
            LoadBalancerWait::Until(_) => true,
            LoadBalancerWait::NotBegun => !is_slow,
            LoadBalancerWait::Over => stored_end.is_some_and(|end| ctx.now < end),
        }
    {
        answer.state("Deleting", "The Node is drained, and is leaving the load balancers.");
        answer.waits_for("The load balancers to end their connections to the Node.");
    } else if is_slow || (!note.is_empty() && ctx.now > after(written, minutes(1))) {
        let state = format!("The deletion has not progressed since {written}. {note}");
        answer.problem("DeleteSlow", state.trim_end()).is_routine = !is_slow;
        answer.next("The controller keeps trying. No timeout runs.");
        answer.events("Check that machine-controller runs, and see what it has reported");
    } else {
        answer.state("Deleting", format!("The machine is being deleted. {note}").trim_end());
    }
}

/// When a deleted machine's status last told of a step, or else when it was deleted.
fn last_progress(ctx: &ReconcileContext<'_>) -> Option<Timestamp> {
    let written = ctx.operation().last_update_time.as_ref().map(|time| time.0);
    ctx.machine.deleted().map(|deleted| written.map_or(deleted, |it| it.max(deleted)))
}

fn suggest_force(ctx: &ReconcileContext<'_>, advice: &str, answer: &mut Explanation) {
    if !ctx.is_force_deleted() {
        answer
            .command(advice, format!("kubectl mcm replace --force machine/{}", ctx.machine.name()));
    }
}

fn explain_hooks(
    ctx: &ReconcileContext<'_>,
    hooks: &[&str],
    before: &str,
    answer: &mut Explanation,
) {
    let state = format!("A hook blocks the deletion before {before}: {}.", hooks.join(", "));
    answer.problem("Hook", state);
    answer.next(format!("Once no hook is left, {before}. Hooks have no timeout."));
    for hook in hooks {
        let owner = ctx.machine.annotation(hook).unwrap_or_default();
        answer.waits_for(format!("The removal of the annotation {hook}={owner}"));
        let command = format!("kubectl annotate machine {} {hook}-", ctx.machine.name());
        answer.command("If its owner is done, remove the hook", command);
    }
}

/// `has_note` says whether the last operation is about this drain.
pub(super) fn drain(ctx: &ReconcileContext<'_>, has_note: bool, answer: &mut Explanation) {
    let note = if has_note { DeletionStep::note_in(ctx.operation()) } else { "" };
    let node = ctx.machine.node_name().unwrap_or_default();
    answer.waits_for(format!("The pods of Node {node} to leave."));
    let operation = ctx.operation();
    let has_failed = has_note && operation.state == OperationState::Failed;
    let is_asked_for = has_note && description::says_only_completion_is_awaited(operation);
    let began = stored_first_try(ctx).or_else(|| last_progress(ctx));
    if let Some(began) =
        began.filter(|it| !has_failed && !is_asked_for && ctx.now > after(*it, LONG_DRAIN))
    {
        let state = format!("The drain has lasted since {began}. {note}");
        answer.problem("DrainBlocked", state.trim_end());
    } else if !note.is_empty() && description::says_drain_is_blocked(operation) {
        // A budget that lets pods go one by one refuses evictions in every rollout.
        answer.problem("DrainBlocked", note).is_routine = !has_failed;
    } else {
        let state = format!("The Node is being drained. {note}");
        answer.state("Draining", state.trim_end()).is_routine = !note.is_empty();
    }
    if (answer.is_problem || !note.is_empty()) && is_object_name(node) {
        let command = format!("kubectl get pods -A --field-selector spec.nodeName={node}");
        answer.target_command("In the target cluster, see which pods are left", command);
    }
    if has_note && description::says_budget_refuses(ctx.operation()) {
        answer.next(format!(
            "A pod whose eviction is refused {} times is deleted, unless its budget could never \
             allow one.",
            ctx.limits.evictions
        ));
        answer.advice("In the target cluster, let the pod go: add a replica, or relax its budget");
    }
    if note.contains("wait-completed") {
        answer.advice(format!(
            "In the target cluster, let the pod complete. To have it evicted, remove its annotation \
             {DRAIN} or its label {CLUSTER_API_DRAIN}"
        ));
    }
    let then = "the pods are deleted, regardless of disruption budgets";
    match force_times(ctx) {
        (timeout, Some(dead)) if timeout.is_none_or(|timeout| dead < timeout) => {
            answer.timeout("wait for a dead Node", dead, then)
        }
        (Some(timeout), _) => answer.timeout("drain timeout", timeout, then),
        (None, _) => answer.next("The drain timeout runs from the first eviction that is tried."),
    };
}

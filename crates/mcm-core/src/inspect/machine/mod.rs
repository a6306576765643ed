//! Explains what a machine waits for, using the machine controller's own limits and predicates.

mod creation;
mod deletion;
mod health;
mod silence;
mod turn;

use mcm_api::{Machine, OperationType, Phase};

use super::{Explanation, Snapshot};
use crate::machine_controller::class::ClassProblem;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::health::deleted_node;
use crate::machine_controller::{reconcile, update_stage};
use crate::object::time::after;
use crate::object::{Kind, Meta, Scope, is_object_name};
use crate::plan::{CONTINUE, Flow, STOP, stop_if};

impl Snapshot {
    /// Leaves out what becomes of a failed machine, which its set decides. Also returns what the
    /// machine controller has left undone, if anything.
    pub(super) fn explain_own_state(&self, machine: &Machine) -> (Explanation, Option<String>) {
        let mut explanation = Explanation::of(machine);
        let answer = &mut explanation;
        let ctx = &mut ReconcileContext::new(self.view(), &self.machine_settings, machine);
        if machine.is_deleting() {
            deletion::explain(ctx, answer);
        } else if let Some(why) = reconcile::validation_error(ctx) {
            answer.problem("Invalid", format!("The Machine is not reconciled: {why}."));
            answer.command("Correct it", format!("kubectl edit machine {}", machine.name()));
        } else if reconcile::has_lost_its_node_label(ctx) {
            let state = "The label node is missing, so health is not checked. No timeout runs.";
            answer.problem("NodeUnknown", state).waits_for("The label.");
            answer.advice("Label the Machine with node= and the name of its Node");
        } else if deleted_node::is_waiting(ctx) {
            health::explain_deleted_node(ctx, &self.outage, answer);
        } else {
            self.explain_phase(ctx, answer);
        }
        let stall = self.stall_of_machine(ctx, &explanation);
        (explanation, stall)
    }

    fn explain_phase(&self, ctx: &mut ReconcileContext<'_>, answer: &mut Explanation) {
        let note = &ctx.operation().description;
        match ctx.phase() {
            Phase::Unset | Phase::CrashLoopBackOff => creation::explain_vm(ctx, answer),
            Phase::Pending => creation::explain_node(ctx, answer),
            Phase::Unknown | Phase::InPlaceUpdateFailed => {
                health::explain(ctx, &self.outage, answer);
            }
            Phase::Failed => _ = answer.problem("Failed", note),
            Phase::InPlaceUpdating => {
                let state = "The Node is drained, and is being updated in place.";
                answer.state("InPlaceUpdating", state);
                answer.waits_for("The result from the agent on the Node.");
                let ends = after(ctx.phase_since(), ctx.limits.in_place_update);
                answer.timeout("in-place update timeout", ends, "the update has failed");
            }
            Phase::Running => match ctx.node.and_then(update_stage::selection) {
                Some(_) => {
                    let has_note = ctx.operation().type_ == OperationType::DrainNode;
                    let held = "The Node is to be drained for its update";
                    if check_suspension(ctx, held, answer).is_continue() {
                        deletion::drain(ctx, has_note, answer);
                    }
                    answer.next("When the Node is empty, its agent updates it in place.");
                }
                None if ctx.node.is_some() && !ctx.is_healthy() => {
                    let state = format!("The machine is unhealthy: {}.", ctx.health_problems());
                    answer.problem("Unhealthy", state);
                    answer.waits_for("machine-controller to notice, and start the health timeout.");
                    suggest_look_at_node(ctx, answer);
                }
                None if check_class(ctx, "ever delete the VM", answer).is_break() => {}
                None => _ = answer.state("Running", "The machine is running."),
            },
            Phase::Available => _ = answer.state("Available", "The VM exists, and needs no Node."),
            Phase::InPlaceUpdateSuccessful => _ = answer.state("InPlaceUpdateSuccessful", note),
            phase => {
                answer.problem("UnexpectedPhase", format!("The phase is {phase}. {note}"));
                let command = format!("kubectl get machine {} -o yaml", ctx.machine.name());
                let advice = "Find out who wrote that status, or replace the machine";
                answer.command(advice, format!("{command} --show-managed-fields"));
            }
        }
    }
}

fn suggest_look_at_node(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    // A placeholder's name comes from an annotation, which the API server does not validate.
    match ctx.node.map(Meta::name).filter(|name| is_object_name(name)) {
        Some(node) => {
            let command = format!("kubectl describe node {node}");
            answer.target_command("In the target cluster, see what its Node reports", command)
        }
        None => {
            answer.advice("Check that its VM runs. A restarted kubelet registers its Node again")
        }
    };
}

/// The effect of a timeout that fails the machine.
fn failing(ctx: &ReconcileContext<'_>, effect: &str) -> String {
    match ctx.suspension {
        Some(_) => format!("{effect}, unless the suspension still lasts"),
        None => effect.to_owned(),
    }
}

/// Reports that the suspension stops what is due, and stops.
fn check_suspension(ctx: &ReconcileContext<'_>, held: &str, answer: &mut Explanation) -> Flow {
    let Some(suspension) = ctx.suspension else { return CONTINUE };
    answer.problem("Suspended", format!("{held}, but {suspension}."));
    answer.waits_for("The end of the suspension.");
    STOP
}

/// Reports a missing class, and stops. Secrets are not read: their problems show in the status.
fn check_class(ctx: &ReconcileContext<'_>, needed_to: &str, answer: &mut Explanation) -> Flow {
    let store = ctx.view.store;
    let Err(problem @ ClassProblem::Missing(_)) = ctx.class() else {
        return CONTINUE;
    };
    let is_known = store.watched(&Scope::All(Kind::MachineClass)).is_some();
    if is_known {
        answer.problem("ClassMissing", format!("{problem}, and is needed to {needed_to}."));
        answer.waits_for("The class.").next("The controller continues once the class exists.");
        answer.command("Create it, or find its real name", "kubectl get machineclasses".to_owned());
    }
    stop_if(is_known)
}

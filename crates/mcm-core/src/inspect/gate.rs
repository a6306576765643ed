//! Explains the gate's reasons to wait: when each ends, and what ends it sooner.

use mcm_api::keys::annotation::{DO_NOT_DISRUPT, MAINTENANCE_WINDOW, ROLLOUT_SOAK};

use super::Explanation;
use crate::domain::suspension::Suspension;
use crate::set_controller::gate::GateWait;

/// `deployment` is the name of the pool's deployment, if it has one.
pub(super) fn explain_wait(wait: &GateWait, deployment: Option<&str>, out: &mut Explanation) {
    let mut for_pool = |advice: &str, verb: &str| {
        if let Some(name) = deployment {
            out.command(advice, format!("kubectl mcm {verb} {name}"));
        }
    };
    match wait {
        GateWait::Suspended(suspension) => explain_suspension(*suspension, deployment, out),
        GateWait::Paused => for_pool("Resume the deployment", "rollout resume"),
        GateWait::Halted(_) => {
            for_pool("Roll back to the previous template", "rollout undo");
            for_pool("If the template is not at fault, end the halt", "rollout resume");
            out.waits_for("A rollback, another template, or the end of the halt by an operator.");
        }
        GateWait::DoNotDisrupt(name) => {
            out.advice(format!("Remove {DO_NOT_DISRUPT} from {name} and from its Node"));
        }
        GateWait::Preserved => _ = out.waits_for("The end of the machine's preservation."),
        GateWait::Window(_) => {
            out.advice(format!("Change {MAINTENANCE_WINDOW}, or set it to none"));
            if let Some(opens) = wait.until() {
                out.timeout("wait for the maintenance window", opens, "planned work may begin");
            }
        }
        GateWait::Group(other) => {
            out.waits_for(format!("{other} to finish its planned disruption."));
            out.command("See how far that is", format!("kubectl mcm explain mcd/{other}"));
        }
        GateWait::Soak(None) => _ = out.waits_for("The canaries to run. Then their soak starts."),
        GateWait::Soak(Some(_)) => {
            match wait.until() {
                Some(end) => out.timeout("soak", end, "the rollout goes on, if the canaries run"),
                None => out.advice(format!("Correct {ROLLOUT_SOAK}")),
            };
        }
        GateWait::PodProtected(_) => {
            out.waits_for("The pod to end, or its budget to allow a disruption.");
        }
        GateWait::Budget => {
            out.waits_for("Other machines to become available, or to finish their deletion.");
        }
    }
}

pub(super) fn explain_suspension(
    suspension: Suspension,
    deployment: Option<&str>,
    out: &mut Explanation,
) {
    if let Some(end) = suspension.end() {
        out.timeout("suspension", end, "machines are failed, drained and deleted again");
    }
    let command = format!("kubectl mcm unsuspend {}", deployment.unwrap_or("--all"));
    out.command("End the suspension", command);
}

/// The sentence that states a suspension.
pub(super) fn describe_suspension(suspension: Suspension) -> String {
    format!("No machine is failed, drained or deleted: {suspension}.")
}

//! Adds preservation, retention and the set's handling of a failure to a machine's explanation.

use jiff::Timestamp;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, OperationType, Phase};

use super::{Explanation, Snapshot, class, gate};
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::is_exempt;
use crate::domain::preservation::period::{is_until_released, length_when_failed};
use crate::domain::preservation::{
    PreserveMode, effective, expiry, has_when_failed, is_drained_while_preserved,
};
use crate::domain::retention::RetentionCause;
use crate::domain::suspension::Suspension;
use crate::domain::{description, retention, stand_in};
use crate::object::{Meta, Node};
use crate::set_controller::machine_deployment::summary::SetSummary;
use crate::set_controller::machine_set::failure_outcome::{FailureOutcome, FinalState};
use crate::store::owner_of;

/// What happens to a failed machine, as the end of a sentence.
pub(super) fn describe(state: FinalState) -> String {
    match state {
        FinalState::Deleted => "its set deletes it with its VM, and replaces it".to_owned(),
        FinalState::Retained => "it is replaced, and retained with its VM".to_owned(),
        FinalState::AwaitsRetention { cap } => format!(
            "it is neither deleted nor replaced, because the limit of {cap} retained machines is \
             reached"
        ),
        FinalState::Invalid => "it stays until it and its set are valid".to_owned(),
        FinalState::Unowned => "it stays, because no set owns it".to_owned(),
    }
}

/// The length that the Machine asks of `when-failed`, as words that follow "preserved".
pub(super) fn describe_length(machine: &Machine) -> Option<String> {
    let text = machine.annotation(annotation::PRESERVE_WHEN_FAILED_FOR)?.trim();
    Some(match length_when_failed(machine)? {
        Ok(length) if length.is_positive() => format!(" for {text}"),
        _ => " until it is released".to_owned(),
    })
}

/// `effect` is what the end of the last preservation brings.
fn explain_expiry(
    machine: &Machine,
    node: Option<&Node>,
    until: Timestamp,
    effect: &str,
    out: &mut Explanation,
) {
    let is_followed =
        effective(machine, node) == Some(PreserveMode::Now) && has_when_failed(machine, node);
    let effect = if is_followed { "its request when-failed applies again" } else { effect };
    out.timeout("preservation", until, effect);
    let command = format!("kubectl mcm preserve {} --for=7d", machine.name());
    out.command("Move the end of the preservation, here to 7 days from now", command);
}

/// When and why a retained machine failed, as a sentence that follows another.
fn describe_cause(machine: &Machine) -> Option<String> {
    let RetentionCause { at, description } = RetentionCause::of(machine)?;
    Some(format!(" It failed at {at}: {}.", description.trim_end_matches('.')))
}

fn explain_cascade(machine: &Machine, out: &mut Explanation) {
    let name = machine.name();
    let state = "A foreground deletion of its owner has reached the machine, and the reclaim \
        policy Retain keeps its VM.";
    let state = format!("{state}{}", describe_cause(machine).unwrap_or_default());
    *out = Explanation::of(machine);
    out.problem("Retained", state).waits_for("An operator to confirm it. No timeout runs.");
    let command = format!("kubectl mcm release {name}");
    out.command("When its data is safe, drain it and delete its VM", command);
    let command = format!("kubectl mcm replace --force machine/{name}");
    out.command("Delete its VM without a drain", command);
}

impl Snapshot {
    pub(super) fn failure_outcome(&self, machine: &Machine) -> FailureOutcome {
        FailureOutcome::of(machine, &self.set_settings, self.view())
    }

    /// Whether a scale-down or rollout that removed the machine from its set now would retain it.
    pub(super) fn is_retained_on_scale_down(&self, machine: &Machine) -> bool {
        let set = SetSummary::of_owner(machine, &self.set_settings, &self.store);
        set.is_some_and(|set| set.deletable.iter().all(|other| other.id() != machine.id()))
    }

    /// Describes the scale-down or rollout that will remove the machine, even if it is preserved.
    pub(super) fn pending_removal(&self, machine: &Machine) -> Option<&'static str> {
        let set = self.store.get::<MachineSet>(&machine.controller()?.name)?;
        let is_retained = self.is_retained_on_scale_down(machine);
        if machine.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some() {
            return Some(match is_retained {
                true => "The autoscaler has chosen it, so it leaves its set and is retained.",
                false => "The autoscaler has chosen it for deletion, which no preservation stops.",
            });
        }
        let deployment = self.store.get::<MachineDeployment>(&set.controller()?.name)?;
        let summary = self.summary(deployment);
        let is_replaced = !summary.limits.method.is_in_place()
            && !is_exempt(machine, node_of(&self.store, machine))
            && summary.old_machines().any(|old| old.id() == machine.id());
        is_replaced.then_some(match deployment.spec.paused {
            _ if is_retained => "Its set is old: the rollout retains it, unless it recovers first.",
            true => "Its set is old: once resumed, the rollout replaces it, even if preserved.",
            false => "Its set is old: the rollout replaces it, even if preserved.",
        })
    }

    /// Explains the present state only, without what would happen if the machine failed.
    pub(super) fn explain_state(&self, machine: &Machine) -> Explanation {
        let (mut out, stall) = self.explain_own_state(machine);
        if machine.is_deleting() && retention::is_protected_from_cascade(machine) {
            explain_cascade(machine, &mut out);
        } else if retention::is_retained(machine) && !machine.is_deleting() {
            self.explain_retention(machine, &mut out);
        } else if *machine.phase() == Phase::Failed && !machine.is_deleting() {
            self.explain_failure(machine, &mut out);
        }
        if !machine.is_deleting() {
            self.explain_pair(machine, &mut out);
        }
        if let Some(stall) = stall.filter(|_| out.reason != "Retained") {
            out.stall(&stall, "machine-controller");
        }
        out
    }

    pub(super) fn explain_machine(&self, machine: &Machine) -> Explanation {
        let mut out = self.explain_prospects(machine);
        if let Some(original) = stand_in::original_of(machine, &self.store) {
            out.state = format!("It is the stand-in for {}. {}", original.name(), out.state);
        }
        if let Some(suspension) = Suspension::of_machine(machine, self.view()) {
            if out.reason != "Suspended" {
                out.next(gate::describe_suspension(suspension));
            }
            let set = owner_of::<MachineSet, _>(machine, &self.store);
            let deployment = set.and_then(|it| owner_of::<MachineDeployment, _>(it, &self.store));
            gate::explain_suspension(suspension, deployment.map(Meta::name), &mut out);
        }
        if !machine.is_deleting() {
            self.explain_caps(machine, &mut out);
        }
        self.suggest_retry(machine, &mut out);
        class::name(&machine.spec.class.name, &self.store, &mut out);
        out.warn_of(self.machine_warnings(machine));
        out
    }

    /// Adds to the present state what a rollout, a planned replacement or a failure would bring.
    fn explain_prospects(&self, machine: &Machine) -> Explanation {
        let mut out = self.explain_state(machine);
        let removal = self.pending_removal(machine).filter(|_| !machine.is_deleting());
        out.next.splice(..0, removal.map(str::to_owned));
        // This copies the snapshot, so it has no place in the state of each machine of a status.
        if out.reason == "Failed"
            && self.failure_outcome(machine).final_state == FinalState::Deleted
            && !retention::has_no_vm(machine, node_of(&self.store, machine))
        {
            self.suggest_keeping(machine, &mut out);
        }
        if machine.is_deleting()
            || retention::is_retained(machine)
            || *machine.phase() == Phase::Failed
        {
            return out;
        }
        let (name, on_failure) = (machine.name(), self.failure_outcome(machine));
        if let Some(until) = expiry(machine) {
            if !out.is_problem {
                let state = format!("{} The machine is preserved.", out.state);
                out.state("Preserved", state);
            }
            if is_until_released(until) {
                out.next("It is preserved until it is released.");
            } else {
                let node = node_of(&self.store, machine);
                explain_expiry(
                    machine,
                    node,
                    until,
                    "the machine is no longer preserved",
                    &mut out,
                );
            }
            out.command("End the preservation", format!("kubectl mcm release {name}"));
        }
        self.explain_plans(machine, &mut out);
        if stand_in::is_stand_in(machine, &self.store) {
            return out;
        }
        let outcome = describe(on_failure.final_state);
        out.next(match on_failure.is_preserved {
            true => {
                let length = self.describe_length_when_failed(machine).unwrap_or_default();
                format!("If it fails, it is drained and preserved{length}. After that {outcome}.")
            }
            false => format!("If it fails, {outcome}."),
        });
        if removal.is_none() && self.is_retained_on_scale_down(machine) {
            out.next("While it is unhealthy, a scale-down or a rollout retains it too.");
        }
        if out.is_problem
            && !matches!(out.reason, "Replacing" | "ReplacementPlanned")
            && on_failure.final_state == FinalState::Deleted
            && !on_failure.is_preserved
        {
            if !machine.spec.provider_id.is_empty() {
                self.suggest_keeping(machine, &mut out);
            }
            if *machine.phase() == Phase::Unknown
                && !matches!(out.reason, "OutageSuspected" | "Suspended")
            {
                out.command("Replace it now", format!("kubectl mcm replace {name}"));
            }
        }
        out
    }

    /// The length that the Machine gives its `when-failed`, as words that follow "preserved".
    fn describe_length_when_failed(&self, machine: &Machine) -> Option<String> {
        let mode = effective(machine, node_of(&self.store, machine));
        (mode == Some(PreserveMode::WhenFailed)).then(|| describe_length(machine)).flatten()
    }

    fn explain_retention(&self, machine: &Machine, out: &mut Explanation) {
        let origin = machine.label(label::RETAINED_FROM).unwrap_or_default();
        let mut state = format!("The machine is retained from {origin} with its VM.");
        state += &describe_cause(machine)
            .unwrap_or(" It was unhealthy, and its status no longer says when or why.".to_owned());
        if *machine.phase() == Phase::Running {
            state += " Its Node has recovered since.";
        }
        *out = Explanation::of(machine);
        out.problem("Retained", state).waits_for("An operator to delete it. No timeout runs.");
        self.explain_drain(machine, out);
        let command = format!("kubectl mcm release {}", machine.name());
        out.command("When its data is safe, delete it and its VM", command);
    }

    fn explain_failure(&self, machine: &Machine, out: &mut Explanation) {
        let (name, on_failure) = (machine.name(), self.failure_outcome(machine));
        let (outcome, failure) = (describe(on_failure.final_state), out.state.clone());
        if on_failure.is_preserved {
            out.problem("Preserved", format!("Failed and preserved, so not replaced. {failure}"));
            out.waits_for("The end of its preservation, or its recovery.");
            self.explain_drain(machine, out);
            out.command("End the preservation now", format!("kubectl mcm release {name}"));
            match expiry(machine) {
                Some(until) if is_until_released(until) => {
                    out.next(format!("It is preserved until it is released. Then {outcome}."));
                }
                Some(until) if self.now < until => {
                    explain_expiry(machine, node_of(&self.store, machine), until, &outcome, out);
                }
                Some(_) => {
                    out.next(format!(
                        "The expiry has passed, and machine-controller removes the annotation \
                         that started it. Unless another annotation preserves it, {outcome}."
                    ));
                }
                None => {}
            }
        } else if on_failure.awaits_auto_preservation {
            out.waits_for("Its set to annotate the machines picked for automatic preservation.");
            out.next(format!("It stays until then. If it is not picked, {outcome}."));
        } else if let FinalState::AwaitsRetention { cap } = on_failure.final_state {
            out.problem("RetentionLimitReached", format!("Failed, and {outcome}. {failure}"));
            out.waits_for("Fewer retained machines than the limit. No timeout runs.");
            let retained = format!("kubectl get machines -l {}", label::RETAINED_FROM);
            out.command("Release one of the retained machines", retained);
            let key = annotation::MAX_RETAINED_MACHINES;
            out.advice(format!("Set {key} on its deployment to more than {cap}"));
        } else if description::says_no_stand_in_made(machine) {
            out.waits_for("machineset-controller to make a stand-in.");
            out.next(
                "The machine stays until a stand-in has joined. Gardener's set controller \
                      makes none, and deletes it now.",
            );
        } else if Suspension::of_machine(machine, self.view()).is_some() {
            out.waits_for("The end of the suspension.").next(format!("After that {outcome}."));
        } else {
            out.next(format!("Now {outcome}."));
        }
        if out.reason == "Failed" {
            self.suggest_for_failure(machine, on_failure.final_state, out);
        }
    }

    /// For a failed machine that nothing keeps so far.
    fn suggest_for_failure(&self, machine: &Machine, outcome: FinalState, out: &mut Explanation) {
        let (name, operation) = (machine.name(), &machine.status_or_empty().last_operation);
        if description::says_failed_to_join(operation) {
            out.advice("Read the VM's console, to see why its kubelet has not registered a Node");
        } else if operation.type_ == OperationType::Create {
            class::advise_check(&machine.spec.class.name, &self.store, out);
        }
        match outcome {
            FinalState::Unowned => {
                out.command("Delete it and its VM", format!("kubectl delete machine {name}"));
            }
            FinalState::Invalid => _ = out.advice("Correct the spec of the Machine or of its set"),
            _ => {}
        }
        out.events("See what led to the failure");
    }

    fn explain_drain(&self, machine: &Machine, out: &mut Explanation) {
        let Some(node) = node_of(&self.store, machine).filter(|_| self.has_nodes) else {
            return;
        };
        if is_drained_while_preserved(node) {
            out.next("Its Node stays tainted and drained.");
        } else if Suspension::of_machine(machine, self.view()).is_some() {
            out.next("Its Node is drained when the suspension has ended.");
        } else {
            out.next("Its Node is being drained.");
            let command = format!("kubectl events --for machine/{}", machine.name());
            out.command("See whether that drain is blocked", command);
        }
    }
}

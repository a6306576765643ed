//! Adds to a machine's diagnosis what preservation, retention and its set make of a failure.

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use super::{Explanation, Snapshot};
use crate::domain::node_identity::node_of;
use crate::domain::preservation::period::is_until_released;
use crate::domain::preservation::{expiry, is_drained_while_preserved};
use crate::domain::retention;
use crate::object::Meta;
use crate::set_controller::machine_deployment::summary::SetSummary;
use crate::set_controller::machine_set::failure_outcome::{FailureOutcome, FinalState};
use crate::set_controller::strategy::UpdateMethod;

pub(super) fn words(ending: FinalState) -> String {
    match ending {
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

fn tell_of_cascade(machine: &Machine, answer: &mut Explanation) {
    let (name, force) = (machine.name(), label::FORCE_DELETION);
    let state = "A foreground deletion of its owner has reached the machine, and the reclaim \
        policy Retain keeps its VM.";
    *answer = Explanation::of(machine);
    answer.problem("Retained", state).waits_for("A person to confirm it. No timeout runs.");
    answer.command(
        "When its data is safe, drain it and delete its VM",
        format!("kubectl mcm release {name}"),
    );
    answer.command(
        "Delete its VM without a drain",
        format!("kubectl label machine {name} {force}=True"),
    );
}

impl Snapshot {
    pub(super) fn fate(&self, machine: &Machine) -> FailureOutcome {
        self.look(|view| FailureOutcome::of(machine, &self.set_settings, view))
    }

    /// Whether a set that gave the machine up now would retain it.
    pub(super) fn is_retained_when_given_up(&self, machine: &Machine) -> bool {
        let set = SetSummary::of_owner(machine, &self.set_settings, &self.store);
        set.is_some_and(|set| set.deletable.iter().all(|other| other.id() != machine.id()))
    }

    /// What will take the machine out of its set, be it healthy or preserved.
    pub(super) fn doom(&self, machine: &Machine) -> Option<&'static str> {
        let set = self.store.get::<MachineSet>(&machine.controller()?.name)?;
        let is_retained = self.is_retained_when_given_up(machine);
        if machine.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some() {
            return Some(match is_retained {
                true => "The autoscaler has chosen it, so it leaves its set and is retained.",
                false => "The autoscaler has chosen it for deletion, which no preservation stops.",
            });
        }
        let deployment = self.store.get::<MachineDeployment>(&set.controller()?.name)?;
        let is_replaced = self.with_outlook(deployment, |outlook| {
            matches!(outlook.method, UpdateMethod::Rolling | UpdateMethod::Recreate)
                && outlook.old_machines().any(|old| old.id() == machine.id())
        });
        is_replaced.then_some(match deployment.spec.paused {
            _ if is_retained => "Its set is old: the rollout retains it, unless it recovers first.",
            true => "Its set is old: once resumed, the rollout replaces it, even if preserved.",
            false => "Its set is old: the rollout replaces it, even if preserved.",
        })
    }

    /// Enough for an overview: what would become of a machine that has not failed is left out.
    pub(super) fn diagnose(&self, machine: &Machine) -> Explanation {
        let mut answer = self.look(|view| self.explainer.examine(view, machine));
        if machine.is_deleting() && retention::is_protected_from_cascade(machine) {
            tell_of_cascade(machine, &mut answer);
        } else if retention::is_retained(machine) && !machine.is_deleting() {
            self.tell_of_retention(machine, &mut answer);
        } else if *machine.phase() == Phase::Failed && !machine.is_deleting() {
            self.tell_of_failure(machine, &mut answer);
        }
        answer
    }

    pub(super) fn explain_machine(&self, machine: &Machine) -> Explanation {
        let mut answer = self.diagnose(machine);
        let doom = self.doom(machine).filter(|_| !machine.is_deleting());
        answer.next.splice(..0, doom.map(str::to_owned));
        if machine.is_deleting()
            || retention::is_retained(machine)
            || *machine.phase() == Phase::Failed
        {
            return answer;
        }
        let (name, fate) = (machine.name(), self.fate(machine));
        if let Some(until) = expiry(machine) {
            if !answer.is_problem {
                let state = format!("{} The machine is preserved.", answer.state);
                answer.state("Preserved", state);
            }
            if is_until_released(until) {
                answer.next("It is preserved until it is released.");
            } else {
                answer.timeout("preservation", until, "the machine is an ordinary one again");
            }
            answer.command("End the preservation", format!("kubectl mcm release {name}"));
        }
        let ending = words(fate.final_state);
        answer.next(match fate.is_preserved {
            true => format!("If it fails, it is drained and preserved. After that {ending}."),
            false => format!("If it fails, {ending}."),
        });
        if doom.is_none() && self.is_retained_when_given_up(machine) {
            answer.next("While it is unhealthy, a scale-down or a rollout retains it too.");
        }
        if answer.is_problem && fate.final_state == FinalState::Deleted && !fate.is_preserved {
            if !machine.spec.provider_id.is_empty() {
                let command = format!("kubectl mcm preserve {name} --when-failed");
                answer.command("Keep its VM for inspection", command);
            }
            if *machine.phase() == Phase::Unknown && answer.reason != "OutageSuspected" {
                answer.command("Replace it now", format!("kubectl mcm replace {name}"));
            }
        }
        answer
    }

    fn tell_of_retention(&self, machine: &Machine, answer: &mut Explanation) {
        let origin = machine.label(label::RETAINED_FROM).unwrap_or_default();
        let state =
            format!("The machine was unhealthy, and is retained from {origin} with its VM.");
        *answer = Explanation::of(machine);
        answer.problem("Retained", state).waits_for("A person to delete it. No timeout runs.");
        self.tell_of_drain(machine, answer);
        let command = format!("kubectl mcm release {}", machine.name());
        answer.command("When its data is safe, delete it and its VM", command);
    }

    fn tell_of_failure(&self, machine: &Machine, answer: &mut Explanation) {
        let (name, fate) = (machine.name(), self.fate(machine));
        let (ending, failure) = (words(fate.final_state), answer.state.clone());
        if fate.is_preserved {
            answer
                .problem("Preserved", format!("Failed and preserved, so not replaced. {failure}"));
            answer.waits_for("The end of its preservation, or its recovery.");
            self.tell_of_drain(machine, answer);
            answer.command("End the preservation now", format!("kubectl mcm release {name}"));
            match expiry(machine) {
                Some(until) if is_until_released(until) => {
                    answer.next(format!("It is preserved until it is released. Then {ending}."));
                }
                Some(until) if self.now < until => {
                    answer.timeout("preservation", until, &ending).advice(
                        "To keep it longer, patch status.currentStatus.preserveExpiryTime with \
                         --subresource=status",
                    );
                }
                Some(_) => {
                    answer.next(format!(
                        "The expiry has passed, and machine-controller removes the request that \
                         it was set for. Unless another request stands, {ending}."
                    ));
                }
                None => {}
            }
        } else if fate.awaits_auto_preservation {
            answer.waits_for("Its set to annotate the machines picked for automatic preservation.");
            answer.next(format!("It is kept until then. If no place falls to it, {ending}."));
        } else if let FinalState::AwaitsRetention { cap } = fate.final_state {
            answer.problem("RetentionLimitReached", format!("Failed, and {ending}. {failure}"));
            answer.waits_for("Room among the retained machines. No timeout runs.");
            let retained = format!("kubectl get machines -l {}", label::RETAINED_FROM);
            answer.command("Release one of the retained machines", retained);
            let key = annotation::MAX_RETAINED_MACHINES;
            answer.advice(format!("Set {key} on its deployment to more than {cap}"));
        } else {
            answer.next(format!("Now {ending}."));
        }
    }

    fn tell_of_drain(&self, machine: &Machine, answer: &mut Explanation) {
        let Some(node) = node_of(&self.store, machine).filter(|_| self.sees_nodes) else {
            return;
        };
        if is_drained_while_preserved(node) {
            answer.next("Its Node stays tainted and drained.");
        } else {
            answer.next("Its Node is being drained.");
            let command = format!("kubectl events --for machine/{}", machine.name());
            answer.command("See whether that drain is blocked", command);
        }
    }
}

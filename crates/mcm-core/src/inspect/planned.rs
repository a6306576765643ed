//! Explains a machine's planned replacement, its age limit and its exemption.

use mcm_api::keys::annotation::{DO_NOT_DISRUPT, REPLACE};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::{Explanation, Snapshot, gate};
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::{age_limit, is_exempt};
use crate::domain::pool_settings::PlannedCause;
use crate::domain::readiness::is_available;
use crate::domain::stand_in::{self, PlannedMark};
use crate::object::Meta;
use crate::set_controller::gate::{Gate, GateSubject, GateWait};
use crate::set_controller::machine_set::unowned::plans_without_deployment;
use crate::set_controller::planned::decide::{PlannedReplacement, PlannedStep, born};
use crate::set_controller::roster::Rosters;
use crate::store::owner_of;

/// What the gate has decided for the pool of one set.
pub(super) struct PoolPlans<'a> {
    deployment: Option<&'a str>,
    gate: Gate,
    pub(super) replacements: Vec<PlannedReplacement<'a>>,
    pub(super) has_surge: bool,
    /// Whether the set's template is no longer its deployment's.
    is_old: bool,
    is_in_place: bool,
    rollout_wait: Option<GateWait>,
}

impl<'a> PoolPlans<'a> {
    pub(super) fn of(&self, machine: &Machine) -> Option<&PlannedReplacement<'a>> {
        self.replacements.iter().find(|it| it.machine.id() == machine.id())
    }
}

impl Snapshot {
    pub(super) fn plans_for<'a>(&'a self, set: &'a MachineSet) -> PoolPlans<'a> {
        let Some(deployment) = owner_of::<MachineDeployment, _>(set, &self.store) else {
            let roster = Rosters::default().of(set, &self.set_settings.disruption, self.view());
            let (gate, planned) =
                plans_without_deployment(set, &roster, &self.set_settings, self.view());
            return PoolPlans {
                deployment: None,
                gate,
                replacements: planned.all,
                has_surge: true,
                is_old: false,
                is_in_place: false,
                rollout_wait: None,
            };
        };
        let summary = self.summary(deployment);
        PoolPlans {
            deployment: Some(deployment.name()),
            has_surge: summary.limits.maximum() > deployment.spec.replicas.into(),
            is_old: summary.sets.iter().any(|it| it.set.id() == set.id() && !it.is_new),
            is_in_place: summary.limits.method.is_in_place(),
            gate: summary.pacing.gate,
            replacements: summary.pacing.replacements.all,
            rollout_wait: summary.pacing.rollout_wait,
        }
    }

    /// Says why a machine is replaced, and how far that is.
    pub(super) fn describe_replacement(&self, it: &PlannedReplacement<'_>) -> String {
        let Some(request) = it.request.as_ref().filter(|_| it.step != PlannedStep::Withdraw) else {
            return match PlannedMark::on(it.machine) {
                // The request may be on the Node.
                Some(_) if !self.has_nodes => "It is being replaced.".to_owned(),
                _ => "Its planned replacement is being called off.".to_owned(),
            };
        };
        let goes_first = stand_in::goes_first(it.machine);
        let progress = match &it.step {
            PlannedStep::Wait(wait) => &format!("That waits, because {wait}."),
            PlannedStep::Begin { goes_first: false } | PlannedStep::AwaitStandIn => {
                "It is drained and deleted once a stand-in is available."
            }
            PlannedStep::DiscardStandIn => {
                "Its stand-in is to be replaced too, so another one is tried."
            }
            PlannedStep::Delete if !goes_first => "Its stand-in is available, so it goes now.",
            _ => "The pool allows no surge, so it goes before its successor exists.",
        };
        format!("It is to be replaced, because {}. {progress}", request.reason)
    }

    /// For a machine that is in its set, and has not failed.
    pub(super) fn explain_plans(&self, machine: &Machine, out: &mut Explanation) {
        let Some(set) = owner_of::<MachineSet, _>(machine, &self.store) else { return };
        let (plans, node) = (self.plans_for(set), node_of(&self.store, machine));
        if is_exempt(machine, node) {
            out.next(format!(
                "It or its Node has {DO_NOT_DISRUPT}, so no rollout, age limit or request takes it."
            ));
            if plans.is_old {
                out.next("Its set is old, so the rollout cannot finish while it stays.");
                let wait = GateWait::DoNotDisrupt(machine.name().to_owned());
                gate::explain_wait(&wait, plans.deployment, out);
            }
        } else if let Some(wait) = plans.rollout_wait.as_ref().filter(|_| plans.is_old) {
            out.next(format!("The rollout waits, because {wait}."));
            gate::explain_wait(wait, plans.deployment, out);
        }
        if let Some(replacement) = plans.of(machine) {
            self.explain_replacement(replacement, &plans, out);
        } else if let Some(max_age) = plans.gate.settings.max_age
            && is_available(machine)
            && !is_exempt(machine, node)
            && !stand_in::is_stand_in(machine, &self.store)
            && (!plans.is_old || plans.is_in_place)
        {
            let born = born(GateSubject { machine, node, is_old: plans.is_old });
            let effect = match plans.gate.settings.windows_for(PlannedCause::Age) {
                Some(_) => "it is replaced in a maintenance window",
                None => "it is replaced",
            };
            out.timeout("lifetime under max-age", age_limit(machine, born, max_age), effect);
        }
    }

    fn explain_replacement(
        &self,
        replacement: &PlannedReplacement<'_>,
        plans: &PoolPlans<'_>,
        out: &mut Explanation,
    ) {
        let (machine, text) = (replacement.machine, self.describe_replacement(replacement));
        out.state = format!("{} {text}", out.state);
        if !out.is_problem && matches!(out.reason, "Running" | "Available") {
            out.reason = match replacement.step {
                PlannedStep::Wait(_) => "ReplacementPlanned",
                _ => "Replacing",
            };
        }
        if let PlannedStep::Wait(wait) = &replacement.step {
            gate::explain_wait(wait, plans.deployment, out);
        }
        if replacement.cause() == Some(PlannedCause::Request) {
            if machine.annotation(REPLACE).is_some() {
                let command = format!("kubectl annotate machine {} {REPLACE}-", machine.name());
                out.command("Withdraw the request", command);
            } else {
                out.advice(format!("To withdraw the request, remove {REPLACE} from its Node"));
            }
        }
    }
}

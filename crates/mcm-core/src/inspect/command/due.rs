//! Finds the machines of a pool that the controllers delete unless something holds them back.

use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use crate::domain::{retention, stand_in};
use crate::inspect::Snapshot;
use crate::machine_controller::context::{ReconcileContext, is_being_created};
use crate::machine_controller::creation;
use crate::machine_controller::health::deleted_node;
use crate::object::{Kind, Meta};
use crate::set_controller::gate::GateWait;
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};
use crate::set_controller::machine_set::failure_outcome::FinalState;
use crate::set_controller::planned::decide::{PlannedReplacement, PlannedStep};
use crate::set_controller::strategy::UpdateMethod;

impl Snapshot {
    /// The machines of the named deployment or set that are due for deletion, in order of name.
    pub(super) fn due_for_deletion(&self, kind: Kind, name: &str) -> Vec<&Machine> {
        let pool = self.store.object(kind, name);
        let mut due = Vec::new();
        if let Some(deployment) = pool.and_then(|it| it.get::<MachineDeployment>()) {
            let summary = self.summary(deployment);
            let most = if deployment.is_deleting() { 0 } else { deployment.spec.replicas };
            for set in &summary.sets {
                let is_rolled = !set.is_new && is_rollout_free(&summary);
                due.extend(is_rolled.then(|| set.rollable(&self.store)).into_iter().flatten());
                due.extend(self.due_in_set(set, most));
            }
            due.extend(summary.retained.iter().copied().filter(|it| self.is_due_by_itself(it)));
            due.extend(going_ahead(&summary.pacing.replacements.all));
        } else if let Some(set) = pool.and_then(|it| it.get::<MachineSet>()) {
            let summary = SetSummary::of_set(set, &self.set_settings, &self.store);
            due.extend(self.due_in_set(&summary, i32::MAX));
            due.extend(going_ahead(&self.plans_for(set).replacements));
        }
        due.sort_by_key(|machine| machine.name());
        due.dedup_by_key(|machine| machine.name().to_owned());
        due
    }

    /// `most` is the size that the set's deployment leaves it at most.
    fn due_in_set<'a>(&'a self, set: &SetSummary<'a>, most: i32) -> Vec<&'a Machine> {
        let mut due = set.scaled_away(most, self.view());
        due.extend(set.machines.iter().copied().filter(|it| self.is_due_by_itself(it)));
        due
    }

    fn is_due_by_itself(&self, machine: &Machine) -> bool {
        if machine.is_deleting() {
            return !retention::is_protected_from_cascade(machine);
        }
        let ctx = &ReconcileContext::new(self.view(), &self.machine_settings, machine);
        let original = stand_in::original_of(machine, &self.store);
        let is_withdrawn =
            original.is_some_and(|it| !stand_in::is_awaited(it) && *it.phase() != Phase::Failed);
        if is_withdrawn
            || (deleted_node::takes_machine(ctx) && !deleted_node::waits_for_person(ctx))
        {
            return true;
        }
        let fails = match machine.phase() {
            Phase::Failed => true,
            Phase::Unknown | Phase::InPlaceUpdateFailed => {
                !self.outage.applies_to(machine)
                    && ctx.health_deadline().is_some_and(|deadline| deadline.at <= self.now)
            }
            _ if is_being_created(machine) => {
                creation::effective_limit(ctx).is_some_and(|limit| limit.deadline <= self.now)
            }
            _ => false,
        };
        fails && {
            let outcome = self.failure_outcome(machine);
            outcome.final_state == FinalState::Deleted && !outcome.is_preserved
        }
    }
}

/// Whether a rollout takes the old machines without another step by a person.
fn is_rollout_free(summary: &DeploymentSummary<'_>) -> bool {
    use GateWait::{DoNotDisrupt, Halted, Paused};
    summary.validation_error.is_none()
        && matches!(summary.limits.method, UpdateMethod::Rolling | UpdateMethod::Recreate)
        && !summary.pacing.gate.is_paused
        && !matches!(summary.pacing.rollout_wait, Some(DoNotDisrupt(_) | Halted(_) | Paused))
}

/// The machines whose planned replacement has begun, or waits only for its turn.
fn going_ahead<'a>(replacements: &[PlannedReplacement<'a>]) -> Vec<&'a Machine> {
    let goes = |it: &&PlannedReplacement<'a>| match &it.step {
        PlannedStep::Wait(wait) => matches!(wait, GateWait::Budget | GateWait::Group(_)),
        step => *step != PlannedStep::Withdraw,
    };
    replacements.iter().filter(goes).map(|it| it.machine).collect()
}

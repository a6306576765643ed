//! Writes to the Machine's status: its phase, its last operation and its conditions.

use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::keys::label;
use mcm_api::{MachineStatus, OperationState, OperationType, Phase};

use super::ReconcileContext;
use crate::machine_controller::metrics;
use crate::machine_controller::operation::Operation;
use crate::object::time::stamp;
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Event, Flow, Step, Verb};

impl ReconcileContext<'_> {
    /// Whether the plan already writes the status, so that the phase may be about to change.
    pub(crate) fn is_writing_status(&self) -> bool {
        let mut requests = self.plan.steps.iter().map(Step::request);
        requests
            .any(|request| (request.verb(), request.kind()) == (Verb::PatchStatus, Kind::Machine))
    }

    /// A status write. It includes changed conditions, which often saves a second write.
    pub(crate) fn status_step(&self, edit: impl FnOnce(&mut MachineStatus)) -> Option<Step> {
        Step::edit_status(self.machine, |machine| {
            let status = machine.status.get_or_insert_default();
            if let Some(changed) = self.changed_conditions() {
                status.conditions = changed;
            }
            edit(status);
        })
    }

    fn changed_conditions(&self) -> Option<Vec<NodeCondition>> {
        self.drain_times().changed_conditions(&self.first_try, self.health_timeout_starts())
    }

    /// Writes the conditions if they have changed. A new machine gets them with its first phase.
    pub(crate) fn sync_conditions(&mut self) -> Flow {
        if self.changed_conditions().is_none() || *self.phase() == Phase::Unset {
            return CONTINUE;
        }
        self.plan.stop_for(self.status_step(|_| {}))
    }

    /// Writes `lastOperation`, unless the stored one says the same.
    pub(crate) fn set_operation(&mut self, operation: &Operation) {
        if !operation.matches_stored(self.operation(), self.now) {
            let step =
                self.status_step(|status| status.last_operation = operation.written_at(self.now));
            self.plan.push(step);
        }
    }

    pub(crate) fn set_phase(&mut self, phase: Phase, operation: &Operation) {
        self.plan.push(self.phase_step(phase, operation, |_| {}));
    }

    /// The status write that starts a phase, with an Event unless the change is routine.
    pub(crate) fn phase_step(
        &self,
        phase: Phase,
        operation: &Operation,
        also: impl FnOnce(&mut MachineStatus),
    ) -> Option<Step> {
        let reason = event_reason(self.phase(), &phase);
        let step = self.status_step(|status| {
            status.last_operation = operation.written_at(self.now);
            status.current_status.timeout_active = phase == Phase::Pending;
            status.current_status.last_update_time = Some(stamp(self.now));
            status.current_status.phase = phase.clone();
            also(status);
        })?;
        let Some(reason) = reason else { return Some(step) };
        let never_joined = phase == Phase::Failed && operation.kind == OperationType::Create;
        let group = self.machine.label(label::GROUP).unwrap_or_default();
        let step =
            step.then_all(never_joined.then(|| metrics::CREATION_TIMEOUTS.sample(&[group], 1)));
        let is_bad = operation.state == OperationState::Failed || phase == Phase::Unknown;
        let event = if is_bad { Event::warning } else { Event::normal };
        Some(step.then(event(self.machine, reason, operation.description.clone())))
    }
}

fn event_reason(from: &Phase, to: &Phase) -> Option<&'static str> {
    match (from, to) {
        _ if from == to => None,
        (Phase::CrashLoopBackOff, Phase::Pending | Phase::Available) => Some("Created"),
        (Phase::Pending, Phase::Running) => None,
        (_, Phase::Running) => Some("Healthy"),
        (_, Phase::Unknown) => Some("Unhealthy"),
        (_, Phase::Failed) => Some("Failed"),
        (_, Phase::CrashLoopBackOff) => Some("CreateFailed"),
        (_, Phase::InPlaceUpdating) => Some("InPlaceUpdating"),
        (_, Phase::InPlaceUpdateSuccessful) => Some("InPlaceUpdateSuccessful"),
        (_, Phase::InPlaceUpdateFailed) => Some("InPlaceUpdateFailed"),
        _ => None,
    }
}

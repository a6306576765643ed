//! Writes the progress and the result of a creation to the Machine's status.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use mcm_api::{MachineStatus, OperationState, OperationType, Phase, duration};
use mcm_provider::{Code, DriverError, Vm};

use crate::domain::{description, preservation, stand_in};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::limits::CreationLimit;
use crate::machine_controller::operation::Operation;
use crate::plan::Flow;

/// A failed driver call, and the phase that it leads to.
pub(super) struct FailedAttempt {
    phase: Phase,
    operation: Operation,
}

impl FailedAttempt {
    /// `None` for a call that our own deadline cut off: it must not replace the cloud's last error.
    pub(super) fn new(
        ctx: &ReconcileContext<'_>,
        error: DriverError,
        description: String,
        retry_at: Timestamp,
    ) -> Option<Self> {
        let limit = super::effective_limit(ctx);
        let overdue = limit.is_some_and(|limit| ctx.now >= limit.deadline);
        if overdue && error.code == Code::DeadlineExceeded && !ctx.operation().error_code.is_empty()
        {
            return None;
        }
        // A lack of capacity waits for the deadline: the autoscaler cannot withdraw a `Failed`
        // machine.
        let no_retry_left = error.code != Code::ResourceExhausted
            && limit.is_some_and(|l| ctx.now >= l.give_up_from && retry_at > l.deadline);
        let is_final = overdue || no_retry_left;
        // Gardener's autoscaler takes the state `Failed` with this code for a failed scale-up, and
        // would remove a replica.
        let is_hidden = error.code == Code::ResourceExhausted
            && !is_final
            && stand_in::is_stand_in(ctx.machine, ctx.view.store);
        Some(Self {
            phase: if is_final { Phase::Failed } else { Phase::CrashLoopBackOff },
            operation: Operation {
                state: if is_hidden { OperationState::Processing } else { OperationState::Failed },
                error_code: error.code.to_string(),
                quotes_error: true,
                ..failed_creation(description)
            },
        })
    }

    pub(super) fn is_final(&self) -> bool {
        self.phase == Phase::Failed
    }

    /// Keeps the machine from failing, because it turns out to be spared.
    pub(super) fn allow_retry(&mut self) {
        self.phase = Phase::CrashLoopBackOff;
    }

    /// Whether the driver knows of no VM, as opposed to having failed.
    pub(super) fn is_not_found(&self) -> bool {
        [Code::NotFound, Code::Unimplemented]
            .iter()
            .any(|code| code.as_str() == self.operation.error_code)
    }

    pub(super) fn description(self) -> String {
        self.operation.description
    }
}

/// Stops until the failure and the driver's `lastKnownState` are stored. The next call needs that.
pub(super) fn store_failure(
    ctx: &mut ReconcileContext<'_>,
    failure: &mut Option<FailedAttempt>,
    state: &str,
) -> Flow {
    let has_new_state = !state.is_empty() && state != ctx.status.last_known_state;
    let keep_state = |status: &mut MachineStatus| {
        if has_new_state {
            status.last_known_state = state.to_owned();
        }
    };
    failure.take_if(|s| {
        *ctx.phase() == s.phase && s.operation.matches_stored(ctx.operation(), ctx.now)
    });
    let step = match failure {
        Some(FailedAttempt { phase, operation }) => {
            ctx.phase_step(phase.clone(), operation, keep_state)
        }
        None if has_new_state => ctx.status_step(keep_state),
        None => None,
    };
    ctx.plan.stop_for(step)
}

/// Reports why the creation cannot start. The state is not `Failed`, because Gardener would then
/// abort its reconciliation over something that may pass in a moment.
pub(super) fn wait_for(ctx: &mut ReconcileContext<'_>, cause: &impl ToString) {
    let text = description::cannot_start(cause);
    ctx.warn("CreateBlocked", text.clone());
    // A stored cloud error stays until the next attempt ends, so that the autoscaler sees it.
    if ctx.operation().error_code.is_empty() {
        ctx.set_operation(&Operation::new(OperationType::Create, OperationState::Processing, text));
    }
}

pub(super) fn time_out(ctx: &mut ReconcileContext<'_>, limit: CreationLimit) {
    // The cache may lack a Node that has joined.
    if ctx.refresh_any_node().is_break() {
        return;
    }
    let last = ctx.operation();
    let text = if last.error_code.is_empty() {
        let timeout = duration::format(limit.timeout);
        format!("The VM was not created in {timeout}. {}", last.description).trim_end().to_owned()
    } else {
        last.description.clone()
    };
    let operation = Operation { error_code: last.error_code.clone(), ..failed_creation(text) };
    ctx.set_phase(Phase::Failed, &operation);
}

pub(super) fn fail_for_stale_node(ctx: &mut ReconcileContext<'_>) {
    let text = "The VM is given up, because the Node of another VM has its node name";
    ctx.set_phase(Phase::Failed, &failed_creation(text));
}

pub(super) fn finish(ctx: &mut ReconcileContext<'_>, vm: Option<&Vm>) {
    let has_target = ctx.settings.has_target;
    // `Pending` would end its preservation. From `Failed` it recovers if its Node is healthy.
    if has_target
        && ctx.has_joined_before()
        && preservation::is_restored_failure(ctx.machine, ctx.node)
    {
        let text = "The machine had failed before it was restored";
        let operation = Operation::new(OperationType::HealthCheck, OperationState::Failed, text);
        return ctx.set_phase(Phase::Failed, &operation);
    }
    let (phase, state, text) = if has_target {
        (Phase::Pending, OperationState::Processing, "Creating machine on cloud provider")
    } else {
        (Phase::Available, OperationState::Successful, "Created machine on cloud provider")
    };
    let operation = Operation::new(OperationType::Create, state, text);
    let step = ctx.phase_step(phase, &operation, |status| {
        if let Some(vm) = vm.filter(|_| !has_target) {
            add_addresses(&mut status.addresses, vm);
        }
    });
    ctx.plan.push(step);
}

fn add_addresses(addresses: &mut Vec<NodeAddress>, vm: &Vm) {
    addresses.extend(vm.addresses.iter().cloned());
    if !vm.node_name.is_empty() {
        addresses.push(NodeAddress { type_: "Hostname".to_owned(), address: vm.node_name.clone() });
    }
    addresses.sort_by_cached_key(|entry| format!("{}{}", entry.type_, entry.address));
    addresses.dedup();
}

fn failed_creation(text: impl Into<String>) -> Operation {
    Operation::new(OperationType::Create, OperationState::Failed, text)
}

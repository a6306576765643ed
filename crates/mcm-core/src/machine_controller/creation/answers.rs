//! Turns the driver's answers during a creation into the next step, or into a failed attempt.

use mcm_provider::{Code, DriverError, Vm};

use super::earlier_vm::AttemptListing;
use super::status::FailedAttempt;
use super::{Creation, CreationStep};
use crate::domain::description;
use crate::machine_controller::context::{ReconcileContext, is_being_created};
use crate::machine_controller::retry::DriverAnswer;
use crate::machine_controller::{metrics, retry};
use crate::object::Meta;
use crate::object::time::Backoff;
use crate::plan::{Call, CallReply, is_throttling};

impl Creation {
    pub(crate) fn handle_answer(&mut self, ctx: &mut ReconcileContext<'_>, answer: DriverAnswer) {
        match &answer.call {
            Call::ListMachines(_) if self.search.is_calling() => {
                return self.handle_listing(ctx, answer.result);
            }
            Call::GetMachineStatus(_) if self.search.is_calling() => {
                return self.handle_confirmation(answer.result);
            }
            // The answer is about another VM than the Machine now names.
            Call::GetMachineStatus(request)
                if !["", &ctx.machine.spec.provider_id]
                    .contains(&request.machine.spec.provider_id.as_str()) =>
            {
                return;
            }
            _ => {}
        }
        let mut listing = AttemptListing::Unimplemented;
        let result = answer.result.map(|reply| match reply {
            CallReply::Vm(vm) => vm,
            CallReply::Listed(vms) => {
                listing = AttemptListing::Listed(vms);
                Vm::default()
            }
            _ => Vm::default(),
        });
        let state = result.as_ref().map_or_else(|e| &e.last_known_state, |vm| &vm.last_known_state);
        if !state.is_empty() {
            self.last_known_state = state.clone();
        }
        match answer.call {
            Call::GetMachineStatus(_) => self.handle_status(ctx, result),
            Call::CreateMachine(_) => match result.and_then(|vm| complete(ctx, vm)) {
                Ok(vm) => {
                    ctx.report_time_since(&metrics::CREATE_DURATION, ctx.machine.created());
                    self.just_created = true;
                    self.found(vm, true);
                }
                Err(error) => {
                    if !error.provider_id.is_empty() {
                        self.failed_id = error.provider_id.clone();
                    }
                    self.cloud_failed(ctx, error);
                }
            },
            Call::InitializeMachine(_) => self.handle_initialization(ctx, result),
            Call::DeleteMachine(permit) if permit.has_expired() => {}
            Call::DeleteMachine(_) => self.next = CreationStep::GiveUp,
            Call::ListMachines(_) if self.next == CreationStep::CheckCloud => match result {
                Err(error) if error.code != Code::Unimplemented => self.cloud_failed(ctx, error),
                _ => (self.next, self.listing) = (CreationStep::GetStatus, listing),
            },
            Call::ListMachines(_) | Call::GetVolumeIds(_) => {}
        }
    }

    fn handle_status(&mut self, ctx: &mut ReconcileContext<'_>, result: Result<Vm, DriverError>) {
        let unfinished =
            self.needs_initialization || description::says_initialization_failed(ctx.operation());
        let stored = complete(ctx, Vm::default()).ok().or_else(|| self.vm.clone());
        let overdue = ctx.limits.creation.is_some_and(|limit| ctx.now >= limit.deadline);
        let joined_before = ctx.has_joined_before();
        let finds_no_vm = |code| matches!(code, Code::NotFound | Code::Unimplemented);
        let listing = std::mem::take(&mut self.listing);
        let outcome = match (result, stored) {
            (Ok(vm), _) => complete(ctx, vm).map(|vm| (vm, false)),
            (Err(error), _) if error.code == Code::Uninitialized => {
                complete(ctx, Vm::new(error.provider_id, error.node_name)).map(|vm| (vm, true))
            }
            // A joined machine has no creation deadline, so leave its lost VM to the health checks.
            (Err(error), Some(vm)) if error.code == Code::NotFound && joined_before => {
                Ok((vm, false))
            }
            (Err(error), Some(vm)) if finds_no_vm(error.code) => Ok((vm, unfinished)),
            (Err(error), None) if finds_no_vm(error.code) && is_being_created(ctx.machine) => {
                (self.next, self.listing) = (CreationStep::Create, listing);
                self.lacks_status = error.code == Code::Unimplemented;
                return;
            }
            // A cloud error is no reason to give up on a VM that already has a Node.
            (Err(_), Some(vm)) if joined_before => Ok((vm, false)),
            (Err(_), Some(vm)) if overdue && !unfinished && ctx.node.is_some() => Ok((vm, false)),
            (Err(error), _) => Err(error),
        };
        match outcome {
            Ok((vm, needs_initialization)) => self.found(vm, needs_initialization),
            Err(error) => self.cloud_failed(ctx, error),
        }
    }

    fn handle_initialization(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        result: Result<Vm, DriverError>,
    ) {
        let addresses = match result {
            Ok(vm) => vm.addresses,
            Err(error) if error.code == Code::Unimplemented => Vec::new(),
            Err(error) => {
                let text = description::initialization_failed(&error);
                return self.failed(ctx, error, text, retry::TRANSIENT);
            }
        };
        ctx.report_time_since(&metrics::INITIALIZE_DURATION, self.last_call.unwrap_or(ctx.now));
        if let Some(vm) = &mut self.vm {
            vm.addresses.extend(addresses);
        }
        self.needs_initialization = false;
        self.next = CreationStep::Finish;
    }

    fn found(&mut self, mut vm: Vm, needs_initialization: bool) {
        if let Some(earlier) = self.vm.take() {
            vm.addresses.retain(|address| !earlier.addresses.contains(address));
            vm.addresses.extend(earlier.addresses);
        }
        self.vm = Some(vm);
        self.needs_initialization = needs_initialization;
        self.next =
            if needs_initialization { CreationStep::Initialize } else { CreationStep::Finish };
    }

    pub(super) fn cloud_failed(&mut self, ctx: &mut ReconcileContext<'_>, error: DriverError) {
        let backoff = retry::after_failed_creation(error.code, ctx.settings);
        let text = format!("Cloud provider message - {}", description::quote(&error));
        self.failed(ctx, error, text, backoff);
    }

    fn failed(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        error: DriverError,
        text: String,
        backoff: Backoff,
    ) {
        self.next = CreationStep::GetStatus;
        if is_throttling(&error) {
            self.retry.postpone_throttled(ctx);
            return self.turn.throttled = Some(error.message);
        }
        ctx.report_create_error(error.code.as_str());
        let retry_at = self.retry.postpone(ctx, backoff);
        self.failure = FailedAttempt::new(ctx, error, text, retry_at);
    }
}

/// Fills the gaps in a reply from the Machine. A VM without a provider ID is an error.
fn complete(ctx: &ReconcileContext<'_>, mut vm: Vm) -> Result<Vm, DriverError> {
    if vm.provider_id.is_empty() {
        vm.provider_id = ctx.machine.spec.provider_id.clone();
    }
    if vm.node_name.is_empty() {
        vm.node_name = ctx.machine.node_name().unwrap_or_default().to_owned();
    }
    // A missing node name is no error, since the Node can be found by the provider ID.
    if vm.provider_id.is_empty() {
        return Err(DriverError::new(Code::Internal, "the driver's reply has no provider ID"));
    }
    Ok(vm)
}

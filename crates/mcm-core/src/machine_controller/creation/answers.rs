//! What each answer of the driver means for a creation.

use mcm_provider::{Code, DriverError, Vm};

use super::outcome::Setback;
use super::{Creation, Next};
use crate::domain::description;
use crate::machine_controller::context::Pass;
use crate::machine_controller::retry::Answer;
use crate::machine_controller::{metrics, retry};
use crate::object::Meta;
use crate::object::time::Backoff;
use crate::plan::{Call, CallReply};

impl Creation {
    pub(crate) fn absorb(&mut self, pass: &mut Pass<'_>, answer: Answer) {
        if let Call::ListMachines(_) = answer.call {
            return self.absorb_listing(pass, answer.result);
        }
        let result = answer.result.map(|reply| match reply {
            CallReply::Vm(vm) => vm,
            _ => Vm::default(),
        });
        let state = result.as_ref().map_or_else(|e| &e.last_known_state, |vm| &vm.last_known_state);
        if !state.is_empty() {
            self.last_known_state = state.clone();
        }
        match answer.call {
            Call::GetMachineStatus(_) => self.absorb_status(pass, result),
            Call::CreateMachine(_) => match result.and_then(|vm| complete(pass, vm)) {
                Ok(vm) => {
                    let took = pass.now.duration_since(pass.machine.created());
                    metrics::report_duration(pass, &metrics::CREATE_DURATION, took);
                    self.just_made = true;
                    self.found(vm, true);
                }
                Err(error) => {
                    if !error.provider_id.is_empty() {
                        self.failed_id = error.provider_id.clone();
                    }
                    self.cloud_failed(pass, error);
                }
            },
            Call::InitializeMachine(_) => self.absorb_initialization(pass, result),
            Call::DeleteMachine(permit) if permit.has_expired() => {}
            Call::DeleteMachine(_) => self.next = Next::GiveUp,
            Call::ListMachines(_) | Call::GetVolumeIds(_) => {}
        }
    }

    fn absorb_status(&mut self, pass: &mut Pass<'_>, result: Result<Vm, DriverError>) {
        let unfinished =
            self.needs_initialization || description::says_initialization_failed(pass.operation());
        let stored = complete(pass, Vm::default()).ok().or_else(|| self.vm.clone());
        let overdue = pass.limits.creation.is_some_and(|limit| pass.now >= limit.deadline);
        let outcome = match (result, stored) {
            (Ok(vm), _) => complete(pass, vm).map(|vm| (vm, false)),
            (Err(error), _) if error.code == Code::Uninitialized => {
                complete(pass, Vm::new(error.provider_id, error.node_name)).map(|vm| (vm, true))
            }
            (Err(error), stored) if matches!(error.code, Code::NotFound | Code::Unimplemented) => {
                match stored {
                    // No deadline would end the attempts on a lost VM. The health checks will.
                    Some(vm) if error.code == Code::NotFound && pass.has_served() => {
                        Ok((vm, false))
                    }
                    Some(vm) => Ok((vm, unfinished)),
                    None if super::is_unfinished(pass.machine) => return self.next = Next::Create,
                    None => Err(error),
                }
            }
            // The cloud's trouble is no reason to give up on a VM that is a Node already.
            (Err(_), Some(vm)) if pass.has_served() => Ok((vm, false)),
            (Err(_), Some(vm)) if overdue && !unfinished && pass.node.is_some() => Ok((vm, false)),
            (Err(error), _) => Err(error),
        };
        match outcome {
            Ok((vm, needs_initialization)) => self.found(vm, needs_initialization),
            Err(error) => self.cloud_failed(pass, error),
        }
    }

    fn absorb_initialization(&mut self, pass: &mut Pass<'_>, result: Result<Vm, DriverError>) {
        let addresses = match result {
            Ok(vm) => vm.addresses,
            Err(error) if error.code == Code::Unimplemented => Vec::new(),
            Err(error) => {
                let text = description::initialization_failed(&error);
                return self.failed(pass, error, text, retry::TRANSIENT);
            }
        };
        let took = pass.now.duration_since(self.last_call.unwrap_or(pass.now));
        metrics::report_duration(pass, &metrics::INITIALIZE_DURATION, took);
        if let Some(vm) = &mut self.vm {
            vm.addresses.extend(addresses);
        }
        self.needs_initialization = false;
        self.next = Next::Finish;
    }

    fn found(&mut self, mut vm: Vm, needs_initialization: bool) {
        if let Some(earlier) = self.vm.take() {
            vm.addresses.retain(|address| !earlier.addresses.contains(address));
            vm.addresses.extend(earlier.addresses);
        }
        self.vm = Some(vm);
        self.needs_initialization = needs_initialization;
        self.next = if needs_initialization { Next::Initialize } else { Next::Finish };
    }

    pub(super) fn cloud_failed(&mut self, pass: &mut Pass<'_>, error: DriverError) {
        let backoff = retry::after_failed_creation(error.code, pass.settings);
        let text = format!("Cloud provider message - {}", description::quote(&error));
        self.failed(pass, error, text, backoff);
    }

    fn failed(&mut self, pass: &mut Pass<'_>, error: DriverError, text: String, backoff: Backoff) {
        metrics::report_create_error(pass, error.code.as_str());
        self.next = Next::Ask;
        let retry_at = self.retry.postpone(pass, backoff);
        self.setback = Setback::new(pass, error, text, retry_at);
    }
}

/// Fills the gaps of a reply from the Machine. A VM that cannot be identified is an error.
fn complete(pass: &Pass<'_>, mut vm: Vm) -> Result<Vm, DriverError> {
    if vm.provider_id.is_empty() {
        vm.provider_id = pass.machine.spec.provider_id.clone();
    }
    if vm.node_name.is_empty() {
        vm.node_name = pass.machine.node_name().unwrap_or_default().to_owned();
    }
    // Without a node name, the Node is found by the ID.
    if vm.provider_id.is_empty() {
        return Err(DriverError::new(Code::Internal, "the driver's reply has no provider ID"));
    }
    Ok(vm)
}

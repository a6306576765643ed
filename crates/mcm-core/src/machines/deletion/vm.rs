//! The steps of a deletion that call the driver.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, OperationState};
use mcm_provider::{Code, DriverError, MachineRequest, Vm};

use super::{Deletion, Outcome, hook, next};
use crate::call::{Call, CallReply};
use crate::label_syntax::is_label;
use crate::machines::class::Class;
use crate::machines::description::{DeletionStep, quote};
use crate::machines::drain::Stall;
use crate::machines::metrics;
use crate::machines::node::identity;
use crate::machines::pass::Pass;
use crate::machines::retry::{self, Answer};
use crate::meta::Meta;
use crate::object::Kind;
use crate::request::Verb;
use crate::time::{Backoff, seconds};

const DELETE_RETRY: Backoff = Backoff { first: retry::SHORT, limit: retry::LONG };

impl Deletion {
    pub(super) fn find_node(&mut self, pass: &mut Pass<'_>, class: &Class<'_>) -> Outcome {
        // A creation in flight may yet bring a VM, which must be deleted too.
        if pass.view.is_calling() {
            return self.await_call(pass);
        }
        if !pass.settings.has_target {
            let note = "Running without target cluster, skipping node drain and volume attachment \
                        deletion.";
            return next(DeletionStep::DeleteVm, note);
        }
        if pass.machine.node_name().is_some() {
            return next(DeletionStep::Drain, "");
        }
        let cluster = pass.view.cluster;
        let vm_id = self.vm.as_ref().map_or("", |vm| &vm.provider_id);
        let known = identity::find_unnamed(cluster, pass.machine)
            .filter(|node| identity::same_vm(identity::provider_id(node), vm_id) != Some(false));
        let name = match (known, &self.vm, self.asked_for_vm) {
            (Some(node), ..) => node.name(),
            (None, Some(vm), _) => {
                let node = cluster.get::<Node>(&vm.node_name);
                let stale = node.is_some_and(|node| {
                    identity::is_stale(node, pass.machine, vm, self.asked_for_vm.is_none())
                });
                if stale { "" } else { &vm.node_name }
            }
            (None, None, Some(note)) => return next(DeletionStep::Drain, note),
            (None, None, None) => return self.call(pass, class, Call::GetMachineStatus),
        };
        // A name that is no label value never was this machine's Node.
        if name.is_empty() || !is_label(label::NODE, name) {
            return next(DeletionStep::Drain, "");
        }
        // A name can stand for several VMs, so a restart must know whose Node was drained.
        pass.edit(|machine| {
            machine.set_label(label::NODE, name);
            self.name_found_vm(machine);
        });
        pass.view.failure(Verb::Patch, Kind::Machine).map_or(Outcome::Working, |error| {
            let note = |cause: &str| format!("The name of the Node cannot be stored: {cause}.");
            Outcome::Stalled(Stall::quoting(error, note))
        })
    }

    fn name_found_vm(&self, machine: &mut Machine) {
        if let Some(vm) = self.vm.as_ref().filter(|_| machine.spec.provider_id.is_empty()) {
            machine.spec.provider_id = vm.provider_id.clone();
        }
    }

    pub(super) fn delete_vm(
        &mut self,
        pass: &mut Pass<'_>,
        class: &Class<'_>,
        note: &str,
    ) -> Outcome {
        if pass.view.is_calling() {
            return self.await_call(pass);
        }
        if let Some(hook) = hook(pass, annotation::PRE_TERMINATE_HOOK_PREFIX) {
            return hook;
        }
        // This conditional write also proves that no hook was added behind the cache's back.
        if self.failure.is_none() && self.store_progress(pass, DeletionStep::DeleteVm, note) {
            return Outcome::Working;
        }
        let now = pass.now;
        self.call(pass, class, |request| {
            Call::DeleteMachine(crate::machines::DeletionPermit::new(request, now))
        })
    }

    fn await_call(&self, pass: &mut Pass<'_>) -> Outcome {
        let since = pass.operation().last_update_time.as_ref().map_or(pass.now, |time| time.0);
        if self.failure.is_none() && pass.has_lasted(since, seconds(30)) {
            let cause = "The deletion waits for the driver to answer a call".to_owned();
            return Outcome::Stalled(Stall::waiting(cause));
        }
        Outcome::Working
    }

    fn call(
        &mut self,
        pass: &mut Pass<'_>,
        class: &Class<'_>,
        call: impl FnOnce(MachineRequest) -> Call,
    ) -> Outcome {
        // The failure is stored before the next call, which needs the state that came with it.
        let unstored = pass.operation().state != OperationState::Failed || self.has_new_state(pass);
        let allowed = self.retry.allows_call(pass, class);
        if let Some(failure) = self.failure.as_ref().filter(|_| unstored || !allowed) {
            return Outcome::Stalled(failure.clone());
        }
        let mut machine = pass.machine.clone();
        self.name_found_vm(&mut machine);
        pass.plan.call =
            Some(call(pass.request(machine, class, class.secret(), SignedDuration::MAX)));
        Outcome::Working
    }

    pub(in crate::machines) fn absorb(&mut self, pass: &mut Pass<'_>, answer: Answer) {
        match (answer.call, answer.result) {
            (Call::GetMachineStatus(_), Ok(CallReply::Vm(vm))) => self.found(Some(vm), ""),
            (Call::GetMachineStatus(_), Err(error)) => self.absorb_status_error(pass, error),
            (Call::DeleteMachine(_), Ok(reply)) => {
                if let CallReply::Deleted(deleted) = reply {
                    self.keep_state(deleted.last_known_state);
                }
                let took = pass.now.duration_since(pass.machine.deleted().unwrap_or(pass.now));
                metrics::report_duration(pass, &metrics::DELETE_DURATION, took);
                self.vm_is_gone(pass, "VM deletion was successful.");
            }
            (Call::DeleteMachine(_), Err(error)) => {
                self.keep_state(error.last_known_state.clone());
                let failed = format!("VM deletion failed due to - {}.", quote(&error));
                let note = match error.code {
                    Code::NotFound => {
                        return self.vm_is_gone(pass, "VM not found. Continuing deletion flow.");
                    }
                    code if code.is_transient() => {
                        format!("{failed} However, will re-try in the next resync.")
                    }
                    _ => format!("{failed} Aborting operation."),
                };
                self.failed(pass, note, DELETE_RETRY);
            }
            _ => {}
        }
    }

    fn absorb_status_error(&mut self, pass: &mut Pass<'_>, error: DriverError) {
        let failed =
            "Error occurred with decoding machine error status while getting VM status, aborting";
        match error.code {
            Code::Unimplemented => self.found(None, ""),
            Code::NotFound => {
                self.found(None, "VM was not found at provider. Moving forward to node drain.");
            }
            Code::Uninitialized => self.found(
                Some(Vm::new(error.provider_id, error.node_name)),
                "VM instance was not initialized. Moving forward to node drain.",
            ),
            code if code.is_transient() => {
                let note = format!("{failed} with retry. {}", quote(&error));
                self.failed(pass, note, retry::TRANSIENT);
            }
            _ => {
                let note = format!("{failed} without retry. machine code: {}", quote(&error));
                self.failed(pass, note, retry::fixed(retry::MEDIUM));
            }
        }
    }

    fn found(&mut self, vm: Option<Vm>, note: &'static str) {
        self.vm = vm;
        self.asked_for_vm = Some(note);
    }

    fn vm_is_gone(&mut self, pass: &Pass<'_>, note: &str) {
        self.vm_deleted = Some(pass.now);
        self.reached = Some((DeletionStep::DeleteNode, note.to_owned()));
    }

    fn failed(&mut self, pass: &mut Pass<'_>, note: String, backoff: Backoff) {
        self.retry.postpone(pass, backoff);
        let (cause, state) = (note.clone(), OperationState::Failed);
        self.failure = Some(Stall { note, cause, state, quotes_error: true });
    }

    pub(super) fn has_new_state(&self, pass: &Pass<'_>) -> bool {
        !self.last_known_state.is_empty() && self.last_known_state != pass.status.last_known_state
    }

    fn keep_state(&mut self, state: String) {
        if !state.is_empty() {
            self.last_known_state = state;
        }
    }
}

//! Makes the VM, or finds the one that exists, and brings the machine to `Pending`.
//!
//! Every attempt starts by asking for the VM, so being killed at any point doubles nothing.

mod answers;
mod outcome;
mod user_data;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, Phase};
use mcm_provider::Vm;

use self::outcome::Setback;
use super::class::{Class, ClassProblem};
use super::limits::CreationLimit;
use super::node::identity;
use super::pass::Pass;
use super::retry::Retry;
use super::token::{self, Token};
use crate::call::Call;
use crate::meta::Meta;
use crate::object::{Kind, ObjectRef};
use crate::request::Verb;
use crate::time::seconds;

/// A machine that is found past its deadline gets this long to show that its VM is fine.
const LAST_LOOK: SignedDuration = seconds(30);

/// What this process knows of a creation beyond what the Machine stores.
#[derive(Default)]
pub(super) struct Creation {
    next: Next,
    /// What the driver has said of the VM. It outlives a failed write and a failed attempt.
    vm: Option<Vm>,
    /// Whether CreateMachine returned that VM, rather than GetMachineStatus.
    just_made: bool,
    /// The provider ID that came with a failed creation. The cloud may not list that VM yet.
    failed_id: String,
    needs_initialization: bool,
    last_call: Option<Timestamp>,
    /// The last failure, until the Machine shows it.
    setback: Option<Setback>,
    retry: Retry,
    /// The latest state that the driver has given, with a VM or with an error.
    last_known_state: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Next {
    #[default]
    Ask,
    Create,
    Initialize,
    Finish,
    /// The VM was deleted because its Node name is taken.
    GiveUp,
}

pub(super) fn is_unfinished(machine: &Machine) -> bool {
    matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff)
}

/// A VM that has served as a Node holds data: no creation timeout may fail it.
fn binding_limit(pass: &Pass<'_>) -> Option<CreationLimit> {
    pass.limits.creation.filter(|_| !identity::has_served(pass))
}

impl Creation {
    /// The VM, for a deletion that overtakes the write of its ID.
    pub(super) fn vm(&self) -> Option<&Vm> {
        self.vm.as_ref().filter(|_| self.next != Next::GiveUp)
    }

    pub(super) fn last_known_state(&self) -> &str {
        &self.last_known_state
    }

    pub(super) fn failed_id(&self) -> &str {
        &self.failed_id
    }

    pub(super) fn has_called(&self) -> bool {
        self.last_call.is_some()
    }

    pub(super) fn advance(&mut self, pass: &mut Pass<'_>, token: &Token) {
        if self.next == Next::GiveUp {
            return outcome::fail_for_stale_node(pass);
        }
        if self.store_vm(pass)
            || outcome::store_news(pass, &mut self.setback, &self.last_known_state)
        {
            return;
        }
        let limit = binding_limit(pass);
        let overdue = limit.filter(|limit| pass.is_due(limit.deadline));
        if self.next == Next::Finish {
            return outcome::finish(pass, self.vm.as_ref());
        }
        let class = Class::resolve_for_creation(pass.view.cluster, &pass.machine.spec.class.name);
        match (class, overdue) {
            (Err(ClassProblem::Unprotected(_)), None)
                if !pass.has_lasted(pass.machine.created(), seconds(10)) => {}
            (Err(problem), None) => outcome::wait_for(pass, &problem),
            (Err(problem @ ClassProblem::Unprotected(_)), Some(_)) if !self.has_called() => {
                outcome::wait_for(pass, &problem);
            }
            (Ok(class), Some(_)) if !self.has_called() => {
                let request = pass.request(pass.machine.clone(), &class, class.secret(), LAST_LOOK);
                self.call(pass, Call::GetMachineStatus(request));
            }
            // A call in flight ends by itself at the deadline, and may bring a VM to store.
            (_, Some(limit))
                if pass.view.is_calling()
                    && !pass.has_lasted(self.last_look_end(limit.deadline), seconds(1)) => {}
            (_, Some(limit)) => outcome::time_out(pass, limit),
            (Ok(_), None) if pass.view.is_calling() => {}
            (Ok(class), None) => {
                let left = limit.map(|limit| limit.deadline.duration_since(pass.now));
                self.call_next(pass, &class, token, left.unwrap_or(SignedDuration::MAX));
            }
        }
    }

    /// A machine that has lost its provider ID to an edit has a VM, so it is never given another.
    pub(super) fn ask_for_lost_id(&mut self, pass: &mut Pass<'_>) {
        if let Some(setback) = self.setback.take() {
            pass.warn("ProviderIDMissing", setback.description());
        }
        let Ok(class) = Class::resolve(pass.view.cluster, &pass.machine.spec.class.name) else {
            return;
        };
        if !pass.view.is_calling() && self.retry.allows_call(pass, &class) {
            let request = pass.request(pass.machine.clone(), &class, class.secret(), LAST_LOOK);
            self.call(pass, Call::GetMachineStatus(request));
        }
    }

    /// When the call in flight should have ended.
    fn last_look_end(&self, deadline: Timestamp) -> Timestamp {
        let late = self.last_call.filter(|called| *called >= deadline);
        late.map_or(deadline, |called| crate::time::after(called, LAST_LOOK))
    }

    fn call_next(
        &mut self,
        pass: &mut Pass<'_>,
        class: &Class<'_>,
        token: &Token,
        left: SignedDuration,
    ) {
        if !self.retry.allows_call(pass, class) {
            return;
        }
        let mut value = None;
        if pass.settings.has_target && (self.next == Next::Create || !identity::has_served(pass)) {
            value = token.ensure(pass);
            if value.is_none() {
                if let Some(error) = token::failure(pass) {
                    outcome::wait_for(pass, &format!("no bootstrap token: {error}"));
                }
                return;
            }
        }
        let mut secret = class.secret();
        user_data::fill_in(&mut secret, pass.machine.name(), value);
        let request = pass.request(pass.machine.clone(), class, secret, left);
        let call = match self.next {
            Next::Ask => Call::GetMachineStatus(request),
            Next::Create => Call::CreateMachine(request),
            Next::Initialize => Call::InitializeMachine(request),
            Next::Finish | Next::GiveUp => return,
        };
        self.call(pass, call);
    }

    fn call(&mut self, pass: &mut Pass<'_>, call: Call) {
        self.last_call = Some(pass.now);
        pass.plan.call = Some(call);
    }

    /// Stores the VM's identity, before anything else is done with it. True while that is open.
    pub(super) fn store_vm(&mut self, pass: &mut Pass<'_>) -> bool {
        let Some(vm) = self.vm().cloned() else { return false };
        if pass.machine.spec.provider_id.is_empty() && self.takes_a_stale_node(pass, &vm) {
            self.discard(pass, &vm);
            return true;
        }
        let has_target = pass.settings.has_target;
        let writing = pass.edit(|machine| {
            if machine.spec.provider_id.is_empty() {
                machine.spec.provider_id = vm.provider_id;
            }
            if has_target && machine.node_name().is_none() && !vm.node_name.is_empty() {
                machine.set_label(label::NODE, vm.node_name);
            }
            if machine.annotation(annotation::PRIORITY).is_none_or(str::is_empty) {
                machine.set_annotation(annotation::PRIORITY, "3");
            }
        });
        let Some(error) = pass.view.failure(Verb::Patch, Kind::Machine).filter(|_| writing) else {
            return writing;
        };
        pass.warn("CannotStoreVM", format!("The VM's provider ID cannot be stored: {error}"));
        // A write that is refused for good, say for a node name that is no label value, must not
        // outlast the deadline.
        match binding_limit(pass).filter(|_| is_unfinished(pass.machine)) {
            Some(limit) if pass.is_due(limit.deadline) => {
                outcome::time_out(pass, limit);
            }
            _ => {}
        }
        true
    }

    fn takes_a_stale_node(&self, pass: &Pass<'_>, vm: &Vm) -> bool {
        let node = pass.view.cluster.get(&vm.node_name);
        (is_unfinished(pass.machine) || self.just_made)
            && node.is_some_and(|node| identity::is_stale(node, pass.machine, vm, self.just_made))
    }

    /// A VM whose Node name is taken can never join, and must not be judged by that Node.
    fn discard(&mut self, pass: &mut Pass<'_>, vm: &Vm) {
        if pass.view.is_calling()
            || !pass.view.confirm(ObjectRef::node(&vm.node_name), &mut pass.plan)
        {
            return;
        }
        match Class::resolve(pass.view.cluster, &pass.machine.spec.class.name) {
            Ok(class) => {
                let mut machine = pass.machine.clone();
                machine.spec.provider_id = vm.provider_id.clone();
                let request = pass.request(machine, &class, class.secret(), SignedDuration::MAX);
                self.call(
                    pass,
                    Call::DeleteMachine(crate::machines::DeletionPermit::new(request, pass.now)),
                );
            }
            Err(problem) => outcome::wait_for(pass, &problem),
        }
    }
}

//! Driver calls. One that fails, hangs or outlives its process may still take effect.

use mcm_api::Machine;
use mcm_core::{Call, CallReply, Key, Kind, Notice, PlannedCall, Side, VmStage};
use mcm_provider::{Code, DriverError, VmDeleted};

use super::process::Pid;
use super::{Checked, Simulation, Task};
use crate::clock::{Millis, SECOND};
use crate::cloud::{CloudResult, CloudVm, name_of, plain_id};
use crate::coverage::Feature;
use crate::history::{IdSpelling, Lookup, NodeNames, ProgramId, SecondCreation};
use crate::oracle::{Decision, Invariant, OracleContext};

#[derive(Clone)]
pub(super) struct CallInFlight {
    pid: Pid,
    key: Key,
    planned: PlannedCall,
    decision: Decision,
    /// Whether the caller gets the cloud's own result, and not an injected error.
    answered: bool,
    /// Whether the driver had just reported that the Machine has no VM.
    after_not_found: bool,
    /// When the caller stops waiting.
    deadline: Millis,
}

impl Simulation<'_> {
    pub(super) fn start_call(
        &mut self,
        pid: Pid,
        key: Key,
        planned: PlannedCall,
        decision: Decision,
    ) {
        let call = &planned.call;
        self.count(Feature::DriverCall);
        let changes = !call.is_read();
        if changes {
            self.last_write = self.clock.elapsed;
        }
        let timeout = Millis::try_from(call.timeout().as_millis()).unwrap_or(Millis::MAX);
        let takes = self.random.within(10..=if changes { 3 * SECOND } else { 300 });
        let fault = self.faults.driver_fault(self.clock.elapsed);
        let fault =
            fault.filter(|f| (changes || !f.only_changes) && self.random.percent(f.percent));
        // One `NotFound` excuses one creation, since even a failed creation may have made a VM.
        let after_not_found = match call {
            Call::CreateMachine(request) => self.cloud.not_found.remove(name_of(&request.machine)),
            _ => false,
        };
        let hides_errors = self.setup.cloud.status_hides_errors
            && matches!(call, Call::GetMachineStatus(it) if it.machine.spec.provider_id.is_empty());
        let mut flight = Box::new(CallInFlight {
            pid,
            key,
            planned,
            decision,
            answered: false,
            after_not_found,
            deadline: self.clock.elapsed.saturating_add(timeout),
        });
        if let Call::DeleteMachine(permit) = &flight.planned.call
            && let Err(refusal) = permit.redeem(self.clock.timestamp())
        {
            self.after(0, Task::Answer(flight, Box::new(Err(refusal))));
            return;
        }
        if !hides_errors && let Some(error) = self.throttle(&flight.planned.call) {
            self.after(takes.min(timeout), Task::Answer(flight, Box::new(Err(error))));
            return;
        }
        let (code, answer_in, effect_in) = match fault.map(|fault| fault.code) {
            None if takes < timeout => {
                flight.answered = true;
                self.after(takes, Task::Execute(flight));
                return;
            }
            None => (Code::DeadlineExceeded, timeout, Some(takes)),
            Some(None) => {
                self.count(Feature::DriverHang);
                let late = self.random.within(0..=timeout + 10 * SECOND);
                (Code::DeadlineExceeded, timeout, self.random.percent(50).then_some(late))
            }
            Some(Some(_)) if hides_errors => {
                self.count(Feature::HiddenError);
                (Code::NotFound, takes.min(timeout), None)
            }
            Some(Some(code)) => {
                self.coverage.count_error(code);
                let in_doubt =
                    code.is_transient() || matches!(code, Code::Canceled | Code::Internal);
                (code, takes.min(timeout), (in_doubt && self.random.percent(60)).then_some(takes))
            }
        };
        if let Some(delay) = effect_in.filter(|_| changes) {
            self.count(Feature::DriverReplyLost);
            self.after(delay, Task::Execute(flight.clone()));
        }
        let error = DriverError::new(code, format!("request {} failed", self.tasks));
        self.after(answer_in, Task::Answer(flight, Box::new(Err(error))));
    }

    pub(super) fn execute(&mut self, flight: Box<CallInFlight>) -> Checked {
        let now = self.clock.elapsed;
        self.check_call_limit(flight.pid)?;
        self.count_if(now < self.cloud.blind_until, Feature::BlindCloud);
        let answer = match &flight.planned.call {
            Call::CreateMachine(request) => self.create_vm(&request.machine, &flight)?,
            Call::DeleteMachine(permit) => self.delete_vms(permit.machine(), flight.decision)?,
            Call::InitializeMachine(request) => self.cloud.status(&request.machine, true, now),
            Call::GetMachineStatus(request) => {
                let (lookup, id) = (self.setup.cloud.lookup, &request.machine.spec.provider_id);
                let lacks_id = lookup == Lookup::OnlyById && id.is_empty();
                self.count_if(lacks_id, Feature::NoLookupWithoutId);
                self.count_if(lookup == Lookup::OnlyByName, Feature::LookupByNameAlone);
                self.cloud.status(&request.machine, false, now)
            }
            Call::GetVolumeIds(request) => {
                let disks = request.specs.iter().filter_map(|spec| spec.csi.as_ref());
                Ok(CallReply::VolumeIds(disks.map(|disk| disk.volume_handle.clone()).collect()))
            }
            Call::ListMachines(request) => {
                self.count_if(self.cloud.respells_ids, Feature::RespeltId);
                let class = request.class.metadata.name.as_deref().unwrap_or_default();
                Ok(CallReply::Listed(self.cloud.list(class, &self.clock)))
            }
        };
        if flight.answered {
            let wait = match flight.planned.call {
                Call::CreateMachine(_) => self.setup.cloud.create_wait,
                Call::DeleteMachine(_) => self.setup.cloud.delete_wait,
                _ => 0,
            };
            let (delay, left) = (self.random.within(1..=200 + wait), flight.deadline - now);
            let (delay, answer) = match wait > 0 && delay > left {
                true => (left, Err(DriverError::new(Code::DeadlineExceeded, "it takes too long"))),
                false => (delay, answer),
            };
            self.after(delay, Task::Answer(flight, Box::new(answer)));
        }
        Ok(())
    }

    fn oracle_context(&self, decision: Decision) -> OracleContext<'_> {
        let Self { store, cloud, clock, setup, .. } = self;
        OracleContext { before: store.now(), store, cloud, clock, setup, decision }
    }

    fn create_vm(&mut self, machine: &Machine, flight: &CallInFlight) -> Checked<CloudResult> {
        let name = name_of(machine);
        let exists = |code| Ok(Err(DriverError::new(code, "the VM exists already")));
        for (_, vm) in self.cloud.existing().filter(|(_, vm)| vm.machine == name) {
            self.oracle_context(flight.decision).judge_repeated_creation(vm)?;
        }
        let behavior = match self.setup.cloud.second_creation {
            SecondCreation::AdoptsOrDestroys if !flight.answered => SecondCreation::DestroysVm,
            behavior => behavior,
        };
        match (self.cloud.vm_named(name), behavior) {
            (None, _) | (_, SecondCreation::MakesTwin) => {}
            (Some(vm), SecondCreation::Adopts | SecondCreation::AdoptsOrDestroys) => {
                return Ok(Ok(self.cloud.reply(&self.cloud.vms[vm])));
            }
            (Some(_), SecondCreation::Fails) => return exists(Code::Internal),
            (Some(vm), SecondCreation::DestroysVm) => {
                self.log(format_args!("cloud: deletes vm-{vm} instead of creating {name}"));
                self.count(Feature::VmLostToCreation);
                self.cloud.vms[vm].vanished = true;
                self.power_off(vm);
                return exists(Code::Aborted);
            }
        }
        let (quota, until) = self.faults.quota;
        if self.clock.elapsed < until && self.cloud.existing().count() >= quota {
            self.count(Feature::Quota);
            return Ok(Err(DriverError::new(Code::ResourceExhausted, "the quota is used up")));
        }
        if let Some(id) = self.id_to_give_twice() {
            self.count(Feature::DuplicateId);
            return Ok(Ok(CallReply::Vm(mcm_provider::Vm::new(id, name))));
        }
        self.log(format_args!("cloud: creates a VM for {name}"));
        let seen =
            self.oracle_context(flight.decision).judge_vm_creation(name, flight.after_not_found)?;
        seen.into_iter().for_each(|feature| self.count(feature));
        let vm = self.launch(name, &machine.spec.class.name);
        let behavior = self.setup.cloud;
        self.count_if(behavior.id_spelling == IdSpelling::EndsInZero, Feature::SharedIdSegment);
        self.count_if(!behavior.reports_node_names, Feature::NoNodeName);
        self.count_if(behavior.node_names == NodeNames::TooLongForALabel, Feature::LongNodeName);
        if let Some(downtime) = self.faults.crash_in_creation.take() {
            self.count(Feature::CrashInCreation);
            self.stop_for(ProgramId::Machines, downtime);
        }
        self.count_down_to_crash(ProgramId::Machines);
        Ok(Ok(self.cloud.reply(&self.cloud.vms[vm])))
    }

    fn id_to_give_twice(&self) -> Option<String> {
        let is_lying = self.clock.elapsed < self.faults.duplicate_ids_until;
        let mut machines = self.store.now().all(Kind::Machine).filter(|_| is_lying);
        let running = machines.find(|m| m.phase() == "Running" && !m.is_deleting())?;
        Some(running.provider_id().to_owned())
    }

    fn delete_vms(&mut self, machine: &Machine, decision: Decision) -> Checked<CloudResult> {
        let found = self.cloud.find(machine, false, self.clock.elapsed);
        for &vm in &found {
            self.log(format_args!("cloud: deletes vm-{vm} of {}", name_of(machine)));
            let reason = self.oracle_context(decision).judge_vm_deletion(&self.cloud.vms[vm])?;
            reason.into_iter().for_each(|reason| self.count(reason));
            // A restore may have brought the Machine back since the deletion guard last read it.
            let is_undone = self.store.was_restored_since(Side::Control, decision.watched);
            self.cloud.vms[vm].vanished |= is_undone;
            self.power_off(vm);
            self.count_down_to_crash(ProgramId::Machines);
        }
        if self.clock.elapsed >= self.cloud.blind_until {
            self.cloud.remove_leftovers(name_of(machine));
        }
        if found.is_empty() && !self.setup.cloud.deletes_absent_vms {
            return Ok(Err(DriverError::new(Code::NotFound, "no such VM")));
        }
        let id = plain_id(&machine.spec.provider_id);
        let is_meant = |vm: &&mut CloudVm| match found.is_empty() && id.is_empty() {
            true => vm.machine == name_of(machine),
            false => vm.id == id,
        };
        self.cloud.vms.iter_mut().filter(is_meant).for_each(|vm| vm.reported_deleted = true);
        Ok(Ok(CallReply::Deleted(VmDeleted::default())))
    }

    fn finish_failed_creation(&mut self, machine: &Machine, error: &mut DriverError) {
        let has_left_disk = self.cloud.leave_disk(name_of(machine), &machine.spec.class.name);
        self.count_if(has_left_disk, Feature::Leftover);
        let made = self.cloud.vm_named(name_of(machine));
        if let Some(vm) = made.filter(|_| self.setup.cloud.errors_name_the_vm) {
            self.count(Feature::FailedCreationWithId);
            error.provider_id = self.cloud.vms[vm].id.clone();
        }
    }

    pub(super) fn answer(&mut self, flight: CallInFlight, mut answer: CloudResult) -> Checked {
        let (CallInFlight { pid, key, planned, .. }, now) = (flight, self.clock.timestamp());
        let call = &planned.call;
        if let (Call::CreateMachine(request), Err(error)) = (call, &mut answer) {
            self.finish_failed_creation(&request.machine, error);
        }
        if self.running(pid).is_none() {
            return Ok(());
        }
        match &answer {
            Ok(reply) => self.log(format_args!("{key}: {call} gives {reply:?}")),
            Err(error) => self.log(format_args!("{key}: {call} gives {}", error.code)),
        }
        // The oracle does not blame a controller for believing its driver.
        match (call, answer.as_ref().err().map(|error| error.code)) {
            (Call::GetMachineStatus(request), code) => {
                let name = name_of(&request.machine);
                if matches!(code, Some(Code::NotFound | Code::Unimplemented)) {
                    self.cloud.not_found.insert(name.to_owned());
                } else {
                    self.cloud.not_found.remove(name);
                }
                if code.is_some_and(|code| code != Code::Uninitialized) {
                    self.cloud.waive_init(&request.machine);
                }
            }
            (Call::InitializeMachine(request), Some(Code::Unimplemented)) => {
                self.cloud.waive_init(&request.machine);
            }
            (Call::DeleteMachine(permit), Some(Code::NotFound)) => {
                self.cloud.deletion_not_found.insert(name_of(permit.machine()).to_owned());
                let vm = self.cloud.with_id(&permit.machine().spec.provider_id);
                self.count_if(vm.is_some_and(|vm| vm.exists), Feature::FalseNotFound);
            }
            (Call::ListMachines(request), _) => {
                let class = request.class.metadata.name.as_deref().unwrap_or_default();
                let list =
                    if let Ok(CallReply::Listed(list)) = &answer { Some(list) } else { None };
                self.cloud.record_listing(class, list, self.clock.elapsed);
            }
            _ => {}
        }
        let deleted = match (call, &answer) {
            (Call::DeleteMachine(permit), Ok(_)) => Some(&permit.machine().spec.provider_id),
            _ => None,
        };
        if let Some(running) = self.running(pid) {
            running.calls_under_way -= 1;
            running.engine.complete_call(&key, &planned, answer, now);
            let notices = running.engine.take_notices();
            self.report(&notices);
            check_deletion_log(&notices, deleted)?;
        }
        self.enqueue(pid, [key]);
        Ok(())
    }
}

fn check_deletion_log(notices: &[Notice], deleted: Option<&String>) -> Checked {
    let logged = notices.iter().filter_map(|notice| match notice {
        Notice::Lifecycle(line) if line.stage == VmStage::Deleted => Some(&line.provider_id),
        _ => None,
    });
    if logged.eq(deleted) {
        return Ok(());
    }
    Err(Invariant::DeletionLog
        .broken(format!("{deleted:?} was deleted, and logged as {notices:?}")))
}

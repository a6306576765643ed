//! Decides the log's line for each stage in the life of a VM.
//!
//! A creation or deletion is logged when the driver answers, whoever has asked and even if the
//! Machine is gone by then. An adoption or a join is logged when the cache shows it, so that a
//! write whose reply is lost has its line too.

use mcm_api::{Machine, OperationState, OperationType, Phase};
use mcm_provider::{Code, DriverError};

use super::context::ReconcileContext;
use super::drain_purpose::DrainPurpose;
use crate::domain::description::quote;
use crate::domain::disruption::Disruption;
use crate::domain::{node_identity, stand_in};
use crate::object::{Meta, ObjectRef};
use crate::plan::{
    Call, CallPurpose, CallReply, DeletionPermit, DisruptionReason, Event, LifecycleLine, Notice,
    PlannedCall, VmStage, is_throttling,
};
use crate::store::Store;

/// What has been logged of one machine, since a reconcile may pass a stage several times.
#[derive(Default)]
pub(super) struct LoggedStages {
    /// The provider ID of a VM that was logged as created, until the Machine has it.
    created: String,
    is_drained_for_deletion: bool,
    is_gone: bool,
}

impl LoggedStages {
    /// Takes the lines out of a plan that an earlier one has had.
    pub(super) fn drop_repeats(&mut self, ctx: &mut ReconcileContext<'_>) {
        let is_deleting = ctx.machine.is_deleting();
        ctx.plan.notices.retain(|notice| {
            let Notice::Lifecycle(line) = notice else { return true };
            let was_logged = match line.stage {
                VmStage::Drained { .. } if is_deleting => &mut self.is_drained_for_deletion,
                VmStage::Gone => &mut self.is_gone,
                _ => return true,
            };
            !std::mem::replace(was_logged, true)
        });
    }

    /// The lines for a change of one Machine.
    pub(super) fn of_change(&mut self, store: &Store, old: &Machine, new: &Machine) -> Vec<Notice> {
        let mut lines = Vec::new();
        let id = &new.spec.provider_id;
        if !id.is_empty() && *id != old.spec.provider_id && std::mem::take(&mut self.created) != *id
        {
            lines.push(line(store, new, VmStage::Adopted, "AlreadyExisted").into());
        }
        let operation = &new.status_or_empty().last_operation;
        if (&operation.type_, &operation.state)
            == (&OperationType::Create, &OperationState::Successful)
            && *new.phase() == Phase::Running
            && *old.phase() != Phase::Running
        {
            lines.push(line(store, new, VmStage::Joined, "NodeReady").into());
        }
        lines
    }
}

/// What a driver's answer has to report. `logged` is absent if the call's Machine is.
pub(super) fn of_answer(
    store: &Store,
    planned: &PlannedCall,
    result: &Result<CallReply, DriverError>,
    logged: Option<&mut LoggedStages>,
) -> Vec<Notice> {
    match &planned.call {
        Call::CreateMachine(request) => {
            Vec::from_iter(of_creation(store, &request.machine, result, logged).map(Notice::from))
        }
        Call::DeleteMachine(permit) if !permit.has_expired() => {
            of_deletion(store, planned.purpose, permit, result.as_ref().err())
        }
        _ => Vec::new(),
    }
}

/// A failed creation that names a VM has made one too.
fn of_creation(
    store: &Store,
    machine: &Machine,
    result: &Result<CallReply, DriverError>,
    logged: Option<&mut LoggedStages>,
) -> Option<LifecycleLine> {
    let (id, node) = match result {
        Ok(CallReply::Vm(vm)) => (&vm.provider_id, &vm.node_name),
        Ok(_) => return None,
        Err(error) => (&error.provider_id, &error.node_name),
    };
    if id.is_empty()
        || logged.is_some_and(|it| std::mem::replace(&mut it.created, id.clone()) == *id)
    {
        return None;
    }
    let reason = if stand_in::is_stand_in(machine, store) { "StandIn" } else { "NewMachine" };
    Some(LifecycleLine {
        node: node.clone(),
        provider_id: id.clone(),
        error: result.as_ref().err().map(quote),
        ..line(store, machine, VmStage::Created, reason)
    })
}

fn of_deletion(
    store: &Store,
    purpose: CallPurpose,
    permit: &DeletionPermit,
    error: Option<&DriverError>,
) -> Vec<Notice> {
    let machine = permit.machine();
    let is_orphan = purpose == CallPurpose::OrphanCollection;
    // A Machine's deletion verifies a `NotFound`, and waits out throttling and other calls.
    let is_routine = |error: &DriverError| {
        matches!(error.code, Code::NotFound | Code::Aborted) || is_throttling(error)
    };
    if !is_orphan && error.is_some_and(is_routine) {
        return Vec::new();
    }
    let reason = match purpose {
        _ if is_orphan && store.get::<Machine>(machine.name()).is_some() => "Twin",
        _ if is_orphan => "Orphan",
        CallPurpose::Creation => "NodeNameTaken",
        _ => reason_of_deletion(store, machine),
    };
    let stage = if error.is_some() { VmStage::DeletionFailed } else { VmStage::Deleted };
    let mut line = LifecycleLine { error: error.map(quote), ..line(store, machine, stage, reason) };
    if purpose != CallPurpose::Deletion {
        // The Node that has the Machine's name is another VM's.
        let node = node_identity::nodes_on(store, &line.provider_id).next();
        line.node = node.map(|node| node.name().to_owned()).unwrap_or_default();
    }
    if is_orphan {
        // The sweep reports its own Events, on the class.
        return vec![LifecycleLine { object: ObjectRef::of(permit.class()), ..line }.into()];
    }
    let event = line.error.as_ref().map(|error| {
        Event::warning(machine, "DeleteFailed", format!("The VM cannot be deleted: {error}"))
    });
    [line.into()].into_iter().chain(event.map(Notice::from)).collect()
}

/// Logs a finished drain, unless there was no Node to drain.
pub(super) fn drained(ctx: &mut ReconcileContext<'_>, purpose: DrainPurpose, forced: bool) {
    let (store, machine) = (ctx.view.store, ctx.machine);
    let reason = match purpose {
        DrainPurpose::InPlaceUpdate => "InPlaceUpdate",
        DrainPurpose::Preservation => "Preservation",
        _ => reason_of_deletion(store, machine),
    };
    if ctx.node.is_some() {
        ctx.plan.notices.push(line(store, machine, VmStage::Drained { forced }, reason).into());
    }
}

/// Logs that a deletion has found no VM to delete, unless the Machine never named one.
pub(super) fn vm_is_gone(ctx: &mut ReconcileContext<'_>) {
    let (store, machine) = (ctx.view.store, ctx.machine);
    if !machine.spec.provider_id.is_empty() {
        let reason = reason_of_deletion(store, machine);
        ctx.plan.notices.push(line(store, machine, VmStage::Gone, reason).into());
    }
}

fn reason_of_deletion(store: &Store, machine: &Machine) -> &'static str {
    Disruption::of(machine, store).map_or(DisruptionReason::Deleted, |it| it.reason).into()
}

fn line(store: &Store, machine: &Machine, stage: VmStage, reason: &'static str) -> LifecycleLine {
    let node = node_identity::node_of(store, machine).map(Meta::name).or(machine.node_name());
    LifecycleLine {
        stage,
        object: ObjectRef::of(machine),
        machine: machine.name().to_owned(),
        node: node.unwrap_or_default().to_owned(),
        provider_id: machine.spec.provider_id.clone(),
        reason,
        error: None,
    }
}

//! Stores why the machine goes, with a status write that its deletion makes anyway.

use jiff::SignedDuration;
use mcm_api::MachineSet;

use crate::domain::disruption::mark::DisruptionMark;
use crate::domain::disruption::{Deleter, Disruption};
use crate::domain::retention::is_deleted_in_foreground;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, ObjectRef, is_object_name};
use crate::plan::{CONTINUE, Cause, Event, Flow, Verb};
use crate::store::owner_of;

/// How long a read of the set that fails in passing may hold up a deletion. A stored reason is final.
const MAX_WAIT_FOR_SET: SignedDuration = seconds(30);

/// The reason, unless the status has it already.
pub(super) fn unstored(ctx: &ReconcileContext<'_>) -> Option<Disruption> {
    let is_stored = Disruption::stored_on(ctx.machine).is_some();
    (!is_stored).then(|| Disruption::of(ctx.machine, ctx.view.store)).flatten()
}

/// The Event for a deletion that no controller of ours has made, and so none has reported.
pub(super) fn event(ctx: &ReconcileContext<'_>, disruption: &Disruption) -> Option<Event> {
    let mark = DisruptionMark::behind_deletion_of(ctx.machine);
    let message = format!("The machine is being deleted. Reason: {disruption}");
    let set = owner_of::<MachineSet, _>(ctx.machine, ctx.view.store);
    // In a foreground deletion the garbage collector may have been faster than the set.
    let is_by_set = set.is_some_and(|set| {
        *disruption == Disruption::with_set(set) && !is_deleted_in_foreground(set)
    });
    mark.map_or(!is_by_set, |it| it.by == Deleter::Plugin)
        .then(|| Event::normal(ctx.machine, "Deleting", message))
}

/// Stops for one live read of the set of a Machine without a mark. Whether that set is deleted
/// decides the reason, and only a deletion cannot be outdated.
pub(super) fn refresh_set(ctx: &mut ReconcileContext<'_>) -> Flow {
    let (machine, view) = (ctx.machine, ctx.view);
    let Some(owner) = machine.controller().filter(|it| it.kind == "MachineSet") else {
        return CONTINUE;
    };
    if owner_of::<MachineSet, _>(machine, view.store).is_some_and(Meta::is_deleting)
        || DisruptionMark::behind_deletion_of(machine).is_some()
        || !is_object_name(&owner.name)
    {
        return CONTINUE;
    }
    if let Some(error) = view.failure(Verb::Get, Kind::MachineSet)
        && (error.cause == Cause::Rejected
            || ctx.has_lasted(machine.deleted().unwrap_or(ctx.now), MAX_WAIT_FOR_SET))
    {
        return CONTINUE;
    }
    view.refresh(
        ObjectRef::new(Kind::MachineSet, view.store.namespace(), &owner.name),
        &mut ctx.plan,
    )
}

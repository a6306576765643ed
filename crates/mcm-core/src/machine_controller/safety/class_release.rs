//! Releases a deleted class after a last orphan sweep, the last chance to find a VM that it leaked.

use std::cell::LazyCell;

use jiff::SignedDuration;
use mcm_api::keys::finalizer;
use mcm_api::{Machine, MachineClass};

use super::orphans::OrphanSweep;
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::machine_controller::{MachineSettings, finalizers};
use crate::object::Meta;
use crate::object::time::{after, minutes};
use crate::plan::{Event, Plan};
use crate::store::Index;

/// The longest wait for a stuck sweep. A failing cloud must not block a cluster's deletion.
const MAX_STUCK_TIME: SignedDuration = minutes(2);

/// Sweeps the class's VMs, and releases the class if it is being deleted.
pub(crate) fn plan(
    view: View<'_>,
    settings: &MachineSettings,
    class: &MachineClass,
    sweep: &mut OrphanSweep,
    frozen: bool,
) -> Plan {
    // Lazy, because each Machine that comes or goes enqueues its class, and this reads all sets.
    let suspension = LazyCell::new(|| Suspension::of_any_pool(view));
    // The last sweep could delete nothing during a suspension, so it waits, and the class with it.
    let leaving =
        class.is_deleting() && class.has_finalizer(finalizer::MANAGER) && suspension.is_none();
    let is_unused = view.store.find::<Machine>(Index::Class, class.name()).next().is_none();
    sweep.set_last(leaving && is_unused, view.now);

    let mut plan = if frozen { Plan::default() } else { sweep.plan(view, settings, class) };
    let may_be_held = class.is_deleting() || sweep.orphans() > 0;
    if let Some(end) = may_be_held.then(|| *suspension).flatten().and_then(Suspension::end) {
        plan.requeue_at(end);
    }
    // A wait behind other calls ends by itself. One for a cloud that throttles may not.
    let is_in_line = |lane| !view.has_turn(lane) && view.throttling(lane).is_none();
    sweep.excuse_wait(plan.turn.as_ref().is_some_and(is_in_line), view.now);
    // A deletion may take 20 minutes, and every call ends at the driver timeout.
    if sweep.is_last() && (view.has_call_in_flight() || plan.call.is_some()) {
        return plan;
    }
    if let Some(progressed) = sweep.last_unfinished() {
        let give_up_at = after(progressed, MAX_STUCK_TIME);
        if view.now < give_up_at {
            plan.requeue_at(give_up_at);
            return plan;
        }
        let message = "The class's finalizer is removed, although its last search for orphans \
                       has not finished. Check the cloud for VMs of this cluster";
        plan.report(Event::warning(class, "OrphanSweepFailed", message));
    }
    if leaving {
        plan.push(finalizers::plan_class(view, class).steps);
    }
    plan
}

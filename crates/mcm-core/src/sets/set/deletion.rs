//! Deletes a set's marked, surplus and failed machines, once live reads agree.

use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineDeployment, MachineSet, OperationType};

use super::preservation::{self, Protection};
use super::status::Failure;
use super::victims::{self, Division};
use crate::cluster::Cluster;
use crate::engine::View;
use crate::meta::Meta;
use crate::notice::Event;
use crate::object::{Kind, ObjectRef};
use crate::plan::{Plan, Step};
use crate::request::Verb;
use crate::sets::SetSettings;
use crate::sets::metrics::STALE_MACHINES;
use crate::sets::ownership::{Selection, owner_of};
use crate::sets::tally::{is_failed, is_live};

const MAX_BATCH: usize = 100;

/// Plans the next deletions, and tells whether they are failing.
pub(super) fn plan(
    set: &MachineSet,
    selection: &Selection<'_>,
    machines: &[&Machine],
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) -> Option<Failure> {
    let candidates = machines.iter().copied().filter(|m| is_live(m) && !victims::is_arrival(m));
    let scaler_time = victims::scaler_time(set).filter(|_| !awaits_resize(set, view.cluster));
    let size = set.spec.replicas.into();
    let Division { marked, surplus, kept } =
        Division::of(candidates, size, scaler_time, view.cluster, view.now);

    let mut failed = Vec::new();
    for machine in kept.into_iter().filter(|machine| is_failed(machine)) {
        match preservation::protection(machine, view.cluster, view.now) {
            Some(Protection::Until(expiry)) => plan.wake_at(expiry),
            Some(Protection::Pending) => {}
            None if view.cluster.problem(machine).is_some() => {}
            None => failed.push(machine),
        }
    }
    let doomed: Vec<_> = marked.iter().chain(&surplus).chain(&failed).take(MAX_BATCH).collect();
    if doomed.is_empty() {
        return None;
    }

    let mut confirmed = view.confirm(ObjectRef::of(set), plan);
    if !surplus.is_empty() {
        confirmed &= view.list(selection.scope(Kind::Machine), plan).is_some();
    }
    for machine in doomed {
        // Someone may have asked on the Node, a moment ago, that the failed machine be kept.
        let node = machine.node_name().filter(|_| settings.has_target && is_failed(machine));
        let node_confirmed = node.is_none_or(|node| view.confirm(ObjectRef::node(node), plan));
        if confirmed && node_confirmed {
            plan.push([step(set, machine)]);
        }
    }
    failure(set, view, plan)
}

/// Marks are written before the size that goes with them. Acting in between would replace the
/// marked machine, and then delete another.
fn awaits_resize(set: &MachineSet, cluster: &Cluster) -> bool {
    let desired = set.annotation(annotation::DESIRED_REPLICAS).and_then(|text| text.parse().ok());
    let deployment = owner_of::<MachineDeployment, _>(set, cluster);
    deployment.zip(desired).is_some_and(|(d, desired): (_, i32)| d.spec.replicas != desired)
}

pub(super) fn step(set: &MachineSet, machine: &Machine) -> Step {
    let message = format!("Deleted machine: {}", machine.name());
    let step =
        Step::delete_unchanged(machine).then(Event::normal(set, "SuccessfulDelete", message));
    let operation = &machine.status_or_empty().last_operation;
    if is_failed(machine) && operation.type_ == OperationType::HealthCheck {
        step.then(STALE_MACHINES.sample(&[], 1))
    } else {
        step
    }
}

pub(super) fn failure(set: &MachineSet, view: View<'_>, plan: &mut Plan) -> Option<Failure> {
    let error = view.failure(Verb::Delete, Kind::Machine)?;
    plan.report(Event::warning(set, "FailedDelete", format!("Error deleting: {error}")));
    Some(Failure { reason: "FailedDelete", message: error.to_string() })
}

//! Reconciles retained machines, which no set controls.
//!
//! One is deleted automatically in a single case: it is labelled `force-deletion=True`, and the
//! deployment or set that it came from is deleted or scaled to zero.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::references;
use crate::domain::disruption::{Deleter, Disruption, take_out_of_service};
use crate::domain::retention::{all_retained, has_force_label_true, origin_named, origin_of};
use crate::engine::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta, Scope, Typed};
use crate::plan::{DisruptionReason, Event, Plan, Step, together};
use crate::set_controller::absent_replicas;
use crate::store::Store;

/// How long a deletion by the garbage collector can be in flight: the API server ends a request
/// after a minute, and the collector's client may be throttled.
const COLLECTOR_DELAY: SignedDuration = minutes(2);

/// Undecodable replicas read as zero, but must not count as a scale to zero.
fn wants_machines<K: Typed>(owner: &K, replicas: i32, store: &Store) -> bool {
    !owner.is_deleting() && (replicas != 0 || store.decode_error(owner).is_some())
}

/// The retained machines that Gardener has ordered to go with the cluster.
pub(crate) fn forced(store: &Store) -> impl Iterator<Item = &Machine> {
    all_retained(store).filter(|it| has_force_label_true(it) && it.controller().is_none())
}

/// Whether the deployment's deletion has to wait for a retained machine that goes with it. Gardener
/// stops the controllers as soon as the deployments of removed pools are gone.
pub(crate) fn hold_deletion_of(deployment: &MachineDeployment, store: &Store) -> bool {
    let own = origin_named(deployment.name());
    forced(store).any(|machine| origin_of(machine) == Some(&own)) && !is_in_service(&own, store)
}

/// The retained machines that a hibernation or teardown of the deployment has to wait for: its own,
/// and those that have no deployment. Every emptied deployment counts the latter, because Gardener
/// waits only for the sum, and any of them may be the last to reach zero.
pub(crate) fn awaited_by<'a>(deployment: &MachineDeployment, store: &'a Store) -> Vec<&'a Machine> {
    if wants_machines(deployment, deployment.spec.replicas, store) {
        return Vec::new();
    }
    let is_awaited = |origin: &str| {
        let is_origin = |it: &MachineDeployment| origin_named(it.name()) == origin;
        is_origin(deployment)
            || !(store.all::<MachineDeployment>().any(|it| is_origin(it))
                || is_in_service(origin, store))
    };
    forced(store).filter(|machine| origin_of(machine).is_some_and(is_awaited)).collect()
}

pub(crate) fn reconcile(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    let origin = machine.label(label::RETAINED_FROM);
    let has_ended = |origin: &&str| {
        !machine.is_deleting()
            && has_force_label_true(machine)
            && !is_in_service(origin, view.store)
    };
    if let Some(origin) = origin.filter(has_ended) {
        return delete(machine, origin, view, plan);
    }
    if origin.is_none() && !references::are_on(machine) {
        return;
    }
    if plan.stop_for(references::sync(machine, origin, view.store)).is_continue()
        && origin.is_some()
        && !machine.is_deleting()
    {
        expire_cascade_mark(machine, view.now, plan);
    }
}

fn delete(machine: &Machine, origin: &str, view: View<'_>, plan: &mut Plan) {
    let owners = [Kind::MachineDeployment, Kind::MachineSet];
    if together(owners.map(|kind| view.refresh_all(Scope::All(kind), plan))).is_continue() {
        let disruption = disruption_at_end_of(machine, origin, view.store);
        let message = format!(
            "Deleting the retained machine: it is labelled {}=True, and {origin} is being deleted, \
             is gone or has zero replicas. Reason: {}",
            label::FORCE_DELETION,
            disruption.reason
        );
        let event = Event::normal(machine, "RetentionEnded", message);
        let step = take_out_of_service(machine, &disruption, Deleter::Retention, view.now);
        plan.push([step.then(event)]);
    }
}

fn disruption_at_end_of(machine: &Machine, origin: &str, store: &Store) -> Disruption {
    let deployments = store.all::<MachineDeployment>().map(|it| (it.name(), it.is_deleting()));
    let sets = store.all::<MachineSet>().map(|it| (it.name(), it.is_deleting()));
    let exists = deployments
        .chain(sets)
        .any(|(name, is_deleting)| !is_deleting && origin_named(name) == origin);
    let (reason, end) = match exists {
        true => (DisruptionReason::ScaleDown, "scaled to 0"),
        false => (DisruptionReason::OwnerDeleted, "deleted"),
    };
    let end = format!("{origin} was {end}");
    Disruption::of_kept_failure(machine, &end)
        .unwrap_or_else(|| Disruption::new(reason, &format!("it was retained, and {end}")))
}

/// Removes the cascade mark once the garbage collector's deletion can no longer arrive, so that a
/// person's deletion of the Machine deletes its VM again.
fn expire_cascade_mark(machine: &Machine, now: Timestamp, plan: &mut Plan) {
    let key = annotation::KEPT_FROM_CASCADE;
    let Some(released) = machine.annotation(key).and_then(|text| text.parse().ok()) else { return };
    let end = after(released, COLLECTOR_DELAY);
    if now < end {
        plan.requeue_at(end);
    } else {
        plan.push(Step::edit(machine, |machine| machine.remove_annotation(key)));
    }
}

/// Whether the origin still wants machines. The label does not say whether it names a deployment or
/// a set, so either one counts.
fn is_in_service(origin: &str, store: &Store) -> bool {
    let mut deployments = store.all::<MachineDeployment>();
    deployments.any(|d| {
        let replicas = || absent_replicas::pending(d, store).unwrap_or(d.spec.replicas);
        origin_named(d.name()) == origin && wants_machines(d.as_ref(), replicas(), store)
    }) || store.all::<MachineSet>().any(|set| {
        origin_named(set.name()) == origin && wants_machines(set.as_ref(), set.spec.replicas, store)
    })
}

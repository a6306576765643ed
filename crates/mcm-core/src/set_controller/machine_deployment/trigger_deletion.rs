//! Handles the annotation in which the autoscaler lists the machines that it wants deleted: marks
//! them for their sets to delete, and prunes the list.

use std::collections::BTreeSet;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::{
    JOIN_DURATION, MARKED_FOR_DELETION_TIME, PRIORITY, SCALER_TIME, TRIGGER_DELETION,
};

use super::tree::DeploymentTree;
use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::{retention, stand_in};
use crate::engine::View;
use crate::object::time::stamp;
use crate::object::{Kind, Meta, ObjectRef, is_object_name};
use crate::plan::{CONTINUE, Event, Flow, Plan, Step, together};
use crate::set_controller::scale_down::MARKED_PRIORITY;
use crate::store::Store;

/// Stops the reconcile until the list is pruned and its machines are marked. A set that was scaled
/// down earlier would pick other victims.
pub(super) fn mark_machines(tree: &DeploymentTree<'_>, view: View<'_>, plan: &mut Plan) -> Flow {
    let deployment = tree.deployment;
    let Some(list) = deployment.annotation(TRIGGER_DELETION).filter(|list| !list.is_empty()) else {
        return CONTINUE;
    };
    let stored_time = deployment.annotation(SCALER_TIME).filter(|time| is_time(time));
    let scaler_time = stored_time.map_or_else(|| stamp(view.now).0.to_string(), str::to_owned);

    let is_owned = |machine: &Machine| {
        let owner = machine.controller().map(|owner| owner.uid.as_str());
        tree.sets.iter().any(|child| Some(child.set.id()) == owner)
    };
    // Unmarked, a failed machine may be preserved, and its set would delete another instead.
    let needs_mark = |machine: &Machine, time: &str| {
        is_owned(machine) && is_live(machine) && mark(machine, time).is_some()
    };

    let mut chosen = Vec::new();
    let mut uncached = Vec::new();
    let mut stand_ins = BTreeSet::new();
    for (name, time) in entries(list, &scaler_time) {
        match view.store.get::<Machine>(name) {
            // Gardener's autoscaler takes a stand-in that does not join for a failed scale-up, and has
            // removed a replica with it. That would cost the pool a machine that nobody chose.
            Some(machine) if is_owned(machine) && is_unjoined_stand_in(machine, view.store) => {
                stand_ins.insert(name);
            }
            Some(machine) if machine.is_deleting() || retention::is_retained(machine) => {}
            Some(machine) if is_failed(machine) && !needs_mark(machine, time) => {}
            Some(machine) => chosen.push((machine.as_ref(), time)),
            None => uncached.push(ObjectRef::new(Kind::Machine, view.store.namespace(), name)),
        }
    }
    // Confirm that a machine is gone before pruning it, or another would be deleted instead.
    together(uncached.into_iter().map(|machine| view.refresh(machine, plan)))?;

    let pruned: Vec<_> =
        chosen.iter().map(|(machine, time)| format!("{}~{time}", machine.name())).collect();
    let rewrite = Step::edit(deployment, |deployment| {
        deployment.set_annotation(SCALER_TIME, &scaler_time);
        let list = (!pruned.is_empty()).then(|| pruned.join(","));
        deployment.set_or_remove_annotation(TRIGGER_DELETION, list);
        let returned = i32::try_from(stand_ins.len()).unwrap_or(0);
        deployment.spec.replicas = deployment.spec.replicas.saturating_add(returned);
    });
    let events = stand_ins.iter().map(|name| {
        let message = format!("The autoscaler removed a replica for {name}, which is a stand-in and no replica, so it is put back");
        Event::normal(deployment, "ReplicaReturned", message)
    });
    plan.stop_for(rewrite.map(|step| step.then_all(events)))?;

    for (machine, _) in chosen.extract_if(.., |(machine, _)| !is_owned(machine)) {
        let name = machine.name();
        let message = format!("Machine {name} is not deleted: this deployment does not own it");
        plan.report(Event::warning(deployment, "ForeignMachine", message));
    }
    plan.stop_for(chosen.into_iter().filter_map(|(machine, time)| mark(machine, time)))
}

/// A machine that is marked already had joined, or was no stand-in, when it was chosen.
fn is_unjoined_stand_in(machine: &Machine, store: &Store) -> bool {
    stand_in::is_stand_in(machine, store)
        && node_of(store, machine).is_none()
        && machine.annotation(JOIN_DURATION).is_none()
        && machine.annotation(MARKED_FOR_DELETION_TIME).is_none()
}

fn mark(machine: &Machine, time: &str) -> Option<Step> {
    Step::edit(machine, |machine| {
        machine.set_annotation(PRIORITY, MARKED_PRIORITY);
        if !machine.annotation(MARKED_FOR_DELETION_TIME).is_some_and(is_time) {
            machine.set_annotation(MARKED_FOR_DELETION_TIME, time);
        }
    })
}

/// The well-formed entries, as names and times. Older autoscalers write the name alone.
fn entries<'a>(list: &'a str, scaler_time: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let split = move |entry: &'a str| entry.split_once('~').unwrap_or((entry, scaler_time));
    list.split(',')
        .map(str::trim)
        .map(split)
        .filter(|(name, time)| is_object_name(name) && is_time(time))
}

fn is_time(text: &str) -> bool {
    text.parse::<Timestamp>().is_ok()
}

#[cfg(test)]
mod properties;

//! Handles the annotation in which the autoscaler lists the machines that it wants deleted: marks
//! them for their sets to delete, and prunes the list.

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::{
    MARKED_FOR_DELETION_TIME, PRIORITY, SCALER_TIME, TRIGGER_DELETION,
};

use super::tree::DeploymentTree;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::retention;
use crate::engine::View;
use crate::object::time::stamp;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{CONTINUE, Event, Flow, Plan, Step, together};
use crate::set_controller::machine_set::scale_down::MARKED_PRIORITY;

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
    for (name, time) in entries(list, &scaler_time) {
        match view.store.get::<Machine>(name) {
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
    });
    plan.stop_for(rewrite)?;

    for (machine, _) in chosen.extract_if(.., |(machine, _)| !is_owned(machine)) {
        let name = machine.name();
        let message = format!("Machine {name} is not deleted: this deployment does not own it");
        plan.report(Event::warning(deployment, "ForeignMachine", message));
    }
    plan.stop_for(chosen.into_iter().filter_map(|(machine, time)| mark(machine, time)))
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
    list.split(',').map(str::trim).map(split).filter(|(name, time)| is_name(name) && is_time(time))
}

/// Whether the text is a valid object name. It ends up in the path of a request.
fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

fn is_time(text: &str) -> bool {
    text.parse::<Timestamp>().is_ok()
}

#[cfg(test)]
mod properties;

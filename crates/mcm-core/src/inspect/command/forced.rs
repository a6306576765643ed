//! `replace --force`, which deletes a machine regardless of budgets, hooks and a suspension.
//!
//! The deletion comes before the label `force-deletion`. If the plugin gets no further, the machine
//! is drained as usual. In the other order, a live machine could keep the label unnoticed, and lose
//! its pods without a drain months later.

use mcm_api::Machine;
use mcm_api::keys::annotation::{PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX, RETRY};
use mcm_api::keys::finalizer;
use mcm_api::keys::label::FORCE_DELETION;
use serde_json::json;

use super::{CommandResult, PlannedChange, refuse};
use crate::domain::retention;
use crate::domain::suspension::Suspension;
use crate::inspect::Snapshot;
use crate::machine_controller::context::{ReconcileContext, instance_hooks};
use crate::object::{Meta, ObjectRef};
use crate::plan::Request;

impl Snapshot {
    pub(super) fn replace_by_force(&self, machine: &Machine) -> CommandResult {
        let (is_ours, is_labelled) =
            (machine.has_finalizer(finalizer::MANAGER), retention::has_force_label_true(machine));
        let remaining = match Vec::from_iter(instance_hooks(machine).map(|(key, _)| key)).join(", ")
        {
            hooks if hooks.is_empty() => hooks,
            hooks => {
                format!(". Its VM stays until the hook {hooks} is removed, which no force skips")
            }
        };
        let mut change = match machine.is_deleting() {
            false => {
                self.replacing_set(machine)?;
                PlannedChange::new([self.delete_on_request(machine, "replace --force")], "")
            }
            true if !is_ours => {
                return refuse(machine, "waits only for the finalizers of others, which stay");
            }
            true if is_labelled => {
                return Ok(PlannedChange::new(
                    [],
                    format!("is being deleted by force already{remaining}"),
                ));
            }
            true => PlannedChange::default(),
        };
        // Without our finalizer there is no VM, and the Machine is gone before it could be labelled.
        if is_ours && !is_labelled {
            // Only the UID is a precondition, since the deletion changes the resource version.
            let metadata = json!({
                "uid": machine.id(),
                "labels": {FORCE_DELETION: "True"},
                "annotations": {RETRY: self.now.to_string()},
            });
            let (object, body) = (ObjectRef::of(machine), json!({"metadata": metadata}));
            change.requests.push(Request::Patch { object, status: false, body });
        }
        change.outcome = format!("is being deleted by force{remaining}");
        let order = if machine.is_deleting() { "" } else { ", before its successor exists" };
        let warning = format!(
            "This deletes the machine's pods at once, and then its VM{order}. It skips {}{remaining}:",
            self.skipped_by_force(machine).join("; ")
        );
        Ok(change.risking(&[machine], &warning, &self.store))
    }

    fn skipped_by_force(&self, machine: &Machine) -> Vec<String> {
        let mut unforced = machine.clone();
        unforced.remove_label(FORCE_DELETION);
        let ctx = ReconcileContext::new(self.view(), &self.machine_settings, &unforced);
        let hooks = [PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX].map(|it| ctx.hooks(it));
        let mut skipped = vec![
            "disruption budgets".to_owned(),
            "the pods' grace periods, drain-order and wait-completed".to_owned(),
        ];
        if ctx.limits.load_balancer.is_some_and(|wait| wait.is_positive()) {
            skipped.push("the wait for load balancers".to_owned());
        }
        skipped.extend(hooks.concat().iter().map(|hook| format!("the hook {hook}")));
        if Suspension::of_machine(&unforced, self.view()).is_some() {
            skipped.push("the suspension of its pool".to_owned());
        }
        if retention::has_cascade_mark(machine) {
            skipped.push("the reclaim policy Retain".to_owned());
        }
        skipped
    }
}

//! `preserve` and `release`.

use mcm_api::keys::annotation::{
    KEPT_FROM_CASCADE, LAST_APPLIED_NODE_PRESERVE, PRESERVE, PRESERVE_AFTERWARDS,
    PRESERVE_WHEN_FAILED_FOR,
};
use mcm_api::{Machine, Phase};

use super::{CommandError, CommandResult, PlannedChange, refuse};
use crate::domain::node_identity::node_of;
use crate::domain::preservation::PreserveMode;
use crate::domain::preservation::period::is_until_released;
use crate::domain::{preservation, retention};
use crate::inspect::Snapshot;
use crate::inspect::failure_handling::{describe, describe_length};
use crate::object::{Meta, Node};
use crate::plan::Step;
use crate::set_controller::machine_set::failure_outcome::FinalState;

const DELETES_RETAINED: &str = "This deletes a retained machine and its VM:";

impl Snapshot {
    pub(super) fn preserve(&self, machine: &Machine, mode: PreserveMode) -> CommandResult {
        let current = preservation::effective(machine, node_of(&self.store, machine));
        let expiry = preservation::expiry(machine);
        if machine.is_deleting() {
            return refuse(machine, "is being deleted, which cannot be undone");
        } else if retention::is_retained(machine) {
            return refuse(machine, "is retained, and stays until it is released");
        } else if expiry.is_some_and(|until| until <= self.now) && current == Some(mode) {
            // Writing the same value changes nothing, so the controller would remove it as expired.
            return refuse(machine, "has a preservation that has just expired; try again shortly");
        }
        // Writing `when-failed` over `now` would end the running preservation.
        if (mode, current) == (PreserveMode::WhenFailed, Some(PreserveMode::Now)) {
            return Ok(PlannedChange::new([], "is preserved already; release it first"));
        }
        if mode == PreserveMode::WhenFailed && self.deleted_node_takes(machine, mode) {
            let why = "goes because its Node was deleted, which is no failure; leave out \
                --when-failed to keep its VM";
            return refuse(machine, why);
        }
        let mut outcome = match (mode, expiry) {
            (PreserveMode::WhenFailed, _) if *machine.phase() != Phase::Failed => {
                let length = describe_length(machine).unwrap_or_default();
                format!("is preserved{length} whenever it fails")
            }
            (_, Some(until)) if is_until_released(until) => {
                "is preserved until it is released".to_owned()
            }
            (_, Some(until))
                if self.now < until && (mode != PreserveMode::Now || current == Some(mode)) =>
            {
                format!("is preserved until {until}, as before")
            }
            _ => "preserved".to_owned(),
        };
        outcome += &self.describe_sequel(machine, mode);
        Ok(PlannedChange::new(self.write_preserve_mode(machine, Some(mode), None)?, outcome))
    }

    /// What follows or cuts short a preservation in this mode, as text to append to an outcome.
    pub(super) fn describe_sequel(&self, machine: &Machine, mode: PreserveMode) -> String {
        let has_when_failed = preservation::has_when_failed(machine, node_of(&self.store, machine));
        let afterwards = (mode == PreserveMode::Now && has_when_failed).then(|| {
            let length = describe_length(machine).unwrap_or_default();
            format!(", and after that{length} whenever it has failed")
        });
        let removal = self.pending_removal(machine).or_else(|| self.warn_if_due(machine, mode));
        let removal = removal.map(|it| format!(". {it}"));
        afterwards.into_iter().chain(removal).collect()
    }

    pub(super) fn release(&self, machine: &Machine) -> CommandResult {
        // This annotation blocks the deletion, so it is removed first. That write has checked the
        // resourceVersion, so the deletion needs only the UID as its precondition.
        if let Some(unmark) = Step::edit(machine, |it| it.remove_annotation(KEPT_FROM_CASCADE)) {
            let deletion = (!machine.is_deleting())
                .then(|| self.delete_on_request(machine, "release").at_any_version());
            let change = PlannedChange::new([unmark].into_iter().chain(deletion), "deleted");
            return Ok(change.risking(&[machine], DELETES_RETAINED, &self.store));
        }
        if machine.is_deleting() {
            return Ok(PlannedChange::new([], "is being deleted already"));
        }
        // A machine that awaits retention may be preserved too. Then only the preservation ends.
        let on_failure = self.failure_outcome(machine);
        if retention::is_retained(machine)
            || (retention::is_retained_or_pending(machine) && !on_failure.is_preserved)
        {
            let change =
                PlannedChange::new([self.delete_on_request(machine, "release")], "deleted");
            return Ok(change.risking(&[machine], DELETES_RETAINED, &self.store));
        }
        let mode = preservation::effective(machine, node_of(&self.store, machine));
        if !mode.is_some_and(PreserveMode::preserves) && preservation::expiry(machine).is_none() {
            let tidying = Step::edit(machine, withdraw_requests);
            return Ok(PlannedChange::new(tidying, "is neither preserved nor retained"));
        }
        let consequence = describe(on_failure.final_state);
        // A failed machine gets `preserve=false`, or its set might preserve it again automatically.
        // On any other machine, that value would rule out automatic preservation for good.
        let (mode, outcome) = match machine.phase() {
            Phase::Failed => (Some(PreserveMode::Never), format!("released: {consequence}")),
            _ => (None, "released".to_owned()),
        };
        let change = PlannedChange::new(self.write_preserve_mode(machine, mode, None)?, outcome);
        Ok(match self.risk_without_preservation(machine) {
            Some(warning) => change.risking(&[machine], warning, &self.store),
            None => change,
        })
    }

    /// The warning for a machine whose VM may be deleted as soon as its preservation ends.
    pub(super) fn risk_without_preservation(&self, machine: &Machine) -> Option<&'static str> {
        Some(match (machine.phase(), self.failure_outcome(machine).final_state) {
            _ if self.is_retained_on_scale_down(machine) => return None,
            (Phase::Failed, FinalState::Retained | FinalState::AwaitsRetention { .. })
            | (_, FinalState::Unowned) => return None,
            (Phase::Failed, _) => "This machine has failed, so its set will delete it and its VM:",
            _ if self.pending_removal(machine).is_some() => {
                "This machine is due for removal, so its set may now delete it and its VM:"
            }
            (Phase::Running | Phase::Available, _) => return None,
            _ => "This machine is not healthy, so its set may delete it and its VM:",
        })
    }

    /// Prefers the Machine, where the write conflicts with a concurrent deletion by its set. An
    /// annotation on the Node takes precedence, so a Node that has or had one is written instead.
    /// `now` erases no `when-failed`, and a release erases every request.
    ///
    /// `length` is that of a period which `when-failed` begins. It always goes on the Machine.
    pub(super) fn write_preserve_mode(
        &self,
        machine: &Machine,
        mode: Option<PreserveMode>,
        length: Option<&str>,
    ) -> Result<Vec<Step>, CommandError> {
        let (node, wanted) = (node_of(&self.store, machine), mode.map(PreserveMode::as_str));
        let follows_node = preservation::last_applied(machine).is_some();
        let has_lost_node = self.has_nodes && node.is_none() && *machine.phase() == Phase::Failed;
        if let Some(value) = preservation::template_value(machine).filter(|_| !has_lost_node)
            && Some(value) != wanted
        {
            let why = format!(
                "has {PRESERVE}={value:?} in spec.nodeTemplate, which would undo this; change \
                 that in its deployment's template"
            );
            return refuse(machine, &why);
        }
        if !self.has_nodes && follows_node {
            return refuse(machine, "follows an annotation on its Node; give --target-kubeconfig");
        }
        let is_now = mode == Some(PreserveMode::Now);
        let prepare = |machine: &mut Machine| match length {
            _ if !mode.is_some_and(PreserveMode::preserves) => withdraw_requests(machine),
            Some(length) => machine.set_annotation(PRESERVE_WHEN_FAILED_FOR, length),
            None => {}
        };
        // The Machine's `now` outranks the Node's `when-failed`, which can therefore stay.
        let spares_node =
            is_now && preservation::of_node(machine, node) == Some(PreserveMode::WhenFailed);
        let on_machine = Step::edit(machine, |machine| {
            prepare(machine);
            if is_now && preservation::of_machine(machine) == Some(PreserveMode::WhenFailed) {
                machine.set_annotation(PRESERVE_AFTERWARDS, PreserveMode::WhenFailed.as_str());
            }
            machine.set_or_remove_annotation(PRESERVE, wanted);
            if !spares_node {
                // Otherwise the last value of a deleted Node would apply again.
                machine.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
            }
        });
        let is_annotated = |node: &Node| node.annotation(PRESERVE).is_some_and(|it| !it.is_empty());
        let Some(node) = node.filter(|it| !spares_node && (follows_node || is_annotated(it)))
        else {
            return Ok(Vec::from_iter(on_machine));
        };
        let on_node = Step::edit(node, |node| node.set_or_remove_annotation(PRESERVE, wanted));
        Ok(match mode {
            // The Machine comes first, or a period could begin without its length.
            Some(_) => Step::edit(machine, prepare).into_iter().chain(on_node).collect(),
            None => on_node.into_iter().chain(on_machine).collect(),
        })
    }
}

/// Removes all that asks for a preservation on the Machine, or looks as if it did.
fn withdraw_requests(machine: &mut Machine) {
    if preservation::of_machine(machine).is_some_and(PreserveMode::preserves) {
        machine.remove_annotation(PRESERVE);
    }
    machine.remove_annotation(PRESERVE_AFTERWARDS);
    machine.remove_annotation(PRESERVE_WHEN_FAILED_FOR);
}

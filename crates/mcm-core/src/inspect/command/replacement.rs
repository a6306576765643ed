//! `replace`, which deletes a machine, and `replace --surge`, which asks for a stand-in first.

use mcm_api::keys::annotation::{DO_NOT_DISRUPT, REPLACE};
use mcm_api::keys::label::FORCE_DELETION;
use mcm_api::{Machine, Phase};

use super::{CommandError, CommandResult, PlannedChange, refuse};
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::{is_exempt, replace_value};
use crate::domain::preservation::protection;
use crate::domain::suspension::Suspension;
use crate::domain::{retention, stand_in};
use crate::inspect::Snapshot;
use crate::machine_controller::context::ReconcileContext;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_deployment::summary::SetSummary;
use crate::set_controller::planned::decide::PlannedStep;

impl Snapshot {
    pub(super) fn replace(&self, machine: &Machine) -> CommandResult {
        if machine.is_deleting() {
            return Ok(PlannedChange::new([], "is being deleted already"));
        }
        let set = self.replacing_set(machine)?;
        let has_successor = stand_in::of(machine, &self.store).is_some();
        let mut warning = match stand_in::original_of(machine, &self.store) {
            Some(original) => format!(
                "This drains the stand-in of {} and deletes its VM, which counts as a failed try:",
                original.name()
            ),
            None if has_successor => "This drains the machine and deletes its VM, without waiting \
                for its stand-in:"
                .to_owned(),
            None => "This drains the machine and deletes its VM before its successor exists; \
                --surge makes the successor first:"
                .to_owned(),
        };
        if let Some(suspension) = Suspension::of_machine(machine, self.view()) {
            warning = format!("The drain and the VM's deletion wait: {suspension}. {warning}");
        }
        if ReconcileContext::new(self.view(), &self.machine_settings, machine).is_force_deleted() {
            warning = format!(
                "It has the label {FORCE_DELETION}, so budgets and hooks are skipped. {warning}"
            );
        }
        let outcome = format!("deleted, for {} to replace", set.set.name());
        let change = PlannedChange::new([self.delete_on_request(machine, "replace")], outcome);
        Ok(change.risking(&[machine], &with_problem_of(&set, warning), &self.store))
    }

    pub(super) fn replace_with_surge(&self, machine: &Machine, reason: &str) -> CommandResult {
        if machine.is_deleting() {
            return Ok(PlannedChange::new([], "is being deleted already"));
        }
        let (set, node) = (self.replacing_set(machine)?, node_of(&self.store, machine));
        if let Some(original) = stand_in::original_of(machine, &self.store) {
            return refuse(machine, &format!("is the stand-in for {}", original.name()));
        } else if protection::state_of(machine, node, self.now).is_some() {
            return refuse(machine, "is preserved; release it first");
        } else if is_exempt(machine, node) {
            return refuse(machine, &format!("or its Node has {DO_NOT_DISRUPT}; remove it first"));
        } else if *machine.phase() == Phase::Failed {
            return refuse(machine, "has failed, and a failed machine gets no stand-in");
        }
        let ask = |it: &mut Machine| it.set_annotation(REPLACE, reason);
        let mut asking = machine.clone();
        ask(&mut asking);
        if replace_value(&asking, None, &set.set.spec.template).is_none() {
            let why = format!("would ignore {REPLACE}={reason:?}; give another --reason");
            return refuse(machine, &why);
        }
        let Some(step) = Step::edit(machine, ask) else {
            return Ok(PlannedChange::new([], "has that request already"));
        };

        let later = self.assuming(|object| {
            let same = object.get::<Machine>().is_some_and(|it| it.id() == machine.id());
            same.then(|| object.get_mut()).flatten().into_iter().for_each(ask);
        });
        let plans = later.plans_for(set.set);
        let (course, order) = match plans.has_surge {
            true => ("once a stand-in is available", "a stand-in comes first"),
            false => (
                "before its successor exists, because the pool allows no surge",
                "it goes before its successor",
            ),
        };
        let wait = match plans.of(machine).map(|it| &it.step) {
            Some(PlannedStep::Wait(wait)) => Some(format!("It waits, because {wait}")),
            Some(_) => None,
            None if self.pending_removal(machine).is_some() => {
                Some("A rollout or scale-down is removing it anyway".to_owned())
            }
            None => Some("It waits until it is valid, has joined and is not being updated".into()),
        };
        let mut outcome = format!("is to be replaced: {order}");
        let mut warning = format!("This drains the machine and deletes its VM {course}:");
        if let Some(wait) = wait {
            (outcome, warning) = (format!("{outcome}. {wait}"), format!("{wait}. {warning}"));
        }
        let change = PlannedChange::new([step], outcome);
        Ok(change.risking(&[machine], &with_problem_of(&set, warning), &self.store))
    }

    /// The set that would make the machine's successor.
    pub(super) fn replacing_set(&self, machine: &Machine) -> Result<SetSummary<'_>, CommandError> {
        if retention::is_retained(machine) {
            return refuse(machine, "is retained and has been replaced; release it to delete it");
        }
        match SetSummary::of_owner(machine, &self.set_settings, &self.store) {
            Some(set) => Ok(set),
            None => refuse(machine, "has no set, so nothing would replace it"),
        }
    }
}

fn with_problem_of(set: &SetSummary<'_>, warning: String) -> String {
    match &set.problem {
        Some(problem) => format!("Its set may be unable to replace it ({problem}). {warning}"),
        None => warning,
    }
}

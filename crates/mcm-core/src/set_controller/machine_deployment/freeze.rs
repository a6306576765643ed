//! A deployment shows whether any of its sets is frozen, and passes on a request to thaw.

use mcm_api::keys::{annotation, label};
use mcm_api::{MachineDeployment, MachineSet};

use super::status::Statement;
use super::tree::Fleet;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_set::overshoot;
use crate::set_controller::machine_set::overshoot::{FROZEN, LABEL_VALUE};

fn frozen_sets<'a>(fleet: &Fleet<'a>) -> impl Iterator<Item = &'a MachineSet> {
    fleet.members.iter().map(|member| member.set).filter(|set| overshoot::is_frozen(set))
}

/// The frozen sets that have yet to hear of a request to thaw.
fn untold<'a>(fleet: &Fleet<'a>) -> impl Iterator<Item = &'a MachineSet> {
    let asked = fleet.deployment.annotation(annotation::UNFREEZE).is_some();
    frozen_sets(fleet).filter(move |set| asked && set.annotation(annotation::UNFREEZE).is_none())
}

pub(super) fn set_writes(fleet: &Fleet<'_>) -> Vec<Step> {
    let tell =
        |set: &MachineSet| Step::edit(set, |set| set.set_annotation(annotation::UNFREEZE, "True"));
    untold(fleet).filter_map(tell).collect()
}

pub(super) fn mirror(fleet: &Fleet<'_>, deployment: &mut MachineDeployment) {
    if untold(fleet).next().is_none() {
        deployment.remove_annotation(annotation::UNFREEZE);
    }
    if frozen_sets(fleet).next().is_some() {
        deployment.set_label(label::FREEZE, LABEL_VALUE);
    } else if overshoot::has_label(deployment) {
        deployment.remove_label(label::FREEZE);
    }
}

pub(super) fn condition<'a>(fleet: &Fleet<'a>) -> Option<Statement<'a>> {
    frozen_sets(fleet).next()?;
    let (reason, message) = match frozen_sets(fleet).find_map(overshoot::condition) {
        Some(condition) => (condition.reason.as_str(), condition.message.as_str()),
        None => (
            "MachineDeploymentStateSync",
            "MachineDeployment State was inconsistent, hence safety controller has fixed this and frozen it",
        ),
    };
    Some(Statement { type_: FROZEN, status: "True", reason, message: message.to_owned() })
}

//! Shows on a deployment whether any of its sets is frozen, and forwards a request to unfreeze.

use mcm_api::keys::{annotation, label};
use mcm_api::{MachineDeployment, MachineSet};

use super::status::DesiredCondition;
use super::tree::DeploymentTree;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_set::overshoot::{self, FROZEN, LABEL_VALUE};

fn frozen_sets<'a>(tree: &DeploymentTree<'a>) -> impl Iterator<Item = &'a MachineSet> {
    tree.sets.iter().map(|child| child.set).filter(|set| overshoot::is_frozen(set))
}

/// The frozen sets that lack the `unfreeze` annotation that their deployment has.
fn awaiting_unfreeze<'a>(tree: &DeploymentTree<'a>) -> impl Iterator<Item = &'a MachineSet> {
    let asked = tree.deployment.annotation(annotation::UNFREEZE).is_some();
    frozen_sets(tree).filter(move |set| asked && set.annotation(annotation::UNFREEZE).is_none())
}

pub(super) fn forward_unfreeze(tree: &DeploymentTree<'_>) -> Vec<Step> {
    let annotate =
        |set: &MachineSet| Step::edit(set, |set| set.set_annotation(annotation::UNFREEZE, "True"));
    awaiting_unfreeze(tree).filter_map(annotate).collect()
}

pub(super) fn mirror(tree: &DeploymentTree<'_>, deployment: &mut MachineDeployment) {
    if awaiting_unfreeze(tree).next().is_none() {
        deployment.remove_annotation(annotation::UNFREEZE);
    }
    if frozen_sets(tree).next().is_some() {
        deployment.set_label(label::FREEZE, LABEL_VALUE);
    } else if overshoot::has_label(deployment) {
        deployment.remove_label(label::FREEZE);
    }
}

pub(super) fn condition<'a>(tree: &DeploymentTree<'a>) -> Option<DesiredCondition<'a>> {
    frozen_sets(tree).next()?;
    let (reason, message) = match frozen_sets(tree).find_map(overshoot::condition) {
        Some(condition) => (condition.reason.as_str(), condition.message.as_str()),
        None => (
            "MachineDeploymentStateSync",
            "The deployment is frozen, because one of its sets has the label freeze",
        ),
    };
    Some(DesiredCondition { type_: FROZEN, status: "True", reason, message: message.to_owned() })
}

//! Gives an adopted set the label that tells it from the deployment's other sets.
//!
//! The template gets it first, then the machines, and the selector last, so that no machine is
//! ever outside the selector.

use mcm_api::MachineSet;
use mcm_api::keys::label::TEMPLATE_HASH;

use super::tree::Fleet;
use super::tree::Member;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_set::status::is_current;
use crate::set_controller::template::Identity;

/// The hash in the set's template.
pub(super) fn of(set: &MachineSet) -> Option<&str> {
    let hash = set.spec.template.metadata.labels.get(TEMPLATE_HASH)?;
    (!hash.is_empty()).then_some(hash)
}

pub(super) fn select_by(set: &mut MachineSet, hash: &str) {
    set.set_label(TEMPLATE_HASH, hash);
    let labels = set.spec.selector.get_or_insert_default().match_labels.get_or_insert_default();
    labels.insert(TEMPLATE_HASH.to_owned(), hash.to_owned());
}

/// Takes the set's next step, if it has one to take.
pub(super) fn advance(set: &mut MachineSet, fleet: &Fleet<'_>, member: &Member<'_>) {
    if !needs_hash(member) {
        return;
    }
    match of(member.set) {
        None => {
            // Two adopted sets may have the same template, and get their hashes at the same time.
            let position =
                fleet.members.iter().take_while(|m| m.set.id() != member.set.id()).count();
            let identity = Identity::of(&set.spec.template);
            let salts = (0..i32::MAX).skip(position).step_by(fleet.members.len().max(1));
            let taken =
                |hash: &str| fleet.members.iter().any(|member| of(member.set) == Some(hash));
            let hash = salts.map(|salt| identity.hash(salt)).find(|hash| !taken(hash));
            set.spec
                .template
                .metadata
                .labels
                .extend(hash.map(|hash| (TEMPLATE_HASH.to_owned(), hash)));
        }
        Some(hash) => {
            let labelled =
                member.machines.iter().all(|machine| machine.label(TEMPLATE_HASH) == Some(hash));
            if labelled && is_current(member.set) {
                select_by(set, hash);
            }
        }
    }
}

/// Failed and draining machines get the label too, or the set would lose them.
pub(super) fn machine_writes(fleet: &Fleet<'_>) -> Vec<Step> {
    let mut writes = Vec::new();
    for member in fleet.members.iter().filter(|m| needs_hash(m) && is_current(m.set)) {
        let Some(hash) = of(member.set) else { continue };
        let lacking =
            member.machines.iter().filter(|machine| machine.label(TEMPLATE_HASH) != Some(hash));
        writes.extend(lacking.filter_map(|m| Step::edit(*m, |m| m.set_label(TEMPLATE_HASH, hash))));
    }
    writes
}

/// A selector that speaks of the label in any way is left alone: the label could contradict it.
fn needs_hash(member: &Member<'_>) -> bool {
    let Some(selector) = &member.set.spec.selector else { return false };
    let in_labels = selector.match_labels.iter().any(|labels| labels.contains_key(TEMPLATE_HASH));
    let in_expressions =
        selector.match_expressions.iter().flatten().any(|e| e.key == TEMPLATE_HASH);
    !(in_labels || in_expressions || member.is_claiming || member.problem.is_some())
}

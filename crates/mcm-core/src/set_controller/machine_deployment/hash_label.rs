//! Gives an adopted set the `machine-template-hash` label, which tells its machines from those of
//! the deployment's other sets.
//!
//! The template gets it first, then the machines, and the selector last, so that no machine is ever
//! outside the selector.

use mcm_api::MachineSet;
use mcm_api::keys::label::TEMPLATE_HASH;

use super::tree::{ChildSet, DeploymentTree};
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_set::status::has_observed_spec;
use crate::set_controller::template::TemplateIdentity;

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

/// Adds the hash to the set's template or, once all its machines have it, to its selector.
pub(super) fn advance(set: &mut MachineSet, tree: &DeploymentTree<'_>, child: &ChildSet<'_>) {
    if !needs_hash(child) {
        return;
    }
    match of(child.set) {
        None => {
            // Two adopted sets with one template get their hashes at once, so each uses other
            // salts.
            let position =
                tree.sets.iter().take_while(|other| other.set.id() != child.set.id()).count();
            let identity = TemplateIdentity::of(&set.spec.template);
            let salts = (0..i32::MAX).skip(position).step_by(tree.sets.len().max(1));
            let taken = |hash: &str| tree.sets.iter().any(|other| of(other.set) == Some(hash));
            let hash = salts.map(|salt| identity.hash(salt)).find(|hash| !taken(hash));
            let labels = &mut set.spec.template.metadata.labels;
            labels.extend(hash.map(|hash| (TEMPLATE_HASH.to_owned(), hash)));
        }
        Some(hash) => {
            let labelled = child
                .roster
                .machines(tree.store)
                .all(|machine| machine.label(TEMPLATE_HASH) == Some(hash));
            if labelled && has_observed_spec(child.set) {
                select_by(set, hash);
            }
        }
    }
}

/// Labels the machines. Failed and terminating ones too, or the new selector would miss them.
pub(super) fn machine_writes(tree: &DeploymentTree<'_>) -> Vec<Step> {
    let mut writes = Vec::new();
    for child in tree.sets.iter().filter(|child| needs_hash(child) && has_observed_spec(child.set))
    {
        let Some(hash) = of(child.set) else { continue };
        let lacking = child
            .roster
            .machines(tree.store)
            .filter(|machine| machine.label(TEMPLATE_HASH) != Some(hash));
        writes.extend(lacking.filter_map(|m| Step::edit(m, |m| m.set_label(TEMPLATE_HASH, hash))));
    }
    writes
}

/// A selector that mentions the label in any way is left alone: a hash could contradict it.
fn needs_hash(child: &ChildSet<'_>) -> bool {
    let Some(selector) = &child.set.spec.selector else { return false };
    let in_labels = selector.match_labels.iter().any(|labels| labels.contains_key(TEMPLATE_HASH));
    let in_expressions =
        selector.match_expressions.iter().flatten().any(|e| e.key == TEMPLATE_HASH);
    !(in_labels || in_expressions || child.is_adopting || !child.is_valid())
}

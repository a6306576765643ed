//! Which sets belong to a deployment, whose selector may have changed since it made them.

use std::collections::BTreeMap;

use kube::ResourceExt;
use mcm_api::{MachineDeployment, MachineSet};

use super::fleet::Fleet;
use crate::object::{Kind, Meta, Scope};
use crate::plan::Event;
use crate::set_controller::ownership::{Claim, Selection};
use crate::store::Store;

/// A deployment keeps the sets that its own change of selector has left behind, and rolls them.
/// It releases only a set that someone has relabelled.
pub(crate) fn sets<'a>(deployment: &MachineDeployment, store: &'a Store) -> Claim<'a, MachineSet> {
    let selection = Selection::of(deployment.spec.selector.as_ref()).ok();
    let mut claim = Claim::of(deployment, selection.as_ref(), store);
    claim.owned.extend(claim.strayed.extract_if(.., |set| has_original_labels(set)));
    claim.owned.sort_by_key(|set| set.name());
    claim
}

/// A deployment makes each set with labels that the set's own selector matches.
fn has_original_labels(set: &MachineSet) -> bool {
    Selection::of(set.spec.selector.as_ref()).is_ok_and(|own| own.matches(set.labels()))
}

pub(super) fn release_warning(deployment: &MachineDeployment, set: &MachineSet) -> Event {
    let message = format!(
        "spec.selector does not match the labels of MachineSet {}, so the set is released. It \
         keeps its machines until you delete it",
        set.name()
    );
    Event::warning(deployment, "MachineSetReleased", message)
}

/// A scope that covers the machines of all sets, also of those made under an earlier selector.
pub(super) fn machine_scope(fleet: &Fleet<'_>, selection: &Selection<'_>) -> Scope {
    let mut shared: BTreeMap<_, _> =
        selection.labels().map(|(key, value)| (key.clone(), value.clone())).collect();
    for member in fleet.members.iter().filter(|member| member.is_in_play()) {
        let labels = &member.set.spec.template.metadata.labels;
        shared.retain(|key, value| labels.get(key) == Some(value));
    }
    if shared.is_empty() {
        Scope::All(Kind::Machine)
    } else {
        Scope::Labelled(Kind::Machine, shared)
    }
}

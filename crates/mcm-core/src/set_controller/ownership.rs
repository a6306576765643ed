//! Adoption and release by selector, like client-go's `ControllerRefManager`. A set claims
//! Machines, and a deployment claims sets.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use mcm_api::keys::label;
use mcm_api::{MachineDeployment, MachineSet};

use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef, Scope, Typed, is_label};
use crate::plan::{CONTINUE, Flow, Plan, STOP, Step};
use crate::store::{Index, Store, children};

/// A selector that is well-formed and does not select everything.
pub(crate) struct ValidSelector<'a> {
    selector: Selector,
    labels: Option<&'a BTreeMap<String, String>>,
}

impl<'a> ValidSelector<'a> {
    pub(crate) fn of(given: Option<&'a LabelSelector>) -> Result<Self, String> {
        let given = given.ok_or("spec.selector is missing")?;
        let selector = Selector::try_from(given.clone())
            .map_err(|error| format!("spec.selector.matchExpressions: {}", error.0))?;
        if selector.selects_all() {
            return Err("spec.selector is empty".to_owned());
        }
        let labels = given.match_labels.as_ref().filter(|labels| !labels.is_empty());
        match labels.into_iter().flatten().find(|(key, value)| !is_label(key, value)) {
            Some((key, value)) => {
                Err(format!("spec.selector.matchLabels: {key}={value} is not a valid label"))
            }
            None => Ok(Self { selector, labels }),
        }
    }

    pub(crate) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }

    /// The labels that every selected object carries.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a> {
        self.labels.into_iter().flatten()
    }

    /// The scope of a live list that returns at least every selected object.
    pub(crate) fn scope(&self, kind: Kind) -> Scope {
        self.labels.map_or(Scope::All(kind), |labels| Scope::Labelled(kind, labels.clone()))
    }
}

/// Whether the selector is valid and matches the labels.
pub(super) fn selects(selector: Option<&LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    ValidSelector::of(selector).is_ok_and(|selector| selector.matches(labels))
}

/// The objects that an owner controls or should adopt, each list in order of name.
pub(crate) struct ClaimedChildren<'a, C> {
    pub(crate) owned: Vec<&'a C>,
    /// Selected, and without a controller.
    pub(crate) adoptable: Vec<&'a C>,
    /// Controlled by the owner but no longer selected, and so to be released.
    pub(super) unselected: Vec<&'a C>,
}

impl<'a, C: Typed + 'a> ClaimedChildren<'a, C> {
    /// Without a valid selector, the owner references alone decide.
    pub(crate) fn of<O: Typed>(
        owner: &O,
        selector: Option<&ValidSelector<'_>>,
        store: &'a Store,
    ) -> Self {
        let selected = |child: &&C| selector.is_none_or(|s| s.matches(child.labels()));
        let (owned, unselected) = children(owner, store).partition(selected);
        Self { owned, adoptable: adoptable(owner, selector, store), unselected }
    }
}

/// The objects without a controller that the owner selects, in order of name.
pub(super) fn adoptable<'a, C: Typed + 'a, O: Typed>(
    owner: &O,
    selector: Option<&ValidSelector<'_>>,
    store: &'a Store,
) -> Vec<&'a C> {
    let Some(selector) = selector.filter(|_| !owner.is_deleting()) else { return Vec::new() };
    let ownerless = store.find::<C>(Index::Controller, "").map(Arc::as_ref);
    let is_free = |child: &&C| !child.is_deleting() && child.label(label::RETAINED_FROM).is_none();
    ownerless.filter(is_free).filter(|child| selector.matches(child.labels())).collect()
}

/// Plans the adoptions and releases, and stops the reconcile until none is left.
pub(super) fn adopt_and_release<C: Typed, O: Typed>(
    owner: &O,
    adoptable: &[&C],
    unselected: &[&C],
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    if adoptable.is_empty() && unselected.is_empty() {
        return CONTINUE;
    }
    // The garbage collector would delete a child that is adopted by an owner that is gone.
    view.refresh(ObjectRef::of(owner), plan)?;
    for child in adoptable {
        plan.push(Step::edit(*child, |child| set_controller_reference(child, owner)));
    }
    plan.push(unselected.iter().filter_map(|child| release(*child, owner)));
    STOP
}

/// Makes `owner` the controller, and keeps other owners. Its reference comes first, because the
/// autoscaler reads no other.
pub(super) fn set_controller_reference<C: Typed, O: Typed>(child: &mut C, owner: &O) {
    let references = child.owner_references_mut();
    references.retain(|other| other.controller != Some(true) && other.uid != owner.id());
    let reference = OwnerReference {
        api_version: O::api_version(&()).into_owned(),
        kind: O::kind(&()).into_owned(),
        name: owner.name().to_owned(),
        uid: owner.id().to_owned(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    };
    references.insert(0, reference);
}

pub(super) fn release<C: Typed, O: Typed>(child: &C, owner: &O) -> Option<Step> {
    Step::edit(child, |child| child.owner_references_mut().retain(|other| other.uid != owner.id()))
}

/// The sets of a deployment. It keeps those that a change of its own selector has left unselected,
/// and rolls them like any old set. It releases only a set that someone has relabelled.
pub(crate) fn claim_sets<'a>(
    deployment: &MachineDeployment,
    store: &'a Store,
) -> ClaimedChildren<'a, MachineSet> {
    let selector = ValidSelector::of(deployment.spec.selector.as_ref()).ok();
    let mut claim = ClaimedChildren::of(deployment, selector.as_ref(), store);
    // A set is created with labels that its own selector matches, so a mismatch is a relabelling.
    let has_own_labels = |set: &mut &MachineSet| selects(set.spec.selector.as_ref(), set.labels());
    claim.owned.extend(claim.unselected.extract_if(.., has_own_labels));
    claim.owned.sort_by_key(|set| set.name());
    claim
}

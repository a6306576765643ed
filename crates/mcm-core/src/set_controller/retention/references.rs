//! The owner references of a retained machine. They show Gardener's programs a pool for it, and
//! give no set, deployment or garbage collector any power over it.
//!
//! Gardener's autoscaler stops scaling up every pool if it finds a Node's Machine, and the *names*
//! in the first owner references do not lead through a MachineSet to one of its deployments.
//! Gardener's migration saves a Machine that has owners only under the name of an owner of the
//! *kind* `MachineSet`. Neither reads a reference's API version or UID.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use crate::domain::node_identity::node_of;
use crate::domain::retention::{is_protected_from_cascade, origin_named};
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::template::revision;
use crate::store::{Store, children};

/// No API server serves this, so the garbage collector cannot find such an owner to be gone.
const UNSERVED_API_VERSION: &str = "retained.machine.sapcloud.io/v1alpha1";

/// Brings the references up to date. A machine without an `origin` is not retained, and loses them.
pub(super) fn sync(machine: &Machine, origin: Option<&str>, store: &Store) -> Option<Step> {
    let has_node = node_of(store, machine).is_some();
    // The Machine is about to go, and a write would only conflict with its finalizer's removal.
    if machine.is_deleting() && !has_node && !is_protected_from_cascade(machine) {
        return None;
    }
    let mut wanted = Vec::new();
    let origin = origin.filter(|_| machine.controller().is_none());
    if let Some(pool) = origin.and_then(|origin| pool_for(origin, store)) {
        // Without a Node the autoscaler would take the machine for a scale-up that has failed, and
        // remove a replica for it. A Machine that it cannot place is harmless then.
        let set = newest_set(pool, store).filter(|_| has_node);
        wanted.extend(set.map(|set| by_name(set.name(), store)));
        // Unlike the set's name, the deployment's stays valid when nobody updates the references.
        wanted.extend([by_name(pool.name(), store), to_itself(machine)]);
    }
    let others = machine.owner_references().iter().filter(|it| !is_ours(it, machine));
    wanted.extend(others.cloned());
    (wanted != machine.owner_references()).then_some(())?;
    let references = Some(wanted).filter(|all| !all.is_empty());
    Step::edit(machine, |machine| machine.metadata.owner_references = references)
}

pub(in crate::set_controller) fn are_on(machine: &Machine) -> bool {
    machine.owner_references().iter().any(|it| it.api_version == UNSERVED_API_VERSION)
}

fn is_ours(reference: &OwnerReference, machine: &Machine) -> bool {
    reference.api_version == UNSERVED_API_VERSION
        || (reference.kind == Machine::kind(&()) && reference.name == machine.name())
}

/// The deployment that the machine has left, or else the oldest: the autoscaler may not know a new
/// one yet. One that is being deleted comes last, as the autoscaler has forgotten it already.
fn pool_for<'a>(origin: &str, store: &'a Store) -> Option<&'a MachineDeployment> {
    let deployments = store.all::<MachineDeployment>().map(AsRef::as_ref);
    deployments.min_by_key(|it| (it.is_deleting(), origin_named(it.name()) != origin, it.created()))
}

/// The set that outlasts the others. It must not be an old one, because Gardener waits for the
/// machines of old sets in a manual in-place update.
fn newest_set<'a>(deployment: &MachineDeployment, store: &'a Store) -> Option<&'a MachineSet> {
    children::<MachineSet, _>(deployment, store).max_by_key(|it| (!it.is_deleting(), revision(it)))
}

fn by_name(name: &str, store: &Store) -> OwnerReference {
    OwnerReference {
        api_version: UNSERVED_API_VERSION.to_owned(),
        kind: MachineSet::kind(&()).into_owned(),
        name: name.to_owned(),
        uid: format!("{}.{name}", store.namespace()),
        ..OwnerReference::default()
    }
}

/// An owner that exists as long as the Machine does. It would keep the Machine even from a garbage
/// collector that took an unknown API version for a missing owner.
fn to_itself(machine: &Machine) -> OwnerReference {
    OwnerReference {
        api_version: Machine::api_version(&()).into_owned(),
        kind: Machine::kind(&()).into_owned(),
        name: machine.name().to_owned(),
        uid: machine.id().to_owned(),
        ..OwnerReference::default()
    }
}

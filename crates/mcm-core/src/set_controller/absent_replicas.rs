//! Gives an autoscaled deployment its `spec.replicas` back when a manifest has removed the field.
//!
//! On any other deployment an absent count is 0: that is how Gardener hibernates a cluster.

use mcm_api::keys::annotation::{DESIRED_REPLICAS, GROUP_MAX_SIZE, GROUP_MIN_SIZE};
use mcm_api::{MachineDeployment, MachineSet};

use super::ownership::claim_sets;
use super::template::revision;
use crate::object::{Kind, Meta};
use crate::plan::{Event, Step};
use crate::store::Store;

/// The size bounds that make a deployment a node group of the autoscaler.
pub(super) const BOUNDS: [&str; 2] = [GROUP_MIN_SIZE, GROUP_MAX_SIZE];

/// The replicas that have yet to be written back. Until then `spec.replicas` decodes as 0, which
/// must not be acted on.
pub(super) fn pending(deployment: &MachineDeployment, store: &Store) -> Option<i32> {
    let object = store.object(Kind::MachineDeployment, deployment.name())?;
    if !object.omits_replicas() || deployment.is_deleting() {
        return None;
    }
    let claim = claim_sets(deployment, store);
    let sets = [claim.owned, claim.adoptable].concat();
    let latest = *sets.iter().max_by_key(|set| (revision(set), set.created()))?;
    // `kubectl replace` removes the bounds together with the replicas, but the set keeps its copy.
    let is_autoscaled = has_bounds(deployment) || has_bounds(latest);
    Some(present_size(&sets, latest)).filter(|size| is_autoscaled && *size > 0)
}

pub(super) fn restore(deployment: &MachineDeployment, store: &Store) -> Option<Step> {
    let replicas = pending(deployment, store)?;
    let message = format!(
        "spec.replicas was absent from an autoscaled deployment, and is set to the present size \
         of {replicas}. To remove all machines, set it to 0"
    );
    let step = Step::edit(deployment, |deployment| deployment.spec.replicas = replicas)?;
    Some(step.then(Event::warning(deployment, "ReplicasRestored", message)))
}

fn has_bounds(object: &impl Meta) -> bool {
    BOUNDS.iter().any(|key| object.annotation(key).is_some())
}

/// The replicas that the deployment had. In a rollout the sets' sizes do not add up to them, and
/// under `Recreate` all are 0 for a while, so the sets' `desired-replicas` annotation comes first.
fn present_size(sets: &[&MachineSet], latest: &MachineSet) -> i32 {
    let sized_for = |set: &MachineSet| set.annotation(DESIRED_REPLICAS)?.parse::<i32>().ok();
    let active = || sets.iter().filter(|set| set.spec.replicas > 0);
    let total = active().map(|set| set.spec.replicas).fold(0, i32::saturating_add);
    let counts = active().map(|set| sized_for(set).unwrap_or(total).max(set.spec.replicas));
    counts.max().or_else(|| sized_for(latest)).unwrap_or(0)
}

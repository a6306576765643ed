//! `suspend` and `unsuspend`, for a deployment or for a set that has none.
//!
//! The machine controller reads the sets' copies of the annotation. The plugin writes those too, so
//! that the emergency stop works while the set controller is down.

use std::collections::BTreeSet;

use jiff::Timestamp;
use mcm_api::keys::annotation::SUSPEND_UNTIL;
use mcm_api::{MachineDeployment, MachineSet};
use serde_json::json;

use super::PlannedChange;
use crate::domain::pool_settings::{HasTemplate, is_off};
use crate::domain::suspension::Suspension;
use crate::inspect::{NotFound, Snapshot};
use crate::object::{Kind, Meta, ObjectRef, Typed};
use crate::plan::Request;
use crate::set_controller::ownership::claim_sets;
use crate::store::children;

const FOREVER: &str = "forever";

/// A deployment, or a set that has none.
#[derive(Clone, Copy)]
enum PoolOwner<'a> {
    Deployment(&'a MachineDeployment),
    Set(&'a MachineSet),
}

/// The change to one pool, with the kind and name of its deployment or set.
pub type PoolChange = (Kind, String, PlannedChange);

impl Snapshot {
    /// Plans the emergency stop of the named deployment, or else of every pool. Without `end` it
    /// lasts until it is lifted. A suspension that lasts longer stays as it is.
    pub fn suspend(
        &self,
        deployment: Option<&str>,
        end: Option<Timestamp>,
    ) -> Result<Vec<PoolChange>, NotFound> {
        let value = end.map_or(FOREVER.to_owned(), |end| end.to_string());
        let change = |pool| match pool {
            PoolOwner::Deployment(it) => self.suspend_pool(it, &self.sets_of(it), &value),
            PoolOwner::Set(set) => self.suspend_pool(set, &[], &value),
        };
        Ok(self.pools(deployment)?.into_iter().map(change).collect())
    }

    /// Plans the end of the named deployment's suspension, or else of every pool's.
    pub fn unsuspend(&self, deployment: Option<&str>) -> Result<Vec<PoolChange>, NotFound> {
        let change = |pool| match pool {
            PoolOwner::Deployment(it) => self.unsuspend_pool(it, &self.sets_of(it)),
            PoolOwner::Set(set) => self.unsuspend_pool(set, &[]),
        };
        Ok(self.pools(deployment)?.into_iter().map(change).collect())
    }

    fn pools(&self, deployment: Option<&str>) -> Result<Vec<PoolOwner<'_>>, NotFound> {
        if let Some(name) = deployment {
            return Ok(vec![PoolOwner::Deployment(self.get(name)?)]);
        }
        let deployments = || self.store.all::<MachineDeployment>();
        let owned: BTreeSet<_> =
            deployments().flat_map(|it| self.sets_of(it)).map(Meta::id).collect();
        let others = self.store.all::<MachineSet>().filter(|set| !owned.contains(set.id()));
        let pools = deployments().map(|it| PoolOwner::Deployment(it));
        Ok(pools.chain(others.map(|set| PoolOwner::Set(set))).collect())
    }

    /// The owner references count whatever the selector says, since that may be invalid.
    fn sets_of<'a>(&'a self, deployment: &'a MachineDeployment) -> Vec<&'a MachineSet> {
        let adoptable = claim_sets(deployment, &self.store).adoptable;
        children(deployment, &self.store).chain(adoptable).collect()
    }

    fn suspend_pool<K: Typed + HasTemplate>(
        &self,
        owner: &K,
        sets: &[&MachineSet],
        value: &str,
    ) -> PoolChange {
        let mut edited = owner.clone();
        edited.set_annotation(SUSPEND_UNTIL, value);
        let (present, asked) = (Suspension::on(owner, self.now), Suspension::on(&edited, self.now));
        let wanted = present.max(asked);
        let end = wanted.and_then(Suspension::end);
        let until = end.map_or("until it is unsuspended".to_owned(), |end| format!("until {end}"));
        let outcome = match wanted {
            None => format!("is not suspended, because {value} has passed"),
            _ if present > asked => {
                format!(
                    "is suspended for longer already, {until}; change {SUSPEND_UNTIL} to shorten that"
                )
            }
            _ => format!("suspended {until}"),
        };
        let value = end.map_or(FOREVER.to_owned(), |end| end.to_string());
        // The deployment comes first, or the set controller would take the sets' annotations back.
        let own = (present < wanted).then(|| annotate(owner, Some(&value)));
        let lagging = sets.iter().filter(|set| Suspension::on(**set, self.now) < wanted);
        let requests = own.into_iter().chain(lagging.map(|set| annotate(*set, Some(&value))));
        let change = PlannedChange { requests: requests.collect(), outcome, ..Default::default() };
        (K::KIND, owner.name().to_owned(), change)
    }

    fn unsuspend_pool<K: Typed + HasTemplate>(
        &self,
        owner: &K,
        sets: &[&MachineSet],
    ) -> PoolChange {
        let lifted = Vec::from_iter(sets.iter().copied().filter(|set| has_own_value(*set)));
        let lift = |it: &mut K| it.remove_annotation(SUSPEND_UNTIL);
        let mut edited = owner.clone();
        let own = has_own_value(owner).then(|| {
            lift(&mut edited);
            // Someone may have suspended the pool anew since the snapshot.
            let mut request = annotate(owner, None);
            if let Request::Patch { body, .. } = &mut request {
                body["metadata"]["resourceVersion"] = json!(owner.meta().resource_version);
            }
            request
        });
        let requests = own.into_iter().chain(lifted.iter().map(|set| annotate(*set, None)));
        let mut change = PlannedChange { requests: requests.collect(), ..Default::default() };
        let was_suspended = Suspension::on(owner, self.now).is_some()
            || lifted.iter().any(|set| Suspension::on(*set, self.now).is_some());
        if let Some(suspension) = Suspension::on(&edited, self.now) {
            change.outcome = format!(
                "is still suspended by its node template: {suspension}. Change the template, or \
                 override it with the annotation {SUSPEND_UNTIL}=none"
            );
        } else if was_suspended {
            change.outcome = "unsuspended".to_owned();
            let later = self.assuming(|object| {
                if object.uid() == owner.id() {
                    object.get_mut::<K>().into_iter().for_each(|it| *it = edited.clone());
                } else if lifted.iter().any(|set| set.id() == object.uid()) {
                    let set = object.get_mut::<MachineSet>();
                    set.into_iter().for_each(|set| set.remove_annotation(SUSPEND_UNTIL));
                }
            });
            let warning = "These machines are then due for deletion, with their VMs:";
            let due = later.due_for_deletion(K::KIND, owner.name());
            change = change.risking(&due, warning, &later.store);
        } else {
            change.outcome = "is not suspended".to_owned();
        }
        (K::KIND, owner.name().to_owned(), change)
    }
}

/// `none` is left alone, because it may override a suspension in the node template.
fn has_own_value(object: &impl Meta) -> bool {
    object.annotation(SUSPEND_UNTIL).is_some_and(|value| !is_off(value.trim()))
}

/// Has only the UID as its precondition. In an emergency the controllers write statuses all the
/// time, and the stop must not lose a race against each of them.
fn annotate<K: Typed>(object: &K, value: Option<&str>) -> Request {
    let body = json!({"metadata": {"uid": object.id(), "annotations": {SUSPEND_UNTIL: value}}});
    Request::Patch { object: ObjectRef::of(object), status: false, body }
}

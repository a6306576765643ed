//! Whether a failed machine is deleted or retained.

use std::str::FromStr;

use mcm_api::keys::annotation::{EFFECTIVE_RECLAIM_POLICY, MAX_RETAINED_MACHINES, RECLAIM_POLICY};
use mcm_api::{Machine, MachineDeployment, MachineSet};
use serde::{Deserialize, Serialize};

use super::{
    awaits_retention, has_force_label_true, is_failing, is_leaving, is_protected_from_cascade,
    may_hold_data,
};
use crate::domain::node_identity::node_of;
use crate::object::Meta;
use crate::store::{Store, owner_of};

/// What becomes of a failed machine that was once a member of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    /// The machine is deleted with its VM.
    #[default]
    Delete,
    /// The machine leaves its set, and lives until a person deletes it.
    Retain,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("valid values are Delete and Retain (also spelt Orphan)")]
pub struct InvalidPolicy;

impl FromStr for ReclaimPolicy {
    type Err = InvalidPolicy;

    fn from_str(text: &str) -> Result<Self, InvalidPolicy> {
        match text {
            "Delete" => Ok(Self::Delete),
            "Retain" | "Orphan" => Ok(Self::Retain),
            _ => Err(InvalidPolicy),
        }
    }
}

/// Whether a set retains its failed machines, and how many at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RetentionPolicy {
    pub(crate) retains: bool,
    pub(crate) cap: usize,
}

impl RetentionPolicy {
    /// The policy in force for a set, given that of the flags. While the set's copy differs from its
    /// deployment's annotations, machines are retained if either says so.
    pub(crate) fn for_set(self, set: &MachineSet, store: &Store) -> Self {
        let own = self.overridden_by(set);
        owner_of::<MachineDeployment, _>(set, store).map_or(own, |deployment| {
            let wanted = self.overridden_by(deployment);
            Self { retains: own.retains || wanted.retains, cap: wanted.cap }
        })
    }

    fn overridden_by(self, object: &impl Meta) -> Self {
        let retains = object.annotation(RECLAIM_POLICY).map(|policy| policy != "Delete");
        let cap = object.annotation(MAX_RETAINED_MACHINES).and_then(|text| text.parse().ok());
        Self { retains: retains.unwrap_or(self.retains), cap: cap.unwrap_or(self.cap) }
    }
}

/// Whether the machine must be retained wherever it would otherwise be deleted.
pub(crate) fn must_retain(machine: &Machine, policy: RetentionPolicy, store: &Store) -> bool {
    let node = || node_of(store, machine);
    is_leaving(machine)
        || (policy.retains
            && !machine.is_deleting()
            && (is_failing(machine, node()) || awaits_retention(machine))
            && !has_force_label_true(machine)
            && may_hold_data(machine, node()))
        || (machine.is_deleting() && is_protected_from_cascade(machine))
}

/// Whether any annotation asks to retain the set's machines. This is how the machine controller
/// learns the policy, since it cannot see the flags of the machineset controller.
pub(crate) fn is_annotated_to_retain(set: &MachineSet, owner: Option<&MachineDeployment>) -> bool {
    let policies = [
        set.annotation(EFFECTIVE_RECLAIM_POLICY),
        set.annotation(RECLAIM_POLICY),
        owner.and_then(|deployment| deployment.annotation(RECLAIM_POLICY)),
    ];
    policies.into_iter().flatten().any(|policy| policy != "Delete")
}

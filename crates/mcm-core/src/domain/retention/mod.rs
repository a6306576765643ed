//! The rules of retention: under the reclaim policy `Retain`, a failed machine that may hold data
//! leaves its set, and keeps its VM until a person deletes it.
//!
//! This file reads a Machine's retention state. The set controller writes that state.

mod cap;
mod cause;
mod node;
mod origin;
mod policy;

use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, Phase};

pub(crate) use self::cap::Reservations;
pub(crate) use self::cause::RetentionCause;
pub(crate) use self::node::set_autoscaler_taints;
pub(crate) use self::origin::{
    all_retained, origin_named, origin_of, origin_of_set, retained_from,
};
pub use self::policy::{InvalidPolicy, ReclaimPolicy};
pub(crate) use self::policy::{RetentionPolicy, is_annotated_to_retain, must_retain};
use super::description::says_vm_vanished;
use super::node_identity::{has_joined, is_migrated};
use crate::object::{Meta, Node};

/// Whether the machine has left its set to be retained.
pub(crate) fn is_retained(machine: &Machine) -> bool {
    machine.label(label::RETAINED_FROM).is_some()
}

/// Whether the failed machine waits in its set, unreplaced, because the cap on retained machines is
/// reached.
pub(crate) fn awaits_retention(machine: &Machine) -> bool {
    // A control plane migration restores a Machine without its phase.
    matches!(machine.phase(), Phase::Failed | Phase::Unset)
        && machine.annotation(annotation::AWAITING_RETENTION).is_some()
}

/// Whether the machine is retained or about to be. Deleting its Node then does not delete it.
pub(crate) fn is_retained_or_pending(machine: &Machine) -> bool {
    is_retained(machine)
        || awaits_retention(machine)
        || machine.annotation(annotation::LEAVING_FOR_RETENTION).is_some()
}

/// Whether the machine has failed, or may be about to fail.
pub(crate) fn is_failing(machine: &Machine, node: Option<&Node>) -> bool {
    match machine.phase() {
        Phase::Failed | Phase::Unknown | Phase::InPlaceUpdateFailed => true,
        // A migration has restored the Machine without its status, and it has not been seen healthy
        // since.
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => match node {
            Some(node) => is_migrated(machine, node),
            None => machine.annotation(annotation::JOIN_DURATION).is_some(),
        },
        _ => false,
    }
}

/// Whether the machine's VM has vanished or was never made, so that there is nothing to retain.
pub(crate) fn has_no_vm(machine: &Machine, node: Option<&Node>) -> bool {
    let never_made = machine.spec.provider_id.is_empty()
        && machine.node_name().is_none()
        && !has_joined(machine, node);
    never_made || (*machine.phase() == Phase::Failed && says_vm_vanished(machine))
}

/// Whether the machine's VM may hold data of the cluster.
pub(crate) fn may_hold_data(machine: &Machine, node: Option<&Node>) -> bool {
    has_joined(machine, node) && !has_no_vm(machine, node)
}

/// Whether Kubernetes' garbage collector deletes the children of this owner itself.
pub(crate) fn is_deleted_in_foreground(owner: &impl Meta) -> bool {
    owner.is_deleting() && owner.has_finalizer(finalizer::FOREGROUND_DELETION)
}

/// Whether the Machine is marked because a foreground deletion of its owner may delete it. Such a
/// deletion is the garbage collector's, and does not show that a person wants the VM gone.
pub(crate) fn has_cascade_mark(machine: &Machine) -> bool {
    machine.annotation(annotation::KEPT_FROM_CASCADE).is_some()
}

/// Whether the cascade mark blocks the VM's deletion. The label `force-deletion=True` lifts that.
pub(crate) fn is_protected_from_cascade(machine: &Machine) -> bool {
    has_cascade_mark(machine) && !has_force_label_true(machine)
}

/// Whether `force-deletion` is exactly `True`, as Gardener sets it on every Machine before it
/// hibernates or deletes a cluster.
pub(crate) fn has_force_label_true(machine: &Machine) -> bool {
    machine.label(label::FORCE_DELETION) == Some("True")
}

/// Whether the machine is to be retained, and stays in its set only until its replacement exists.
pub(crate) fn is_leaving(machine: &Machine) -> bool {
    machine.controller().is_some()
        && !machine.is_deleting()
        && origin_of(machine).is_some()
        && (is_retained(machine) || !has_force_label_true(machine))
}

/// Whether the garbage collector has deleted the Machine, for a foreground deletion of its set. A
/// Machine that was deleted before its set was deleted on purpose.
pub(crate) fn is_deleted_by_cascade(machine: &Machine, set: &impl Meta) -> bool {
    is_deleted_in_foreground(set) && set.deleted() <= machine.deleted()
}

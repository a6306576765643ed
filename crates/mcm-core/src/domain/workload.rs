//! Which pods of a Node are workload: those that a drain removes, and that would be lost with the VM.

use std::sync::Arc;

use mcm_api::keys::annotation;

use crate::object::{Meta, Object, Pod};

/// The pods that a drain may delete. Mirror pods and those of DaemonSets would come straight back,
/// and a pod that was deleted with no grace period is kept only by a finalizer.
pub(crate) fn deletable<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<&'a Arc<Pod>> {
    let stays = |pod: &Pod| belongs_to_node(pod) || is_deleted_for_good(pod);
    objects.into_iter().filter_map(Object::get::<Pod>).filter(|pod| !stays(pod)).collect()
}

/// Whether it is a mirror pod, or that of a DaemonSet.
pub(crate) fn belongs_to_node(pod: &Pod) -> bool {
    pod.annotation(annotation::MIRROR_POD).is_some()
        || pod.controller().is_some_and(|owner| owner.kind == "DaemonSet")
}

/// The pods that would be lost with the VM, including those that ask a drain to skip them.
pub(crate) fn workload<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<&'a Arc<Pod>> {
    deletable(objects).into_iter().filter(|pod| !has_ended(pod)).collect()
}

/// Whether nothing is left of the pod that a drain could wait for.
pub(crate) fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed")) || is_deleted_for_good(pod)
}

fn is_deleted_for_good(pod: &Pod) -> bool {
    pod.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0)
}

pub(crate) fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub(crate) fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.metadata.namespace.as_deref().unwrap_or_default(), pod.name())
}

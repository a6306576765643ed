//! Which pods a drain removes, and what it needs to know about them.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Pod};
use mcm_api::keys::annotation;

use super::Blocker;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, Object, ObjectRef, Scope};
use crate::plan::Verb;

/// The pods that a drain may delete. Mirror pods and those of DaemonSets would come straight back,
/// and a pod that was deleted with no grace period is kept only by a finalizer.
pub(super) fn deletable<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<&'a Arc<Pod>> {
    let stays = |pod: &Pod| {
        pod.annotation(annotation::MIRROR_POD).is_some()
            || pod.controller().is_some_and(|owner| owner.kind == "DaemonSet")
            || is_deleted_for_good(pod)
    };
    objects.into_iter().filter_map(Object::get::<Pod>).filter(|pod| !stays(pod)).collect()
}

/// The pods that would be lost with the VM.
pub(crate) fn workload<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<&'a Arc<Pod>> {
    deletable(objects).into_iter().filter(|pod| !has_ended(pod)).collect()
}

/// The workload, without the pending pods that a controller keeps binding to a Node that is gone.
pub(super) fn to_remove<'a>(
    node: Option<&Node>,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    let is_stranded =
        |pod: &Pod| node.is_none() && phase(pod) == Some("Pending") && pod.controller().is_some();
    workload(objects).into_iter().filter(|pod| !is_stranded(pod)).collect()
}

/// Whether nothing is left of the pod that a drain could wait for.
pub(super) fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed")) || is_deleted_for_good(pod)
}

fn is_deleted_for_good(pod: &Pod) -> bool {
    pod.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0)
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Whether the scheduler would put the pod on a Node with this taint: no value, and `NoSchedule`.
pub(super) fn tolerates(pod: &Pod, taint: &str) -> bool {
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(|toleration| {
        let [key, operator, value, effect] =
            [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
                .map(|field| field.as_deref().unwrap_or_default());
        matches!(effect, "" | "NoSchedule")
            && match operator {
                "Exists" => key.is_empty() || key == taint,
                _ => key == taint && value.is_empty(),
            }
    })
}

/// The Node's pods from a live list. `None` until the list that this plans is answered.
pub(super) fn list<'a>(
    ctx: &mut ReconcileContext<'a>,
    node: &str,
) -> Result<Option<&'a [Object]>, Blocker> {
    let listed = ctx.view.live_list(Scope::PodsOn(node.to_owned()), &mut ctx.plan);
    match (listed, ctx.view.failure(Verb::List, Kind::Pod)) {
        (None, Some(error)) => Err(Blocker::request_failed(error)),
        _ => Ok(listed),
    }
}

pub(super) fn claims(pod: &Pod) -> impl Iterator<Item = ObjectRef> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims.map(|claim| ObjectRef::new(Kind::PersistentVolumeClaim, namespace, &claim.claim_name))
}

pub(super) fn priority(pod: &Pod) -> i32 {
    pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0)
}

pub(super) fn grace_period(pod: &Pod) -> SignedDuration {
    seconds(pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or(30))
}

pub(super) fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.metadata.namespace.as_deref().unwrap_or_default(), pod.name())
}

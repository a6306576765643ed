//! Which pods a drain removes, and what it needs to know about them.

use std::sync::Arc;

use jiff::SignedDuration;

use super::Blocker;
use crate::domain::drain_rules::{self, is_skipped};
use crate::domain::near_miss::{self, MAX_FINDINGS};
use crate::domain::workload::{has_ended, phase, workload};
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, Node, Object, ObjectRef, Pod, Scope};
use crate::plan::Verb;

/// The workload, without the skipped pods, and without the pending ones that a controller keeps
/// binding to a Node that is gone.
pub(super) fn to_remove<'a>(
    node: Option<&Node>,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    let is_stranded =
        |pod: &Pod| node.is_none() && phase(pod) == Some("Pending") && pod.controller().is_some();
    workload(objects).into_iter().filter(|pod| !is_stranded(pod) && !is_skipped(pod)).collect()
}

/// Warns of the invalid rules and the misspelt keys of the pods that a drain finds.
pub(super) fn warn_of_slips(ctx: &mut ReconcileContext<'_>, listed: &[Object]) {
    let pods = || listed.iter().filter_map(Object::get::<Pod>).filter(|pod| !has_ended(pod));
    for message in pods().flat_map(|pod| drain_rules::problems(pod)).take(MAX_FINDINGS) {
        ctx.warn("InvalidAnnotation", message);
    }
    let findings = pods().flat_map(|pod| near_miss::of_pod(pod)).take(MAX_FINDINGS);
    near_miss::report(ctx.machine, findings.collect(), &mut ctx.plan);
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

//! Which pods a drain removes, and what it needs to know of them.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Pod};
use mcm_api::keys::annotation;

use super::Stall;
use crate::machines::pass::Pass;
use crate::meta::Meta;
use crate::object::{Kind, Object, ObjectRef};
use crate::request::{Scope, Verb};
use crate::time::seconds;

/// All but mirror pods and those of DaemonSets, which would come straight back.
pub(in crate::machines) fn evictable<'a>(
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    let stays = |pod: &Pod| {
        pod.annotation(annotation::MIRROR_POD).is_some()
            || pod.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    };
    objects.into_iter().filter_map(Object::get::<Pod>).filter(|pod| !stays(pod)).collect()
}

/// The pods that keep a Node from counting as drained.
pub(in crate::machines) fn remaining<'a>(
    _: Option<&Node>,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    evictable(objects)
}

/// The pods that would be lost with their VM.
pub(in crate::machines) fn workload<'a>(
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    evictable(objects)
}

/// The evictable pods by a live list. `None` means that the plan now asks for that list.
pub(super) fn list<'a>(
    pass: &mut Pass<'a>,
    node: &str,
) -> Result<Option<Vec<&'a Arc<Pod>>>, Stall> {
    let listed = pass.view.list(Scope::PodsOn(node.to_owned()), &mut pass.plan);
    match (listed, pass.view.failure(Verb::List, Kind::Pod)) {
        (None, Some(error)) => Err(Stall::request_failed(error)),
        _ => Ok(listed.map(evictable)),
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

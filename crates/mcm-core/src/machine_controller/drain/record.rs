//! Records which pods a drain must remove, to tell them from pods that return despite the cordon.
//!
//! Timestamps cannot decide this, because the pods and the cordon are dated by different clocks.

use std::collections::BTreeSet;
use std::sync::Arc;

use mcm_api::keys::annotation::DRAIN_RESIDENTS;
use serde::{Deserialize, Serialize};

use super::blocker::patch_node;
use super::{Blocker, pods};
use crate::domain::workload;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::DrainPurpose;
use crate::object::{Meta, Node, Object, Pod};
use crate::plan::{CONTINUE, Flow};

/// Stored in an annotation on the Node, and only if some pod can get past the cordon or taint.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DrainRecord {
    /// The ID of the drain that this record belongs to.
    drain: String,
    /// The UIDs of the pods on the Node when it was closed. Each is removed, whatever it tolerates.
    pods: BTreeSet<String>,
    /// The UIDs of the controllers whose pods set `nodeName` themselves, and so ignore a cordon.
    returning_owners: BTreeSet<String>,
}

/// The pods that the drain of a deletion has yet to remove.
pub(crate) fn remaining<'a>(
    node: Option<&Node>,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Arc<Pod>> {
    let purpose = DrainPurpose::Deletion { was_failed: false };
    let record = node.and_then(|node| DrainRecord::stored(node, purpose));
    let mut pods = pods::to_remove(node, objects);
    pods.retain(|pod| record.as_ref().is_none_or(|record| record.must_remove(pod, purpose)));
    pods
}

/// Removes the record of a drain that is over.
pub(crate) fn remove_outdated_record(node: &mut Node) {
    if DrainPurpose::ALL.into_iter().all(|purpose| DrainRecord::stored(node, purpose).is_none()) {
        node.remove_annotation(DRAIN_RESIDENTS);
    }
}

impl DrainRecord {
    /// The stored record of this drain, or else a new one of the pods in a live list.
    pub(super) fn find(node: Option<&Node>, purpose: DrainPurpose, listed: &[Object]) -> Self {
        node.and_then(|node| Self::stored(node, purpose)).unwrap_or_else(|| Self {
            drain: node.map(|node| drain_id(node, purpose)).unwrap_or_default(),
            pods: workload::workload(listed).iter().map(|pod| pod.id().to_owned()).collect(),
            returning_owners: BTreeSet::new(),
        })
    }

    fn stored(node: &Node, purpose: DrainPurpose) -> Option<Self> {
        let stored: Self = serde_json::from_str(node.annotation(DRAIN_RESIDENTS)?).ok()?;
        (stored.drain == drain_id(node, purpose)).then_some(stored)
    }

    pub(super) fn includes(&self, pod: &Pod) -> bool {
        self.pods.contains(pod.id())
    }

    /// Whether the drain removes the pod. That includes a pod that only raced with the cordon.
    pub(super) fn must_remove(&self, pod: &Pod, purpose: DrainPurpose) -> bool {
        let returns = pod.controller().is_some_and(|it| self.returning_owners.contains(&it.uid));
        self.includes(pod) || !(returns || pods::tolerates(pod, purpose.taint()))
    }

    /// Leaves the later pods of this pod's controller alone.
    pub(super) fn ignore_successors(&mut self, pod: &Pod) {
        self.returning_owners.extend(pod.controller().map(|owner| owner.uid.clone()));
    }

    /// Makes sure that the pod is removed, and none that replaces it.
    pub(super) fn add_and_ignore_successors(&mut self, pod: &Pod) {
        self.pods.insert(pod.id().to_owned());
        self.ignore_successors(pod);
    }

    /// Stops until the Node has the record, unless these pods need none.
    pub(super) fn store(
        &self,
        ctx: &mut ReconcileContext<'_>,
        purpose: DrainPurpose,
        present: &[&Arc<Pod>],
    ) -> Result<Flow, Blocker> {
        let is_needed = !self.returning_owners.is_empty()
            || present.iter().any(|pod| pods::tolerates(pod, purpose.taint()));
        if !is_needed {
            return Ok(CONTINUE);
        }
        let record = serde_json::to_string(self).unwrap_or_default();
        patch_node(ctx, |node| node.set_annotation(DRAIN_RESIDENTS, record))
    }
}

/// Falls back to the purpose, since a deletion may go on without its `Terminating` condition.
fn drain_id(node: &Node, purpose: DrainPurpose) -> String {
    purpose.id_on(node).unwrap_or_else(|| purpose.name().to_owned())
}

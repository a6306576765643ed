//! The taint that keeps new pods off the Nodes that a rollout will take.

use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::taint;

use crate::object::Node;

pub(super) const EFFECT: &str = "PreferNoSchedule";

pub(super) fn is_tainted(node: &Node) -> bool {
    node.spec.taints.iter().any(is_rollout_taint)
}

pub(super) fn is_rollout_taint(taint: &Taint) -> bool {
    taint.key == taint::PREFER_NO_SCHEDULE && taint.effect == EFFECT
}

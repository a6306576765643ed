//! The three reasons to drain a Node, and how each keeps new pods away.

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::node_condition::TERMINATING;
use mcm_api::keys::taint;

use super::update_stage;
use crate::domain::{conditions, preservation};

#[derive(Clone, Copy)]
pub(crate) enum Fence {
    /// The `Terminating` condition, then a cordon.
    Terminate {
        was_failed: bool,
    },
    Cordon,
    /// The caller has tainted the Node.
    Standing,
}

impl Fence {
    pub(super) const ALL: [Self; 3] =
        [Self::Terminate { was_failed: false }, Self::Cordon, Self::Standing];

    pub(super) fn purpose(self) -> &'static str {
        match self {
            Self::Terminate { .. } => "deletion",
            Self::Cordon => "in-place update",
            Self::Standing => "preservation",
        }
    }

    /// The taint that a pod has to tolerate to be scheduled through the fence.
    pub(super) fn taint(self) -> &'static str {
        match self {
            Self::Terminate { .. } | Self::Cordon => taint::UNSCHEDULABLE,
            Self::Standing => taint::PRESERVED,
        }
    }

    /// Tells a drain from the Node's earlier ones. `None` if the Node shows no such drain.
    pub(super) fn id_on(self, node: &Node) -> Option<String> {
        let time = match self {
            Self::Terminate { .. } => {
                conditions::find(node, TERMINATING)?.last_transition_time.as_ref()
            }
            Self::Cordon => update_stage::selection(node)?.last_transition_time.as_ref(),
            Self::Standing => preservation::taint_on(node)?.time_added.as_ref(),
        };
        let time = time.map(|time| format!(" of {}", time.0)).unwrap_or_default();
        Some(format!("For the {}{time}", self.purpose()))
    }
}

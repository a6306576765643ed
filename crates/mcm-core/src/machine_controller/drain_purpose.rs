//! The three reasons to drain a Node, and how each keeps new pods away.

use mcm_api::keys::node_condition::TERMINATING;
use mcm_api::keys::taint;

use super::update_stage;
use crate::domain::{conditions, preservation};
use crate::object::Node;

#[derive(Clone, Copy)]
pub(super) enum DrainPurpose {
    /// The Node gets the `Terminating` condition, and then a cordon.
    Deletion {
        was_failed: bool,
    },
    InPlaceUpdate,
    /// The caller has tainted the Node, so it needs no cordon.
    Preservation,
}

impl DrainPurpose {
    pub(super) const ALL: [Self; 3] =
        [Self::Deletion { was_failed: false }, Self::InPlaceUpdate, Self::Preservation];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Deletion { .. } => "deletion",
            Self::InPlaceUpdate => "in-place update",
            Self::Preservation => "preservation",
        }
    }

    /// The taint that a pod must tolerate to be scheduled on the Node during the drain.
    pub(super) fn taint(self) -> &'static str {
        match self {
            Self::Deletion { .. } | Self::InPlaceUpdate => taint::UNSCHEDULABLE,
            Self::Preservation => taint::PRESERVED,
        }
    }

    /// An ID that tells this drain from the Node's earlier ones. `None` if it shows no such drain.
    pub(super) fn id_on(self, node: &Node) -> Option<String> {
        let time = match self {
            Self::Deletion { .. } => {
                conditions::find(node, TERMINATING)?.last_transition_time.as_ref()
            }
            Self::InPlaceUpdate => update_stage::selection(node)?.last_transition_time.as_ref(),
            Self::Preservation => preservation::taint_on(node)?.time_added.as_ref(),
        };
        let time = time.map(|time| format!(" of {}", time.0)).unwrap_or_default();
        Some(format!("For the {}{time}", self.name()))
    }
}

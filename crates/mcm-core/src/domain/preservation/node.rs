//! How the Node of a preserved or retained machine shows that: a taint and a condition.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::{node_condition, taint};

use crate::domain::conditions;
use crate::domain::description::{Drained, PreservedMessage};
use crate::object::Node;
use crate::object::time::stamp;

const EFFECT: &str = "NoSchedule";

/// The taint of a Node whose failed machine is preserved or retained.
pub(crate) fn taint_on(node: &Node) -> Option<&Taint> {
    let mut taints = node.spec.taints.iter();
    taints.find(|taint| is_ours(taint))
}

/// Sets or removes the taint. A cordon is not used, since lifting it would undo a person's own.
pub(crate) fn set_taint(node: &mut Node, wanted: bool, now: Timestamp) {
    let taints = &mut node.spec.taints;
    if !wanted {
        taints.retain(|taint| !is_ours(taint));
    } else if !taints.iter().any(is_ours) {
        let (key, effect) = (taint::PRESERVED.to_owned(), EFFECT.to_owned());
        taints.push(Taint { key, effect, value: None, time_added: Some(stamp(now)) });
    }
}

fn is_ours(taint: &Taint) -> bool {
    taint.key == taint::PRESERVED && taint.effect == EFFECT
}

pub(crate) fn message_on(node: &Node) -> PreservedMessage {
    let condition = conditions::find(node, node_condition::PRESERVED);
    PreservedMessage::read(condition.and_then(|condition| condition.message.as_deref()))
}

/// Whether the Node of a preserved or retained machine has been drained.
pub(crate) fn is_drained_while_preserved(node: &Node) -> bool {
    message_on(node).drained == Drained::Yes
}

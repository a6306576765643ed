//! Saves memory by dropping, before Machines and Nodes are cached, the fields that only the machine
//! controller reads.
//!
//! It must not drop from a field that this controller writes, since a patch replaces a whole list.

use mcm_api::Machine;
use mcm_api::keys::node_condition;

use crate::domain::conditions::{AnyCondition, READY};
use crate::object::{Node, Object};

const CONDITIONS_READ: [&str; 3] =
    [node_condition::IN_PLACE_UPDATE, node_condition::PRESERVED, node_condition::TERMINATING];

pub(super) fn transform(object: &mut Object) {
    if let Some(status) = object.get_mut::<Machine>().and_then(|m| m.status.as_mut()) {
        drop_unread_conditions(&mut status.conditions);
    }
    if let Some(Node { status, .. }) = object.get_mut() {
        (status.capacity, status.volumes_attached) = Default::default();
        drop_unread_conditions(&mut status.conditions);
    }
}

fn drop_unread_conditions<C: AnyCondition>(conditions: &mut Vec<C>) {
    // `replace-on` may name any condition but `Ready`. On a healthy Node, few others are true.
    let may_be_notice = |it: &C| it.status() == "True" && it.kind() != READY;
    conditions.retain(|it| CONDITIONS_READ.contains(&it.kind()) || may_be_notice(it));
    conditions.shrink_to_fit();
}

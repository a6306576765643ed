//! Saves memory by dropping, before Machines and Nodes are cached, the fields that only the machine
//! controller reads.
//!
//! It must not drop from a field that this controller writes, since a patch replaces a whole list.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use mcm_api::Machine;
use mcm_api::keys::node_condition;

use crate::domain::conditions::READY;
use crate::object::Object;

const CONDITIONS_READ: [&str; 3] =
    [node_condition::IN_PLACE_UPDATE, node_condition::PRESERVED, node_condition::TERMINATING];

pub(super) fn transform(object: &mut Object) {
    if let Some(status) = object.get_mut::<Machine>().and_then(|m| m.status.as_mut()) {
        drop_unread_conditions(&mut status.conditions);
    }
    if let Some(status) = object.get_mut::<Node>().and_then(|node| node.status.as_mut()) {
        (status.capacity, status.volumes_attached) = (None, None);
        status.conditions.iter_mut().for_each(drop_unread_conditions);
    }
}

fn drop_unread_conditions(conditions: &mut Vec<NodeCondition>) {
    // `replace-on` may name any condition but `Ready`. On a healthy Node, few others are true.
    let may_be_notice = |it: &NodeCondition| it.status == "True" && it.type_ != READY;
    conditions.retain(|it| CONDITIONS_READ.contains(&it.type_.as_str()) || may_be_notice(it));
    conditions.shrink_to_fit();
}

//! `load-balancer-drain`: takes the Node of a deleted machine out of the load balancers, and keeps its
//! VM until their connections have ended. The pods are evicted meanwhile.

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::EXCLUDED_SINCE;
use mcm_api::keys::label::EXCLUDE_FROM_LOAD_BALANCERS;

use super::force::dead_from;
use crate::domain::planned_request::is_false;
use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{after, whole_second_from};
use crate::object::{Meta, Node};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadBalancerWait {
    /// The wait has passed, or the machine has none.
    Over,
    /// The Node lacks the label, or the time since which it has it.
    NotBegun,
    Until(Timestamp),
}

impl LoadBalancerWait {
    /// For a deleted machine. A dead Node and a forced deletion do not wait.
    pub(crate) fn of(ctx: &ReconcileContext<'_>) -> Self {
        let wait =
            ctx.limits.load_balancer.filter(|it| it.is_positive() && !ctx.is_force_deleted());
        let Some((wait, node)) = wait.zip(ctx.node) else { return Self::Over };
        let end = excluded_since(node, ctx.machine).map(|since| after(since, wait));
        match end.into_iter().chain(dead_from(ctx)).min() {
            Some(first) if first <= ctx.now => Self::Over,
            Some(first) if end.is_some() => Self::Until(first),
            _ => Self::NotBegun,
        }
    }
}

/// The edit of a deleted machine's Node that begins the wait. It labels the Node first and stores
/// the time when it is next applied, so that a slow or repeated request does not shorten the wait.
pub(super) fn exclusion<'a>(
    ctx: &ReconcileContext<'a>,
) -> Option<impl FnOnce(&mut Node) + use<'a>> {
    ctx.limits.load_balancer?;
    let needs_time = LoadBalancerWait::of(ctx) == LoadBalancerWait::NotBegun;
    let (machine, since) = (ctx.machine, whole_second_from(ctx.now));
    Some(move |node: &mut Node| {
        if !is_excluded(node) {
            node.set_label(EXCLUDE_FROM_LOAD_BALANCERS, "true");
            node.remove_annotation(EXCLUDED_SINCE);
        } else if needs_time {
            let record = format!("{since}{}", deletion_id(machine));
            node.set_annotation(EXCLUDED_SINCE, record);
        }
    })
}

fn is_excluded(node: &Node) -> bool {
    node.label(EXCLUDE_FROM_LOAD_BALANCERS).is_some_and(|value| !is_false(value))
}

fn excluded_since(node: &Node, machine: &Machine) -> Option<Timestamp> {
    let record = node.annotation(EXCLUDED_SINCE).filter(|_| is_excluded(node))?;
    record.strip_suffix(&deletion_id(machine))?.parse().ok()
}

/// Tells this deletion from an earlier one that a restore of etcd has undone.
fn deletion_id(machine: &Machine) -> String {
    format!(", for the deletion of {}", machine.deleted().unwrap_or_default())
}

//! Which health timeouts have passed, when each Node condition has its own.

use mcm_api::keys::annotation::HEALTH_TIMEOUTS;
use mcm_core::Kind;

use super::OracleContext;
use crate::clock::Millis;
use crate::store::Moment;
use crate::stored::{DEADLOCK, DerivedFacts, Stored};

/// The timeouts that may fail an unhealthy machine now, each with its condition, if it has one.
pub(super) fn passed(
    ctx: &OracleContext<'_>,
    machine: &Stored,
) -> Vec<(Millis, Option<&'static str>)> {
    let (ready, general) = (ctx.setup.health_timeout, ctx.setup.general_health_timeout());
    let is_named = |moment| ctx.has_setting(machine, moment, HEALTH_TIMEOUTS);
    let named = ctx.setup.timeouts.health.filter(|_| ctx.watched().any(is_named));
    let is_update = machine.phase() == "InPlaceUpdateFailed";
    let mut timeouts = Vec::new();
    if named.is_none() || is_update || !ctx.watched().all(is_named) {
        timeouts.push((general, None));
    }
    if let Some(named) = named.filter(|_| !is_update) {
        let is_missing = |moment: Moment<'_>| moment.node_of(machine).is_none();
        if ctx.since(machine.created_in).any(|at| is_missing(at) && has_had_node(ctx, machine, at))
            || ctx.confirmable().any(is_missing)
            || has_lasted(ctx, machine, ready, |past| past.not_ready_since)
        {
            timeouts.push((ready, Some("Ready")));
        }
        if has_lasted(ctx, machine, named.deadlock, |past| past.deadlocked_since) {
            timeouts.push((named.deadlock, Some(DEADLOCK)));
        }
    }
    timeouts.retain(|(timeout, _)| *timeout > 0 && ctx.has_passed(machine.phase_since(), *timeout));
    timeouts
}

fn has_had_node(ctx: &OracleContext<'_>, machine: &Stored, moment: Moment<'_>) -> bool {
    let mut versions = ctx.store.versions(Kind::Machine, machine.name());
    versions.any(|(revision, old)| revision <= moment.revision && old.past.joined)
}

/// Whether the machine's Node has a condition that first appeared so long ago. The controller may
/// have missed a recovery in between, but cannot have seen the condition before it was there.
fn has_lasted(
    ctx: &OracleContext<'_>,
    machine: &Stored,
    timeout: Millis,
    since: fn(&DerivedFacts) -> Option<Millis>,
) -> bool {
    let mut nodes = ctx.confirmable().filter_map(|moment| moment.node_of(machine));
    let Some(node) = nodes.find(|node| since(&node.past).is_some()) else { return false };
    let mut starts =
        ctx.store.versions(Kind::Node, node.name()).filter_map(|(_, it)| since(&it.past));
    starts.any(|start| ctx.clock.apparent() >= start + timeout)
}

//! Which health timeouts have passed, when each Node condition has its own.

use mcm_api::keys::annotation::HEALTH_TIMEOUTS;
use mcm_core::{Kind, Side};

use super::OracleContext;
use super::drains::SLACK;
use crate::clock::Millis;
use crate::store::Moment;
use crate::stored::{DEADLOCK, DerivedFacts, Stored};

/// The timeouts that may fail an unhealthy machine now, each with its condition, if it has one.
pub(super) fn passed(
    ctx: &OracleContext<'_>,
    machine: &Stored,
) -> Vec<(Millis, Option<&'static str>)> {
    let ready = ctx.setup.health_timeout;
    // A history puts a timeout into the spec only beside the flag, and gives it that of `Ready`.
    let in_spec = machine.json["spec"]["healthTimeout"].is_string().then_some(ready);
    let general = in_spec.unwrap_or(ctx.setup.general_health_timeout());
    let is_named = |moment| ctx.has_setting(machine, moment, HEALTH_TIMEOUTS);
    let named = ctx.setup.timeouts.health.filter(|_| ctx.watched().any(is_named));
    let is_update = machine.phase() == "InPlaceUpdateFailed";
    let mut timeouts = Vec::new();
    if named.is_none() || is_update || !ctx.watched().all(is_named) {
        timeouts.push((general, None));
    }
    if let Some(named) = named.filter(|_| !is_update) {
        let is_missing = |moment: Moment<'_>| moment.node_of(machine).is_none();
        if ctx
            .since(last_running(ctx, machine))
            .any(|at| is_missing(at) && has_had_node(ctx, machine, at))
            || ctx.confirmable().any(is_missing)
            || has_lasted(ctx, machine, ready, |past| past.not_ready_since)
        {
            timeouts.push((ready, Some("Ready")));
        }
        let deadlock = named.deadlock.max(in_spec.unwrap_or(0));
        if has_lasted(ctx, machine, deadlock, |past| past.deadlocked_since) {
            timeouts.push((deadlock, Some(DEADLOCK)));
        }
    }
    timeouts.retain(|(timeout, _)| *timeout > 0 && ctx.has_passed(machine.phase_since(), *timeout));
    timeouts
}

/// The revision before which no trouble counts. A restore may undo the recovery that it stands for.
fn last_running(ctx: &OracleContext<'_>, machine: &Stored) -> u64 {
    let versions = ctx.store.versions(Kind::Machine, machine.name());
    let running = versions.filter(|(_, it)| it.is_running()).map(|(revision, _)| revision);
    let kept = running.filter(|revision| !ctx.store.was_restored_since(Side::Control, *revision));
    kept.fold(machine.created_in, u64::max)
}

fn has_had_node(ctx: &OracleContext<'_>, machine: &Stored, moment: Moment<'_>) -> bool {
    let mut versions = ctx.store.versions(Kind::Machine, machine.name());
    versions.any(|(revision, old)| revision <= moment.revision && old.past.joined)
}

/// Whether the machine's Node has a condition whose present episode has lasted so long.
fn has_lasted(
    ctx: &OracleContext<'_>,
    machine: &Stored,
    timeout: Millis,
    since: fn(&DerivedFacts) -> Option<Millis>,
) -> bool {
    ctx.confirmable().filter_map(|moment| moment.node_of(machine)).any(|node| {
        since(&node.past).is_some_and(|current| {
            let versions = ctx.store.versions(Kind::Node, node.name());
            let first = versions.filter_map(|(_, it)| since(&it.past)).fold(current, Millis::min);
            ctx.clock.apparent() >= episode_start(current, first, since(&machine.past)) + timeout
        })
    })
}

/// The earliest time from which a timeout may run, given when the Node's `current` and `first`
/// episodes began, and since when the Machine has had a copy of the condition without a break.
/// That copy is older than the current episode only if the controller missed the recovery.
fn episode_start(current: Millis, first: Millis, copied: Option<Millis>) -> Millis {
    match copied {
        Some(copied) if copied < current => first.max(copied - SLACK),
        _ => current,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::SECOND;

    #[test]
    fn an_earlier_episode_counts_only_if_the_controller_missed_its_end() {
        for (case, current, first, copied, want) in [
            ("one episode", 100, 100, Some(101), 100),
            ("the recovery was seen", 500, 100, Some(501), 500),
            ("the relapse is not yet copied", 500, 100, None, 500),
            ("the recovery was missed", 500, 100, Some(101), 100),
            ("only the second recovery was missed", 500, 100, Some(308), 300),
        ] {
            let got = episode_start(current * SECOND, first * SECOND, copied.map(|it| it * SECOND));
            assert_eq!(got, want * SECOND, "{case}");
        }
    }
}

//! What pods and pools may ask of a drain: to be skipped or awaited, an order, and time for the load
//! balancers.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::drains::{SLACK, is_dead, pods_to_drain};
use super::{Invariant, Judgement, Oracle, OracleContext};
use crate::cloud::CloudVm;
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Stored;

impl Oracle {
    /// `reason` is why the pod's budget allows its removal, or may be disregarded.
    pub(super) fn judge_drain_rules(
        &self,
        ctx: &OracleContext<'_>,
        pod: &Stored,
        reason: Option<Feature>,
    ) -> Judgement {
        let node = pod.node_name();
        let broken = |why: &str| {
            Err(Invariant::DrainRules
                .broken(format!("{} was removed from {node}, but {why}", pod.name())))
        };
        let is_forced = !matches!(reason, Some(Feature::Eviction | Feature::EvictionLimit));
        if pod.is_finished() {
            return Ok(reason);
        } else if pod.is_skipped() {
            return broken("it asks to be skipped");
        } else if pod.is_job() && !is_forced {
            return broken("it has not completed");
        } else if reason == Some(Feature::DrainTimeout) && !is_dead(ctx, node) {
            let was_overlooked = (pod.wave() > 0 || pod.has_invalid_rule())
                && !self.asked_to_leave.contains(pod.name());
            return match pod.is_job() {
                true => Ok(Some(Feature::JobTimedOut)),
                false if was_overlooked => broken("it was never asked to leave"),
                false => Ok(reason),
            };
        } else if is_forced {
            return Ok(reason);
        }
        let is_earlier =
            |other: &Stored| other.wave() < pod.wave() && !other.tolerates_everything();
        let is_too_early = ctx.watched().all(|moment| pods_to_drain(moment, node).any(is_earlier));
        if !is_too_early && !pod.has_invalid_rule() {
            return Ok(if pod.wave() > 0 { Some(Feature::LaterWave) } else { reason });
        }
        let mut machines = ctx.watched().filter_map(|moment| moment.machine_on(node));
        let last_call = ctx.setup.drain_timeout * 9 / 10;
        let is_late = |began| ctx.clock.apparent() + SLACK >= began + last_call;
        match machines.any(|machine| self.drain_began.get(machine.name()).is_some_and(is_late)) {
            true => Ok(Some(Feature::LastCall)),
            false if is_too_early => broken("an earlier wave has not left"),
            false => broken("its rule is invalid, and the last call has not come"),
        }
    }
}

/// Judges the deletion of a Machine's own VM by what its Node was like at one of these moments.
pub(super) fn judge_load_balancers<'a>(
    ctx: &OracleContext<'a>,
    vm: &CloudVm,
    machine: &Stored,
    moments: &[Moment<'a>],
) -> Judgement {
    let Some(wait) = ctx.setup.timeouts.load_balancer else { return Ok(None) };
    let node_at = |moment: &Moment<'a>| {
        moment.get(Kind::Node, &vm.node).filter(|node| node.provider_id() == vm.id)
    };
    let key = annotation::LOAD_BALANCER_DRAIN;
    if machine.provider_id() != vm.id
        || machine.is_forced()
        || is_dead(ctx, &vm.node)
        || ctx.decision.has_wrong_target
        || moments.iter().any(|moment| node_at(moment).is_none())
        || !ctx.watched().all(|moment| ctx.has_setting(machine, moment, key))
    {
        return Ok(None);
    }
    let mut starts = moments.iter().filter_map(|moment| node_at(moment)?.past.excluded_since);
    if starts.any(|since| ctx.clock.apparent() >= since + wait) {
        return Ok(Some(Feature::LoadBalancersWaited));
    }
    let detail = format!("{} was deleted before the load balancers had had their time", vm.id);
    Err(Invariant::DrainRules.broken(detail))
}

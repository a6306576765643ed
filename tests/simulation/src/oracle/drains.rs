//! Why a pod may be evicted, and why it may be deleted regardless of its budget.

use mcm_api::keys::{annotation, label};
use mcm_core::{Key, Kind, Queue, Request, Side};

use super::planned::judge_suspension;
use super::{Invariant, Judgement, Oracle, OracleContext};
use crate::clock::{Clock, MINUTE, Millis, SECOND};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Stored;

/// A stored time is cut to seconds, and is written one slow request before the try that it marks.
pub(super) const SLACK: Millis = 8 * SECOND;
/// A pod that came back this often is being evicted in a loop.
const MAX_RETURNS: u32 = 4;

/// Whether the machine's Node is to be emptied.
fn is_leaving_service(machine: &Stored, moment: Moment<'_>) -> bool {
    machine.is_deleting() || is_drained_without_deletion(machine, moment)
}

fn is_drained_without_deletion(machine: &Stored, moment: Moment<'_>) -> bool {
    let is_selected = |node: &Stored| node.label(label::SELECTED_FOR_UPDATE).is_some();
    machine.is_failed()
        || machine.retained_for().is_some()
        || moment.node_of(machine).is_some_and(is_selected)
}

impl Oracle {
    /// Notes what a drain tries, whether or not the request gets through.
    pub(crate) fn request_sent(
        &mut self,
        now: Moment<'_>,
        clock: &Clock,
        key: &Key,
        request: &Request,
    ) {
        if key.queue != Queue::Machine || request.kind().side() != Side::Target {
            return;
        }
        if now.get(Kind::Machine, &key.name).is_some_and(|m| is_leaving_service(m, now)) {
            self.drain_began.entry(key.name.to_string()).or_insert(clock.apparent());
        }
        if let Request::Evict { object, .. } = request {
            self.asked_to_leave.insert(object.name.to_string());
            self.evicted_from
                .extend(now.get(Kind::Pod, &object.name).map(|p| p.node_name().to_owned()));
        }
    }

    pub(super) fn judge_pod_removal(
        &self,
        ctx: &OracleContext<'_>,
        pod: &Stored,
        bypass: bool,
    ) -> Judgement {
        let broken = |why: &str| {
            let detail = format!("{} was removed from {}, but {why}", pod.name(), pod.node_name());
            Err(Invariant::DisruptionBudget.broken(detail))
        };
        let machines =
            || ctx.watched().filter_map(|at| Some((at.machine_on(pod.node_name())?, at)));
        let is_at_hook = |machine: &Stored, moment| {
            machine.has_hook(annotation::PRE_DRAIN_HOOK_PREFIX)
                && !is_drained_without_deletion(machine, moment)
        };
        // Machines and Nodes come by different watches, and a restore may undo one of them alone.
        let is_leaving = |machine| ctx.watched().any(|at| is_leaving_service(machine, at));
        let verdicts = machines().map(|(it, _)| judge_suspension(ctx, Some(it), "lost a pod"));
        verdicts.reduce(Result::or).unwrap_or(Ok(()))?;
        if !machines().any(|(machine, _)| is_leaving(machine)) {
            return broken("its machine is in service");
        } else if machines().all(|(machine, moment)| is_at_hook(machine, moment)) {
            return broken("a hook holds the drain");
        } else if pod.is_of_daemon_set() {
            return broken("it belongs to a DaemonSet");
        } else if pod.returns() >= MAX_RETURNS {
            return broken("it comes back every time");
        } else if !bypass || pod.is_finished() {
            return self.judge_drain_rules(ctx, pod, Some(Feature::Eviction));
        }
        let refusals = self.refused_evictions.get(pod.name()).copied().unwrap_or(0);
        let forced = machines().find_map(|(machine, _)| self.force(ctx, machine, pod));
        match forced.or((refusals >= ctx.setup.max_evictions).then_some(Feature::EvictionLimit)) {
            None if has_long_been_gone(ctx, pod.node_name()) => {
                self.judge_drain_rules(ctx, pod, None)
            }
            None => broken("nothing forces the drain"),
            reason => self.judge_drain_rules(ctx, pod, reason),
        }
    }

    /// What allows the machine's drain to disregard this pod's budget.
    fn force(&self, ctx: &OracleContext<'_>, machine: &Stored, pod: &Stored) -> Option<Feature> {
        let key = if machine.is_deleting() { label::FORCE_DELETION } else { label::FORCE_DRAIN };
        let began = self.drain_began.get(machine.name());
        let is_overdue = began
            .is_some_and(|began| ctx.clock.apparent() + SLACK >= began + ctx.setup.drain_timeout);
        let has_job = |moment: Moment<'_>| moment.pods_on(pod.node_name()).any(|it| it.is_job());
        let was_tried = self.evicted_from.contains(pod.node_name()) || ctx.watched().any(has_job);
        if machine.label(key) == Some("True") {
            Some(Feature::ForceLabel)
        } else if is_overdue && was_tried {
            Some(Feature::DrainTimeout)
        } else {
            is_dead(ctx, pod.node_name()).then_some(Feature::DeadNode)
        }
    }
}

/// Whether the Node has truly not been ready for five minutes, or nothing runs under its name.
pub(super) fn is_dead(ctx: &OracleContext<'_>, node: &str) -> bool {
    let is_dead = |node: &Stored| {
        let since = node.past.not_ready_since;
        since.is_some_and(|since| ctx.clock.apparent() + SECOND >= since + 5 * MINUTE)
    };
    let last = ctx.store.versions(Kind::Node, node).last();
    // A restore may show the Node as ready for a moment, although its kubelet has not said so.
    let is_undone = |revision| ctx.store.was_restored_since(Side::Target, revision);
    let undone = ctx.store.versions(Kind::Node, node).filter(|(at, _)| is_undone(*at)).last();
    let is_down = last.is_some_and(|(_, node)| node.readiness() != "True");
    !ctx.cloud.existing().any(|(_, vm)| vm.node == node)
        || (is_down && undone.is_some_and(|(_, node)| is_dead(node)))
        || last.is_some_and(|(_, node)| is_dead(node))
        || ctx.confirmable().any(|at| at.get(Kind::Node, node).is_some_and(|node| is_dead(node)))
}

/// Kubernetes would have deleted the pods of such a Node by now.
fn has_long_been_gone(ctx: &OracleContext<'_>, node: &str) -> bool {
    let since = ctx.store.revision_at(ctx.clock.elapsed + SECOND - 5 * MINUTE);
    ctx.since(since).all(|at| at.hiding_target(false).get(Kind::Node, node).is_none())
}

pub(super) fn pod_to_drain<'a>(moment: Moment<'a>, node: &'a str) -> Option<&'a str> {
    pods_to_drain(moment, node).next().map(Stored::name)
}

/// The pods that a drain must wait for. One that was bound despite the cordon would only come back.
pub(super) fn pods_to_drain<'a>(
    moment: Moment<'a>,
    node: &'a str,
) -> impl Iterator<Item = &'a Stored> {
    let closed = moment.get(Kind::Node, node).and_then(|node| node.past.unschedulable_since);
    let came_late = move |pod: &Stored| {
        closed.is_some_and(|(revision, at)| {
            pod.created_in > revision || pod.created() > Some(at - SECOND)
        })
    };
    let pods = moment.pods_on(node).filter(|pod| pod.is_workload() && !pod.is_skipped());
    pods.map(AsRef::as_ref).filter(move |pod| !(pod.tolerates_everything() && came_late(pod)))
}

/// The agent may reboot a Node that it is given for an update in place.
pub(super) fn judge_handover(ctx: &OracleContext<'_>, node: &Stored) -> Judgement {
    let closed = node.past.unschedulable_since.map(|(revision, _)| revision);
    let is_drained = |moment| pod_to_drain(moment, node.name()).is_none();
    if closed.is_some_and(|closed| ctx.since(closed).any(is_drained)) {
        return Ok(Some(Feature::UpdatedInPlace));
    }
    let detail = format!("{} was handed to its agent undrained", node.name());
    Err(Invariant::DisruptionBudget.broken(detail))
}

pub(super) fn judge_detachment(ctx: &OracleContext<'_>, attachment: &Stored) -> Judgement {
    let mut machines = ctx.watched().filter_map(|moment| moment.machine_on(attachment.node_name()));
    let is_unused = ctx.before.get(Kind::Pod, attachment.volume()).is_none();
    if machines.any(|machine| machine.is_deleting() && (is_unused || machine.is_forced())) {
        return Ok(Some(Feature::VolumeDetachedByForce));
    }
    Err(Invariant::DisruptionBudget.broken(format!("{} was detached in use", attachment.name())))
}

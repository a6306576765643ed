//! When a drain stops honouring disruption budgets, and what it does then.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{NodeCondition, Pod};

use super::{Occasion, Progress, Stall, has_removed, pods};
use crate::machines::health::conditions;
use crate::machines::pass::Pass;
use crate::meta::Meta;
use crate::notice::Event;
use crate::object::Kind;
use crate::plan::Step;
use crate::request::{ApiError, Reply, Request, Verb};
use crate::time::{after, minutes};

/// No kubelet will end the pods of a Node that has been dead for this long.
const DEAD_AFTER: SignedDuration = minutes(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Force {
    Label,
    Timeout,
    NodeIsDead,
}

pub(super) fn judge(pass: &mut Pass<'_>, occasion: &Occasion<'_>) -> Option<Force> {
    let (timeout, dead) = force_times(pass, occasion.since);
    if occasion.forced_by_label {
        Some(Force::Label)
    } else if pass.is_due(timeout) {
        Some(Force::Timeout)
    } else {
        pass.is_due(dead?).then_some(Force::NodeIsDead)
    }
}

/// When a drain that began at `since` times out, and when its Node counts as dead, if it is down.
pub(in crate::machines) fn force_times(
    pass: &Pass<'_>,
    since: Timestamp,
) -> (Timestamp, Option<Timestamp>) {
    let conditions = pass.node.map_or(pass.status.conditions.as_slice(), conditions::of);
    (after(since, pass.limits.drain), dead_since(conditions).map(|dead| after(dead, DEAD_AFTER)))
}

fn dead_since(conditions: &[NodeCondition]) -> Option<Timestamp> {
    let fatal = conditions.iter().filter(|condition| match condition.type_.as_str() {
        conditions::READY => condition.status != "True",
        "ReadonlyFilesystem" => condition.status != "False",
        _ => false,
    });
    fatal.filter_map(|condition| Some(condition.last_transition_time.as_ref()?.0)).min()
}

/// Deletes every pod once, and waits for none.
#[derive(Default)]
pub(super) struct Sweep {
    remaining: Option<Vec<Arc<Pod>>>,
}

impl Sweep {
    pub(super) fn has_begun(&self) -> bool {
        self.remaining.is_some()
    }

    pub(super) fn advance(
        &mut self,
        pass: &mut Pass<'_>,
        occasion: &Occasion<'_>,
        force: Force,
    ) -> Progress {
        let remaining = match &mut self.remaining {
            Some(remaining) => remaining,
            None => match pods::list(pass, occasion.node) {
                Ok(Some(pods)) => {
                    announce(pass, force, pods.len());
                    self.remaining.insert(pods.into_iter().cloned().collect())
                }
                Ok(None) => return Progress::Working,
                Err(stall) => return Progress::ForceFailed(stall),
            },
        };
        if !pass.plan.push(remaining.iter().map(|pod| Step::delete_at_once(pod.as_ref()))) {
            return Progress::Done { forced: true };
        }
        let failure = pass.view.failure(Verb::Delete, Kind::Pod);
        failure.map_or(Progress::Working, |e| Progress::ForceFailed(Stall::request_failed(e)))
    }

    pub(super) fn completed(&mut self, request: &Request, outcome: &Result<Reply, ApiError>) {
        if let Some(remaining) = &mut self.remaining
            && request.verb() == Verb::Delete
            && has_removed(outcome)
        {
            remaining.retain(|pod| Some(pod.id()) != request.victim());
        }
    }
}

fn announce(pass: &mut Pass<'_>, force: Force, pods: usize) {
    let why = match force {
        Force::Label => "the machine's label asks for it",
        Force::Timeout => "the drain timeout has passed",
        Force::NodeIsDead => "the Node has been dead for over 5 minutes",
    };
    if pods > 0 {
        let message = format!("Deleting {pods} pod(s) regardless of disruption budgets: {why}");
        pass.plan.report(Event::warning(pass.machine, "DrainForced", message));
    }
}

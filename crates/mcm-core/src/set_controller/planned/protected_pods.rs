//! Finds the pod that keeps an age limit from draining a Node. Nobody asked for that drain, so it
//! must not be one that is bound to be forced.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use mcm_api::keys::annotation::{DO_NOT_DISRUPT, KARPENTER_DO_NOT_DISRUPT, SAFE_TO_EVICT};

use crate::domain::drain_rules::DrainRule;
use crate::domain::planned_request::is_false;
use crate::domain::{budget, workload};
use crate::engine::View;
use crate::object::{Kind, Meta, Object, Pod, Scope};
use crate::plan::{Plan, Verb};

/// What protects the Node, as words that continue "It waits, because ". The outer `None` means that
/// live lists are outstanding.
pub(super) fn find(node: &str, view: View<'_>, plan: &mut Plan) -> Option<Option<String>> {
    let kinds = [Kind::Pod, Kind::PodDisruptionBudget];
    if let Some(kind) = kinds.into_iter().find(|kind| view.failure(Verb::List, *kind).is_some()) {
        return Some(Some(format!("the {kind:?}s of its Node cannot be listed")));
    }
    let listed = view.live_list(Scope::PodsOn(node.to_owned()), plan)?;
    let all = listed.iter().filter_map(Object::get::<Pod>);
    let mut running = all.filter(|pod| !pod.is_deleting() && !workload::has_ended(pod));
    if let Some((pod, key)) = running.find_map(|pod| Some((pod, protecting_key(pod)?))) {
        return Some(Some(format!("pod {} has the annotation {key}", workload::full_name(pod))));
    }
    // A skipped pod counts too: it ends with the VM, whatever its budget allows.
    let mut at_stake = workload::workload(listed);
    at_stake.retain(|pod| !pod.is_deleting());
    if at_stake.is_empty() {
        return Some(None);
    } else if let Some(why) = at_stake.iter().find_map(|pod| blocking_rule(pod)) {
        return Some(Some(why));
    }
    let budgets = view.live_list(Scope::All(Kind::PodDisruptionBudget), plan)?;
    let budgets = || budgets.iter().filter_map(Object::get::<PodDisruptionBudget>);
    Some(at_stake.into_iter().find_map(|pod| {
        let own: Vec<_> = budgets().filter(|it| budget::selects(it, pod)).collect();
        let name = workload::full_name(pod);
        match own[..] {
            [] => None,
            [only] if only.status.as_ref().is_some_and(|it| it.disruptions_allowed > 0) => None,
            [only] => Some(format!("the budget {} allows no eviction of pod {name}", only.name())),
            // The API server evicts no pod that has two budgets.
            _ => Some(format!("several budgets select pod {name}")),
        }
    }))
}

/// A drain would wait for such a pod, which may well outlast the drain timeout.
fn blocking_rule(pod: &Pod) -> Option<String> {
    let rule = match DrainRule::of(pod) {
        DrainRule::Evict | DrainRule::Skip => return None,
        DrainRule::Invalid => "an invalid drain rule",
        DrainRule::WaitCompleted => "the drain rule wait-completed",
    };
    Some(format!("pod {} has {rule}", workload::full_name(pod)))
}

fn protecting_key(pod: &Pod) -> Option<&'static str> {
    let is_set = |key: &&str| pod.annotation(key).is_some_and(|value| !is_false(value));
    let unsafe_to_evict = pod.annotation(SAFE_TO_EVICT).is_some_and(is_false);
    let by_request = [DO_NOT_DISRUPT, KARPENTER_DO_NOT_DISRUPT].into_iter().find(is_set);
    by_request.or(unsafe_to_evict.then_some(SAFE_TO_EVICT))
}

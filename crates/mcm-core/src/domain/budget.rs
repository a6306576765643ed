//! Which PodDisruptionBudgets cover a pod.

use crate::object::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

pub(crate) fn selects(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = || budget.spec.as_ref()?.selector.clone();
    budget.metadata.namespace == pod.metadata.namespace
        && selector()
            .and_then(|selector| Selector::try_from(selector).ok())
            .is_some_and(|selector| selector.matches(pod.labels()))
}

//! Finds the PodDisruptionBudgets behind a refused eviction.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;

use crate::domain::budget::selects;
use crate::object::{Meta, Object, Pod};
use crate::store::Cache;

pub(super) struct MatchingBudget {
    /// `<namespace>/<name>`.
    pub(super) name: String,
    /// The budget allows no eviction although all its pods are healthy, so waiting cannot help.
    pub(super) misconfigured: bool,
}

pub(super) fn selecting(budgets: &Cache, pod: &Pod) -> Vec<MatchingBudget> {
    let all = budgets.all().filter_map(Object::get::<PodDisruptionBudget>);
    let describe = |budget: &PodDisruptionBudget| MatchingBudget {
        name: format!("{}/{}", budget.namespace().unwrap_or_default(), Meta::name(budget)),
        misconfigured: is_misconfigured(budget),
    };
    let mut found: Vec<_> = all.filter(|it| selects(it, pod)).map(|it| describe(it)).collect();
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found
}

fn is_misconfigured(budget: &PodDisruptionBudget) -> bool {
    budget.status.as_ref().is_some_and(|status| {
        status.observed_generation == budget.metadata.generation
            && status.expected_pods > 0
            && status.current_healthy >= status.expected_pods
            && status.disruptions_allowed == 0
            && status.disrupted_pods.as_ref().is_none_or(|pods| pods.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_is_misconfigured_if_full_health_allows_no_eviction() {
        for (case, change, want) in [
            ("all healthy", json!({}), true),
            ("a pod is down", json!({"currentHealthy": 1}), false),
            ("an eviction is allowed", json!({"disruptionsAllowed": 1}), false),
            (
                "an eviction is under way",
                json!({"disruptedPods": {"a": "2030-01-01T00:00:00Z"}}),
                false,
            ),
            ("its status lags", json!({"observedGeneration": 1}), false),
            ("it expects no pods", json!({"expectedPods": 0}), false),
        ] {
            let mut status = json!({
                "observedGeneration": 2, "expectedPods": 2, "currentHealthy": 2,
                "desiredHealthy": 2, "disruptionsAllowed": 0,
            });
            json_patch::merge(&mut status, &change);
            let budget = json!({"metadata": {"generation": 2}, "status": status});
            assert_eq!(is_misconfigured(&serde_json::from_value(budget).unwrap()), want, "{case}");
        }
    }
}

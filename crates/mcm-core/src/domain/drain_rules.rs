//! What a pod asks of a drain: whether it is evicted, and in which wave.

use mcm_api::keys::{annotation, label};

use super::workload::{belongs_to_node, full_name};
use crate::object::{Meta, Pod};

/// The priority of `system-cluster-critical`. Only the two system classes may be this high.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;

/// Sorted by caution: of two rules on one pod, the greater applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DrainRule {
    Evict,
    /// The drain neither removes the pod nor waits for it.
    Skip,
    /// A value that may have meant any of the others. The drain waits, which keeps both the pod and
    /// its VM, and evicts the pod in its last call.
    Invalid,
    /// The drain waits for the pod to end by itself.
    WaitCompleted,
}

impl DrainRule {
    pub(crate) fn of(pod: &Pod) -> Self {
        let rules = given_rules(pod).map(|(_, text)| Self::parse(text));
        rules.map(|rule| rule.unwrap_or(Self::Invalid)).max().unwrap_or(Self::Evict)
    }

    fn parse(text: &str) -> Option<Self> {
        let letters = text.chars().filter(|it| !it.is_whitespace() && !matches!(it, '-' | '_'));
        match letters.take(64).collect::<String>().to_ascii_lowercase().as_str() {
            "skip" => Some(Self::Skip),
            "waitcompleted" => Some(Self::WaitCompleted),
            // `Drain` is what Cluster API's MachineDrainRule calls the default.
            "evict" | "drain" | "none" => Some(Self::Evict),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Evict => "evict",
            Self::Skip => "skip",
            Self::Invalid | Self::WaitCompleted => "wait-completed",
        }
    }
}

fn given_rules(pod: &Pod) -> impl Iterator<Item = (&'static str, &str)> {
    let annotated = pod.annotation(annotation::DRAIN).map(|text| (annotation::DRAIN, text));
    let labelled = pod.label(label::CLUSTER_API_DRAIN).map(|text| (label::CLUSTER_API_DRAIN, text));
    annotated.into_iter().chain(labelled)
}

pub(crate) fn is_skipped(pod: &Pod) -> bool {
    DrainRule::of(pod) == DrainRule::Skip
}

/// The pods of a drain that go together. A wave begins when all lesser ones have left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wave {
    Numbered(i64),
    /// The system-critical pods without a number. The others may need them to stop.
    Critical,
}

impl Wave {
    /// A pod with an invalid number goes as late as one of its priority can.
    pub(crate) fn of(pod: &Pod) -> Self {
        let priority = pod.spec.as_ref().and_then(|spec| spec.priority);
        match pod.annotation(annotation::DRAIN_ORDER).map(parse_order) {
            Some(Some(order)) => Self::Numbered(order),
            _ if priority >= Some(SYSTEM_CRITICAL) => Self::Critical,
            Some(None) => Self::Numbered(i64::MAX),
            None => Self::Numbered(0),
        }
    }
}

fn parse_order(text: &str) -> Option<i64> {
    text.trim().parse().ok()
}

/// One message for each of the pod's rules that does not do what it says.
pub(crate) fn problems(pod: &Pod) -> Vec<String> {
    let order = pod.annotation(annotation::DRAIN_ORDER);
    let describe = |key: &str, text: &str, problem: &str| {
        let shown: String = text.chars().take(64).collect();
        format!("{key} on pod {} is {shown:?}{problem}", full_name(pod))
    };
    if belongs_to_node(pod) {
        let rules =
            given_rules(pod).filter(|(_, it)| DrainRule::parse(it) != Some(DrainRule::Skip));
        let given = rules.chain(order.map(|text| (annotation::DRAIN_ORDER, text)));
        let problem = ", and has no effect: a drain skips mirror pods and those of DaemonSets";
        return given.map(|(key, text)| describe(key, text, problem)).collect();
    }
    let applies = DrainRule::of(pod);
    let of_rules = given_rules(pod).filter_map(|(key, text)| {
        let problem = match DrainRule::parse(text) {
            Some(rule) if rule == applies => return None,
            Some(_) => format!(", but the pod's other rule applies: {}", applies.name()),
            None => {
                ", and is read as wait-completed. Valid values are skip, wait-completed and evict"
                    .to_owned()
            }
        };
        Some(describe(key, text, &problem))
    });
    let problem = ", so the pod goes after all numbered waves. Valid values are whole numbers";
    let of_order = order.filter(|text| parse_order(text).is_none());
    of_rules.chain(of_order.map(|it| describe(annotation::DRAIN_ORDER, it, problem))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn pod(annotated: Option<&str>, labelled: Option<&str>, order: Option<&str>) -> Pod {
        let mut pod = Pod::default();
        pod.set_or_remove_annotation(annotation::DRAIN, annotated);
        pod.set_or_remove_annotation(annotation::DRAIN_ORDER, order);
        labelled.into_iter().for_each(|text| pod.set_label(label::CLUSTER_API_DRAIN, text));
        pod
    }

    fn with(pod: &Pod, fields: Value) -> Pod {
        let mut json = json!(pod);
        json_patch::merge(&mut json, &fields);
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn the_more_cautious_rule_applies_and_every_doubt_is_reported() {
        use DrainRule::{Evict, Invalid, Skip, WaitCompleted};
        for (annotated, labelled, want, warnings) in [
            (None, None, Evict, 0),
            (Some(" Skip\n"), None, Skip, 0),
            (None, Some("skip"), Skip, 0),
            (Some("WaitCompleted"), Some("wait-completed"), WaitCompleted, 0),
            (Some("evict"), Some("Drain"), Evict, 0),
            (Some("skip"), Some("wait-completed"), WaitCompleted, 1),
            (Some("wait-completed"), Some("skip"), WaitCompleted, 1),
            (Some("evict"), Some("skip"), Skip, 1),
            (Some("skp"), None, Invalid, 1),
            (None, Some(""), Invalid, 1),
            (Some("skip"), Some("true"), Invalid, 2),
            (Some("wait-completed"), Some("true"), WaitCompleted, 1),
        ] {
            let pod = pod(annotated, labelled, None);
            let got = (DrainRule::of(&pod), problems(&pod).len());
            assert_eq!(got, (want, warnings), "{annotated:?} {labelled:?}");
        }
    }

    #[test]
    fn critical_pods_go_last_unless_they_have_a_number() {
        use Wave::{Critical, Numbered};
        for (order, priority, want, warnings) in [
            (None, 1_000_000_000, Numbered(0), 0),
            (Some(" -5 "), 0, Numbered(-5), 0),
            (Some("+7"), 0, Numbered(7), 0),
            (None, 2_000_000_000, Critical, 0),
            (None, 2_000_001_000, Critical, 0),
            (Some("3"), 2_000_001_000, Numbered(3), 0),
            (Some("last"), 0, Numbered(i64::MAX), 1),
            (Some("1.5"), 2_000_000_000, Critical, 1),
        ] {
            let spec = json!({"spec": {"priority": priority, "containers": []}});
            let pod = with(&pod(None, None, order), spec);
            assert_eq!((Wave::of(&pod), problems(&pod).len()), (want, warnings), "{order:?}");
        }
        assert!(Numbered(i64::MAX) < Critical);
    }

    #[test]
    fn a_rule_that_a_daemon_set_cannot_have_is_reported() {
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true,
        });
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        assert_eq!(problems(&with(&pod(Some("skip"), None, None), owned.clone())), [""; 0]);
        let found = problems(&with(&pod(Some("wait-completed"), None, Some("1")), owned));
        assert!(found.len() == 2 && found.iter().all(|it| it.contains("no effect")), "{found:?}");
    }

    proptest! {
        #[test]
        fn no_value_evicts_or_skips_a_pod_by_accident(text in "\\PC{0,80}|[sS]ki?p ?|[eE]vi?ct") {
            let pod = pod(Some(&text), None, None);
            let is_known = ["skip", "evict"].contains(&text.trim().to_lowercase().as_str());
            prop_assert_eq!(DrainRule::of(&pod) != DrainRule::Invalid, is_known);
            prop_assert_eq!(problems(&pod).is_empty(), is_known);
        }
    }
}

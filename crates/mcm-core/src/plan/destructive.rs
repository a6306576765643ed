//! Which writes can cost a VM or a pod, for the verdict of a dry run.

use mcm_api::Phase;
use serde_json::Value;

use super::{Request, Step};
use crate::object::Kind;

impl Step {
    /// Whether the step removes something, or is the first of several that do. A dry run sees only
    /// that first one: a rollout begins with a new set, and a deletion with a change of phase.
    pub fn is_destructive(&self) -> bool {
        self.disruption().is_some() || is_destructive(self.request())
    }
}

fn is_destructive(request: &Request) -> bool {
    match request {
        Request::Get(_) | Request::List(_) => false,
        Request::Create { object, .. } => object.kind == Kind::MachineSet,
        Request::Delete { object, .. } => object.kind != Kind::BootstrapToken,
        Request::Evict { .. } => true,
        Request::Patch { body, .. } => {
            let phase = body.pointer("/status/currentStatus/phase").and_then(Value::as_str);
            let ends = [Phase::Failed, Phase::Terminating].map(|phase| phase.to_string());
            // A patch does not show the old size, and a set also grows in a rollout.
            body.pointer("/spec/replicas").is_some()
                || body.pointer("/spec/unschedulable") == Some(&Value::Bool(true))
                || ends.iter().any(|end| Some(end.as_str()) == phase)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::ObjectRef;

    #[test]
    fn a_step_is_destructive_if_it_removes_something_or_leads_there() {
        let of = |kind| ObjectRef { kind, namespace: String::new(), name: "a".to_owned() };
        let create = |kind| Request::Create { object: of(kind), body: json!({}) };
        let delete = |kind| Request::Delete { object: of(kind), body: json!({}) };
        let patch = |kind, body| Request::Patch { object: of(kind), status: false, body };
        let phase = |it| patch(Kind::Machine, json!({"status": {"currentStatus": {"phase": it}}}));
        for (request, want) in [
            (create(Kind::Machine), false),
            (create(Kind::MachineSet), true),
            (delete(Kind::BootstrapToken), false),
            (delete(Kind::Node), true),
            (Request::Evict { object: of(Kind::Pod), body: json!({}) }, true),
            (phase("Running"), false),
            (phase("Failed"), true),
            (phase("Terminating"), true),
            (patch(Kind::MachineSet, json!({"spec": {"replicas": 1}})), true),
            (patch(Kind::MachineSet, json!({"status": {"replicas": 1}})), false),
            (patch(Kind::Node, json!({"spec": {"unschedulable": true}})), true),
            (patch(Kind::Node, json!({"spec": {"unschedulable": null}})), false),
        ] {
            assert_eq!(is_destructive(&request), want, "{request:?}");
        }
    }
}

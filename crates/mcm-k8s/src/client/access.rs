//! Judges whether an error shows that the controller cannot use a cluster.

use mcm_core::HISTORY_SECRET;
use serde_json::Value;

use super::error::RequestError;
use super::route::{ApiRequest, RbacVerb};
use crate::telemetry::metrics::AccessOutcome;

/// `None` if the answer says nothing about the cluster as a whole.
pub(super) fn outcome_of(request: &ApiRequest, error: &RequestError) -> Option<AccessOutcome> {
    let fills_cache = matches!(request.verb, RbacVerb::List | RbacVerb::Watch);
    match error.code? {
        401 => Some(AccessOutcome::Unauthorized),
        // The controller works without its history, and reports that loss in an Event.
        403 if is_for_history(request) => Some(AccessOutcome::Admitted),
        403 if fills_cache || error.lacks_permission() => {
            Some(AccessOutcome::Forbidden { fills_cache })
        }
        // A server that works fails a write for a webhook or for a pod under two budgets. If it
        // does not work, reads fail too, and such a write must not count as a recovery.
        500.. => {
            let is_failed_read =
                (fills_cache || request.verb == RbacVerb::Get) && !error.needs_list();
            (is_failed_read || error.is_of_proxy_or_etcd()).then_some(AccessOutcome::Unanswered)
        }
        _ => Some(AccessOutcome::Admitted),
    }
}

/// Equal for the requests that need the same permission. A role may allow the history's Secret
/// alone, by its name.
pub(super) fn permission(request: &ApiRequest) -> String {
    let name = if is_for_history(request) { HISTORY_SECRET } else { "" };
    format!("{:?} {} {name}", request.verb, request.route.template())
}

fn is_for_history(request: &ApiRequest) -> bool {
    let is_created = || {
        let body = serde_json::from_slice::<Value>(&request.body);
        body.is_ok_and(|body| body.pointer("/metadata/name").is_some_and(|it| it == HISTORY_SECRET))
    };
    request.route.resource.plural == "secrets"
        && request.route.name.as_ref().map_or_else(is_created, |name| name == HISTORY_SECRET)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use mcm_core::Kind;
    use serde_json::json;

    use super::AccessOutcome::*;
    use super::RbacVerb::*;
    use super::*;
    use crate::client::route::Route;

    fn request(verb: RbacVerb, name: &str) -> ApiRequest {
        let route = Route::collection(Kind::Secret.resource(), "shoot");
        match verb {
            List => ApiRequest::new(verb, route),
            Create => ApiRequest::new(verb, route).with_body(&json!({"metadata": {"name": name}})),
            _ => ApiRequest::new(verb, route.named(name)),
        }
    }

    #[test]
    fn only_an_error_that_shows_an_unusable_cluster_counts() {
        let (denied, write) = (r#"User "mcm" cannot do that"#, Forbidden { fills_cache: false });
        // An empty message stands for a body that is no `Status`.
        for (verb, name, code, message, want) in [
            (Create, "a", 500, "This pod has more than one PodDisruptionBudget", None),
            (Patch, "a", 500, "Internal error occurred: failed calling webhook", None),
            (Patch, "a", 504, "Timeout: request did not complete", None),
            (List, "", 504, "Timeout: Too large resource version", None),
            (Patch, "a", 500, "etcdserver: request timed out", Some(Unanswered)),
            (Patch, "a", 502, "", Some(Unanswered)),
            (Get, "a", 500, "connection refused", Some(Unanswered)),
            (List, "", 503, "apiserver is shutting down", Some(Unanswered)),
            (Patch, "a", 409, "modified", Some(Admitted)),
            (Patch, "a", 403, "admission webhook denied the request", Some(Admitted)),
            (Patch, "a", 403, denied, Some(write)),
            (Create, "a", 403, denied, Some(write)),
            (List, "", 403, denied, Some(Forbidden { fills_cache: true })),
            (Patch, HISTORY_SECRET, 403, denied, Some(Admitted)),
            (Create, HISTORY_SECRET, 403, denied, Some(Admitted)),
            (Patch, HISTORY_SECRET, 401, "Unauthorized", Some(Unauthorized)),
        ] {
            let status = json!({"status": "Failure", "code": code, "message": message});
            let body = if message.is_empty() { "<html>".to_owned() } else { status.to_string() };
            let status_code = StatusCode::from_u16(code).unwrap();
            let error = RequestError::answered("try", status_code, body.as_bytes());
            assert_eq!(outcome_of(&request(verb, name), &error), want, "{verb:?} {name} {message}");
        }
    }

    #[test]
    fn a_write_of_the_history_ends_no_other_refusal() {
        let [a, b, history] = ["a", "b", HISTORY_SECRET].map(|it| permission(&request(Patch, it)));
        assert_eq!((a == b, a == history), (true, false));
    }
}

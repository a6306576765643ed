use std::sync::Arc;
use std::time::Duration;

use mcm_core::{Kind, ObjectRef, Scope};
use serde_json::{Value, json};

use super::*;
use crate::client::mock::status;
use crate::client::token::TokenFile;
use crate::client::write_fence::WriteFence;
use crate::client::{RateLimiter, mock};

fn reference(kind: Kind, namespace: &str, name: &str) -> ObjectRef {
    ObjectRef { kind, namespace: namespace.to_owned(), name: name.to_owned() }
}

fn pod() -> ObjectRef {
    reference(Kind::Pod, "web", "a")
}

fn pod_json() -> Value {
    json!({"kind": "Pod", "metadata": {"name": "a"}})
}

async fn outcome(request: &Request, code: u16, body: impl ToString) -> Result<Reply, ApiError> {
    let (connection, mut server) = mock::connect();
    let answer = async { server.expect("").await.answer(code, body) };
    tokio::join!(connection.execute(request), answer).0
}

#[tokio::test]
async fn each_request_goes_to_its_url() {
    let body = || json!({"some": "body"});
    let machine = || reference(Kind::Machine, "shoot", "m");
    let labelled = Scope::Labelled(Kind::Machine, [("a/b".into(), "c&d".into())].into());
    let machines = "/apis/machine.sapcloud.io/v1alpha1/namespaces/shoot/machines";
    let (plain, patch) = (Some("application/json"), Some("application/merge-patch+json"));
    for (request, line, content_type) in [
        (Request::Get(reference(Kind::Node, "", "a b?c%")), "GET /api/v1/nodes/a%20b%3Fc%25", None),
        (Request::List(labelled), "GET M?labelSelector=a%2Fb%3Dc%26d&limit=100", None),
        (
            Request::List(Scope::PodsOn("n".into())),
            "GET /api/v1/pods?fieldSelector=spec.nodeName%3Dn&limit=100",
            None,
        ),
        (Request::Create { object: machine(), body: body() }, "POST M", plain),
        (Request::Patch { object: machine(), status: false, body: body() }, "PATCH M/m", patch),
        (
            Request::Patch { object: machine(), status: true, body: body() },
            "PATCH M/m/status",
            patch,
        ),
        (Request::Delete { object: machine(), body: body() }, "DELETE M/m", plain),
        (
            Request::Evict { object: pod(), body: body() },
            "POST /api/v1/namespaces/web/pods/a/eviction",
            plain,
        ),
    ] {
        let (connection, mut server) = mock::connect();
        let check = async {
            let pending = server.expect("").await;
            assert_eq!(pending.line.replace(machines, "M"), line);
            assert_eq!(pending.headers["user-agent"], "test/1");
            assert_eq!(
                pending.headers.get("content-type").map(|v| v.to_str().unwrap()),
                content_type
            );
            assert_eq!(pending.body, content_type.map_or(Value::Null, |_| body()));
        };
        let (hung_up, ()) = tokio::join!(connection.execute(&request), check);
        assert_eq!(hung_up.unwrap_err().cause, Cause::InDoubt);
    }
}

#[tokio::test]
async fn a_name_that_would_change_the_path_is_never_sent() {
    let (connection, server) = mock::connect();
    for name in ["", ".", "..", "a/status"] {
        let request = Request::Delete { object: reference(Kind::Node, "", name), body: json!({}) };
        assert_eq!(connection.execute(&request).await.unwrap_err().cause, Cause::Rejected);
    }
    assert!(server.has_no_request());
}

#[tokio::test]
async fn each_failure_has_its_cause() {
    let missing =
        |kind: &str, name: &str| status(404, "NotFound", json!({"kind": kind, "name": name}));
    let plain = |code, reason| status(code, reason, Value::Null);
    for (code, body, want) in [
        (404, missing("pods", "a"), Cause::NotFound),
        (404, missing("pods", "b"), Cause::Rejected),
        (404, missing("namespaces", "a"), Cause::Rejected),
        (404, plain(404, "NotFound"), Cause::Rejected),
        (404, json!("404 page not found"), Cause::Rejected),
        (409, plain(409, "AlreadyExists"), Cause::AlreadyExists),
        (409, plain(409, "Conflict"), Cause::Conflict),
        (429, json!("slow down"), Cause::TooManyRequests),
        (403, plain(403, "Forbidden"), Cause::Rejected),
        (422, plain(422, "Invalid"), Cause::Rejected),
        (500, plain(500, "InternalError"), Cause::InDoubt),
        (504, json!("gateway"), Cause::InDoubt),
        (200, json!("a login page"), Cause::InDoubt),
        (200, json!({}), Cause::InDoubt),
    ] {
        for request in [Request::Get(pod()), Request::Evict { object: pod(), body: json!({}) }] {
            let error = outcome(&request, code, &body).await.unwrap_err();
            assert_eq!(error.cause, want, "{request}: {code} {body}");
        }
    }
}

#[tokio::test]
async fn a_refused_eviction_names_the_budget() {
    let causes = json!({"causes": [{"reason": "DisruptionBudget", "message": "The budget db"}]});
    let request = Request::Evict { object: pod(), body: json!({}) };
    let error = outcome(&request, 429, status(429, "TooManyRequests", causes)).await.unwrap_err();
    assert_eq!((error.cause, &*error.message), (Cause::TooManyRequests, "No. The budget db"));
}

#[tokio::test]
async fn each_refusal_of_an_eviction_has_its_detail() {
    use mcm_core::Detail::{DisruptionBudget, NamespaceTerminating, SeveralBudgets};
    let cause = |reason| json!({"causes": [{"reason": reason}]});
    let twice = "This pod has more than one PodDisruptionBudget, which is not supported.";
    for (code, message, details, want) in [
        (429, "No.", cause("DisruptionBudget"), Some(DisruptionBudget)),
        (429, "A webhook minds the disruption budget.", json!({}), None),
        (403, "No.", json!({"kind": "poddisruptionbudget"}), Some(DisruptionBudget)),
        (403, "No.", cause("NamespaceTerminating"), Some(NamespaceTerminating)),
        (403, "No.", json!({"kind": "pods"}), None),
        (500, twice, json!({}), Some(SeveralBudgets)),
        (500, "etcd is away", json!({}), None),
    ] {
        let mut body = status(code, "", details);
        body["message"] = json!(message);
        let request = Request::Evict { object: pod(), body: json!({}) };
        assert_eq!(outcome(&request, code, &body).await.unwrap_err().detail, want, "{body}");
    }
}

#[tokio::test]
async fn only_the_pod_s_own_absence_ends_an_eviction() {
    for (kind, want) in [
        ("pods", Cause::NotFound),
        ("poddisruptionbudgets", Cause::Conflict),
        ("namespaces", Cause::Rejected),
    ] {
        let body = status(404, "NotFound", json!({"kind": kind, "name": "a"}));
        let request = Request::Evict { object: pod(), body: json!({}) };
        assert_eq!(outcome(&request, 404, body).await.unwrap_err().cause, want, "{kind}");
    }
}

#[tokio::test]
async fn a_deletion_is_done_unless_a_finalizer_or_grace_period_remains() {
    let with =
        |key: &str, value: Value| json!({"kind": "Pod", "metadata": {"name": "a", key: value}});
    for (body, done) in [
        (json!({"kind": "Status", "status": "Success"}), true),
        (pod_json(), true),
        (with("deletionGracePeriodSeconds", json!(0)), true),
        (with("deletionGracePeriodSeconds", json!(30)), false),
        (with("finalizers", json!(["f"])), false),
    ] {
        let reply = outcome(&Request::Delete { object: pod(), body: json!({}) }, 200, &body).await;
        assert_eq!(matches!(reply.unwrap(), Reply::Done), done, "{body}");
    }
}

#[tokio::test]
async fn an_answer_that_never_ends_is_in_doubt() {
    let (connection, mut server) = mock::connect();
    let connection = connection.with_deadline(Duration::from_millis(50));
    let (request, endless) = (Request::Get(pod()), async { server.expect("").await.stream(200) });
    let (outcome, _still_open) = tokio::join!(connection.execute(&request), endless);
    assert_eq!(outcome.unwrap_err(), ApiError::new(Cause::InDoubt, "no answer within 50ms"));
}

#[tokio::test]
async fn waiting_for_the_rate_limit_does_not_use_up_the_deadline() {
    let (connection, mut server) = mock::connect();
    let two_seconds_away = RateLimiter::new(0.5, 0);
    let connection =
        connection.with_deadline(Duration::from_secs(1)).with_limiter(two_seconds_away);
    let request = Request::Get(pod());
    let answer = async { server.expect("").await.answer(200, pod_json()) };
    tokio::join!(connection.execute(&request), answer).0.unwrap();
}

#[tokio::test]
async fn a_write_waits_while_the_fence_is_closed() {
    let (connection, mut server) = mock::connect();
    let fence = WriteFence::open();
    fence.close_at(tokio::time::Instant::now());
    let connection = connection.with_fence(fence.clone());
    let (write, read) = (Request::Delete { object: pod(), body: json!({}) }, Request::Get(pod()));
    let script = async {
        server.expect("GET").await.answer(200, pod_json());
        assert!(server.has_no_request());
        fence.close_at(tokio::time::Instant::now() + Duration::from_secs(600));
        server.expect("DELETE").await.answer(200, pod_json());
    };
    tokio::join!(connection.execute(&write), connection.execute(&read), script).0.unwrap();
}

#[tokio::test]
async fn a_401_is_repeated_only_with_a_new_token() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("token");
    std::fs::write(&path, "old\n").unwrap();
    let (mut connection, mut server) = mock::connect();
    connection.token = Some(Arc::new(TokenFile::open(path.clone()).unwrap()));
    let request = Request::Get(pod());

    for (file, tokens) in [("", &["old"][..]), ("\u{feff}new\r\n", &["old", "new"])] {
        std::fs::write(&path, file).unwrap();
        let script = async {
            for token in tokens {
                let pending = server.expect("GET").await;
                assert_eq!(pending.headers["authorization"], format!("Bearer {token}"));
                pending.answer(401, "");
            }
        };
        let (outcome, ()) = tokio::join!(connection.execute(&request), script);
        assert_eq!(outcome.unwrap_err().cause, Cause::Rejected);
    }
}

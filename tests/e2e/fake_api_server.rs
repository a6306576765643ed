//! Sends the same requests to a real API server and to the fake one of the unit tests and the
//! simulation, and compares the outcomes.

use std::collections::{BTreeMap, BTreeSet};

use mcm_e2e::prelude::*;
use mcm_fake_api_server::{FakeApiServer, ObjectRequest, StatusReason, StorageChange};

const MACHINES: &str = "/apis/machine.sapcloud.io/v1alpha1/namespaces/default/machines";
const CLASSES: &str = "/apis/machine.sapcloud.io/v1alpha1/namespaces/default/machineclasses";
const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// The fields that are compared after each request. The real server gives others a default.
const FIELDS: &str = "/metadata/generation /metadata/finalizers /metadata/labels \
    /metadata/ownerReferences /metadata/deletionGracePeriodSeconds /spec/providerID /spec/taints \
    /status/lastKnownState";

/// The cases in which the fake server differs, each with the observations that differ.
const KNOWN_DIFFERENCES: &[&str] = &[
    // On purpose: the real server drops the change silently, which would hide a controller's bug.
    "wrong-subresource: failure",
];

#[derive(Clone, Copy)]
enum TestVerb {
    Get,
    Create,
    Patch,
    PatchStatus,
    Delete,
    Evict,
}

/// The name of an object, its collection, and the requests about it, as [`request`] names them.
const CASES: &[(&str, &str, &str)] = &[
    ("create-twice", MACHINES, "create, get, create-held"),
    ("create-with-status", MACHINES, "create-with-status"),
    ("create-with-long-label", MACHINES, "create-with-long-label"),
    ("missing", MACHINES, "get, label, status-unchecked, delete"),
    ("missing-pod", PODS, "evict-wrong-uid, force"),
    ("merge", MACHINES, "create, label, spec, clear-spec, own, disown, long-label"),
    ("no-op", MACHINES, "create, spec, spec, disown, release"),
    ("status", MACHINES, "create, status, status"),
    ("wrong-subresource", MACHINES, "create, status-to-object, spec-to-status"),
    ("stale", MACHINES, "create, spec-stale, status-stale, spec-replaced, status-replaced"),
    ("wrong-uid", MACHINES, "create, spec-wrong-uid"),
    ("wrong-uid-in-status", MACHINES, "create, status-wrong-uid"),
    ("delete", MACHINES, "create, delete, delete"),
    ("preconditions", MACHINES, "create, delete-wrong-uid, delete-stale, delete-checked"),
    ("finalizers", MACHINES, "create-held, delete, delete, label, add-finalizer, release"),
    ("class", CLASSES, "create, label, provider-spec"),
    ("node", NODES, "create-held, taint, untaint, delete, release"),
    ("pod-graceful", PODS, "create, delete, delete, label, force"),
    ("pod-forced", PODS, "create, force"),
    ("pod-held", PODS, "create-held, delete, force, release"),
    ("pod-held-forced", PODS, "create-held, force, force"),
    ("pod-released-early", PODS, "create-held, delete, release, add-finalizer"),
    ("pod-unbound", PODS, "create-unbound, delete"),
    ("pod-finished", PODS, "create, finish, evict"),
    ("pod-evicted", PODS, "create, evict-wrong-uid, evict, evict"),
];

/// The verb and body of a request about the `stored` object.
fn request(step: &str, stored: &Value) -> (TestVerb, Value) {
    use TestVerb::*;
    let uid = &stored["metadata"]["uid"];
    let checks = match step.split_once('-').map(|(_, variant)| variant) {
        Some("unchecked") => json!({}),
        Some("stale") => json!({"uid": uid, "resourceVersion": "1"}),
        Some("replaced") => json!({"uid": "other", "resourceVersion": "1"}),
        Some("wrong-uid") => json!({"uid": "other", "resourceVersion": version(stored)}),
        _ => json!({"uid": uid, "resourceVersion": version(stored)}),
    };
    let spec = json!({"metadata": checks, "spec": {"providerID": "vm"}});
    let status = json!({"metadata": checks, "status": {"lastKnownState": "s"}});
    let metadata = |key: &str, value: Value| json!({"metadata": {key: value}});
    let long_label = metadata("labels", json!({"a": "x".repeat(64)}));
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "o", "uid": "o"});
    match step {
        "get" => (Get, json!({})),
        "create" => (Create, json!({})),
        "create-held" => (Create, metadata("finalizers", json!(["a.example/a"]))),
        "create-unbound" => (Create, json!({"spec": {"nodeName": null}})),
        "create-with-status" => (Create, json!({"status": status["status"]})),
        "create-with-long-label" => (Create, long_label),
        "label" => (Patch, metadata("labels", json!({"a": "x".repeat(63)}))),
        "long-label" => (Patch, long_label),
        "own" => (Patch, metadata("ownerReferences", json!([owner]))),
        "disown" => (Patch, metadata("ownerReferences", json!([]))),
        "add-finalizer" => (Patch, metadata("finalizers", json!(["a.example/a", "a.example/b"]))),
        "release" => (Patch, metadata("finalizers", json!([]))),
        "taint" => (Patch, json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})),
        "untaint" => (Patch, json!({"spec": {"taints": []}})),
        "clear-spec" => (Patch, json!({"spec": {"providerID": null}})),
        "provider-spec" => (Patch, json!({"providerSpec": {"size": 2}})),
        "finish" => (PatchStatus, json!({"status": {"phase": "Succeeded"}})),
        "status-to-object" => (Patch, status),
        "spec-to-status" => (PatchStatus, spec),
        "delete" => (Delete, json!({})),
        "force" => (Delete, json!({"gracePeriodSeconds": 0})),
        _ if step.starts_with("spec") => (Patch, spec),
        _ if step.starts_with("status") => (PatchStatus, status),
        _ if step.starts_with("delete") => (Delete, json!({"preconditions": checks})),
        _ if step.starts_with("evict") => {
            (Evict, json!({"deleteOptions": {"preconditions": {"uid": checks["uid"]}}}))
        }
        _ => panic!("unknown request {step}"),
    }
}

/// Adds what the real server requires of a new object or an eviction.
fn complete(name: &str, collection: &str, (verb, body): (TestVerb, Value)) -> (TestVerb, Value) {
    let mut whole = match (verb, collection) {
        (TestVerb::Evict, _) => json!({"apiVersion": "policy/v1", "kind": "Eviction"}),
        (TestVerb::Create, MACHINES) => {
            json!({"apiVersion": mcm_api::API_VERSION, "kind": "Machine", "spec": {}})
        }
        (TestVerb::Create, CLASSES) => {
            json!({"apiVersion": mcm_api::API_VERSION, "kind": "MachineClass", "providerSpec": {}})
        }
        (TestVerb::Create, PODS) => {
            json!({"spec": {"nodeName": "n", "containers": [{"name": "c", "image": "i"}]}})
        }
        (TestVerb::Create, _) => json!({}),
        _ => return (verb, body),
    };
    json_patch::merge(&mut whole, &body);
    whole["metadata"]["name"] = name.into();
    (verb, whole)
}

/// The reply, or the reason of the failure; and the object as it is then stored, or null.
type ServedRequest = (Result<Value, String>, Value);

async fn ask_real(
    client: &kube::Client,
    name: &str,
    collection: &str,
    verb: TestVerb,
    body: &Value,
) -> Result<ServedRequest> {
    let send = async |method, url: String, body: &Value| {
        let format = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request = http::Request::builder().method(method).uri(url);
        let request = request.header("content-type", format!("application/{format}"));
        let body = if method == "GET" { Vec::new() } else { serde_json::to_vec(body)? };
        match client.request::<Value>(request.body(body)?).await {
            Err(kube::Error::Api(status)) => Ok(Err(status.reason)),
            reply => anyhow::Ok(Ok(reply?)),
        }
    };
    let object = format!("{collection}/{name}");
    let (method, url) = match verb {
        TestVerb::Get => ("GET", object.clone()),
        TestVerb::Create => ("POST", collection.to_owned()),
        TestVerb::Patch => ("PATCH", object.clone()),
        TestVerb::PatchStatus => ("PATCH", format!("{object}/status")),
        TestVerb::Delete => ("DELETE", object.clone()),
        TestVerb::Evict => ("POST", format!("{object}/eviction")),
    };
    Ok((send(method, url, body).await?, send("GET", object, body).await?.unwrap_or_default()))
}

fn ask_fake(old: &Value, collection: &str, verb: TestVerb, body: &Value) -> ServedRequest {
    let request = match verb {
        TestVerb::Get => ObjectRequest::Get,
        TestVerb::Create => ObjectRequest::Create(body),
        TestVerb::Patch => ObjectRequest::Patch(body),
        TestVerb::PatchStatus => ObjectRequest::PatchStatus(body),
        TestVerb::Delete => ObjectRequest::Delete(body),
        TestVerb::Evict => ObjectRequest::Evict(body),
    };
    let kind = match collection {
        MACHINES => "Machine",
        CLASSES => "MachineClass",
        PODS => "Pod",
        _ => "Node",
    };
    let (stored, kind) = ((!old.is_null()).then_some(old), kind.to_owned());
    match (FakeApiServer { stored, kind, now: Timestamp::now(), next_uid: 1 }).handle(request) {
        Ok(StorageChange::None) => (Ok(old.clone()), old.clone()),
        Ok(StorageChange::Store(mut new)) => {
            new["metadata"]["resourceVersion"] = format!("{}0", version(old)).into();
            (Ok(new.clone()), new)
        }
        Ok(StorageChange::Remove(last)) => (Ok(last), Value::Null),
        Err(StatusReason::Invalid(_)) => (Err("Invalid".to_owned()), old.clone()),
        Err(reason) => (Err(format!("{reason:?}")), old.clone()),
    }
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}

fn observe(verb: TestVerb, old: &Value, served: &ServedRequest) -> Vec<(&'static str, Value)> {
    let (reply, new) = served;
    let is_patch = matches!(verb, TestVerb::Patch | TestVerb::PatchStatus);
    let patched = reply.as_ref().ok().filter(|_| is_patch);
    let field = |path| (path, new.pointer(path).cloned().unwrap_or_default());
    let others = [
        ("failure", json!(reply.as_ref().err())),
        ("reply version", json!(patched.is_some_and(|it| version(it) != version(old)))),
        ("written", json!(version(new) != version(old))),
        ("exists", json!(!new.is_null())),
        ("deleting", json!(!new["metadata"]["deletionTimestamp"].is_null())),
    ];
    others.into_iter().chain(FIELDS.split(' ').map(field)).collect()
}

#[tokio::test]
async fn the_fake_api_server_answers_like_the_real_one() -> Result<()> {
    let plane = ControlPlane::builder().start().await?;
    plane.install_crds().await?;
    let mut differences = BTreeMap::<_, BTreeSet<_>>::new();
    for &(name, collection, steps) in CASES {
        let (mut real, mut fake) = (Value::Null, Value::Null);
        for step in steps.split(", ") {
            let [(verb, to_real), (_, to_fake)] =
                [&real, &fake].map(|stored| complete(name, collection, request(step, stored)));
            let by_real = ask_real(&plane.client(), name, collection, verb, &to_real).await?;
            let by_fake = ask_fake(&fake, collection, verb, &to_fake);
            let both =
                observe(verb, &real, &by_real).into_iter().zip(observe(verb, &fake, &by_fake));
            for ((what, real), (_, fake)) in both.filter(|(real, fake)| real != fake) {
                println!("{name}, {step}, {what}: real {real}, fake {fake}");
                differences.entry(name).or_default().extend(what.rsplit('/').next());
            }
            (real, fake) = (by_real.1, by_fake.1);
        }
    }
    let line = |(case, all)| format!("{case}: {}", Vec::from_iter(all).join(", "));
    assert_eq!(Vec::from_iter(differences.into_iter().map(line)), KNOWN_DIFFERENCES);
    Ok(())
}

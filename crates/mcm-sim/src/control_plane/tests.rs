use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::api::{ListParams, WatchParams};
use mcm_api::Machine;
use serde_json::json;

use super::*;

fn object<K: serde::de::DeserializeOwned>(value: serde_json::Value) -> K {
    serde_json::from_value(value).unwrap()
}

fn client_from(kubeconfig: &Path) -> Client {
    Client::try_from(Kubeconfig::read_from(kubeconfig).unwrap()).unwrap()
}

#[tokio::test]
async fn the_controllers_get_gardeners_permissions_and_are_audited() {
    let plane = ControlPlane::builder().start().await.unwrap();
    plane.install_crds().await.unwrap();
    plane.grant_control_role("shoot").await.unwrap();
    plane.grant_target_roles().await.unwrap();
    let control = client_from(&plane.kubeconfig(User::Control));
    let by_name = plane.url().replace("127.0.0.1", "localhost");
    let target = client_from(&plane.kubeconfig_via(User::Target, &by_name).unwrap());
    let all = ListParams::default();

    let machines = Api::<Machine>::namespaced(control.clone(), "shoot");
    machines.create(&PostParams::default(), &Machine::new("a", Default::default())).await.unwrap();
    drop(machines.watch(&WatchParams::default(), "0").await.unwrap());
    machines.get_status("a").await.unwrap();
    Api::<Machine>::all(control.clone()).list(&all).await.unwrap_err();
    Api::<Node>::all(control.clone()).list(&all).await.unwrap_err();
    let leases = Api::<Lease>::namespaced(control, "shoot");
    leases.get("machine-controller").await.unwrap_err();
    leases.get("other").await.unwrap_err();
    Api::<Node>::all(target.clone()).list(&all).await.unwrap();
    Api::<Secret>::namespaced(target.clone(), "kube-system").list(&all).await.unwrap();
    Api::<Secret>::namespaced(target, "shoot").list(&all).await.unwrap_err();

    let expected = [
        "Control create machines/ a 201",
        "Control watch machines/  200",
        "Control get machines/status a 200",
        "Control list machines/  403",
        "Control list nodes/  403",
        "Control get leases/ machine-controller 404",
        "Control get leases/ other 403",
        "Target list nodes/  200",
        "Target list secrets/  200",
        "Target list secrets/  403",
    ];
    let is_complete = || async { Ok(plane.audit_log().unwrap().len() >= expected.len()) };
    wait_until("all requests are audited", is_complete).await.unwrap();
    let mut log = plane.audit_log().unwrap();
    log.sort_by_key(|entry| entry.received);
    let describe = |AuditEntry { user, verb, resource, subresource, name, code, .. }| {
        format!("{user:?} {verb} {resource}/{subresource} {name} {code}")
    };
    assert_eq!(log.into_iter().map(describe).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_restarted_api_server_keeps_its_address_and_data() {
    let mut plane = ControlPlane::builder().start().await.unwrap();
    plane.create_namespace("before").await.unwrap();
    let namespaces = Api::<Namespace>::all(plane.client());

    plane.stop_api_server();
    namespaces.get("before").await.unwrap_err();
    plane.restart_api_server().await.unwrap();
    namespaces.get("before").await.unwrap();
    plane.ensure_running().unwrap();

    let dir = plane.dir().to_owned();
    drop(plane);
    assert!(!dir.exists());
    namespaces.get("before").await.unwrap_err();
}

#[tokio::test]
async fn the_optional_components_make_and_schedule_pods() {
    let plane = ControlPlane::builder().controller_manager().scheduler().start().await.unwrap();
    let deployment: Deployment = object(json!({
        "metadata": {"name": "web"},
        "spec": {
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {"containers": [{"name": "web", "image": "web"}]},
            },
        },
    }));
    let node: Node = object(json!({
        "metadata": {"name": "worker"},
        "status": {
            "allocatable": {"pods": "10"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }));
    let create = PostParams::default();
    Api::all(plane.client()).create(&create, &node).await.unwrap();
    Api::default_namespaced(plane.client()).create(&create, &deployment).await.unwrap();

    let pods = Api::<Pod>::default_namespaced(plane.client());
    let on_worker = ListParams::default().fields("spec.nodeName=worker");
    let is_placed = || async { Ok(pods.list(&on_worker).await?.items.len() == 1) };
    wait_until("the pod is scheduled", is_placed).await.unwrap();
}

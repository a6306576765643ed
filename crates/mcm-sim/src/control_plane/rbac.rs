//! The permissions that Gardener gives the controllers, and not one more.

use anyhow::{Context, Result};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{User, wait_until};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const ROLE_NAME: &str = "machine-controller-manager";
const ALL: &[&str] =
    &["create", "get", "list", "watch", "update", "patch", "delete", "deletecollection"];

pub(super) async fn grant_control(client: &Client, namespace: &str) -> Result<()> {
    let kinds = ["machines", "machinesets", "machinedeployments", "machineclasses"];
    let statuses = kinds.map(|kind| format!("{kind}/status"));
    let event_verbs = &["get", "list", "create", "patch", "update"];
    let rules = [
        rule("machine.sapcloud.io", &kinds, ALL),
        rule("machine.sapcloud.io", &statuses.each_ref().map(String::as_str), ALL),
        rule("", &["secrets"], ALL),
        rule("", &["events"], event_verbs),
        rule("events.k8s.io", &["events"], event_verbs),
        rule("coordination.k8s.io", &["leases"], &["create"]),
        json!({
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "resourceNames": ["machine-controller", "machine-controller-manager"],
            "verbs": ["get", "watch", "update"],
        }),
    ];
    grant(client, User::Control, Some(namespace), &rules, "secrets").await
}

pub(super) async fn grant_target(client: &Client) -> Result<()> {
    let cluster_rules = [
        rule("", &["nodes", "nodes/status", "pods", "endpoints", "replicationcontrollers"], ALL),
        rule("", &["persistentvolumes", "persistentvolumeclaims"], ALL),
        rule("apps", &["replicasets", "statefulsets", "daemonsets", "deployments"], ALL),
        rule("batch", &["jobs", "cronjobs"], ALL),
        rule("", &["pods/eviction"], &["create"]),
        rule("policy", &["poddisruptionbudgets"], &["list", "watch"]),
        rule("storage.k8s.io", &["volumeattachments"], &["get", "list", "watch", "delete"]),
    ];
    grant(client, User::Target, None, &cluster_rules, "nodes").await?;
    let token_rules = [rule("", &["secrets"], &["create", "get", "list", "delete"])];
    grant(client, User::Target, Some("kube-system"), &token_rules, "secrets").await
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// Binds the rules to `user`, and waits until the authoriser lets the user list `resource`.
async fn grant(
    client: &Client,
    user: User,
    namespace: Option<&str>,
    rules: &[Value],
    resource: &str,
) -> Result<()> {
    // Named after the user, because both may have a role in kube-system.
    let name = format!("{ROLE_NAME}:{}", user.name());
    let role_kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": role_kind, "name": name},
        "subjects": [{"apiGroup": RBAC_GROUP, "kind": "User", "name": user.name()}],
    });
    apply(client, role_kind, namespace, &name, json!({"rules": rules})).await?;
    apply(client, &format!("{role_kind}Binding"), namespace, &name, binding).await?;

    let request = json!({"namespace": namespace, "verb": "list", "resource": resource});
    let is_in_force = || is_allowed(client, user.name(), &request);
    wait_until(&format!("the {role_kind} {name} is in force"), is_in_force).await
}

/// Asks the authoriser about a request, given as the `resourceAttributes` of an access review.
pub async fn is_allowed(client: &Client, user: &str, request: &Value) -> kube::Result<bool> {
    let review = json!({"spec": {"user": user, "resourceAttributes": request}});
    let review = serde_json::from_value(review).map_err(kube::Error::SerdeError)?;
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let answer = reviews.create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn apply(
    client: &Client,
    kind: &str,
    namespace: Option<&str>,
    name: &str,
    body: Value,
) -> Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(RBAC_GROUP, "v1", kind));
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let object = DynamicObject::new(name, &resource).data(body);
    (api.patch(name, &PatchParams::apply("mcm-sim"), &Patch::Apply(object)).await)
        .with_context(|| format!("cannot create the {kind} {name}"))?;
    Ok(())
}

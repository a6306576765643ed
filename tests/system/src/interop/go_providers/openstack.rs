//! As much of Keystone, Nova and Neutron as a server without a volume or a port of its own needs.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use mcm_e2e::CREDENTIAL;
use serde_json::{Value, json};

use super::CloudScript;
use super::servers::{ScriptedServer, ScriptedServers, SharedServers, query_value};

const REGION: &str = "here";
const NETWORK: &str = "nodes";

pub(super) const SCRIPT: CloudScript = CloudScript {
    name: "OpenStack",
    routes,
    class: || {
        let spec = json!({
            "region": REGION, "availabilityZone": "one", "flavorName": "small", "imageID": "linux",
            "keyName": "none", "networkID": NETWORK, "podNetworkCIDRs": ["198.51.100.0/24"],
            "tags": {"kubernetes.io-cluster-interop": "1", "kubernetes.io-role-node": "1"},
        });
        let version = "openstack.machine.gardener.cloud/v1alpha1";
        let spec = json!({"apiVersion": version, "kind": "MachineProviderConfig", "spec": spec});
        json!({"provider": "OpenStack", "providerSpec": spec})
    },
    secret: |url| {
        let names = ["domainName", "tenantName", "username"].map(|key| (key, "ours".to_owned()));
        [("authURL", format!("{url}/v3")), ("password", CREDENTIAL.to_owned())]
            .into_iter()
            .chain(names)
            .collect()
    },
    environment: |_| Vec::new(),
    id_prefix: "openstack:///here/",
    warnings: &[],
};

fn routes() -> Router<Arc<ScriptedServers>> {
    let flavors = async || Json(json!({"flavors": [{"id": "1", "name": "small"}]}));
    let ports = async || Json(json!({"ports": [{"id": "port", "network_id": NETWORK}]}));
    let show = async |State(servers): SharedServers, Path(id): Path<String>| {
        servers.get(&id).map(|server| Json(json!({"server": describe(&server)})))
    };
    let delete = async |State(servers): SharedServers, Path(id): Path<String>| servers.delete(&id);
    Router::new()
        .route("/v3/auth/tokens", post(log_in))
        .route("/compute/v2.1/flavors/detail", get(flavors))
        .route("/compute/v2.1/servers", post(create))
        .route("/compute/v2.1/servers/detail", get(list))
        .route("/compute/v2.1/servers/{id}", get(show).delete(delete))
        .route(
            "/network/",
            get(async || Json(json!({"versions": [{"id": "v2.0", "status": "CURRENT"}]}))),
        )
        .route("/network/v2.0/ports", get(ports))
        .route("/network/v2.0/ports/{id}", put(async |port: Json<Value>| port))
}

async fn log_in(
    State(servers): SharedServers,
    Json(request): Json<Value>,
) -> Result<impl IntoResponse, StatusCode> {
    if request["auth"]["identity"]["password"]["user"]["password"] != CREDENTIAL {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let services = [("compute", "compute/v2.1"), ("network", "network"), ("volumev3", "volume/v3")];
    let catalog = services.map(|(kind, path)| {
        let url = format!("{}/{path}", servers.url);
        json!({"type": kind, "endpoints": [{"interface": "public", "region": REGION, "url": url}]})
    });
    let token = json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}});
    Ok((StatusCode::CREATED, [("x-subject-token", "session")], Json(token)))
}

async fn create(State(servers): SharedServers, Json(request): Json<Value>) -> impl IntoResponse {
    let server = servers.create(&request["server"]["name"], &request["server"]["metadata"]).await;
    (StatusCode::ACCEPTED, Json(json!({"server": {"id": server.id}})))
}

/// Nova takes `name` as a pattern, so it also finds longer names.
async fn list(State(servers): SharedServers, uri: Uri) -> Json<Value> {
    let (all, name) = (servers.all(), query_value(&uri, "name").unwrap_or_default());
    let found: Vec<_> = all.iter().filter(|it| it.name.contains(&name)).map(describe).collect();
    Json(json!({"servers": found}))
}

fn describe(server: &ScriptedServer) -> Value {
    json!({
        "id": server.id, "name": server.name, "status": "ACTIVE", "metadata": server.tags,
        "addresses": {NETWORK: [{"addr": "192.0.2.1"}]},
    })
}

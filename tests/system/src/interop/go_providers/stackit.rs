//! The servers of STACKIT's IaaS API. The provider's own switch turns its login off.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use mcm_conformance::Rule;
use serde_json::{Value, json};

use super::CloudScript;
use super::servers::{ScriptedServer, ScriptedServers, SharedServers, query_value};

/// The ID of the project, the image and the network alike.
const ID: &str = "00000000-0000-4000-8000-000000000001";

pub(super) const SCRIPT: CloudScript = CloudScript {
    name: "STACKIT",
    routes,
    class: || {
        let spec = json!({
            "region": "here", "machineType": "c1.2", "imageId": ID, "networking": {"networkId": ID},
        });
        json!({"provider": "stackit", "providerSpec": spec})
    },
    secret: |_| vec![("project-id", ID.to_owned()), ("serviceaccount.json", "{}".to_owned())],
    environment: |url| {
        vec![("STACKIT_IAAS_ENDPOINT", url.to_owned()), ("STACKIT_NO_AUTH", "true".to_owned())]
    },
    id_prefix: "stackit://00000000-0000-4000-8000-000000000001/",
    warnings: &[Rule::FindByName],
};

fn routes() -> Router<Arc<ScriptedServers>> {
    let show = async |State(servers): SharedServers, Path(id): Path<String>| {
        servers.get(&id).map(|server| Json(describe(&server)))
    };
    let delete = async |State(servers): SharedServers, Path(id): Path<String>| servers.delete(&id);
    let cards = async || Json(json!({"items": [{"id": ID, "networkId": ID, "ipv4": "192.0.2.1"}]}));
    let servers = format!("/v2/projects/{ID}/regions/here/servers");
    Router::new()
        .route(&servers, get(list).post(create))
        .route(&format!("{servers}/{{id}}"), get(show).delete(delete))
        .route(&format!("{servers}/{{id}}/nics"), get(cards))
}

async fn create(State(servers): SharedServers, Json(request): Json<Value>) -> impl IntoResponse {
    let server = servers.create(&request["name"], &request["labels"]).await;
    (StatusCode::CREATED, Json(describe(&server)))
}

async fn list(State(servers): SharedServers, uri: Uri) -> Json<Value> {
    let selector = query_value(&uri, "label_selector").unwrap_or_default();
    let is_selected = |server: &&ScriptedServer| {
        let mut labels = selector.split(',').filter_map(|label| label.split_once('='));
        labels.all(|(key, value)| server.tags[key] == value)
    };
    let found: Vec<_> = servers.all().iter().filter(is_selected).map(describe).collect();
    Json(json!({"items": found}))
}

fn describe(server: &ScriptedServer) -> Value {
    json!({
        "id": server.id, "name": server.name, "machineType": "c1.2", "status": "ACTIVE",
        "labels": server.tags,
    })
}

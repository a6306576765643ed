//! The state of a scripted cloud, whichever API shows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

pub(super) type SharedServers = State<Arc<ScriptedServers>>;

#[derive(Clone)]
pub(super) struct ScriptedServer {
    pub id: String,
    pub name: String,
    /// What the provider has tagged the server with.
    pub tags: Value,
}

pub(super) struct ScriptedServers {
    pub url: String,
    records: Mutex<ServerRecords>,
    holds_creations: watch::Sender<bool>,
}

#[derive(Default)]
struct ServerRecords {
    servers: BTreeMap<String, ScriptedServer>,
    begun: usize,
    answered: usize,
    refused: Vec<String>,
}

impl ScriptedServers {
    pub(super) fn at(url: String) -> Self {
        Self { url, records: Mutex::default(), holds_creations: watch::Sender::new(false) }
    }

    /// The server exists at once. The answer may be held.
    pub(super) async fn create(&self, name: &Value, tags: &Value) -> ScriptedServer {
        let server = self.add(name.as_str().unwrap_or_default(), tags.clone());
        self.records.lock().begun += 1;
        let _ = self.holds_creations.subscribe().wait_for(|holds| !holds).await;
        self.records.lock().answered += 1;
        server
    }

    fn add(&self, name: &str, tags: Value) -> ScriptedServer {
        let id = format!("00000000-0000-4000-8000-{:012x}", rand::random::<u64>() >> 16);
        let server = ScriptedServer { id: id.clone(), name: name.to_owned(), tags };
        self.records.lock().servers.insert(id, server.clone());
        server
    }

    /// Adds a server that is tagged like the others, for a machine that does not exist.
    pub(super) fn plant_orphan(&self) -> Result<()> {
        let model = self.all().pop().context("there is no server to copy")?;
        let tags = model.tags.to_string().replace(&model.name, "orphan");
        self.add("orphan", serde_json::from_str(&tags)?);
        Ok(())
    }

    /// Sorted by ID.
    pub(super) fn all(&self) -> Vec<ScriptedServer> {
        self.records.lock().servers.values().cloned().collect()
    }

    pub(super) fn get(&self, id: &str) -> Result<ScriptedServer, StatusCode> {
        self.records.lock().servers.get(id).cloned().ok_or(StatusCode::NOT_FOUND)
    }

    pub(super) fn delete(&self, id: &str) -> StatusCode {
        let removed = self.records.lock().servers.remove(id);
        removed.map_or(StatusCode::NOT_FOUND, |_| StatusCode::NO_CONTENT)
    }

    pub(super) fn hold_creations(&self, holds: bool) {
        self.holds_creations.send_replace(holds);
    }

    /// How many creations have begun, and for how many the provider has awaited the answer.
    pub(super) fn creations(&self) -> (usize, usize) {
        let records = self.records.lock();
        (records.begun, records.answered)
    }

    pub(super) fn refused(&self) -> Vec<String> {
        self.records.lock().refused.clone()
    }
}

/// Answers a request that the script does not know. A 404 would pass for a missing server.
pub(super) async fn refuse(State(servers): SharedServers, method: Method, uri: Uri) -> StatusCode {
    servers.records.lock().refused.push(format!("{method} {uri}"));
    StatusCode::NOT_IMPLEMENTED
}

pub(super) fn query_value(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

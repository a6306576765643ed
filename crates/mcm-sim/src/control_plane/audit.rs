//! The API server's own record of what the controllers asked of it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::User;

const LOG_FILE: &str = "audit.jsonl";
const POLICY_FILE: &str = "audit-policy.json";

/// One request. A part that does not apply to it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEntry {
    /// Who asked.
    pub user: User,
    /// The verb as RBAC knows it, such as `list` or `patch`.
    pub verb: String,
    /// The plural, such as `machines`.
    pub resource: String,
    /// Such as `status` or `eviction`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// The path and query.
    pub uri: String,
    /// The `User-Agent` header, which tells the controllers apart.
    pub user_agent: String,
    /// When the request arrived.
    pub received: Timestamp,
}

impl AuditEntry {
    /// Whether the request tried to change something.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: UserInfo,
    user_agent: String,
    object_ref: ObjectRef,
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

/// Writes the policy, and returns the flags for an API server that runs in `dir`.
pub(super) fn prepare(dir: &Path) -> Result<[String; 3]> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "users": [User::Control.name(), User::Target.name()]}],
    });
    fs::write(dir.join(POLICY_FILE), policy.to_string())
        .context("cannot write the audit policy")?;
    Ok([
        format!("--audit-policy-file={POLICY_FILE}"),
        format!("--audit-log-path={LOG_FILE}"),
        // In megabytes. A rotation would hide requests from the reader.
        "--audit-log-maxsize=100000".to_owned(),
    ])
}

pub(super) fn read(dir: &Path) -> Result<Vec<AuditEntry>> {
    let path = dir.join(LOG_FILE);
    let log = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut seen = HashSet::new();
    let mut entries = Vec::new();
    // The last line may be half written.
    for line in log.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        let event: Event = serde_json::from_slice(line)
            .with_context(|| format!("{} has a line that is no audit event", path.display()))?;
        // A watch is recorded when it starts and again when it ends.
        if !seen.insert(event.id) {
            continue;
        }
        let user = (User::ALL.into_iter().find(|user| user.name() == event.user.username))
            .with_context(|| format!("the audit log names the user {:?}", event.user.username))?;
        let ObjectRef { resource, subresource, namespace, name } = event.object_ref;
        entries.push(AuditEntry {
            user,
            verb: event.verb,
            resource,
            subresource,
            namespace,
            name,
            code: event.response_status.code,
            uri: event.uri,
            user_agent: event.user_agent,
            received: event.request_received_timestamp,
        });
    }
    Ok(entries)
}

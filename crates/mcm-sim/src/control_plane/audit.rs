//! The API server's own record of what the controllers asked of it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::User;

const LOG_FILE: &str = "audit.jsonl";
const POLICY_FILE: &str = "audit-policy.json";

/// One request. A part that does not apply to it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    pub user: User,
    /// The verb as RBAC knows it, such as `list` or `patch`.
    pub verb: String,
    /// The plural, such as `machines`.
    pub resource: String,
    /// Such as `status` or `eviction`.
    pub subresource: String,
    pub namespace: String,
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
struct AuditEvent {
    #[serde(rename = "auditID")]
    id: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: UserInfo,
    user_agent: String,
    object_ref: AuditObjectRef,
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuditObjectRef {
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

/// Follows the audit log, without holding it in memory.
#[derive(Debug)]
pub struct AuditReader {
    path: PathBuf,
    file: BufReader<File>,
    /// The last line may be half written.
    line: Vec<u8>,
    /// A watch is recorded when it starts and again when it ends.
    watches: HashSet<String>,
}

impl AuditReader {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(LOG_FILE);
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, file: BufReader::new(file), line: Vec::new(), watches: HashSet::new() })
    }

    /// The next request. After `None`, there is more as soon as the API server has recorded it.
    pub fn next_entry(&mut self) -> Result<Option<AuditEntry>> {
        let path = self.path.display();
        loop {
            (self.file.read_until(b'\n', &mut self.line))
                .with_context(|| format!("cannot read {path}"))?;
            if !self.line.ends_with(b"\n") {
                return Ok(None);
            }
            let event: AuditEvent = serde_json::from_slice(&std::mem::take(&mut self.line))
                .with_context(|| format!("{path} has a line that is no audit event"))?;
            if event.verb != "watch" || self.watches.insert(event.id.clone()) {
                return event.into_entry().map(Some);
            }
        }
    }
}

impl AuditEvent {
    fn into_entry(self) -> Result<AuditEntry> {
        let user = (User::ALL.into_iter().find(|user| user.name() == self.user.username))
            .with_context(|| format!("the audit log names the user {:?}", self.user.username))?;
        let AuditObjectRef { resource, subresource, namespace, name } = self.object_ref;
        Ok(AuditEntry {
            user,
            verb: self.verb,
            resource,
            subresource,
            namespace,
            name,
            code: self.response_status.code,
            uri: self.uri,
            user_agent: self.user_agent,
            received: self.request_received_timestamp,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_request_is_read_once_and_only_when_its_line_is_whole() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let mut log = File::create(dir.path().join(LOG_FILE))?;
        let mut reader = AuditReader::open(dir.path())?;
        let mut next_verb = || reader.next_entry().unwrap().map(|entry| entry.verb);
        let user = json!({"username": User::Control.name()});
        let [watch, get] = ["watch", "get"]
            .map(|verb| json!({"auditID": verb, "verb": verb, "user": user}).to_string());
        let (start, end) = get.split_at(20);

        write!(log, "{watch}\n{start}")?;
        assert_eq!([next_verb(), next_verb()], [Some("watch".to_owned()), None]);
        write!(log, "{end}\n{watch}\n")?;
        assert_eq!([next_verb(), next_verb()], [Some("get".to_owned()), None]);
        Ok(())
    }
}

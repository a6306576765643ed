//! What a failing test prints about its world.

use std::path::PathBuf;

use anyhow::{Error, anyhow};

use crate::prelude::*;

const MAX_LINES: usize = 30;

impl World {
    /// The deployments, sets and machines, and the cloud's last calls, one to a line.
    pub async fn describe(&self) -> Result<String> {
        let mut lines = Vec::new();
        let deployment =
            |it: &MachineDeployment| format!("wants {}, {}", it.spec.replicas, json!(it.status));
        lines.extend(self.describe_kind(deployment).await?);
        let set = |it: &MachineSet| format!("wants {}, {}", it.spec.replicas, json!(it.status));
        lines.extend(self.describe_kind(set).await?);
        let machine = |it: &Machine| {
            let (node, operation) = (it.node_name(), json!(it.status_or_empty().last_operation));
            format!("{:?}, node {node:?}, VM {:?}, {operation}", it.phase(), it.spec.provider_id)
        };
        lines.extend(self.describe_kind(machine).await?);

        lines.push(format!("Cloud: {:?}, and its last calls:", self.cloud.totals().await?));
        let calls = self.cloud.calls().await?;
        let last = calls.iter().skip(calls.len().saturating_sub(10));
        lines.extend(last.map(|it| format!("  {:?} {}: {:?}", it.call, it.machine, it.outcome)));
        Ok(lines.join("\n"))
    }

    async fn describe_kind<K: KnownKind>(
        &self,
        details: impl Fn(&K) -> String,
    ) -> Result<Vec<String>> {
        let objects = self.list::<K>().await?;
        let line = |object: &K| {
            let deleted = if is_deleting(object) { " (deleted)" } else { "" };
            format!("  {}{deleted}: {}", object.name_any(), details(object))
        };
        let heading = format!("{} {}:", objects.len(), K::plural(&()));
        Ok([heading].into_iter().chain(objects.iter().take(MAX_LINES).map(line)).collect())
    }

    /// Adds the world's state to an error. Log tails are left out: dropping the world prints them.
    pub(crate) async fn failure(&self, summary: &str, cause: &Error) -> Error {
        let state = match tokio::time::timeout(Duration::from_secs(20), self.describe()).await {
            Ok(state) => state.unwrap_or_else(|error| format!("{error:#}")),
            Err(_) => "The API server does not answer.".to_owned(),
        };
        anyhow!("{summary}: {cause:#}\n{state}")
    }

    /// The logs of the cloud and of every replica.
    pub(crate) fn logs(&self) -> Vec<(PathBuf, String)> {
        let mut paths = vec![self.cloud_process.lock().log_path().to_owned()];
        paths.extend(self.replicas.lock().iter().map(Replica::log_path));
        let read = |path: PathBuf| {
            let bytes = std::fs::read(&path).unwrap_or_else(|error| error.to_string().into());
            (path, String::from_utf8_lossy(&bytes).into_owned())
        };
        paths.into_iter().map(read).collect()
    }

    pub(crate) fn log_tails(&self) -> String {
        let tail = |(path, log): (PathBuf, String)| {
            let lines = log.lines().skip(log.lines().count().saturating_sub(MAX_LINES));
            format!("--- {}\n{}\n", path.display(), lines.collect::<Vec<_>>().join("\n"))
        };
        self.logs().into_iter().map(tail).collect()
    }
}

//! The node agent's side of an in-place update.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use mcm_api::keys::{annotation, label, node_condition};
use serde_json::json;

use super::KubeletTask;
use super::node::find_condition;
use crate::cloud::{Host, UpdateAgent};

impl KubeletTask {
    pub(super) async fn answer_update_request(&self, host: &Host) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        let stage = find_condition(&node, node_condition::IN_PLACE_UPDATE)
            .and_then(|condition| condition.reason.as_deref());
        let answered = node.labels().get(label::UPDATE_RESULT).map(String::as_str);
        let (result, reason) = match (&host.update_agent, stage, answered) {
            (UpdateAgent::Succeed, Some("ReadyForUpdate"), None)
            | (UpdateAgent::Succeed, Some("ReadyForUpdate" | "UpdateFailed"), Some("failed")) => {
                ("successful", None)
            }
            (UpdateAgent::Fail(reason), Some("ReadyForUpdate"), None) => ("failed", Some(reason)),
            _ => return Ok(()),
        };
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": node.metadata.resource_version,
            "labels": {label::UPDATE_RESULT: result},
            "annotations": {annotation::UPDATE_FAILED_REASON: reason},
        }}));
        self.nodes().patch(&self.vm.node_name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

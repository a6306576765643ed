//! The status that a kubelet reports every five minutes although nothing has changed.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};

use super::{CONCURRENT_WRITES, Workload};
use crate::prelude::*;

/// Slow enough that each update wakes the controllers by itself, as in a real cluster.
const UPDATE_INTERVAL: Duration = Duration::from_millis(10);

impl Workload<'_> {
    /// Renews the heartbeat of each Node's conditions, `rounds` times, with a kubelet's patch.
    pub async fn update_nodes(&self, rounds: u8) -> Result<()> {
        let (nodes, names) = (self.world.api::<Node>(), self.node_names().await?);
        let sample: Node = self.world.get(names.first().context("there is no Node")?).await?;
        let conditions = sample.status.and_then(|status| status.conditions).unwrap_or_default();
        ensure!(!conditions.is_empty(), "the Nodes have no conditions");
        let (params, started) = (PatchParams::default(), Timestamp::now());
        for round in 1..=rounds {
            // A heartbeat has whole seconds, and each round has to change it.
            let time = started + SignedDuration::from_secs(round.into());
            let renewed =
                conditions.iter().map(|it| json!({"type": it.type_, "lastHeartbeatTime": time}));
            let patch =
                Patch::Strategic(json!({"status": {"conditions": renewed.collect::<Value>()}}));
            let paced = stream::iter(&names).then(async |name| {
                tokio::time::sleep(UPDATE_INTERVAL).await;
                Ok(name)
            });
            let update = async |name: &String| {
                let updated = nodes.patch_status(name, &params, &patch).await;
                updated.map(drop).with_context(|| format!("cannot update the Node {name}"))
            };
            paced.try_for_each_concurrent(CONCURRENT_WRITES, update).await?;
        }
        Ok(())
    }
}

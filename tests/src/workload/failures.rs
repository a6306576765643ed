//! Watches for what Gardener or an autoscaler would take for a failed machine.

use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::bail;
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};

use crate::prelude::*;

/// Runs `work`, and returns the names of the Machines that were shown as failed meanwhile, however
/// briefly. A deployment's `failedMachines` is made from the same fields.
pub async fn shown_as_failed(
    world: &World,
    work: impl Future<Output = Result<()>>,
) -> Result<BTreeSet<String>> {
    let machines = world.api::<Machine>();
    let page = machines.list_metadata(&ListParams::default().limit(1)).await?;
    let now = page.metadata.resource_version.context("a list has no resource version")?;
    let mut changes = pin!(machines.watch(&WatchParams::default(), &now).await?);
    let mut failed = BTreeSet::new();
    let watch = async {
        while let Some(change) = changes.try_next().await? {
            match change {
                WatchEvent::Modified(machine) if is_shown_as_failed(&machine) => {
                    failed.insert(machine.name_any());
                }
                WatchEvent::Error(status) => bail!("the watch of the machines fails: {status}"),
                _ => {}
            }
        }
        bail!("the watch of the machines has ended")
    };
    tokio::select! {
        biased;
        result = watch => result,
        result = work => result,
    }?;
    Ok(failed)
}

fn is_shown_as_failed(machine: &Machine) -> bool {
    let [_, state, error_code] = operation(machine);
    state == "Failed"
        || !error_code.is_empty()
        || matches!(machine.phase(), Phase::Failed | Phase::CrashLoopBackOff)
}

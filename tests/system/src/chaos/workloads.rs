//! A pod on every Node in service. No VM may be destroyed under one: every kubelet here works.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use mcm_e2e::prelude::*;
use mcm_sim::control_plane::tolerate;

use super::pools::{provider_id, runs_on};

/// The annotation in which a pod names the VM that it runs on.
const VM: &str = "vm";
/// How long the sweep gets to meet a VM that has a pod and no Machine.
const TIME_AS_ORPHAN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Workloads {
    /// The UIDs of the pods that were on their Node before any cordon, and so must be drained.
    protected: BTreeSet<String>,
    /// By provider ID: since when a VM with a pod has had no Machine.
    orphaned: BTreeMap<String, Instant>,
    drained_by_hand: usize,
}

impl Workloads {
    /// No pod goes to the Node of a surplus VM, which would rightly be kept for it.
    pub(super) async fn place(&mut self, world: &World) -> Result<()> {
        let (machines, pods) = (world.list::<Machine>().await?, world.list::<Pod>().await?);
        for node in world.list::<Node>().await? {
            let name = node.name_any();
            let is_in_service = machines.iter().any(|machine| runs_on(machine, &node));
            if !is_in_service || is_cordoned(&node) || pods.iter().any(|it| it.name_any() == name) {
                continue;
            }
            let metadata = json!({"labels": null, "annotations": {VM: provider_id(&node)}});
            let pod = world.create_pod(&name, &name, json!({"metadata": metadata})).await?;
            // A scheduler would not bind a pod after the cordon, but this one may have been.
            if world.find::<Node>(&name).await?.is_some_and(|node| !is_cordoned(&node)) {
                self.protected.extend(pod.uid());
            } else {
                remove(world, &pod).await?;
            }
        }
        Ok(())
    }

    /// Fails if a VM is gone and its pod was not drained. A restore of etcd brings back the pods
    /// of the VMs in `deleted_before_restore`, which were.
    pub(super) async fn check(
        &mut self,
        world: &World,
        deleted_before_restore: &BTreeSet<String>,
    ) -> Result<()> {
        let vms = world.cloud().vms().await?;
        let read = async || Ok(Some((world.list::<Pod>().await?, world.list::<Machine>().await?)));
        let (pods, machines) = world.eventually("the pods can be listed", read).await?;
        for pod in &pods {
            let id = pod.annotations().get(VM).context("a pod names no VM")?;
            if vms.iter().all(|vm| vm.provider_id != *id) {
                let is_undrained = !is_deleting(pod)
                    && pod.uid().is_some_and(|uid| self.protected.contains(&uid))
                    && !deleted_before_restore.contains(id);
                ensure!(!is_undrained, "VM {id} was destroyed under the pod {}", pod.name_any());
                remove(world, pod).await?;
            } else if machines.iter().any(|machine| machine.spec.provider_id == *id) {
                self.orphaned.remove(id);
            } else {
                // A restore has lost its Machine, and a person has to drain it.
                let since = self.orphaned.entry(id.clone()).or_insert_with(Instant::now);
                if since.elapsed() > TIME_AS_ORPHAN {
                    remove(world, pod).await?;
                    self.drained_by_hand += 1;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Workloads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pods, by_hand) = (self.protected.len(), self.drained_by_hand);
        write!(f, "{pods:>6} pods, {by_hand} of them on VMs that were kept without a Machine")
    }
}

async fn remove(world: &World, pod: &Pod) -> Result<()> {
    let at_once = DeleteParams::default().grace_period(0);
    let deleted = world.api::<Pod>().delete(&pod.name_any(), &at_once).await;
    tolerate(404, deleted).map(drop).context("cannot remove a pod")
}

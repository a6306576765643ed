//! Accounts for every VM: none is deleted under a live Machine or a pod, and no Machine keeps two.
//!
//! A cloud that lists a VM late can be brought to make a second one. That one must be collected.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::{CallRecord, Totals};
use mcm_sim::control_plane::tolerate;

use super::pools::provider_id;
use super::workloads::Workloads;

/// A creation timeout, a restart of the API server and a sweep, with room for a slow machine.
const LONGEST_DOUBLING: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Ledger {
    /// By machine: the provider ID that it was last seen to have. A Machine may give up an ID for
    /// that of the twin on which its Node runs.
    claimed: BTreeMap<String, String>,
    /// By machine: since when it has had several VMs.
    doubled: BTreeMap<String, Instant>,
    /// The provider IDs of the VMs that were deleted as orphans.
    collected: BTreeSet<String>,
    /// The provider IDs of the VMs whose Machine, Node or pod a restore may have brought back.
    deleted_before_restore: BTreeSet<String>,
    /// The bootstrap tokens that a restore may have parted from their Machines.
    stray_tokens: BTreeSet<String>,
    pub(super) workloads: Workloads,
    removed_nodes: usize,
    pub(super) totals: Totals,
}

impl Ledger {
    /// Compares the Machines and the pods with the VMs that exist.
    pub(super) async fn check_machines(&mut self, world: &World) -> Result<()> {
        // A VM that was claimed before this listing and is not in it has been deleted.
        let vms = world.cloud().vms().await?;
        for machine in list_machines(world).await? {
            let (name, id) = (machine.name_any(), machine.spec.provider_id);
            let is_known = self.claim(&name, &id);
            let is_live = machine.metadata.deletion_timestamp.is_none();
            let has_vm = vms.iter().any(|vm| vm.provider_id == id);
            let is_in_order = has_vm || self.deleted_before_restore.contains(&id);
            ensure!(!(is_known && is_live) || is_in_order, "Machine {name} has lost its VM {id}");
        }

        let count = |machine: &str| vms.iter().filter(|vm| vm.machine == machine).count();
        self.doubled.retain(|machine, _| count(machine) > 1);
        for vm in vms.iter().filter(|vm| count(&vm.machine) > 1) {
            let since = self.doubled.entry(vm.machine.clone()).or_insert_with(Instant::now);
            ensure!(since.elapsed() < LONGEST_DOUBLING, "Machine {} keeps two VMs", vm.machine);
        }
        self.workloads.check(world, &self.deleted_before_restore).await
    }

    /// Notes a Machine's provider ID, and tells whether it had that one before.
    fn claim(&mut self, machine: &str, id: &str) -> bool {
        !id.is_empty() && self.claimed.insert(machine.into(), id.into()).is_some_and(|it| it == id)
    }

    /// Records the state after a restore. The VMs of the Machines that it has lost are orphans.
    pub(super) fn note_restore(
        &mut self,
        machines: &[Machine],
        deleted_vms: BTreeSet<String>,
        tokens: &[Secret],
    ) {
        self.claimed.retain(|_, id| machines.iter().any(|it| it.spec.provider_id == *id));
        self.deleted_before_restore.extend(deleted_vms);
        self.stray_tokens.extend(tokens.iter().map(ResourceExt::name_any));
    }

    /// Stands in for the token cleaner of Kubernetes, for those tokens only.
    pub(super) async fn remove_stray_tokens(&mut self, world: &World) -> Result<()> {
        let secrets = Api::<Secret>::namespaced(world.target().client(), "kube-system");
        for name in std::mem::take(&mut self.stray_tokens) {
            tolerate(404, secrets.delete(&name, &DeleteParams::default()).await)?;
        }
        Ok(())
    }

    /// Judges every deletion that the cloud was asked for, and returns all calls.
    pub(super) async fn check_calls(&mut self, world: &World) -> Result<Vec<CallRecord>> {
        let calls = world.cloud().calls().await?;
        self.totals = world.cloud().totals().await?;
        let deletions = calls.iter().filter(|it| it.call == Rpc::Delete);
        let (of_machines, of_orphans): (Vec<_>, Vec<_>) =
            deletions.partition(|it| it.machine_is_deleting);
        // A Machine may have changed its ID since the last look, and may even have gone since.
        let last_ids = of_machines.iter().map(|it| (it.machine.clone(), it.provider_id.clone()));
        let machines = list_machines(world).await?;
        let present_ids = machines.into_iter().map(|it| (it.name_any(), it.spec.provider_id));
        for (name, id) in last_ids.chain(present_ids).filter(|(_, id)| !id.is_empty()) {
            self.claimed.entry(name).and_modify(|claimed| *claimed = id);
        }
        for call in of_orphans {
            let (name, id) = (&call.machine, &call.provider_id);
            ensure!(
                !id.is_empty() && self.claimed.values().all(|claimed| claimed != id),
                "VM {id:?} was to be deleted at {}, although Machine {name} was not",
                call.received
            );
            if call.outcome == RpcOutcome::Succeeded {
                self.collected.insert(id.clone());
            }
        }
        Ok(calls)
    }

    /// Stands in for a cloud controller manager, for two cases only. The Node of a collected
    /// orphan, and one that a restore has left behind, is no Machine's, so the controllers leave it.
    pub(super) async fn remove_nodes_of_orphans(&mut self, world: &World) -> Result<()> {
        let machines = world.list::<Machine>().await?;
        for node in world.list::<Node>().await? {
            let name = node.name_any();
            let id = provider_id(&node);
            if (self.collected.contains(id) || self.deleted_before_restore.contains(id))
                && !is_deleting(&node)
                && machines.iter().all(|machine| machine.name_any() != name)
            {
                world.delete_if_exists::<Node>(&name).await?;
                self.removed_nodes += 1;
            }
        }
        Ok(())
    }
}

async fn list_machines(world: &World) -> Result<Vec<Machine>> {
    let read = async || Ok(Some(world.list::<Machine>().await?));
    world.eventually("the Machines can be listed", read).await
}

/// The provider IDs of the VMs that a call has deleted, or is about to.
pub(super) async fn deleted_vms(world: &World) -> Result<BTreeSet<String>> {
    let deletes =
        |it: &CallRecord| it.call == Rpc::Delete && !matches!(it.outcome, RpcOutcome::Failed(_));
    Ok(world.cloud().calls().await?.into_iter().filter(deletes).map(|it| it.provider_id).collect())
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals { created, deleted, peak, .. } = self.totals;
        writeln!(f, "{created:>6} VMs made, {deleted} deleted, at most {peak} at once")?;
        writeln!(f, "{:>6} of them collected as orphans", self.collected.len())?;
        writeln!(f, "{}", self.workloads)?;
        write!(f, "{:>6} Nodes left to the cloud controller manager", self.removed_nodes)
    }
}

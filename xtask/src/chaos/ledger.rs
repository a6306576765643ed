//! Accounts for every VM: none is deleted under a live Machine, and no Machine keeps two.
//!
//! A cloud that lists a VM late can be brought to make a second one. That one must be collected.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Instant;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::{CallRecord, Totals};

use super::pools::provider_id;

/// A creation timeout, a restart of the API server and a sweep, with room for a slow machine.
const LONGEST_DOUBLING: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Ledger {
    /// Every provider ID that a Machine was seen to have.
    claimed: BTreeSet<String>,
    /// By machine: since when it has had several VMs.
    doubled: BTreeMap<String, Instant>,
    /// The provider IDs of the VMs that were deleted as orphans.
    collected: BTreeSet<String>,
    removed_nodes: usize,
    totals: Totals,
}

impl Ledger {
    /// Compares the Machines with the VMs that exist.
    pub(super) async fn check_machines(&mut self, world: &World) -> Result<()> {
        // A VM that was claimed before this listing and is not in it has been deleted.
        let vms = world.cloud().vms().await?;
        let read = async || Ok(Some(world.list::<Machine>().await?));
        for machine in world.eventually("the Machines can be listed", read).await? {
            let (name, id) = (machine.name_any(), machine.spec.provider_id);
            let is_known = !id.is_empty() && !self.claimed.insert(id.clone());
            let is_live = machine.metadata.deletion_timestamp.is_none();
            let has_vm = vms.iter().any(|vm| vm.provider_id == id);
            ensure!(!(is_known && is_live) || has_vm, "Machine {name} has lost its VM {id}");
        }

        let count = |machine: &str| vms.iter().filter(|vm| vm.machine == machine).count();
        self.doubled.retain(|machine, _| count(machine) > 1);
        for vm in vms.iter().filter(|vm| count(&vm.machine) > 1) {
            let since = self.doubled.entry(vm.machine.clone()).or_insert_with(Instant::now);
            ensure!(since.elapsed() < LONGEST_DOUBLING, "Machine {} keeps two VMs", vm.machine);
        }
        Ok(())
    }

    /// Judges every deletion that the cloud was asked for, and returns all calls.
    pub(super) async fn check_calls(&mut self, world: &World) -> Result<Vec<CallRecord>> {
        let calls = world.cloud().calls().await?;
        self.totals = world.cloud().totals().await?;
        for call in calls.iter().filter(|it| it.call == Call::Delete && !it.machine_is_deleting) {
            let (name, id) = (&call.machine, &call.provider_id);
            ensure!(
                !id.is_empty() && !self.claimed.contains(id),
                "VM {id:?} was to be deleted at {}, although Machine {name} was not",
                call.received
            );
            if call.outcome == Outcome::Succeeded {
                self.collected.insert(id.clone());
            }
        }
        Ok(calls)
    }

    /// Stands in for a cloud controller manager, for one case only: the Node of a collected orphan
    /// is no Machine's, so the controllers leave it alone.
    pub(super) async fn remove_nodes_of_orphans(&mut self, world: &World) -> Result<()> {
        let machines = world.list::<Machine>().await?;
        for node in world.list::<Node>().await? {
            let name = node.name_any();
            if self.collected.contains(provider_id(&node))
                && node.metadata.deletion_timestamp.is_none()
                && machines.iter().all(|machine| machine.name_any() != name)
            {
                world.delete::<Node>(&name).await?;
                self.removed_nodes += 1;
            }
        }
        Ok(())
    }

    pub(super) fn made(&self) -> usize {
        self.totals.created
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals { created, deleted, peak, .. } = self.totals;
        writeln!(f, "{created:>6} VMs made, {deleted} deleted, at most {peak} at once")?;
        writeln!(f, "{:>6} of them collected as orphans", self.collected.len())?;
        write!(f, "{:>6} Nodes of those left to the cloud controller manager", self.removed_nodes)
    }
}

//! Keeping several replicas of a controller alive, as their kubelets would.

use anyhow::{Context, Result, ensure};

use crate::world::lock;
use crate::{Binary, Replica, World};

impl World {
    /// The replicas of `controller`, whether or not they still run.
    pub fn replicas(&self, controller: Binary) -> Vec<Replica> {
        lock(&self.replicas).iter().filter(|it| it.controller() == controller).cloned().collect()
    }

    /// [`kill_and_respawn`](Self::kill_and_respawn) for any replica. Returns its successor.
    pub fn respawn(&self, replica: &Replica) -> Result<Replica> {
        let mut replicas = lock(&self.replicas);
        let place = replicas.iter().position(|it| it.log_path() == replica.log_path());
        let old = replicas.remove(place.context("the replica is not one of this world")?);
        replicas.push(old);
        drop(replicas);
        self.kill_and_respawn(replica.controller())?;
        self.replica(replica.controller())
    }
}

impl Replica {
    /// Whether it has ended because it lost its Lease. Fails if it has ended for another reason.
    pub fn has_lost_its_lease(&self) -> Result<bool> {
        if !self.has_ended() {
            return Ok(false);
        }
        let log = self.log()?;
        let last_lines: Vec<_> = log.lines().rev().take(20).collect();
        let is_lost = last_lines.iter().any(|line| line.contains("lost the Lease"));
        ensure!(is_lost, "{} has ended: {last_lines:#?}", self.controller());
        Ok(true)
    }
}

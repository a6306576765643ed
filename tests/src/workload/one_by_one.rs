//! A piece of a rollout with `maxSurge: 1`. The whole would take hours for a large pool.

use mcm_sim::cloud::FaultId;

use super::{NEXT_CLASS, POOL, SURGE, StepProgress, Workload};
use crate::prelude::*;

/// The rollout stands still, because the cloud does not answer the creation of its next machine.
#[must_use]
pub struct StalledRollout(FaultId);

impl Workload<'_> {
    /// Begins the rollout, up to its first creation. The marks on all old Nodes are written
    /// meanwhile, which a piece of the rollout must not be charged for.
    pub async fn begin_one_by_one(&self) -> Result<StalledRollout> {
        let stalled = self.stall().await?;
        self.roll_first_pool(NEXT_CLASS, json!(1)).await?;
        self.follow("beginning to roll", async || {
            let count = self.count::<Machine>().await?;
            Ok(StepProgress { done: count > self.machines, state: format!("{count} machines") })
        })
        .await?;
        Ok(stalled)
    }

    /// Lets the rollout replace exactly this many machines.
    pub async fn roll_one_by_one(
        &self,
        stalled: StalledRollout,
        machines: usize,
    ) -> Result<StalledRollout> {
        let cloud = self.world.cloud();
        let (created, deleted) = cloud.created_and_deleted().await?;
        let until = async |wanted: (usize, usize)| {
            self.follow("rolling one by one", async || {
                let now = cloud.created_and_deleted().await?;
                let state = format!("{} VMs were made and {} deleted", now.0, now.1);
                Ok(StepProgress { done: now.0 >= wanted.0 && now.1 >= wanted.1, state })
            })
            .await
        };
        cloud.clear(stalled.0).await?;
        until((created + machines, 0)).await?;
        let stalled = self.stall().await?;
        until((0, deleted + machines)).await?;
        let made = cloud.totals().await?.created - created;
        ensure!(made == machines, "the rollout was stopped after {made} machines, not {machines}");
        Ok(stalled)
    }

    /// Rolls back, so that the pool is as it was.
    pub async fn undo_one_by_one(&self, stalled: StalledRollout) -> Result<()> {
        self.world.cloud().clear(stalled.0).await?;
        self.roll_first_pool(CLASS, json!(SURGE)).await?;
        self.wait_for_rollout("rolling back").await
    }

    async fn stall(&self) -> Result<StalledRollout> {
        self.world.cloud().inject(Fault::new(Rpc::Create, Effect::Hang)).await.map(StalledRollout)
    }

    async fn roll_first_pool(&self, class: &str, surge: Value) -> Result<()> {
        let spec = json!({
            "strategy": {"rollingUpdate": {"maxSurge": surge}},
            "template": {"spec": {"class": {"name": class}}},
        });
        self.world.patch::<MachineDeployment>(POOL, json!({"spec": spec})).await.map(drop)
    }
}

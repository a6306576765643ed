//! Waiting for work of any size: there is no deadline for as long as it advances.

use anyhow::anyhow;

use super::Workload;
use crate::prelude::*;
use crate::waiting::POLL_PERIOD;

const REPORT_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct StepProgress {
    pub done: bool,
    /// For people. While this changes, the step counts as advancing.
    pub state: String,
}

impl Workload<'_> {
    /// Repeats `look` until it is done, and now and then prints the state. Fails if that stops
    /// changing, if a process dies, or if machines are replaced without end.
    pub async fn follow(
        &self,
        what: &str,
        mut look: impl AsyncFnMut() -> Result<StepProgress>,
    ) -> Result<()> {
        let stall_timeout = self.stall_timeout;
        let started = Instant::now();
        let (mut state, mut advanced, mut reported) = (String::new(), started, started);
        loop {
            let asked = Instant::now();
            let seen = tokio::time::timeout(stall_timeout, look()).await.context("the check hangs");
            let cause = match seen.flatten() {
                Ok(StepProgress { done: true, .. }) => return Ok(()),
                Ok(StepProgress { state: now, .. }) => {
                    if now != state {
                        (state, advanced) = (now, Instant::now());
                    }
                    anyhow!("{state}")
                }
                Err(error) => error,
            };
            self.world.ensure_processes_run().with_context(|| format!("while {what}"))?;
            if advanced.elapsed() > stall_timeout {
                let summary = format!("{what} has stood still for {stall_timeout:?}");
                return Err(self.world.failure(&summary, &cause).await);
            }
            if reported.elapsed() > REPORT_PERIOD {
                reported = Instant::now();
                eprintln!("  {what}, {} s: {cause:#}", started.elapsed().as_secs());
                self.ensure_no_runaway().await?;
            }
            // A slow answer means a busy API server, and a long step needs no fine timing.
            let pause = asked.elapsed().max(started.elapsed() / 200);
            tokio::time::sleep(pause.clamp(POLL_PERIOD, Duration::from_secs(1))).await;
        }
    }

    /// How many objects of a kind there are, for the price of listing one.
    pub async fn count<K: KnownKind>(&self) -> Result<usize> {
        let page = self.world.api::<K>().list_metadata(&ListParams::default().limit(1)).await;
        let page = page.with_context(|| format!("cannot count the {}", K::plural(&())))?;
        let remaining = usize::try_from(page.metadata.remaining_item_count.unwrap_or(0))?;
        Ok(page.items.len() + remaining)
    }

    async fn ensure_no_runaway(&self) -> Result<()> {
        let (made, machines) = (self.world.cloud().totals().await?.created, self.machines);
        // The measurement of growth adds deployments of one machine.
        let added = self.count::<MachineDeployment>().await?;
        ensure!(made <= 4 * machines + added + 20, "{made} VMs were made for a pool of {machines}");
        Ok(())
    }
}

//! Our dry run beside upstream's leaders, as before a switch.

use mcm_e2e::prelude::*;

use super::handover::Handover;
use super::{fleet, pool};

/// Longer than a set throttles its status.
const LONG_ENOUGH: Duration = Duration::from_secs(7);

pub(super) async fn beside_upstream(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    pool::create(world).await?;
    world.wait_for_rollout(pool::POOL).await?;

    let replicas = world.start_dry_runs().await?;
    let plans_nothing = async || {
        let log: String = replicas.iter().map(|it| it.log()).collect::<Result<_>>()?;
        let planned: Vec<_> = log.lines().filter(|line| line.contains("] dry run: ")).collect();
        ensure!(planned.is_empty(), "{planned:#?}");
        Ok(())
    };
    world.throughout(LONG_ENOUGH, "nothing is planned", plans_nothing).await?;
    Ok(format!("{}; nothing planned", fleet::account(world, pool::SIZE, 0).await?))
}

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
    let plans_nothing = async || ensure_empty(&planned_actions(&replicas)?);
    world.throughout(LONG_ENOUGH, "nothing is planned", plans_nothing).await?;
    Ok(format!("{}; nothing planned", fleet::account(world, pool::SIZE, 0).await?))
}

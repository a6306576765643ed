//! Upstream knows no retention. It takes over a retained machine, and removes the set that the
//! machine's owner references name, while Kubernetes' garbage collector runs.

use std::path::Path;

use futures::FutureExt;
use mcm_e2e::prelude::*;

use super::handover::{Handover, Vendor};
use super::kept_machine::{ensure_kept, retain};
use super::pool::{self, POOL, SECOND_CLASS, SIZE};
use super::{InteropCheck, fleet};

pub(super) fn check(peer: &Path) -> InteropCheck {
    let peer = peer.to_owned();
    let run = async move {
        let world = World::builder().controller_manager();
        let handover = Handover::start(world, peer, None, [Vendor::Us; 2]).await?;
        let seen = switch_and_roll(&handover).await?;
        handover.world.finish().map(|()| seen)
    };
    let name = "us to upstream and back, with a retained machine".to_owned();
    InteropCheck { name, run: run.boxed_local() }
}

async fn switch_and_roll(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let name = pool::create(world).await?.remove(0).name_any();
    retain(world, POOL, &name).await?;
    let old_set = wait_until_set_is_named(world, &name).await?;
    fleet::unchanged_by(world, handover.switch(), fleet::identities).await?;

    pool::start_rollout(world).await?;
    let is_new = |it: &Machine| it.spec.class.name == SECOND_CLASS && is_in_service(it);
    world.wait_for_machines(SIZE, "run with the second class", is_new).await?;
    world.wait_until_gone::<MachineSet>(&old_set).await?;
    let is_kept = async || ensure_kept(world, &name).await;
    world.throughout(fleet::WATCH_TIME, "the machine outlives its set", is_kept).await?;

    handover.switch().await?;
    wait_until_set_is_named(world, &name).await?;
    let seen = fleet::account(world, 2 * SIZE + 1, SIZE).await?;
    Ok(format!("{seen}; upstream rolled the pool, and left the retained machine"))
}

async fn wait_until_set_is_named(world: &World, name: &str) -> Result<String> {
    let named = async || {
        let machine = world.get::<Machine>(name).await?;
        let owner = machine.owner_references().first().context("it has no owner")?;
        Ok(world.find::<MachineSet>(&owner.name).await?.map(|set| set.name_any()))
    };
    world.eventually("the retained machine names a set", named).await
}

//! Sets and deployments: counts, ownership, rollouts, the autoscaler's deletion and the freeze.

mod bounds;
mod counts;
mod freeze;
mod in_place;
mod near_misses;
mod ownership;
mod rollouts;
mod selectors;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::Host;

const POOL: &str = "pool";
/// The class that deployments roll to.
const LARGE: &str = "large";

/// Starts a world with both classes, in which the deployment's machines run.
async fn world_with_pool(replicas: i32, spec: Value) -> Result<World> {
    let world = World::start().await?;
    world.create_class(LARGE, json!({})).await?;
    world.roll_out(POOL, replicas, json!({"spec": spec})).await?;
    Ok(world)
}

async fn change_pool(world: &World, spec: Value) -> Result<()> {
    world.patch::<MachineDeployment>(POOL, json!({"spec": spec})).await.map(drop)
}

/// Waits until the deployment's condition `type_` has `reason`, or with `None` is absent.
async fn wait_for_reason(world: &World, type_: &str, reason: Option<&str>) -> Result<()> {
    let holds = |pool: &MachineDeployment| {
        let found = pool.status_or_empty().conditions.iter().find(|it| it.type_ == type_);
        found.map(|it| it.reason.as_str()) == reason
    };
    world.wait_for(POOL, &format!("has {type_} {reason:?}"), holds).await.map(drop)
}

/// Skips a VM that a rollout or a scale-down deletes meanwhile.
async fn change_all_hosts(world: &World, change: impl Fn(&mut Host)) -> Result<()> {
    for vm in world.cloud().vms().await? {
        if let Err(error) = world.cloud().change_host(&vm.machine, &change).await {
            ensure!(world.cloud().vm(&vm.machine).await?.is_none(), error);
        }
    }
    Ok(())
}

async fn machine_names(world: &World) -> Result<Vec<String>> {
    Ok(names_of(&world.list::<Machine>().await?))
}

async fn set_of(world: &World, class: &str) -> Result<MachineSet> {
    let mut sets = world.list::<MachineSet>().await?.into_iter();
    sets.find(|set| set.spec.template.spec.class.name == class).context("the class has no set")
}

/// Waits until so many Nodes have the rollout's taint, and so many are held against scale-down.
async fn wait_for_marked_nodes(world: &World, tainted: usize, held: usize) -> Result<()> {
    let is_tainted = |node: &&Node| has_taint(node, keys::taint::PREFER_NO_SCHEDULE);
    let is_held = |node: &&Node| has_scale_down_disabled(node);
    let check = async || {
        let nodes = world.list::<Node>().await?;
        let found = (nodes.iter().filter(is_tainted).count(), nodes.iter().filter(is_held).count());
        ensure!(found == (tainted, held), "there are {found:?}");
        Ok(())
    };
    world.eventually(&format!("{tainted} Nodes are tainted and {held} held"), check).await
}

//! Preserved and retained machines, creations that time out, and what the autoscaler sees of both.

mod bad_input;
mod cascade;
mod crashes;
mod creation;
mod gardener;
mod holds;
mod periods;
mod preservation;
mod retention;
mod unhealthy;

use mcm_api::keys::{annotation, label};
use mcm_e2e::prelude::*;

const POOL: &str = "pool";

/// A world in which an unhealthy machine fails at once.
fn failing_fast() -> WorldBuilder {
    World::builder().health_timeout("1ms")
}

fn retaining(builder: WorldBuilder) -> WorldBuilder {
    builder.flag(Binary::Set, "--machine-reclaim-policy=Retain")
}

/// Starts a world with a pool of one machine, and names that.
async fn start_with_one_machine(builder: WorldBuilder, pool: Value) -> Result<(World, String)> {
    let world = builder.start().await?;
    let name = world.run_pool(POOL, 1, pool).await?.remove(0);
    Ok((world, name))
}

/// Does the work, which must not cost a VM or a Machine.
async fn losing_nothing<T>(world: &World, work: impl Future<Output = Result<T>>) -> Result<T> {
    world.during(work, "no VM is deleted", async || no_vm_is_deleted(world).await).await
}

async fn break_node(world: &World, name: &str) -> Result<()> {
    world.cloud().report(name, "Ready", "False").await
}

async fn annotate_preserve<K: KnownKind>(
    world: &World,
    name: &str,
    value: Option<&str>,
) -> Result<()> {
    world.annotate::<K>(name, annotation::PRESERVE, value).await.map(drop)
}

async fn wait_for_expiry(world: &World, name: &str) -> Result<Timestamp> {
    let what = format!("{name} has an expiry");
    world.eventually(&what, async || Ok(expiry(&world.get(name).await?))).await
}

async fn set_expiry(world: &World, name: &str, time: &str) -> Result<()> {
    let status = json!({"currentStatus": {"preserveExpiryTime": time}});
    world.patch_status::<Machine>(name, status).await.map(drop)
}

fn annotated<'a>(object: &'a impl ResourceExt, key: &str) -> Option<&'a str> {
    object.annotations().get(key).map(String::as_str)
}

/// Waits until the Node is tainted and drained, and its condition also says `state`.
async fn wait_for_drain(world: &World, name: &str, state: &str) -> Result<Node> {
    let is_drained = |node: &Node| {
        let condition = condition(node, "Preserved").filter(|it| it.status == "True");
        let message = condition.and_then(|it| it.message.as_deref()).unwrap_or_default();
        has_taint(node, keys::taint::PRESERVED)
            && message.contains("drained successfully")
            && message.contains(state)
    };
    world.wait_for(name, &format!("is drained and {state}"), is_drained).await
}

/// Waits until the Node is held for exactly these reasons, or with `None` is not held.
async fn wait_for_hold(world: &World, name: &str, reasons: Option<&str>) -> Result<()> {
    let is_held = |node: &Node| {
        annotated(node, annotation::HELD_FOR) == reasons
            && annotated(node, annotation::SCALE_DOWN_DISABLED) == reasons.and(Some("true"))
    };
    world.wait_for(name, &format!("is held for {reasons:?}"), is_held).await.map(drop)
}

async fn no_vm_is_deleted(world: &World) -> Result<bool> {
    let machines = world.list::<Machine>().await?;
    Ok(world.cloud().totals().await?.deleted == 0 && !machines.iter().any(is_deleting))
}

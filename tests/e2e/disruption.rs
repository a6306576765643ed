//! Planned disruption: canaries, groups, age limits, windows, exemptions and the emergency stop.

mod age;
mod canaries;
mod exemptions;
mod suspension;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::CallRecord;

const POOL: &str = "pool";
/// The class that deployments roll to.
const NEXT: &str = "next";

/// A patch for a deployment that gives it settings as a Gardener user does: in the node template.
fn in_node_template(settings: Value) -> Value {
    let node_template = json!({"metadata": {"annotations": settings}});
    json!({"spec": {"template": {"spec": {"nodeTemplate": node_template}}}})
}

async fn configure(world: &World, deployment: &str, settings: Value) -> Result<()> {
    world.patch::<MachineDeployment>(deployment, in_node_template(settings)).await.map(drop)
}

/// Waits until the gauge says that `machines` of the deployment wait at the gate.
async fn wait_at_gate(
    world: &World,
    deployment: &str,
    [cause, reason]: [&str; 2],
    machines: u8,
) -> Result<()> {
    let labels = [("name", deployment), ("cause", cause), ("reason", reason)];
    let gauge = "mcm_machine_deployment_disruption_waiting";
    world.wait_for_metric(Binary::Set, gauge, &labels, machines.into()).await
}

/// Waits until a gauge about the deployment is 1, or else 0 or absent.
async fn wait_for_flag(world: &World, gauge: &str, deployment: &str, is_set: bool) -> Result<()> {
    let replica = world.replica(Binary::Set)?;
    let holds = async || {
        let value = replica.metrics().await?.value(gauge, &[("name", deployment)]);
        Ok(value.unwrap_or_default() == f64::from(is_set))
    };
    world.eventually(&format!("{gauge} of {deployment} is {is_set}"), holds).await
}

/// Waits for an Event with `reason` whose message has `part`.
async fn wait_for_message(world: &World, object: &str, reason: &str, part: &str) -> Result<()> {
    let is_told = async || {
        let mut events = world.events(object).await?;
        events.retain(|it| it.reason.as_deref() == Some(reason));
        let messages: Vec<_> = events.into_iter().filter_map(|it| it.message).collect();
        ensure!(messages.iter().any(|it| it.contains(part)), "they say {messages:?}");
        Ok(())
    };
    world.eventually(&format!("{object} has an Event {reason} with {part:?}"), is_told).await
}

/// The calls of one kind about the deployment's machines, oldest first.
async fn calls_for(world: &World, call: Rpc, deployment: &str) -> Result<Vec<CallRecord>> {
    let mut calls = world.cloud().calls().await?;
    calls.retain(|it| it.call == call && it.machine.starts_with(&format!("{deployment}-")));
    Ok(calls)
}

/// Those of `machines` whose VM is gone.
async fn lost_of(world: &World, machines: &[String]) -> Result<Vec<String>> {
    let vms = world.cloud().vms().await?;
    Ok(machines.iter().filter(|name| vms.iter().all(|vm| vm.machine != **name)).cloned().collect())
}

/// The pods that a controller has evicted or deleted.
fn removed_pods(world: &World) -> Result<Vec<String>> {
    let writes = world.writes()?.into_iter();
    Ok(writes.filter(|it| it.resource == "pods" && it.code < 300).map(|it| it.name).collect())
}

/// The Nodes that have a rollout's taint, or are held against the autoscaler.
async fn marked_nodes(world: &World) -> Result<Vec<String>> {
    let mut nodes = world.list::<Node>().await?;
    nodes
        .retain(|it| has_taint(it, keys::taint::PREFER_NO_SCHEDULE) || has_scale_down_disabled(it));
    Ok(names_of(&nodes))
}

/// Waits for exactly `count` running machines, VMs and Nodes, with no taint or hold left.
async fn wait_until_settled(world: &World, count: usize) -> Result<Vec<Machine>> {
    let is_settled = async || {
        let machines = world.list::<Machine>().await?;
        let running = machines.iter().filter(|it| is_in_service(it)).count();
        let (vms, nodes) = (world.cloud().vms().await?.len(), world.list::<Node>().await?.len());
        let counts = [machines.len(), running, vms, nodes];
        ensure!(counts == [count; 4], "machines, running ones, VMs and Nodes number {counts:?}");
        ensure_empty(&marked_nodes(world).await?).map(|()| Some(machines))
    };
    world.eventually(&format!("{count} machines have settled"), is_settled).await
}

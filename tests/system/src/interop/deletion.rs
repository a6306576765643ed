//! Switches while a machine is being deleted.

use mcm_e2e::prelude::*;

use super::fleet::{self, Facts};
use super::handover::Handover;
use super::pool::{self, POOL, SIZE};

const DRAIN_MARKER: &str = "Initiate node drain";
const VM_MARKER: &str = "Initiate VM deletion";

/// Two budgets hold the drain. Each side gets to evict one pod after the other side has tried.
pub(super) async fn switch_in_drain(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let victim = Victim::choose(world).await?;
    let pods = ["database", "queue"];
    for pod in pods {
        world.run_pod(pod, &victim.node, json!({})).await?;
        world.create_budget(pod, json!({})).await?;
    }
    victim.scale_away(world).await?;
    world.wait_for(&victim.node, "is cordoned", is_cordoned).await?;
    world.wait_for_condition(&victim.node, keys::node_condition::TERMINATING, "True").await?;

    for pod in pods {
        victim.wait_for_marker(world, DRAIN_MARKER).await?;
        fleet::unchanged_by(world, handover.switch(), with_pods).await?;
        world.allow_disruptions(pod, 1).await?;
        world.wait_until_gone::<Pod>(pod).await?;
    }
    let seen = victim.wait_until_gone(world).await?;
    let writes = world.writes()?;
    let forced = writes.iter().find(|it| it.resource == "pods" && it.subresource != "eviction");
    ensure!(forced.is_none(), "a pod was not left to its budget: {forced:?}");
    Ok(format!("{seen}; the budgets held"))
}

/// Each side moves one pod's volume to the other Node, and must wait for its detachment.
pub(super) async fn switch_with_volumes(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let victim = Victim::choose(world).await?;
    let other = world.list::<Node>().await?.into_iter().find(|it| it.name_any() != victim.node);
    let other = other.context("the pool has one Node")?.name_any();
    let hold_detach =
        async |hold| world.cloud().change_host(&victim.name, |it| it.hold_detach = hold).await;
    let pods = ["database", "queue"];
    for pod in pods {
        world.create_volume(pod, json!({})).await?;
        world.run_protected_pod(pod, &victim.node, World::using_volumes(&[pod])).await?;
    }
    victim.scale_away(world).await?;
    world.wait_for(&victim.node, "is cordoned", is_cordoned).await?;

    for pod in pods {
        victim.wait_for_marker(world, DRAIN_MARKER).await?;
        fleet::unchanged_by(world, handover.switch(), with_pods).await?;
        hold_detach(true).await?;
        world.allow_disruptions(pod, 1).await?;
        world.wait_until_gone::<Pod>(pod).await?;
        let stays = async || Ok(world.cloud().totals().await?.deleted == 0);
        world.throughout(fleet::WATCH_TIME, "the VM waits for its volume", stays).await?;
        hold_detach(false).await?;
        world.run_pod(&format!("{pod}-moved"), &other, World::using_volumes(&[pod])).await?;
    }
    let seen = victim.wait_until_gone(world).await?;
    let attachments = world.list::<VolumeAttachment>().await?;
    let nodes: Vec<_> = attachments.iter().map(|it| &it.spec.node_name).collect();
    ensure!(nodes == [&other; 2], "the volumes are attached to {nodes:?}");
    Ok(format!("{seen}; the VM outlasted its attachments"))
}

/// The first switch comes before the cloud acts, the second before its answer arrives.
pub(super) async fn switch_in_vm_deletion(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let victim = Victim::choose(world).await?;
    world.cloud().inject(Fault::new(Rpc::Delete, Effect::Hang).times(1)).await?;
    victim.scale_away(world).await?;
    world.wait_for_call(Rpc::Delete, &victim.name).await?;
    victim.wait_for_marker(world, VM_MARKER).await?;

    world.cloud().inject(Fault::new(Rpc::Delete, Effect::HeldReply).times(1)).await?;
    handover.switch().await?;
    world.wait_until_vm_is_gone(&victim.name).await?;
    victim.wait_for_marker(world, VM_MARKER).await?;

    handover.switch().await?;
    Ok(format!("{}; resumed twice", victim.wait_until_gone(world).await?))
}

async fn with_pods(world: &World) -> Result<Facts> {
    let mut facts = fleet::identities(world).await?;
    for pod in world.list::<Pod>().await? {
        facts.insert(format!("pod {}, {:?}", pod.name_any(), pod.metadata.deletion_timestamp));
    }
    for node in world.list::<Node>().await? {
        let cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable);
        facts.insert(format!("Node {}, cordoned: {cordoned:?}", node.name_any()));
    }
    Ok(facts)
}

/// The machine that a scale-down takes.
struct Victim {
    name: String,
    node: String,
    other_vms: Facts,
}

impl Victim {
    async fn choose(world: &World) -> Result<Self> {
        let mut machines = pool::create(world).await?;
        let machine = machines.pop().context("the pool is empty")?;
        let name = machine.name_any();
        world.annotate::<Machine>(&name, keys::annotation::PRIORITY, Some("2")).await?;
        let node = machine.node_name().context("a running machine has no Node")?.to_owned();
        Ok(Self { name, node, other_vms: provider_ids(&machines) })
    }

    async fn scale_away(&self, world: &World) -> Result<()> {
        world.scale::<MachineDeployment>(POOL, self.other_vms.len().try_into()?).await.map(drop)
    }

    async fn wait_for_marker(&self, world: &World, marker: &str) -> Result<()> {
        let has =
            |it: &Machine| *it.phase() == Phase::Terminating && description(it).contains(marker);
        world.wait_for(&self.name, &format!("says \"{marker}\""), has).await.map(drop)
    }

    async fn wait_until_gone(&self, world: &World) -> Result<String> {
        world.wait_until_gone::<Machine>(&self.name).await?;
        world.wait_until_gone::<Node>(&self.node).await?;
        world.wait_for_rollout(POOL).await?;
        let machines = world.wait_for_running(self.other_vms.len()).await?;
        fleet::ensure_same(&self.other_vms, &provider_ids(&machines))?;
        fleet::account(world, SIZE, 1).await
    }
}

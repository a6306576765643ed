//! An automatic in-place update, whose handshake runs through both controllers.

use mcm_e2e::prelude::*;

use super::fleet;
use super::handover::Handover;
use super::pool::{self, FIRST_CLASS, POOL, SECOND_CLASS, SIZE};

/// Switches each time that a Node waits for its agent.
pub(super) async fn switch(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let switch = async || fleet::unchanged_by(world, handover.switch(), fleet::identities).await;
    update(world, switch).await
}

pub(super) async fn update(
    world: &World,
    while_waiting: impl AsyncFn() -> Result<()>,
) -> Result<String> {
    world.cloud().configure(|cloud| cloud.host.update_agent = UpdateAgent::Hold).await?;
    pool::create(world).await?;
    let limits = json!({"maxSurge": 0, "maxUnavailable": 1, "orchestrationType": "Auto"});
    let strategy = json!({"type": "InPlaceUpdate", "inPlaceUpdate": limits, "rollingUpdate": null});
    world.patch::<MachineDeployment>(POOL, json!({"spec": {"strategy": strategy}})).await?;
    pool::start_rollout(world).await?;

    for _ in 0..SIZE {
        let node = wait_for_updatable_node(world).await?;
        while_waiting().await?;
        let machine =
            node.labels().get(keys::label::MACHINE_NAME).context("no machine is named")?;
        world.cloud().change_host(machine, |host| host.update_agent = UpdateAgent::Succeed).await?;
        world.wait_for(&node.name_any(), "is released", is_released).await?;
        world.remove_taint(&node.name_any(), keys::taint::CRITICAL_COMPONENTS_NOT_READY).await?;
    }

    // A machine that is updated in place keeps the name of its first class.
    let machines = pool::wait_until_converged(world, FIRST_CLASS, 0).await?;
    let set = world.list::<MachineSet>().await?.pop().context("there is no set")?;
    ensure!(set.spec.template.spec.class.name == SECOND_CLASS, "the old set has survived");
    let has_moved = |it: &Machine| it.owner_references().iter().any(|it| it.name == set.name_any());
    ensure!(machines.iter().all(has_moved), "a machine has not moved to the new set");
    Ok(format!("{}; updated one at a time", fleet::account(world, SIZE, 0).await?))
}

async fn wait_for_updatable_node(world: &World) -> Result<Node> {
    let waits = |node: &Node| {
        let update = condition(node, keys::node_condition::IN_PLACE_UPDATE);
        update.and_then(|it| it.reason.as_deref()) == Some("ReadyForUpdate")
    };
    let find = async || Ok(world.list::<Node>().await?.into_iter().find(waits));
    let node = world.eventually("a Node is ready for its update", find).await?;
    let selected = world.select::<Node>(keys::label::SELECTED_FOR_UPDATE).await?.len();
    ensure!(selected == 1, "{selected} Nodes are selected at once");
    Ok(node)
}

fn is_released(node: &Node) -> bool {
    use keys::label::{CANDIDATE_FOR_UPDATE, SELECTED_FOR_UPDATE, UPDATE_RESULT};
    let labels = [CANDIDATE_FOR_UPDATE, SELECTED_FOR_UPDATE, UPDATE_RESULT];
    !labels.iter().any(|key| node.labels().contains_key(*key)) && !is_cordoned(node)
}

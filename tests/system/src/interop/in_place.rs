//! An in-place update, whose handshake runs through both controllers.

use mcm_e2e::prelude::*;

use super::fleet;
use super::handover::{Handover, Vendor};
use super::pool::{self, FIRST_CLASS, POOL, SECOND_CLASS, SIZE};

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub(super) enum Orchestration {
    Auto,
    Manual,
}

/// Switches each time that a Node waits for its agent.
pub(super) async fn switch(handover: &Handover, orchestration: Orchestration) -> Result<String> {
    let world = &handover.world;
    let switch = async || fleet::unchanged_by(world, handover.switch(), fleet::identities).await;
    update(handover, orchestration, switch).await
}

pub(super) async fn update(
    handover: &Handover,
    orchestration: Orchestration,
    while_waiting: impl AsyncFn() -> Result<()>,
) -> Result<String> {
    let world = &handover.world;
    world.cloud().configure(|cloud| cloud.host.update_agent = UpdateAgent::Hold).await?;
    pool::create(world).await?;
    let kind = orchestration.to_string();
    let limits = json!({"maxSurge": 0, "maxUnavailable": 1, "orchestrationType": kind});
    let strategy = json!({"type": "InPlaceUpdate", "inPlaceUpdate": limits, "rollingUpdate": null});
    world.patch::<MachineDeployment>(POOL, json!({"spec": {"strategy": strategy}})).await?;
    pool::start_rollout(world).await?;

    for left in (1..=SIZE).rev() {
        if orchestration == Orchestration::Manual {
            select_a_candidate(world, left).await?;
        }
        let node = wait_for_updatable_node(world).await?;
        while_waiting().await?;
        let machine =
            node.labels().get(keys::label::MACHINE_NAME).context("no machine is named")?;
        world.cloud().change_host(machine, |host| host.update_agent = UpdateAgent::Succeed).await?;
        world.wait_for(&node.name_any(), "is released", is_released).await?;
        world.remove_taint(&node.name_any(), keys::taint::CRITICAL_COMPONENTS_NOT_READY).await?;
    }

    let classes: &[&str] = match handover.set_leader() {
        Vendor::Us => &[SECOND_CLASS],
        // Before v0.63.1, upstream leaves the name of the first class on an updated machine.
        Vendor::Upstream => &[FIRST_CLASS, SECOND_CLASS],
    };
    let machines = pool::wait_until_converged_on_any(world, classes, 0).await?;
    let set = world.list::<MachineSet>().await?.pop().context("there is no set")?;
    ensure!(set.spec.template.spec.class.name == SECOND_CLASS, "the old set has survived");
    let has_moved = |it: &Machine| it.owner_references().iter().any(|it| it.name == set.name_any());
    ensure!(machines.iter().all(has_moved), "a machine has not moved to the new set");
    Ok(format!("{}; updated one at a time", fleet::account(world, SIZE, 0).await?))
}

/// Does a person's part, once there are `count` candidates and no controller has selected one.
async fn select_a_candidate(world: &World, count: usize) -> Result<()> {
    use keys::label::{CANDIDATE_FOR_UPDATE, SELECTED_FOR_UPDATE};
    let find = async || {
        let mut nodes = world.select::<Node>(CANDIDATE_FOR_UPDATE).await?;
        ensure!(nodes.len() == count, "there are {} candidates", nodes.len());
        Ok(nodes.pop())
    };
    let node = world.eventually("the old Nodes are candidates", find).await?;
    let is_idle = async || Ok(world.select::<Node>(SELECTED_FOR_UPDATE).await?.is_empty());
    world.throughout(fleet::WATCH_TIME, "no Node is selected", is_idle).await?;
    world.label::<Node>(&node.name_any(), SELECTED_FOR_UPDATE, Some("true")).await.map(drop)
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

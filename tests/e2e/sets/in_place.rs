//! In-place updates, with the hollow kubelet as the node agent.

use keys::{label, taint};

use super::bounds::within;
use super::*;

fn strategy(orchestration: &str, surge: usize, unavailable: usize) -> Value {
    let limits = json!({"orchestrationType": orchestration, "maxSurge": surge, "maxUnavailable": unavailable});
    json!({"strategy": {"type": "InPlaceUpdate", "inPlaceUpdate": limits, "rollingUpdate": null}})
}

async fn set_agents(world: &World, agent: UpdateAgent) -> Result<()> {
    change_all_hosts(world, |host| host.update_agent = agent.clone()).await
}

async fn wait_for_nodes_with(world: &World, selector: &str, count: usize) -> Result<Vec<Node>> {
    let check =
        async || Ok(Some(world.select::<Node>(selector).await?).filter(|it| it.len() == count));
    world.eventually(&format!("{count} Nodes have {selector}"), check).await
}

async fn wait_until_all_are_released(world: &World) -> Result<()> {
    world.wait_for_rollout(POOL).await?;
    wait_for_nodes_with(world, label::CANDIDATE_FOR_UPDATE, 0).await?;
    wait_for_marked_nodes(world, 0, 0).await?;
    let none_is_cordoned = async || Ok(!world.list().await?.iter().any(is_cordoned));
    world.eventually("no Node is cordoned", none_is_cordoned).await
}

async fn finish_update(world: &World) -> Result<()> {
    set_agents(world, UpdateAgent::Succeed).await?;
    wait_until_all_are_released(world).await
}

/// Starts a rollout, and stops it once the agents of `count` machines have been asked.
async fn roll_until_updating(world: &World, class: &str, count: usize) -> Result<()> {
    set_agents(world, UpdateAgent::Hold).await?;
    world.roll_to_class(POOL, class).await?;
    world.wait_for_count_in(Phase::InPlaceUpdating, count).await.map(drop)
}

#[tokio::test]
async fn an_automatic_update_keeps_its_bounds_and_its_vms() -> Result<()> {
    let world = world_with_pool(4, strategy("Auto", 0, 2)).await?;
    let names = machine_names(&world).await?;
    within(&world, 2..=4, async {
        roll_until_updating(&world, LARGE, 2).await?;
        world.restart(Binary::Set).await?;
        finish_update(&world).await?;

        roll_until_updating(&world, CLASS, 2).await?;
        world.roll_to_class(POOL, LARGE).await?;
        finish_update(&world).await
    })
    .await?;
    assert_eq!(machine_names(&world).await?, names);
    assert_eq!(set_of(&world, LARGE).await?.spec.replicas, 4);
    let nodes = world.list::<Node>().await?;
    assert!(nodes.iter().all(|node| has_taint(node, taint::CRITICAL_COMPONENTS_NOT_READY)));

    // The pool is scaled in the middle of an update: up with a surge, and down without one.
    for (class, surge, unavailable, replicas, deleted) in [(CLASS, 1, 0, 5, 1), (LARGE, 0, 1, 3, 3)]
    {
        change_pool(&world, strategy("Auto", surge, unavailable)).await?;
        within(&world, 4..=5, roll_until_updating(&world, class, 1)).await?;
        let scale = async {
            change_pool(&world, json!({"replicas": replicas})).await?;
            finish_update(&world).await
        };
        within(&world, replicas - unavailable..=replicas + surge, scale).await?;
        assert_eq!(world.cloud().created_and_deleted().await?, (6, deleted));
    }
    world.finish()
}

#[tokio::test]
async fn a_manual_update_touches_only_the_nodes_that_a_person_selects() -> Result<()> {
    let world = world_with_pool(2, strategy("Manual", 0, 1)).await?;
    world.roll_to_class(POOL, LARGE).await?;
    let nodes = wait_for_nodes_with(&world, label::CANDIDATE_FOR_UPDATE, 2).await?;
    world.wait_until_quiet(Duration::from_secs(2)).await?;
    wait_for_nodes_with(&world, label::SELECTED_FOR_UPDATE, 0).await?;

    set_agents(&world, UpdateAgent::Fail("the disk is full".to_owned())).await?;
    world.label::<Node>(&nodes[0].name_any(), label::SELECTED_FOR_UPDATE, Some("true")).await?;
    let names_the_cause = |it: &MachineDeployment| {
        let failures = &it.status_or_empty().failed_machines;
        failures.iter().any(|it| it.last_operation.description.contains("the disk is full"))
    };
    world.wait_for(POOL, "shows the failed update", names_the_cause).await?;
    set_agents(&world, UpdateAgent::Succeed).await?;
    let left = wait_for_nodes_with(&world, label::CANDIDATE_FOR_UPDATE, 1).await?;
    assert_eq!(left[0].name_any(), nodes[1].name_any());
    let has_shrunk = async || Ok(set_of(&world, CLASS).await?.spec.replicas == 1);
    world.eventually("the old set has one replica", has_shrunk).await?;

    world.label::<Node>(&nodes[1].name_any(), label::SELECTED_FOR_UPDATE, Some("true")).await?;
    wait_until_all_are_released(&world).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (2, 0));

    // The first release left the old class on a machine, and Gardener removes that class.
    let is_large = |it: &Machine| it.spec.class.name == LARGE;
    let moved = world.list::<Machine>().await?;
    assert!(moved.iter().all(is_large));
    world.delete_and_wait::<MachineClass>(CLASS).await?;
    let old_class = json!({"spec": {"class": {"name": CLASS}}});
    world.patch::<Machine>(&moved[0].name_any(), old_class).await?;
    world.wait_for_machines(2, "have the class of their set", is_large).await?;
    world.scale::<MachineDeployment>(POOL, 0).await?;
    world.wait_for_count::<Machine>(0).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (2, 2));
    world.finish()
}

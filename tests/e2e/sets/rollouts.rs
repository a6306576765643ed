//! RollingUpdate and Recreate, and what an operator can do to a rollout.

use super::bounds::{record, within};
use super::*;

async fn let_new_machines_join(world: &World, joins: bool) -> Result<()> {
    world.cloud().configure(|cloud| cloud.host.joins = joins).await?;
    if joins {
        change_all_hosts(world, |host| host.joins = true).await?;
    }
    Ok(())
}

async fn wait_for_vms_of(world: &World, class: &str, count: usize) -> Result<Vec<String>> {
    let check = async || {
        let vms = world.cloud().vms().await?.into_iter().filter(|vm| vm.class == class);
        Ok(Some(Vec::from_iter(vms.map(|vm| vm.machine))).filter(|names| names.len() == count))
    };
    world.eventually(&format!("there are {count} VMs of {class}"), check).await
}

/// Starts a rollout, lets its first machine replace an old one, and leaves the second outside.
async fn roll_halfway(world: &World, class: &str) -> Result<()> {
    let_new_machines_join(world, false).await?;
    world.roll_to_class(POOL, class).await?;
    world.cloud().let_in(&wait_for_vms_of(world, class, 1).await?[0]).await?;
    wait_for_vms_of(world, class, 2).await.map(drop)
}

async fn finish_rollout(world: &World, class: &str, replicas: usize) -> Result<()> {
    let_new_machines_join(world, true).await?;
    world.wait_for_rollout(POOL).await?;
    let machines = world.wait_for_running(replicas).await?;
    ensure!(machines.iter().all(|it| it.spec.class.name == class), "an old machine is left");
    wait_for_marked_nodes(world, 0, 0).await
}

#[tokio::test]
async fn a_rolling_update_keeps_its_bounds_while_the_spec_changes() -> Result<()> {
    let world = world_with_pool(3, json!({})).await?;
    within(&world, 3..=4, async {
        roll_halfway(&world, LARGE).await?;
        wait_for_marked_nodes(&world, 2, 3).await?;
        world.restart(Binary::Set).await?;
        finish_rollout(&world, LARGE, 3).await
    })
    .await?;
    assert_eq!(world.cloud().totals().await?.created, 6);

    within(&world, 3..=4, async {
        roll_halfway(&world, CLASS).await?;
        world.roll_to_class(POOL, LARGE).await?;
        wait_for_vms_of(&world, LARGE, 3).await?;
        finish_rollout(&world, LARGE, 3).await
    })
    .await?;
    assert_eq!(world.list::<MachineSet>().await?.len(), 2);

    for (class, before, after) in [(CLASS, 3, 5), (LARGE, 5, 2)] {
        within(&world, before..=before + 1, roll_halfway(&world, class)).await?;
        within(&world, after..=after + 1, async {
            change_pool(&world, json!({"replicas": after})).await?;
            world.wait_for(POOL, "has been scaled", is_observed).await?;
            if after > before {
                wait_for_vms_of(&world, class, 4).await?;
            }
            finish_rollout(&world, class, after).await
        })
        .await?;
    }
    world.finish()
}

#[tokio::test]
async fn a_rollout_that_is_taken_back_waits_for_the_machines_that_still_drain() -> Result<()> {
    let limits = json!({"maxSurge": 0, "maxUnavailable": 2});
    let world = world_with_pool(4, json!({"strategy": {"rollingUpdate": limits}})).await?;
    within(&world, 2..=4, async {
        world.cloud().inject(Fault::error(Rpc::Delete, Code::Unavailable, "not now")).await?;
        world.roll_to_class(POOL, LARGE).await?;
        world.wait_for_count_in(Phase::Terminating, 2).await?;
        world.roll_to_class(POOL, CLASS).await?;
        world.wait_for(POOL, "has been taken back", is_observed).await?;
        assert_eq!(set_of(&world, CLASS).await?.spec.replicas, 2);
        world.cloud().clear_faults().await?;
        finish_rollout(&world, CLASS, 4).await
    })
    .await?;
    world.finish()
}

#[tokio::test]
async fn recreate_never_has_machines_of_both_templates() -> Result<()> {
    let strategy = json!({"type": "Recreate", "rollingUpdate": null});
    let world = world_with_pool(3, json!({"strategy": strategy})).await?;
    world.cloud().inject(Fault::new(Rpc::Delete, Effect::Latency(Duration::from_secs(1)))).await?;
    for class in [LARGE, CLASS] {
        let history = record(&world, async {
            world.roll_to_class(POOL, class).await?;
            finish_rollout(&world, class, 3).await
        })
        .await?;
        assert!(history.iter().any(|state| state.machines.is_empty()));
        assert!(history.iter().all(|state| state.machines.len() <= 3));
    }
    assert_eq!(world.cloud().totals().await?.created, 9);
    world.finish()
}

#[tokio::test]
async fn a_node_that_joins_during_a_pause_is_held() -> Result<()> {
    let world = world_with_pool(1, json!({})).await?;
    let_new_machines_join(&world, false).await?;
    world.roll_to_class(POOL, LARGE).await?;
    wait_for_vms_of(&world, LARGE, 1).await?;
    wait_for_marked_nodes(&world, 1, 1).await?;
    change_pool(&world, json!({"paused": true})).await?;
    wait_for_reason(&world, "Progressing", Some("DeploymentPaused")).await?;

    let_new_machines_join(&world, true).await?;
    let keeps_both = async || Ok(set_of(&world, CLASS).await?.spec.replicas == 1);
    world.during(wait_for_marked_nodes(&world, 1, 2), "the old set stays", keeps_both).await?;
    world.finish()
}

#[tokio::test]
async fn a_rollout_can_be_paused_time_out_and_be_rolled_back() -> Result<()> {
    let world = world_with_pool(1, json!({})).await?;
    change_pool(&world, json!({"paused": true, "replicas": 2})).await?;
    world.roll_to_class(POOL, LARGE).await?;
    wait_for_reason(&world, "Progressing", Some("DeploymentPaused")).await?;
    world.wait_for_running(2).await?;
    assert_eq!(world.list::<MachineSet>().await?.len(), 1);
    let names = machine_names(&world).await?;

    let_new_machines_join(&world, false).await?;
    change_pool(&world, json!({"paused": false})).await?;
    wait_for_marked_nodes(&world, 2, 2).await?;
    change_pool(&world, json!({"progressDeadlineSeconds": 1})).await?;
    wait_for_reason(&world, "Progressing", Some("ProgressDeadlineExceeded")).await?;
    wait_for_marked_nodes(&world, 2, 0).await?;

    change_pool(&world, json!({"rollbackTo": {"revision": 0}})).await?;
    world.wait_for_event(POOL, "DeploymentRollback").await?;
    wait_for_reason(&world, "Progressing", Some("NewMachineSetAvailable")).await?;
    wait_for_marked_nodes(&world, 0, 0).await?;
    assert_eq!(names_of(&world.wait_for_running(2).await?), names);
    assert_eq!(world.get::<MachineDeployment>(POOL).await?.spec.rollback_to, None);
    assert_eq!(set_of(&world, CLASS).await?.annotations()[keys::annotation::REVISION], "3");

    let abandoned = set_of(&world, LARGE).await?.name_any();
    change_pool(&world, json!({"revisionHistoryLimit": 0})).await?;
    world.wait_until_gone::<MachineSet>(&abandoned).await?;
    world.wait_until_quiet(Duration::from_secs(2)).await?;
    world.finish()
}

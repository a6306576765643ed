//! The emergency stop, `suspend-until`.

use keys::annotation::SUSPEND_UNTIL;
use keys::label::FORCE_DELETION;

use super::*;

const SUSPENDED: &str = "mcm_machine_deployment_suspended";

async fn suspend(world: &World, deployment: &str, until: Option<&str>) -> Result<()> {
    world.annotate::<MachineDeployment>(deployment, SUSPEND_UNTIL, until).await.map(drop)
}

/// Suspends the deployments, and waits until the machine controller knows it too.
async fn suspend_forever(world: &World, deployments: &[&str]) -> Result<()> {
    for deployment in deployments {
        suspend(world, deployment, Some("forever")).await?;
        wait_for_flag(world, SUSPENDED, deployment, true).await?;
        world.wait_for_event(deployment, "Suspended").await?;
    }
    world.let_controllers_work(MOMENT).await
}

async fn ensure_nothing_is_destroyed(world: &World) -> Result<()> {
    let deleted = world.cloud().totals().await?.deleted;
    ensure!(deleted == 0, "{deleted} VMs are deleted");
    let pods = world.list::<Pod>().await?;
    ensure!(!pods.iter().any(is_deleting), "a pod is being deleted");
    Ok(())
}

#[tokio::test]
async fn a_suspension_stops_every_kind_of_destruction_until_it_ends() -> Result<()> {
    let world = World::builder().health_timeout("1s").quick_orphan_sweeps().start().await?;
    let cloud = world.cloud();
    world.create_class(NEXT, json!({})).await?;
    let pools = ["rolling", "shrinking", "failing", "nodeless", "deleted"];
    let mut doomed = Vec::new();
    for pool in pools {
        let machine = world.roll_out(pool, 1, json!({})).await?.remove(0);
        world.run_pod(pool, &machine, json!({})).await?;
        let is_guarded = |node: &Node| has_finalizer(node, keys::finalizer::NODE);
        world.wait_for(&machine, "has our finalizer", is_guarded).await?;
        doomed.push(machine);
    }
    let (failing, nodeless, deleted) = (&doomed[2], &doomed[3], &doomed[4]);
    suspend_forever(&world, &pools).await?;

    let trouble = async {
        world.roll_to_class("rolling", NEXT).await?;
        world.scale::<MachineDeployment>("shrinking", 0).await?;
        cloud.report(failing, "Ready", "False").await?;
        world.delete::<Node>(nodeless).await?;
        world.delete::<Machine>(deleted).await?;
        cloud.plant_orphan("orphan").await?;

        wait_at_gate(&world, "rolling", ["rollout", "Suspended"], 1).await?;
        for machine in [failing, nodeless, deleted] {
            world.wait_for_event(machine, "Suspended").await?;
        }
        let is_successor =
            |it: &Machine| it.name_any().starts_with("deleted-") && is_in_service(it);
        world.wait_for_any("creation goes on", is_successor).await?;
        for controller in Binary::BOTH {
            world.restart(controller).await?;
        }
        world.wait_for_more_calls(8, Rpc::List, "").await?;
        world.let_controllers_work(MOMENT).await
    };
    let is_safe = async || ensure_nothing_is_destroyed(&world).await;
    world.during(trouble, "nothing is destroyed", is_safe).await?;
    ensure_empty(&removed_pods(&world)?)?;
    for machine in &doomed[..4] {
        assert!(world.is_untouched::<Machine>(machine).await?, "{machine}");
    }
    assert_eq!(*world.get::<Machine>(failing).await?.phase(), Phase::Unknown);

    // Nothing but the controllers' own timers tells them of the expiry.
    let expiry = Timestamp::from_second(Timestamp::now().as_second() + 5)?;
    for pool in pools {
        suspend(&world, pool, Some(&expiry.to_string())).await?;
    }
    for machine in &doomed {
        world.wait_until_gone::<Machine>(machine).await?;
    }
    world.wait_until_vm_is_gone("orphan").await?;
    wait_until_settled(&world, 4).await?;
    let mut early = cloud.calls().await?;
    early.retain(|it| it.call == Rpc::Delete && it.received < expiry);
    ensure_empty(&early)?;
    for pool in pools {
        wait_for_flag(&world, SUSPENDED, pool, false).await?;
    }
    world.finish()
}

#[tokio::test]
async fn a_suspension_interrupts_a_drain_which_goes_on_once_it_is_removed() -> Result<()> {
    let world = World::start().await?;
    let machine = world.roll_out(POOL, 1, json!({})).await?.remove(0);
    world.run_protected_pod("database", &machine, json!({})).await?;
    world.scale::<MachineDeployment>(POOL, 0).await?;
    let is_refused = async || Ok(world.writes()?.iter().any(|it| it.subresource == "eviction"));
    world.eventually("the budget refuses an eviction", is_refused).await?;

    suspend_forever(&world, &[POOL]).await?;
    world.allow_disruptions("database", 1).await?;
    // A new process would ask again at once, where this one would wait for 20 s.
    world.restart(Binary::Machine).await?;
    world.wait_for_event(&machine, "Suspended").await?;
    world
        .consistently("nothing is destroyed", async || ensure_nothing_is_destroyed(&world).await)
        .await?;
    ensure_empty(&removed_pods(&world)?)?;

    suspend(&world, POOL, None).await?;
    wait_until_settled(&world, 0).await?;
    assert_eq!(removed_pods(&world)?, ["database"]);
    world.finish()
}

#[tokio::test]
async fn a_hibernation_passes_a_suspension_with_the_machines_that_it_has_labelled() -> Result<()> {
    let world = World::start().await?;
    let suspended = in_node_template(json!({SUSPEND_UNTIL: "forever"}));
    let machines = world.roll_out(POOL, 2, suspended).await?;
    wait_for_flag(&world, SUSPENDED, POOL, true).await?;

    // The labelled machine is the one that a scale-down would take last.
    world.annotate::<Machine>(&machines[0], keys::annotation::PRIORITY, Some("5")).await?;
    world.label::<Machine>(&machines[0], FORCE_DELETION, Some("True")).await?;
    world.scale::<MachineDeployment>(POOL, 0).await?;
    world.wait_until_gone::<Machine>(&machines[0]).await?;
    let stays = async || world.is_untouched::<Machine>(&machines[1]).await;
    world.consistently("the machine without the label stays", stays).await?;

    world.label::<Machine>(&machines[1], FORCE_DELETION, Some("True")).await?;
    wait_until_settled(&world, 0).await?;
    world.finish()
}

//! The outage brake.

use super::*;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
/// The label value under which the outage gauge reports the whole namespace.
const CLUSTER: &str = "";

/// Silences or revives kubelets. However slowly that goes, the controller learns of all at once.
async fn set_silent(world: &World, names: &[String], silent: bool) -> Result<()> {
    let proxy = world.proxy(Binary::Machine)?;
    proxy.hold_watch("nodes");
    for name in names {
        world.cloud().change_host(name, |host| host.silent = silent).await?;
    }
    for name in names {
        world.wait_for_condition(name, "Ready", if silent { "Unknown" } else { "True" }).await?;
    }
    proxy.release_watch("nodes");
    Ok(())
}

/// Waits until the gauge is 1 for exactly `suspected`, and exactly `held` are held for the outage.
async fn wait_for_brake(world: &World, suspected: &[&str], held: &[String]) -> Result<()> {
    let replica = world.replica(Binary::Machine)?;
    let shows = async || {
        let metrics = replica.metrics().await?;
        for name in ZONES.into_iter().chain([CLUSTER]) {
            let gauge =
                metrics.value("mcm_machine_outage_suspected", &[("machine_deployment", name)]);
            ensure!(gauge == Some(suspected.contains(&name).into()), "{name:?} has {gauge:?}");
        }
        for node in world.list::<Node>().await? {
            let marks = [keys::annotation::HELD_FOR, keys::annotation::SCALE_DOWN_DISABLED]
                .map(|key| node.annotations().get(key).map(String::as_str));
            let is_held = held.contains(&node.name_any());
            let want = if is_held { [Some("outage"), Some("true")] } else { [None; 2] };
            ensure!(marks == want, "{} has {marks:?}", node.name_any());
        }
        Ok(())
    };
    world.eventually(&format!("an outage is suspected for {suspected:?}"), shows).await
}

/// Runs `work`, and for three health timeouts at least, while the machines stay `Unknown`.
async fn outlast(
    world: &World,
    silent: &[String],
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    for name in silent {
        world.wait_for_phase(name, Phase::Unknown).await?;
        world.wait_for_warning(name, "OutageSuspected", "").await?;
    }
    let are_spared = async || {
        let mut machines = world.list::<Machine>().await?;
        machines.retain(|it| silent.contains(&it.name_any()) && *it.phase() == Phase::Unknown);
        Ok(machines.len() == silent.len())
    };
    let outage = async { tokio::join!(work, tokio::time::sleep(HEALTH_TIMEOUT * 3)).0 };
    world.during(outage, "no unreachable machine fails", are_spared).await
}

#[tokio::test]
async fn a_silent_cluster_or_zone_loses_no_vm_while_one_dead_node_is_replaced() -> Result<()> {
    let timeout = format!("{}s", HEALTH_TIMEOUT.as_secs());
    let world = World::builder().proxy(Binary::Machine).health_timeout(&timeout).start().await?;
    let cloud = world.cloud();
    for zone in ZONES {
        world.create_deployment(zone, 3, json!({})).await?;
    }
    let all = names_of(&world.wait_for_running(9).await?);
    let mut vms = cloud.vms().await?;

    set_silent(&world, &all, true).await?;
    wait_for_brake(&world, &[CLUSTER, ZONES[0], ZONES[1], ZONES[2]], &all).await?;
    // A new leader starts the health timeout anew.
    let restart = async {
        world.restart(Binary::Machine).await?;
        world.let_controllers_work(HEALTH_TIMEOUT * 2).await
    };
    outlast(&world, &all, restart).await?;
    set_silent(&world, &all, false).await?;
    world.wait_for_running(9).await?;
    wait_for_brake(&world, &[], &[]).await?;
    assert_eq!((cloud.totals().await?.deleted, &cloud.vms().await?), (0, &vms));

    let zone = world.members(ZONES[0]).await?;
    let dead = world.members(ZONES[1]).await?.remove(0);
    set_silent(&world, &zone, true).await?;
    wait_for_brake(&world, &[ZONES[0]], &zone).await?;
    let died = Timestamp::now();
    let replacement = async {
        cloud.silence(&dead).await?;
        world.wait_until_gone::<Machine>(&dead).await?;
        world.wait_for_count_in(Phase::Running, 6).await.map(drop)
    };
    outlast(&world, &zone, replacement).await?;
    set_silent(&world, &zone, false).await?;
    world.wait_for_running(9).await?;
    wait_for_brake(&world, &[], &[]).await?;

    let mut deletions = cloud.calls().await?;
    deletions.retain(|it| it.call == Rpc::Delete);
    assert!(deletions.iter().all(|it| it.machine == dead), "{deletions:?}");
    // Stored times are whole seconds.
    assert!(deletions[0].received >= died + (HEALTH_TIMEOUT - Duration::from_secs(1)));
    let events = world.events(&dead).await?;
    let waits = [Some("OutageSuspected"), Some("ReplacementWaiting")];
    let is_recent = |it: &&Event| it.last_timestamp.as_ref().is_some_and(|at| at.0 >= died);
    assert!(events.iter().filter(is_recent).all(|it| !waits.contains(&it.reason.as_deref())));
    let left = cloud.vms().await?;
    vms.retain(|vm| !left.contains(vm));
    assert_eq!((vms.len(), cloud.totals().await?.created), (1, 10));
    world.finish()
}

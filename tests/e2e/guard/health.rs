//! When the health timeout may fail a machine, and when it may not.

use super::*;

const SHORT_TIMEOUT: &str = "--machine-health-timeout=1s";

/// Makes each Node's `Ready` take `status`, and waits until its Machine shows the trouble.
async fn break_nodes(world: &World, names: &[String], status: &str) -> Result<()> {
    for name in names {
        match status {
            "Unknown" => world.cloud().silence(name).await?,
            status => world.cloud().report(name, "Ready", status).await?,
        }
    }
    for name in names {
        world.wait_for_phase(name, Phase::Unknown).await?;
    }
    Ok(())
}

/// Runs a set whose machines lack the label `name`.
async fn run_unnamed_set(world: &World, name: &str, replicas: u8) -> Result<Vec<String>> {
    let labels = json!({"name": null, "team": name});
    let spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    world.create_set(name, replicas.into(), json!({"spec": spec})).await?;
    world.wait_for_members(name, replicas.into()).await
}

/// Fails unless the outage brake holds each of the machines, and no VM is destroyed meanwhile.
async fn expect_brake(world: &World, names: &[String]) -> Result<()> {
    let brake = async {
        for name in names {
            world.wait_for_warning(name, "OutageSuspected", "").await?;
        }
        world.let_controllers_work(2 * MOMENT).await
    };
    destroying_at_most(world, 0, brake).await
}

#[tokio::test]
async fn the_kubeconfig_of_an_empty_cluster_engages_the_brake() -> Result<()> {
    let world = World::builder().flag(Binary::Machine, SHORT_TIMEOUT).start();
    let (world, empty) = tokio::try_join!(world, ControlPlane::builder().start())?;
    empty.grant_target_roles().await?;
    for pool in ["east", "west"] {
        world.create_deployment(pool, 2, json!({})).await?;
    }
    let names = names_of(&world.wait_for_running(4).await?);
    let vms = world.cloud().vms().await?;
    let target = |plane: &ControlPlane| {
        format!("--target-kubeconfig={}", plane.kubeconfig(User::Target).display())
    };

    restart_with(&world, &target(&empty)).await?;
    expect_brake(&world, &names).await?;
    restart_with(&world, &target(world.target())).await?;
    destroying_at_most(&world, 0, world.wait_for_running(4)).await?;
    assert_eq!(world.cloud().vms().await?, vms);
    world.finish()
}

/// Breaks one machine for each `healthTimeout`. Only that with `timed` may be replaced.
async fn only_a_positive_timeout_runs(flag: &str, timed: Value, untimed: &[Value]) -> Result<()> {
    let world = World::builder().flag(Binary::Machine, flag).start().await?;
    let mut names = Vec::new();
    for (number, timeout) in untimed.iter().chain([&timed]).enumerate() {
        let (set, template) = (format!("set{number}"), json!({"spec": {"healthTimeout": timeout}}));
        world.create_set(&set, 1, json!({"spec": {"template": template}})).await?;
        names.extend(world.wait_for_members(&set, 1).await?);
    }
    let (timed, untimed) = names.split_last().context("no machines")?;

    let outage = async {
        break_nodes(&world, untimed, "False").await?;
        world.cloud().report(timed, "Ready", "False").await?;
        world.wait_until_gone::<Machine>(timed).await?;
        world.let_controllers_work(MOMENT).await
    };
    let have_vms = async || {
        for name in untimed {
            ensure!(world.cloud().vm(name).await?.is_some(), "the VM of {name} is destroyed");
        }
        Ok(())
    };
    world.during(outage, "a machine without a timeout keeps its VM", have_vms).await?;
    for name in untimed {
        assert_eq!(world.get::<Machine>(name).await?.phase(), &Phase::Unknown);
    }
    world.finish()
}

#[tokio::test]
async fn a_health_timeout_of_zero_in_the_flag_means_none() -> Result<()> {
    only_a_positive_timeout_runs("--machine-health-timeout=0", json!("1s"), &[Value::Null]).await
}

#[tokio::test]
async fn a_health_timeout_of_zero_or_less_in_the_spec_means_none() -> Result<()> {
    only_a_positive_timeout_runs(SHORT_TIMEOUT, Value::Null, &[json!("0s"), json!("-1m")]).await
}

#[tokio::test]
async fn a_new_leader_watches_overdue_machines_before_it_fails_them() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let world = World::builder().proxy(Binary::Machine).start().await?;
    let (cloud, proxy) = (world.cloud(), world.proxy(Binary::Machine)?);
    world.create_set("joined", 1, json!({})).await?;
    let mut names = world.wait_for_members("joined", 1).await?;
    break_nodes(&world, &names, "False").await?;
    cloud.configure(|it| it.host.report("Ready", "False")).await?;
    world.create_set("pending", 1, json!({})).await?;
    let pending = world.wait_for_count::<Node>(2).await?[1].name_any();
    world.wait_for_phase(&pending, Phase::Pending).await?;
    names.push(pending);
    cloud.configure(|it| it.host.recover()).await?;
    let overdue = tokio::time::sleep(TIMEOUT);

    // The Lease is short only now, when the leader is meant to lose it.
    world.stop(Binary::Machine).await?;
    world.set_flag(Binary::Machine, "--leader-elect-lease-duration=3s");
    world.set_flag(Binary::Machine, "--leader-elect-renew-deadline=2500ms");
    world.set_flag(Binary::Machine, "--leader-elect-retry-period=200ms");
    let leader = world.spawn_controller(Binary::Machine)?;
    leader.expect_exit();
    let leads = async || {
        let log = leader.log()?;
        Ok(log.contains("work begins") || log.contains("lost the Lease"))
    };
    world.eventually("it has led", leads).await?;
    proxy.outage();
    assert_eq!(leader.wait_for_exit().await?.code(), Some(1));
    overdue.await;

    proxy.heal();
    world.set_flag(Binary::Machine, "--leader-elect-lease-duration=1h");
    world.set_flag(Binary::Machine, "--leader-elect-renew-deadline=30m");
    world.set_flag(Binary::Machine, &format!("--machine-health-timeout={TIMEOUT:?}"));
    world.set_flag(Binary::Machine, &format!("--machine-creation-timeout={TIMEOUT:?}"));
    world.start_controller(Binary::Machine).await?;
    let mut deletions = Vec::new();
    for name in &names {
        deletions.push(world.wait_for_call(Rpc::Delete, name).await?.received);
    }
    let lease = world.get::<Lease>("machine-controller").await?.spec;
    let elected = lease.and_then(|it| it.acquire_time).context("nobody was elected")?.0;
    // Stored times are whole seconds.
    let earliest = elected + (TIMEOUT - Duration::from_secs(1));
    assert!(deletions.iter().all(|at| *at >= earliest), "elected at {elected}: {deletions:?}");
    world.finish()
}

#[tokio::test]
async fn machines_without_the_label_name_are_replaced_one_at_a_time() -> Result<()> {
    let world = World::builder().start().await?;
    let names = run_unnamed_set(&world, POOL, 5).await?;
    world.cloud().configure(|it| it.host.joins = false).await?;
    break_nodes(&world, &names, "False").await?;

    restart_with(&world, SHORT_TIMEOUT).await?;
    let four_wait = async || {
        let mut waiting = 0;
        for name in &names {
            waiting += usize::from(world.has_event(name, "ReplacementWaiting").await?);
        }
        Ok(waiting >= 4 && world.cloud().totals().await?.deleted == 1)
    };
    let first_replacement = async {
        world.eventually("one VM is replaced, and four wait", four_wait).await?;
        world.let_controllers_work(MOMENT).await
    };
    destroying_at_most(&world, 1, first_replacement).await?;
    world.finish()
}

#[tokio::test]
async fn the_brake_holds_for_an_owner_whose_machines_lack_the_label_name() -> Result<()> {
    let world = World::builder().start().await?;
    let names = run_unnamed_set(&world, POOL, 3).await?;
    // These keep the namespace as a whole below the threshold.
    run_unnamed_set(&world, "healthy", 3).await?;
    break_nodes(&world, &names, "Unknown").await?;

    restart_with(&world, SHORT_TIMEOUT).await?;
    expect_brake(&world, &names).await?;
    world.finish()
}

#[tokio::test]
async fn preserved_failures_do_not_count_for_the_brake() -> Result<()> {
    let world = World::builder().flag(Binary::Machine, SHORT_TIMEOUT).start().await?;
    let names = world.run_pool(POOL, 5, json!({})).await?;
    for name in &names[..2] {
        world.annotate::<Machine>(name, keys::annotation::PRESERVE, Some("when-failed")).await?;
        world.cloud().silence(name).await?;
        let is_preserved = |it: &Machine| *it.phase() == Phase::Failed && expiry(it).is_some();
        world.wait_for(name, "is a preserved failure", is_preserved).await?;
    }

    let third = &names[2];
    world.cloud().silence(third).await?;
    let is_unbraked = async || Ok(!world.has_event(third, "OutageSuspected").await?);
    let replacement = world.wait_until_gone::<Machine>(third);
    world.during(replacement, "no outage is suspected", is_unbraked).await?;
    assert_eq!(world.cloud().vm(third).await?, None);
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}

//! Replacements that a person, a taint or a condition asks for.

use mcm_sim::control_plane::AuditEntry;

use super::*;

/// Runs a pool that has the condition `Progressing`, which takes a deadline.
async fn start_pool(
    builder: WorldBuilder,
    size: i32,
    mut pool: Value,
) -> Result<(World, Vec<String>)> {
    let world = builder.start().await?;
    pool["spec"]["progressDeadlineSeconds"] = json!(600);
    let names = world.roll_out(POOL, size, pool).await?;
    world.eventually("the pool is complete", async || ensure_looks_settled(&world).await).await?;
    Ok((world, names))
}

/// Fails if Gardener or an autoscaler would see a rollout, a failure or a freeze.
async fn ensure_looks_settled(world: &World) -> Result<()> {
    let pool = world.get::<MachineDeployment>(POOL).await?;
    let status = pool.status_or_empty();
    let progressing = status.conditions.iter().find(|it| it.type_ == "Progressing");
    let reason = progressing.map(|it| it.reason.as_str());
    ensure!(reason == Some("NewMachineSetAvailable"), "Progressing has {reason:?}");
    ensure_empty(&status.failed_machines)?;
    let sets = world.list::<MachineSet>().await?;
    ensure!(sets.len() == 1, "there are {} sets", sets.len());
    ensure!(!sets[0].labels().contains_key(keys::label::FREEZE), "the set is frozen");
    ensure_empty(&sets[0].status_or_empty().failed_machines)
}

async fn looking_settled<T>(world: &World, work: impl Future<Output = Result<T>>) -> Result<T> {
    world
        .during(Box::pin(work), "the pool looks settled", async || {
            ensure_looks_settled(world).await
        })
        .await
}

async fn wait_for_replacements(world: &World, cause: &str, count: f64) -> Result<()> {
    let labels = [("machine_deployment", POOL), ("cause", cause)];
    world
        .wait_for_metric(Binary::Set, "mcm_machine_planned_replacements_total", &labels, count)
        .await
}

/// Asks on a `K` for the replacement of `old`, and follows it with a stand-in that is slow to start.
async fn follow_replacement<K: KnownKind>(world: &World, old: &String) -> Result<()> {
    let (cloud, pod) = (world.cloud(), format!("on-{old}"));
    world.run_pod(&pod, old, json!({})).await?;
    let waiting = async {
        request_replacement::<K>(world, old).await?;
        let new = wait_for_stand_in(world, old, Phase::Pending).await?;
        for node in [old, &new] {
            wait_for_holds(world, node, &["replacement"]).await?;
        }
        wait_for_stand_in_gauge(world, "request", 1.0).await?;
        let started = world.wait_for_event(old, "ReplacementStarted").await?.message;
        ensure!(started.as_ref().is_some_and(|it| it.contains("bad disk")), "{started:?}");
        world.wait_for_event(old, "StandInCreated").await?;
        let is_undrained = async || {
            Ok(world.is_untouched::<Pod>(&pod).await? && !is_cordoned(&world.get(old).await?))
        };
        world.consistently("the old Node is not drained", is_undrained).await?;
        Ok(new)
    };
    let new = sparing(world, std::slice::from_ref(old), waiting).await?;

    cloud.recover(&new).await?;
    world.wait_until_gone::<Machine>(old).await?;
    let is_eviction = |it: &AuditEntry| it.subresource == "eviction" && it.name == pod;
    ensure!(world.audit_log()?.iter().any(is_eviction), "{pod} was not evicted");
    ensure!(wait_until_whole(world, 2).await?.contains(&new), "the stand-in has gone");
    world.wait_for_event(old, "Replaced").await.map(drop)
}

#[tokio::test]
async fn a_request_on_a_node_or_machine_drains_it_when_its_stand_in_is_available() -> Result<()> {
    // Even a pool that may have a machine unavailable makes the stand-in first.
    let (world, old) = start_pool(World::builder(), 2, rolling(1, 1)).await?;
    world.cloud().configure(|it| it.host.report("Ready", "False")).await?;

    let both = async {
        follow_replacement::<Node>(&world, &old[0]).await?;
        follow_replacement::<Machine>(&world, &old[1]).await
    };
    looking_settled(&world, both).await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.peak), (4, 2, 3));
    wait_for_replacements(&world, "request", 2.0).await?;
    wait_for_stand_in_gauge(&world, "request", 0.0).await?;
    world.finish()
}

#[tokio::test]
async fn a_withdrawal_a_scale_down_and_a_rollout_each_end_a_replacement() -> Result<()> {
    let (world, names) = start_pool(World::builder(), 3, json!({})).await?;
    let (cloud, old) = (world.cloud(), &names[1]);
    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins).class(CLASS)).await?;

    let withdrawal = async {
        request_replacement::<Node>(&world, old).await?;
        wait_for_stand_in(&world, old, Phase::Pending).await?;
        world.annotate::<Node>(old, annotation::REPLACE, None).await?;
        wait_until_whole(&world, 3).await
    };
    looking_settled(&world, sparing(&world, &names, withdrawal)).await?;
    for reason in ["ReplacementWithdrawn", "StandInWithdrawn"] {
        world.wait_for_event(old, reason).await?;
    }
    assert_eq!(cloud.created_and_deleted().await?, (4, 1));

    let bystanders = [names[0].clone(), names[2].clone()];
    let scale_down = async {
        request_replacement::<Machine>(&world, old).await?;
        wait_for_stand_in(&world, old, Phase::Pending).await?;
        world.scale::<MachineDeployment>(POOL, 2).await?;
        wait_until_whole(&world, 2).await
    };
    assert_eq!(sparing(&world, &bystanders, scale_down).await?, bystanders);

    // This stand-in never joins, and must not use up the rollout's surge for good.
    request_replacement::<Machine>(&world, &bystanders[0]).await?;
    wait_for_stand_in(&world, &bystanders[0], Phase::Pending).await?;
    world.create_class(LARGE, json!({})).await?;
    world.roll_to_class(POOL, LARGE).await?;
    replacing_first(&world, &bystanders, wait_until_all_are_gone(&world, &bystanders)).await?;
    wait_until_whole(&world, 2).await?;
    assert_eq!(world.vm_classes().await?, [LARGE; 2]);
    world.finish()
}

#[tokio::test]
async fn a_failed_stand_in_is_no_failed_machine_and_the_next_try_waits() -> Result<()> {
    const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
    let (world, names) = start_pool(World::builder(), 1, json!({})).await?;
    let (cloud, old) = (world.cloud(), &names[0]);
    restart_with(&world, "--machine-creation-timeout=3s").await?;
    // A lack of quota is the error that the autoscaler takes for a failed scale-up.
    let quota = cloud.inject(Fault::new(Rpc::Create, Effect::Quota(1))).await?;

    let failure = async {
        request_replacement::<Machine>(&world, old).await?;
        let warning = world.wait_for_event(old, "StandInFailed").await?;
        ensure!(warning.type_.as_deref() == Some("Warning"), "{warning:?}");
        let (failures, labels) =
            ("mcm_machine_stand_in_failures_total", [("machine_deployment", POOL)]);
        world.wait_for_metric(Binary::Set, failures, &labels, 1.0).await?;
        Ok(warning.first_timestamp.context("the Event has no time")?.0)
    };
    let failed_at = looking_settled(&world, sparing(&world, &names, failure)).await?;

    cloud.clear(quota).await?;
    let second_try = async {
        restart_with(&world, "--machine-creation-timeout=10m").await?;
        // The back-off must survive a restart.
        world.restart(Binary::Set).await?;
        world.wait_until_gone::<Machine>(old).await
    };
    looking_settled(&world, replacing_first(&world, &names, second_try)).await?;
    let new = world.get::<Machine>(&wait_until_whole(&world, 1).await?[0]).await?;
    let created_at = new.creation_timestamp().context("the Machine has no time")?.0;
    // Stored times are whole seconds, and the Event follows the failure.
    let earliest = failed_at + (FIRST_BACK_OFF - Duration::from_secs(3));
    assert!(created_at >= earliest, "one failed at {failed_at}, and the next came at {created_at}");
    assert_eq!(cloud.created_and_deleted().await?, (2, 1));
    world.finish()
}

#[tokio::test]
async fn without_surge_the_old_machines_go_first_and_one_at_a_time() -> Result<()> {
    let (world, names) = start_pool(World::builder(), 3, rolling(0, 1)).await?;
    let (cloud, old) = (world.cloud(), &names[..2]);
    let fault = cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;

    let replacements = async {
        for name in old {
            request_replacement::<Node>(&world, name).await?;
        }
        let first = world.wait_for_count_in(Phase::Pending, 1).await?.remove(0).name_any();
        let (waiting, reason) = ("mcm_machine_deployment_disruption_waiting", ("reason", "Budget"));
        world.wait_for_metric(Binary::Set, waiting, &[("cause", "request"), reason], 1.0).await?;
        let one_has_gone = async || Ok(cloud.totals().await?.deleted == 1);
        world.consistently("one VM is deleted", one_has_gone).await?;
        cloud.clear(fault).await?;
        cloud.let_in(&first).await?;
        wait_until_all_are_gone(&world, old).await?;
        wait_until_whole(&world, 3).await
    };
    looking_settled(&world, sparing(&world, &names[2..], replacements)).await?;
    let totals = cloud.totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.peak), (5, 2, 3));
    wait_for_replacements(&world, "request", 2.0).await?;
    world.finish()
}

#[tokio::test]
async fn the_named_taint_or_condition_replaces_a_machine_and_no_other_does() -> Result<()> {
    const SPOT: &str = "cloud.example/spot-notice";
    let triggers = json!({annotation::REPLACE_ON: format!("taint:{SPOT},condition:Retiring")});
    let pool = json!({"metadata": {"annotations": triggers}});
    let (world, names) = start_pool(World::builder(), 3, pool).await?;
    let (cloud, [tainted, retiring, other]) = (world.cloud(), [&names[0], &names[1], &names[2]]);
    let taint = async |node: &str, key: &str| {
        let taints = json!([{"key": key, "effect": "NoSchedule"}]);
        world.patch::<Node>(node, json!({"spec": {"taints": taints}})).await
    };

    let notices = async {
        taint(other, "cloud.example/other").await?;
        cloud.report(other, "Retiring", "False").await?;
        cloud.report(other, "Rebooting", "True").await?;
        taint(tainted, SPOT).await?;
        cloud.report(retiring, "Retiring", "True").await?;
        wait_until_all_are_gone(&world, &names[..2]).await?;
        world.wait_until_quiet(MOMENT).await
    };
    looking_settled(&world, replacing_first(&world, &names, notices)).await?;
    assert!(wait_until_whole(&world, 3).await?.contains(other));
    assert_eq!(cloud.created_and_deleted().await?, (5, 2));
    wait_for_replacements(&world, "notice", 2.0).await?;
    world.finish()
}

#[tokio::test]
async fn an_autoscaler_that_gives_up_on_a_stand_in_costs_the_pool_no_replica() -> Result<()> {
    let (world, names) = start_pool(World::builder(), 2, json!({})).await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;

    let giving_up = async {
        request_replacement::<Node>(&world, &names[0]).await?;
        let unjoined = wait_for_stand_in(&world, &names[0], Phase::Pending).await?;
        // Gardener's autoscaler does this to an instance that stays without a Node.
        let listed = json!({annotation::TRIGGER_DELETION: unjoined});
        let change = json!({"metadata": {"annotations": listed}, "spec": {"replicas": 1}});
        world.patch::<MachineDeployment>(POOL, change).await?;
        world.wait_for_event(POOL, "ReplicaReturned").await?;
        world.let_controllers_work(MOMENT).await?;
        world.cloud().let_in(&unjoined).await?;
        world.wait_until_gone::<Machine>(&names[0]).await?;
        wait_until_whole(&world, 2).await
    };
    assert!(replacing_first(&world, &names, giving_up).await?.contains(&names[1]));
    assert_eq!(world.get::<MachineDeployment>(POOL).await?.spec.replicas, 2);
    assert_eq!(world.cloud().created_and_deleted().await?, (3, 1));
    world.finish()
}

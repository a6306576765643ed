//! Emptying a Node before its VM is deleted.

use futures::{StreamExt, TryStreamExt, stream};

use super::*;

#[tokio::test]
async fn deleting_a_node_drains_it_and_then_deletes_its_machine() -> Result<()> {
    let world = World::without_sets().cloud(|it| it.host.hold_pods = true).start().await?;
    join(&world, &["a", "neighbour"]).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    world.run_pod("agent", "a", json!({"metadata": {"ownerReferences": [owner]}})).await?;
    let mirror = json!({"metadata": {"annotations": {keys::annotation::MIRROR_POD: "1"}}});
    world.run_pod("mirror", "a", mirror).await?;
    world.run_pod("elsewhere", "neighbour", json!({})).await?;
    world.run_pod("web", "a", json!({"spec": {"terminationGracePeriodSeconds": 3600}})).await?;
    world.wait_for("a", "is held", |it: &Node| has_finalizer(it, keys::finalizer::NODE)).await?;

    world.delete::<Node>("a").await?;
    world.wait_for::<Pod>("web", "is evicted", is_deleting).await?;
    let node = world.get::<Node>("a").await?;
    assert!(is_cordoned(&node));
    assert_eq!(condition(&node, "Terminating").unwrap().reason.as_deref(), Some("ScaleDown"));
    assert_eq!(world.get::<Machine>("a").await?.phase(), &Phase::Terminating);
    world.consistently("the VM waits for the pod", async || has_vm(&world, "a").await).await?;

    world.cloud().change_host("a", |host| host.hold_pods = false).await?;
    wait_for_removal(&world, "a").await?;
    assert!(world.find::<Pod>("web").await?.is_none());
    for pod in ["agent", "mirror", "elsewhere"] {
        assert!(world.is_untouched::<Pod>(pod).await?, "{pod}");
    }
    world.finish()
}

#[tokio::test]
async fn a_budget_holds_a_drain_until_it_yields_or_is_overruled() -> Result<()> {
    let world = World::without_sets().start().await?;
    let cases = [("timed", "db"), ("forced", "queue"), ("allowed", "cache")];
    join(&world, &cases.map(|(machine, _)| machine)).await?;
    for (machine, pod) in cases {
        run_guarded_pod(&world, pod, machine, json!({})).await?;
        world.delete::<Machine>(machine).await?;
    }
    for (machine, pod) in cases {
        let budget = format!("default/{pod}-budget");
        let blocked = wait_for_description(&world, machine, &budget).await?;
        assert_eq!(operation(&blocked), ["Delete", "Processing", ""]);
        let message = world.wait_for_warning(machine, "DrainBlocked", "").await?;
        for text in [description(&blocked), &message] {
            assert!(text.contains(&budget), "{text}");
            assert!(text.replace(&budget, "").contains(&format!("default/{pod}")), "{text}");
        }
    }
    let are_kept = async || {
        for (machine, pod) in cases {
            ensure!(has_vm(&world, machine).await?, "{machine}");
            ensure!(world.is_untouched::<Pod>(pod).await?, "{pod}");
        }
        Ok(())
    };
    world.consistently("the pods and VMs stay", are_kept).await?;

    world.allow_disruptions("cache-budget", 1).await?;
    world.label::<Machine>("forced", keys::label::FORCE_DELETION, Some("True")).await?;
    // Set only now, so that a slow start cannot use the timeout up.
    let began = drain_start(&world.get::<Machine>("timed").await?).unwrap();
    let timeout = Timestamp::now().duration_since(began).as_secs() + 4;
    let patch = json!({"spec": {"drainTimeout": format!("{timeout}s")}});
    world.patch::<Machine>("timed", patch).await?;
    for (machine, pod) in cases {
        wait_for_removal(&world, machine).await?;
        assert!(world.find::<Pod>(pod).await?.is_none(), "{pod}");
    }

    let deletion_of = |pod: &str| -> Result<Option<Timestamp>> {
        let mut writes = world.writes()?.into_iter();
        Ok(writes.find(|it| it.verb == "delete" && it.name == pod).map(|it| it.received))
    };
    let deadline = seconds_after(began, timeout);
    assert!(deletion_of("db")?.unwrap() >= deadline);
    assert!(world.cloud().calls_about(Rpc::Delete, "timed").await?[0].received >= deadline);
    assert_eq!(deletion_of("cache")?, None, "a pod that may be evicted is not deleted");
    world.finish()
}

#[tokio::test]
async fn two_hundred_blocked_drains_delay_no_other_machine() -> Result<()> {
    let builder =
        World::without_sets().cloud(|it| it.host.lease_interval = Duration::from_secs(3600));
    let world = builder.flag(Binary::Machine, "--concurrent-syncs=5").start().await?;
    let timeout = Duration::from_secs(600);
    let blocked: Vec<_> = (0..200).map(|number| format!("blocked-{number:03}")).collect();
    let each = || stream::iter(&blocked).map(anyhow::Ok);

    world.create_budget("guarded", json!({})).await?;
    let populate = async |name: &String| {
        world.create_machine(name, json!({})).await?;
        let guarded = json!({"metadata": {"labels": {"app": "guarded"}}});
        world.create_pod(name, name, guarded).await.map(drop)
    };
    each().try_for_each_concurrent(8, populate).await?;
    join(&world, &["empty"]).await?;
    for name in &blocked {
        world.wait_for_pod(name).await?;
        world.wait_for_phase(name, Phase::Running).await?;
    }
    each().try_for_each_concurrent(8, |name| world.delete::<Machine>(name)).await?;
    let are_blocked = async || {
        let machines = world.list::<Machine>().await?;
        let count =
            machines.iter().filter(|it| description(it).contains("default/guarded")).count();
        ensure!(count == 200, "{count} are");
        Ok(())
    };
    world.eventually_within(timeout, "200 drains are blocked", are_blocked).await?;

    let new: Vec<_> = (0..10).map(|number| format!("new-{number}")).collect();
    join(&world, &new.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    world.delete::<Machine>("empty").await?;
    wait_for_removal(&world, "empty").await?;

    are_blocked().await?;
    let pods = world.list::<Pod>().await?;
    assert_eq!(pods.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).count(), 200);
    assert_eq!(world.cloud().totals().await?.existing, 210);
    world.finish()
}

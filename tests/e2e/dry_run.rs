//! `--dry-run` in a cluster that has converged, and in one with work outstanding.

use mcm_e2e::prelude::*;

/// Longer than a set throttles its status, and than a dry run pauses after a write.
const LONG_ENOUGH: Duration = Duration::from_secs(7);

/// Both controllers in a dry run, and how many requests and driver calls preceded them.
struct DryRuns<'a> {
    world: &'a World,
    replicas: Vec<Replica>,
    requests_before: usize,
    calls_before: usize,
}

impl<'a> DryRuns<'a> {
    /// Ends the real controllers, and leaves their Leases held.
    async fn take_over(world: &'a World) -> Result<Self> {
        Binary::BOTH.into_iter().try_for_each(|controller| world.kill(controller))?;
        world.wait_until_quiet(Duration::from_secs(1)).await?;
        let (requests_before, calls_before) =
            (world.audit_log()?.len(), world.cloud().calls().await?.len());
        let replicas = world.start_dry_runs().await?;
        Ok(Self { world, replicas, requests_before, calls_before })
    }

    fn times_planned(&self, text: &str) -> Result<usize> {
        Ok(planned_actions(&self.replicas)?.iter().filter(|action| action.contains(text)).count())
    }

    async fn wait_for(&self, text: &str) -> Result<()> {
        let is_planned = async || {
            let planned = planned_actions(&self.replicas)?;
            ensure!(planned.iter().any(|it| it.contains(text)), "the plans are {planned:#?}");
            Ok(())
        };
        self.world.eventually(&format!("{text:?} is planned"), is_planned).await
    }

    async fn sum(&self, metric: &str) -> Result<f64> {
        let mut sum = 0.0;
        for replica in &self.replicas {
            sum += replica.metrics().await?.value(metric, &[]).context("a metric is missing")?;
        }
        Ok(sum)
    }

    /// Stops the dry runs first, because a shutdown could write too.
    async fn ensure_nothing_was_changed(self) -> Result<()> {
        for replica in &self.replicas {
            assert_eq!(replica.stop().await?.code(), Some(0));
            let log = replica.log()?;
            assert!(!log.contains("a dry run changes nothing"), "a write was tried");
            assert!(!log.contains(CREDENTIAL), "a secret was logged");
        }
        let requests = self.world.audit_log()?.split_off(self.requests_before);
        assert!(requests.iter().any(|request| request.verb == "watch"));
        let writes: Vec<_> = requests.iter().filter(|request| request.is_write()).collect();
        assert!(writes.is_empty(), "{writes:#?}");

        let mut calls = self.world.cloud().calls().await?.split_off(self.calls_before);
        assert!(calls.iter().any(|record| record.call == Rpc::List));
        calls.retain(|record| !matches!(record.call, Rpc::List | Rpc::GetStatus));
        assert!(calls.is_empty(), "{calls:#?}");
        Ok(())
    }
}

#[tokio::test]
async fn a_dry_run_plans_nothing_when_idle_and_then_each_change_once() -> Result<()> {
    let world = World::builder().start().await?;
    let deleted = world.run_pool("pool", 2, json!({})).await?.remove(0);
    world.wait_for_rollout("pool").await?;
    world.wait_until_quiet(Duration::from_secs(2)).await?;

    let dry = DryRuns::take_over(&world).await?;
    let planned = || planned_actions(&dry.replicas);
    let plans_nothing = async || ensure_empty(&planned()?);
    world.consistently_for(LONG_ENOUGH, "nothing is planned", plans_nothing).await?;
    assert_eq!(dry.sum("mcm_dry_run_actions_total").await?, 0.0);

    world.scale::<MachineDeployment>("pool", 3).await?;
    let resized = r#""spec":{"replicas":3}"#;
    dry.wait_for(resized).await?;
    world.delete::<Machine>(&deleted).await?;
    let deletion = format!("machine/{deleted}: would patch the status of Machine");
    let replacement = format!("would create Machine {NAMESPACE}/pool-");
    dry.wait_for(&deletion).await?;
    dry.wait_for(&replacement).await?;

    let plans_before = dry.sum("mcm_workqueue_adds_total").await?;
    for round in 0..3 {
        world.annotate::<Machine>(&deleted, "round", Some(&round.to_string())).await?;
    }
    let once_each = async || {
        let times = [resized, &deletion, &replacement].map(|text| dry.times_planned(text).ok());
        ensure!(times == [Some(1); 3], "{:#?}", planned()?);
        Ok(())
    };
    world.consistently_for(LONG_ENOUGH, "each change is logged once", once_each).await?;
    let plans = dry.sum("mcm_workqueue_adds_total").await? - plans_before;
    assert!(plans < 100.0, "work that stays due was taken up {plans} times");
    let counted =
        async || Ok(dry.sum("mcm_dry_run_actions_total").await? == planned()?.len() as f64);
    world.eventually("every action is counted", counted).await?;

    dry.ensure_nothing_was_changed().await?;
    world.finish()
}

#[tokio::test]
async fn a_dry_run_asks_the_cloud_and_makes_no_call_eviction_or_deletion_that_it_plans()
-> Result<()> {
    let world = World::builder().separate_target().start().await?;
    world.create_set("surplus", 1, json!({})).await?;
    world.create_machine("draining", json!({})).await?;
    world.wait_for_running(2).await?;
    world.run_protected_pod("db", "draining", json!({})).await?;
    world.delete::<Machine>("draining").await?;
    world.wait_for_event("draining", "DrainBlocked").await?;
    world.cloud().inject(Fault::error(Rpc::Create, Code::ResourceExhausted, "no quota")).await?;
    world.bring_machine_to("wanted", Phase::CrashLoopBackOff).await?;
    world.set_flag(Binary::Machine, "--resource-exhausted-retry=1s");
    world.set_flag(Binary::Machine, "--machine-safety-orphan-vms-period=1s");
    world.set_flag(Binary::Machine, "--machine-safety-orphan-vms-grace=1s");

    let dry = DryRuns::take_over(&world).await?;
    world.cloud().clear_faults().await?;
    world.allow_disruptions("db", 1).await?;
    world.scale::<MachineSet>("surplus", 0).await?;
    let mut actions = vec![
        "would call CreateMachine wanted".to_owned(),
        "machine/draining: would evict Pod default/db".to_owned(),
        format!("machineset/surplus: would delete Machine {NAMESPACE}/surplus-"),
    ];
    for name in ["lost", "forgotten"] {
        let id = world.cloud().plant_orphan(name).await?.provider_id;
        actions.push(format!("would call DeleteMachine {name} for the VM {id}"));
    }
    world.create_set("invalid", 20_000, json!({})).await?;
    actions.push("machineset/invalid: would record the Warning Event".to_owned());
    for action in &actions {
        dry.wait_for(action).await?;
    }
    let once_each = async || Ok(actions.iter().all(|it| dry.times_planned(it).ok() == Some(1)));
    world.consistently_for(Duration::from_secs(3), "each is logged once", once_each).await?;

    dry.ensure_nothing_was_changed().await?;
    assert_eq!(world.cloud().totals().await?.existing, 4);
    world.finish()
}

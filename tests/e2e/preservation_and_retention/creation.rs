//! Creations that hang, fail or wait.

use std::collections::BTreeMap;

use super::*;

async fn time_out_after(world: &World, name: &str, timeout: &str) -> Result<Machine> {
    world.patch(name, json!({"spec": {"creationTimeout": timeout}})).await
}

/// The driver's timeout and the next retry are both further off than any wait of a test, so only
/// the deadline can end these creations.
#[tokio::test]
async fn a_creation_that_hangs_or_keeps_failing_fails_at_its_deadline() -> Result<()> {
    let world = World::without_sets().start().await?;
    let cloud = world.cloud();
    cloud.inject(Fault::new(Rpc::Create, Effect::Hang).machine("hanging")).await?;
    let full = Fault::error(Rpc::Create, Code::ResourceExhausted, "no capacity");
    cloud.inject(full.machine("failing")).await?;

    world.create_machine("hanging", json!({"spec": {"creationTimeout": "5s"}})).await?;
    world.bring_machine_to("failing", Phase::CrashLoopBackOff).await?;
    time_out_after(&world, "failing", "5s").await?;
    for name in ["hanging", "failing"] {
        let machine = world.wait_for_phase(name, Phase::Failed).await?;
        let failed = machine.status_or_empty().current_status.last_update_time.clone().unwrap();
        let took = failed.0.duration_since(machine.creation_timestamp().unwrap().0);
        assert!(took >= SignedDuration::from_secs(5), "{name} failed after {took}");
        assert_eq!(operation(&machine)[..2], ["Create", "Failed"]);
    }
    assert_eq!(operation(&world.get("failing").await?)[2], "ResourceExhausted");
    assert_eq!(cloud.totals().await?.created, 0);
    world.finish()
}

#[tokio::test]
async fn a_short_timeout_with_a_failing_cloud_makes_new_machines_ever_more_slowly() -> Result<()> {
    let builder = World::builder().flag(Binary::Machine, "--machine-creation-timeout=1s");
    let world = builder.start().await?;
    world.cloud().inject(Fault::error(Rpc::Create, Code::Internal, "broken")).await?;
    world.create_deployment(POOL, 1, json!({})).await?;

    let mut born = BTreeMap::new();
    let four_were_made = async || {
        for machine in world.list::<Machine>().await? {
            born.insert(machine.name_any(), machine.creation_timestamp().unwrap().0.as_second());
        }
        Ok(born.len() >= 4)
    };
    world.eventually("four machines were made", four_were_made).await?;
    let mut times: Vec<_> = born.into_values().collect();
    times.sort_unstable();
    assert!(times[2] - times[1] >= 5 && times[3] - times[2] >= 10, "{times:?}");
    world.finish()
}

#[tokio::test]
async fn without_a_timeout_a_machine_waits_and_can_still_join() -> Result<()> {
    let builder = World::without_sets().cloud(|it| it.host.joins = false);
    let world = builder.flag(Binary::Machine, "--machine-creation-timeout=-1s").start().await?;
    let without_timeout = [("by-flag", None), ("zero", Some("0s")), ("negative", Some("-1s"))];
    for (name, timeout) in without_timeout.into_iter().chain([("limited", None)]) {
        world.create_machine(name, json!({"spec": {"creationTimeout": timeout}})).await?;
        world.wait_for_phase(name, Phase::Pending).await?;
    }
    time_out_after(&world, "limited", "2s").await?;
    world.wait_for_phase("limited", Phase::Failed).await?;

    for (name, _) in without_timeout {
        assert_eq!(world.get::<Machine>(name).await?.phase(), &Phase::Pending, "{name}");
        world.cloud().let_in(name).await?;
        world.wait_for_phase(name, Phase::Running).await?;
    }
    world.finish()
}

#[tokio::test]
async fn a_quota_error_shows_after_the_first_attempt_and_stays_across_retries() -> Result<()> {
    const TRIPLE: [&str; 3] = ["Create", "Failed", "ResourceExhausted"];
    let world = World::start().await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::Quota(0))).await?;
    world.create_deployment(POOL, 1, json!({})).await?;
    let name = world.wait_for_count::<Machine>(1).await?[0].name_any();
    world.wait_for(&name, "shows the error", |it: &Machine| operation(it) == TRIPLE).await?;
    assert_eq!(world.cloud().calls_about(Rpc::Create, &name).await?.len(), 1);

    // A change to the Secret is tried at once.
    let retries = async {
        for attempt in 2..=4 {
            let change = json!({"stringData": {"attempt": attempt.to_string()}});
            world.patch::<Secret>(CLASS, change).await?;
            let is_retried =
                async || Ok(world.cloud().calls_about(Rpc::Create, &name).await?.len() >= attempt);
            world.eventually("the creation is retried", is_retried).await?;
        }
        world.restart(Binary::Machine).await?;
        world.wait_until_quiet(MOMENT).await
    };
    let shows = async || {
        let machine = world.get::<Machine>(&name).await?;
        Ok(operation(&machine) == TRIPLE && *machine.phase() == Phase::CrashLoopBackOff)
    };
    world.during(retries, "the autoscaler can see the error", shows).await?;

    world.patch::<Secret>(CLASS, json!({"stringData": {"attempt": "last"}})).await?;
    let labels = [("code", "ResourceExhausted"), ("class", "OutOfResources")];
    let errors = "mcm_machine_create_errors_total";
    let replica = world.replica(Binary::Machine)?;
    let is_counted = async || Ok(replica.metrics().await?.value(errors, &labels) >= Some(1.0));
    world.eventually("the error is counted", is_counted).await?;
    world.finish()
}

//! The limit on concurrent driver calls, and a cloud that throttles.

use std::num::NonZeroU32;

use mcm_e2e::workload::shown_as_failed;
use mcm_sim::cloud::CallRateLimit;

use super::*;

#[tokio::test]
async fn slow_creations_take_turns_and_hold_up_no_deletion() -> Result<()> {
    let builder = World::without_sets().flag(Binary::Machine, "--max-concurrent-driver-calls=3");
    let world = builder.start().await?;
    join(&world, &["old"]).await?;
    let hang = world.cloud().inject(Fault::new(Rpc::Create, Effect::Hang)).await?;
    world.create_machine("slow", json!({})).await?;
    world.wait_for_call(Rpc::Create, "slow").await?;

    let patient = json!({"spec": {"creationTimeout": "6s"}});
    world.create_machine("patient", patient).await?;
    world.create_machine("withdrawn", json!({})).await?;
    let machine = wait_for_description(&world, "patient", "waits for its turn").await?;
    assert_eq!(operation(&machine), ["Create", "Processing", ""]);
    for name in ["old", "withdrawn"] {
        world.delete::<Machine>(name).await?;
        wait_for_removal(&world, name).await?;
    }
    let is_past_its_timeout = |machine: &Machine| {
        let delay = machine.annotations().get(keys::annotation::CREATION_DELAY);
        delay
            .and_then(|text| mcm_api::duration::parse(text).ok())
            .is_some_and(|it| it.as_secs() > 6)
    };
    world.wait_for("patient", "has waited past its timeout", is_past_its_timeout).await?;
    assert_eq!(world.cloud().calls_about(Rpc::Create, "patient").await?, []);

    // From here the machine needs time to join on a busy host. A failed one would stay failed.
    world.patch::<Machine>("patient", json!({"spec": {"creationTimeout": "10m"}})).await?;
    world.cloud().clear(hang).await?;
    world.wait_for_running(2).await?;
    assert_eq!(world.cloud().calls_about(Rpc::Create, "withdrawn").await?, []);
    world.finish()
}

#[tokio::test]
async fn throttling_is_no_failure_until_the_creation_deadline() -> Result<()> {
    let world = World::builder().start().await?;
    let closed = || Effect::RateLimit(CallRateLimit::new(0, NonZeroU32::MIN));
    let mut faults = Vec::new();
    for call in [Rpc::Create, Rpc::Delete] {
        faults.push(world.cloud().inject(Fault::new(call, closed())).await?);
    }
    let launches = Effect::RateLimit(CallRateLimit::EC2_LAUNCHES);
    world.cloud().inject(Fault::new(Rpc::Create, launches)).await?;
    world.cloud().inject(Fault::new(Rpc::Create, closed()).machine("unlucky")).await?;
    let says_throttled =
        |it: &Machine| description(it).contains("throttles requests: RequestLimit");

    let life = async {
        world.create_deployment("pool", 7, json!({})).await?;
        world.wait_for_any("says that its creation is throttled", says_throttled).await?;
        world.cloud().clear(faults[0]).await?;
        world.wait_for_running(7).await?;
        world.scale::<MachineDeployment>("pool", 6).await?;
        world.wait_for_any("says that its deletion is throttled", says_throttled).await?;
        world.cloud().clear(faults[1]).await?;
        world.wait_for_count::<Machine>(6).await?;

        world.create_machine("unlucky", json!({})).await?;
        world.wait_for_event("unlucky", "CreateThrottled").await?;
        world.wait_for("unlucky", "says that it is throttled", says_throttled).await.map(drop)
    };
    assert_eq!(shown_as_failed(&world, life).await?, [].into());
    assert_eq!(world.cloud().created_and_deleted().await?, (7, 1));

    world.patch::<Machine>("unlucky", json!({"spec": {"creationTimeout": "1s"}})).await?;
    let machine = world.wait_for_phase("unlucky", Phase::Failed).await?;
    assert!(says_throttled(&machine), "{}", description(&machine));
    world.finish()
}

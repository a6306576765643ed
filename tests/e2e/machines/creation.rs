//! From a new Machine to a running one, and what can stand in the way.

use super::*;

#[tokio::test]
async fn a_machine_names_what_it_lacks_and_proceeds_when_that_appears() -> Result<()> {
    let world = World::without_sets().without_class().start().await?;
    let waits_for = async |missing: &str| -> Result<()> {
        let machine = wait_for_description(&world, "early", missing).await?;
        assert_eq!(operation(&machine), ["Create", "Processing", ""]);
        assert_eq!(world.cloud().calls_about(Rpc::Create, "early").await?, []);
        Ok(())
    };

    world.create_machine("early", json!({"spec": {"class": {"name": "belated"}}})).await?;
    waits_for("belated").await?;

    let references = json!({
        "secretRef": {"name": "start-script", "namespace": NAMESPACE},
        "credentialsSecretRef": {"name": "cloud-account", "namespace": NAMESPACE},
    });
    world.create_class("belated", references).await?;
    waits_for("start-script").await?;
    world.create::<Secret>(json!({"metadata": {"name": "start-script"}})).await?;
    waits_for("cloud-account").await?;
    world.create_secret("cloud-account", json!({"stringData": {"userData": null}})).await?;
    waits_for("userData").await?;

    world.patch::<Secret>("start-script", json!({"stringData": {"userData": USER_DATA}})).await?;
    world.wait_for_phase("early", Phase::Running).await?;
    assert_eq!(world.cloud().vm("early").await?.unwrap().secret_keys, ["apiKey", "userData"]);
    world.finish()
}

#[tokio::test]
async fn a_first_join_needs_an_initialised_vm_and_ready_critical_components() -> Result<()> {
    let key = keys::taint::CRITICAL_COMPONENTS_NOT_READY;
    let taint = serde_json::from_value(json!({"key": key, "effect": "NoSchedule"}))?;
    let builder = World::without_sets().cloud(|it| it.needs_initialization = true);
    let world = builder.cloud(|it| it.host.taints = vec![taint]).start().await?;

    let no_address = Fault::error(Rpc::Initialize, Code::Internal, "no address");
    world.cloud().inject(no_address.machine("a")).await?;
    let machine = world.bring_machine_to("a", Phase::CrashLoopBackOff).await?;
    assert_eq!(operation(&machine), ["Create", "Failed", "Internal"]);
    assert!(description(&machine).contains("no address"));
    let vm = world.cloud().vm("a").await?.unwrap();
    assert_eq!((&machine.spec.provider_id, machine.node_name()), (&vm.provider_id, Some("a")));

    world.cloud().clear_faults().await?;
    world.wait_for_condition("a", "Ready", "True").await?;
    let machine = world.wait_for_phase("a", Phase::Pending).await?;
    assert_eq!(operation(&machine), ["Create", "Processing", ""]);
    let is_pending = async || is_in_phase(&world, "a", Phase::Pending).await;
    world.consistently("the taint holds the machine back", is_pending).await?;
    world.remove_taint("a", key).await?;
    world.wait_for_phase("a", Phase::Running).await?;
    assert_eq!(world.cloud().totals().await?.created, 1);

    world.bring_machine_to("tainted", Phase::Pending).await?;
    world.patch::<Machine>("tainted", json!({"spec": {"creationTimeout": "1s"}})).await?;
    let machine = world.wait_for_phase("tainted", Phase::Failed).await?;
    assert!(description(&machine).contains("failed to join"), "{}", description(&machine));
    world.finish()
}

#[tokio::test]
async fn the_cloud_s_errors_show_with_their_codes_and_are_written_once() -> Result<()> {
    let builder = World::without_sets().flag(Binary::Machine, "--resource-exhausted-retry=200ms");
    let world = builder.start().await?;
    let cases = [
        ("full", Rpc::Create, Code::ResourceExhausted),
        ("flaky", Rpc::Create, Code::Unavailable),
        ("invalid", Rpc::Create, Code::InvalidArgument),
        ("locked-out", Rpc::GetStatus, Code::Unauthenticated),
    ];
    for (name, call, code) in cases {
        let failure =
            InjectedError::new(code, "no [luck], request {request}").with_last_known_state("half");
        world.cloud().inject(Fault::new(call, Effect::Error(failure)).machine(name)).await?;
        world.create_machine(name, json!({})).await?;
    }
    for (name, _, code) in cases {
        let machine = world.wait_for_phase(name, Phase::CrashLoopBackOff).await?;
        assert_eq!(operation(&machine), ["Create", "Failed", code.as_str()]);
        let error = format!("code = [{}] message = [no [luck], request req-", code.as_str());
        assert!(description(&machine).contains(&error), "{}", description(&machine));
    }

    world.wait_for_more_calls(1, Rpc::Create, "full").await?;
    world.wait_until_quiet(Duration::from_millis(500)).await?;
    let before = world.list::<Machine>().await?;
    let writes = world.writes()?.len();
    world.wait_for_more_calls(1, Rpc::Create, "flaky").await?;
    world.wait_for_more_calls(5, Rpc::Create, "full").await?;
    assert_eq!(world.list::<Machine>().await?, before);
    assert_eq!(world.writes()?.split_off(writes), []);
    let last_call = world.cloud().calls_about(Rpc::Create, "full").await?.pop().unwrap();
    assert_eq!(last_call.last_known_state, "half");
    assert_eq!(world.cloud().calls_about(Rpc::Create, "locked-out").await?, []);

    // The changed Secret ends two back-offs that would outlast this test.
    world.cloud().clear_faults().await?;
    world.patch::<Secret>(CLASS, json!({"stringData": {"region": "north"}})).await?;
    for machine in world.wait_for_running(cases.len()).await? {
        assert_eq!(operation(&machine), ["Create", "Successful", ""]);
    }
    assert_eq!(world.cloud().totals().await?.created, cases.len());
    world.finish()
}

#[tokio::test]
async fn another_vm_s_node_fails_the_machine_but_its_own_early_node_does_not() -> Result<()> {
    let world = World::without_sets().prefixed_node_names().start().await?;

    let stale = json!({"metadata": {"name": "ip-late"}, "spec": {"providerID": "sim:///earlier"}});
    world.create::<Node>(stale).await?;
    let machine = world.bring_machine_to("late", Phase::Failed).await?;
    assert!(description(&machine).contains("has its node name"), "{}", description(&machine));
    assert_eq!((machine.spec.provider_id.as_str(), machine.node_name()), ("", None));
    world.wait_until_vm_is_gone("late").await?;
    world.restart(Binary::Machine).await?;

    world.cloud().inject(Fault::new(Rpc::Create, Effect::HeldReply)).await?;
    world.create_machine("eager", json!({})).await?;
    world.wait_for_condition("ip-eager", "Ready", "True").await?;
    world.cloud().clear_faults().await?;
    world.wait_for_phase("eager", Phase::Running).await?;

    assert!(is_in_phase(&world, "late", Phase::Failed).await?);
    world.delete_and_wait::<Machine>("late").await?;
    assert!(world.find::<Node>("ip-late").await?.is_some(), "that Node was never the machine's");
    assert_eq!(world.cloud().created_and_deleted().await?, (2, 1));
    world.finish()
}

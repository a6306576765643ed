use mcm_provider::{Driver, ListRequest, VolumeRequest};
use mcm_provider_remote::Server;
use mcm_sim::cloud::{CloudClient, Settings};

use super::*;

/// Without Nodes the cloud needs no API server.
async fn start() -> Result<(CloudClient, RemoteDriver)> {
    let server = Server::bind(&"http://127.0.0.1:0".parse()?).await?;
    let endpoint = server.endpoint().clone();
    tokio::spawn(mcm_sim::cloud::serve(server, None, Settings::default()));
    Ok((CloudClient::new(endpoint.clone()), RemoteDriver::new(endpoint)))
}

async fn listed(driver: &RemoteDriver) -> Result<Vec<String>> {
    let any = request("any");
    let list = driver.list_machines(&ListRequest::new(any.class, any.secret, any.timeout)).await?;
    Ok(list.into_values().collect())
}

async fn wait_for_call(cloud: &CloudClient, machine: &str, outcome: RpcOutcome) -> Result<()> {
    let poll = async {
        while !cloud.calls().await?.iter().any(|it| it.machine == machine && it.outcome == outcome)
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    tokio::time::timeout(DEADLINE, poll).await?
}

#[tokio::test]
async fn a_vm_is_created_initialised_found_and_deleted() -> Result<()> {
    let ((cloud, driver), a) = (start().await?, request("a"));
    cloud
        .configure(|it| (it.needs_initialization, it.node_name_prefix) = (true, "n-".into()))
        .await?;
    assert_eq!(driver.get_machine_status(&a).await.unwrap_err().code, Code::NotFound);

    let vm = driver.create_machine(&a).await?;
    assert_eq!((vm.node_name.as_str(), vm.addresses.len()), ("n-a", 1));
    assert_eq!(driver.create_machine(&a).await?, vm);
    let error = driver.get_machine_status(&a).await.unwrap_err();
    assert_eq!((error.code, &error.provider_id), (Code::Uninitialized, &vm.provider_id));
    driver.initialize_machine(&a).await?;
    assert_eq!(driver.get_machine_status(&a).await?, vm);
    let record = cloud.vm("a").await?.unwrap();
    assert_eq!(record.user_data, "boot");
    assert_eq!(record.secret_keys, ["key", "userData"]);

    cloud.plant_orphan("orphan").await?;
    assert_eq!(listed(&driver).await?, ["a", "orphan"]);
    cloud.vanish("orphan").await?;
    assert!(cloud.vanish("orphan").await.unwrap_err().to_string().ends_with("orphan has no VM"));
    driver.delete_machine(&a).await?;
    assert_eq!(driver.delete_machine(&a).await.unwrap_err().code, Code::NotFound);
    let totals = cloud.totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.existing, totals.peak), (1, 1, 0, 2));

    let specs = json!([{"csi": {"driver": "d", "volumeHandle": "vol-1"}}, {}]);
    let volumes = VolumeRequest::new(serde_json::from_value(specs)?, a.timeout);
    assert_eq!(driver.get_volume_ids(&volumes).await?, ["vol-1"]);
    Ok(())
}

#[tokio::test]
async fn errors_hit_the_chosen_calls_the_chosen_number_of_times() -> Result<()> {
    let (cloud, driver) = start().await?;
    let failure =
        InjectedError::new(Code::Aborted, "busy, {request}").with_last_known_state("half");
    cloud.inject(Fault::new(Rpc::Create, Effect::Error(failure)).machine("a").times(2)).await?;
    cloud.inject(Fault::error(Rpc::Create, Code::Internal, "broken").class("other")).await?;
    let quota = cloud.inject(Fault::new(Rpc::Create, Effect::Quota(2))).await?;

    driver.create_machine(&request("b")).await?;
    let first = driver.create_machine(&request("a")).await.unwrap_err();
    let second = driver.create_machine(&request("a")).await.unwrap_err();
    assert_eq!(first.last_known_state, "half");
    assert_ne!(first.message, second.message);
    driver.create_machine(&request("a")).await?;
    driver.create_machine(&request("c")).await.unwrap_err();
    cloud.clear(quota).await?;
    driver.create_machine(&request("c")).await?;

    let outcomes: Vec<_> = cloud.calls().await?.into_iter().map(|call| call.outcome).collect();
    let [busy, full] = [Code::Aborted, Code::ResourceExhausted].map(RpcOutcome::Failed);
    let done = RpcOutcome::Succeeded;
    assert_eq!(outcomes, [done, busy, busy, done, full, done]);
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_and_a_late_listing_can_double_a_vm() -> Result<()> {
    let ((cloud, driver), a) = (start().await?, request("a"));
    cloud.configure(|it| it.repeated_create = RepeatedCreate::MakesTwin).await?;
    for effect in [Effect::LostReply, Effect::ListedLate(Duration::MAX)] {
        cloud.inject(Fault::new(Rpc::Create, effect).times(1)).await?;
    }
    assert_eq!(driver.create_machine(&a).await.unwrap_err().code, Code::Unknown);
    assert_eq!(driver.get_machine_status(&a).await.unwrap_err().code, Code::NotFound);
    assert!(listed(&driver).await?.is_empty());

    driver.create_machine(&a).await?;
    assert_eq!(cloud.totals().await?.existing, 2);
    driver.create_machine(&a).await?;
    assert_eq!(driver.get_machine_status(&a).await.unwrap_err().code, Code::OutOfRange);
    Ok(())
}

#[tokio::test]
async fn slow_calls_end_when_released_and_outlive_their_caller() -> Result<()> {
    let (cloud, driver) = start().await?;
    let latency = Effect::Latency(Duration::from_millis(300));
    let create = |machine: &'static str| {
        let driver = driver.clone();
        tokio::spawn(async move { driver.create_machine(&request(machine)).await })
    };
    for (machine, effect) in
        [("hung", Effect::Hang), ("held", Effect::HeldReply), ("slow", latency)]
    {
        cloud.inject(Fault::new(Rpc::Create, effect).machine(machine)).await?;
    }
    let (hung, held, slow) = (create("hung"), create("held"), create("slow"));
    wait_for_call(&cloud, "hung", RpcOutcome::Unfinished).await?;
    wait_for_call(&cloud, "held", RpcOutcome::Succeeded).await?;
    tokio::select! {
        waiting = wait_for_call(&cloud, "slow", RpcOutcome::Unfinished) => waiting?,
        over = wait_for_call(&cloud, "slow", RpcOutcome::Succeeded) => over?,
    }
    slow.abort();
    wait_for_call(&cloud, "slow", RpcOutcome::Succeeded).await?;
    assert!(!hung.is_finished() && !held.is_finished());
    assert_eq!(cloud.totals().await?.created, 2);

    cloud.clear_faults().await?;
    assert_eq!((hung.await??.node_name, held.await??.node_name), ("hung".into(), "held".into()));
    Ok(())
}

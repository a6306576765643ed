//! Providers, API servers and credentials that are late, away or changing.

use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::RoleBinding;

use super::*;

#[tokio::test]
async fn a_late_provider_fails_no_machine_and_no_log_shows_a_secret() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let dir = world.control().dir();
    let late = dir.join("late.sock");
    world.set_flag(Binary::Machine, &format!("--provider-endpoint=unix://{}", late.display()));
    world.set_flag(Binary::Machine, "--v=10");
    let created = world.create_machine("early", json!({})).await?;

    let stopped_early = world.start_controller(Binary::Machine).await?;
    assert_eq!(stopped_early.stop().await?.code(), Some(0));
    let replica = world.start_controller(Binary::Machine).await?;
    let waits = async || Ok(replica.http_get("/readyz").await?.1 == "waiting for the provider");
    world.eventually("/readyz names the provider", waits).await?;
    assert_eq!(replica.http_get("/readyz").await?.0, 503);
    assert_eq!(replica.http_get("/healthz").await?, (200, "OK".to_owned()));
    assert_eq!(replica.http_get("/configz").await?, (200, "{}".to_owned()));
    assert_eq!(replica.http_get("/other").await?.0, 404);
    let untouched = async || Ok(world.get::<Machine>("early").await? == created);
    world.throughout(Duration::from_secs(1), "the Machine is untouched", untouched).await?;

    let leak = Fault::error(Rpc::Create, Code::Unavailable, &format!("bad key {CREDENTIAL}"));
    let leak = world.cloud().inject(leak.machine("leaky")).await?;
    std::os::unix::fs::symlink(dir.join("cloud.sock"), late)?;
    world.wait_for_phase("early", Phase::Running).await?;
    assert_eq!(replica.http_get("/readyz").await?.0, 200);
    let failures = [("error_code", "14")];
    let metrics = replica.metrics().await?;
    assert_eq!(metrics.value("mcm_cloud_api_driver_requests_failed_total", &failures), Some(0.0));

    world.create_machine("leaky", json!({})).await?;
    world.wait_for_log(&replica, "bad key").await?;
    let mut secrets = vec![CREDENTIAL.to_owned(), USER_DATA[..12].to_owned()];
    for user in [User::Control, User::Target] {
        secrets.push(std::fs::read_to_string(world.control().token_file(user))?);
    }
    for token in world.bootstrap_tokens().await? {
        secrets.push(String::from_utf8(token.data.unwrap()["token-secret"].0.clone())?);
    }
    world.cloud().clear(leak).await?;
    let log = replica.log()?;
    assert!(log.contains("MachineRequest {") && log.contains("resourceVersion"), "{log}");
    assert!(secrets.len() > 4 && secrets.iter().all(|secret| !log.contains(secret)), "{log}");
    world.finish()
}

#[tokio::test]
async fn an_outage_or_a_later_refusal_is_logged_once_and_outlasted() -> Result<()> {
    let world = World::builder().proxy(Binary::Set).without(Binary::Machine).start().await?;
    let (replica, proxy) = (world.replica(Binary::Set)?, world.proxy(Binary::Set)?);
    world.create_set("pool", 1, json!({})).await?;
    world.wait_for_count::<Machine>(1).await?;

    proxy.outage();
    world.scale::<MachineSet>("pool", 2).await?;
    world.wait_for_log(&replica, "cannot watch machinesets").await?;
    assert_eq!(replica.healthz().await?, 200);
    proxy.heal();
    world.wait_for_count::<Machine>(2).await?;

    let before = proxy.disturbed();
    proxy.fail(Requests::matching("POST", "/machines"), 403);
    world.scale::<MachineSet>("pool", 3).await?;
    world.eventually("three refusals", async || Ok(proxy.disturbed() >= before + 3)).await?;
    let complaint = "cannot create machines.machine.sapcloud.io in the control cluster";
    assert_eq!(replica.log()?.matches(complaint).count(), 1);
    proxy.heal();
    world.wait_for_count::<Machine>(3).await?;
    world.finish()
}

#[tokio::test]
async fn a_rotated_token_file_is_used_without_a_restart() -> Result<()> {
    let world = World::builder().no_target().without_controllers().start().await?;
    let (client, options) = (world.control().client(), Default::default());
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), NAMESPACE);
    let account = serde_json::from_value(json!({"metadata": {"name": "old"}}))?;
    accounts.create(&options, &account).await?;
    let role = format!("machine-controller-manager:{}", User::Control.name());
    let binding = serde_json::from_value(json!({
        "metadata": {"name": "old"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "old", "namespace": NAMESPACE}],
    }))?;
    Api::<RoleBinding>::namespaced(client.clone(), NAMESPACE).create(&options, &binding).await?;
    let user = format!("system:serviceaccount:{NAMESPACE}:old");
    let list = json!({"namespace": NAMESPACE, "verb": "list", "resource": "secrets"});
    let is_in_force = async || Ok(is_allowed(&client, &user, &list).await?);
    world.eventually("the binding is in force", is_in_force).await?;
    let issued = accounts.create_token_request("old", &options, &TokenRequest::default()).await?;

    let file = world.control().token_file(User::Control);
    let successor = std::fs::read_to_string(&file)?;
    std::fs::write(&file, issued.status.context("no token was issued")?.token)?;
    let replica = world.start_controller(Binary::Set).await?;
    world.create_set("pool", 1, json!({})).await?;
    world.wait_for_count::<Machine>(1).await?;

    std::fs::write(&file, format!("{successor}\n"))?;
    accounts.delete("old", &Default::default()).await?;
    // Only the successor's requests are audited.
    world.eventually("the new token is used", async || Ok(!world.audit_log()?.is_empty())).await?;
    world.scale::<MachineSet>("pool", 2).await?;
    world.wait_for_count::<Machine>(2).await?;
    assert!(!replica.log()?.contains("Unauthorized"));
    world.finish()
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_driver_call_that_hangs() -> Result<()> {
    let world = World::without_sets().start().await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::HeldReply)).await?;
    world.create_machine("slow", json!({})).await?;
    world.eventually("the VM exists", async || world.cloud().vm("slow").await).await?;

    assert_eq!(world.stop(Binary::Machine).await?.code(), Some(0));
    let lease = world.get::<Lease>("machine-controller").await?;
    assert_eq!(lease.spec.and_then(|spec| spec.holder_identity).as_deref(), Some(""));
    world.finish()
}

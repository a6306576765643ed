//! Who is answered, and by which replica.

use std::fs;

use mcm_e2e::autoscaling::Certificates;

use super::*;

#[tokio::test]
async fn only_a_client_with_a_current_certificate_is_answered() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let endpoint = world.serve_autoscaler()?;
    let (address, served) = (endpoint.address(), &endpoint.certificates);
    let [first, second] = ["first", "second"].map(|name| world.control().dir().join(name));
    let (first, second) = (Certificates::issue(&first)?, Certificates::issue(&second)?);
    let install = |from: &Certificates, files: &[&str]| {
        files.iter().try_for_each(|file| fs::copy(from.file(file), served.file(file)).map(drop))
    };

    install(&first, &["server.crt", "ca.crt"])?;
    let refused = world.spawn_controller(Binary::Set)?;
    assert_eq!(refused.wait_for_exit().await?.code(), Some(1));
    assert!(refused.log()?.contains("server.key: it does not go with"), "{}", refused.log()?);

    install(&first, &["server.key"])?;
    let replica = world.start_controller(Binary::Set).await?;
    let with = async |trusted, identity| Client::over_tls(&address, trusted, identity).await;
    let admitted = async || with(&first, Some(&first)).await.map(Some);
    let established = world.eventually("the endpoint answers", admitted).await?;
    assert!(with(&first, None).await.is_err(), "no certificate");
    assert!(with(&first, Some(&second)).await.is_err(), "another authority's");
    assert!(Client::in_plaintext(&address).await.is_err());
    let refusals = async || Ok(replica.log()?.matches("is not admitted").count() == 3);
    world.eventually("each refusal is logged", refusals).await?;

    install(&second, &["server.crt"])?;
    with(&first, Some(&first)).await.context("in the middle of a rotation")?;
    world.wait_for_log(&replica, "keeps its certificates").await?;
    install(&second, &["server.key", "ca.crt"])?;
    with(&second, Some(&second)).await.context("after the rotation")?;
    assert!(with(&second, Some(&first)).await.is_err(), "the retired authority's");
    assert_eq!(established.groups().await?, []);
    world.finish()
}

#[tokio::test]
async fn only_a_leader_with_filled_caches_listens() -> Result<()> {
    let builder = World::builder().without_controllers().proxy(Binary::Set);
    let world = builder.flag(Binary::Set, "--autoscaler-insecure").start().await?;
    world.create_group(POOL, [0, 0, 1], json!({})).await?;
    let ports = [Port::reserve()?, Port::reserve()?];
    let [first, second] = ports.each_ref().map(|port| format!("127.0.0.1:{port}"));
    let start = async |address: &str| {
        world.set_flag(Binary::Set, &format!("--autoscaler-address={address}"));
        world.start_controller(Binary::Set).await
    };
    let groups_at = async |address: &str| {
        let connect = async || Client::in_plaintext(address).await.map(Some);
        anyhow::Ok(world.eventually("the leader answers", connect).await?.groups().await?.len())
    };

    let proxy = world.proxy(Binary::Set)?;
    proxy.fail(Requests::matching("GET", "/machinedeployments"), 503);
    let leader = start(&first).await?;
    world.eventually("its list has failed", async || Ok(proxy.disturbed() > 0)).await?;
    assert!(Client::in_plaintext(&first).await.is_err());
    proxy.heal();
    assert_eq!(groups_at(&first).await?, 1);

    let standby = start(&second).await?;
    world.wait_until_ready(&standby).await?;
    assert!(Client::in_plaintext(&second).await.is_err());
    leader.stop().await?;
    assert_eq!(groups_at(&second).await?, 1);
    world.finish()
}

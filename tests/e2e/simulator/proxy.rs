use futures::{StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use mcm_sim::control_plane::read_config;

use super::*;

/// A world, and the Machines as the set controller would reach them.
async fn start() -> Result<(World, Api<Machine>)> {
    let world = World::builder().proxy(Binary::Set).without_controllers().start().await?;
    let config = read_config(&world.kubeconfig(Binary::Set, User::Control)?).await?;
    Ok((world, Api::namespaced(config.try_into()?, NAMESPACE)))
}

async fn create(machines: &Api<Machine>, name: &str) -> kube::Result<Machine> {
    machines.create(&PostParams::default(), &request(name).machine).await
}

#[tokio::test]
async fn watches_are_held_delayed_and_cut() -> Result<()> {
    let (world, machines) = start().await?;
    let proxy = world.proxy(Binary::Set)?;
    let mut events =
        machines.watch(&WatchParams::default().disable_bookmarks(), "0").await?.boxed();
    let mut next = async |timeout| -> Result<Option<String>> {
        Ok(match tokio::time::timeout(timeout, events.try_next()).await? {
            Ok(Some(WatchEvent::Added(machine))) => Some(machine.name_any()),
            _ => None,
        })
    };

    proxy.hold_watch("machinesets");
    create(&machines, "a").await?;
    assert_eq!(next(DEADLINE).await?.unwrap(), "a");

    proxy.hold_watch("machines");
    create(&machines, "b").await?;
    assert!(next(BRIEFLY).await.is_err());
    proxy.release_watch("machines");
    assert_eq!(next(DEADLINE).await?.unwrap(), "b");

    proxy.delay_watch("machines", BRIEFLY);
    let before = Instant::now();
    create(&machines, "c").await?;
    assert_eq!(next(DEADLINE).await?.unwrap(), "c");
    assert!(before.elapsed() >= BRIEFLY);

    proxy.cut_watches();
    assert_eq!(next(DEADLINE).await?, None);
    world.finish()
}

#[tokio::test]
async fn requests_fail_lose_their_reply_and_are_blocked() -> Result<()> {
    let (world, machines) = start().await?;
    let proxy = world.proxy(Binary::Set)?;

    proxy.fail(Requests::matching("POST", "/machines").times(1), 409);
    let refusal = create(&machines, "failed").await;
    assert!(matches!(refusal, Err(kube::Error::Api(status)) if status.is_conflict()));
    proxy.lose_reply(Requests::matching("POST", "/machines").times(1));
    assert!(create(&machines, "lost").await.is_err());
    assert_eq!(proxy.disturbed(), 2);

    proxy.outage();
    assert!(create(&machines, "refused").await.is_err());
    proxy.heal();

    proxy.block_after_writes(2);
    create(&machines, "first").await?;
    let heal = async {
        let three = async || Ok(world.list::<Machine>().await?.len() == 3);
        let held = world.throughout(BRIEFLY, "no more is written", three).await;
        proxy.heal();
        held
    };
    let create_while_blocked = async {
        world.eventually("the proxy blocks", async || Ok(proxy.is_blocked())).await?;
        let (blocked, healed) = tokio::join!(create(&machines, "blocked"), heal);
        healed.map(|()| blocked)
    };
    let (last, blocked) = tokio::join!(create(&machines, "last"), create_while_blocked);
    assert!(last.is_err() && blocked?.is_err());

    let names = names_of(&world.list::<Machine>().await?);
    assert_eq!(names, ["first", "last", "lost"]);
    assert_eq!(proxy.writes(), 3);
    world.eventually("three writes are audited", async || Ok(world.writes()?.len() == 3)).await?;
    assert!(world.writes()?.iter().all(|write| write.user == User::Control));
    world.finish()
}

//! Killed processes and lost replies, with a cloud that makes another VM whenever it is asked to.

use std::pin::pin;

use super::*;

async fn start() -> Result<World> {
    let builder = World::without_sets().proxy(Binary::Machine);
    builder.cloud(|it| it.repeated_create = RepeatedCreate::MakesTwin).start().await
}

async fn live_and_die(world: &World, name: &str) -> Result<()> {
    let before = world.cloud().totals().await?.created;
    join(world, &[name]).await?;
    world.wait_for_no_tokens().await?;
    let pod = format!("on-{name}");
    world.run_pod(&pod, name, json!({})).await?;

    world.delete::<Machine>(name).await?;
    wait_for_removal(world, name).await?;
    ensure!(world.find::<Pod>(&pod).await?.is_none(), "{name} was not drained");
    let made = world.cloud().totals().await?.created - before;
    ensure!(made == 1, "{name} had {made} VMs");
    Ok(())
}

#[tokio::test]
async fn a_kill_after_any_write_neither_doubles_nor_leaks_anything() -> Result<()> {
    let world = start().await?;
    let proxy = world.proxy(Binary::Machine)?;
    // Keeps the class in use, so that every round has the same writes.
    join(&world, &["bystander"]).await?;

    let mut kills = 0;
    loop {
        proxy.block_after_writes(kills + 1);
        let name = format!("round-{kills}");
        let mut life = pin!(live_and_die(&world, &name));
        tokio::select! {
            biased;
            blocked = world.eventually("the write is made", async || Ok(proxy.is_blocked())) => blocked?,
            ended = &mut life => break ended?,
        }
        world.kill(Binary::Machine)?;
        proxy.heal();
        world.start_controller(Binary::Machine).await?;
        life.await.with_context(|| format!("after a kill at write {}", kills + 1))?;
        kills += 1;
    }
    assert!(kills >= 10, "a machine's life had only {kills} writes");
    world.finish()
}

#[tokio::test]
async fn a_lost_answer_makes_no_second_vm() -> Result<()> {
    let world = start().await?;
    let (cloud, proxy) = (world.cloud(), world.proxy(Binary::Machine)?);
    let create_unanswered = async |name: &str| {
        let held = cloud.inject(Fault::new(Rpc::Create, Effect::HeldReply).machine(name)).await?;
        world.create_machine(name, json!({})).await?;
        world.eventually("the VM exists", async || has_vm(&world, name).await).await?;
        anyhow::Ok(held)
    };

    create_unanswered("killed").await?;
    world.restart(Binary::Machine).await?;

    cloud.inject(Fault::new(Rpc::Create, Effect::LostReply).machine("cut-off").times(1)).await?;
    world.create_machine("cut-off", json!({})).await?;

    let held = create_unanswered("unconfirmed").await?;
    proxy.lose_reply(Requests::matching("*", "/machines/unconfirmed").times(1));
    cloud.clear(held).await?;

    // Without a status call, only the controller's memory knows of this VM.
    let blind = Fault::error(Rpc::GetStatus, Code::Unimplemented, "no such call");
    cloud.inject(blind.machine("unstored")).await?;
    let held = create_unanswered("unstored").await?;
    proxy.fail(Requests::matching("*", "/machines/unstored").times(1), 500);
    cloud.clear(held).await?;

    for machine in world.wait_for_running(4).await? {
        let vm = cloud.vm(&machine.name_any()).await?.unwrap();
        assert_eq!(machine.spec.provider_id, vm.provider_id);
    }
    assert_eq!((cloud.totals().await?.created, proxy.disturbed()), (4, 2));
    world.finish()
}

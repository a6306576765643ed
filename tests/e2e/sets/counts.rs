//! Exactly the right machines are made and deleted.

use keys::{annotation, label};

use super::*;

#[tokio::test]
async fn a_large_scale_up_is_exact_although_the_watch_lags_and_replies_get_lost() -> Result<()> {
    let builder = World::builder().cloud(|cloud| cloud.repeated_create = RepeatedCreate::MakesTwin);
    let world = builder.proxy(Binary::Set).start().await?;
    world.roll_out(POOL, 3, json!({})).await?;

    let proxy = world.proxy(Binary::Set)?;
    proxy.delay_watch("machines", Duration::from_secs(5));
    proxy.lose_reply(Requests::matching("POST", "/machines").times(2));
    world.scale::<MachineDeployment>(POOL, 131).await?;
    world.wait_for_running(131).await?;
    world.wait_for_rollout(POOL).await?;

    let mut writes = world.writes()?;
    writes.retain(|it| it.resource == "machines");
    let made = writes.iter().filter(|it| it.verb == "create" && it.code == 201).count();
    let deleted = writes.iter().filter(|it| it.verb == "delete").count();
    assert_eq!((made, deleted, proxy.disturbed()), (3 + 128, 0, 2));
    assert_eq!(world.cloud().created_and_deleted().await?, (3 + 128, 0));
    world.finish()
}

#[tokio::test]
async fn the_autoscaler_deletes_the_machine_that_it_names_in_either_format() -> Result<()> {
    const TIME: &str = "2026-01-02T03:04:05Z";
    let world = world_with_pool(4, json!({})).await?;
    let mut names = machine_names(&world).await?;
    // The last machine is not the one that an ordinary scale-down would take.
    world.annotate::<Machine>(&names[0], annotation::PRIORITY, Some("2")).await?;

    for timed in [false, true] {
        let victim = names.pop().context("no machine is left")?;
        let annotations = match timed {
            true => {
                json!({annotation::TRIGGER_DELETION: format!("{victim}~{TIME}"), annotation::SCALER_TIME: TIME})
            }
            false => json!({annotation::TRIGGER_DELETION: victim}),
        };
        let change =
            json!({"metadata": {"annotations": annotations}, "spec": {"replicas": names.len()}});
        world.patch::<MachineDeployment>(POOL, change).await?;
        world.wait_for_rollout(POOL).await?;
        assert_eq!(machine_names(&world).await?, names);
        let pruned =
            |it: &MachineDeployment| !it.annotations().contains_key(annotation::TRIGGER_DELETION);
        world.wait_for(POOL, "names no machine", pruned).await?;
    }
    assert_eq!(world.cloud().totals().await?.created, 4);
    wait_for_reason(&world, "Progressing", Some("NewMachineSetAvailable")).await?;
    world.finish()
}

#[tokio::test]
async fn a_set_whose_machines_pile_up_is_frozen_until_they_have_gone() -> Result<()> {
    let world = world_with_pool(1, json!({})).await?;
    let set = set_of(&world, CLASS).await?.name_any();
    world.cloud().inject(Fault::new(Rpc::Delete, Effect::Hang)).await?;

    // One replica, a surge of one and a margin of two: the fourth machine is the limit.
    for _ in 0..4 {
        let machine = world.wait_for_any("a machine runs", is_in_service).await?;
        world.delete::<Machine>(&machine.name_any()).await?;
    }
    wait_for_reason(&world, "Frozen", Some("OverShootingReplicaCount")).await?;
    world.wait_for_event(&set, "FrozeMachineSet").await?;
    world.restart(Binary::Set).await?;
    let four = async || Ok(world.list::<Machine>().await?.len() == 4);
    world.consistently("no machine is made", four).await?;
    assert_eq!(world.get::<MachineSet>(&set).await?.labels()[label::FREEZE], "True");

    world.cloud().clear_faults().await?;
    world.wait_for_running(1).await?;
    wait_for_reason(&world, "Frozen", None).await?;
    world.wait_for_event(&set, "UnfrozeMachineSet").await?;
    let is_unfrozen = |it: &MachineDeployment| !it.labels().contains_key(label::FREEZE);
    world.wait_for(POOL, "has no freeze label", is_unfrozen).await?;
    world.finish()
}

//! Machines that become unhealthy, recover or are replaced.

use super::*;

#[tokio::test]
async fn an_unhealthy_machine_is_unknown_until_it_recovers_or_times_out() -> Result<()> {
    let world = World::without_sets().start().await?;
    let cloud = world.cloud();
    let configure = async |spec: Value| world.patch::<Machine>("a", json!({"spec": spec})).await;
    join(&world, &["a", "lost"]).await?;

    cloud.report("a", "MemoryPressure", "True").await?;
    let shows_pressure = |it: &Machine| {
        let mut conditions = it.status_or_empty().conditions.iter();
        conditions.any(|it| it.type_ == "MemoryPressure" && it.status == "True")
    };
    let machine = world.wait_for("a", "mirrors its Node", shows_pressure).await?;
    assert_eq!(machine.phase(), &Phase::Running);

    for (type_, status) in
        [("KernelDeadlock", "True"), ("DiskPressure", "Unknown"), ("Ready", "False")]
    {
        cloud.report("a", type_, status).await?;
        let machine = world.wait_for_phase("a", Phase::Unknown).await?;
        assert_eq!(operation(&machine), ["HealthCheck", "Processing", ""]);
        assert!(description(&machine).contains(type_), "{}", description(&machine));
        cloud.recover("a").await?;
        let machine = world.wait_for_phase("a", Phase::Running).await?;
        assert_eq!(operation(&machine), ["HealthCheck", "Successful", ""]);
    }

    let timeout = json!({"nodeConditions": "Overheated", "healthTimeout": "1ms", "disableHealthTimeout": true});
    configure(timeout).await?;
    cloud.report("a", "Overheated", "True").await?;
    world.wait_for_phase("a", Phase::Unknown).await?;
    let is_unknown = async || is_in_phase(&world, "a", Phase::Unknown).await;
    world.consistently("the timeout is off", is_unknown).await?;
    configure(json!({"disableHealthTimeout": false})).await?;
    let machine = world.wait_for_phase("a", Phase::Failed).await?;
    assert_eq!(operation(&machine), ["HealthCheck", "Failed", ""]);

    // Nobody saw this Node go, so nobody can tell that its machine was meant to go with it.
    world.kill(Binary::Machine)?;
    world.patch::<Node>("lost", json!({"metadata": {"finalizers": null}})).await?;
    world.delete::<Node>("lost").await?;
    world.start_controller(Binary::Machine).await?;
    let machine = wait_for_description(&world, "lost", "Node object went missing").await?;
    assert_eq!(machine.phase(), &Phase::Unknown);
    let are_kept = async || Ok(has_vm(&world, "a").await? && has_vm(&world, "lost").await?);
    world.consistently("only a set deletes a failed machine", are_kept).await?;
    world.finish()
}

#[tokio::test]
async fn a_pool_replaces_one_unhealthy_machine_at_a_time() -> Result<()> {
    let world = World::builder().health_timeout("1s").start().await?;
    let cloud = world.cloud();
    let unhealthy = world.run_pool("pool", 3, json!({})).await?;

    cloud.configure(|it| it.host.joins = false).await?;
    for name in &unhealthy {
        cloud.report(name, "Ready", "False").await?;
    }
    for waiting in [2, 1, 0] {
        let one_is_being_replaced = async || {
            let mut machines = world.list::<Machine>().await?;
            let is_waiting = |it: &mut Machine| *it.phase() == Phase::Unknown;
            ensure!(machines.extract_if(.., is_waiting).count() == waiting, "not {waiting} wait");
            machines.retain(|it| *it.phase() != Phase::Running);
            let [machine] = machines.as_slice() else { return Ok(None) };
            Ok((*machine.phase() == Phase::Pending).then(|| machine.name_any()))
        };
        let replacement =
            world.eventually("one replacement is pending", one_is_being_replaced).await?;
        world.consistently("the others wait", one_is_being_replaced).await?;
        cloud.let_in(&replacement).await?;
    }
    let machines = world.wait_for_running(3).await?;
    assert!(machines.iter().all(|it| !unhealthy.contains(&it.name_any())));
    assert_eq!(cloud.totals().await?.created, 6);
    world.finish()
}

//! A deployment from its creation to its deletion.

use super::*;

#[tokio::test]
async fn a_deployment_runs_heals_rolls_and_goes_away() -> Result<()> {
    whole_life(World::builder()).await
}

#[tokio::test]
async fn it_does_the_same_with_its_nodes_in_another_cluster() -> Result<()> {
    whole_life(World::builder().separate_target()).await
}

async fn whole_life(builder: WorldBuilder) -> Result<()> {
    let world = builder.health_timeout("1s").prefixed_node_names().start().await?;

    world.create_deployment("pool", 3, json!({})).await?;
    let machines = wait_for_nodes(&world, CLASS).await?;
    assert_eq!(operation(&machines[0]), ["Create", "Successful", ""]);
    assert!(has_finalizer(&world.get::<MachineClass>(CLASS).await?, keys::finalizer::MANAGER));
    assert_restarts_write_nothing(&world).await?;

    let victim = machines[0].name_any();
    world.cloud().silence(&victim).await?;
    world.wait_until_gone::<Machine>(&victim).await?;
    wait_for_nodes(&world, CLASS).await?;
    assert_eq!(world.cloud().totals().await?.created, 4);

    world.create_class("large", json!({})).await?;
    world.roll_to_class("pool", "large").await?;
    wait_for_nodes(&world, "large").await?;

    world.delete_and_wait::<MachineDeployment>("pool").await?;
    world.wait_for_count::<MachineSet>(0).await?;
    world.wait_for_count::<Machine>(0).await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.existing), (7, 7, 0));
    assert!(world.list::<Node>().await?.is_empty());
    assert!(world.bootstrap_tokens().await?.is_empty());
    for name in [CLASS, "large"] {
        world.wait_for(name, "is released", |it: &MachineClass| it.finalizers().is_empty()).await?;
        let is_held = |it: &Secret| has_finalizer(it, keys::finalizer::SECRET);
        world.wait_for(name, "is held", is_held).await?;
        world.delete::<MachineClass>(name).await?;
        world.wait_for(name, "is released", |it: &Secret| it.finalizers().is_empty()).await?;
    }
    world.finish()
}

/// Waits until there are three machines of `class`, each with its VM and Node and no token.
async fn wait_for_nodes(world: &World, class: &str) -> Result<Vec<Machine>> {
    world.wait_for_rollout("pool").await?;
    let machines = world.wait_for_running(3).await?;
    for machine in &machines {
        let name = machine.name_any();
        let vm = world.cloud().vm(&name).await?.context("no VM")?;
        assert_eq!((vm.class.as_str(), &vm.provider_id), (class, &machine.spec.provider_id));
        assert_eq!(machine.node_name(), Some(vm.node_name.as_str()));
        assert_eq!(machine.annotations()[keys::annotation::PRIORITY], "3");
        assert!(has_finalizer(machine, keys::finalizer::MANAGER));

        let is_claimed = |node: &Node| {
            node.labels().get(keys::label::MACHINE_NAME) == Some(&name)
                && has_finalizer(node, keys::finalizer::NODE)
        };
        world.wait_for(&vm.node_name, "names its machine", is_claimed).await?;
        let is_timed =
            |it: &Machine| it.annotations().contains_key(keys::annotation::JOIN_DURATION);
        world.wait_for(&name, "has its join duration", is_timed).await?;
    }
    assert_eq!((world.list::<Node>().await?.len(), world.cloud().vms().await?.len()), (3, 3));
    world.wait_for_no_tokens().await?;
    Ok(machines)
}

/// A restart makes the controllers look at every object again.
async fn assert_restarts_write_nothing(world: &World) -> Result<()> {
    world.wait_until_quiet(2 * MOMENT).await?;
    let writes = world.writes()?.len();
    let listings = world.cloud().calls_about(Rpc::List, "").await?.len();
    for controller in Binary::BOTH {
        world.wait_until_ready(&world.restart(controller).await?).await?;
    }
    let swept = async || Ok(world.cloud().calls_about(Rpc::List, "").await?.len() > listings);
    world.eventually("the new process has looked for orphans", swept).await?;
    let quiet = async || ensure_empty(&world.writes()?[writes..]);
    world.consistently("a converged cluster causes no writes", quiet).await
}

#[tokio::test]
async fn without_a_target_cluster_machines_become_available_and_roll() -> Result<()> {
    let world = World::builder().no_target().start().await?;
    world.create_deployment("pool", 2, json!({})).await?;
    world.create_class("large", json!({})).await?;

    for class in [CLASS, "large"] {
        world.roll_to_class("pool", class).await?;
        world.wait_for_rollout("pool").await?;
        for machine in world.wait_for_count::<Machine>(2).await? {
            let name = machine.name_any();
            let vm = world.cloud().vm(&name).await?.context("no VM")?;
            assert_eq!(vm.class, class);
            assert_eq!(vm.user_data, USER_DATA.replace("<<MACHINE_NAME>>", &name));
            assert_eq!((machine.phase(), machine.node_name()), (&Phase::Available, None));
            assert_eq!(operation(&machine), ["Create", "Successful", ""]);
            let addresses = json!([
                {"type": "Hostname", "address": vm.node_name},
                {"type": "InternalIP", "address": vm.address},
            ]);
            assert_eq!(json!(machine.status_or_empty().addresses), addresses);
        }
    }

    world.delete::<MachineDeployment>("pool").await?;
    world.wait_for_count::<Machine>(0).await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.existing), (4, 0));
    assert!(world.audit_log()?.iter().all(|request| request.resource != "nodes"));
    world.finish()
}

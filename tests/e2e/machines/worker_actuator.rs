//! Gardener's flows, with the objects that its worker actuator writes and the states it waits for.

use serde::Serialize;

use super::*;

const ZONES: [&str; 2] = ["pool-z1", "pool-z2"];
const CREDENTIALS: &str = "cloudprovider";
const CLASS_SECRETS: &str = "gardener.cloud/purpose=machineclass";

async fn start() -> Result<World> {
    let builder = World::builder().without_class().prefixed_node_names();
    let world = builder.quick_orphan_sweeps().start().await?;
    let credentials =
        json!({"metadata": {"name": CREDENTIALS}, "stringData": {"apiKey": CREDENTIAL}});
    world.create::<Secret>(credentials).await?;
    Ok(world)
}

async fn create_class(world: &World, name: &str) -> Result<()> {
    let labels = json!({"gardener.cloud/purpose": "machineclass"});
    let secret = json!({"metadata": {"labels": labels}, "stringData": {"apiKey": null}});
    world.create_secret(name, secret).await?;
    let references = json!({
        "secretRef": {"name": name, "namespace": NAMESPACE},
        "credentialsSecretRef": {"name": CREDENTIALS, "namespace": NAMESPACE},
    });
    world.create_class(name, references).await.map(drop)
}

async fn create_deployments(world: &World, class: &str, replicas: [i32; 2]) -> Result<()> {
    let node = json!({"metadata": {"labels": {"worker.gardener.cloud/pool": "pool"}}});
    let machine = json!({"class": {"name": class}, "nodeTemplate": node, "drainTimeout": "2h0m0s"});
    let spec =
        json!({"revisionHistoryLimit": 0, "minReadySeconds": 500, "template": {"spec": machine}});
    for (zone, replicas) in ZONES.into_iter().zip(replicas) {
        world.create_deployment(zone, replicas, json!({"spec": spec})).await?;
    }
    Ok(())
}

async fn sets_of(world: &World, deployment: &str) -> Result<Vec<MachineSet>> {
    let mut sets = world.list::<MachineSet>().await?;
    sets.retain(|set| set.owner_references().first().is_some_and(|it| it.name == deployment));
    Ok(sets)
}

fn ensure_healthy(deployment: &MachineDeployment) -> Result<()> {
    let status = deployment.status_or_empty();
    let condition =
        |type_| status.conditions.iter().find(|it| it.type_ == type_).map(|it| it.status.as_str());
    ensure!(is_observed(deployment));
    ensure!(condition("Available") == Some("True"));
    ensure!(matches!(condition("Progressing"), None | Some("True")));
    ensure!(matches!(condition("ReplicaFailure"), None | Some("False")));
    ensure!(matches!(condition("Frozen"), None | Some("False")));
    Ok(())
}

/// Runs one of the actuator's waits, which any failed machine aborts.
async fn actuator_waits(
    world: &World,
    what: &str,
    check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let none_failed = async || {
        for deployment in world.list::<MachineDeployment>().await? {
            ensure_empty(&deployment.status_or_empty().failed_machines)?;
        }
        Ok(())
    };
    world.during(world.eventually(what, check), "no machine has failed", none_failed).await
}

async fn wait_until_awake(world: &World, class: &str) -> Result<()> {
    let is_awake = async || {
        for deployment in world.list::<MachineDeployment>().await? {
            let sets = sets_of(world, &deployment.name_any()).await?;
            ensure!(sets.iter().any(|set| set.spec.template.spec.class.name == class));
            ensure_healthy(&deployment)?;
            let status = deployment.status_or_empty();
            ensure!(status.updated_replicas == status.replicas);
            ensure!(status.unavailable_replicas <= status.preserved_failed_replicas);
        }
        Ok(())
    };
    actuator_waits(world, "the pool is up to date", is_awake).await
}

/// Guards a pod with a budget, and then does what lets a deletion ignore that.
async fn guard_a_pod_and_force_deletion(world: &World, pod: &str) -> Result<()> {
    let machines = world.list::<Machine>().await?;
    run_guarded_pod(world, pod, machines[0].node_name().unwrap(), json!({})).await?;
    for name in names_of(&machines) {
        world.label::<Machine>(&name, keys::label::FORCE_DELETION, Some("True")).await?;
    }
    Ok(())
}

async fn delete_all<K: KnownKind>(world: &World, selector: &str) -> Result<()> {
    let selector = ListParams::default().labels(selector);
    world.api::<K>().delete_collection(&DeleteParams::default(), &selector).await?;
    Ok(())
}

async fn delete_worker(world: &World) -> Result<()> {
    let is_held = |it: &Secret| has_finalizer(it, keys::finalizer::SECRET);
    world.wait_for(CREDENTIALS, "is held", is_held).await?;
    delete_all::<MachineDeployment>(world, "").await?;
    delete_all::<MachineClass>(world, "").await?;
    delete_all::<Secret>(world, CLASS_SECRETS).await?;
    let is_gone = async || {
        ensure!(world.list::<MachineDeployment>().await?.is_empty());
        ensure!(world.list::<MachineSet>().await?.is_empty());
        ensure!(world.list::<Machine>().await?.is_empty());
        ensure!(world.list::<MachineClass>().await?.is_empty());
        ensure_empty(&names_of(&world.select::<Secret>(CLASS_SECRETS).await?))
    };
    actuator_waits(world, "the pool is gone", is_gone).await?;
    assert_eq!(world.cloud().vms().await?, []);
    assert!(world.list::<Node>().await?.is_empty());
    world.wait_for(CREDENTIALS, "is released", |it| !is_held(it)).await.map(drop)
}

#[tokio::test]
async fn a_worker_is_reconciled_hibernated_woken_and_deleted() -> Result<()> {
    let world = start().await?;
    create_class(&world, "v1").await?;
    create_deployments(&world, "v1", [2, 0]).await?;
    wait_until_awake(&world, "v1").await?;
    assert_eq!(world.vm_classes().await?, ["v1"; 2]);

    create_class(&world, "v2").await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::Hang)).await?;
    for zone in ZONES {
        world.roll_to_class(zone, "v2").await?;
    }
    let has_both = async || Ok(sets_of(&world, ZONES[0]).await?.len() == 2);
    world.eventually("the old and the new set exist", has_both).await?;
    world.cloud().clear_faults().await?;
    wait_until_awake(&world, "v2").await?;
    world.wait_for_running(2).await?;
    assert_eq!(world.vm_classes().await?, ["v2"; 2]);
    world.delete::<MachineClass>("v1").await?;
    world.delete_and_wait::<Secret>("v1").await?;

    // Gardener stops the controllers as soon as the count is zero, so slow VMs must be in it.
    world.cloud().inject(Fault::new(Rpc::Delete, Effect::Latency(Duration::from_secs(1)))).await?;
    guard_a_pod_and_force_deletion(&world, "before-sleep").await?;
    world.scale::<MachineDeployment>(ZONES[0], 0).await?;
    let is_asleep = async || {
        let deployments = world.list::<MachineDeployment>().await?;
        ensure!(deployments.iter().all(|it| it.status_or_empty().replicas == 0));
        Ok(())
    };
    actuator_waits(&world, "the pool is asleep", is_asleep).await?;
    Binary::BOTH.into_iter().try_for_each(|it| world.kill(it))?;
    assert_eq!(world.cloud().vms().await?, []);

    for controller in Binary::BOTH {
        world.start_controller(controller).await?;
    }
    for zone in ZONES {
        world.scale::<MachineDeployment>(zone, 2).await?;
    }
    wait_until_awake(&world, "v2").await?;
    assert_eq!(world.vm_classes().await?, ["v2"; 4]);

    guard_a_pod_and_force_deletion(&world, "before-the-end").await?;
    delete_worker(&world).await?;
    world.finish()
}

/// Removes every object of a kind, and returns what a migration keeps of each.
async fn take_away<K: KnownKind + Serialize>(world: &World) -> Result<Vec<Value>> {
    let mut saved = Vec::new();
    for object in world.list::<K>().await? {
        let name = object.name_any();
        let metadata =
            json!({"name": name, "labels": object.labels(), "annotations": object.annotations()});
        saved.push(json!({"metadata": metadata, "spec": json!(object)["spec"]}));
        world.patch::<K>(&name, json!({"metadata": {"finalizers": null}})).await?;
        world.delete::<K>(&name).await?;
    }
    Ok(saved)
}

#[tokio::test]
async fn a_restore_after_a_migration_makes_and_deletes_no_vm() -> Result<()> {
    let world = start().await?;
    create_class(&world, "v1").await?;
    create_deployments(&world, "v1", [2, 1]).await?;
    wait_until_awake(&world, "v1").await?;
    let vms = world.cloud().vms().await?;

    Binary::BOTH.into_iter().try_for_each(|it| world.kill(it))?;
    take_away::<MachineDeployment>(&world).await?;
    let sets = take_away::<MachineSet>(&world).await?;
    let machines = take_away::<Machine>(&world).await?;
    take_away::<MachineClass>(&world).await?;
    take_away::<Secret>(&world).await?;

    world.create_secret(CREDENTIALS, json!({"stringData": {"userData": null}})).await?;
    create_class(&world, "v1").await?;
    for set in sets {
        world.create::<MachineSet>(set).await?;
    }
    for machine in machines {
        world.create::<Machine>(machine).await?;
    }
    create_deployments(&world, "v1", [2, 1]).await?;
    for controller in Binary::BOTH {
        world.start_controller(controller).await?;
    }
    wait_until_awake(&world, "v1").await?;

    let sets = world.list::<MachineSet>().await?;
    assert_eq!(sets.len(), 2);
    for machine in world.wait_for_running(3).await? {
        let owner = &machine.owner_references()[0];
        assert!(sets.iter().any(|set| set.uid().as_ref() == Some(&owner.uid)));
    }
    world.wait_for_more_calls(3, Rpc::List, "").await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (3, 0));
    assert_eq!(world.cloud().vms().await?, vms);
    world.wait_for_no_tokens().await?;

    delete_worker(&world).await?;
    world.finish()
}

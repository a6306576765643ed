//! A worker pool as Gardener describes one.
//!
//! Its node template and virtual capacity come in numbered editions, each with entries of its own.
//! Moving to another edition therefore needs the record of what was applied before.

use mcm_e2e::prelude::*;

pub(super) const POOL: &str = "shoot--test-workers-z1";
pub(super) const FIRST_CLASS: &str = "shoot--test-workers-z1-4a7b1";
pub(super) const SECOND_CLASS: &str = "shoot--test-workers-z1-9c2e5";
pub(super) const SIZE: usize = 2;

const EDITION_PREFIX: &str = "example.com/edition-";

/// Creates the pool, and waits until its Nodes are complete.
pub(super) async fn create(world: &World) -> Result<Vec<Machine>> {
    order(world).await?;
    wait_until_converged(world, FIRST_CLASS, 0).await
}

/// Creates the pool's class and deployment.
pub(super) async fn order(world: &World) -> Result<()> {
    create_class(world, FIRST_CLASS).await?;
    let template = json!({
        "metadata": {"labels": {"worker.gardener.cloud/pool": "workers"}},
        "spec": {
            "class": {"name": FIRST_CLASS},
            "nodeTemplate": node_template(0),
            "creationTimeout": "20m0s",
            "drainTimeout": "2h0m0s",
            "healthTimeout": "10s",
            "maxEvictRetries": 100,
            "nodeConditions": "ReadonlyFilesystem,KernelDeadlock,DiskPressure",
        },
    });
    let deployment = json!({
        "metadata": {
            "labels": {"worker.gardener.cloud/pool": "workers"},
            "annotations": {"autoscaler.gardener.cloud/scale-down-unneeded-time": "30m0s"},
        },
        "spec": {"minReadySeconds": 500, "revisionHistoryLimit": 0, "template": template},
    });
    world.create_deployment(POOL, SIZE.try_into()?, deployment).await.map(drop)
}

async fn create_class(world: &World, name: &str) -> Result<()> {
    let template = json!({
        "architecture": "amd64",
        "capacity": {"cpu": "4", "gpu": "0", "memory": "16Gi"},
        "virtualCapacity": {edition_key(0): "2"},
        "instanceType": "m5.xlarge",
        "region": "region-1",
        "zone": "region-1a",
    });
    world.create_class(name, json!({"nodeTemplate": template})).await.map(drop)
}

pub(super) async fn start_rollout(world: &World) -> Result<()> {
    create_class(world, SECOND_CLASS).await?;
    world.roll_to_class(POOL, SECOND_CLASS).await.map(drop)
}

/// Replaces the edition before `edition`, which causes no rollout.
pub(super) async fn move_to_edition(world: &World, edition: usize) -> Result<()> {
    let (old, new) = (edition_key(edition.saturating_sub(1)), edition_key(edition));
    let capacity = json!({"nodeTemplate": {"virtualCapacity": {&old: null, new: "2"}}});
    world.patch::<MachineClass>(FIRST_CLASS, capacity).await?;
    let mut template = node_template(edition);
    for entries in ["labels", "annotations"] {
        template["metadata"][entries][&old] = Value::Null;
    }
    let patch = json!({"spec": {"template": {"spec": {"nodeTemplate": template}}}});
    world.patch::<MachineDeployment>(POOL, patch).await.map(drop)
}

/// Waits for one set of running machines of `class`, and Nodes that show no trace of a rollout.
pub(super) async fn wait_until_converged(
    world: &World,
    class: &str,
    edition: usize,
) -> Result<Vec<Machine>> {
    wait_until_converged_on_any(world, &[class], edition).await
}

pub(super) async fn wait_until_converged_on_any(
    world: &World,
    classes: &[&str],
    edition: usize,
) -> Result<Vec<Machine>> {
    let converged = async || {
        let machines = world.list::<Machine>().await?;
        let is_done = |it: &Machine| {
            classes.contains(&it.spec.class.name.as_str()) && *it.phase() == Phase::Running
        };
        ensure!(machines.len() == SIZE && machines.iter().all(is_done), "the machines differ");
        ensure!(world.list::<MachineSet>().await?.len() == 1, "an old set is left");
        ensure!(world.bootstrap_tokens().await?.is_empty(), "a bootstrap token is left");
        let nodes = world.list::<Node>().await?;
        ensure!(nodes.len() == SIZE, "there are {} Nodes", nodes.len());
        for node in &nodes {
            check_node(node, edition).with_context(|| format!("Node {}", node.name_any()))?;
        }
        Ok(Some(machines))
    };
    let what = format!("the pool has converged on {classes:?} and edition {edition}");
    let machines = world.eventually_within(Duration::from_secs(240), &what, converged).await?;
    world.wait_for_rollout(POOL).await?;
    Ok(machines)
}

fn check_node(node: &Node, edition: usize) -> Result<()> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let capacity = node.status.iter().flat_map(|status| status.capacity.iter().flatten());
    for (part, mut keys) in [
        ("labels", Vec::from_iter(node.labels().keys())),
        ("annotations", node.annotations().keys().collect()),
        ("taints", taints.map(|it| &it.key).collect()),
        ("capacity", capacity.map(|(key, _)| key).collect()),
    ] {
        let of_rollout = [keys::taint::PREFER_NO_SCHEDULE, keys::annotation::SCALE_DOWN_DISABLED];
        keys.retain(|key| {
            key.starts_with(EDITION_PREFIX) || of_rollout.iter().any(|it| key.starts_with(it))
        });
        ensure!(keys == [&edition_key(edition)], "its {part} have {keys:?}");
    }
    ensure!(node.labels().contains_key(keys::label::MACHINE_NAME), "it names no machine");
    ensure!(node.finalizers() == [keys::finalizer::NODE], "it has {:?}", node.finalizers());
    Ok(())
}

fn node_template(edition: usize) -> Value {
    let key = edition_key(edition);
    json!({
        "metadata": {
            "labels": {
                "node.kubernetes.io/role": "node",
                "worker.gardener.cloud/pool": "workers",
                keys::label::ZONE: "region-1a",
                &key: "",
            },
            "annotations": {"example.com/owner": "R&D <ops@example.com>", &key: "true"},
        },
        "spec": {"taints": [
            {"key": "dedicated", "value": "batch", "effect": "NoSchedule"},
            {"key": key, "effect": "PreferNoSchedule"},
        ]},
    })
}

fn edition_key(edition: usize) -> String {
    format!("{EDITION_PREFIX}{edition}")
}

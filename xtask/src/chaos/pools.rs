//! The deployments of a run, which never stop rolling and scaling, and the pods on their Nodes.

use std::collections::BTreeSet;
use std::fmt;

use mcm_e2e::prelude::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const CLASSES: [&str; 3] = ["small", "medium", "large"];
const MAX_REPLICAS: i32 = 3;
/// For each deployment in each round.
const CHANCE_OF_SCALING: f64 = 0.08;
const CHANCE_OF_ROLLING_AGAIN: f64 = 0.02;

pub(super) struct Pools {
    random: StdRng,
    pools: Vec<Pool>,
    nodes_with_pods: BTreeSet<String>,
    begun: usize,
    finished: usize,
    scalings: usize,
}

struct Pool {
    name: &'static str,
    class: usize,
    is_rolling: bool,
}

impl Pools {
    /// Creates the classes and deployments, and waits until their machines run.
    pub(super) async fn create(world: &World, seed: u64) -> Result<Self> {
        for class in CLASSES {
            world.create_class(class, json!({})).await?;
        }
        let mut pools = Vec::new();
        for (name, strategy) in [
            ("careful", json!({})),
            ("hasty", json!({"rollingUpdate": {"maxSurge": "50%", "maxUnavailable": 1}})),
            ("recreated", json!({"type": "Recreate", "rollingUpdate": null})),
        ] {
            // With this history, a rollout now makes a set and now returns to an old one.
            let spec = json!({"strategy": strategy, "revisionHistoryLimit": 1});
            world.create_deployment(name, 2, json!({"spec": spec})).await?;
            pools.push(Pool { name, class: 0, is_rolling: false });
        }
        for pool in &pools {
            world.wait_for_rollout(pool.name).await?;
        }
        let (random, nodes_with_pods) = (StdRng::seed_from_u64(seed), BTreeSet::new());
        Ok(Self { random, pools, nodes_with_pods, begun: 0, finished: 0, scalings: 0 })
    }

    /// Gives each new Node a pod and each idle deployment a rollout, and changes some others.
    pub(super) async fn tend(&mut self, world: &World) -> Result<()> {
        world
            .eventually("new Nodes have their pods", async || self.place_pods(world).await)
            .await?;
        for pool in &mut self.pools {
            // All is drawn whatever the state, so that timing does not shift later choices.
            let rolls_again = self.random.random_bool(CHANCE_OF_ROLLING_AGAIN);
            let scales = self.random.random_bool(CHANCE_OF_SCALING);
            let replicas = self.random.random_range(1..=MAX_REPLICAS);
            let class = (pool.class + self.random.random_range(1..CLASSES.len())) % CLASSES.len();

            let deployment = world.wait_for(pool.name, "can be read", |_| true).await?;
            let is_idle = is_rolled_out(&deployment);
            self.finished += usize::from(is_idle && pool.is_rolling);
            let mut spec = json!({});
            if is_idle || rolls_again {
                (pool.class, pool.is_rolling) = (class, true);
                spec["template"] = json!({"spec": {"class": {"name": CLASSES.get(class)}}});
                self.begun += 1;
            }
            if scales && replicas != deployment.spec.replicas {
                spec["replicas"] = json!(replicas);
                self.scalings += 1;
            }
            if spec != json!({}) {
                let patch = || world.patch::<MachineDeployment>(pool.name, json!({"spec": spec}));
                world.eventually("the change is made", async || patch().await.map(drop)).await?;
            }
        }
        Ok(())
    }

    /// No pod goes to the Node of a surplus VM, which would rightly be kept for it.
    async fn place_pods(&mut self, world: &World) -> Result<()> {
        let machines = world.list::<Machine>().await?;
        for node in world.list::<Node>().await? {
            let name = node.name_any();
            let is_in_service = machines.iter().any(|machine| runs_on(machine, &node));
            if is_in_service && !self.nodes_with_pods.contains(&name) {
                if world.find::<Pod>(&name).await?.is_none() {
                    world.create_pod(&name, &name, json!({"metadata": {"labels": null}})).await?;
                }
                self.nodes_with_pods.insert(name);
            }
        }
        Ok(())
    }

    /// Deletes the Secrets, classes and deployments all at once.
    pub(super) async fn delete(&self, world: &World) -> Result<()> {
        for class in CLASSES {
            world.delete::<Secret>(class).await?;
            world.delete::<MachineClass>(class).await?;
        }
        for pool in &self.pools {
            world.delete::<MachineDeployment>(pool.name).await?;
        }
        Ok(())
    }

    pub(super) fn finished_rollouts(&self) -> usize {
        self.finished
    }
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>6} rollouts begun, {} finished", self.begun, self.finished)?;
        writeln!(f, "{:>6} changes of the replicas", self.scalings)?;
        write!(f, "{:>6} pods", self.nodes_with_pods.len())
    }
}

pub(super) fn is_rolled_out(deployment: &MachineDeployment) -> bool {
    let status = deployment.status_or_empty();
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    Some(status.observed_generation) == deployment.metadata.generation
        && counts == [deployment.spec.replicas; 3]
}

/// Whether the machine is in service, and the Node is that of its VM.
pub(super) fn runs_on(machine: &Machine, node: &Node) -> bool {
    *machine.phase() == Phase::Running
        && machine.metadata.deletion_timestamp.is_none()
        && provider_id(node) == machine.spec.provider_id
}

pub(super) fn provider_id(node: &Node) -> &str {
    node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default()
}

//! The deployments of a run, which never stop rolling and scaling.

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
    pools: Vec<RollingPool>,
    begun: usize,
    pub(super) finished_rollouts: usize,
    scalings: usize,
}

struct RollingPool {
    name: &'static str,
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
            // With this history limit, some rollouts create a set and others return to an old one.
            let spec = json!({"strategy": strategy, "revisionHistoryLimit": 1});
            world.create_deployment(name, 2, json!({"spec": spec})).await?;
            pools.push(RollingPool { name, is_rolling: false });
        }
        for pool in &pools {
            world.wait_for_rollout(pool.name).await?;
        }
        let random = StdRng::seed_from_u64(seed);
        Ok(Self { random, pools, begun: 0, finished_rollouts: 0, scalings: 0 })
    }

    /// Gives each idle deployment a rollout, and changes some others.
    pub(super) async fn roll_and_scale(&mut self, world: &World) -> Result<()> {
        for pool in &mut self.pools {
            // Always draw every value, so that timing does not shift later choices.
            let rolls_again = self.random.random_bool(CHANCE_OF_ROLLING_AGAIN);
            let scales = self.random.random_bool(CHANCE_OF_SCALING);
            let replicas = self.random.random_range(1..=MAX_REPLICAS);
            let step = self.random.random_range(1..CLASSES.len());

            let deployment: MachineDeployment =
                world.wait_for(pool.name, "can be read", |_| true).await?;
            let present =
                CLASSES.iter().position(|it| *it == deployment.spec.template.spec.class.name);
            let class = (present.unwrap_or(0) + step) % CLASSES.len();
            let is_idle = is_rolled_out(&deployment);
            self.finished_rollouts += usize::from(is_idle && pool.is_rolling);
            let mut spec = json!({});
            if is_idle || rolls_again {
                pool.is_rolling = true;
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
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>6} rollouts begun, {} finished", self.begun, self.finished_rollouts)?;
        write!(f, "{:>6} changes of the replicas", self.scalings)
    }
}

/// Whether the machine is in service, and the Node is that of its VM.
pub(super) fn runs_on(machine: &Machine, node: &Node) -> bool {
    is_in_service(machine) && provider_id(node) == machine.spec.provider_id
}

pub(super) fn provider_id(node: &Node) -> &str {
    node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default()
}

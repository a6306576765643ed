//! Objects with sensible defaults. Each `overrides` is a JSON merge patch on the whole object.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use mcm_api::keys::machine_condition::NODE_DEAD;

use crate::prelude::*;

/// The class that every world has, and that machines use by default.
pub const CLASS: &str = "small";
/// The `userData` of a class's Secret.
pub const USER_DATA: &str = "join --token=<<BOOTSTRAP_TOKEN>> --name=<<MACHINE_NAME>>";
/// The `apiKey` of a class's Secret, which must show in no log.
pub const CREDENTIAL: &str = "credential-of-the-simulated-cloud";

impl World {
    /// A Secret for a class, with `userData` and `apiKey` in its `stringData`.
    pub async fn create_secret(&self, name: &str, overrides: Value) -> Result<Secret> {
        let secret = json!({"stringData": {"userData": USER_DATA, "apiKey": CREDENTIAL}});
        self.create_from(name, secret, overrides).await
    }

    /// A class, and unless `overrides` has a `secretRef`, a Secret of the same name.
    pub async fn create_class(&self, name: &str, overrides: Value) -> Result<MachineClass> {
        if overrides.get("secretRef").is_none() {
            self.create_secret(name, json!({})).await?;
        }
        let class = json!({
            "provider": "Simulated",
            "providerSpec": {"size": name},
            "secretRef": {"name": name, "namespace": NAMESPACE},
        });
        self.create_from(name, class, overrides).await
    }

    /// A Machine of [`CLASS`], without an owner.
    pub async fn create_machine(&self, name: &str, overrides: Value) -> Result<Machine> {
        self.create_from(name, json!({"spec": machine_spec()}), overrides).await
    }

    /// Creates such a Machine and waits until it runs.
    pub async fn run_machine(&self, name: &str) -> Result<Machine> {
        self.bring_machine_to(name, Phase::Running).await
    }

    /// Creates such a Machine and waits until it is in `phase`.
    pub async fn bring_machine_to(&self, name: &str, phase: Phase) -> Result<Machine> {
        self.create_machine(name, json!({})).await?;
        self.wait_for_phase(name, phase).await
    }

    /// A set of machines of [`CLASS`], with the label and selector `name=<name>`.
    pub async fn create_set(
        &self,
        name: &str,
        replicas: i32,
        overrides: Value,
    ) -> Result<MachineSet> {
        self.create_from(name, group(name, replicas), overrides).await
    }

    /// A deployment like [`create_set`](Self::create_set)'s set, which rolls with a surge of 1 and
    /// no unavailable machine.
    pub async fn create_deployment(
        &self,
        name: &str,
        replicas: i32,
        overrides: Value,
    ) -> Result<MachineDeployment> {
        let mut deployment = group(name, replicas);
        let limits = json!({"maxSurge": 1, "maxUnavailable": 0});
        deployment["spec"]["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": limits});
        self.create_from(name, deployment, overrides).await
    }

    /// Creates such a deployment, and names its machines once they run.
    pub async fn run_pool(&self, name: &str, size: u8, overrides: Value) -> Result<Vec<String>> {
        self.create_deployment(name, size.into(), overrides).await?;
        self.wait_for_members(name, size.into()).await
    }

    /// Creates such a deployment, and names its machines once its status is rolled out.
    pub async fn roll_out(&self, name: &str, size: i32, overrides: Value) -> Result<Vec<String>> {
        self.create_deployment(name, size, overrides).await?;
        self.wait_for_rollout(name).await?;
        self.members(name).await
    }

    /// Starts a rollout by changing the class of the deployment's template.
    pub async fn roll_to_class(&self, deployment: &str, class: &str) -> Result<MachineDeployment> {
        let template = json!({"spec": {"class": {"name": class}}});
        self.patch(deployment, json!({"spec": {"template": template}})).await
    }

    /// A pod on `node` with the label `app=<name>`.
    pub async fn create_pod(&self, name: &str, node: &str, overrides: Value) -> Result<Pod> {
        let container = json!({"name": "main", "image": "images.example/application:v1"});
        let pod = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"nodeName": node, "containers": [container]},
        });
        self.create_from(name, pod, overrides).await
    }

    /// Creates a pod and waits until it runs. No budget protects a pod before that.
    pub async fn run_pod(&self, name: &str, node: &str, overrides: Value) -> Result<Pod> {
        self.create_pod(name, node, overrides).await?;
        self.wait_for_pod(name).await
    }

    /// Runs a pod under a [budget](Self::create_budget) of the same name.
    pub async fn run_protected_pod(&self, name: &str, node: &str, overrides: Value) -> Result<Pod> {
        self.create_budget(name, json!({})).await?;
        self.run_pod(name, node, overrides).await
    }

    /// The overrides that make a pod use the claims `names`.
    pub fn using_volumes(names: &[&str]) -> Value {
        let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        json!({"spec": {"volumes": names.iter().map(volume).collect::<Vec<_>>()}})
    }

    /// A CSI volume with the handle `vol-<name>`, bound to a claim of the same name.
    pub async fn create_volume(&self, name: &str, overrides: Value) -> Result<PersistentVolume> {
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
        let claim = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": name, "accessModes": modes, "resources": {"requests": size}},
        });
        let claim: PersistentVolumeClaim = self.create_from(name, claim, json!({})).await?;
        let volume = json!({"spec": {
            "accessModes": modes,
            "capacity": size,
            "csi": {"driver": "disks.example", "volumeHandle": format!("vol-{name}")},
            "claimRef": {"namespace": "default", "name": name, "uid": claim.metadata.uid},
        }});
        self.create_from::<PersistentVolume>(name, volume, overrides).await?;
        self.patch_status::<PersistentVolumeClaim>(name, json!({"phase": "Bound"})).await?;
        self.patch_status(name, json!({"phase": "Bound"})).await
    }

    /// A budget with `minAvailable: 1` for the pods with `app=<name>`.
    ///
    /// Without kube-controller-manager, it blocks until [`allow_disruptions`](Self::allow_disruptions).
    pub async fn create_budget(&self, name: &str, overrides: Value) -> Result<PodDisruptionBudget> {
        let selector = json!({"matchLabels": {"app": name}});
        let budget = json!({"spec": {"minAvailable": 1, "selector": selector}});
        let budget = self.create_from(name, budget, overrides).await?;
        if self.has_controller_manager { Ok(budget) } else { self.allow_disruptions(name, 0).await }
    }

    /// Writes a budget's status in place of kube-controller-manager. One of its pods is said to be
    /// unhealthy, so that a budget that allows nothing does not look misconfigured.
    pub async fn allow_disruptions(&self, name: &str, count: i32) -> Result<PodDisruptionBudget> {
        let status = json!({
            "observedGeneration": self.get::<PodDisruptionBudget>(name).await?.metadata.generation,
            "disruptionsAllowed": count,
            "desiredHealthy": 1,
            "currentHealthy": count.saturating_add(1),
            "expectedPods": count.saturating_add(2),
        });
        self.patch_status(name, status).await
    }

    async fn create_from<K: KnownKind>(
        &self,
        name: &str,
        mut object: Value,
        overrides: Value,
    ) -> Result<K> {
        json_patch::merge(&mut object, &json!({"metadata": {"name": name}}));
        json_patch::merge(&mut object, &overrides);
        self.create(object).await
    }

    /// Waits until the controller has seen the machine's Node dead, and dates that 10 minutes back.
    /// No flag shortens the wait that follows.
    pub async fn age_dead_node(&self, machine: &str) -> Result<()> {
        let conditions = |it: &Machine| it.status_or_empty().conditions.clone();
        let is_dead = |it: &Machine| conditions(it).iter().any(|it| it.type_ == NODE_DEAD);
        let mut conditions = conditions(&self.wait_for(machine, "has a dead Node", is_dead).await?);
        for condition in conditions.iter_mut().filter(|it| it.type_ == NODE_DEAD) {
            if let Some(time) = &mut condition.last_transition_time {
                time.0 = time.0.checked_sub(SignedDuration::from_mins(10))?;
            }
        }
        self.patch_status::<Machine>(machine, json!({"conditions": conditions})).await.map(drop)
    }
}

fn machine_spec() -> Value {
    json!({"class": {"kind": "MachineClass", "name": CLASS}})
}

fn group(name: &str, replicas: i32) -> Value {
    json!({"spec": {
        "replicas": replicas,
        "selector": {"matchLabels": {"name": name}},
        "template": {"metadata": {"labels": {"name": name}}, "spec": machine_spec()},
    }})
}

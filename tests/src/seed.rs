//! Fills an API server with the namespaces of a seed, as controllers would have left them.

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use mcm_sim::control_plane::is_allowed;

use crate::prelude::*;

/// How many deployments each namespace has: one for each zone.
pub const POOLS_PER_NAMESPACE: usize = 3;
/// In one of this many namespaces, beginning with the first, one machine is unhealthy.
pub const NAMESPACES_PER_PROBLEM: usize = 10;

const CONCURRENT_POOLS: usize = 8;
const SET_CONTROLLER: &str = "machineset-controller";
const MACHINE_CONTROLLER: &str = "machine-controller";
/// Those of the kubelet and of node-problem-detector that are false on a healthy Node.
const PROBLEM_CONDITIONS: [&str; 9] = [
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "FrequentKubeletRestart",
    "FrequentContainerdRestart",
    "FrequentUnregisterNetDevice",
];

/// Spreads the machines evenly over the namespaces `shoot--fleet--N` and their pools.
pub async fn fill(plane: &ControlPlane, namespaces: usize, machines: usize) -> Result<()> {
    let pools = namespaces * POOLS_PER_NAMESPACE;
    ensure!(machines >= pools, "{namespaces} namespaces need at least {pools} machines");
    let create = async |index: usize| {
        let (number, zone) = (index % namespaces, index / namespaces);
        let pool = SeedPool {
            client: plane.client(),
            namespace: format!("shoot--fleet--{number}"),
            number,
            zone,
            size: machines / pools + usize::from(index < machines % pools),
        };
        plane.create_namespace(&pool.namespace).await?;
        pool.create().await
    };
    stream::iter(0..pools).map(create).buffer_unordered(CONCURRENT_POOLS).try_collect().await
}

/// Lets [`User::Control`], whose requests the audit log has, do what `status -A` needs.
pub async fn grant_listing(plane: &ControlPlane) -> Result<()> {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let (name, user) = ("machine-lister", User::Control.name());
    let resources = ["machinedeployments", "machinesets", "machines"];
    let rule =
        json!({"apiGroups": ["machine.sapcloud.io"], "resources": resources, "verbs": ["list"]});
    let binding = json!({
        "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": GROUP, "kind": "User", "name": user}],
    });
    for (kind, data) in [("ClusterRole", json!({"rules": [rule]})), ("ClusterRoleBinding", binding)]
    {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind));
        let object = DynamicObject::new(name, &resource).data(data);
        Api::all_with(plane.client(), &resource).create(&PostParams::default(), &object).await?;
    }
    let request = json!({"verb": "list", "group": "machine.sapcloud.io", "resource": "machines"});
    let started = Instant::now();
    while !is_allowed(&plane.client(), user, &request).await? {
        ensure!(started.elapsed() < DEADLINE, "the ClusterRole {name} has no effect");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

struct SeedPool {
    client: Client,
    namespace: String,
    /// That of the namespace.
    number: usize,
    zone: usize,
    size: usize,
}

impl SeedPool {
    async fn create(&self) -> Result<()> {
        let (name, size) = (format!("{}-worker-z{}", self.namespace, self.zone + 1), self.size);
        let labels = json!({"name": name});
        let spec = json!({
            "class": {"kind": "MachineClass", "name": format!("{name}-5f3a9")},
            "nodeTemplate": {"metadata": {"labels": {
                "kubernetes.io/arch": "amd64",
                "networking.gardener.cloud/node-local-dns-enabled": "true",
                "node.kubernetes.io/role": "node",
                "topology.kubernetes.io/zone": format!("zone-{}", self.zone + 1),
                "worker.gardener.cloud/cri-name": "containerd",
                "worker.gardener.cloud/gardener-node-agent-secret-name": "gardener-node-agent-worker-5f3a9c01",
                "worker.gardener.cloud/kubernetes-version": "1.34.1",
                "worker.gardener.cloud/pool": "worker",
                "worker.gardener.cloud/system-components": "true",
            }}},
        });
        let mut pool = json!({
            "metadata": {"name": name, "labels": {"zone": format!("z{}", self.zone + 1)}},
            "spec": {
                "replicas": size,
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        });
        let counts = json!({"status": {
            "observedGeneration": 1, "replicas": size, "readyReplicas": size, "availableReplicas": size,
        }});
        let deployment = self.write("MachineDeployment", &pool, &counts).await?;
        json_patch::merge(&mut pool, &json!({"spec": {"strategy": null}}));
        pool["metadata"] = json!({
            "name": format!("{name}-7d9f8"),
            "labels": labels,
            "annotations": {keys::annotation::REVISION: "1"},
            "ownerReferences": [deployment],
        });
        let set = self.write("MachineSet", &pool, &counts).await?;
        for index in 0..size {
            let machine = json!({
                "metadata": {
                    "name": format!("{name}-7d9f8-{index:05}"),
                    "labels": {"name": name, "node": format!("ip-10-250-{}-{index}.internal", self.zone)},
                    "annotations": {"machinepriority.machine.sapcloud.io": "3"},
                    "finalizers": [keys::finalizer::MANAGER],
                    "ownerReferences": [set],
                },
                "spec": {
                    "class": spec["class"],
                    "nodeTemplate": spec["nodeTemplate"],
                    "providerID": format!("sim:///i-{:08x}{:x}{index:08x}", self.number, self.zone),
                },
            });
            let is_sick = (self.number % NAMESPACES_PER_PROBLEM, self.zone, index) == (0, 0, 0);
            self.write("Machine", &machine, &machine_status(is_sick)).await?;
        }
        Ok(())
    }

    /// Creates the object, gives it its status, and returns an owner reference to it.
    async fn write(&self, kind: &str, object: &Value, status: &Value) -> Result<Value> {
        let gvk = GroupVersionKind::gvk("machine.sapcloud.io", "v1alpha1", kind);
        let resource = ApiResource::from_gvk(&gvk);
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let mut object = object.clone();
        json_patch::merge(&mut object, &json!({"apiVersion": resource.api_version, "kind": kind}));
        let creation = PostParams { field_manager: Some(SET_CONTROLLER.into()), dry_run: false };
        let created = api.create(&creation, &serde_json::from_value(object)?).await?;
        let manager = if kind == "Machine" { MACHINE_CONTROLLER } else { SET_CONTROLLER };
        let update = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        api.patch_status(&created.name_any(), &update, &Patch::Merge(status)).await?;
        Ok(json!({
            "apiVersion": resource.api_version, "kind": kind, "name": created.name_any(),
            "uid": created.uid(), "controller": true, "blockOwnerDeletion": true,
        }))
    }
}

fn machine_status(is_sick: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |type_: &str, status: &str| {
        json!({
            "type": type_, "status": status, "reason": format!("Reported{type_}"),
            "message": format!("the agent on the Node reports {type_}={status}"),
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    };
    let (phase, ready) = if is_sick { ("Unknown", "False") } else { ("Running", "True") };
    let problems = PROBLEM_CONDITIONS.map(|type_| condition(type_, "False"));
    json!({"status": {
        "conditions": Vec::from_iter(problems.into_iter().chain([condition("Ready", ready)])),
        "currentStatus": {"phase": phase, "lastUpdateTime": now},
        "lastOperation": {
            "type": "Create", "state": "Successful", "lastUpdateTime": now,
            "description": "The machine has joined the cluster",
        },
    }})
}

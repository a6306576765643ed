//! What the cluster and the cloud look like at one moment.

use std::collections::BTreeMap;
use std::fmt;

use kube::Client;
use mcm_e2e::prelude::*;
use mcm_sim::cloud::CloudClient;

use super::cluster::NAMESPACE;

/// The machine controller makes it, and it outlasts the pools.
const HISTORY_SECRET: &str = "machine-history";

#[derive(Default)]
pub(super) struct ClusterView {
    pub(super) machines: BTreeMap<String, MachineView>,
    pub(super) nodes: usize,
    pub(super) vms: usize,
    pub(super) pods: usize,
    pub(super) sets_and_deployments: usize,
    pub(super) classes_and_secrets: usize,
    /// The message of the Warning that a rollout was halted.
    pub(super) halt: Option<String>,
}

/// A machine together with its Node.
#[derive(PartialEq)]
pub(super) struct MachineView {
    pub(super) class: String,
    phase: Phase,
    is_deleted: bool,
    kept_as: Option<KeptAs>,
    node: NodeState,
    /// Those that run and are not being deleted.
    pub(super) pods: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum KeptAs {
    Preserved,
    Retained,
}

#[derive(Clone, Copy, PartialEq)]
enum NodeState {
    Absent,
    NotReady,
    Cordoned,
    Ready,
}

impl ClusterView {
    pub(super) async fn take(client: Client, cloud: &CloudClient) -> Result<Self> {
        let all = ListParams::default();
        let machines = list::<Machine>(&client).await?;
        let nodes = Api::<Node>::all(client.clone()).list(&all).await?.items;
        let pods = list::<Pod>(&client).await?;
        let events = Api::<Event>::namespaced(client.clone(), NAMESPACE);
        let halts = events.list(&ListParams::default().fields("reason=RolloutHalted")).await?;
        let secrets = list::<Secret>(&client).await?;
        let view = |it: &Machine| (it.name_any(), MachineView::new(it, &nodes, &pods));
        Ok(Self {
            machines: machines.iter().map(view).collect(),
            nodes: nodes.len(),
            vms: cloud.totals().await?.existing,
            pods: pods.len(),
            sets_and_deployments: list::<MachineSet>(&client).await?.len()
                + list::<MachineDeployment>(&client).await?.len(),
            classes_and_secrets: list::<MachineClass>(&client).await?.len()
                + secrets.iter().filter(|it| it.name_any() != HISTORY_SECRET).count(),
            halt: halts.into_iter().find_map(|it| it.message),
        })
    }

    pub(super) fn running_machines(&self) -> usize {
        self.machines.values().filter(|it| it.phase == Phase::Running && !it.is_deleted).count()
    }

    /// Exactly `count` machines, VMs and Nodes exist, and all are in service.
    pub(super) fn has_healthy_machines(&self, count: usize) -> bool {
        [self.machines.len(), self.running_machines(), self.nodes, self.vms] == [count; 4]
            && self.machines.values().all(|machine| machine.node == NodeState::Ready)
    }

    /// Exactly `count` pods exist, and all run on machines.
    pub(super) fn has_running_pods(&self, count: usize) -> bool {
        self.pods == count && self.running_pods() == count
    }

    /// The machine is kept in this way, and no pod runs on it.
    pub(super) fn is_drained_and_kept(&self, name: &str, kept_as: KeptAs) -> bool {
        self.machines.get(name).is_some_and(|it| it.kept_as == Some(kept_as) && it.pods == 0)
    }

    fn running_pods(&self) -> usize {
        self.machines.values().map(|machine| machine.pods).sum()
    }

    /// One line for each machine that has appeared, changed or gone since `earlier`, and for a halt.
    pub(super) fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let gone = (earlier.machines.keys())
            .filter(|name| !self.machines.contains_key(*name))
            .map(|name| format!("{name}  gone"));
        let changed = (self.machines.iter())
            .filter(|(name, machine)| earlier.machines.get(*name) != Some(machine))
            .map(|(name, machine)| format!("{name}  {machine}"));
        let halt = self.halt.iter().filter(|_| earlier.halt.is_none());
        gone.chain(changed).chain(halt.map(|it| format!("Warning RolloutHalted: {it}"))).collect()
    }
}

impl fmt::Display for ClusterView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "machines {}/{} running, ", self.running_machines(), self.machines.len())?;
        write!(f, "VMs {}, Nodes {}, ", self.vms, self.nodes)?;
        write!(f, "pods {}/{} running", self.running_pods(), self.pods)
    }
}

impl MachineView {
    fn new(machine: &Machine, nodes: &[Node], pods: &[Pod]) -> Self {
        let node_name = machine.node_name();
        let node = nodes.iter().find(|node| node.metadata.name.as_deref() == node_name);
        let runs_here = |pod: &&Pod| {
            pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == node_name
                && is_running(pod)
                && !is_deleting(*pod)
        };
        let retained = is_retained(machine).then_some(KeptAs::Retained);
        Self {
            kept_as: retained.or(expiry(machine).map(|_| KeptAs::Preserved)),
            class: machine.spec.class.name.clone(),
            phase: machine.phase().clone(),
            is_deleted: is_deleting(machine),
            node: node.map_or(NodeState::Absent, NodeState::of),
            pods: pods.iter().filter(runs_here).count(),
        }
    }
}

impl fmt::Display for MachineView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = match &self.phase {
            _ if self.is_deleted => Phase::Terminating.as_str(),
            Phase::Unset => "New",
            phase => phase.as_str(),
        };
        let node = match self.node {
            NodeState::Absent => "no Node",
            NodeState::NotReady => "Node not ready",
            NodeState::Cordoned => "Node cordoned",
            NodeState::Ready => "Node ready",
        };
        write!(f, "{}  {phase:<11}  {node:<14}  pods {}", self.class, self.pods)?;
        self.kept_as.map_or(Ok(()), |kept_as| write!(f, "  {kept_as:?}"))
    }
}

impl NodeState {
    fn of(node: &Node) -> Self {
        if condition(node, "Ready").is_none_or(|it| it.status != "True") {
            Self::NotReady
        } else if is_cordoned(node) {
            Self::Cordoned
        } else {
            Self::Ready
        }
    }
}

async fn list<K>(client: &Client) -> kube::Result<Vec<K>>
where
    K: KnownKind<Scope = k8s_openapi::NamespaceResourceScope>,
{
    Ok(Api::namespaced(client.clone(), NAMESPACE).list(&ListParams::default()).await?.items)
}

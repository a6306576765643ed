//! Why the guard refuses to delete a VM.

use jiff::Timestamp;

use crate::domain::description::{counted, quote};
use crate::domain::suspension::Suspension;
use crate::plan::ApiError;

/// Each text continues "The deletion waits: " or "The VM stays: ".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the reason to delete the VM no longer applies")]
    NoLongerWanted,
    #[error(
        "Machine {0} has the same provider ID. Delete that Machine too, or remove its \
         spec.providerID"
    )]
    SharedId(String),
    #[error("{0}")]
    Retained(String),
    #[error("{0}")]
    Suspended(Suspension),
    #[error("the annotation {0} blocks it")]
    Hook(String),
    #[error("the Machine has a Node and no provider ID, and a name can stand for several VMs")]
    Unidentified,
    #[error("its Node {0} is not cordoned")]
    NotCordoned(String),
    #[error("its Node {0} has not been taken out of the load balancers")]
    InLoadBalancers(String),
    #[error("the load balancers have until {0} to end their connections to its Node")]
    LoadBalancersDrain(Timestamp),
    #[error("it has the name of Machine {machine}, which has the hook {hooks}")]
    TwinOfHooked { machine: String, hooks: String },
    #[error("its Node {node} has {}. Drain the Node to have the VM deleted", counted(*.pods, "pod"))]
    NotDrained { node: String, pods: usize },
    #[error(
        "Node {0} has pods and runs on a second VM of this machine, which the driver may delete \
         too. Drain that Node"
    )]
    TwinInUse(String),
    #[error("its Node may be {node}, which belongs to Machine {machine}")]
    NodeInUse { node: String, machine: String },
    #[error(
        "another VM has the same name, and the driver has not shown that it tells the two apart \
         by provider ID. Delete this one in the cloud"
    )]
    Indistinguishable,
    #[error(
        "the target cluster has the Node of no Machine, so --target-kubeconfig may name the wrong \
         cluster"
    )]
    WrongTarget,
    #[error("the evidence cannot be read: {}", quote(.0))]
    Unreadable(ApiError),
}

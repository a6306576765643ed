//! Which deployments are node groups.

use mcm_api::MachineDeployment;

use super::{NodeGroupError, NodeGroups};
use crate::domain::node_group::NodeGroupBounds;
use crate::object::{Kind, Meta, Scope};
use crate::set_controller::validation;

/// A deployment that the autoscaler may resize.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeGroup {
    /// The deployment's name.
    pub name: String,
    /// The autoscaler's lower bound for the replicas.
    pub min_size: i32,
    /// The autoscaler's upper bound for the replicas.
    pub max_size: i32,
    /// The deployment's `spec.replicas`.
    pub target_size: i32,
}

pub(super) struct GroupDeployment<'a> {
    pub(super) deployment: &'a MachineDeployment,
    pub(super) bounds: NodeGroupBounds,
    /// The list that contains the deployment's machines.
    pub(super) scope: Scope,
}

impl<'a> GroupDeployment<'a> {
    pub(super) fn named(name: &str, groups: NodeGroups<'a>) -> Result<Self, NodeGroupError> {
        let group = match groups.view.store.get::<MachineDeployment>(name) {
            Some(deployment) => Self::of(deployment, groups),
            None => Err("there is no such MachineDeployment".to_owned()),
        };
        group.map_err(|why| {
            NodeGroupError::UnknownGroup(format!("{name:.253} is not a node group: {why}"))
        })
    }

    /// An invalid deployment is not a node group: it would accept every resize, and act on none.
    pub(super) fn of(
        deployment: &'a MachineDeployment,
        groups: NodeGroups<'_>,
    ) -> Result<Self, String> {
        let bounds = NodeGroupBounds::of(deployment).ok_or("it has no bounds")??;
        if deployment.is_deleting() {
            return Err("it is being deleted".to_owned());
        }
        let NodeGroups { settings, view, .. } = groups;
        let selection = validation::of_deployment(deployment, settings, view.store)?;
        // More replicas would make the deployment invalid.
        let limit = settings.max_replicas;
        let bounds = NodeGroupBounds { min: bounds.min.min(limit), max: bounds.max.min(limit) };
        Ok(Self { deployment, bounds, scope: selection.scope(Kind::Machine) })
    }

    pub(super) fn name(&self) -> &'a str {
        self.deployment.name()
    }

    pub(super) fn replicas(&self) -> i32 {
        self.deployment.spec.replicas
    }

    pub(super) fn summary(&self) -> NodeGroup {
        NodeGroup {
            name: self.name().to_owned(),
            min_size: self.bounds.min,
            max_size: self.bounds.max,
            target_size: self.replicas(),
        }
    }
}

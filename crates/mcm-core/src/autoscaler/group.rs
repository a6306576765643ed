//! Which deployments are node groups.

use mcm_api::MachineDeployment;

use super::{NodeGroupError, NodeGroups};
use crate::domain::node_group::NodeGroupBounds;
use crate::object::{Kind, Meta, Scope};
use crate::set_controller::validation;

/// A deployment that the autoscaler may resize.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeGroup {
    /// The deployment's name.
    pub name: String,
    /// The fewest replicas that the autoscaler may give it.
    pub min_size: i32,
    /// The most.
    pub max_size: i32,
    /// Its replicas.
    pub target_size: i32,
}

pub(super) struct Group<'a> {
    pub(super) deployment: &'a MachineDeployment,
    pub(super) bounds: NodeGroupBounds,
    /// Covers its machines.
    pub(super) scope: Scope,
}

impl<'a> Group<'a> {
    pub(super) fn named(name: &str, groups: NodeGroups<'a>) -> Result<Self, NodeGroupError> {
        let deployment = groups.view.store.get::<MachineDeployment>(name);
        let group = match deployment {
            Some(deployment) => Self::of(deployment, groups),
            None => Err("there is no such MachineDeployment".to_owned()),
        };
        group.map_err(|why| {
            NodeGroupError::UnknownGroup(format!("{name:.253} is no node group: {why}"))
        })
    }

    /// An invalid deployment is none: it would take every order, and act on none.
    pub(super) fn of(
        deployment: &'a MachineDeployment,
        groups: NodeGroups<'_>,
    ) -> Result<Self, String> {
        let NodeGroupBounds { min, max } =
            NodeGroupBounds::of(deployment).ok_or("it has no bounds")??;
        if deployment.is_deleting() {
            return Err("it is being deleted".to_owned());
        }
        let NodeGroups { settings, view, .. } = groups;
        let (selection, _) = validation::of_deployment(deployment, settings, view.store)?;
        // More replicas would make the deployment invalid.
        let limit = settings.max_replicas;
        let bounds = NodeGroupBounds { min: min.min(limit), max: max.min(limit) };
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

//! MachineDeployments as the node groups of cluster-autoscaler.
//!
//! [`NodeGroups`] answers the autoscaler's queries from the informer caches. A [`ResizeOperation`]
//! carries out one resize request, which ends in at most one write to the deployment.

mod group;
mod instance;
mod lookup;
mod members;
mod resize;
mod service;
mod template;
#[cfg(test)]
mod tests;

use mcm_api::MachineDeployment;

use self::group::GroupDeployment;
pub use self::group::NodeGroup;
pub use self::instance::{Instance, InstanceProgress};
pub use self::lookup::NodeRef;
use self::members::NodeGroupMembers;
pub use self::resize::ResizeRequest;
pub use self::service::ResizeOperation;
pub use self::template::TemplateNode;
pub use crate::domain::node_group::NodeGroupOptions;
use crate::engine::View;
use crate::set_controller::SetSettings;
pub use crate::set_controller::settings::AutoscalerTimeouts;

/// Why a query or a resize request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeGroupError {
    /// No node group has this name.
    #[error("{0}")]
    UnknownGroup(String),
    /// The request is invalid, whatever the group's state.
    #[error("{0}")]
    Invalid(String),
    /// The group's state does not allow the request.
    #[error("{0}")]
    Refused(String),
    /// The group's MachineClass has no usable `nodeTemplate`.
    #[error("{0}")]
    NoTemplate(String),
    /// Nothing has changed, and a later attempt may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// The write may have taken effect.
    #[error("{0}")]
    InDoubt(String),
}

/// The node groups at one instant.
#[derive(Clone, Copy)]
pub struct NodeGroups<'a> {
    view: View<'a>,
    settings: &'a SetSettings,
    timeouts: AutoscalerTimeouts,
}

impl NodeGroups<'_> {
    /// All node groups, sorted by name.
    pub fn all(self) -> Vec<NodeGroup> {
        let deployments = self.view.store.all::<MachineDeployment>();
        deployments.filter_map(|it| Some(GroupDeployment::of(it, self).ok()?.summary())).collect()
    }

    pub fn named(self, name: &str) -> Result<NodeGroup, NodeGroupError> {
        GroupDeployment::named(name, self).map(|group| group.summary())
    }

    /// The group of the node's machine.
    pub fn of_node(self, node: &NodeRef) -> Option<NodeGroup> {
        if let Some(group) = node.vacant_in() {
            return self.named(group).ok();
        }
        let store = self.view.store;
        let deployment = lookup::deployment_of(node.machines(store).first()?, store)?;
        Some(GroupDeployment::of(deployment, self).ok()?.summary())
    }

    /// One instance for each of the group's machines, and for each replica that has none and
    /// cannot be removed.
    pub fn instances(self, name: &str) -> Result<Vec<Instance>, NodeGroupError> {
        Ok(NodeGroupMembers::of(GroupDeployment::named(name, self)?, self).instances())
    }

    /// What a new Node of the group would look like.
    pub fn template(self, name: &str) -> Result<TemplateNode, NodeGroupError> {
        TemplateNode::of(GroupDeployment::named(name, self)?.deployment, self.view.store)
    }

    /// The group's overrides of the autoscaler's flags.
    pub fn options(self, name: &str) -> Result<NodeGroupOptions, NodeGroupError> {
        Ok(NodeGroupOptions::of(GroupDeployment::named(name, self)?.deployment).0)
    }
}

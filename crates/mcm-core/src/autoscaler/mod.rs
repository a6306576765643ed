//! Deployments as the node groups of cluster-autoscaler.
//!
//! [`Engine::query_node_groups`](crate::Engine::query_node_groups) answers the autoscaler's questions from the caches.
//! A [`ResizeOperation`] carries out one of its orders, which ends in one write to the deployment.

pub(crate) mod group;
mod instance;
mod lookup;
mod members;
mod resize;
mod service;
mod template;
#[cfg(test)]
mod tests;

use mcm_api::MachineDeployment;

use self::group::Group;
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

/// Why a question has no answer, or an order was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NodeGroupError {
    /// No node group has this name.
    #[error("{0}")]
    UnknownGroup(String),
    /// The order is wrong in any state of the group.
    #[error("{0}")]
    Invalid(String),
    /// The group's state forbids the order.
    #[error("{0}")]
    NotNow(String),
    /// The group's class does not describe its Nodes.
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

impl<'a> NodeGroups<'a> {
    /// `None` unless the settings serve the autoscaler.
    pub(crate) fn new(view: View<'a>, settings: &'a SetSettings) -> Option<Self> {
        Some(Self { view, settings, timeouts: settings.autoscaler? })
    }

    /// In order of name.
    pub fn all(self) -> Vec<NodeGroup> {
        let deployments = self.view.store.all::<MachineDeployment>();
        deployments.filter_map(|it| Some(Group::of(it, self).ok()?.summary())).collect()
    }

    /// The group of this name.
    pub fn named(self, name: &str) -> Result<NodeGroup, NodeGroupError> {
        Group::named(name, self).map(|group| group.summary())
    }

    /// The group of the node's machine.
    pub fn of_node(self, node: &NodeRef) -> Option<NodeGroup> {
        let store = self.view.store;
        let deployment = lookup::deployment_of(node.machines(store).first()?, store)?;
        Some(Group::of(deployment, self).ok()?.summary())
    }

    /// Each of the group's machines.
    pub fn instances(self, name: &str) -> Result<Vec<Instance>, NodeGroupError> {
        Ok(NodeGroupMembers::of(Group::named(name, self)?, self).instances())
    }

    /// What a new Node of the group would look like.
    pub fn template(self, name: &str) -> Result<TemplateNode, NodeGroupError> {
        TemplateNode::of(Group::named(name, self)?.deployment, self.view.store)
    }

    /// The options in which the group departs from the autoscaler's flags.
    pub fn options(self, name: &str) -> Result<NodeGroupOptions, NodeGroupError> {
        Ok(NodeGroupOptions::of(Group::named(name, self)?.deployment).0)
    }
}

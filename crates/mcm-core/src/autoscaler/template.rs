//! The Node that a group without Nodes would get.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::label;
use mcm_api::{MachineClass, MachineDeployment};

use super::NodeGroupError;
use crate::store::Store;

/// The kubelet's own default.
const MAX_PODS: &str = "110";

/// What a new Node of a group would look like.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TemplateNode {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Its capacity. What the kubelet reserves is unknown, so all of it counts as allocatable.
    pub resources: BTreeMap<String, String>,
}

impl TemplateNode {
    pub(super) fn of(
        deployment: &MachineDeployment,
        store: &Store,
    ) -> Result<Self, NodeGroupError> {
        let spec = &deployment.spec.template.spec;
        let lacks =
            |why: &str| NodeGroupError::NoTemplate(format!("class {}: {why}", spec.class.name));
        let class = store.get::<MachineClass>(&spec.class.name);
        let class = class.ok_or_else(|| lacks("it does not exist"))?;
        if let Some(problem) = store.decode_error(&**class) {
            return Err(lacks(problem));
        }
        let shape = class.spec.node_template.as_ref();
        let shape = shape.ok_or_else(|| lacks("it has no nodeTemplate"))?;

        let mut resources = BTreeMap::from([("pods".to_owned(), MAX_PODS.to_owned())]);
        for (name, amount) in shape.capacity.iter().chain(&shape.virtual_capacity) {
            let name = if name == "gpu" { "nvidia.com/gpu" } else { name };
            resources.insert(name.to_owned(), amount.0.clone());
        }

        let architecture = shape.architecture.as_deref().filter(|name| !name.is_empty());
        let known = [
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", architecture.unwrap_or("amd64")),
            ("node.kubernetes.io/instance-type", &shape.instance_type),
            ("topology.kubernetes.io/region", &shape.region),
            (label::ZONE, &shape.zone),
        ];
        let known = known.into_iter().filter(|(_, value)| !value.is_empty());
        let mut labels: BTreeMap<_, _> = known.map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
        labels.extend(spec.node_template.metadata.labels.clone());
        let taints = spec.node_template.spec.taints.clone().unwrap_or_default();
        Ok(Self { labels, taints, resources })
    }
}

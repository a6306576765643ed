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
pub struct TemplateNode {
    /// The labels from the MachineClass and from the deployment's `nodeTemplate`.
    pub labels: BTreeMap<String, String>,
    /// The taints from the deployment's `nodeTemplate`.
    pub taints: Vec<Taint>,
    /// The capacity. The kubelet's reservations are unknown, so all of it counts as allocatable.
    pub resources: BTreeMap<String, String>,
}

impl TemplateNode {
    pub(super) fn of(
        deployment: &MachineDeployment,
        store: &Store,
    ) -> Result<Self, NodeGroupError> {
        let spec = &deployment.spec.template.spec;
        let no_template =
            |why: &str| NodeGroupError::NoTemplate(format!("class {}: {why}", spec.class.name));
        let class = store.get::<MachineClass>(&spec.class.name);
        let class = class.ok_or_else(|| no_template("it does not exist"))?;
        if let Some(problem) = store.decode_error(&**class) {
            return Err(no_template(problem));
        }
        let template = class.spec.node_template.as_ref();
        let template = template.ok_or_else(|| no_template("it has no nodeTemplate"))?;

        let mut resources = BTreeMap::from([("pods".to_owned(), MAX_PODS.to_owned())]);
        for (name, amount) in template.capacity.iter().chain(&template.virtual_capacity) {
            let name = if name == "gpu" { "nvidia.com/gpu" } else { name };
            resources.insert(name.to_owned(), amount.0.clone());
        }

        let architecture = template.architecture.as_deref().filter(|name| !name.is_empty());
        let known = [
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", architecture.unwrap_or("amd64")),
            ("node.kubernetes.io/instance-type", &template.instance_type),
            ("topology.kubernetes.io/region", &template.region),
            (label::ZONE, &template.zone),
        ];
        let known = known.into_iter().filter(|(_, value)| !value.is_empty());
        let mut labels: BTreeMap<_, _> = known.map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
        labels.extend(spec.node_template.metadata.labels.clone());
        let taints = spec.node_template.spec.taints.clone().unwrap_or_default();
        Ok(Self { labels, taints, resources })
    }
}

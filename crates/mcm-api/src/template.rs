//! Templates for Machines and for Nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, DefaultOnNull};

use crate::MachineSpec;
use crate::wire::{UnknownFields, is_default};

/// What new Machines are made from.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineTemplate {
    /// Labels, annotations and finalizers of new Machines.
    pub metadata: TemplateMeta,
    /// The spec of new Machines.
    pub spec: MachineSpec,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// What a machine's Node should carry.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeTemplate {
    /// Labels and annotations to keep on the Node.
    pub metadata: TemplateMeta,
    /// Only `taints` is applied to the Node.
    pub spec: NodeSpec,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// The metadata of a template. Its schema is free-form, so the API server leaves nulls in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TemplateMeta {
    /// Labels of the object that is made from the template.
    #[serde(
        deserialize_with = "As::<DefaultOnNull>::deserialize",
        skip_serializing_if = "is_default"
    )]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(
        deserialize_with = "As::<DefaultOnNull>::deserialize",
        skip_serializing_if = "is_default"
    )]
    pub annotations: BTreeMap<String, String>,
    /// Its finalizers.
    #[serde(
        deserialize_with = "As::<DefaultOnNull>::deserialize",
        skip_serializing_if = "is_default"
    )]
    pub finalizers: Vec<String>,
    /// All other members, such as `creationTimestamp: null`.
    #[serde(flatten)]
    pub other: UnknownFields,
}

impl JsonSchema for TemplateMeta {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TemplateMeta".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        crate::wire::free_form_object()
    }
}

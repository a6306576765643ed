//! The CustomResourceDefinitions of the four kinds.
//!
//! Gardener's are generated from Go types, and ours must be the same. So this module turns the
//! conventions of the Rust derives into those of Go's generator.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;

use crate::{Machine, MachineClass, MachineDeployment, MachineSet};

/// How Kubernetes spells a quantity such as `500m`, `8Gi` or `1e3`.
const QUANTITY_PATTERN: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$";

/// The CRDs of MachineClass, MachineDeployment, Machine and MachineSet.
///
/// Apart from their descriptions, they equal those that Gardener installs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        conform(MachineClass::crd(), &["providerSpec"]),
        conform(MachineDeployment::crd(), &[]),
        conform(Machine::crd(), &[]),
        conform(MachineSet::crd(), &[]),
    ]
}

fn conform(mut crd: CustomResourceDefinition, required: &[&str]) -> CustomResourceDefinition {
    let names = &mut crd.spec.names;
    names.list_kind = Some(format!("{}List", names.kind));
    names.categories.take_if(|categories| categories.is_empty());
    for version in &mut crd.spec.versions {
        version.additional_printer_columns.take_if(|columns| columns.is_empty());
        version.subresources.take_if(|subresources| *subresources == Default::default());
        if let Some(root) = version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut()) {
            conform_root(root, required);
        }
    }
    crd
}

fn conform_root(root: &mut JSONSchemaProps, required: &[&str]) {
    root.title = None;
    root.required = (!required.is_empty()).then(|| required.iter().map(|&it| it.into()).collect());
    let properties = root.properties.get_or_insert_default();
    for (name, type_) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        properties.insert(name.to_owned(), of_type(type_));
    }
    conform_schema(root);
}

fn conform_schema(schema: &mut JSONSchemaProps) {
    // An optional field is absent rather than null, and the API server fills in no defaults.
    schema.nullable = None;
    schema.default = None;
    if schema.x_kubernetes_int_or_string == Some(true) {
        schema.any_of = Some(vec![of_type("integer"), of_type("string")]);
    }
    for (name, property) in schema.properties.iter_mut().flatten() {
        mark_kubernetes_type(name, property);
        conform_schema(property);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        conform_schema(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        conform_schema(value);
    }
}

/// Adds what k8s-openapi's schemas lack. Its types cannot take attributes, so their fields are
/// known by name.
fn mark_kubernetes_type(field: &str, schema: &mut JSONSchemaProps) {
    match field {
        "selector" | "secretRef" | "credentialsSecretRef" => {
            schema.x_kubernetes_map_type = Some("atomic".to_owned());
        }
        "matchExpressions" | "values" | "taints" => {
            schema.x_kubernetes_list_type = Some("atomic".to_owned());
        }
        "podCIDRs" => schema.x_kubernetes_list_type = Some("set".to_owned()),
        "capacity" | "virtualCapacity" => {
            let quantity = JSONSchemaProps {
                pattern: Some(QUANTITY_PATTERN.to_owned()),
                x_kubernetes_int_or_string: Some(true),
                ..JSONSchemaProps::default()
            };
            schema.additional_properties = Some(JSONSchemaPropsOrBool::Schema(quantity.into()));
        }
        _ => {}
    }
}

fn of_type(type_: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(type_.to_owned()), ..JSONSchemaProps::default() }
}

//! The CustomResourceDefinitions of the four kinds.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use crate::{Machine, MachineClass, MachineDeployment, MachineSet};

/// The CRDs of MachineClass, MachineDeployment, Machine and MachineSet.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![MachineClass::crd(), MachineDeployment::crd(), Machine::crd(), MachineSet::crd()]
}

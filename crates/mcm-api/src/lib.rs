//! The `machine.sapcloud.io/v1alpha1` API: its four kinds, and the labels, annotations and
//! finalizers that go with them.
//!
//! The schema is Gardener's. As in Go, an empty string, a zero count and an absent field mean the
//! same. Decoding keeps fields and enum values that this version does not know.
//!
//! ```
//! use mcm_api::{Machine, Phase};
//!
//! let machine: Machine = serde_json::from_str(
//!     r#"{"metadata": {"name": "a", "labels": {"node": "ip-10-0-0-1"}},
//!         "spec": {"class": {"kind": "MachineClass", "name": "small"}},
//!         "status": {"currentStatus": {"phase": "Running"}}}"#,
//! )?;
//! assert_eq!(machine.phase(), &Phase::Running);
//! assert_eq!(machine.node_name(), Some("ip-10-0-0-1"));
//! # Ok::<(), serde_json::Error>(())
//! ```

#![warn(missing_docs)]

mod class;
mod crd;
mod date_time;
mod deployment;
pub mod duration;
pub mod keys;
mod machine;
mod machine_status;
mod set;
mod template;
pub mod text;
mod wire;

pub use class::{ClassNodeTemplate, MachineClass, MachineClassSpec};
pub use crd::crds;
pub use deployment::{
    DeploymentCondition, InPlaceUpdate, MachineDeployment, MachineDeploymentSpec,
    MachineDeploymentStatus, Orchestration, RollbackTo, RollingUpdate, Strategy, StrategyType,
};
pub use duration::GoDuration;
pub use k8s_openapi;
pub use machine::{ClassRef, Machine, MachineConfiguration, MachineSpec};
pub use machine_status::{
    CurrentStatus, LastOperation, MachineStatus, MachineSummary, OperationState, OperationType,
    Phase,
};
pub use set::{MachineSet, MachineSetSpec, MachineSetStatus, SetCondition};
pub use template::{MachineTemplate, NodeTemplate, TemplateMeta};
pub use wire::UnknownFields;

/// The `apiVersion` of all four kinds.
pub const API_VERSION: &str = "machine.sapcloud.io/v1alpha1";

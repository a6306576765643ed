//! The harness of the end-to-end tests.
//!
//! A [`World`] is one test's own control plane, simulated cloud and controllers. The controllers
//! are the real programs, elect a leader, and have exactly the permissions that Gardener grants.
//!
//! ```no_run
//! use mcm_e2e::prelude::*;
//!
//! # async fn example() -> Result<()> {
//! let world = World::builder().health_timeout("2s").start().await?;
//! let victim = world.run_pool("pool", 2, json!({})).await?.remove(0);
//!
//! world.cloud().silence(&victim).await?;
//! world.wait_until_gone::<Machine>(&victim).await?;
//! world.eventually("a third VM", async || Ok(world.cloud().totals().await?.created == 3)).await?;
//! world.finish()
//! # }
//! ```
//!
//! Build the programs first, with `cargo build --workspace --bins`. If `MCM_UPSTREAM_DIR` is set,
//! the CRDs come from its folder `crds`. A test that does not finish leaves its logs in place, and
//! prints where.

pub mod accessors;
pub mod autoscaling;
mod builder;
mod controllers;
mod fixtures;
pub mod gardener;
pub mod images;
mod leases;
mod metrics;
mod objects;
mod replica;
mod report;
pub mod sandbox;
pub mod seed;
mod waiting;
pub mod workload;
mod world;

pub use builder::WorldBuilder;
pub use controllers::{Binary, own_program};
pub use fixtures::{CLASS, CREDENTIAL, USER_DATA};
pub use metrics::MetricsPage;
pub use objects::KnownKind;
pub use replica::{Replica, http_get, planned_actions};
pub use waiting::{DEADLINE, MOMENT, Observation};
pub use world::{NAMESPACE, World};

/// All that a test usually names.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use anyhow::{Context, Result, ensure};
    pub use jiff::{SignedDuration, Timestamp};
    pub use k8s_openapi::api::coordination::v1::Lease;
    pub use k8s_openapi::api::core::v1::{Event, Node, Pod, Secret};
    pub use k8s_openapi::api::policy::v1::PodDisruptionBudget;
    pub use k8s_openapi::api::storage::v1::VolumeAttachment;
    pub use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
    pub use kube::{Api, ResourceExt};
    pub use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet, Phase, keys};
    pub use mcm_provider::Code;
    pub use mcm_sim::cloud::{
        Effect, Fault, InjectedError, RepeatedCreate, Rpc, RpcOutcome, UpdateAgent,
    };
    pub use mcm_sim::control_plane::{ControlPlane, User};
    pub use mcm_sim::process::{ChildProcess, Port};
    pub use mcm_sim::programs::{Executable, Programs};
    pub use mcm_sim::proxy::Requests;
    pub use serde_json::{Value, json};

    pub use crate::accessors::*;
    pub use crate::{
        Binary, CLASS, CREDENTIAL, DEADLINE, KnownKind, MOMENT, NAMESPACE, Replica, USER_DATA,
        World, WorldBuilder, own_program, planned_actions,
    };
}

//! Every decision of the machine controller manager.
//!
//! This crate has no clock, no source of randomness, no client and no `async`. An [`Engine`] is
//! told what the watches see and asked for a [`Plan`]; whoever carries the plan out reports each
//! outcome back. The same engine therefore runs in production and under a virtual clock.
//!
//! ```text
//! watches ──observe──▶ Engine ──plan──▶ API requests, a driver call, Events, a requeue
//!                        ▲                     │
//!                        └──────complete───────┘
//! ```
//!
//! Each layer imports only earlier ones: `object`, `store`, `plan`, `engine`, `domain`, the two
//! controllers, [`autoscaler`], [`inspect`]. The controllers never import each other.
//!
//! Providers do not need this crate: they implement `mcm_provider::Driver`.

pub mod autoscaler;
mod domain;
mod engine;
pub mod inspect;
mod machine_controller;
mod object;
mod plan;
mod set_controller;
mod store;
#[cfg(test)]
mod testing;

pub use domain::history::{HISTORY_SECRET, HistoryEntry};
pub use domain::instance_error::{ErrorClass, InstanceError};
pub use domain::pool_settings::DisruptionDefaults;
pub use domain::preservation::period::is_until_released;
pub use domain::published_settings::PublishedSettings;
pub use domain::replacement_limit::{InvalidLimit, ReplacementLimit};
pub use domain::retention::{InvalidPolicy, ReclaimPolicy};
pub use engine::{Engine, Key, Queue, StepOutcome};
pub use machine_controller::MachineSettings;
pub use object::{DecodeError, Kind, Object, ObjectRef, Scope, Side};
pub use plan::{
    ApiError, COMMON_ERROR_CODES, Call, CallPurpose, CallReply, Cause, DeletionPermit, Detail,
    DisruptionReason, Event, LifecycleLine, Metric, MetricKind, Notice, Plan, PlannedCall, Reply,
    Request, Sample, Step, VmStage,
};
pub use set_controller::SetSettings;
pub use store::WatchEvent;

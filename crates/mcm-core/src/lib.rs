//! Every decision of the machine controller manager.
//!
//! This crate has no clock, no source of randomness, no client and no `async`. An [`Engine`] is
//! told what the watches see and asked for a [`Plan`]; whoever carries the plan out reports each
//! outcome back. The same engine therefore runs in production and under a virtual clock.
//!
//! ```text
//! watches ──observe──▶ Engine ──plan──▶ API requests, a driver call, Events, a wake-up
//!                        ▲                     │
//!                        └──complete, answer───┘
//! ```
//!
//! Providers do not need this crate: they implement `mcm_provider::Driver`.

#![warn(missing_docs)]

mod autoscaler;
mod cache;
mod call;
mod cascade;
mod cluster;
mod configuration;
mod decode;
mod engine;
mod hold;
mod index;
mod label_syntax;
mod machines;
mod meta;
mod metric;
mod notice;
mod object;
mod patch;
mod plan;
mod preserve;
mod provider_id;
mod publication;
mod redact;
mod replacement_limit;
mod request;
mod retention;
#[cfg(test)]
mod seeded;
mod sets;
pub mod survey;
#[cfg(test)]
mod testing;
mod time;

pub use autoscaler::{ErrorClass, InstanceError, InstanceState};
pub use cache::WatchEvent;
pub use call::{Call, CallReply};
pub use decode::DecodeError;
pub use engine::{Aftermath, Engine, Key, Queue};
pub use machines::{DeletionPermit, MachineSettings};
pub use metric::{Metric, MetricKind, Sample};
pub use notice::{Event, Notice};
pub use object::{Kind, Object, ObjectRef, Side};
pub use plan::{Plan, Step};
pub use preserve::period::is_until_released;
pub use publication::Publication;
pub use replacement_limit::{InvalidLimit, ReplacementLimit};
pub use request::{ApiError, Cause, Detail, Reply, Request, Scope};
pub use sets::{InvalidPolicy, ReclaimPolicy, SetSettings, groups};

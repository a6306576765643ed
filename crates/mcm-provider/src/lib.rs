//! The interface between the machine controller and a cloud.
//!
//! A provider implements [`Driver`]. The controller decides when to call it, repeats calls that
//! fail, and may repeat any call after a restart.
//!
//! ```
//! use mcm_provider::{Code, Driver, DriverError, MachineRequest, Vm, VmDeleted, async_trait};
//!
//! struct FullCloud;
//!
//! #[async_trait]
//! impl Driver for FullCloud {
//!     async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
//!         Err(DriverError::new(Code::ResourceExhausted, "no capacity in this zone"))
//!     }
//!
//!     async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
//!         Err(DriverError::new(Code::NotFound, "no such VM"))
//!     }
//! }
//!
//! let driver: std::sync::Arc<dyn Driver> = std::sync::Arc::new(FullCloud);
//! ```

#![warn(missing_docs)]

mod driver;
mod error;
mod metrics;
mod reply;
mod request;

pub use async_trait::async_trait;
pub use driver::Driver;
pub use error::{Code, DriverError, UnknownCode};
pub use mcm_api as api;
pub use metrics::{BoxError, CloudMetrics, CloudMetricsSink, RemoteScrape};
pub use reply::{Vm, VmDeleted, VmList};
pub use request::{ListRequest, MachineRequest, VolumeRequest};

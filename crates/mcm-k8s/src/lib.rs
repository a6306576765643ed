//! Runs the machine controllers against Kubernetes API servers.
//!
//! It executes what `mcm-core` plans, and decides nothing about machines itself. Each of its layers
//! imports only those before it: `telemetry`, `client`, `runtime`, `operator`, `process`.
//!
//! A driver and a few lines make a complete machine controller:
//!
//! ```no_run
//! # use mcm_provider::{CloudMetrics, Driver, DriverError, MachineRequest, Vm, VmDeleted, async_trait};
//! # struct Nimbus;
//! # impl Nimbus {
//! #     async fn connect(_: &str, _: CloudMetrics) -> std::io::Result<Self> { Ok(Self) }
//! # }
//! # #[async_trait]
//! # impl Driver for Nimbus {
//! #     async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
//! #         Ok(Vm::default())
//! #     }
//! #     async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
//! #         Ok(VmDeleted::default())
//! #     }
//! # }
//! /// Runs Machines on Nimbus.
//! #[derive(clap::Parser)]
//! #[command(version)]
//! struct Flags {
//!     #[arg(long)]
//!     region: String,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     mcm_k8s::run_machine_controller(|flags: Flags, metrics| async move {
//!         Ok(Nimbus::connect(&flags.region, metrics).await?)
//!     })
//! }
//! ```

#![warn(missing_docs)]

mod client;
mod operator;
mod process;
mod runtime;
mod telemetry;

pub use operator::{ConnectOptions, OperatorClient, OperatorError};
pub use process::start::{run_machine_controller, run_machineset_controller};

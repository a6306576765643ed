//! A [`Driver`](mcm_provider::Driver) over a local socket, so that a provider can be a separate
//! program in any language.
//!
//! [`RemoteDriver`] is the client that the machine controller uses. [`Server`] offers any driver
//! to it, and [`Supervisor`] runs a provider as a child process.
//!
//! ```no_run
//! # use std::sync::Arc;
//! # async fn run(driver: Arc<dyn mcm_provider::Driver>) -> Result<(), Box<dyn std::error::Error>> {
//! use mcm_provider_remote::{Endpoint, RemoteDriver, Server};
//!
//! let endpoint: Endpoint = "unix:///run/provider.sock".parse()?;
//! tokio::spawn(Server::bind(&endpoint).await?.serve(driver));
//!
//! let remote = RemoteDriver::new(endpoint);
//! remote.wait_until_reachable().await;
//! # Ok(())
//! # }
//! ```
//!
//! # The protocol
//!
//! A call is `POST /v1/<Call>` over HTTP/1.1, with a JSON body. The header `Mcm-Timeout-Ms` gives
//! the time left. Objects have their Kubernetes form, in which `apiVersion` and `kind` may be
//! missing.
//!
//! | Call | Request | Reply with status 200 |
//! |-|-|-|
//! | `CreateMachine` | `machine`, `machineClass`, `secret` | `providerID`, `nodeName`, `lastKnownState`, `addresses` |
//! | `InitializeMachine`, `GetMachineStatus` | the same | `providerID`, `nodeName`, `addresses` |
//! | `DeleteMachine` | the same | `lastKnownState` |
//! | `ListMachines` | `machineClass`, `secret` | `machineList`, from provider ID to machine name |
//! | `GetVolumeIDs` | `pvSpecs` | `volumeIDs` |
//!
//! Every member of a reply is optional, and unknown ones are ignored. Any other status is a
//! failure, whose body has the name of a [`Code`](mcm_provider::Code) in `code`, and a `message`.
//! A failed creation or deletion may add `lastKnownState`, and a failed creation that left a VM
//! its `providerID` and `nodeName`. An `Uninitialized` from `GetMachineStatus` adds those two too.

#![warn(missing_docs)]

mod client;
mod detached;
mod endpoint;
mod exchange;
mod routes;
mod server;
mod supervisor;
mod wire;

pub use client::RemoteDriver;
pub use endpoint::{Endpoint, InvalidEndpoint};
pub use exchange::ExchangeError;
pub use routes::{direct_routes, routes};
pub use server::{BindError, Server};
pub use supervisor::{StartError, Supervisor};

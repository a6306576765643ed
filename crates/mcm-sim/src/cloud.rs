//! A simulated cloud whose VMs are hollow kubelets, and which misbehaves on request.
//!
//! It serves the remote driver protocol, and on the same socket a control API for [`CloudClient`].
//!
//! ```no_run
//! use mcm_provider::Code;
//! use mcm_sim::cloud::{Rpc, CloudClient, Fault};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let cloud = CloudClient::new("unix:///tmp/cloud.sock".parse()?);
//! cloud.inject(Fault::error(Rpc::Create, Code::Unavailable, "try later").times(2)).await?;
//! cloud.change_host("pool-abcde", |host| host.silent = true).await?;
//! assert_eq!(cloud.totals().await?.created, 3);
//! # Ok(())
//! # }
//! ```

mod client;
mod control;
mod driver;
mod echo;
mod fault;
mod fleet;
mod preset;
mod rate_limit;
mod records;
mod settings;

use std::sync::Arc;

use mcm_provider_remote::Server;

use crate::kubelet::KubeletCluster;
pub use client::CloudClient;
use driver::SimulatedCloud;
pub use fault::{Effect, Fault, FaultId, InjectedError, Rpc};
pub use preset::Preset;
pub use rate_limit::CallRateLimit;
pub use records::{CallRecord, RpcOutcome, Totals, VmRecord};
pub use settings::{Host, IdForm, RepeatedCreate, Settings, UpdateAgent, VmLookup};

/// Runs a cloud on `server`. Its VMs join the cluster that `target` administers, if there is one.
pub async fn serve(
    server: Server,
    target: Option<kube::Client>,
    settings: Settings,
) -> std::io::Result<()> {
    let cloud = SimulatedCloud::new(settings, target.map(KubeletCluster::watch));
    let calls = mcm_provider_remote::direct_routes(Arc::new(cloud.clone()))
        .layer(axum::middleware::from_fn(driver::drop_lost_replies));
    server.serve_routes(calls.merge(control::routes(cloud))).await
}

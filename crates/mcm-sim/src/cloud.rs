//! A simulated cloud whose VMs are hollow kubelets, and which misbehaves on request.
//!
//! It serves the remote driver protocol, and on the same socket a control API for [`CloudClient`].
//!
//! ```no_run
//! use mcm_provider::Code;
//! use mcm_sim::cloud::{Call, CloudClient, Fault};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let cloud = CloudClient::new("unix:///tmp/cloud.sock".parse()?);
//! cloud.inject(Fault::error(Call::Create, Code::Unavailable, "try later").times(2)).await?;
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
mod records;
mod settings;

use std::sync::Arc;

use mcm_provider_remote::Server;

use crate::kubelet::Cluster;
pub use client::CloudClient;
use driver::Cloud;
pub use fault::{Call, Effect, Failure, Fault, FaultId};
pub use records::{CallRecord, Outcome, Totals, VmRecord};
pub use settings::{Host, Lookup, Settings, UpdateAgent};

/// Runs a cloud on `server`. Its VMs join the cluster that `target` administers, if there is one.
pub async fn serve(
    server: Server,
    target: Option<kube::Client>,
    settings: Settings,
) -> std::io::Result<()> {
    let cloud = Cloud::new(settings, target.map(Cluster::watch));
    let calls = mcm_provider_remote::routes(Arc::new(cloud.clone()))
        .layer(axum::middleware::from_fn(driver::drop_lost_replies));
    server.serve_routes(calls.merge(control::routes(cloud))).await
}

//! Serves cluster-autoscaler's `externalgrpc` protocol.
//!
//! This crate translates and transports. Every decision is made in [`mcm_core::autoscaler`], which a
//! [`Backend`] reaches.
//!
//! ```text
//! cluster-autoscaler ──gRPC, mutual TLS──▶ serve ──▶ Backend ──▶ mcm_core::Engine
//! ```

mod deadline;
mod server;
mod service;
mod tls;
mod translate;
pub mod wire;

use jiff::SignedDuration;
use mcm_core::autoscaler::{NodeGroupError, NodeGroups, ResizeOperation};

pub use self::server::{Security, serve};
pub use self::tls::{MutualTls, TlsError, TlsFiles};

/// The controller behind the server. A call that passes its deadline is dropped.
pub trait Backend: Send + Sync + 'static {
    /// Answers a query about the node groups.
    fn query_node_groups<T: Send>(
        &self,
        query: impl FnOnce(NodeGroups<'_>) -> Result<T, NodeGroupError> + Send,
    ) -> impl Future<Output = Result<T, NodeGroupError>> + Send;

    /// Carries out a resize, after any earlier one of the same group has ended.
    fn resize(
        &self,
        operation: ResizeOperation,
    ) -> impl Future<Output = Result<(), NodeGroupError>> + Send;

    /// Records the autoscaler's `--max-node-provision-time`.
    fn set_provision_time(&self, time: SignedDuration);
}

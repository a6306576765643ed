//! The errors that end a controller process.

use std::io;
use std::net::SocketAddr;

use mcm_provider::BoxError;

use super::election::LeaseLost;
use crate::client::{KubeconfigError, RequestError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum FatalError {
    #[error("cannot set up the process: {0}")]
    System(#[from] io::Error),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot set up the driver: {0:#}")]
    Driver(BoxError),
    #[error("cannot serve the autoscaler: {0}")]
    Certificates(#[from] mcm_autoscaler::TlsError),
    #[error(transparent)]
    Refused(#[from] RequestError),
    #[error("lost the Lease: {0}")]
    LeaseLost(#[from] LeaseLost),
    #[error("a task panicked: {0}")]
    Panic(String),
}

impl From<tokio::task::JoinError> for FatalError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Panic(error.to_string())
    }
}

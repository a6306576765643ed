//! Talks to API servers.

mod connection;
mod failure;
mod kubeconfig;
mod limiter;
mod list;
mod request;
mod route;
#[cfg(test)]
pub(crate) mod scripted;
pub(crate) mod soft_semaphore;
mod token;
mod watch;
pub(crate) mod write_fence;

pub(crate) use self::connection::{Connection, Connector};
pub(crate) use self::failure::{Failure, REFUSALS_AT_START};
pub(crate) use self::kubeconfig::{KubeconfigError, NO_TARGET, locate_clusters};
pub(crate) use self::limiter::Limiter;
pub(crate) use self::list::is_older;
pub(crate) use self::route::{Operation, Route, Verb};
pub(crate) use self::watch::{Checks, Watch};

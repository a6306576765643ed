//! The API client: kubeconfigs, requests, rate limits, and list-and-watch.

mod access;
mod connection;
mod error;
mod execute;
mod kubeconfig;
mod list;
#[cfg(test)]
pub(crate) mod mock;
mod rate_limiter;
mod refusals;
mod retry_after;
mod route;
pub(crate) mod soft_semaphore;
mod tls_files;
mod token;
mod watch;
mod watcher;
pub(crate) mod write_fence;

pub(crate) use self::connection::{Connection, Connector};
pub(crate) use self::error::RequestError;
pub(crate) use self::kubeconfig::{
    KubeconfigError, NO_TARGET, locate_clusters, locate_like_kubectl,
};
pub(crate) use self::list::{ListEnd, RevisionSource, is_older};
pub(crate) use self::rate_limiter::RateLimiter;
pub(crate) use self::refusals::StartupRefusals;
pub(crate) use self::route::{ApiRequest, RbacVerb, Route};
pub(crate) use self::watch::{ListWatch, RestoreChecks};

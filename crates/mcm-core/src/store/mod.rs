//! The informer caches, with indexes and with what our own requests have shown.

mod cache;
mod cascade;
mod cluster;
mod index;
mod owners;

pub use self::cache::WatchEvent;
pub(crate) use self::cache::{Cache, Change, Narrow};
pub(crate) use self::cascade::Cascade;
pub(crate) use self::cluster::Cluster;
pub(crate) use self::index::Index;
pub(crate) use self::owners::{children, deployment_name, owner_of};

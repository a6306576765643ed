//! The informer caches, with indexes and with what our own requests have shown.

mod cache;
mod caches;
mod cascade;
mod index;
mod owners;

#[cfg(test)]
pub(crate) use self::cache::READS;
pub use self::cache::WatchEvent;
pub(crate) use self::cache::{Cache, Change, Transform};
pub(crate) use self::caches::Store;
pub(crate) use self::cascade::Cascade;
pub(crate) use self::index::Index;
pub(crate) use self::owners::{children, deployment_name, owner_of};

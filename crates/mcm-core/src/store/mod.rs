//! The informer caches, with indexes and with what our own requests have shown.

pub(crate) mod cache;
pub(crate) mod cascade;
pub(crate) mod cluster;
pub(crate) mod index;
pub(crate) mod owners;

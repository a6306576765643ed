//! Runs an engine: work queues, watches, driver calls, leader election and Events.

pub(crate) mod dry_run;
pub(crate) mod election;
pub(crate) mod events;
pub(crate) mod fatal;
pub(crate) mod identity;
pub(crate) mod listener;
pub(crate) mod runner;
pub(crate) mod tasks;

//! Logs, metrics, and the watchdog behind the liveness probe.

mod fields;
pub(crate) mod lifecycle;
pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod span;
pub(crate) mod watchdog;

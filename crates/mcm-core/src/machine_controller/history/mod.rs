//! Remembers the machines that go: `recorder` in the history, and `counts` in a metric.

pub(super) mod counts;
pub(super) mod recorder;

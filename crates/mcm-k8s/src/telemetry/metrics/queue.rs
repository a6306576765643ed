//! The metrics of work queues.

use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, Result,
    register_gauge_vec_with_registry as gauge, register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use super::catalog::DescribedRegistry;

const BUCKETS: [f64; 10] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0];

pub(super) struct QueueFamilies {
    adds: IntCounterVec,
    timers: IntCounterVec,
    depth: GaugeVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
    waiting: HistogramVec,
    working: HistogramVec,
}

pub(crate) struct QueueMetrics {
    pub(crate) adds: IntCounter,
    pub(crate) timers: IntCounter,
    pub(crate) depth: Gauge,
    pub(crate) unfinished: Gauge,
    pub(crate) longest: Gauge,
    pub(crate) waiting: Histogram,
    pub(crate) working: Histogram,
}

impl QueueFamilies {
    pub(super) fn new(registry: &DescribedRegistry) -> Result<Self> {
        let full = |name: &str| format!("mcm_workqueue_{name}");
        let counter = |name, help: &str| counter!(full(name), help, &["name"], registry);
        let gauge = |name, help: &str| gauge!(full(name), help, &["name"], registry);
        let histogram =
            |name, help: &str| histogram!(full(name), help, &["name"], BUCKETS.to_vec(), registry);
        Ok(Self {
            adds: counter("adds_total", "Keys queued.")?,
            timers: counter("retries_total", "Keys queued because their requeue time came.")?,
            depth: gauge("depth", "Keys that wait for a worker.")?,
            unfinished: gauge("unfinished_work_seconds", "Summed age of the work in progress.")?,
            longest: gauge(
                "longest_running_processor_seconds",
                "Age of the oldest work in progress.",
            )?,
            waiting: histogram("queue_duration_seconds", "Time that keys waited for a worker.")?,
            working: histogram("work_duration_seconds", "Time that workers spent on a key.")?,
        })
    }

    pub(super) fn of(&self, name: &str) -> QueueMetrics {
        QueueMetrics {
            adds: self.adds.with_label_values(&[name]),
            timers: self.timers.with_label_values(&[name]),
            depth: self.depth.with_label_values(&[name]),
            unfinished: self.unfinished.with_label_values(&[name]),
            longest: self.longest.with_label_values(&[name]),
            waiting: self.waiting.with_label_values(&[name]),
            working: self.working.with_label_values(&[name]),
        }
    }
}

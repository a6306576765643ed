//! The metrics that `/metrics` serves.

mod catalog;
mod cloud;
mod cluster_access;
mod queue;
pub(crate) mod remote;
mod samples;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use mcm_core::Sample;
use parking_lot::Mutex;
use prometheus::proto::MetricFamily;
use prometheus::{
    HistogramVec, IntCounterVec, Result, TextEncoder, exponential_buckets,
    register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use self::catalog::DescribedRegistry;
pub(crate) use self::catalog::Description;
pub(crate) use self::cloud::DriverMetrics;
pub(crate) use self::cluster_access::AccessOutcome;
use self::cluster_access::ClusterAccess;
use self::queue::QueueFamilies;
pub(crate) use self::queue::QueueMetrics;
use self::samples::Samples;

/// Each `with_label_values` in this module passes as many values as its family has labels.
pub(crate) struct Metrics {
    registry: DescribedRegistry,
    pub(crate) cloud: Arc<DriverMetrics>,
    pub(crate) access: ClusterAccess,
    pub(crate) dry_run_actions: IntCounterVec,
    queues: QueueFamilies,
    requests: IntCounterVec,
    request_latency: HistogramVec,
    scrape_failures: IntCounterVec,
    /// The samples that plans have reported. Those that the engine computes at each scrape are not
    /// kept.
    recorded: Mutex<Samples>,
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let registry = DescribedRegistry::default();
        Ok(Self {
            cloud: Arc::new(DriverMetrics::new(&registry)?),
            access: ClusterAccess::new(&registry)?,
            dry_run_actions: counter!(
                "mcm_dry_run_actions_total",
                "What a dry run has logged and not done: create, patch, delete, evict, call, event.",
                &["action"],
                registry
            )?,
            queues: QueueFamilies::new(&registry)?,
            requests: counter!(
                "rest_client_requests_total",
                "Requests to API servers. Without an answer, the code is <error>.",
                &["code", "method", "host"],
                registry
            )?,
            request_latency: histogram!(
                "rest_client_request_latency_seconds",
                "Time until an API server began to answer, without watches and the rate limit.",
                &["verb", "url"],
                exponential_buckets(0.001, 2.0, 10)?,
                registry
            )?,
            scrape_failures: counter!(
                "mcm_misc_scrape_failure_total",
                "Scrapes that lacked the metrics of objects or of the provider.",
                &["binary", "kind"],
                registry
            )?,
            recorded: Mutex::default(),
            registry,
        })
    }

    /// Describes all metrics but those of the engine and of the default registry.
    pub(crate) fn descriptions(&self) -> Vec<Description> {
        self.registry.descriptions()
    }

    pub(crate) fn queue(&self, name: &str) -> QueueMetrics {
        self.queues.of(name)
    }

    pub(crate) fn count_request(&self, code: Option<StatusCode>, method: &Method, host: &str) {
        let code = code.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.with_label_values(&[code, method.as_str(), host]).inc();
    }

    pub(crate) fn time_request(&self, method: &Method, url: &str, time: Duration) {
        self.request_latency.with_label_values(&[method.as_str(), url]).observe(time.as_secs_f64());
    }

    /// Makes the counter begin at 0.
    pub(crate) fn expect_scrape_failures(&self, binary: &str, kind: &str) {
        self.scrape_failures.with_label_values(&[binary, kind]);
    }

    pub(crate) fn count_scrape_failure(&self, binary: &str, kind: &str) {
        self.scrape_failures.with_label_values(&[binary, kind]).inc();
    }

    pub(crate) fn record_sample(&self, sample: Sample) {
        self.recorded.lock().add(sample);
    }

    /// The engine's metrics in text form: its current samples on top of the recorded ones.
    pub(crate) fn render_engine(&self, current: Vec<Sample>) -> Result<String> {
        let mut samples = self.recorded.lock().clone();
        current.into_iter().for_each(|sample| samples.add(sample));
        encode(&samples.into_families()?)
    }

    /// All metrics but the engine's. The default registry has those of the process and a provider's
    /// own.
    pub(crate) fn render_process(&self) -> Result<String> {
        self.access.measure(Instant::now());
        Ok(encode(&self.registry.gather())? + &encode(&prometheus::gather())?)
    }
}

fn encode(families: &[MetricFamily]) -> Result<String> {
    TextEncoder::new().encode_to_string(families)
}

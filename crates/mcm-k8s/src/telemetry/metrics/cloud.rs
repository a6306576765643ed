//! The metrics of driver calls, and of the requests that a driver makes to its cloud.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use mcm_provider::Code;
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounterVec, register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use super::catalog::DescribedRegistry;
use crate::BoxError;

type Scrape = BoxFuture<'static, Result<String, BoxError>>;

struct Source(Box<dyn Fn() -> Scrape + Send>);

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

/// Lets a driver report its requests to the cloud, for the `mcm_cloud_api_` metrics.
///
/// The controller measures the driver's calls by itself. Metrics of a provider's own belong in
/// the default registry of the `prometheus` crate, which `/metrics` includes.
#[derive(Clone, Debug)]
pub struct CloudMetrics {
    requests: IntCounterVec,
    failed_requests: IntCounterVec,
    request_time: HistogramVec,
    failed_calls: IntCounterVec,
    call_time: HistogramVec,
    remote: Arc<Mutex<Option<Source>>>,
    last_provider: Arc<Mutex<String>>,
}

impl CloudMetrics {
    /// Metrics that are served nowhere, for the tests of a driver.
    pub fn detached() -> Result<Self, BoxError> {
        Ok(Self::new(&DescribedRegistry::new())?)
    }

    pub(super) fn new(registry: &DescribedRegistry) -> prometheus::Result<Self> {
        let full = |name: &str| format!("mcm_cloud_api_{name}");
        let counter = |name, help: &str, labels| counter!(full(name), help, labels, registry);
        let histogram = |name, help: &str, labels| histogram!(full(name), help, labels, registry);
        let by_service: &[&str] = &["provider", "service"];
        Ok(Self {
            requests: counter(
                "requests_total",
                "Requests to the cloud that succeeded.",
                by_service,
            )?,
            failed_requests: counter(
                "requests_failed_total",
                "Requests to the cloud that failed.",
                by_service,
            )?,
            request_time: histogram(
                "api_request_duration_seconds",
                "Length of requests to the cloud that succeeded.",
                by_service,
            )?,
            failed_calls: counter(
                "driver_requests_failed_total",
                "Driver calls that failed, by the number of their code.",
                &["provider", "operation", "error_code"],
            )?,
            call_time: histogram(
                "driver_request_duration_seconds",
                "Length of driver calls that succeeded.",
                &["provider", "operation"],
            )?,
            remote: Arc::default(),
            last_provider: Arc::default(),
        })
    }

    /// Counts a request to one of the cloud's services that succeeded after `time`.
    pub fn request_succeeded(&self, provider: &str, service: &str, time: Duration) {
        self.requests.with_label_values(&[provider, service]).inc();
        self.request_time.with_label_values(&[provider, service]).observe(time.as_secs_f64());
    }

    /// Counts a request to one of the cloud's services that failed.
    pub fn request_failed(&self, provider: &str, service: &str) {
        self.failed_requests.with_label_values(&[provider, service]).inc();
    }

    /// For a driver in another process: each scrape of `/metrics` calls `scrape` for Prometheus'
    /// text format, and includes those of its `mcm_cloud_api_` families that are not fed here.
    ///
    /// A text that is late, malformed or not to be had is left out, and counted as a failure.
    pub fn merge_from<F>(&self, scrape: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        *self.remote.lock() = Some(Source(Box::new(move || Box::pin(scrape()))));
    }

    pub(crate) fn scrape_remote(&self) -> Option<Scrape> {
        self.remote.lock().as_ref().map(|source| source.0())
    }

    /// In lower case, as Gardener's drivers spell it. A call without a class has the last one's.
    pub(crate) fn provider_label(&self, of_class: Option<&str>) -> String {
        let mut last = self.last_provider.lock();
        if let Some(provider) = of_class {
            *last = provider.to_lowercase();
        }
        last.clone()
    }

    pub(crate) fn call_succeeded(&self, provider: &str, operation: &str, time: Duration) {
        self.call_time.with_label_values(&[provider, operation]).observe(time.as_secs_f64());
    }

    pub(crate) fn call_failed(&self, provider: &str, operation: &str, code: Code) {
        let number = (code as i32).to_string();
        self.failed_calls.with_label_values(&[provider, operation, &number]).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::metrics::Metrics;

    #[test]
    fn what_a_driver_reports_is_exposed() {
        let metrics = Metrics::new().unwrap();
        metrics.cloud.request_succeeded("aws", "ec2", Duration::from_millis(250));
        metrics.cloud.request_failed("aws", "ec2");
        let text = metrics.render_process().unwrap();
        for (name, value) in [
            ("requests_total", "1"),
            ("requests_failed_total", "1"),
            ("api_request_duration_seconds_sum", "0.25"),
        ] {
            let series =
                format!("mcm_cloud_api_{name}{{provider=\"aws\",service=\"ec2\"}} {value}");
            assert!(text.lines().any(|line| line == series), "{series} is not in {text}");
        }
    }
}

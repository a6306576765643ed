//! The metrics of driver calls, and of the requests that a driver makes to its cloud.

use std::time::Duration;

use mcm_provider::{CloudMetricsSink, Code, RemoteScrape};
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounterVec, register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use super::catalog::DescribedRegistry;

pub(crate) struct DriverMetrics {
    requests: IntCounterVec,
    failed_requests: IntCounterVec,
    request_time: HistogramVec,
    failed_calls: IntCounterVec,
    call_time: HistogramVec,
    remote: Mutex<Option<Box<dyn Fn() -> RemoteScrape + Send>>>,
    last_provider: Mutex<String>,
}

impl CloudMetricsSink for DriverMetrics {
    fn record_request(&self, provider: &str, service: &str, time: Option<Duration>) {
        let labels = &[provider, service];
        let Some(time) = time else { return self.failed_requests.with_label_values(labels).inc() };
        self.requests.with_label_values(labels).inc();
        self.request_time.with_label_values(labels).observe(time.as_secs_f64());
    }

    fn merge_from(&self, scrape: Box<dyn Fn() -> RemoteScrape + Send>) {
        *self.remote.lock() = Some(scrape);
    }
}

impl DriverMetrics {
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
            remote: Mutex::default(),
            last_provider: Mutex::default(),
        })
    }

    pub(crate) fn scrape_remote(&self) -> Option<RemoteScrape> {
        self.remote.lock().as_ref().map(|scrape| scrape())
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
        let cloud = mcm_provider::CloudMetrics::new(metrics.cloud.clone());
        cloud.request_succeeded("aws", "ec2", Duration::from_millis(250));
        cloud.request_failed("aws", "ec2");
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

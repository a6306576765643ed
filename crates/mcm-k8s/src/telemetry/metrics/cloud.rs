//! The metrics of driver calls, and of the requests that a driver makes to its cloud.

use std::collections::BTreeSet;
use std::time::Duration;

use mcm_core::COMMON_ERROR_CODES;
use mcm_provider::{CloudMetricsSink, Code, RemoteScrape};
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounterVec, IntGaugeVec, register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};

use super::catalog::DescribedRegistry;

pub(crate) struct DriverMetrics {
    requests: IntCounterVec,
    failed_requests: IntCounterVec,
    request_time: HistogramVec,
    failed_calls: IntCounterVec,
    call_time: HistogramVec,
    code_names: IntGaugeVec,
    remote: Mutex<Option<Box<dyn Fn() -> RemoteScrape + Send>>>,
    last_provider: Mutex<String>,
    /// The providers whose series have begun.
    expected: Mutex<BTreeSet<String>>,
}

impl CloudMetricsSink for DriverMetrics {
    fn record_request(&self, provider: &str, service: &str, time: Option<Duration>) {
        let labels = &[provider, service];
        // Both counters begin with a service's first request.
        let [succeeded, failed] =
            [&self.requests, &self.failed_requests].map(|it| it.with_label_values(labels));
        let Some(time) = time else { return failed.inc() };
        succeeded.inc();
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
                "Duration of requests to the cloud that succeeded.",
                by_service,
            )?,
            failed_calls: counter(
                "driver_requests_failed_total",
                "Driver calls that failed, by the number of their code.",
                &["provider", "operation", "error_code"],
            )?,
            call_time: histogram(
                "driver_request_duration_seconds",
                "Duration of driver calls that succeeded.",
                &["provider", "operation"],
            )?,
            code_names: gauge!(
                full("driver_error_code_info"),
                "Always 1. The labels give the name for each number in error_code.",
                &["error_code", "code"],
                registry
            )?,
            remote: Mutex::default(),
            last_provider: Mutex::default(),
            expected: Mutex::default(),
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

    /// Makes the series of a provider begin at 0, before its first call ends.
    pub(crate) fn expect_calls(&self, provider: &str, operations: &[&str]) {
        if !self.expected.lock().insert(provider.to_owned()) {
            return;
        }
        for code in Code::ALL {
            self.code_names.with_label_values(&[&number(*code), code.as_str()]).set(1);
        }
        for operation in operations {
            self.call_time.with_label_values(&[provider, operation]);
            for code in COMMON_ERROR_CODES.into_iter().chain([Code::NotFound]) {
                self.failed_calls.with_label_values(&[provider, operation, &number(code)]);
            }
        }
    }

    pub(crate) fn call_succeeded(&self, provider: &str, operation: &str, time: Duration) {
        self.call_time.with_label_values(&[provider, operation]).observe(time.as_secs_f64());
    }

    pub(crate) fn call_failed(&self, provider: &str, operation: &str, code: Code) {
        self.failed_calls.with_label_values(&[provider, operation, &number(code)]).inc();
    }
}

fn number(code: Code) -> String {
    (code as i32).to_string()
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

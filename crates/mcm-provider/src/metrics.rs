//! How a driver reports its requests to the cloud.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// Why a driver could not be set up. Its text is logged, so it must hold no secret.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A running scrape of another process's metrics, in Prometheus' text format.
pub type RemoteScrape = Pin<Box<dyn Future<Output = Result<String, BoxError>> + Send>>;

/// Lets a driver report its requests to the cloud, for the `mcm_cloud_api_` metrics.
///
/// The controller measures the driver's calls by itself. Metrics of a provider's own belong in
/// the default registry of the `prometheus` crate, which `/metrics` includes.
#[derive(Clone)]
pub struct CloudMetrics(Option<Arc<dyn CloudMetricsSink>>);

/// Receives what is reported to [`CloudMetrics`]. The controller implements this.
pub trait CloudMetricsSink: Send + Sync {
    /// Counts a request. `time` is `None` if it failed.
    fn record_request(&self, provider: &str, service: &str, time: Option<Duration>);

    /// See [`CloudMetrics::merge_from`].
    fn merge_from(&self, scrape: Box<dyn Fn() -> RemoteScrape + Send>);
}

impl CloudMetrics {
    /// Metrics that go to `sink`.
    pub fn new(sink: Arc<dyn CloudMetricsSink>) -> Self {
        Self(Some(sink))
    }

    /// Metrics that are served nowhere, for the tests of a driver.
    pub fn detached() -> Result<Self, BoxError> {
        Ok(Self(None))
    }

    /// Counts a request to one of the cloud's services that succeeded after `time`.
    pub fn request_succeeded(&self, provider: &str, service: &str, time: Duration) {
        self.0.iter().for_each(|sink| sink.record_request(provider, service, Some(time)));
    }

    /// Counts a request to one of the cloud's services that failed.
    pub fn request_failed(&self, provider: &str, service: &str) {
        self.0.iter().for_each(|sink| sink.record_request(provider, service, None));
    }

    /// For a driver in another process: each scrape of `/metrics` calls `scrape` for Prometheus'
    /// text format, and includes those of its `mcm_cloud_api_` families that are not fed here.
    ///
    /// A text that is late, malformed or unavailable is left out, and counted as a failure.
    pub fn merge_from<F>(&self, scrape: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        if let Some(sink) = &self.0 {
            sink.merge_from(Box::new(move || Box::pin(scrape())));
        }
    }
}

impl fmt::Debug for CloudMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudMetrics").finish_non_exhaustive()
    }
}

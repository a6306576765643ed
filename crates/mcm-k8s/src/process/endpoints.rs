//! Health and metrics over HTTP.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::BoxError;
use crate::runtime::identity::ControllerIdentity;
use crate::runtime::runner::Runner;
use crate::telemetry::metrics::{Metrics, remote};
use crate::telemetry::watchdog::Watchdog;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);
const TEXT: &str = "text/plain; charset=utf-8";

/// Where the process is in its life cycle, for the readiness probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ProcessPhase {
    Starting,
    Electing,
    StandingBy,
    Leading,
    Stopping,
}

pub(crate) struct HttpEndpoints {
    pub(crate) identity: &'static ControllerIdentity,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) phase: Mutex<ProcessPhase>,
    pub(crate) runner: OnceLock<Arc<Runner>>,
    /// The runtime on which the engine's lock may be waited for.
    pub(crate) work: Handle,
}

impl HttpEndpoints {
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                continue;
            };
            let endpoints = self.clone();
            let service = service_fn(move |request| endpoints.clone().respond(request));
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(timeout(CONNECTION_TIMEOUT, connection));
        }
    }

    async fn respond<B>(
        self: Arc<Self>,
        request: Request<B>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (code, content_type, body) = match request.uri().path() {
            "/healthz" => match self.watchdog.overdue(Instant::now()) {
                None => (StatusCode::OK, TEXT, "OK".to_owned()),
                Some(what) => {
                    tracing::error!("unhealthy: {what} is stuck");
                    (StatusCode::INTERNAL_SERVER_ERROR, TEXT, "Unhealthy".to_owned())
                }
            },
            "/readyz" => match self.unready_reason() {
                None => (StatusCode::OK, TEXT, "OK".to_owned()),
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, reason.to_owned()),
            },
            "/metrics" => match self.scrape().await {
                Ok(text) => (StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
            },
            "/configz" => (StatusCode::OK, "application/json", "{}".to_owned()),
            _ => (StatusCode::NOT_FOUND, TEXT, "Not Found".to_owned()),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = code;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        Ok(response)
    }

    /// A standby is ready, or else a rolling update of the controller could never end.
    fn unready_reason(&self) -> Option<&'static str> {
        match *self.phase.lock() {
            ProcessPhase::Starting => Some("waiting for the provider"),
            ProcessPhase::Electing => Some("waiting for the Lease"),
            ProcessPhase::StandingBy => None,
            ProcessPhase::Leading if self.runner.get().is_some_and(|runner| runner.is_ready()) => {
                None
            }
            ProcessPhase::Leading => Some("waiting for the caches"),
            ProcessPhase::Stopping => Some("stopping"),
        }
    }

    /// Leaves out the engine's metrics if the engine is stuck, since the other metrics then matter
    /// most.
    async fn scrape(&self) -> prometheus::Result<String> {
        let mut text = String::new();
        if let Some(runner) = self.runner.get().cloned() {
            runner.measure_queues();
            let metrics = self.metrics.clone();
            let rendering = self.work.spawn(async move { metrics.render_engine(runner.samples()) });
            match timeout(ENGINE_TIMEOUT, rendering).await {
                Ok(Ok(Ok(rendered))) => text = rendered,
                error => {
                    tracing::warn!("a scrape lacks the metrics of objects: {error:?}");
                    for kind in self.identity.scraped_kinds {
                        self.metrics.count_scrape_failure(self.identity.binary_label, kind);
                    }
                }
            }
        }
        let mut own = self.metrics.render_process()?;
        match self.scrape_provider(&own).await {
            Ok(additions) => own += &additions,
            Err(cause) => {
                tracing::warn!("a scrape lacks the provider's metrics: {cause}");
                self.metrics.count_scrape_failure(self.identity.binary_label, "Provider-metrics");
            }
        }
        Ok(text + &own)
    }

    async fn scrape_provider(&self, own: &str) -> Result<String, BoxError> {
        let Some(scrape) = self.metrics.cloud.scrape_remote() else { return Ok(String::new()) };
        let own = own.to_owned();
        // The inner deadline ends the task, and the outer one holds if the runtime is stuck.
        let merging = self.work.spawn(timeout(PROVIDER_TIMEOUT, async move {
            Ok::<_, BoxError>(remote::additions(&own, &scrape.await?)?)
        }));
        timeout(PROVIDER_TIMEOUT, merging).await???
    }
}

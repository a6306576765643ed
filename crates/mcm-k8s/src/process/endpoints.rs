//! Health and metrics over HTTP.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::any;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mcm_core::Sample;
use mcm_provider::BoxError;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::runtime::identity::ControllerIdentity;
use crate::runtime::runner::Runner;
use crate::telemetry::metrics::{Metrics, remote};
use crate::telemetry::watchdog::Watchdog;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(2);
/// Outlasts the few refusals of an API server that is starting.
const UNREADY_AFTER_REFUSAL: Duration = Duration::from_secs(10);
const PROVIDER_METRICS: &str = "Provider-metrics";
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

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
        for kind in self.identity.scraped_kinds {
            self.metrics.expect_scrape_failures(self.identity.binary_label, kind);
        }
        let routes = Router::new()
            .route("/healthz", any(Self::healthz))
            .route("/readyz", any(Self::readyz))
            .route("/metrics", any(Self::metrics))
            .route("/configz", any(([(CONTENT_TYPE, "application/json")], "{}")))
            .fallback((StatusCode::NOT_FOUND, "Not Found"))
            .with_state(self);
        // `axum::serve` has no timeouts, so idle clients could use up the file descriptors.
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                continue;
            };
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
            tokio::spawn(timeout(CONNECTION_TIMEOUT, connection));
        }
    }

    async fn healthz(State(this): State<Arc<Self>>) -> impl IntoResponse {
        let Some(what) = this.watchdog.overdue(Instant::now()) else { return Ok("OK") };
        tracing::error!("unhealthy: {what} is stuck");
        Err((StatusCode::INTERNAL_SERVER_ERROR, "Unhealthy"))
    }

    async fn readyz(State(this): State<Arc<Self>>) -> impl IntoResponse {
        // An unreachable cluster leaves the process ready, since another replica would fare no
        // better. A refusal is about this pod's credentials or roles.
        let cluster = this.metrics.access.locked_out_of(UNREADY_AFTER_REFUSAL, Instant::now());
        let refusal = || cluster.map(|cluster| format!("refused by the {cluster} cluster"));
        let why = this.unready_reason().map(str::to_owned).or_else(refusal);
        why.map_or(Ok("OK"), |why| Err((StatusCode::SERVICE_UNAVAILABLE, why)))
    }

    async fn metrics(State(this): State<Arc<Self>>) -> impl IntoResponse {
        match this.scrape().await {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    }

    /// A standby is ready, or else a rolling update of the controller could never end.
    pub(super) fn unready_reason(&self) -> Option<&'static str> {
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
                self.metrics.count_scrape_failure(self.identity.binary_label, PROVIDER_METRICS);
            }
        }
        Ok(text + &own)
    }

    /// The engine's metrics, or none if it has not started or is stuck.
    pub(super) async fn engine_samples(&self) -> Vec<Sample> {
        let Some(runner) = self.runner.get().cloned() else { return Vec::new() };
        let sampling = timeout(ENGINE_TIMEOUT, self.work.spawn(async move { runner.samples() }));
        sampling.await.ok().and_then(Result::ok).unwrap_or_default()
    }

    async fn scrape_provider(&self, own: &str) -> Result<String, BoxError> {
        let Some(scrape) = self.metrics.cloud.scrape_remote() else { return Ok(String::new()) };
        self.metrics.expect_scrape_failures(self.identity.binary_label, PROVIDER_METRICS);
        let own = own.to_owned();
        // The inner deadline ends the task, and the outer one holds if the runtime is stuck.
        let merging = self.work.spawn(timeout(PROVIDER_TIMEOUT, async move {
            Ok::<_, BoxError>(remote::additions(&own, &scrape.await?)?)
        }));
        timeout(PROVIDER_TIMEOUT, merging).await???
    }
}

//! Sends requests to one API server, with credentials, a rate limit and a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::client::Body;
use mcm_core::{Detail, Side};

use super::access;
use super::error::RequestError;
use super::kubeconfig::{ClusterConfig, KubeconfigError};
use super::rate_limiter::RateLimiter;
use super::retry_after::{ServerPauses, requested_pause};
use super::route::{ApiRequest, RbacVerb};
use super::soft_semaphore::SoftSemaphore;
use super::tls_files::ReloadingClient;
use super::token::TokenFile;
use super::write_fence::WriteFence;
use crate::telemetry::log::LogThrottle;
use crate::telemetry::metrics::{AccessOutcome, Metrics};
use crate::telemetry::watchdog::Watchdog;

const DEADLINE: Duration = Duration::from_secs(60);
/// Limited because each request in flight needs its own TLS connection, with a handshake and
/// buffers.
const CONCURRENT_REQUESTS: usize = 8;
const MAX_WAIT_FOR_PERMIT: Duration = Duration::from_secs(1);

/// What all connections of a process have in common.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) user_agent: String,
    /// The namespace in the control cluster.
    pub(crate) namespace: String,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) watchdog: Arc<Watchdog>,
    /// No request but a `GET` leaves the process.
    pub(crate) read_only: bool,
}

pub(crate) struct Connection {
    shared: Connector,
    client: ReloadingClient,
    side: Side,
    host: String,
    pub(super) token: Option<Arc<TokenFile>>,
    limiter: Option<RateLimiter>,
    pub(super) pauses: ServerPauses,
    in_flight: SoftSemaphore,
    fence: Option<WriteFence>,
    deadline: Duration,
    log_throttle: LogThrottle,
    errors: Arc<AtomicU64>,
}

impl Connector {
    pub(crate) fn connect(
        &self,
        side: Side,
        cluster: &ClusterConfig,
    ) -> Result<Connection, KubeconfigError> {
        let connection = self.over(side, ReloadingClient::new(cluster)?, cluster.host());
        Ok(Connection { token: cluster.token.clone(), ..connection })
    }

    pub(super) fn over(&self, side: Side, client: ReloadingClient, host: String) -> Connection {
        Connection {
            shared: self.clone(),
            client,
            side,
            host,
            token: None,
            limiter: None,
            pauses: ServerPauses::default(),
            in_flight: SoftSemaphore::new(CONCURRENT_REQUESTS, MAX_WAIT_FOR_PERMIT),
            fence: None,
            deadline: DEADLINE,
            log_throttle: LogThrottle::default(),
            errors: Arc::default(),
        }
    }
}

impl Connection {
    pub(crate) fn with_limiter(self, limiter: RateLimiter) -> Self {
        Self { limiter: Some(limiter), ..self }
    }

    /// Holds back every write while the fence is closed.
    pub(crate) fn with_fence(self, fence: WriteFence) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// Counts each error that is passed to `log_error`.
    pub(crate) fn with_error_counter(self, errors: Arc<AtomicU64>) -> Self {
        Self { errors, ..self }
    }

    pub(crate) fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The namespace in the control cluster.
    pub(crate) fn namespace(&self) -> &str {
        &self.shared.namespace
    }

    /// Returns the body of a successful response. The waits for `Retry-After` and for the rate
    /// limit do not count towards the deadline.
    pub(crate) async fn send(&self, operation: &ApiRequest) -> Result<Bytes, RequestError> {
        self.pauses.wait(&operation.route).await;
        if let Some(limiter) = &self.limiter {
            limiter.wait().await;
        }
        let _permit = self.in_flight.acquire().await;
        if let Some(fence) = &self.fence
            && operation.verb.method() != Method::GET
        {
            fence.wait_until_open().await;
        }
        let _tracked = self.shared.watchdog.track("a worker's request", self.deadline);
        let exchange = async { self.read(operation, self.open(operation).await?).await };
        tokio::time::timeout(self.deadline, exchange).await.unwrap_or_else(|_| {
            self.shared.metrics.count_request(None, &operation.verb.method(), &self.host);
            self.record_access(operation, AccessOutcome::Unanswered);
            let message = format!("no answer within {}", humantime::format_duration(self.deadline));
            Err(RequestError::in_doubt(&self.attempt(operation), message))
        })
    }

    /// Returns the unread body of a successful response, without rate limit or deadline. Repeats
    /// the request after a 401 if the token or the certificates have changed.
    pub(super) async fn open(&self, operation: &ApiRequest) -> Result<Body, RequestError> {
        let token = self.token.as_ref().map(|file| file.header());
        let generation = self.client.generation();
        let mut response = self.transmit(operation, token.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let rotated = self.token.as_ref().map(|file| file.read_again());
            self.client.read_again();
            if rotated != token || self.client.generation() != generation {
                response = self.transmit(operation, rotated).await?;
            }
        }
        let code = response.status();
        if code.is_success() {
            self.record_access(operation, AccessOutcome::Admitted);
            return Ok(response.into_body());
        }
        let pause = requested_pause(code, response.headers(), Timestamp::now());
        let body = self.read(operation, response.into_body()).await?;
        let error = RequestError::answered(&self.attempt(operation), code, &body);
        if let Some(outcome) = access::outcome_of(operation, &error) {
            self.record_access(operation, outcome);
        }
        // A disruption budget's answer is about one pod, whose drain has its own wait.
        let detail = || error.clone().into_api_error(&operation.route).detail;
        if let Some(pause) = pause.filter(|_| detail() != Some(Detail::DisruptionBudget)) {
            self.pauses.add(&operation.route, pause);
        }
        Err(error)
    }

    async fn transmit(
        &self,
        operation: &ApiRequest,
        token: Option<HeaderValue>,
    ) -> Result<Response<Body>, RequestError> {
        let request = self.encode(operation, token);
        let request =
            request.map_err(|why| RequestError::unsendable(&self.attempt(operation), why))?;
        let (method, start) = (request.method().clone(), Instant::now());
        let response = self.client.get().send(request).await;
        if response.is_err() {
            // The server's certificate may come from a new authority.
            self.client.read_again();
            self.record_access(operation, AccessOutcome::Unanswered);
        }

        let metrics = &self.shared.metrics;
        metrics.count_request(response.as_ref().ok().map(Response::status), &method, &self.host);
        if operation.verb != RbacVerb::Watch {
            let url = format!("{}{}", self.host, operation.route.template());
            metrics.time_request(&method, &url, start.elapsed());
        }
        response.map_err(|error| RequestError::broken(&self.attempt(operation), &error))
    }

    fn record_access(&self, operation: &ApiRequest, outcome: AccessOutcome) {
        let request = || access::permission(operation);
        self.shared.metrics.access.record(self.side, request, outcome, Instant::now());
    }

    fn encode(
        &self,
        operation: &ApiRequest,
        token: Option<HeaderValue>,
    ) -> Result<Request<Body>, String> {
        if self.shared.read_only && operation.verb.method() != Method::GET {
            return Err("a dry run changes nothing".to_owned());
        }
        let mut request = Request::builder()
            .method(operation.verb.method())
            .uri(operation.uri()?)
            .header(header::USER_AGENT, &self.shared.user_agent)
            .header(header::ACCEPT, "application/json");
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, token);
        }
        if operation.verb == RbacVerb::Patch {
            request = request.header(header::CONTENT_TYPE, "application/merge-patch+json");
        } else if !operation.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        request.body(Body::from(operation.body.clone())).map_err(|error| error.to_string())
    }

    async fn read(&self, operation: &ApiRequest, body: Body) -> Result<Bytes, RequestError> {
        let collected = body.collect().await;
        Ok(collected
            .map_err(|error| RequestError::broken(&self.attempt(operation), &error))?
            .to_bytes())
    }

    /// Names the request and the cluster, for the start of an error message.
    pub(crate) fn attempt(&self, operation: &ApiRequest) -> String {
        let cluster = if self.side == Side::Control { "control" } else { "target" };
        format!("{operation} in the {cluster} cluster at {}", self.host)
    }

    /// Logs an error, unless the same request failed in the same way within the last minute.
    pub(crate) fn log_error(&self, error: &RequestError) {
        self.errors.fetch_add(1, Ordering::Relaxed);
        if self.log_throttle.is_due(error.throttle_key()) {
            tracing::warn!("{error}");
        }
    }
}

//! Sends requests to one API server, with credentials, a rate limit and a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use mcm_core::Side;

use super::failure::Failure;
use super::kubeconfig::{Access, KubeconfigError};
use super::limiter::Limiter;
use super::route::{Operation, Verb};
use super::soft_semaphore::Gate;
use super::token::TokenFile;
use super::write_fence::Mandate;
use crate::telemetry::log::Complaints;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::watchdog::Watchdog;

const DEADLINE: Duration = Duration::from_secs(60);
/// Each request in flight takes a TLS connection of its own, with a handshake and buffers.
const REQUESTS_AT_ONCE: usize = 12;
const LONGEST_WAIT_FOR_OTHERS: Duration = Duration::from_secs(1);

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
    client: Client,
    side: Side,
    host: String,
    pub(super) token: Option<Arc<TokenFile>>,
    limiter: Option<Limiter>,
    in_flight: Gate,
    mandate: Option<Mandate>,
    deadline: Duration,
    complaints: Complaints,
}

impl Connector {
    pub(crate) fn connect(
        &self,
        side: Side,
        access: &Access,
    ) -> Result<Connection, KubeconfigError> {
        let connection = self.over(side, access.client()?, access.host());
        Ok(Connection { token: access.token.clone(), ..connection })
    }

    pub(super) fn over(&self, side: Side, client: Client, host: String) -> Connection {
        Connection {
            shared: self.clone(),
            client,
            side,
            host,
            token: None,
            limiter: None,
            in_flight: Gate::new(REQUESTS_AT_ONCE, LONGEST_WAIT_FOR_OTHERS),
            mandate: None,
            deadline: DEADLINE,
            complaints: Complaints::default(),
        }
    }
}

impl Connection {
    pub(crate) fn with_limiter(self, limiter: Limiter) -> Self {
        Self { limiter: Some(limiter), ..self }
    }

    /// Holds back every write while the mandate is not valid.
    pub(crate) fn with_mandate(self, mandate: Mandate) -> Self {
        Self { mandate: Some(mandate), ..self }
    }

    pub(crate) fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The namespace in the control cluster.
    pub(crate) fn namespace(&self) -> &str {
        &self.shared.namespace
    }

    /// Returns the body of a successful answer. The deadline runs once the rate limit allows.
    pub(crate) async fn send(&self, operation: &Operation) -> Result<Bytes, Failure> {
        if let Some(limiter) = &self.limiter {
            limiter.wait().await;
        }
        let _place = self.in_flight.enter().await;
        if let Some(mandate) = &self.mandate
            && operation.verb.method() != Method::GET
        {
            mandate.wait_until_valid().await;
        }
        let _watched = self.shared.watchdog.expect_end("a worker's request", self.deadline);
        let exchange = async { self.read(operation, self.open(operation).await?).await };
        tokio::time::timeout(self.deadline, exchange).await.unwrap_or_else(|_| {
            self.shared.metrics.count_request(None, &operation.verb.method(), &self.host);
            let message = format!("no answer within {:?}", self.deadline);
            Err(Failure::in_doubt(self.attempt(operation), message))
        })
    }

    /// Returns the still unread body of a successful answer, without rate limit or deadline.
    pub(super) async fn open(&self, operation: &Operation) -> Result<Body, Failure> {
        let token = self.token.as_ref().map(|file| file.header());
        let mut response = self.transmit(operation, token.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let rotated = self.token.as_ref().map(|file| file.read_again());
            if rotated != token {
                response = self.transmit(operation, rotated).await?;
            }
        }
        let code = response.status();
        if code.is_success() {
            return Ok(response.into_body());
        }
        let body = self.read(operation, response.into_body()).await?;
        Err(Failure::answered(self.attempt(operation), code, &body))
    }

    async fn transmit(
        &self,
        operation: &Operation,
        token: Option<HeaderValue>,
    ) -> Result<Response<Body>, Failure> {
        let request = self.encode(operation, token);
        let request = request.map_err(|why| Failure::unsendable(self.attempt(operation), why))?;
        let (method, start) = (request.method().clone(), Instant::now());
        let response = self.client.send(request).await;

        let metrics = &self.shared.metrics;
        metrics.count_request(response.as_ref().ok().map(Response::status), &method, &self.host);
        if operation.verb != Verb::Watch {
            let url = format!("{}{}", self.host, operation.route.template());
            metrics.time_request(&method, &url, start.elapsed());
        }
        response.map_err(|error| Failure::broken(self.attempt(operation), &error))
    }

    fn encode(
        &self,
        operation: &Operation,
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
        if operation.verb == Verb::Patch {
            request = request.header(header::CONTENT_TYPE, "application/merge-patch+json");
        } else if !operation.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        request.body(Body::from(operation.body.clone())).map_err(|error| error.to_string())
    }

    async fn read(&self, operation: &Operation, body: Body) -> Result<Bytes, Failure> {
        let collected = body.collect().await;
        Ok(collected.map_err(|error| Failure::broken(self.attempt(operation), &error))?.to_bytes())
    }

    /// What a failure's text starts with.
    pub(crate) fn attempt(&self, operation: &Operation) -> String {
        let cluster = if self.side == Side::Control { "control" } else { "target" };
        format!("{operation} in the {cluster} cluster at {}", self.host)
    }

    /// Logs a failure, unless one like it was logged a short while ago.
    pub(crate) fn complain(&self, failure: &Failure) {
        if self.complaints.is_due(failure.topic()) {
            tracing::warn!("{failure}");
        }
    }
}

//! A mock API server: the test receives each request and writes its response.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::response::Builder;
use http::{HeaderMap, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::client::Body;
use mcm_core::Side;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::tls_files::ReloadingClient;
use super::{Connection, Connector};
use crate::telemetry::metrics::Metrics;

pub(crate) struct MockServer(mpsc::UnboundedReceiver<PendingRequest>);

/// A request that waits for its answer. Dropping it breaks the connection.
pub(crate) struct PendingRequest {
    /// The method, the path and the query.
    pub(crate) line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
    answer: oneshot::Sender<(Builder, mpsc::UnboundedReceiver<Bytes>)>,
}

/// The body of an answer. Dropping it ends the body.
pub(crate) struct ResponseBody(mpsc::UnboundedSender<Bytes>);

pub(crate) fn connect() -> (Connection, MockServer) {
    connect_with(|_| {})
}

pub(crate) fn connect_with(change: impl FnOnce(&mut Connector)) -> (Connection, MockServer) {
    let (requests, received) = mpsc::unbounded_channel();
    let service = tower::service_fn(move |request: Request<Body>| {
        let requests = requests.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let (answer, answered) = oneshot::channel();
            let line = format!("{} {}", head.method, head.uri);
            let _ = requests.send(PendingRequest { line, headers: head.headers, body, answer });
            let (head, mut chunks) = answered.await.map_err(|_| io::Error::other("hung up"))?;
            let frames = futures::stream::poll_fn(move |context| chunks.poll_recv(context));
            let body = StreamBody::new(frames.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))));
            io::Result::Ok(head.body(body).unwrap())
        }
    });
    let mut connector = Connector {
        user_agent: "test/1".to_owned(),
        namespace: "shoot".to_owned(),
        metrics: Arc::new(Metrics::new().unwrap()),
        watchdog: Arc::default(),
        read_only: false,
    };
    change(&mut connector);
    let client = ReloadingClient::fixed(kube::Client::new(service, "default"));
    (connector.over(Side::Control, client, "api".to_owned()), MockServer(received))
}

pub(crate) fn status(code: u16, reason: &str, details: Value) -> Value {
    json!({
        "kind": "Status", "status": "Failure", "code": code,
        "reason": reason, "message": "No.", "details": details,
    })
}

impl MockServer {
    /// The next request, which must contain `text` in its first line.
    pub(crate) async fn expect(&mut self, text: &str) -> PendingRequest {
        let next = tokio::time::timeout(std::time::Duration::from_secs(60), self.0.recv()).await;
        let pending = next.ok().flatten().unwrap_or_else(|| panic!("no request with {text}"));
        assert!(pending.line.contains(text), "{} is no request with {text}", pending.line);
        pending
    }

    pub(crate) fn has_no_request(&self) -> bool {
        self.0.is_empty()
    }
}

impl PendingRequest {
    pub(crate) fn answer(self, code: u16, body: impl ToString) {
        self.stream(code).send(body);
    }

    pub(crate) fn ask_to_retry_after(self, seconds: u64, body: impl ToString) {
        let head = Response::builder().status(429).header(header::RETRY_AFTER, seconds);
        self.respond(head).send(body);
    }

    pub(crate) fn stream(self, code: u16) -> ResponseBody {
        self.respond(Response::builder().status(code))
    }

    fn respond(self, head: Builder) -> ResponseBody {
        let (chunks, received) = mpsc::unbounded_channel();
        let _ = self.answer.send((head, received));
        ResponseBody(chunks)
    }
}

impl ResponseBody {
    pub(crate) fn send(&self, chunk: impl ToString) {
        let _ = self.0.send(chunk.to_string().into());
    }
}

//! Drives kube-runtime's `watcher`, which pages lists, decodes events and tracks resource versions.
//!
//! Left to itself, the watcher resumes every watch that ends, even across a restore of etcd, has no
//! deadline for lists, and hides a list's resource version. So it gets a client that sends nothing:
//! each request comes to the caller, who sends it through a `Connection` or drops the watcher.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::Node;
use kube::client::Body;
use kube::core::ObjectMeta;
use kube::runtime::watcher::{self, Error, Event, watcher};
use kube::{Api, Client};
use mcm_core::{Kind, Object, Scope};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::error::RequestError;

/// Small, because a page is in memory as a whole while it is decoded.
const PAGE_SIZE: u32 = 100;

tokio::task_local! {
    /// The kind that `Decoded` reads, since `Deserialize` takes no argument.
    static KIND: Kind;
}

/// An object that goes from its JSON text straight into `Object::decode`, which keeps a damaged
/// object and drops unused fields. The inherited kind only names a path that is never requested.
/// A watch event must have its `type` before its `object`, as the API server sends it.
#[derive(Clone, Debug, kube::Resource)]
#[resource(inherit = Node)]
pub(super) struct Decoded {
    /// Holds only the resource version, for the watcher.
    metadata: ObjectMeta,
    pub(super) object: Object,
}

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // kube silently skips a line that ends too early, but not one with a custom error.
        let json = <&RawValue>::deserialize(deserializer).map_err(de::Error::custom)?.get();
        let kind = KIND.try_with(|kind| *kind).map_err(de::Error::custom)?;
        let object = Object::decode(kind, json).map_err(de::Error::custom)?;
        let resource_version = object.metadata().resource_version.clone();
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

/// A request for a page or a watch, whose response the watcher is waiting for.
pub(super) struct WatcherRequest {
    pub(super) query: Vec<(String, String)>,
    /// Takes the chunks of the response's body, which ends when this is dropped.
    pub(super) body: mpsc::UnboundedSender<Bytes>,
}

impl WatcherRequest {
    /// The resource version at which a watch starts. `None` for a page of a list.
    pub(super) fn watch_version(&self) -> Option<&str> {
        self.query.iter().find(|(name, _)| name == "resourceVersion").map(|(_, value)| &**value)
    }
}

pub(super) struct Watcher {
    kind: Kind,
    events: BoxStream<'static, watcher::Result<Event<Decoded>>>,
    requests: mpsc::UnboundedReceiver<WatcherRequest>,
}

impl Watcher {
    pub(super) fn new(scope: &Scope) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let query = request.uri().query().unwrap_or_default().as_bytes();
            let mut query: Vec<_> = form_urlencoded::parse(query).into_owned().collect();
            query.retain(|(name, _)| name != "timeoutSeconds");
            let (body, mut chunks) = mpsc::unbounded_channel();
            let _ = sender.send(WatcherRequest { query, body });
            let frames = stream::poll_fn(move |context| chunks.poll_recv(context)).map(Frame::data);
            let body = StreamBody::new(frames.map(Ok::<_, Infallible>));
            std::future::ready(Ok::<_, Infallible>(http::Response::new(body)))
        });
        let config = watcher::Config {
            label_selector: scope.label_selector(),
            field_selector: scope.field_selector(),
            page_size: Some(PAGE_SIZE),
            // Zero turns off the watcher's own timer. The caller sets the timeout of each watch.
            timeout: Some(0),
            ..watcher::Config::default()
        };
        let events = watcher(Api::all(Client::new(service, "")), config).boxed();
        Self { kind: scope.kind(), events, requests }
    }

    /// Passes on the events of the last response, until the watcher makes its next request.
    pub(super) async fn next_request(
        &mut self,
        attempt: &str,
        mut on_event: impl FnMut(Event<Decoded>),
    ) -> Result<WatcherRequest, RequestError> {
        loop {
            // kube logs a response that it cannot decode, which may be a list of Secrets.
            let event = KIND.scope(self.kind, self.events.next()).with_subscriber(Dispatch::none());
            tokio::select! {
                biased;
                Some(event) = event => on_event(event.map_err(|it| convert(attempt, it))?),
                Some(request) = self.requests.recv() => return Ok(request),
                else => return Err(RequestError::in_doubt(attempt, "the watcher has ended")),
            }
        }
    }
}

fn convert(attempt: &str, error: Error) -> RequestError {
    use kube::Error::{Api, SerdeError};
    match error {
        Error::WatchError(status) => {
            RequestError::streamed(attempt, &serde_json::to_string(&status).unwrap_or_default())
        }
        Error::InitialListFailed(SerdeError(error)) | Error::WatchFailed(SerdeError(error)) => {
            RequestError::unreadable(attempt, &error)
        }
        // kube reads any JSON object that is no event as an empty `Status`.
        Error::WatchFailed(Api(_)) => RequestError::in_doubt(attempt, "an event is unreadable"),
        other => RequestError::broken(attempt, &other),
    }
}

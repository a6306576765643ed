//! Writes Events to the control cluster in a background task, so that no reconcile waits for them.

mod correlator;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ApiResource;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use self::correlator::{EventCorrelator, EventSeries};
use crate::client::{ApiRequest, Connection, RbacVerb, RequestError, Route};
use crate::telemetry::span;

const BACKLOG: usize = 1000;
const ATTEMPTS: u32 = 3;
const PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);

/// An Event before correlation.
#[derive(Clone, Debug)]
pub(crate) struct EventRecord {
    pub(crate) resource: ApiResource,
    /// Empty for a cluster-scoped object.
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl EventRecord {
    fn span(&self) -> Span {
        span::of_object(&self.resource.kind, &self.namespace, &self.name)
    }
}

impl From<mcm_core::Event> for EventRecord {
    fn from(event: mcm_core::Event) -> Self {
        let mcm_core::Event { object, uid, warning, reason, message, .. } = event;
        let mcm_core::ObjectRef { kind, namespace, name } = object;
        Self { resource: kind.resource(), namespace, name, uid, warning, reason, message }
    }
}

/// Gives the source component of an Event with some reason.
pub(crate) type Component = fn(&str) -> &'static str;

enum WriterCommand {
    Write(Box<EventRecord>, Timestamp),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct EventRecorder {
    commands: mpsc::Sender<WriterCommand>,
}

impl EventRecorder {
    /// The future does the writing.
    pub(crate) fn new(
        connection: Connection,
        component: Component,
    ) -> (Self, impl Future<Output = ()>) {
        let (commands, backlog) = mpsc::channel(BACKLOG);
        (Self { commands }, EventWriter { connection, component }.run(backlog))
    }

    /// Never waits. If the backlog is full, the log alone has the Event.
    pub(crate) fn record(&self, record: EventRecord) {
        let EventRecord { resource, name, reason, message, .. } = &record;
        let _span = record.span().entered();
        if record.warning {
            tracing::warn!("{} {name}: {reason}: {message}", resource.kind);
        } else {
            tracing::info!("{} {name}: {reason}: {message}", resource.kind);
        }
        let _ = self.commands.try_send(WriterCommand::Write(Box::new(record), Timestamp::now()));
    }

    /// Returns when all that was recorded so far has been dealt with.
    pub(crate) async fn flush(&self) {
        let (confirm, confirmed) = oneshot::channel();
        if self.commands.send(WriterCommand::Flush(confirm)).await.is_ok() {
            let _ = confirmed.await;
        }
    }
}

struct EventWriter {
    connection: Connection,
    component: Component,
}

impl EventWriter {
    async fn run(self, mut backlog: mpsc::Receiver<WriterCommand>) {
        let mut correlator = EventCorrelator::default();
        while let Some(command) = backlog.recv().await {
            match command {
                WriterCommand::Write(record, time) => {
                    if let Some(series) = correlator.merge(&record, time, Instant::now()) {
                        self.write_with_retries(&record, &series).instrument(record.span()).await;
                    }
                }
                WriterCommand::Flush(confirm) => drop(confirm),
            }
        }
    }

    async fn write_with_retries(&self, record: &EventRecord, series: &EventSeries) {
        for _ in 0..ATTEMPTS {
            let Err(error) = self.write(record, series).await else { return };
            match error.code {
                // The Event exists, so an earlier attempt has succeeded.
                Some(409) => return,
                None | Some(429 | 500..) => self.connection.log_error(&error),
                Some(_) => return self.connection.log_error(&error),
            }
            tokio::time::sleep(PAUSE_BETWEEN_ATTEMPTS).await;
        }
    }

    async fn write(&self, record: &EventRecord, series: &EventSeries) -> Result<(), RequestError> {
        let namespace = self.connection.namespace();
        let events = Route::collection(ApiResource::erase::<Event>(&()), namespace);
        let EventSeries { name, count, message, .. } = series;
        let (first, last) = (Time(series.first), Time(series.last));
        if *count > 1 {
            let patch = json!({ "count": count, "lastTimestamp": last, "message": message });
            let operation = ApiRequest::new(RbacVerb::Patch, events.clone().named(name));
            match self.connection.send(&operation.with_body(&patch)).await {
                // The Event has expired, and is created again.
                Err(error) if error.code == Some(404) => {}
                outcome => return outcome.map(drop),
            }
        }
        let component = (self.component)(record.reason);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name, "namespace": namespace },
            "involvedObject": {
                "apiVersion": record.resource.api_version,
                "kind": record.resource.kind,
                // The server insists on the Event's own, even for an object of the target cluster.
                "namespace": namespace,
                "name": record.name,
                "uid": record.uid,
            },
            "type": if record.warning { "Warning" } else { "Normal" },
            "reason": record.reason,
            "message": message,
            "source": { "component": component },
            "reportingComponent": component,
            "count": count,
            "firstTimestamp": first,
            "lastTimestamp": last,
        });
        self.connection
            .send(&ApiRequest::new(RbacVerb::Create, events).with_body(&event))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests;

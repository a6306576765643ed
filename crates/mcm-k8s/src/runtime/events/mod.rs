//! Writes Events to the control cluster, away from the work that they are about.

mod merge;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ApiResource;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::merge::{Merger, Series};
use crate::client::{Connection, Failure, Operation, Route, Verb};

const BACKLOG: usize = 1000;
const ATTEMPTS: u32 = 3;
const PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);

/// Something that has happened to an object.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) resource: ApiResource,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl From<mcm_core::Event> for Report {
    fn from(event: mcm_core::Event) -> Self {
        let mcm_core::Event { object, uid, warning, reason, message, .. } = event;
        Self { resource: object.kind.resource(), name: object.name, uid, warning, reason, message }
    }
}

/// Gives the source component of an Event with some reason.
pub(crate) type Component = fn(&str) -> &'static str;

enum Job {
    Write(Box<Report>, Timestamp),
    Confirm(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Recorder {
    jobs: mpsc::Sender<Job>,
}

impl Recorder {
    /// The future does the writing.
    pub(crate) fn new(
        connection: Connection,
        component: Component,
    ) -> (Self, impl Future<Output = ()>) {
        let (jobs, backlog) = mpsc::channel(BACKLOG);
        (Self { jobs }, Writer { connection, component }.run(backlog))
    }

    /// Never waits. If the backlog is full, the log alone has the Event.
    pub(crate) fn record(&self, report: Report) {
        let Report { resource, name, reason, message, .. } = &report;
        if report.warning {
            tracing::warn!("{} {name}: {reason}: {message}", resource.kind);
        } else {
            tracing::info!("{} {name}: {reason}: {message}", resource.kind);
        }
        let _ = self.jobs.try_send(Job::Write(Box::new(report), Timestamp::now()));
    }

    /// Returns when all that was recorded so far has been dealt with.
    pub(crate) async fn flush(&self) {
        let (confirm, confirmed) = oneshot::channel();
        if self.jobs.send(Job::Confirm(confirm)).await.is_ok() {
            let _ = confirmed.await;
        }
    }
}

struct Writer {
    connection: Connection,
    component: Component,
}

impl Writer {
    async fn run(self, mut backlog: mpsc::Receiver<Job>) {
        let mut merger = Merger::default();
        while let Some(job) = backlog.recv().await {
            match job {
                Job::Write(report, time) => {
                    if let Some(series) = merger.merge(&report, time, Instant::now()) {
                        self.write_patiently(&report, &series).await;
                    }
                }
                Job::Confirm(confirm) => drop(confirm),
            }
        }
    }

    async fn write_patiently(&self, report: &Report, series: &Series) {
        for _ in 0..ATTEMPTS {
            let Err(failure) = self.write(report, series).await else { return };
            match failure.code {
                // An earlier attempt has gone through.
                Some(409) => return,
                None | Some(429 | 500..) => self.connection.complain(&failure),
                Some(_) => return self.connection.complain(&failure),
            }
            tokio::time::sleep(PAUSE_BETWEEN_ATTEMPTS).await;
        }
    }

    async fn write(&self, report: &Report, series: &Series) -> Result<(), Failure> {
        let namespace = self.connection.namespace();
        let events = Route::collection(ApiResource::erase::<Event>(&()), namespace);
        let Series { name, count, message, .. } = series;
        let (first, last) = (Time(series.first), Time(series.last));
        if *count > 1 {
            let patch = json!({ "count": count, "lastTimestamp": last, "message": message });
            let operation = Operation::new(Verb::Patch, events.clone().named(name));
            match self.connection.send(&operation.with_body(&patch)).await {
                // Events expire.
                Err(failure) if failure.code == Some(404) => {}
                outcome => return outcome.map(drop),
            }
        }
        let component = (self.component)(report.reason);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name, "namespace": namespace },
            "involvedObject": {
                "apiVersion": report.resource.api_version,
                "kind": report.resource.kind,
                // The server insists on the Event's own, even for an object of the target cluster.
                "namespace": namespace,
                "name": report.name,
                "uid": report.uid,
            },
            "type": if report.warning { "Warning" } else { "Normal" },
            "reason": report.reason,
            "message": message,
            "source": { "component": component },
            "reportingComponent": component,
            "count": count,
            "firstTimestamp": first,
            "lastTimestamp": last,
        });
        self.connection
            .send(&Operation::new(Verb::Create, events).with_body(&event))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests;

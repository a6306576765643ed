//! Lists a scope, and then follows its changes for as long as anyone listens.

use std::convert::identity;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use kube::client::Body;
use mcm_core::{Object, Scope, WatchEvent};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::failure::{Failure, REFUSALS_AT_START};
use super::route::{Operation, Verb};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// An API server sends a bookmark about once a minute, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(100);

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: kube::core::ObjectMeta,
}

pub(crate) struct Watch<'a, Deliver> {
    connection: &'a Connection,
    scope: &'a Scope,
    deliver: Deliver,
    silence: Duration,
    /// Where the next watch begins. `None` calls for a list.
    version: Option<String>,
    /// Whether the server has ever accepted both the list and the watch.
    established: bool,
    pause: Duration,
}

impl<'a, Deliver: FnMut(WatchEvent)> Watch<'a, Deliver> {
    pub(crate) fn new(connection: &'a Connection, scope: &'a Scope, deliver: Deliver) -> Self {
        let (silence, pause) = (SILENCE, FIRST_PAUSE);
        Self { connection, scope, deliver, silence, version: None, established: false, pause }
    }

    /// Outlasts every failure, except that a `vital` watch ends if it is refused from the start.
    pub(crate) async fn run(mut self, vital: bool) -> Failure {
        let mut refusals = 0;
        loop {
            let resumes = self.version.is_some();
            match self.list_and_follow().await {
                Err(failure) if vital && !self.established && failure.is_refusal() => {
                    refusals += 1;
                    if refusals == REFUSALS_AT_START {
                        return failure;
                    }
                }
                // Routine after an outage, and the server has just shown that it is back.
                Err(failure) if failure.needs_list() && resumes => {
                    (self.version, self.pause) = (None, FIRST_PAUSE);
                }
                Err(failure) if failure.needs_list() => {
                    tracing::debug!("{failure}");
                    self.version = None;
                }
                Err(failure) => self.connection.complain(&failure),
                Ok(()) => {}
            }
            tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn list_and_follow(&mut self) -> Result<(), Failure> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => {
                (self.deliver)(WatchEvent::Listing);
                let (objects, version) = self.connection.list(self.scope, identity).await?;
                (self.deliver)(WatchEvent::Listed { objects, version: version.clone() });
                self.version.insert(version).clone()
            }
        };
        let operation = Operation::on_scope(Verb::Watch, self.scope, self.connection.namespace())
            .with_parameter("watch", true)
            .with_parameter("allowWatchBookmarks", true)
            .with_parameter("resourceVersion", version)
            .with_parameter("timeoutSeconds", rand::random_range(300..600));
        let attempt = self.connection.attempt(&operation);
        let body = tokio::time::timeout(self.silence, self.connection.open(&operation))
            .await
            .map_err(|_| Failure::in_doubt(attempt.clone(), "no answer"))??;
        self.established = true;

        let opened = Instant::now();
        let end = self.follow(body, &attempt).await;
        if opened.elapsed() > LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        end
    }

    async fn follow(&mut self, mut body: Body, attempt: &str) -> Result<(), Failure> {
        let mut line = Vec::new();
        while let Ok(Some(frame)) = tokio::time::timeout(self.silence, body.frame()).await {
            let frame = frame.map_err(|error| Failure::broken(attempt.to_owned(), &error))?;
            let Some(data) = frame.data_ref() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.take_in(std::mem::take(&mut line).trim_ascii(), attempt)?;
                }
            }
        }
        Ok(())
    }

    fn take_in(&mut self, line: &[u8], attempt: &str) -> Result<(), Failure> {
        if line.is_empty() {
            return Ok(());
        }
        // If this line cannot be read, a change is lost, and only a list makes up for that.
        let previous = self.version.take();
        let unreadable = |error| Failure::unreadable(attempt.to_owned(), &error);
        let line: Line = serde_json::from_slice(line).map_err(unreadable)?;
        let json = line.object.get();
        match line.r#type {
            "ERROR" => {
                self.version = previous;
                return Err(Failure::streamed(attempt.to_owned(), json));
            }
            "BOOKMARK" => {
                let bookmark: Bookmark = serde_json::from_str(json).map_err(unreadable)?;
                self.version = bookmark.metadata.resource_version.or(previous);
            }
            "ADDED" | "MODIFIED" | "DELETED" => {
                let object = Object::decode(self.scope.kind(), json)
                    .map_err(|error| Failure::broken(attempt.to_owned(), &error))?;
                self.version = object.metadata().resource_version.clone().or(previous);
                (self.deliver)(match line.r#type {
                    "DELETED" => WatchEvent::Deleted(object),
                    _ => WatchEvent::Applied(object),
                });
            }
            other => {
                let message = format!("{other:?} is no type of watch event");
                return Err(Failure::in_doubt(attempt.to_owned(), message));
            }
        }
        self.pause = FIRST_PAUSE;
        Ok(())
    }
}

#[cfg(test)]
mod tests;

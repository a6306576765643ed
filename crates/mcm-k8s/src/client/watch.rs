//! Lists a scope, and then follows its changes for as long as anyone listens.
//!
//! Only a watch that has run its full time is resumed. After any other end etcd may have been
//! restored, and the API server accepts a version from before that without an error.

use std::convert::identity;
use std::ops::Range;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use kube::client::Body;
use mcm_core::{Object, Scope, WatchEvent};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::error::{REFUSALS_AT_START, RequestError};
use super::list::{RevisionSource, is_older};
use super::route::{ApiRequest, RbacVerb};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// An API server sends a bookmark about once a minute, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(100);
/// After how many seconds the server is asked to end a watch.
const RENEWAL: Range<u64> = 300..600;
/// With these a restore is noticed within a minute, even if no connection breaks.
const FREQUENT_RENEWAL: Range<u64> = 35..45;
const SHORT_SILENCE: Duration = Duration::from_secs(50);
/// The server's clock may end a watch this much earlier than ours would.
const CLOCK_DRIFT: Duration = Duration::from_secs(1);

/// When a watch spends a request on looking for a restore of etcd.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RestoreChecks {
    None,
    /// Before each list, that the API server's cache is not ahead of etcd.
    AtEachList,
    /// Also at frequent renewals, that the revision has not gone back. One per cluster is enough.
    AtEachRenewal,
}

#[derive(PartialEq)]
enum End {
    Closed,
    Silent,
}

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

pub(crate) struct ListWatch<'a, Deliver> {
    connection: &'a Connection,
    scope: &'a Scope,
    deliver: Deliver,
    checks: RestoreChecks,
    renewal: Range<u64>,
    silence: Duration,
    /// The revision of etcd at the last list or check. A quiet watch stays far below it.
    revision: String,
    /// Where the next watch begins. `None` calls for a list.
    version: Option<String>,
    /// Whether the server has ever accepted both the list and the watch.
    established: bool,
    pause: Duration,
}

impl<'a, Deliver: FnMut(WatchEvent)> ListWatch<'a, Deliver> {
    pub(crate) fn new(connection: &'a Connection, scope: &'a Scope, deliver: Deliver) -> Self {
        Self {
            connection,
            scope,
            deliver,
            checks: RestoreChecks::None,
            renewal: RENEWAL,
            silence: SILENCE,
            revision: String::new(),
            version: None,
            established: false,
            pause: FIRST_PAUSE,
        }
    }

    pub(crate) fn with_checks(self, checks: RestoreChecks) -> Self {
        match checks {
            RestoreChecks::AtEachRenewal => {
                Self { checks, renewal: FREQUENT_RENEWAL, silence: SHORT_SILENCE, ..self }
            }
            _ => Self { checks, ..self },
        }
    }

    /// Outlasts every failure, except that a `required` watch ends if it is refused from the start.
    pub(crate) async fn run(mut self, required: bool) -> RequestError {
        let mut refusals = 0;
        loop {
            let resumes = self.version.is_some();
            let outcome = self.list_and_follow().await;
            if outcome.is_err() {
                self.version = None;
            }
            match outcome {
                Err(error) if required && !self.established && error.is_refusal() => {
                    refusals += 1;
                    if refusals == REFUSALS_AT_START {
                        return error;
                    }
                }
                // Routine after an outage, and the server has just shown that it is back.
                Err(error) if error.needs_list() && resumes => self.pause = FIRST_PAUSE,
                Err(error) if error.needs_list() => tracing::debug!("{error}"),
                Err(error) => self.connection.log_error(&error),
                Ok(()) => {}
            }
            tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn list_and_follow(&mut self) -> Result<(), RequestError> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds = rand::random_range(self.renewal.clone());
        let operation =
            ApiRequest::on_scope(RbacVerb::Watch, self.scope, self.connection.namespace())
                .with_parameter("watch", true)
                .with_parameter("allowWatchBookmarks", true)
                .with_parameter("resourceVersion", version)
                .with_parameter("timeoutSeconds", seconds);
        let (attempt, asked) = (self.connection.attempt(&operation), Instant::now());
        let body = tokio::time::timeout(self.silence, self.connection.open(&operation))
            .await
            .map_err(|_| RequestError::in_doubt(attempt.clone(), "no answer"))??;
        self.established = true;

        let end = self.follow(body, &attempt).await;
        if asked.elapsed() > LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        if end? == End::Silent || asked.elapsed() + CLOCK_DRIFT < Duration::from_secs(seconds) {
            self.version = None;
        } else if self.checks == RestoreChecks::AtEachRenewal {
            self.compare_revision().await?;
        }
        Ok(())
    }

    /// Delivers a list, and returns the version to watch from.
    async fn list(&mut self) -> Result<String, RequestError> {
        let (connection, scope) = (self.connection, self.scope);
        (self.deliver)(WatchEvent::Listing);
        let cached = match self.checks {
            RestoreChecks::None => String::new(),
            _ => connection.revision(scope, RevisionSource::WatchCache).await?,
        };
        let (objects, version) = connection.list(scope, identity).await?;
        (self.deliver)(WatchEvent::Listed { objects, version: version.clone() });
        self.revision.clone_from(&version);
        if is_older(&version, &cached) {
            // A watch would replay the changes that the restore has undone. Lists take its place.
            let watch = ApiRequest::on_scope(RbacVerb::Watch, scope, connection.namespace());
            let why = "the API server's cache is ahead of etcd: restart it after a restore";
            return Err(RequestError::in_doubt(connection.attempt(&watch), why));
        }
        Ok(self.version.insert(version).clone())
    }

    /// Notices a restore of etcd under an API server that has kept its connections.
    async fn compare_revision(&mut self) -> Result<(), RequestError> {
        let revision = self.connection.revision(self.scope, RevisionSource::Etcd).await?;
        if self.version.iter().chain([&self.revision]).any(|known| is_older(&revision, known)) {
            self.version = None;
            (self.deliver)(WatchEvent::Rewound);
        }
        self.revision = revision;
        Ok(())
    }

    async fn follow(&mut self, mut body: Body, attempt: &str) -> Result<End, RequestError> {
        let mut line = Vec::new();
        while let Ok(frame) = tokio::time::timeout(self.silence, body.frame()).await {
            let Some(frame) = frame else { return Ok(End::Closed) };
            let frame = frame.map_err(|error| RequestError::broken(attempt.to_owned(), &error))?;
            let Some(data) = frame.data_ref() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.take_in(std::mem::take(&mut line).trim_ascii(), attempt)?;
                }
            }
        }
        Ok(End::Silent)
    }

    fn take_in(&mut self, line: &[u8], attempt: &str) -> Result<(), RequestError> {
        if line.is_empty() {
            return Ok(());
        }
        let previous = self.version.take();
        let unreadable = |error| RequestError::unreadable(attempt.to_owned(), &error);
        let line: Line = serde_json::from_slice(line).map_err(unreadable)?;
        let json = line.object.get();
        match line.r#type {
            "ERROR" => return Err(RequestError::streamed(attempt.to_owned(), json)),
            "BOOKMARK" => {
                let bookmark: Bookmark = serde_json::from_str(json).map_err(unreadable)?;
                self.version = bookmark.metadata.resource_version.or(previous);
            }
            "ADDED" | "MODIFIED" | "DELETED" => {
                let object = Object::decode(self.scope.kind(), json)
                    .map_err(|error| RequestError::broken(attempt.to_owned(), &error))?;
                self.version = object.metadata().resource_version.clone().or(previous);
                (self.deliver)(match line.r#type {
                    "DELETED" => WatchEvent::Deleted(object),
                    _ => WatchEvent::Applied(object),
                });
            }
            other => {
                let message = format!("{other:?} is no type of watch event");
                return Err(RequestError::in_doubt(attempt.to_owned(), message));
            }
        }
        self.pause = FIRST_PAUSE;
        Ok(())
    }
}

#[cfg(test)]
mod tests;

//! Lists a scope and watches it, with back-off, for as long as the future is polled.
//!
//! Only a watch that has run its full time is resumed. After any other end etcd may have been
//! restored, and the API server accepts a version from before that without an error.

use std::convert::identity;
use std::ops::Range;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;
use kube::runtime::watcher::Event;
use mcm_core::{Scope, WatchEvent};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::connection::Connection;
use super::error::RequestError;
use super::list::{ListEnd, PausedWatcher, RevisionSource, is_older};
use super::refusals::StartupRefusals;
use super::route::{ApiRequest, RbacVerb};
use super::watcher::{Decoded, WatcherRequest};

/// The jitter adds up to as much again, so delays grow from at most 250 ms to at most 10 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// A watch that has lasted this long resets the back-off, even if it had no event.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// An API server sends a bookmark about once a minute, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(100);
/// After how many seconds the server is asked to end a watch.
const RENEWAL: Range<u64> = 300..600;
/// With this and `SHORT_SILENCE`, a restore is noticed within a minute on unbroken connections.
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
enum WatchEnd {
    Closed,
    Silent,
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
    /// Where the next watch resumes. Without it, the next attempt begins with a list.
    paused: Option<PausedWatcher>,
    /// Whether the server has ever accepted both the list and the watch.
    established: bool,
    backoff: ExponentialBackoff,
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
            paused: None,
            established: false,
            backoff: BACKOFF.build(),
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

    /// Delivers a list that was just made, and watches from its version.
    pub(crate) fn continue_from(&mut self, list: ListEnd) {
        let ListEnd { objects, watcher, .. } = list;
        self.revision = watcher.1.watch_version().unwrap_or_default().to_owned();
        (self.deliver)(WatchEvent::Listing);
        (self.deliver)(WatchEvent::Listed { objects, version: self.revision.clone() });
        self.paused = Some(watcher);
    }

    /// Retries after every error, unless a `required` watch has been refused since the start.
    pub(crate) async fn run(mut self, required: bool) -> RequestError {
        let mut refusals = StartupRefusals::default();
        loop {
            let resumes = self.paused.is_some();
            match self.list_and_watch().await {
                Err(error) if required && !self.established && error.is_refusal() => {
                    if refusals.is_final(&error, Instant::now()) {
                        return error;
                    }
                    self.connection.log_error(&error);
                }
                // Routine after an outage, and the server has just shown that it is back.
                Err(error) if error.needs_list() && resumes => self.backoff = BACKOFF.build(),
                Err(error) if error.needs_list() => tracing::debug!("{error}"),
                Err(error) => self.connection.log_error(&error),
                Ok(()) => {}
            }
            tokio::time::sleep(self.backoff.next().unwrap_or(STABLE_AFTER)).await;
        }
    }

    /// Runs one watch, and sets `paused` if the next one may resume from it.
    async fn list_and_watch(&mut self) -> Result<(), RequestError> {
        let (mut watcher, request) = match self.paused.take() {
            Some(paused) => paused,
            None => self.list().await?,
        };
        let seconds = rand::random_range(self.renewal.clone());
        let operation = self
            .watch_request()
            .with_query(request.query)
            .with_query([("timeoutSeconds", seconds.to_string())]);
        self.connection.pauses.wait(&operation.route).await;
        let (attempt, start) = (self.connection.attempt(&operation), Instant::now());
        let body = timeout(self.silence, self.connection.open(&operation))
            .await
            .map_err(|_| RequestError::in_doubt(&attempt, "no answer"))??;
        self.established = true;

        // When the body breaks, the watcher still delivers the events that came before.
        let silence = self.silence;
        let forwarding = async { Ok(forward(body, request.body, silence).await) };
        let watching = watcher.next_request(&attempt, |event| self.deliver_change(event));
        let outcome = futures::future::try_join(forwarding, watching).await;
        if start.elapsed() > STABLE_AFTER {
            self.backoff = BACKOFF.build();
        }
        let (end, next) = outcome?;
        let end = end.map_err(|error| RequestError::broken(&attempt, &error))?;
        let ended_early = start.elapsed() + CLOCK_DRIFT < Duration::from_secs(seconds);
        if end == WatchEnd::Silent || ended_early {
            return Ok(());
        }
        if self.checks == RestoreChecks::AtEachRenewal && self.has_revision_gone_back(&next).await?
        {
            (self.deliver)(WatchEvent::Rewound);
        } else {
            self.paused = Some((watcher, next));
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<PausedWatcher, RequestError> {
        let (connection, scope) = (self.connection, self.scope);
        (self.deliver)(WatchEvent::Listing);
        let cached = match self.checks {
            RestoreChecks::None => String::new(),
            _ => connection.revision(scope, RevisionSource::WatchCache).await?,
        };
        let (objects, (watcher, request)) = connection.list(scope, identity).await?;
        self.revision = request.watch_version().unwrap_or_default().to_owned();
        (self.deliver)(WatchEvent::Listed { objects, version: self.revision.clone() });
        if is_older(&self.revision, &cached) {
            // A watch would replay the changes that the restore has undone. Lists take its place.
            let why = "the API server's cache is ahead of etcd: restart it after a restore";
            return Err(RequestError::in_doubt(&connection.attempt(&self.watch_request()), why));
        }
        Ok((watcher, request))
    }

    /// Detects a restore of etcd under an API server that has kept its connections.
    async fn has_revision_gone_back(
        &mut self,
        next: &WatcherRequest,
    ) -> Result<bool, RequestError> {
        let revision = self.connection.revision(self.scope, RevisionSource::Etcd).await?;
        let previous = std::mem::replace(&mut self.revision, revision);
        let mut known = next.watch_version().into_iter().chain([&*previous]);
        Ok(known.any(|known| is_older(&self.revision, known)))
    }

    fn deliver_change(&mut self, event: Event<Decoded>) {
        self.backoff = BACKOFF.build();
        match event {
            Event::Apply(it) => (self.deliver)(WatchEvent::Applied(it.object)),
            Event::Delete(it) => (self.deliver)(WatchEvent::Deleted(it.object)),
            // A watcher lists again only after an error, and is dropped at its first.
            Event::Init | Event::InitApply(_) | Event::InitDone => {}
        }
    }

    fn watch_request(&self) -> ApiRequest {
        ApiRequest::on_scope(RbacVerb::Watch, self.scope, self.connection.namespace())
    }
}

/// Silence is measured on the body, because the watcher does not report bookmarks.
async fn forward(
    mut body: Body,
    chunks: mpsc::UnboundedSender<Bytes>,
    silence: Duration,
) -> kube::Result<WatchEnd> {
    while let Ok(frame) = timeout(silence, body.frame()).await {
        let Some(frame) = frame else { return Ok(WatchEnd::Closed) };
        if let Ok(chunk) = frame?.into_data() {
            let _ = chunks.send(chunk);
        }
    }
    Ok(WatchEnd::Silent)
}

#[cfg(test)]
mod tests;

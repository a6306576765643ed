//! Leader election on a Lease, with no verbs but get, create and update.
//!
//! The times in a Lease are never compared with our clock. A standby measures how long it has
//! seen the Lease unchanged, and the leader how long ago it sent its last successful renewal.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::core::ApiResource;
use mcm_core::{Cause, PublishedSettings};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::events::Report;
use crate::client::write_fence::Mandate;
use crate::client::{Connection, Failure, Operation, REFUSALS_AT_START, Route, Verb, is_older};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Loss {
    #[error("it could not be renewed for {0:?}")]
    NotRenewed(Duration),
    #[error("its holder is now {0:?}")]
    Taken(String),
}

pub(crate) struct Elector {
    connection: Connection,
    name: &'static str,
    identity: String,
    timing: Timing,
    mandate: Mandate,
    settings: PublishedSettings,
    /// The Lease as we last saw it, and since when its spec has been like that.
    seen: Option<(Lease, Instant)>,
    /// When we sent the last write that the server accepted.
    renewed: Instant,
    /// Whether a write was ever sent, so that the Lease may be ours.
    claimed: bool,
    /// When the Lease was last seen to go back or vanish, as in a restore of etcd.
    rewound: Option<Instant>,
}

impl Elector {
    pub(crate) fn new(
        connection: Connection,
        name: &'static str,
        timing: Timing,
        mandate: Mandate,
        settings: PublishedSettings,
    ) -> Self {
        // Half, so that a request that hangs leaves time for another.
        let connection = connection.with_deadline(timing.renew_deadline / 2);
        let identity = format!("{}_{:016x}", host_name(), rand::random::<u64>());
        let renewed = Instant::now();
        mandate.end_at(renewed);
        let (seen, claimed, rewound) = (None, false, None);
        Self {
            connection,
            name,
            identity,
            timing,
            mandate,
            settings,
            seen,
            renewed,
            claimed,
            rewound,
        }
    }

    /// Waits for the Lease, and calls `standing_by` whenever it finds it held by another process.
    pub(crate) async fn acquire(&mut self, standing_by: impl Fn()) -> Result<(), Failure> {
        let (mut refusals, mut stood_by) = (0, false);
        loop {
            let mut pause = self.timing.retry_period.mul_f64(rand::random_range(1.0..1.2));
            match self.try_to_acquire().await {
                Ok(true) => return Ok(()),
                Ok(false) if stood_by => {}
                Ok(false) => {
                    stood_by = true;
                    tracing::info!("standing by: {} holds the Lease {}", self.holder(), self.name);
                    standing_by();
                }
                Err(failure) if failure.is_refusal() && !stood_by => {
                    refusals += 1;
                    if refusals == REFUSALS_AT_START {
                        return Err(failure);
                    }
                    pause = PAUSE_AFTER_REFUSAL;
                }
                Err(failure) if failure.code == Some(409) => {}
                Err(failure) => self.connection.complain(&failure),
            }
            sleep(pause).await;
        }
    }

    /// Renews the Lease until it is lost, and calls `rewound` whenever it has gone back.
    pub(crate) async fn hold(&mut self, rewound: impl Fn()) -> Loss {
        self.rewound = None;
        loop {
            let deadline = self.renewed + self.timing.renew_deadline;
            match timeout_at(deadline, self.renew(&rewound)).await {
                Ok(Ok(())) => {}
                Ok(Err(loss)) => return loss,
                Err(_) => return Loss::NotRenewed(self.timing.renew_deadline),
            }
        }
    }

    /// Frees the Lease if it is ours, so that a successor need not wait.
    pub(crate) async fn release(&mut self) -> Result<(), Failure> {
        while self.claimed {
            // A write that was cut off may have gone through, or may yet.
            self.read().await?;
            let Some(spec) = self.spec().filter(|_| self.is_ours()) else { break };
            let (holder_identity, lease_duration_seconds) = (Some(String::new()), Some(1));
            match self
                .write(LeaseSpec { holder_identity, lease_duration_seconds, ..spec.clone() })
                .await
            {
                Err(failure) if failure.code == Some(409) => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    /// The Event that tells what this process has done.
    pub(crate) fn report(&self, deed: &str) -> Report {
        let uid = self.seen.as_ref().and_then(|(lease, _)| lease.metadata.uid.clone());
        Report {
            resource: ApiResource::erase::<Lease>(&()),
            name: self.name.to_owned(),
            uid: uid.unwrap_or_default(),
            warning: false,
            reason: "LeaderElection",
            message: format!("{} {deed}", self.identity),
        }
    }

    async fn try_to_acquire(&mut self) -> Result<bool, Failure> {
        self.read().await?;
        let seconds = self.spec().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        let duration = seconds.map_or(self.timing.lease_duration, Duration::from_secs);
        let expired = self.seen.as_ref().is_none_or(|(_, since)| since.elapsed() > duration);
        // A restored Lease may look free while the leader from before the restore still works.
        let is_settled = self.rewound.is_none_or(|at| at.elapsed() > self.timing.lease_duration);
        let free = self.is_ours() || (is_settled && (expired || self.holder().is_empty()));
        if free {
            self.claim().await?;
        }
        Ok(free)
    }

    async fn renew(&mut self, rewound: &impl Fn()) -> Result<(), Loss> {
        loop {
            sleep(self.timing.retry_period).await;
            if self.renewed.elapsed() >= self.timing.renew_deadline {
                return Err(Loss::NotRenewed(self.timing.renew_deadline));
            }
            if self.claim().await.is_ok() {
                return Ok(());
            }
            let read = self.read().await;
            if self.rewound.take().is_some() {
                rewound();
            }
            let second_try = match read {
                Ok(()) if self.seen.is_some() && !self.is_ours() => {
                    return Err(Loss::Taken(self.holder().to_owned()));
                }
                Ok(()) => self.claim().await,
                Err(failure) => Err(failure),
            };
            match second_try {
                Ok(()) => return Ok(()),
                Err(failure) => self.connection.complain(&failure),
            }
        }
    }

    async fn claim(&mut self) -> Result<(), Failure> {
        let (sent, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let mut spec = self.spec().cloned().unwrap_or_default();
        if !self.is_ours() {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            let transitions = spec.lease_transitions.unwrap_or(0);
            spec.lease_transitions = Some(transitions.saturating_add(self.seen.is_some().into()));
        }
        spec.renew_time = now;
        let seconds = self.timing.lease_duration.as_nanos().div_ceil(1_000_000_000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        self.claimed = true;
        self.write(spec).await?;
        self.renewed = sent;
        self.mandate.end_at(sent + self.timing.renew_deadline);
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let route = self.leases().named(self.name);
        match self.exchange(Operation::new(Verb::Get, route.clone())).await {
            Err(failure) if failure.cause(&route) == Cause::NotFound => {
                self.rewound = self.seen.take().map(|_| Instant::now()).or(self.rewound);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Succeeds only if the Lease is still as we last saw it.
    async fn write(&mut self, spec: LeaseSpec) -> Result<(), Failure> {
        let (verb, route, mut lease) = match &self.seen {
            Some((lease, _)) => (Verb::Update, self.leases().named(self.name), lease.clone()),
            None => (Verb::Create, self.leases(), Lease::default()),
        };
        lease.metadata.name = Some(self.name.to_owned());
        lease.spec = Some(spec);
        self.settings.put_on(&mut lease);
        self.exchange(Operation::new(verb, route).with_body(&json!(lease))).await
    }

    async fn exchange(&mut self, operation: Operation) -> Result<(), Failure> {
        let body = self.connection.send(&operation).await?;
        let lease: Lease = serde_json::from_slice(&body)
            .map_err(|error| Failure::unreadable(self.connection.attempt(&operation), &error))?;
        let before = self.seen.as_ref().and_then(|(it, _)| it.metadata.resource_version.as_ref());
        let versions = lease.metadata.resource_version.as_ref().zip(before);
        if versions.is_some_and(|(version, before)| is_older(version, before)) {
            self.rewound = Some(Instant::now());
        }
        let unchanged = self.seen.take().filter(|(before, _)| before.spec == lease.spec);
        self.seen = Some((lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
        Ok(())
    }

    fn leases(&self) -> Route {
        Route::collection(ApiResource::erase::<Lease>(&()), self.connection.namespace())
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref()?.0.spec.as_ref()
    }

    fn holder(&self) -> &str {
        self.spec().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
    }

    fn is_ours(&self) -> bool {
        self.holder() == self.identity
    }
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.or_else(|| std::env::var("HOSTNAME").ok());
    name.as_deref().map_or("unknown", str::trim).to_owned()
}

#[cfg(test)]
mod tests;

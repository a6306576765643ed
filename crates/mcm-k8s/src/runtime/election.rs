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

use super::events::EventRecord;
use crate::client::write_fence::WriteFence;
use crate::client::{
    ApiRequest, Connection, RbacVerb, RequestError, Route, StartupRefusals, is_older,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTiming {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum LeaseLost {
    #[error("it could not be renewed for {}", humantime::format_duration(*.0))]
    NotRenewed(Duration),
    #[error("its holder is now {0:?}")]
    Taken(String),
}

pub(crate) struct LeaderElector {
    connection: Connection,
    name: &'static str,
    identity: String,
    timing: LeaseTiming,
    fence: WriteFence,
    settings: PublishedSettings,
    /// The Lease as last read or written, and when its spec last changed.
    seen: Option<(Lease, Instant)>,
    /// When we sent the last write that the server accepted.
    renewed: Instant,
    /// Whether a write was ever sent, so that the Lease may be ours.
    claimed: bool,
    /// When the Lease was last seen to go back or vanish, as in a restore of etcd.
    rewound: Option<Instant>,
}

impl LeaderElector {
    pub(crate) fn new(
        connection: Connection,
        name: &'static str,
        timing: LeaseTiming,
        fence: WriteFence,
        settings: PublishedSettings,
    ) -> Self {
        // With half the renew deadline per request, one that hangs leaves time for another.
        let connection = connection.with_deadline(timing.renew_deadline / 2);
        let identity = format!("{}_{:016x}", host_name(), rand::random::<u64>());
        let renewed = Instant::now();
        fence.close_at(renewed);
        let (seen, claimed, rewound) = (None, false, None);
        Self {
            connection,
            name,
            identity,
            timing,
            fence,
            settings,
            seen,
            renewed,
            claimed,
            rewound,
        }
    }

    /// Waits for the Lease, and calls `standing_by` whenever it finds it held by another process.
    pub(crate) async fn acquire(&mut self, standing_by: impl Fn()) -> Result<(), RequestError> {
        let (mut refusals, mut stood_by) = (StartupRefusals::default(), false);
        loop {
            let pause = self.timing.retry_period.mul_f64(rand::random_range(1.0..1.2));
            match self.try_to_acquire().await {
                Ok(true) => return Ok(()),
                Ok(false) if stood_by => {}
                Ok(false) => {
                    stood_by = true;
                    tracing::info!("standing by: {} leads (Lease {})", self.holder(), self.name);
                    standing_by();
                }
                Err(error) if error.is_refusal() && !stood_by => {
                    if refusals.is_final(&error, Instant::now().into_std()) {
                        return Err(error);
                    }
                    self.connection.log_error(&error);
                }
                Err(error) if error.code == Some(409) => {}
                Err(error) => self.connection.log_error(&error),
            }
            sleep(pause).await;
        }
    }

    /// Renews the Lease until it is lost, and calls `rewound` whenever it has gone back.
    pub(crate) async fn hold(&mut self, rewound: impl Fn()) -> LeaseLost {
        self.rewound = None;
        loop {
            let deadline = self.renewed + self.timing.renew_deadline;
            match timeout_at(deadline, self.renew(&rewound)).await {
                Ok(Ok(())) => {}
                Ok(Err(loss)) => return loss,
                Err(_) => return LeaseLost::NotRenewed(self.timing.renew_deadline),
            }
        }
    }

    /// Frees the Lease if it is ours, so that a successor need not wait.
    pub(crate) async fn release(&mut self) -> Result<(), RequestError> {
        while self.claimed {
            // The Lease is read first, because a cancelled renewal may have been applied, or may
            // yet be.
            self.read().await?;
            let Some(spec) = self.spec().filter(|_| self.is_ours()) else { break };
            let (holder_identity, lease_duration_seconds) = (Some(String::new()), Some(1));
            match self
                .write(LeaseSpec { holder_identity, lease_duration_seconds, ..spec.clone() })
                .await
            {
                Err(error) if error.code == Some(409) => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    /// A `LeaderElection` Event about this process.
    pub(crate) fn event(&self, action: &str) -> EventRecord {
        let uid = self.seen.as_ref().and_then(|(lease, _)| lease.metadata.uid.clone());
        EventRecord {
            resource: ApiResource::erase::<Lease>(&()),
            namespace: self.connection.namespace().to_owned(),
            name: self.name.to_owned(),
            uid: uid.unwrap_or_default(),
            warning: false,
            reason: "LeaderElection",
            message: format!("{} {action}", self.identity),
        }
    }

    async fn try_to_acquire(&mut self) -> Result<bool, RequestError> {
        self.read().await?;
        let seconds = self.spec().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        let duration = seconds.map_or(self.timing.lease_duration, Duration::from_secs);
        let expired = self.seen.as_ref().is_none_or(|(_, since)| since.elapsed() > duration);
        // A restored Lease may look free while the leader from before the restore still works.
        let has_waited_out_restore =
            self.rewound.is_none_or(|at| at.elapsed() > self.timing.lease_duration);
        let free =
            self.is_ours() || (has_waited_out_restore && (expired || self.holder().is_empty()));
        if free {
            self.claim().await?;
        }
        Ok(free)
    }

    async fn renew(&mut self, rewound: &impl Fn()) -> Result<(), LeaseLost> {
        loop {
            sleep(self.timing.retry_period).await;
            if self.renewed.elapsed() >= self.timing.renew_deadline {
                return Err(LeaseLost::NotRenewed(self.timing.renew_deadline));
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
                    return Err(LeaseLost::Taken(self.holder().to_owned()));
                }
                Ok(()) => self.claim().await,
                Err(error) => Err(error),
            };
            match second_try {
                Ok(()) => return Ok(()),
                Err(error) => self.connection.log_error(&error),
            }
        }
    }

    async fn claim(&mut self) -> Result<(), RequestError> {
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
        self.fence.close_at(sent + self.timing.renew_deadline);
        Ok(())
    }

    async fn read(&mut self) -> Result<(), RequestError> {
        let route = self.leases().named(self.name);
        match self.exchange(ApiRequest::new(RbacVerb::Get, route.clone())).await {
            Err(error) if error.cause(&route) == Cause::NotFound => {
                self.rewound = self.seen.take().map(|_| Instant::now()).or(self.rewound);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Succeeds only if the Lease is still as we last saw it.
    async fn write(&mut self, spec: LeaseSpec) -> Result<(), RequestError> {
        let (verb, route, mut lease) = match &self.seen {
            Some((lease, _)) => (RbacVerb::Update, self.leases().named(self.name), lease.clone()),
            None => (RbacVerb::Create, self.leases(), Lease::default()),
        };
        lease.metadata.name = Some(self.name.to_owned());
        lease.spec = Some(spec);
        self.settings.put_on(&mut lease);
        self.exchange(ApiRequest::new(verb, route).with_body(&json!(lease))).await
    }

    async fn exchange(&mut self, operation: ApiRequest) -> Result<(), RequestError> {
        let body = self.connection.send(&operation).await?;
        let lease: Lease = serde_json::from_slice(&body).map_err(|error| {
            RequestError::unreadable(&self.connection.attempt(&operation), &error)
        })?;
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

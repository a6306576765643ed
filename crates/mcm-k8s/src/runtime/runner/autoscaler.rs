//! Puts the engine behind the autoscaler's endpoint.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use mcm_autoscaler::{Backend, MutualTls, Security, TlsFiles};
use mcm_core::autoscaler::{NodeGroupError, NodeGroups, ResizeOperation};
use mcm_core::{Side, Step};
use tokio::sync::Mutex;
use tracing::Instrument;

use super::{IDLE_CHECK, Runner};
use crate::client::Connection;
use crate::runtime::fatal::FatalError;
use crate::runtime::listener;
use crate::telemetry::span;

/// Where and to whom the autoscaler's protocol is served.
#[derive(Debug, PartialEq)]
pub(crate) struct AutoscalerEndpoint {
    pub(crate) address: SocketAddr,
    /// `None` for plaintext.
    pub(crate) tls: Option<TlsFiles>,
}

/// The autoscaler's endpoint, with its certificates loaded but not yet listening.
pub(crate) struct AutoscalerService {
    address: SocketAddr,
    security: Security,
    /// Both connections have their own rate limit, so that the autoscaler does not wait behind a
    /// rollout's requests.
    control: Connection,
    target: Connection,
}

impl AutoscalerService {
    /// Reads the certificates, so that a standby with unusable ones does not fail only as leader.
    pub(crate) async fn prepare(
        endpoint: AutoscalerEndpoint,
        control: Connection,
        target: Connection,
    ) -> Result<Self, FatalError> {
        let security = match endpoint.tls {
            Some(files) => Security::MutualTls(MutualTls::load(files).await?.into()),
            None => Security::Plaintext,
        };
        Ok(Self { address: endpoint.address, security, control, target })
    }
}

impl Runner {
    /// Listens only once it can answer. A client that knows all replicas thus finds the leader.
    pub(crate) fn serve_autoscaler(self: &Arc<Self>, service: AutoscalerService) {
        let AutoscalerService { address, security, control, target } = service;
        let runner = self.clone();
        self.ctx.tasks.spawn(async move {
            while !runner.is_ready() {
                tokio::time::sleep(IDLE_CHECK).await;
            }
            match listener::bind(address) {
                Ok(listener) => {
                    tracing::info!("serving the autoscaler on {address}");
                    let backend = AutoscalerBackend {
                        runner,
                        control,
                        target,
                        group_locks: Default::default(),
                    };
                    mcm_autoscaler::serve(listener, security, backend).await;
                }
                Err(error) => runner.ctx.tasks.end_process(FatalError::Listen(address, error)),
            }
        });
    }
}

struct AutoscalerBackend {
    runner: Arc<Runner>,
    control: Connection,
    target: Connection,
    /// A lock for each node group that is being resized, so that its resizes run one after another.
    group_locks: parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>,
}

impl AutoscalerBackend {
    fn group_lock(&self, group: &str) -> Arc<Mutex<()>> {
        let mut group_locks = self.group_locks.lock();
        group_locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = group_locks.get(group).and_then(Weak::upgrade).unwrap_or_default();
        group_locks.insert(group.to_owned(), Arc::downgrade(&lock));
        lock
    }

    /// A leader that may have been replaced has outdated caches, and must not answer from them.
    async fn ensure_leading(&self) -> Result<(), NodeGroupError> {
        self.runner.ctx.fence.wait_until_open().await;
        if self.runner.stopping.load(Ordering::Relaxed) {
            return Err(NodeGroupError::Unavailable("the controller is stopping".to_owned()));
        }
        Ok(())
    }

    fn connection(&self, step: &Step) -> &Connection {
        match step.request().kind().side() {
            Side::Control => &self.control,
            Side::Target => &self.target,
        }
    }
}

impl Backend for AutoscalerBackend {
    async fn query_node_groups<T: Send>(
        &self,
        query: impl FnOnce(NodeGroups<'_>) -> Result<T, NodeGroupError> + Send,
    ) -> Result<T, NodeGroupError> {
        self.ensure_leading().await?;
        self.runner.lock().engine.query_node_groups(Timestamp::now(), query)
    }

    async fn resize(&self, mut resizing: ResizeOperation) -> Result<(), NodeGroupError> {
        let runner = &self.runner;
        let lock = self.group_lock(resizing.group());
        let _guard = lock.lock().await;
        let _in_progress = runner.calls.clone();
        self.ensure_leading().await?;
        loop {
            let steps = runner.lock().engine.plan_resize(&mut resizing, Timestamp::now())?;
            if steps.is_empty() {
                return Ok(());
            }
            let sent = steps
                .iter()
                .map(|it| self.connection(it).execute(it.request()).instrument(span::of_step(it)));
            let outcomes = join_all(sent.collect::<Vec<_>>()).await;
            for (step, outcome) in steps.into_iter().zip(outcomes) {
                if !step.request().is_read() && outcome.is_ok() {
                    let _span = span::of_step(&step).entered();
                    tracing::debug!("for the autoscaler: {:?}", step.request());
                }
                let now = Timestamp::now();
                let mut state = runner.lock();
                let step_outcome = state.engine.complete_resize(&mut resizing, step, &outcome, now);
                runner.unlock_and_enqueue(state, step_outcome.enqueue);
                runner.report(step_outcome.notices);
            }
        }
    }

    fn set_provision_time(&self, time: SignedDuration) {
        let keys = self.runner.lock().engine.set_provision_time(time);
        self.runner.enqueue(keys);
    }
}

//! Puts the engine behind the autoscaler's endpoint.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use mcm_autoscaler::{Backend, MutualTls, Security};
use mcm_core::autoscaler::{NodeGroupError, NodeGroups, ResizeOperation};
use mcm_core::{Side, Step};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::{IDLE_CHECK, Runner};
use crate::client::Connection;
use crate::process::flags::AutoscalerEndpoint;
use crate::runtime::fatal::Fatal;

/// An endpoint that is ready to be opened.
pub(crate) struct AutoscalerService {
    address: SocketAddr,
    security: Security,
    /// With a rate limit of their own: the autoscaler cannot wait behind a rollout's requests.
    control: Connection,
    target: Connection,
}

impl AutoscalerService {
    /// Reads the certificates, so that a standby with unusable ones does not fail only as leader.
    pub(crate) async fn prepare(
        endpoint: AutoscalerEndpoint,
        control: Connection,
        target: Connection,
    ) -> Result<Self, Fatal> {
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
        self.world.tasks.spawn(async move {
            while !runner.is_ready() {
                tokio::time::sleep(IDLE_CHECK).await;
            }
            match TcpListener::bind(address).await {
                Ok(listener) => {
                    tracing::info!("serving the autoscaler on {address}");
                    let leader = Leader { runner, control, target, turns: Default::default() };
                    mcm_autoscaler::serve(listener, security, leader).await;
                }
                Err(error) => runner.world.tasks.end_process(Fatal::Listen(address, error)),
            }
        });
    }
}

struct Leader {
    runner: Arc<Runner>,
    control: Connection,
    target: Connection,
    /// For each group with an order under way, the lock that the next one waits for.
    turns: parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>,
}

impl Leader {
    fn turn_of(&self, group: &str) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(group).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(group.to_owned(), Arc::downgrade(&turn));
        turn
    }

    /// A leader that may have been replaced has outdated caches, and must not answer from them.
    async fn ensure_in_office(&self) -> Result<(), NodeGroupError> {
        self.runner.world.mandate.wait_until_valid().await;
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

impl Backend for Leader {
    async fn query_node_groups<T: Send>(
        &self,
        ask: impl FnOnce(NodeGroups<'_>) -> Result<T, NodeGroupError> + Send,
    ) -> Result<T, NodeGroupError> {
        self.ensure_in_office().await?;
        self.runner.lock().engine.query_node_groups(Timestamp::now(), ask)
    }

    async fn resize(&self, mut resizing: ResizeOperation) -> Result<(), NodeGroupError> {
        let runner = &self.runner;
        let turn = self.turn_of(resizing.group());
        let _my_turn = turn.lock().await;
        let _in_progress = runner.calls.clone();
        self.ensure_in_office().await?;
        loop {
            let steps = runner.lock().engine.plan_resize(&mut resizing, Timestamp::now())?;
            if steps.is_empty() {
                return Ok(());
            }
            let sent = steps.iter().map(|it| self.connection(it).carry_out(it.request()));
            let outcomes = join_all(sent.collect::<Vec<_>>()).await;
            for (step, outcome) in steps.into_iter().zip(outcomes) {
                if !step.request().is_read() && outcome.is_ok() {
                    tracing::debug!("for the autoscaler: {:?}", step.request());
                }
                let now = Timestamp::now();
                let mut state = runner.lock();
                let step_outcome = state.engine.complete_resize(&mut resizing, step, &outcome, now);
                runner.publish_readiness(&state);
                drop(state);
                runner.wake(step_outcome.enqueue);
                runner.report(step_outcome.notices);
            }
        }
    }

    fn set_provision_time(&self, time: SignedDuration) {
        let keys = self.runner.lock().engine.set_provision_time(time);
        self.runner.wake(keys);
    }
}

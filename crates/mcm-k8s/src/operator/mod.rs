//! An operator's way into the clusters: one look at a namespace, its changes, and single writes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::ApiResource;
use mcm_core::inspect::{Snapshot, SnapshotInput};
use mcm_core::{Cause, Kind, Object, Reply, Request, Scope, Side, WatchEvent};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::client::{Connection, Connector, Failure, Operation, Route, Verb, Watch};
use crate::runtime::role;
use crate::telemetry::metrics::Metrics;

/// Changes come in bursts, and one look does for a burst.
const CALM: Duration = Duration::from_millis(250);
/// Timeouts pass and leaders change without any watched object changing.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// Where a [`OperatorClient`] connects. Whatever is left out is chosen as kubectl would.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The kubeconfig of the control cluster.
    pub kubeconfig: Option<PathBuf>,
    /// The context in it.
    pub context: Option<String>,
    /// The namespace of the Machines.
    pub namespace: Option<String>,
    /// The kubeconfig of the cluster of the Nodes, if that is another one.
    pub target_kubeconfig: Option<PathBuf>,
    /// The context of that cluster.
    pub target_context: Option<String>,
    /// How long one request may take. The default is a minute.
    pub request_timeout: Option<Duration>,
}

/// Reads and writes with an operator's credentials.
pub struct OperatorClient {
    control: Connection,
    /// Without it, Nodes are looked for in the control cluster.
    target: Option<Connection>,
}

/// A kubeconfig is unusable, or a request has failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OperatorError {
    message: String,
    is_stale: bool,
}

impl OperatorError {
    fn of(error: impl ToString) -> Self {
        Self { message: error.to_string(), is_stale: false }
    }

    /// Whether a write had no effect because its object has changed or gone since the survey.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }
}

impl OperatorClient {
    /// Reads the kubeconfigs. No request is made yet.
    pub async fn open(to: &ConnectOptions, user_agent: &str) -> Result<Self, OperatorError> {
        let (control, target) = to.locate().await.map_err(OperatorError::of)?;
        let connector = Connector {
            user_agent: user_agent.to_owned(),
            namespace: to.namespace.as_deref().unwrap_or(control.namespace()).to_owned(),
            metrics: Arc::new(Metrics::new().map_err(OperatorError::of)?),
            watchdog: Arc::default(),
            read_only: false,
        };
        let connect = |side, access| -> Result<_, OperatorError> {
            let connection = connector.connect(side, &access).map_err(OperatorError::of)?;
            Ok(to.request_timeout.into_iter().fold(connection, Connection::with_deadline))
        };
        let target = target.map(|access| connect(Side::Target, access)).transpose()?;
        Ok(Self { control: connect(Side::Control, control)?, target })
    }

    /// Looks at the namespace once.
    pub async fn snapshot(&self) -> Result<Snapshot, OperatorError> {
        Ok(Snapshot::new(self.observe().await?, Timestamp::now()))
    }

    /// Shows `look` the namespace now, after each change and every few seconds, until it breaks.
    pub async fn follow<T>(
        &self,
        mut look: impl FnMut(&Snapshot) -> ControlFlow<T>,
    ) -> Result<T, OperatorError> {
        let mut observed = self.observe().await?;
        let scopes = Vec::from_iter(observed.lists.iter().map(|(kind, _)| Scope::All(*kind)));
        let (mirror, changed) = (Mutex::new(Mirror::default()), Notify::new());
        for (kind, objects) in observed.lists.clone() {
            mirror.lock().take_in(kind, WatchEvent::Listed { objects, version: String::new() });
        }
        let watches = scopes.iter().map(|scope| {
            let deliver = |event| {
                mirror.lock().take_in(scope.kind(), event);
                changed.notify_one();
            };
            Box::pin(Watch::new(self.side_of(scope.kind()), scope, deliver).run(true))
        });
        let looks = async {
            loop {
                observed.lists = mirror.lock().lists();
                let snapshot = Snapshot::new(observed.clone(), Timestamp::now());
                if let ControlFlow::Break(result) = look(&snapshot) {
                    return result;
                }
                let _ = timeout(LOOK_AGAIN, changed.notified()).await;
                sleep(CALM).await;
                self.read_leases(&mut observed).await;
            }
        };
        tokio::select! {
            biased;
            result = looks => Ok(result),
            (refusal, ..) = select_all(watches) => Err(OperatorError::of(refusal)),
        }
    }

    /// Makes one write.
    pub async fn write(&self, request: &Request) -> Result<(), OperatorError> {
        let outcome = self.side_of(request.kind()).carry_out(request).await;
        outcome.map(drop).map_err(|error| OperatorError {
            message: match error.cause {
                Cause::InDoubt => {
                    format!("the request to {request} may or may not have worked: {error}")
                }
                _ => format!("cannot {request}: {error}"),
            },
            is_stale: matches!(error.cause, Cause::Conflict | Cause::NotFound),
        })
    }

    fn side_of(&self, kind: Kind) -> &Connection {
        self.target.as_ref().filter(|_| kind.side() == Side::Target).unwrap_or(&self.control)
    }

    async fn observe(&self) -> Result<SnapshotInput, OperatorError> {
        let list = async |(kind, is_vital): (Kind, bool)| {
            let is_named = kind.side() == Side::Target && self.target.is_some();
            let (connection, request) = (self.side_of(kind), Request::List(Scope::All(kind)));
            match connection.carry_out(&request).await {
                Ok(Reply::List(objects)) => Ok(Some((kind, objects))),
                Ok(_) => Err(OperatorError::of(format!("the answer to {request} is no list"))),
                Err(error) if error.cause == Cause::Rejected && !is_vital && !is_named => Ok(None),
                Err(error) => {
                    let listing =
                        Operation::new(Verb::List, Route::collection(kind.resource(), ""));
                    Err(OperatorError::of(format!(
                        "cannot {}: {error}",
                        connection.attempt(&listing)
                    )))
                }
            }
        };
        let mut observed = SnapshotInput::default();
        for list in join_all(Snapshot::KINDS.map(list)).await {
            observed.lists.extend(list?);
        }
        observed.namespace = self.control.namespace().to_owned();
        observed.has_explicit_target = self.target.is_some();
        self.read_leases(&mut observed).await;
        Ok(observed)
    }

    /// A watch outlasts an outage in silence, so these reads are what shows one.
    async fn read_leases(&self, observed: &mut SnapshotInput) {
        match tokio::try_join!(self.lease(role::MACHINES.lease), self.lease(role::SETS.lease)) {
            Ok(both) => {
                ((observed.machine_lease, observed.set_lease), observed.warning) = (both, None)
            }
            Err(failure) => observed.warning = Some(format!("This may be out of date: {failure}")),
        }
    }

    /// `None` if there is none, or the operator may not see it.
    async fn lease(&self, name: &str) -> Result<Option<Lease>, Failure> {
        let leases = Route::collection(ApiResource::erase::<Lease>(&()), self.control.namespace());
        match self.control.send(&Operation::new(Verb::Get, leases.named(name))).await {
            Ok(body) => Ok(serde_json::from_slice(&body).ok()),
            Err(failure) if matches!(failure.code, Some(403 | 404)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

/// What the watches have shown, by kind and name.
#[derive(Default)]
struct Mirror(BTreeMap<Kind, BTreeMap<Option<String>, Object>>);

impl Mirror {
    fn take_in(&mut self, kind: Kind, event: WatchEvent) {
        let known = self.0.entry(kind).or_default();
        let named = |object: Object| (object.metadata().name.clone(), object);
        match event {
            WatchEvent::Listed { objects, .. } => *known = objects.into_iter().map(named).collect(),
            WatchEvent::Applied(object) => known.extend([named(object)]),
            WatchEvent::Deleted(object) => _ = known.remove(&object.metadata().name),
            _ => {}
        }
    }

    fn lists(&self) -> Vec<(Kind, Vec<Object>)> {
        self.0.iter().map(|(kind, known)| (*kind, known.values().cloned().collect())).collect()
    }
}

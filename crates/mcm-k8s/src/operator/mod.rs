//! The client of `kubectl mcm`: snapshots of a namespace, once or on every change, and single
//! writes.

mod fleet;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::ApiResource;
use mcm_core::inspect::{PlannedChange, Snapshot, SnapshotInput, is_relabelled, last_edit};
use mcm_core::{
    Cause, HISTORY_SECRET, Kind, Object, ObjectRef, Reply, Request, Scope, Side, WatchEvent,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::client::{
    ApiRequest, Connection, Connector, ListWatch, RbacVerb, RequestError, RevisionSource, Route,
    locate_like_kubectl,
};
use crate::runtime::identity;
use crate::telemetry::metrics::Metrics;

/// Changes come in bursts, and each burst should cause one snapshot.
const DEBOUNCE: Duration = Duration::from_millis(250);
/// Snapshots are also taken periodically, because timeouts expire and leaders change without any
/// watch event.
const REFRESH_PERIOD: Duration = Duration::from_secs(5);

/// Where an [`OperatorClient`] connects. Whatever is left out is chosen as kubectl would.
#[derive(Clone, Debug, Default)]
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
    /// `None` if Nodes are looked for in the control cluster.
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

    /// Whether a write had no effect because its object has changed or gone since the snapshot.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }
}

impl OperatorClient {
    /// Reads the kubeconfigs. No request is made yet.
    pub async fn open(options: &ConnectOptions, user_agent: &str) -> Result<Self, OperatorError> {
        let file = options.kubeconfig.as_deref();
        let locate = async |file, context| {
            locate_like_kubectl(file, context).await.map_err(OperatorError::of)
        };
        let control = locate(file, options.context.as_deref()).await?;
        let target = match (options.target_kubeconfig.as_deref(), options.target_context.as_deref())
        {
            (None, None) => None,
            (own, context) => Some(locate(own.or(file), context).await?),
        };
        let connector = Connector {
            user_agent: user_agent.to_owned(),
            namespace: options.namespace.as_deref().unwrap_or(control.namespace()).to_owned(),
            metrics: Arc::new(Metrics::new().map_err(OperatorError::of)?),
            watchdog: Arc::default(),
            read_only: false,
        };
        let connect = |side, cluster| -> Result<_, OperatorError> {
            let connection = connector.connect(side, &cluster).map_err(OperatorError::of)?;
            Ok(options.request_timeout.into_iter().fold(connection, Connection::with_deadline))
        };
        let target = target.map(|cluster| connect(Side::Target, cluster)).transpose()?;
        Ok(Self { control: connect(Side::Control, control)?, target })
    }

    /// Takes one snapshot of the namespace.
    pub async fn snapshot(&self) -> Result<Snapshot, OperatorError> {
        Ok(Snapshot::new(self.read_all().await?, Timestamp::now()))
    }

    /// Takes a snapshot of the deployments and sets alone. The emergency stop needs no more, and must
    /// not wait for a long list or for the cluster of the Nodes.
    pub async fn snapshot_of_pools(&self) -> Result<Snapshot, OperatorError> {
        let kinds = [(Kind::MachineDeployment, true), (Kind::MachineSet, true)];
        Ok(Snapshot::new(self.read_lists(&kinds).await?, Timestamp::now()))
    }

    /// Calls `on_snapshot` at once, after each change and every few seconds, until it breaks.
    pub async fn follow<T>(
        &self,
        mut on_snapshot: impl FnMut(&Snapshot) -> ControlFlow<T>,
    ) -> Result<T, OperatorError> {
        let mut input = self.read_all().await?;
        let scopes = Vec::from_iter(input.lists.iter().map(|(kind, _)| Scope::All(*kind)));
        let (cache, changed) = (Mutex::new(ObjectCache::default()), Notify::new());
        for (kind, objects) in input.lists.clone() {
            cache.lock().apply(kind, WatchEvent::Listed { objects, version: String::new() });
        }
        let watches = scopes.iter().map(|scope| {
            let deliver = |event| {
                cache.lock().apply(scope.kind(), event);
                changed.notify_one();
            };
            Box::pin(ListWatch::new(self.connection(scope.kind()), scope, deliver).run(true))
        });
        let snapshots = async {
            loop {
                let lists = cache.lock().lists();
                input.update(lists, Timestamp::now());
                let snapshot = Snapshot::new(input.clone(), Timestamp::now());
                if let ControlFlow::Break(result) = on_snapshot(&snapshot) {
                    return result;
                }
                let _ = timeout(REFRESH_PERIOD, changed.notified()).await;
                sleep(DEBOUNCE).await;
                self.read_leases(&mut input).await;
            }
        };
        tokio::select! {
            biased;
            result = snapshots => Ok(result),
            (refusal, ..) = select_all(watches) => Err(OperatorError::of(refusal)),
        }
    }

    /// Makes the writes of a change, in order, up to the first that fails.
    pub async fn apply(&self, change: &PlannedChange) -> Result<(), OperatorError> {
        let mut written = None;
        if let Some(request) = &change.preparation {
            written = match self.connection(request.kind()).execute(request).await {
                Ok(Reply::Object(object)) => Some(object),
                // If the object has changed, or this write has worked, the next one is stale.
                _ => None,
            };
        }
        for request in &change.requests {
            let request = written.iter().fold(request.clone(), |it, last| it.at_version_of(last));
            if let Reply::Object(object) = self.execute(&request).await? {
                written = Some(object);
            }
        }
        Ok(())
    }

    /// Makes one write.
    pub async fn write(&self, request: &Request) -> Result<(), OperatorError> {
        self.execute(request).await.map(drop)
    }

    /// The Secret that holds the history, if it exists.
    pub async fn history(&self) -> Result<Option<Object>, OperatorError> {
        let (namespace, name) = (self.control.namespace().to_owned(), HISTORY_SECRET.to_owned());
        let request = Request::Get(ObjectRef { kind: Kind::Secret, namespace, name });
        match self.control.execute(&request).await {
            Ok(Reply::Object(secret)) => Ok(Some(secret)),
            Ok(_) => Err(OperatorError::of(format!("the answer to {request} is no object"))),
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            Err(error) => Err(OperatorError::of(format!("cannot {request}: {error}"))),
        }
    }

    async fn execute(&self, request: &Request) -> Result<Reply, OperatorError> {
        let outcome = self.connection(request.kind()).execute(request).await;
        outcome.map_err(|error| OperatorError {
            message: match error.cause {
                Cause::InDoubt => {
                    format!("the request to {request} may or may not have worked: {error}")
                }
                _ => format!("cannot {request}: {error}"),
            },
            is_stale: matches!(error.cause, Cause::Conflict | Cause::NotFound),
        })
    }

    fn connection(&self, kind: Kind) -> &Connection {
        self.target.as_ref().filter(|_| kind.side() == Side::Target).unwrap_or(&self.control)
    }

    async fn read_all(&self) -> Result<SnapshotInput, OperatorError> {
        let (own, others): (Vec<_>, Vec<_>) =
            Snapshot::KINDS.into_iter().partition(|(_, is_required)| *is_required);
        // Decoding drops `managedFields`, which tell who has written a Machine's label `node`, and
        // when a pool was last changed.
        let list = async |(kind, _): (Kind, bool)| {
            let read = |json: &str| match kind {
                Kind::Machine => (Object::decode(kind, json), is_relabelled(json), None),
                _ => (Object::decode(kind, json), false, last_edit(json)),
            };
            let namespace = self.control.namespace();
            (kind, self.control.list_at_once(kind, namespace, RevisionSource::Etcd, read).await)
        };
        let (input, lists) =
            tokio::join!(self.read_lists(&others), join_all(own.into_iter().map(list)));
        let lists =
            lists.into_iter().map(|(kind, items)| Ok((kind, items.map_err(OperatorError::of)?)));
        let lists = lists.collect::<Result<Vec<_>, OperatorError>>()?;
        let mut input = input?;
        for (kind, items) in lists {
            let mut objects = Vec::new();
            for (object, is_relabelled, edited) in items {
                let object = object.map_err(OperatorError::of)?;
                input.relabelled.extend(object.metadata().name.clone().filter(|_| is_relabelled));
                input.edited.extend(object.metadata().uid.clone().zip(edited));
                objects.push(object);
            }
            input.lists.push((kind, objects));
        }
        self.read_leases(&mut input).await;
        Ok(input)
    }

    /// Each kind comes with whether it is required.
    async fn read_lists(&self, kinds: &[(Kind, bool)]) -> Result<SnapshotInput, OperatorError> {
        let list = async |(kind, is_required): (Kind, bool)| {
            let is_explicit = kind.side() == Side::Target && self.target.is_some();
            let (connection, request) = (self.connection(kind), Request::List(Scope::All(kind)));
            match connection.execute(&request).await {
                Ok(Reply::List(objects)) => Ok(Some((kind, objects))),
                Ok(_) => Err(OperatorError::of(format!("the answer to {request} is no list"))),
                Err(error) if error.cause == Cause::Rejected && !is_required && !is_explicit => {
                    Ok(None)
                }
                Err(error) => {
                    let listing =
                        ApiRequest::new(RbacVerb::List, Route::collection(kind.resource(), ""));
                    Err(OperatorError::of(format!(
                        "cannot {}: {error}",
                        connection.attempt(&listing)
                    )))
                }
            }
        };
        let mut input = SnapshotInput::default();
        for list in join_all(kinds.iter().copied().map(list)).await {
            input.lists.extend(list?);
        }
        input.namespace = self.control.namespace().to_owned();
        input.has_explicit_target = self.target.is_some();
        Ok(input)
    }

    /// Watches retry silently during an outage, so a failure of these reads is what warns of stale
    /// data.
    async fn read_leases(&self, input: &mut SnapshotInput) {
        match tokio::try_join!(
            self.lease(identity::MACHINES.lease),
            self.lease(identity::SETS.lease)
        ) {
            Ok(both) => ((input.machine_lease, input.set_lease), input.warning) = (both, None),
            Err(error) => input.warning = Some(format!("This may be out of date: {error}")),
        }
    }

    /// `None` if the Lease does not exist or the operator may not read it.
    async fn lease(&self, name: &str) -> Result<Option<Lease>, RequestError> {
        let leases = Route::collection(ApiResource::erase::<Lease>(&()), self.control.namespace());
        match self.control.send(&ApiRequest::new(RbacVerb::Get, leases.named(name))).await {
            Ok(body) => Ok(serde_json::from_slice(&body).ok()),
            Err(error) if matches!(error.code, Some(403 | 404)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The watched objects, by kind and name.
#[derive(Default)]
struct ObjectCache(BTreeMap<Kind, BTreeMap<Option<String>, Object>>);

impl ObjectCache {
    fn apply(&mut self, kind: Kind, event: WatchEvent) {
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

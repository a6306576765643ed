//! Feeds watch events to an engine, and executes its plans.

mod autoscaler;
mod call;
mod queue;
#[cfg(test)]
mod tests;
mod watches;
mod worker;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use mcm_core::{Engine, Key, Kind, Notice, Queue, Sample, Scope, Side};
use mcm_provider::Driver;
use tokio_util::sync::CancellationToken;

pub(crate) use self::autoscaler::{AutoscalerEndpoint, AutoscalerService};
use self::queue::WorkQueue;
use super::dry_run::DryRun;
use super::events::EventRecorder;
use super::tasks::Tasks;
use crate::client::Connection;
use crate::client::soft_semaphore::SoftSemaphore;
use crate::client::write_fence::WriteFence;
use crate::telemetry::lifecycle;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::watchdog::Watchdog;

const HEARTBEAT: Duration = Duration::from_secs(5);
const IDLE_CHECK: Duration = Duration::from_millis(20);
/// More drains starting at once would only wait for the rate limit, each with its pods and its
/// watch in memory.
const CONCURRENT_DRAIN_STARTS: usize = 4;
const MAX_WAIT_FOR_DRAIN_START: Duration = Duration::from_secs(15);

/// Everything outside the engine that a plan can touch.
pub(crate) struct RunnerContext {
    pub(crate) control: Connection,
    pub(crate) target: Option<Connection>,
    pub(crate) driver: Option<Arc<dyn Driver>>,
    pub(crate) dry_run: Option<DryRun>,
    pub(crate) fence: WriteFence,
    pub(crate) events: EventRecorder,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) tasks: Tasks,
}

pub(crate) struct Runner {
    state: Mutex<RunnerState>,
    queues: BTreeMap<Queue, WorkQueue<Key>>,
    ctx: RunnerContext,
    /// Held by each reconcile that starts a drain.
    drain_starts: SoftSemaphore,
    /// Counts the driver calls and autoscaler resizes in progress: each holds a clone.
    calls: Arc<()>,
    ready: AtomicBool,
    stopping: AtomicBool,
}

/// One lock covers the engine and its watches, so that the running watches are always those that
/// the engine expects.
struct RunnerState {
    engine: Engine,
    watches: BTreeMap<Scope, CancellationToken>,
}

impl Runner {
    pub(crate) fn new(engine: Engine, ctx: RunnerContext) -> Arc<Self> {
        let with_work = |queue: Queue| (queue, WorkQueue::new(ctx.metrics.queue(queue.name())));
        Arc::new(Self {
            queues: engine.queues().into_iter().map(with_work).collect(),
            state: Mutex::new(RunnerState { engine, watches: BTreeMap::new() }),
            ctx,
            drain_starts: SoftSemaphore::new(CONCURRENT_DRAIN_STARTS, MAX_WAIT_FOR_DRAIN_START),
            calls: Arc::default(),
            ready: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        })
    }

    /// Spawns the watches and the workers on the current runtime.
    pub(crate) fn start(self: &Arc<Self>, workers_per_queue: usize) {
        let mut state = self.lock();
        for scope in state.engine.watches() {
            self.start_watch(&mut state, scope, None, true);
        }
        for queue in self.queues.keys() {
            self.ctx.tasks.spawn(self.clone().dispatch_keys(*queue, workers_per_queue));
        }
        self.ctx.tasks.spawn(self.clone().heartbeat());
    }

    /// Whether the caches are filled, and not known to be from before a restore of etcd.
    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Accepts no new work, and returns when the work in progress is done.
    pub(crate) async fn shut_down(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.queues.values().for_each(WorkQueue::close);
        while Arc::strong_count(&self.calls) > 1 || !self.queues.values().all(WorkQueue::is_idle) {
            tokio::time::sleep(IDLE_CHECK).await;
        }
    }

    pub(crate) fn measure_queues(&self) {
        self.queues.values().for_each(WorkQueue::measure);
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        self.lock().engine.samples()
    }

    /// Trips the watchdog if the engine's lock is never released, or if the runtime's threads are
    /// blocked.
    async fn heartbeat(self: Arc<Self>) {
        loop {
            let _tracked = self.ctx.watchdog.track("the engine", HEARTBEAT);
            drop(self.lock());
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    /// Panics if the lock is poisoned, because the engine's state cannot be trusted after a panic.
    fn lock(&self) -> MutexGuard<'_, RunnerState> {
        let poisoned = |_| std::panic::resume_unwind(Box::new("the engine has failed"));
        self.state.lock().unwrap_or_else(poisoned)
    }

    /// Publishes readiness before it releases the lock, since any input to the engine may fill the
    /// caches or reveal a restore of etcd. Then enqueues the keys that the input has triggered.
    fn unlock_and_enqueue(&self, state: MutexGuard<'_, RunnerState>, keys: Vec<Key>) {
        let ready = state.engine.is_ready() && !state.engine.is_relisting();
        match (self.ready.swap(ready, Ordering::Relaxed), ready) {
            (false, true) => log_start_of_work(&state.engine),
            (true, false) => tracing::warn!(
                "resource versions have gone back, as after a restore of etcd: work stops until \
                 everything is listed again. If this lasts, restart the API server"
            ),
            _ => {}
        }
        drop(state);
        self.enqueue(keys);
    }

    fn connection(&self, kind: Kind) -> Option<&Connection> {
        match kind.side() {
            Side::Control => Some(&self.ctx.control),
            Side::Target => self.ctx.target.as_ref(),
        }
    }

    fn enqueue(&self, keys: Vec<Key>) {
        for key in keys {
            if let Some(queue) = self.queues.get(&key.queue) {
                queue.add(key);
            }
        }
    }

    fn report(&self, notices: Vec<Notice>) {
        for notice in notices {
            match notice {
                Notice::Event(event) => self.ctx.events.record(event.into()),
                Notice::Sample(sample) => self.ctx.metrics.record_sample(sample),
                // What a dry run sees happen is the work of another controller.
                Notice::Lifecycle(_) if self.ctx.dry_run.is_some() => {}
                Notice::Lifecycle(line) => lifecycle::log(&line),
            }
        }
    }
}

/// Says what was found, so that a wrong namespace or cluster does not look like a quiet one.
fn log_start_of_work(engine: &Engine) {
    let counts = engine.object_counts();
    tracing::info!(
        machines = counts.get(&Kind::Machine),
        machineSets = counts.get(&Kind::MachineSet),
        machineDeployments = counts.get(&Kind::MachineDeployment),
        machineClasses = counts.get(&Kind::MachineClass),
        nodes = counts.get(&Kind::Node),
        "the caches are filled, and work begins"
    );
    if counts.iter().all(|(kind, count)| *count == 0 || matches!(kind, Kind::Node | Kind::Secret)) {
        tracing::warn!(
            "there is nothing to manage yet. If there should be, check --namespace and \
             --control-kubeconfig"
        );
    }
}

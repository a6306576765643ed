//! Feeds an engine with what the watches see, and carries out its plans.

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

pub(crate) use self::autoscaler::AutoscalerService;
use self::queue::WorkQueue;
use super::dry_run::DryRun;
use super::events::Recorder;
use super::tasks::Tasks;
use crate::client::Connection;
use crate::client::soft_semaphore::Gate;
use crate::client::write_fence::Mandate;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::watchdog::Watchdog;

const HEARTBEAT: Duration = Duration::from_secs(5);
const IDLE_CHECK: Duration = Duration::from_millis(20);
/// More would only queue at the rate limit, each with its pods and its watch in memory.
const OPENINGS_AT_ONCE: usize = 4;
const LONGEST_WAIT_TO_OPEN: Duration = Duration::from_secs(15);

/// Everything outside the engine that a plan can touch.
pub(crate) struct World {
    pub(crate) control: Connection,
    pub(crate) target: Option<Connection>,
    pub(crate) driver: Option<Arc<dyn Driver>>,
    pub(crate) dry_run: Option<DryRun>,
    pub(crate) mandate: Mandate,
    pub(crate) events: Recorder,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) tasks: Tasks,
}

pub(crate) struct Runner {
    state: Mutex<State>,
    queues: BTreeMap<Queue, WorkQueue<Key>>,
    world: World,
    /// Passed by each turn that opens a drain.
    openings: Gate,
    /// Each driver call and each order of the autoscaler in progress holds a clone.
    calls: Arc<()>,
    ready: AtomicBool,
    stopping: AtomicBool,
}

/// One lock covers both, so that the running watches are always those that the engine expects.
struct State {
    engine: Engine,
    watches: BTreeMap<Scope, CancellationToken>,
}

impl Runner {
    pub(crate) fn new(engine: Engine, world: World) -> Arc<Self> {
        let with_work = |queue: Queue| (queue, WorkQueue::new(world.metrics.queue(queue.name())));
        Arc::new(Self {
            queues: engine.queues().into_iter().map(with_work).collect(),
            state: Mutex::new(State { engine, watches: BTreeMap::new() }),
            world,
            openings: Gate::new(OPENINGS_AT_ONCE, LONGEST_WAIT_TO_OPEN),
            calls: Arc::default(),
            ready: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        })
    }

    /// Spawns the watches and the workers on the current runtime.
    pub(crate) fn start(self: &Arc<Self>, workers_per_queue: usize) {
        let mut state = self.lock();
        for scope in state.engine.watches() {
            self.start_watch(&mut state, scope, true);
        }
        for queue in self.queues.keys() {
            self.world.tasks.spawn(self.clone().hand_out(*queue, workers_per_queue));
        }
        self.world.tasks.spawn(self.clone().prove_alive());
    }

    /// Whether the caches are filled, and not known to be from before a restore of etcd.
    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Takes no new work, and returns when the work that has begun is over.
    pub(crate) async fn finish(&self) {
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

    /// Falls behind if the engine never gives up its lock, or if the runtime's threads are blocked.
    async fn prove_alive(self: Arc<Self>) {
        loop {
            let _watched = self.world.watchdog.expect_end("the engine", HEARTBEAT);
            drop(self.lock());
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    /// After a panic the engine's state is not to be trusted, so the caller goes the same way.
    fn lock(&self) -> MutexGuard<'_, State> {
        let poisoned = |_| std::panic::resume_unwind(Box::new("the engine has failed"));
        self.state.lock().unwrap_or_else(poisoned)
    }

    fn connection(&self, kind: Kind) -> Option<&Connection> {
        match kind.side() {
            Side::Control => Some(&self.world.control),
            Side::Target => self.world.target.as_ref(),
        }
    }

    fn wake(&self, keys: Vec<Key>) {
        for key in keys {
            if let Some(queue) = self.queues.get(&key.queue) {
                queue.add(key);
            }
        }
    }

    fn report(&self, notices: Vec<Notice>) {
        for notice in notices {
            match notice {
                Notice::Event(event) => self.world.events.record(event.into()),
                Notice::Sample(sample) => self.world.metrics.notice(sample),
                other => tracing::info!("{other:?}"),
            }
        }
    }
}

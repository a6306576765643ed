//! A controller process: flags, start-up, HTTP endpoints and shutdown.
//!
//! The main thread answers probes and signals, keeps the Lease and writes Events. The engine and
//! the driver have a runtime of their own, so that they can delay none of that.

pub(crate) mod endpoints;
mod flags;
mod reference;
pub(crate) mod start;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use mcm_core::{Engine, PublishedSettings, Side};
use mcm_provider::{BoxError, CloudMetrics, Driver};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::Instrument;

use self::endpoints::{HttpEndpoints, ProcessPhase};
use self::flags::ProcessFlags;
use crate::client;
use crate::client::write_fence::WriteFence;
use crate::client::{Connector, KubeconfigError};
use crate::runtime::dry_run::{DryRun, DryRunFindings, ReadOnlyDriver};
use crate::runtime::election::LeaderElector;
use crate::runtime::events::EventRecorder;
use crate::runtime::fatal::FatalError;
use crate::runtime::identity::ControllerIdentity;
use crate::runtime::listener;
use crate::runtime::runner::{AutoscalerEndpoint, AutoscalerService, Runner, RunnerContext};
use crate::runtime::tasks::Tasks;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::{log, span};

/// The engine is behind one lock, so a second thread would only add context switches and a malloc
/// arena.
const WORK_THREADS: usize = 1;
/// This and `TIME_TO_RELEASE` together stay well within the 5 s that Gardener allows for a
/// shutdown.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
const TIME_TO_RELEASE: Duration = Duration::from_secs(1);
/// Even a short dry run waits this long for its provider and its caches.
const LEAST_TIME_TO_START: Duration = Duration::from_secs(20);

type DriverFactory =
    Box<dyn FnOnce(CloudMetrics) -> BoxFuture<'static, Result<Arc<dyn Driver>, BoxError>>>;

struct ControllerProcess {
    identity: &'static ControllerIdentity,
    flags: ProcessFlags,
    engine: Engine,
    published: PublishedSettings,
    make_driver: Option<DriverFactory>,
    autoscaler: Option<AutoscalerEndpoint>,
}

/// What a graceful shutdown needs. Each field is set once start-up has come that far.
#[derive(Default)]
struct ShutdownHandles {
    elector: Option<LeaderElector>,
    events: Option<EventRecorder>,
    findings: Arc<DryRunFindings>,
}

impl ControllerProcess {
    fn run(self, user_agent: String) -> ExitCode {
        log::start(self.flags.log_format, self.flags.verbosity);
        self.flags.log_environment();
        self.run_on_runtimes(user_agent).unwrap_or_else(|fatal| {
            tracing::error!("{fatal}");
            ExitCode::FAILURE
        })
    }

    fn run_on_runtimes(self, user_agent: String) -> Result<ExitCode, FatalError> {
        let main = Builder::new_current_thread().enable_all().build()?;
        let work = Builder::new_multi_thread().worker_threads(WORK_THREADS).enable_all().build()?;
        let endpoints = Arc::new(HttpEndpoints {
            identity: self.identity,
            metrics: Arc::new(Metrics::new()?),
            watchdog: Arc::default(),
            phase: Mutex::new(ProcessPhase::Starting),
            runner: OnceLock::new(),
            work: work.handle().clone(),
        });
        let mut handles = ShutdownHandles::default();
        let ends_with_summary = self.flags.dry_run_duration().is_some();
        let outcome = main.block_on(self.run_until_stopped(user_agent, &endpoints, &mut handles));
        let summary = ends_with_summary.then(|| {
            let fatal = outcome.as_ref().err().map(FatalError::to_string);
            handles.findings.summarize(fatal, &main.block_on(endpoints.engine_samples()))
        });
        // All work must have stopped before the Lease is released.
        Runtime::shutdown_background(work);
        // The Lease is also released after a failed start, so that the next leader need not wait.
        if matches!(outcome, Ok(()) | Err(FatalError::Refused(_) | FatalError::Listen(..))) {
            main.block_on(handles.release_lease(endpoints.runner.get().is_some()));
        }
        main.shutdown_background();
        let status = summary.map_or(ExitCode::SUCCESS, |summary| summary.print());
        outcome.map(|()| status)
    }

    async fn run_until_stopped(
        self,
        user_agent: String,
        endpoints: &Arc<HttpEndpoints>,
        handles: &mut ShutdownHandles,
    ) -> Result<(), FatalError> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (tasks, mut fatal) = Tasks::new();
        let address = self.flags.listen_address();
        let listener = listener::bind(address).map_err(|e| FatalError::Listen(address, e))?;
        tasks.spawn(endpoints.clone().serve(listener));
        tracing::info!("{user_agent} serves health and metrics on {address}");

        let (findings, duration) = (handles.findings.clone(), self.flags.dry_run_duration());
        let dry_run = async {
            let Some(duration) = duration else { return std::future::pending().await };
            let time_to_start = duration.max(LEAST_TIME_TO_START);
            findings.observe(time_to_start, duration, || endpoints.unready_reason()).await;
        };
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = dry_run => {}
            }
            tracing::info!("stopping");
            *endpoints.phase.lock() = ProcessPhase::Stopping;
            if let Some(runner) = endpoints.runner.get() {
                let _ = timeout(TIME_TO_FINISH, runner.shut_down()).await;
            }
        };
        tokio::select! {
            biased;
            Some(fatal) = fatal.recv() => Err(fatal),
            () = stop => Ok(()),
            Err(fatal) = self.lead(user_agent, endpoints, tasks, handles) => Err(fatal),
        }
    }

    /// Connects, waits for the driver and then for the Lease, and runs the engine while it lasts.
    async fn lead(
        self,
        user_agent: String,
        endpoints: &HttpEndpoints,
        tasks: Tasks,
        handles: &mut ShutdownHandles,
    ) -> Result<Infallible, FatalError> {
        let Self { identity, flags, engine, published, make_driver, autoscaler } = self;
        let HttpEndpoints { metrics, watchdog, phase, work, .. } = endpoints;
        let (metrics, watchdog, fence) = (metrics.clone(), watchdog.clone(), WriteFence::open());
        let (control_cluster, target_cluster) =
            client::locate_clusters(&flags.control_kubeconfig, &flags.target_kubeconfig).await?;
        tracing::info!(
            namespace = flags.namespace,
            controlServer = control_cluster.host(),
            targetServer = target_cluster.as_ref().map_or("none".to_owned(), |it| it.host()),
            "connecting"
        );
        let connector = Connector {
            user_agent,
            namespace: flags.namespace.clone(),
            metrics: metrics.clone(),
            watchdog: watchdog.clone(),
            read_only: flags.is_dry_run(),
        };
        let findings = handles.findings.clone();
        let connect = |side, cluster| -> Result<_, KubeconfigError> {
            let connection = connector.connect(side, cluster)?;
            let connection = connection.with_error_counter(findings.failed_requests.clone());
            Ok(connection.with_limiter(flags.limiter()).with_fence(fence.clone()))
        };
        let connect_for_workers = |side, cluster| {
            let _on_work_runtime = work.enter();
            connect(side, cluster)
        };
        let control = connect_for_workers(Side::Control, &control_cluster)?;
        let target = target_cluster.as_ref().map(|it| connect_for_workers(Side::Target, it));
        let target = target.transpose()?;
        let autoscaler = match autoscaler.zip(target_cluster.as_ref()) {
            Some((endpoint, target_cluster)) => {
                let control = connect_for_workers(Side::Control, &control_cluster)?;
                let target = connect_for_workers(Side::Target, target_cluster)?;
                Some(AutoscalerService::prepare(endpoint, control, target).await?)
            }
            None => None,
        };
        let (events, writer) =
            EventRecorder::new(connect(Side::Control, &control_cluster)?, identity.component);
        tasks.spawn(writer);
        handles.events = Some(events.clone());

        // The driver comes before the election: a process without one must leave the Lease to
        // others.
        let driver = match make_driver {
            Some(make) => {
                let making = make(CloudMetrics::new(metrics.cloud.clone()));
                Some(work.spawn(making).await?.map_err(FatalError::Driver)?)
            }
            None => None,
        };
        let dry_run = flags.is_dry_run().then(|| {
            tracing::info!("this is a dry run: it takes no Lease, and changes nothing");
            DryRun::new(metrics.dry_run_actions.clone(), findings.clone())
        });
        let driver = match driver {
            Some(driver) if flags.is_dry_run() => {
                Some(Arc::new(ReadOnlyDriver { driver, findings }) as Arc<dyn Driver>)
            }
            unrestricted => unrestricted,
        };
        let lease_span = span::of_object("Lease", &flags.namespace, identity.lease);
        if let Some(timing) = flags.election() {
            *phase.lock() = ProcessPhase::Electing;
            let connection = connector.connect(Side::Control, &control_cluster)?;
            let elector =
                LeaderElector::new(connection, identity.lease, timing, fence.clone(), published);
            let elector = handles.elector.insert(elector);
            let standing_by = || *phase.lock() = ProcessPhase::StandingBy;
            elector.acquire(standing_by).instrument(lease_span.clone()).await?;
            events.record(elector.event("became leader"));
        }

        *phase.lock() = ProcessPhase::Leading;
        let ctx = RunnerContext {
            control,
            target,
            driver,
            dry_run,
            fence,
            events,
            metrics,
            watchdog,
            tasks,
        };
        let runner = endpoints.runner.get_or_init(|| Runner::new(engine, ctx));
        let on_work_runtime = work.enter();
        runner.start(flags.workers());
        if let Some(service) = autoscaler {
            runner.serve_autoscaler(service);
        }
        drop(on_work_runtime);
        match &mut handles.elector {
            Some(elector) => {
                // The engine's lock is never waited for on the thread that keeps the Lease.
                let relist = || {
                    let runner = runner.clone();
                    work.spawn(async move { runner.suspect_restore() });
                };
                Err(elector.hold(relist).instrument(lease_span).await.into())
            }
            None => std::future::pending().await,
        }
    }
}

impl ShutdownHandles {
    async fn release_lease(mut self, has_led: bool) {
        let Some(events) = &self.events else { return };
        let release = async {
            let Some(elector) = &mut self.elector else { return };
            if has_led {
                events.record(elector.event("stopped leading"));
            }
            if let Err(error) = elector.release().await {
                tracing::warn!("the Lease is left to expire: {error}");
            }
        };
        let _ = timeout(TIME_TO_RELEASE, futures::future::join(release, events.flush())).await;
    }
}

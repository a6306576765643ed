//! A controller process from its start to its end.
//!
//! The main thread answers probes and signals, keeps the Lease and writes Events. The engine and
//! the driver have a runtime of their own, so that they can delay none of that.

pub(crate) mod endpoints;
pub(crate) mod flags;
mod reference;
pub(crate) mod start;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use mcm_core::{Engine, PublishedSettings, Side};
use mcm_provider::Driver;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::endpoints::{Endpoints, Stage};
use self::flags::{AutoscalerEndpoint, ProcessFlags};
use crate::client::write_fence::Mandate;
use crate::client::{Connector, KubeconfigError};
use crate::runtime::dry_run::{DryRun, ReadOnly};
use crate::runtime::election::Elector;
use crate::runtime::events::Recorder;
use crate::runtime::fatal::Fatal;
use crate::runtime::role::Role;
use crate::runtime::runner::{AutoscalerService, Runner, World};
use crate::runtime::tasks::Tasks;
use crate::telemetry::log;
use crate::telemetry::metrics::{CloudMetrics, Metrics};
use crate::{BoxError, client};

/// The engine is behind one lock, so a second thread would add only hand-overs and a heap.
const WORK_THREADS: usize = 1;
/// Together these stay well within the 5 s that Gardener allows for a stop.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
const TIME_TO_RELEASE: Duration = Duration::from_secs(1);

pub(crate) type DriverFactory =
    Box<dyn FnOnce(CloudMetrics) -> BoxFuture<'static, Result<Arc<dyn Driver>, BoxError>>>;

pub(crate) struct Process {
    /// The program's name and version, joined by a slash.
    pub(crate) user_agent: String,
    pub(crate) role: &'static Role,
    pub(crate) flags: ProcessFlags,
    pub(crate) engine: Engine,
    pub(crate) published: PublishedSettings,
    pub(crate) make_driver: Option<DriverFactory>,
    pub(crate) autoscaler: Option<AutoscalerEndpoint>,
}

/// What a clean stop has to wind up, as far as it has come to exist.
#[derive(Default)]
struct Office {
    elector: Option<Elector>,
    events: Option<Recorder>,
}

impl Process {
    pub(crate) fn run(self) -> ExitCode {
        log::start(self.flags.log_format, self.flags.verbosity);
        match self.run_on_runtimes() {
            Ok(()) => ExitCode::SUCCESS,
            Err(fatal) => {
                tracing::error!("{fatal}");
                ExitCode::FAILURE
            }
        }
    }

    fn run_on_runtimes(self) -> Result<(), Fatal> {
        let main = Builder::new_current_thread().enable_all().build()?;
        let work = Builder::new_multi_thread().worker_threads(WORK_THREADS).enable_all().build()?;
        let endpoints = Arc::new(Endpoints {
            role: self.role,
            metrics: Arc::new(Metrics::new()?),
            watchdog: Arc::default(),
            stage: Mutex::new(Stage::Starting),
            runner: OnceLock::new(),
            work: work.handle().clone(),
        });
        let mut office = Office::default();
        let outcome = main.block_on(self.run_until_stopped(&endpoints, &mut office));
        // Whatever is still going on ends before the Lease is given up.
        Runtime::shutdown_background(work);
        // The next holder should not have to wait for a start that was refused, either.
        if matches!(outcome, Ok(()) | Err(Fatal::Refused(_) | Fatal::Listen(..))) {
            main.block_on(office.wind_up(endpoints.runner.get().is_some()));
        }
        main.shutdown_background();
        outcome
    }

    async fn run_until_stopped(
        self,
        endpoints: &Arc<Endpoints>,
        office: &mut Office,
    ) -> Result<(), Fatal> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (tasks, mut fatal) = Tasks::new();
        let address = self.flags.listen_address();
        let listener = TcpListener::bind(address).await.map_err(|e| Fatal::Listen(address, e))?;
        tasks.spawn(endpoints.clone().serve(listener));
        tracing::info!("{} serves health and metrics on {address}", self.user_agent);

        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            *endpoints.stage.lock() = Stage::Stopping;
            if let Some(runner) = endpoints.runner.get() {
                let _ = timeout(TIME_TO_FINISH, runner.finish()).await;
            }
        };
        tokio::select! {
            biased;
            Some(fatal) = fatal.recv() => Err(fatal),
            () = stop => Ok(()),
            Err(fatal) = self.lead(endpoints, tasks, office) => Err(fatal),
        }
    }

    /// Connects, waits for the driver and then for the Lease, and runs the engine while it lasts.
    async fn lead(
        self,
        endpoints: &Endpoints,
        tasks: Tasks,
        office: &mut Office,
    ) -> Result<Infallible, Fatal> {
        let Self { user_agent, role, flags, engine, published, make_driver, autoscaler } = self;
        let Endpoints { metrics, watchdog, stage, work, .. } = endpoints;
        let (metrics, watchdog, mandate) =
            (metrics.clone(), watchdog.clone(), Mandate::unlimited());
        let (control_access, target_access) =
            client::locate_clusters(&flags.control_kubeconfig, &flags.target_kubeconfig).await?;
        let connector = Connector {
            user_agent,
            namespace: flags.namespace.clone(),
            metrics: metrics.clone(),
            watchdog: watchdog.clone(),
            read_only: flags.dry_run,
        };
        let connect = |side, access| -> Result<_, KubeconfigError> {
            let connection = connector.connect(side, access)?;
            Ok(connection.with_limiter(flags.limiter()).with_mandate(mandate.clone()))
        };
        let (control, target) = {
            let _on_work_runtime = work.enter();
            let target = target_access.as_ref().map(|access| connect(Side::Target, access));
            (connect(Side::Control, &control_access)?, target.transpose()?)
        };
        let autoscaler = match autoscaler.zip(target_access.as_ref()) {
            Some((endpoint, target_access)) => {
                let (control, target) = {
                    let _on_work_runtime = work.enter();
                    (
                        connect(Side::Control, &control_access)?,
                        connect(Side::Target, target_access)?,
                    )
                };
                Some(AutoscalerService::prepare(endpoint, control, target).await?)
            }
            None => None,
        };
        let (events, writer) =
            Recorder::new(connect(Side::Control, &control_access)?, role.component);
        tasks.spawn(writer);
        office.events = Some(events.clone());

        // Without a driver this process could do nothing, so it leaves the Lease to others.
        let driver = match make_driver {
            Some(make) => {
                Some(work.spawn(make(metrics.cloud.clone())).await?.map_err(Fatal::Driver)?)
            }
            None => None,
        };
        let dry_run = flags.dry_run.then(|| {
            tracing::info!("this is a dry run: it takes no Lease, and changes nothing");
            DryRun::new(metrics.dry_run_actions.clone())
        });
        let driver = match driver {
            Some(driver) if flags.dry_run => Some(Arc::new(ReadOnly(driver)) as Arc<dyn Driver>),
            unrestricted => unrestricted,
        };
        if let Some(timing) = flags.election() {
            *stage.lock() = Stage::Electing;
            let connection = connector.connect(Side::Control, &control_access)?;
            let elector = Elector::new(connection, role.lease, timing, mandate.clone(), published);
            let elector = office.elector.insert(elector);
            elector.acquire(|| *stage.lock() = Stage::StandingBy).await?;
            events.record(elector.report("became leader"));
        }

        *stage.lock() = Stage::Leading;
        let world =
            World { control, target, driver, dry_run, mandate, events, metrics, watchdog, tasks };
        let runner = endpoints.runner.get_or_init(|| Runner::new(engine, world));
        let on_work_runtime = work.enter();
        runner.start(flags.workers());
        if let Some(service) = autoscaler {
            runner.serve_autoscaler(service);
        }
        drop(on_work_runtime);
        match &mut office.elector {
            Some(elector) => {
                // The engine's lock is never waited for on the thread that keeps the Lease.
                let relist = || {
                    let runner = runner.clone();
                    work.spawn(async move { runner.suspect_restore() });
                };
                Err(elector.hold(relist).await.into())
            }
            None => std::future::pending().await,
        }
    }
}

impl Office {
    async fn wind_up(mut self, has_led: bool) {
        let Some(events) = &self.events else { return };
        let release = async {
            let Some(elector) = &mut self.elector else { return };
            if has_led {
                events.record(elector.report("stopped leading"));
            }
            if let Err(failure) = elector.release().await {
                tracing::warn!("the Lease is left to expire: {failure}");
            }
        };
        let _ = timeout(TIME_TO_RELEASE, futures::future::join(release, events.flush())).await;
    }
}

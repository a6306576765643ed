//! Choosing what a world consists of, and starting it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_sim::cloud::{CloudClient, Settings};
use mcm_sim::control_plane;
use mcm_sim::proxy::Proxy;
use parking_lot::Mutex;

use crate::controllers::LaunchOptions;
use crate::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    #[default]
    OneCluster,
    SeparateTarget,
    NoTarget,
}

/// Chooses what a [`World`] consists of.
///
/// The default is one API server, the CRDs, the class [`CLASS`], the cloud and both controllers.
#[derive(Debug, Default)]
#[must_use]
pub struct WorldBuilder {
    layout: Layout,
    target: control_plane::ControlPlaneBuilder,
    has_controller_manager: bool,
    without_crds: bool,
    without_class: bool,
    cloud: Settings,
    cloud_program: Option<PathBuf>,
    launches: BTreeMap<Binary, LaunchOptions>,
    proxied: BTreeSet<Binary>,
    unstarted: BTreeSet<Binary>,
}

impl World {
    /// Starts the default world; see [`WorldBuilder`].
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Begins to describe a world in which nothing replaces or deletes a failed machine.
    pub fn without_sets() -> WorldBuilder {
        Self::builder().without(Binary::Set)
    }

    pub fn builder() -> WorldBuilder {
        WorldBuilder::default().cloud(|cloud| cloud.host.unknown_after = Some(Duration::ZERO))
    }
}

impl WorldBuilder {
    /// Gives the Nodes an API server of their own.
    pub fn separate_target(self) -> Self {
        Self { layout: Layout::SeparateTarget, ..self }
    }

    /// Runs with `--target-kubeconfig=none`, and VMs that have no Nodes.
    pub fn no_target(self) -> Self {
        Self { layout: Layout::NoTarget, ..self }
    }

    /// Runs kube-controller-manager for the cluster of the Nodes.
    pub fn controller_manager(self) -> Self {
        Self { target: self.target.controller_manager(), has_controller_manager: true, ..self }
    }

    /// Has the cluster of the Nodes sign kubelets' certificates, and fill the Secrets of service
    /// accounts. It runs kube-controller-manager for that.
    pub fn issuing_credentials(self) -> Self {
        Self { target: self.target.issuing_credentials(), has_controller_manager: true, ..self }
    }

    /// Runs kube-scheduler for the cluster of the Nodes.
    pub fn scheduler(self) -> Self {
        Self { target: self.target.scheduler(), ..self }
    }

    /// Installs no CRDs, and so no class.
    pub fn without_crds(self) -> Self {
        Self { without_crds: true, without_class: true, ..self }
    }

    /// Does not create the class [`CLASS`] and its Secret.
    pub fn without_class(self) -> Self {
        Self { without_class: true, ..self }
    }

    /// Changes the cloud's settings. Unless changed, a silent Node turns `Unknown` at once.
    pub fn cloud(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.cloud);
        self
    }

    /// Names each Node `ip-<machine>`, so that its name alone does not lead to its Machine.
    pub fn prefixed_node_names(self) -> Self {
        self.cloud(|cloud| cloud.node_name_prefix = "ip-".to_owned())
    }

    /// Runs this build of `mcm-sim` as the cloud.
    pub fn cloud_program(self, path: impl Into<PathBuf>) -> Self {
        Self { cloud_program: Some(path.into()), ..self }
    }

    /// Passes `--name=value` to a controller, in place of any other flag of that name.
    pub fn flag(mut self, controller: Binary, flag: &str) -> Self {
        self.launches.entry(controller).or_default().flags.push(flag.to_owned());
        self
    }

    pub fn flags(self, controller: Binary, flags: &[&str]) -> Self {
        flags.iter().fold(self, |it, flag| it.flag(controller, flag))
    }

    pub fn health_timeout(self, timeout: &str) -> Self {
        self.flag(Binary::Machine, &format!("--machine-health-timeout={timeout}"))
    }

    /// Lists the VMs every second, and deletes an orphan on the second listing.
    pub fn quick_orphan_sweeps(self) -> Self {
        self.orphan_sweeps("1s", "1s")
    }

    pub fn orphan_sweeps(self, period: &str, grace: &str) -> Self {
        self.flag(Binary::Machine, &format!("--machine-safety-orphan-vms-period={period}"))
            .flag(Binary::Machine, &format!("--machine-safety-orphan-vms-grace={grace}"))
    }

    /// Leaves the election to the controllers, with their default timing. Any `--leader-elect…`
    /// flag does the same for one controller.
    ///
    /// Otherwise a Lease lasts an hour, and the harness frees it when it starts a replica after all
    /// others have ended. Then no leader ends in an outage, and no standby succeeds a killed one.
    pub fn default_lease_timing(self) -> Self {
        Binary::BOTH.into_iter().fold(self, |it, one| it.flag(one, "--leader-elect=true"))
    }

    /// Takes a controller's program from `folder` instead of from this build.
    pub fn program_from(mut self, controller: Binary, folder: impl Into<PathBuf>) -> Self {
        self.launches.entry(controller).or_default().folder = Some(folder.into());
        self
    }

    /// Runs `program` of this build as the machine controller. It does not use the simulated cloud.
    pub fn built_in_provider(mut self, program: &str) -> Self {
        self.launches.entry(Binary::Machine).or_default().program = Some(program.to_owned());
        self
    }

    /// Puts a [`Proxy`] between a controller and each API server.
    pub fn proxy(mut self, controller: Binary) -> Self {
        self.proxied.insert(controller);
        self
    }

    /// Leaves it to the test to start a controller, if at all.
    pub fn without(mut self, controller: Binary) -> Self {
        self.unstarted.insert(controller);
        self
    }

    /// Leaves it to the test to start the controllers, if at all.
    pub fn without_controllers(self) -> Self {
        Binary::BOTH.into_iter().fold(self, Self::without)
    }

    /// Starts everything, and waits until it answers.
    pub async fn start(self) -> Result<World> {
        let cloud_program = self.cloud_program.map_or_else(|| own_program("mcm-sim"), Ok)?;
        let (control, separate_target) = if self.layout == Layout::SeparateTarget {
            let planes = tokio::try_join!(ControlPlane::builder().start(), self.target.start())?;
            (planes.0, Some(planes.1))
        } else {
            (self.target.start().await?, None)
        };
        let target = separate_target.as_ref().unwrap_or(&control);
        let target = (self.layout != Layout::NoTarget).then_some(target);

        control.grant_control_role(NAMESPACE).await?;
        if let Some(target) = target {
            target.grant_target_roles().await?;
        }
        if !self.without_crds {
            install_crds(&control).await?;
        }
        let mut mcm_sim = Command::new(cloud_program);
        mcm_sim.arg("--verbose");
        if let Some(target) = target {
            mcm_sim.arg("--kubeconfig").arg(target.kubeconfig(User::Admin));
        }
        let (cloud_process, cloud) = CloudClient::spawn(&mut mcm_sim, control.dir()).await?;
        cloud.configure(|settings| *settings = self.cloud).await?;

        let mut proxies = BTreeMap::new();
        for controller in self.proxied {
            let planes =
                [(User::Control, Some(&control)), (User::Target, separate_target.as_ref())];
            for (user, plane) in planes {
                let Some(plane) = plane else { continue };
                proxies.insert((controller, user), Proxy::start(&plane.kubeconfig(user)).await?);
            }
        }
        let world = World {
            replicas: Mutex::default(),
            launches: Mutex::new(self.launches),
            proxies,
            cloud_process: Mutex::new(cloud_process),
            cloud,
            layout: self.layout,
            has_controller_manager: self.has_controller_manager,
            restarts: Vec::new(),
            finished: false,
            separate_target,
            control,
        };
        if !self.without_class {
            world.create_class(CLASS, json!({})).await?;
        }
        for controller in Binary::BOTH {
            if !self.unstarted.contains(&controller) {
                world.start_controller(controller).await?;
            }
        }
        Ok(world)
    }
}

async fn install_crds(plane: &ControlPlane) -> Result<()> {
    match std::env::var_os("MCM_UPSTREAM_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => plane.install_crds_from(&Path::new(&folder).join("crds")).await,
        None => plane.install_crds().await,
    }
}

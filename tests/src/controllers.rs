//! Starting and ending the controllers' programs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use crate::builder::Layout;
use crate::prelude::*;

/// One of the two programs under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Binary {
    #[strum(to_string = "machine-controller")]
    Machine,
    #[strum(to_string = "machineset-controller")]
    Set,
}

impl Binary {
    pub const BOTH: [Self; 2] = [Self::Machine, Self::Set];

    /// The name of the Lease that its leader holds.
    pub fn lease(self) -> &'static str {
        match self {
            Self::Machine => "machine-controller",
            Self::Set => "machine-controller-manager",
        }
    }
}

/// How a test wants a controller started.
#[derive(Clone, Debug, Default)]
pub(crate) struct LaunchOptions {
    pub folder: Option<PathBuf>,
    /// The name of a program that has its provider built in.
    pub program: Option<String>,
    pub flags: Vec<String>,
}

impl World {
    /// Starts a replica, beside any that run, and waits until its `/healthz` answers.
    pub async fn start_controller(&self, controller: Binary) -> Result<Replica> {
        let replica = self.spawn_controller(controller)?;
        let answers = async || replica.healthz().await.map(drop);
        self.eventually(&format!("{controller} answers on /healthz"), answers).await?;
        Ok(replica)
    }

    /// Starts this build of both controllers with `--dry-run`, and waits until they plan.
    pub async fn start_dry_runs(&self) -> Result<Vec<Replica>> {
        let mut replicas = Vec::new();
        for controller in Binary::BOTH {
            self.set_flag(controller, "--dry-run");
            self.set_program_folder(controller, None);
            let replica = self.start_controller(controller).await?;
            self.wait_for_log(&replica, "work begins").await?;
            replicas.push(replica);
        }
        Ok(replicas)
    }

    /// Starts a replica and does not wait, for a start that is meant to fail.
    pub fn spawn_controller(&self, controller: Binary) -> Result<Replica> {
        let log = format!("{controller}-{}.log", self.replicas.lock().len());
        self.spawn_replica(controller, self.control.dir().join(log))
    }

    /// Kills a replica, and without waiting starts one that takes its place and continues its log.
    /// So however often this is done, nothing piles up.
    pub fn respawn(&self, replica: &Replica) -> Result<Replica> {
        replica.kill()?;
        self.spawn_replica(replica.controller, replica.log_path())
    }

    fn spawn_replica(&self, controller: Binary, log: PathBuf) -> Result<Replica> {
        self.free_abandoned_lease(controller)?;
        let port = Port::reserve()?;
        let process = ChildProcess::spawn(&mut self.command(controller, &port)?, &log)?;
        let replica = Replica::new(controller, process, port);
        let mut replicas = self.replicas.lock();
        replicas.retain(|it| it.log_path() != log);
        replicas.push(replica.clone());
        Ok(replica)
    }

    /// The replicas of `controller`, whether or not they still run.
    pub fn replicas(&self, controller: Binary) -> Vec<Replica> {
        self.replicas.lock().iter().filter(|it| it.controller == controller).cloned().collect()
    }

    /// The replica of `controller` that was started last.
    pub fn replica(&self, controller: Binary) -> Result<Replica> {
        self.replicas(controller).pop().with_context(|| format!("{controller} was never started"))
    }

    /// Ends every replica of `controller` with SIGKILL. Fails if one had died by itself.
    pub fn kill(&self, controller: Binary) -> Result<()> {
        self.replicas(controller).iter().try_for_each(Replica::kill)
    }

    /// Sends SIGTERM to the last replica of `controller`, and waits for its end.
    pub async fn stop(&self, controller: Binary) -> Result<ExitStatus> {
        self.replica(controller)?.stop().await
    }

    pub async fn restart(&self, controller: Binary) -> Result<Replica> {
        self.kill(controller)?;
        self.start_controller(controller).await
    }

    /// Runs `work` while each process of `controller` is killed right after its first write, and
    /// then starts one that lives. Returns the number of kills. The controller needs a proxy.
    pub async fn killing_after_each_write(
        &self,
        controller: Binary,
        work: impl Future<Output = Result<()>>,
    ) -> Result<u32> {
        let (proxy, mut kills) = (self.proxy(controller)?, 0);
        let mut work = std::pin::pin!(work);
        proxy.block_after_writes(1);
        loop {
            let write = self.eventually("a write is made", async || Ok(proxy.is_blocked()));
            tokio::select! {
                ended = &mut work => break ended?,
                written = write => written?,
            }
            self.kill(controller)?;
            kills += 1;
            proxy.heal();
            proxy.block_after_writes(1);
            self.spawn_controller(controller)?;
        }
        self.kill(controller)?;
        proxy.heal();
        self.start_controller(controller).await?;
        Ok(kills)
    }

    /// Passes `--name=value` to the replicas started from now on.
    pub fn set_flag(&self, controller: Binary, flag: &str) {
        self.launches.lock().entry(controller).or_default().flags.push(flag.to_owned());
    }

    /// Takes the replicas started from now on from `folder`, or with `None` from this build.
    pub fn set_program_folder(&self, controller: Binary, folder: Option<PathBuf>) {
        self.launches.lock().entry(controller).or_default().folder = folder;
    }

    /// The kubeconfig with which `controller` acts as `user`, through its proxy if it has one.
    pub fn kubeconfig(&self, controller: Binary, user: User) -> Result<PathBuf> {
        let (plane, proxy) = match user {
            User::Target => (self.target(), self.target_proxy(controller)),
            _ => (self.control(), self.proxy(controller)),
        };
        let Ok(proxy) = proxy else { return Ok(plane.kubeconfig(user)) };
        plane.kubeconfig_via(user, &proxy.url())
    }

    pub(crate) fn launch(&self, controller: Binary) -> LaunchOptions {
        self.launches.lock().get(&controller).cloned().unwrap_or_default()
    }

    fn command(&self, controller: Binary, port: &Port) -> Result<Command> {
        let launch = self.launch(controller);
        let target = match self.layout {
            Layout::NoTarget => "none".into(),
            _ => self.kubeconfig(controller, User::Target)?,
        };
        let control = self.kubeconfig(controller, User::Control)?;
        let mut flags = vec![
            format!("--control-kubeconfig={}", control.display()),
            format!("--target-kubeconfig={}", target.display()),
            format!("--namespace={NAMESPACE}"),
            "--address=127.0.0.1".to_owned(),
            format!("--port={port}"),
            "--kube-api-qps=2000".to_owned(),
            "--kube-api-burst=4000".to_owned(),
            "--v=3".to_owned(),
        ];
        let has_child = launch.flags.iter().any(|flag| flag.starts_with("--provider-command="));
        if controller == Binary::Machine && launch.program.is_none() && !has_child {
            flags.push(format!("--provider-endpoint={}", self.cloud.endpoint()));
        }
        flags.extend(launch.lease_flags().iter().map(ToString::to_string));
        flags.extend(launch.flags);
        let last_of_each_name: BTreeMap<_, _> =
            flags.iter().map(|flag| (flag.split('=').next(), flag)).collect();

        let mut command = Command::new(match launch.folder {
            Some(folder) => folder.join(controller.to_string()),
            None => own_program(&launch.program.unwrap_or_else(|| controller.to_string()))?,
        });
        command.args(last_of_each_name.values());
        // Everything is on loopback, and a proxy in the environment would be asked for it.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            command.env_remove(name);
        }
        Ok(command)
    }
}

/// Finds a program of this build. Cargo puts them in the profile's folder, and tests below it.
pub fn own_program(name: &str) -> Result<PathBuf> {
    let this = std::env::current_exe().context("cannot tell where this program is")?;
    let mut candidates = this.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!("there is no {name} near {}; run `cargo build --workspace --bins`", this.display())
    })
}

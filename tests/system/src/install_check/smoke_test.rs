//! Runs the example deployment with the installed controllers.
//!
//! The cloud is served from this process, so nothing needs to be built in the checkout.

use std::path::Path;
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_provider_remote::Server;
use mcm_sim::cloud::{self, Settings};
use xtask::workspace::{self, root};

const EXAMPLES: [&str; 3] = ["secret.yaml", "machine-classes.yaml", "machine-deployment.yaml"];

pub(super) async fn run_a_machine(bin: &Path) -> Result<()> {
    let programs = Programs::find()?;
    let plane = ControlPlane::builder().start().await?;
    plane.install_crds().await?;
    plane.grant_control_role("default").await?;
    plane.grant_target_roles().await?;
    let endpoint = format!("unix://{}", plane.dir().join("cloud.sock").display());
    let server = Server::bind(&endpoint.parse()?).await?;
    tokio::spawn(cloud::serve(server, Some(plane.client()), Settings::default()));

    let mut kubectl = Command::new(programs.path(Executable::Kubectl));
    kubectl.env_clear().env("HOME", plane.dir()).current_dir(root().join("deploy/examples"));
    kubectl.arg("--kubeconfig").arg(plane.kubeconfig(User::Admin));
    kubectl.args(["create", "--validate=false"]);
    workspace::run(kubectl.args(EXAMPLES.map(|file| format!("--filename={file}"))))?;

    let start = |name: &str| {
        let (port, mut command) = (Port::reserve()?, Command::new(bin.join(name)));
        command.env_clear().env("MCM_PROVIDER_ENDPOINT", &endpoint).current_dir(plane.dir());
        command.args(["--address=127.0.0.1", &format!("--port={port}"), "--v=2"]);
        command.arg("--control-kubeconfig").arg(plane.kubeconfig(User::Control));
        command.arg("--target-kubeconfig").arg(plane.kubeconfig(User::Target));
        let log = plane.dir().join(format!("{name}.log"));
        anyhow::Ok((ChildProcess::spawn(&mut command, log)?, port))
    };
    let (mut sets, _set_port) = start("machineset-controller")?;
    let (mut machines, _machine_port) = start("machine-controller")?;

    let api = Api::<Machine>::namespaced(plane.client(), "default");
    let has_one = async |holds: fn(&Machine) -> bool| {
        api.list(&ListParams::default()).await.is_ok_and(|list| list.iter().any(holds))
    };
    sets.wait_until_ready(|| has_one(|_| true)).await?;
    machines.wait_until_ready(|| has_one(|machine| *machine.phase() == Phase::Running)).await?;
    for process in [&mut sets, &mut machines] {
        let status = process.terminate().await?;
        ensure!(status.success(), "a controller ended with {status}:\n{}", process.log_tail());
    }
    Ok(())
}

//! Real Go providers, as `cargo xtask build-provider` makes them, against scripted clouds.

mod openstack;
mod servers;
mod stackit;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use futures::FutureExt;
use k8s_openapi::ByteString;
use mcm_conformance::{Check, Rule, Verdict};
use mcm_e2e::prelude::*;
use mcm_provider_remote::RemoteDriver;
use tempfile::TempDir;
use tokio::net::TcpListener;
use xtask::cli::InteropOptions;

use super::{InteropCheck, find_program};
use servers::ScriptedServers;

/// What one provider expects of its cloud.
struct CloudScript {
    name: &'static str,
    routes: fn() -> Router<Arc<ScriptedServers>>,
    /// The `provider` and `providerSpec` of a class.
    class: fn() -> Value,
    /// The Secret's values and the provider's environment, given the cloud's URL.
    secret: fn(&str) -> Vec<(&'static str, String)>,
    environment: fn(&str) -> Vec<(&'static str, String)>,
    /// What comes before a server's ID in its provider ID.
    id_prefix: &'static str,
    warnings: &'static [Rule],
}

pub(super) fn checks(options: &InteropOptions) -> Result<Vec<InteropCheck>> {
    let mut checks = Vec::new();
    for (script, program) in [
        (&openstack::SCRIPT, &options.openstack_provider_bin),
        (&stackit::SCRIPT, &options.stackit_provider_bin),
    ] {
        let Some(program) = program else { continue };
        let program = find_program(program, &format!("cannot find the {} provider", script.name))?;
        let name = |subject| format!("the {} provider, {subject}", script.name);
        let run = conform(script, program.clone()).boxed_local();
        checks.push(InteropCheck { name: name("the conformance check"), run });
        let run = live_through(script, program).boxed_local();
        checks.push(InteropCheck { name: name("a pool's life"), run });
    }
    Ok(checks)
}

/// A running provider and its cloud.
struct ProviderOnScript {
    script: &'static CloudScript,
    servers: Arc<ScriptedServers>,
    endpoint: String,
    process: ChildProcess,
    _folder: TempDir,
}

impl ProviderOnScript {
    async fn start(script: &'static CloudScript, program: &Path) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let servers = Arc::new(ScriptedServers::at(format!("http://{}", listener.local_addr()?)));
        let routes = (script.routes)().fallback(servers::refuse).with_state(servers.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());

        let folder = tempfile::tempdir()?;
        let endpoint = format!("unix://{}", folder.path().join("provider.sock").display());
        let mut command = Command::new(program);
        // The address matters only if the program is a plain build, with Gardener's controller.
        command.args(["--v=3", "--address=127.0.0.1"]).env_clear().env("HOME", folder.path());
        command.env("MCM_PROVIDER_ENDPOINT", &endpoint).envs((script.environment)(&servers.url));
        // A request for any other host then ends at the script too, and fails the check.
        command.env("HTTP_PROXY", &servers.url).env("HTTPS_PROXY", &servers.url);
        let mut process = ChildProcess::spawn(&mut command, folder.path().join("provider.log"))?;
        let driver = RemoteDriver::new(endpoint.parse()?);
        process.wait_until_ready(|| async { driver.metrics().await.is_ok() }).await?;
        Ok(Self { script, servers, endpoint, process, _folder: folder })
    }

    fn secret(&self) -> Secret {
        let values = (self.script.secret)(&self.servers.url).into_iter();
        let values = values.chain([(keys::USER_DATA, USER_DATA.to_owned())]);
        let data = values.map(|(key, text)| (key.to_owned(), ByteString(text.into_bytes())));
        Secret { data: Some(data.collect()), ..Secret::default() }
    }

    /// The sorted provider IDs of the servers that exist.
    fn provider_ids(&self) -> Vec<String> {
        self.servers.all().iter().map(|it| format!("{}{}", self.script.id_prefix, it.id)).collect()
    }

    /// Runs `work` while playing the kubelets, since the script boots nothing.
    async fn with_kubelets<T>(
        &self,
        world: &World,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let register = async || {
            for server in self.servers.all() {
                let machine = world.find::<Machine>(&server.name).await?;
                if machine.is_some_and(|it| *it.phase() == Phase::Pending)
                    && world.find::<Node>(&server.name).await?.is_none()
                {
                    let now = Timestamp::now().to_string();
                    let ready = json!({
                        "type": "Ready", "status": "True",
                        "lastHeartbeatTime": now, "lastTransitionTime": now,
                    });
                    let node = json!({
                        "metadata": {"name": server.name},
                        "spec": {"providerID": format!("{}{}", self.script.id_prefix, server.id)},
                        "status": {"conditions": [ready]},
                    });
                    world.create::<Node>(node).await?;
                }
            }
            Ok(())
        };
        world.during(work, "Nodes can register", register).await
    }

    async fn finish(mut self) -> Result<()> {
        let (left, refused) = (self.provider_ids(), self.servers.refused());
        ensure!(refused.is_empty(), "the script does not know these requests: {refused:?}");
        ensure!(left.is_empty(), "servers are left: {left:?}");
        let status = self.process.terminate().await?;
        ensure!(status.success(), "it ended with {status}:\n{}", self.process.log_tail());
        Ok(())
    }
}

async fn conform(script: &'static CloudScript, program: PathBuf) -> Result<String> {
    let provider = ProviderOnScript::start(script, &program).await?;
    let mut class = (script.class)();
    class["metadata"] = json!({"name": CLASS});
    let (driver, class) =
        (RemoteDriver::new(provider.endpoint.parse()?), serde_json::from_value(class)?);
    let check = Check::new().patience(Duration::from_secs(5));
    let report = check.run(&driver, class, provider.secret()).await;
    let is_whole = Rule::ALL.iter().all(|rule| *report.verdict(*rule) != Verdict::NotReached);
    ensure!(
        report.passed() && is_whole && report.warnings() == script.warnings,
        "{report}\n{:?}\n{}",
        provider.servers.refused(),
        provider.process.log_tail()
    );
    provider.finish().await?;
    Ok(format!("passes, with the warnings {:?}", script.warnings))
}

async fn live_through(script: &'static CloudScript, program: PathBuf) -> Result<String> {
    let provider = ProviderOnScript::start(script, &program).await?;
    let (servers, flag) = (&provider.servers, format!("--provider-endpoint={}", provider.endpoint));
    let world = World::builder().without_class().orphan_sweeps("2s", "2s");
    let world = world.flag(Binary::Machine, &flag).start().await?;
    world
        .create::<Secret>(json!({"metadata": {"name": CLASS}, "data": provider.secret().data}))
        .await?;
    for name in [CLASS, "next"] {
        let mut class = (script.class)();
        class["metadata"] = json!({"name": name});
        class["secretRef"] = json!({"name": CLASS, "namespace": NAMESPACE});
        world.create::<MachineClass>(class).await?;
    }
    let owns_the_servers = async || {
        let machines = world.list::<Machine>().await?;
        let mut ids: Vec<_> = machines.into_iter().map(|it| it.spec.provider_id).collect();
        ids.sort();
        Ok(ids == provider.provider_ids())
    };

    // The controller dies while the provider waits for the cloud.
    servers.hold_creations(true);
    world.create_deployment("pool", 3, json!({})).await?;
    world.eventually("three servers exist", async || Ok(servers.all().len() == 3)).await?;
    world.restart(Binary::Machine).await?;
    servers.hold_creations(false);
    provider.with_kubelets(&world, world.wait_for_running(3)).await?;
    ensure!(owns_the_servers().await?, "the servers are {:?}", provider.provider_ids());
    let (begun, answered) = servers.creations();
    ensure!((begun, answered) == (3, 3), "{begun} creations began, and {answered} were awaited");

    world.roll_to_class("pool", "next").await?;
    provider.with_kubelets(&world, world.wait_for_rollout("pool")).await?;
    world.wait_for_running(3).await?;
    servers.plant_orphan()?;
    world.eventually("the orphan is gone", owns_the_servers).await?;
    let (begun, _) = servers.creations();
    ensure!(begun == 6, "{begun} servers were made for six machines");

    world.delete::<MachineDeployment>("pool").await?;
    world.wait_for_count::<Machine>(0).await?;
    world.wait_for_count::<Node>(0).await?;
    world.finish()?;
    provider.finish().await?;
    Ok("3 machines made across a kill, rolled and deleted, and an orphan collected".to_owned())
}

//! Runs the chart's Deployments as local processes, in place of a kubelet.
//!
//! A process gets its container's arguments and its service account's token. Only the paths change:
//! each volume becomes a folder, and the account is a kubeconfig.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Container, PodSpec, Probe, ServiceAccount};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcm_e2e::prelude::*;
use tempfile::TempDir;

use super::helm::{self, RELEASE};

/// The release in the control cluster, with one replica of each controller running.
pub(super) struct Release {
    pub(super) pods: Vec<RunningPod>,
    _ports: LocalPorts,
}

pub(super) struct LocalPorts([Port; 2]);

impl LocalPorts {
    pub(super) fn reserve() -> Result<Self> {
        Ok(Self([Port::reserve()?, Port::reserve()?]))
    }

    /// The values that put the controllers on these ports of loopback. The simulated cloud plays
    /// the provider's sidecar.
    pub(super) fn values(&self) -> Value {
        let [mut machines, sets] = self
            .0
            .each_ref()
            .map(|it| json!({"port": it.number(), "flags": {"address": "127.0.0.1"}}));
        machines["provider"] = json!({"sidecar": {"image": "cloud"}});
        json!({"machineController": machines, "machineSetController": sets})
    }
}

pub(super) struct RunningPod {
    pub(super) controller: Binary,
    pub(super) port: u16,
    process: ChildProcess,
    _volumes: TempDir,
}

impl Release {
    pub(super) async fn start(world: &World, overrides: Value) -> Result<Self> {
        Self::start_in(world, NAMESPACE, overrides).await
    }

    pub(super) async fn start_in(world: &World, namespace: &str, overrides: Value) -> Result<Self> {
        let ports = LocalPorts::reserve()?;
        let mut values = ports.values();
        json_patch::merge(&mut values, &overrides);
        helm::install(world.control(), namespace, &values)?;
        Self::run(world, namespace, ports).await
    }

    /// Starts the pods of a release that was installed with the values of `ports`.
    pub(super) async fn run(world: &World, namespace: &str, ports: LocalPorts) -> Result<Self> {
        let mut pods = Vec::new();
        for controller in Binary::BOTH {
            pods.push(RunningPod::start(world, namespace, controller).await?);
        }
        Ok(Self { pods, _ports: ports })
    }

    /// Fails if a controller was refused any request, or does not end cleanly.
    pub(super) async fn stop(mut self) -> Result<()> {
        for pod in &mut self.pods {
            let metrics = http_get(pod.port, "/metrics").await?;
            ensure!(metrics.contains(r#"rest_client_requests_total{code="200""#), "{metrics}");
            ensure!(!metrics.contains(r#"code="403""#), "{} was refused", pod.controller);
            let status = pod.process.terminate().await?;
            ensure!(status.success(), "{} ended with {status}", pod.controller);
            ensure!(!pod.process.log()?.contains(CREDENTIAL), "a log shows the cloud credential");
        }
        self.pods.clear();
        Ok(())
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        for pod in &self.pods {
            eprintln!("--- {}\n{}", pod.controller, pod.process.log_tail());
        }
    }
}

impl RunningPod {
    async fn start(world: &World, namespace: &str, controller: Binary) -> Result<Self> {
        let plane = world.control();
        let spec = pod_spec(plane, namespace, controller).await?;
        let container = &spec.containers[0];
        let is_on_loopback = container.args.iter().flatten().any(|it| it == "--address=127.0.0.1");
        ensure!(is_on_loopback, "{controller} would listen on all addresses");
        let volumes = tempfile::tempdir()?;
        let account = volumes.path().join("account");
        let name = spec.service_account_name.as_deref().unwrap();
        fs::write(&account, kubeconfig_of(plane, namespace, name).await?)?;

        let mut paths = vec![("inClusterConfig".to_owned(), account.clone())];
        for mount in container.volume_mounts.iter().flatten() {
            let folder = volumes.path().join(&mount.name);
            fill_volume(world, &spec, &mount.name, &folder).await?;
            paths.push((mount.mount_path.clone(), folder));
        }
        let relocate = |argument: &String| {
            let found = paths.iter().find(|(inside, _)| argument.contains(inside));
            found.map_or(argument.clone(), |(inside, outside)| {
                argument.replace(inside, &outside.to_string_lossy())
            })
        };
        let mut command = Command::new(own_program(&controller.to_string())?);
        command.env_clear().env("KUBECONFIG", &account);
        command.args(container.args.iter().flatten().map(relocate));
        let log = plane.dir().join(format!("pod-of-{controller}.log"));
        let mut process = ChildProcess::spawn(&mut command, log)?;

        for probe in [&container.liveness_probe, &container.readiness_probe] {
            let (port, path) = probed_by(probe.as_ref().unwrap(), container);
            process.wait_until_ready(|| async { http_get(port, path).await.is_ok() }).await?;
        }
        Ok(Self { controller, port: port_named(container, "metrics"), process, _volumes: volumes })
    }
}

pub(super) async fn pod_spec(
    plane: &ControlPlane,
    namespace: &str,
    controller: Binary,
) -> Result<PodSpec> {
    let deployments = Api::<Deployment>::namespaced(plane.client(), namespace);
    let deployment = deployments.get(&format!("{RELEASE}-{controller}")).await?;
    deployment.spec.and_then(|spec| spec.template.spec).context("the Deployment has no pod")
}

/// A kubeconfig with a new token of the service account.
pub(super) async fn kubeconfig_of(
    plane: &ControlPlane,
    namespace: &str,
    account: &str,
) -> Result<String> {
    let accounts = Api::<ServiceAccount>::namespaced(plane.client(), namespace);
    let (parameters, request) = (PostParams::default(), TokenRequest::default());
    let issued = accounts.create_token_request(account, &parameters, &request).await?;
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(plane.kubeconfig(User::Control))?)?;
    kubeconfig["users"][0]["user"] = json!({"token": issued.status.unwrap().token});
    Ok(kubeconfig.to_string())
}

async fn fill_volume(world: &World, pod: &PodSpec, name: &str, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let volume = pod.volumes.iter().flatten().find(|it| it.name == name).unwrap();
    if let Some(secret) = volume.secret.as_ref().and_then(|it| it.secret_name.as_ref()) {
        for (key, value) in world.get::<Secret>(secret).await?.data.unwrap_or_default() {
            fs::write(folder.join(key), value.0)?;
        }
    }
    // The cloud's socket appears where the sidecar is configured to listen.
    for sidecar in pod.init_containers.iter().flatten() {
        let variable = sidecar.env.iter().flatten().find(|it| it.name == "MCM_PROVIDER_ENDPOINT");
        let socket = socket_of(variable.and_then(|it| it.value.as_deref()).unwrap());
        for mount in sidecar.volume_mounts.iter().flatten().filter(|it| it.name == name) {
            let link = folder.join(socket.strip_prefix(&mount.mount_path)?);
            std::os::unix::fs::symlink(socket_of(&world.cloud().endpoint().to_string()), link)?;
        }
    }
    Ok(())
}

fn socket_of(endpoint: &str) -> PathBuf {
    endpoint.strip_prefix("unix://").unwrap().into()
}

fn probed_by<'a>(probe: &'a Probe, container: &Container) -> (u16, &'a str) {
    let get = probe.http_get.as_ref().unwrap();
    let IntOrString::String(port) = &get.port else { panic!("the probe names no port") };
    (port_named(container, port), get.path.as_deref().unwrap())
}

pub(super) fn port_named(container: &Container, name: &str) -> u16 {
    let port = container.ports.iter().flatten().find(|it| it.name.as_deref() == Some(name));
    port.unwrap().container_port.try_into().unwrap()
}

/// The body of an answer with status 200.
pub(super) async fn http_get(port: u16, path: &str) -> Result<String> {
    let (status, body) = mcm_e2e::http_get(port, path).await?;
    ensure!(status == 200, "{status}: {body}");
    Ok(body)
}

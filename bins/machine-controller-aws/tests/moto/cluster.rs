//! A control plane with a machine controller for AWS, and Nodes for the instances in moto.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use k8s_openapi::jiff::Timestamp;
use mcm_e2e::prelude::*;
use mcm_e2e::{CREDENTIAL, own_program};
use tempfile::TempDir;

use crate::region::{Region, example, read_yaml};
use crate::relay;

/// The harness starts a `machine-controller` and names a remote driver. This stands in for it,
/// with an environment in which the SDK can reach nothing but `endpoint`.
const LAUNCHER: &str = r#"#!/bin/sh
for flag; do
    shift
    case "$flag" in --provider-endpoint=*) ;; *) set -- "$@" "$flag" ;; esac
done
here=$(dirname "$0")
provider=$(cat "$here/provider")
exec env -i HOME="$here" AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL="$(cat "$here/endpoint")" \
    "$(cat "$here/program")" ${provider:+"--provider-command=$provider"} "$@"
"#;

pub(crate) enum DriverChoice {
    /// Ours, in `machine-controller-aws`.
    BuiltIn,
    /// Gardener's, in this program, which `machine-controller` runs as its child.
    Bridged(PathBuf),
}

impl DriverChoice {
    /// Where the driver should reach `region`.
    pub(crate) async fn endpoint(&self, region: &Region) -> Result<String> {
        match self {
            Self::BuiltIn => Ok(region.url.clone()),
            // On a busy machine, Go's SDK now and then repeats a request that has succeeded.
            Self::Bridged(_) => relay::allowing_retries(&region.url).await,
        }
    }

    /// Tells the launcher in `folder` what to start next.
    fn choose(&self, folder: &Path, endpoint: &str) -> Result<()> {
        let (program, provider) = match self {
            Self::BuiltIn => (env!("CARGO_BIN_EXE_machine-controller-aws").into(), Path::new("")),
            Self::Bridged(provider) => (own_program("machine-controller")?, provider.as_path()),
        };
        fs::write(folder.join("program"), program.as_os_str().as_encoded_bytes())?;
        fs::write(folder.join("provider"), provider.as_os_str().as_encoded_bytes())?;
        Ok(fs::write(folder.join("endpoint"), endpoint)?)
    }
}

pub(crate) struct Cluster {
    pub world: World,
    folder: TempDir,
}

impl Cluster {
    pub(crate) async fn start(driver: &DriverChoice, endpoint: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let launcher = folder.path().join("machine-controller");
        fs::write(&launcher, LAUNCHER)?;
        fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
        driver.choose(folder.path(), endpoint)?;
        let world = World::builder()
            .without_class()
            .program_from(Binary::Machine, folder.path())
            .flag(Binary::Machine, "--machine-safety-orphan-vms-period=3s")
            .flag(Binary::Machine, "--machine-safety-orphan-vms-grace=3s");
        let world = world.start().await?;

        let mut secret = read_yaml(&example("secret.yaml"))?;
        secret["metadata"] = json!({"name": CLASS});
        secret["stringData"]["providerSecretAccessKey"] = json!(CREDENTIAL);
        world.create::<Secret>(secret).await?;
        Ok(Self { world, folder })
    }

    pub(crate) async fn restart_with(&self, driver: &DriverChoice, endpoint: &str) -> Result<()> {
        driver.choose(self.folder.path(), endpoint)?;
        self.world.restart(Binary::Machine).await.map(drop)
    }

    pub(crate) async fn create_class(&self, name: &str, mut class: Value) -> Result<()> {
        class["metadata"] = json!({"name": name});
        class["secretRef"] = json!({"name": CLASS, "namespace": NAMESPACE});
        self.world.create::<MachineClass>(class).await.map(drop)
    }

    /// Runs `work` while playing the kubelets, since moto boots nothing.
    pub(crate) async fn with_kubelets<T>(
        &self,
        region: &Region,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.world.during(work, "Nodes can register", async || self.register(region).await).await
    }

    async fn register(&self, region: &Region) -> Result<()> {
        for machine in self.world.list::<Machine>().await? {
            let Some(name) = machine.node_name() else { continue };
            if *machine.phase() != Phase::Pending || self.world.find::<Node>(name).await?.is_some()
            {
                continue;
            }
            // moto gives the name of a terminated instance to the next one, and lists both.
            let (instances, running) = (region.instances().await?, region.running().await?);
            let named = instances.iter().filter(|it| it.private_dns_name() == Some(name));
            let mut ids = named.filter_map(|it| it.instance_id());
            let id = ids.find(|id| running.iter().any(|it| it == id));
            let id = id.context("no instance has that name")?;
            let now = Timestamp::now().to_string();
            let ready = json!({
                "type": "Ready", "status": "True",
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            });
            let node = json!({
                "metadata": {"name": name},
                "spec": {"providerID": format!("aws:///{}a/{id}", region.name)},
                "status": {"conditions": [ready]},
            });
            self.world.create::<Node>(node).await?;
        }
        Ok(())
    }
}

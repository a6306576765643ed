//! A control plane with `machine-controller-aws`, and Nodes for the instances in moto.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use k8s_openapi::jiff::Timestamp;
use mcm_e2e::CREDENTIAL;
use mcm_e2e::prelude::*;
use tempfile::TempDir;

use crate::region::{Region, example, read_yaml};

/// The harness starts a `machine-controller` and names a remote driver. This stands in for it,
/// with an environment in which the SDK can reach nothing but `endpoint`.
const LAUNCHER: &str = r#"#!/bin/sh
for flag; do
    shift
    case "$flag" in --provider-endpoint=*) ;; *) set -- "$@" "$flag" ;; esac
done
here=$(dirname "$0")
exec env -i HOME="$here" AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL="$(cat "$here/endpoint")" \
    "$here/machine-controller-aws" "$@"
"#;

pub(crate) struct Cluster {
    pub world: World,
    folder: TempDir,
}

impl Cluster {
    pub(crate) async fn start(endpoint: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let launcher = folder.path().join("machine-controller");
        fs::write(&launcher, LAUNCHER)?;
        fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
        let program = env!("CARGO_BIN_EXE_machine-controller-aws");
        std::os::unix::fs::symlink(program, folder.path().join("machine-controller-aws"))?;
        fs::write(folder.path().join("endpoint"), endpoint)?;
        let world = World::builder()
            .without_class()
            .program_from(Controller::Machine, folder.path())
            .flag(Controller::Machine, "--machine-safety-orphan-vms-period=3s")
            .flag(Controller::Machine, "--machine-safety-orphan-vms-grace=3s");
        let world = world.start().await?;

        let mut secret = read_yaml(&example("secret.yaml"))?;
        secret["metadata"] = json!({"name": CLASS});
        secret["stringData"]["providerSecretAccessKey"] = json!(CREDENTIAL);
        world.create::<Secret>(secret).await?;
        Ok(Self { world, folder })
    }

    pub(crate) async fn restart_with(&self, endpoint: &str) -> Result<()> {
        fs::write(self.folder.path().join("endpoint"), endpoint)?;
        self.world.restart(Controller::Machine).await.map(drop)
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
            let instances = region.instances().await?;
            let instance = instances.iter().find(|it| it.private_dns_name() == Some(name));
            let id =
                instance.and_then(|it| it.instance_id()).context("no instance has that name")?;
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

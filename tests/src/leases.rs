//! Leader election that costs a test no time.
//!
//! Unless a test passes a `--leader-elect…` flag of its own, a Lease lasts so long that neither a
//! loaded computer nor an absent API server ends a leader. The harness frees a dead leader's Lease
//! before it starts the successor.

use std::path::Path;

use anyhow::anyhow;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use mcm_sim::control_plane::read_config;

use crate::controllers::LaunchOptions;
use crate::prelude::*;

const LONG_LEASE: [&str; 2] =
    ["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

impl LaunchOptions {
    /// The harness's election flags. A dry run takes no Lease, and so gets none.
    pub(crate) fn lease_flags(&self) -> &'static [&'static str] {
        let opts_out = |flag: &String| flag.starts_with("--leader-elect") || flag == "--dry-run";
        if self.flags.iter().any(opts_out) { &[] } else { &LONG_LEASE }
    }
}

impl World {
    /// Who holds the controller's Lease. Empty if nobody does.
    pub async fn lease_holder(&self, controller: Binary) -> Result<String> {
        let spec = self.get::<Lease>(controller.lease()).await?.spec;
        Ok(spec.and_then(|spec| spec.holder_identity).unwrap_or_default())
    }

    /// Frees the controller's Lease if it has had replicas, and all of them have ended.
    pub(crate) fn free_abandoned_lease(&self, controller: Binary) -> Result<()> {
        let replicas = self.replicas(controller);
        let is_abandoned = !replicas.is_empty() && replicas.iter().all(|it| it.has_ended());
        if !is_abandoned || self.launch(controller).lease_flags().is_empty() {
            return Ok(());
        }
        let name = controller.lease();
        // Starting a replica is synchronous and blocks the test's runtime, so this needs another.
        let kubeconfig = self.control.kubeconfig(User::Admin);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                tokio::time::timeout(REQUEST_TIMEOUT, free(&kubeconfig, name)).await?
            })
        });
        let freed = thread.join().unwrap_or_else(|_| Err(anyhow!("the thread panicked")));
        freed.with_context(|| format!("cannot free the Lease {name}"))
    }
}

async fn free(kubeconfig: &Path, name: &str) -> Result<()> {
    let mut config = read_config(kubeconfig).await?;
    config.default_retry = true;
    // The new time makes this a change in any case, so a claim that is still in flight conflicts.
    let lease = Patch::Apply(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "spec": {"holderIdentity": "", "renewTime": MicroTime(Timestamp::now())},
        "metadata": {"name": name},
    }));
    let leases = Api::<Lease>::namespaced(Client::try_from(config)?, NAMESPACE);
    leases.patch(name, &PatchParams::apply("test-harness").force(), &lease).await?;
    Ok(())
}

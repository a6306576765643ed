//! The steps of the demo. Each does something, waits for its effect, and says what it has shown.

use anyhow::bail;
use mcm_api::keys::annotation::PRESERVE;
use mcm_e2e::prelude::*;

use super::cluster::DemoCluster;
use super::terminal::Terminal;
use super::view::{ClusterView, KeptAs};

const EXAMPLES: &str = "deploy/examples";
const SECRET: &str = "deploy/examples/secret.yaml";
const CLASSES: &str = "deploy/examples/machine-classes.yaml";
const DEPLOYMENT: &str = "deploy/examples/machine-deployment.yaml";
const PRESERVATION: &str = "deploy/examples/patches/preservation.yaml";
const RETENTION: &str = "deploy/examples/patches/retention.yaml";
const WORKLOAD: &str = "deploy/examples/workload";

// As in those files.
const MACHINES: usize = 3;
const PODS: usize = 6;
const NEW_CLASS: &str = "workers-v2";
const BAD_CLASS: &str = "workers-v3";

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(200);

pub(super) async fn create_machines(demo: &mut Demo) -> Result<String> {
    demo.kubectl(&["apply", "-f", EXAMPLES]).await?;
    demo.wait_until("all machines run", |now| now.has_healthy_machines(MACHINES)).await?;
    Ok(format!("{MACHINES} VMs have joined as Nodes"))
}

pub(super) async fn run_workload(demo: &mut Demo) -> Result<String> {
    demo.kubectl(&["apply", "-f", WORKLOAD]).await?;
    demo.wait_until("all pods run", is_healthy).await?;
    Ok(format!("{PODS} pods run"))
}

pub(super) async fn replace_failed_node(demo: &mut Demo) -> Result<String> {
    let victim = demo.break_busiest_machine().await?;
    demo.wait_until_replaced(&victim).await?;
    Ok(format!("{victim} was drained and replaced, and its pods run elsewhere"))
}

pub(super) async fn preserve_failed_machine(demo: &mut Demo) -> Result<String> {
    demo.patch_pool("--patch-file", PRESERVATION).await?;
    let victim = demo.break_busiest_machine().await?;
    demo.wait_until("the machine is preserved and drained", |now| {
        now.is_drained_and_kept(&victim, KeptAs::Preserved)
            && now.has_running_pods(PODS)
            && now.vms == MACHINES
    })
    .await?;
    let release = format!("{PRESERVE}=false");
    demo.kubectl(&["annotate", "--overwrite", "machine", &victim, &release]).await?;
    demo.wait_until_replaced(&victim).await?;
    demo.patch_pool("-p", r#"{"spec":{"autoPreserveFailedMachineMax":0}}"#).await?;
    Ok(format!("{victim} was drained, kept its VM, and was replaced only once it was released"))
}

pub(super) async fn retain_failed_machine(demo: &mut Demo) -> Result<String> {
    demo.patch_pool("--patch-file", RETENTION).await?;
    let victim = demo.break_busiest_machine().await?;
    demo.wait_until("the machine is retained, drained and replaced", |now| {
        now.is_drained_and_kept(&victim, KeptAs::Retained)
            && now.has_running_pods(PODS)
            && (now.running_machines(), now.vms) == (MACHINES, MACHINES + 1)
    })
    .await?;
    demo.kubectl(&["delete", "--wait=false", "machine", &victim]).await?;
    demo.wait_until_replaced(&victim).await?;
    demo.annotate_pool("machine.sapcloud.io/reclaim-policy-").await?;
    Ok(format!("{victim} was replaced at once, and kept its VM until it was deleted by hand"))
}

pub(super) async fn roll_to_new_class(demo: &mut Demo) -> Result<String> {
    demo.roll_to(NEW_CLASS).await?;
    let mut fewest = MACHINES;
    demo.wait_until("all machines have the new class", |now| {
        fewest = fewest.min(now.running_machines());
        now.machines.values().all(|machine| machine.class == NEW_CLASS) && is_healthy(now)
    })
    .await?;
    ensure!(
        fewest == MACHINES,
        "only {fewest} machines ran at one time, despite maxUnavailable: 0"
    );
    Ok(format!("all machines have the class {NEW_CLASS}, and {MACHINES} ran throughout"))
}

pub(super) async fn halt_bad_image(demo: &mut Demo) -> Result<String> {
    let good: Vec<_> = demo.latest.machines.keys().cloned().collect();
    let failure = Effect::NotReadyAfter(Duration::from_secs(5));
    demo.cluster.cloud.inject(Fault::new(Rpc::Create, failure).class(BAD_CLASS)).await?;
    demo.terminal.event(&format!("Nodes of the class {BAD_CLASS} will join, and then fail"));
    demo.annotate_pool("machine.sapcloud.io/rollout-canary=1").await?;
    demo.roll_to(BAD_CLASS).await?;
    demo.wait_until("the rollout is halted", |now| now.halt.is_some()).await?;
    demo.kubectl(&["mcm", "rollout", "undo", "workers", "--yes"]).await?;
    demo.wait_until("the canary is gone", is_healthy).await?;
    ensure!(demo.latest.machines.keys().eq(&good), "a good machine was replaced");
    Ok(format!("only the canary got the bad image, and all {MACHINES} good machines still run"))
}

pub(super) async fn tear_down(demo: &mut Demo) -> Result<String> {
    demo.kubectl(&["delete", "--wait=false", "-f", WORKLOAD, "-f", DEPLOYMENT]).await?;
    demo.wait_until("the deployment, its machines, VMs and Nodes are gone", |now| {
        now.has_healthy_machines(0) && now.sets_and_deployments == 0
    })
    .await?;
    demo.kubectl(&["delete", "--wait=false", "-f", CLASSES, "-f", SECRET]).await?;
    demo.wait_until("the classes and the Secret are gone", |now| now.classes_and_secrets == 0)
        .await?;
    let totals = demo.cluster.cloud.totals().await?;
    ensure!(totals.existing == 0, "{} VMs are left", totals.existing);
    Ok(format!("{} VMs were made and {} deleted", totals.created, totals.deleted))
}

pub(super) async fn check_permissions(demo: &mut Demo) -> Result<String> {
    let requests = demo.cluster.plane.audit_log()?;
    if let Some(refused) = requests.iter().find(|request| request.code == 403) {
        bail!("{} was forbidden to {} {}", refused.user.name(), refused.verb, refused.uri);
    }
    Ok(format!("none of the controllers' {} requests was forbidden", requests.len()))
}

fn is_healthy(now: &ClusterView) -> bool {
    now.has_healthy_machines(MACHINES) && now.has_running_pods(PODS)
}

pub(super) struct Demo {
    pub(super) cluster: DemoCluster,
    terminal: Terminal,
    latest: ClusterView,
}

impl Demo {
    pub(super) fn new(cluster: DemoCluster, terminal: Terminal) -> Self {
        Self { cluster, terminal, latest: ClusterView::default() }
    }

    pub(super) async fn step(
        &mut self,
        title: &str,
        step: impl AsyncFnOnce(&mut Self) -> Result<String>,
    ) -> Result<()> {
        self.terminal.heading(title);
        let shown = step(self).await.with_context(|| format!("the step \"{title}\" failed"))?;
        self.terminal.success(&shown);
        Ok(())
    }

    async fn break_busiest_machine(&mut self) -> Result<String> {
        let busiest = self.latest.machines.iter().max_by_key(|(_, machine)| machine.pods);
        let victim = busiest.context("there is no machine to break")?.0.clone();
        self.terminal
            .event(&format!("breaking {victim}: its kubelet reports that it is not ready"));
        self.cluster.cloud.report(&victim, "Ready", "False").await?;
        Ok(victim)
    }

    async fn wait_until_replaced(&mut self, victim: &str) -> Result<()> {
        let is_replaced = |now: &ClusterView| !now.machines.contains_key(victim) && is_healthy(now);
        self.wait_until("the machine is gone and replaced", is_replaced).await
    }

    async fn roll_to(&mut self, class: &str) -> Result<()> {
        let patch = json!({"spec": {"template": {"spec": {"class": {"name": class}}}}});
        self.patch_pool("-p", &patch.to_string()).await
    }

    async fn patch_pool(&mut self, flag: &str, patch: &str) -> Result<()> {
        self.kubectl(&["patch", "machinedeployment", "workers", "--type=merge", flag, patch]).await
    }

    async fn annotate_pool(&mut self, annotation: &str) -> Result<()> {
        self.kubectl(&["annotate", "machinedeployment", "workers", annotation]).await
    }

    async fn kubectl(&mut self, arguments: &[&str]) -> Result<()> {
        let quoted = |word: &&str| match word.contains(['"', ' ']) {
            true => format!("'{word}'"),
            false => (*word).to_owned(),
        };
        let words: Vec<_> = arguments.iter().map(quoted).collect();
        self.terminal.command(&format!("kubectl {}", words.join(" ")));
        self.terminal.during(&self.latest.to_string(), self.cluster.kubectl(arguments)).await
    }

    /// Shows what happens to the machines until `holds`.
    async fn wait_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&ClusterView) -> bool,
    ) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            let next = async {
                tokio::time::sleep(POLL_PERIOD).await;
                self.cluster.observe().await
            };
            let now = self.terminal.during(&self.latest.to_string(), next).await?;
            for change in now.changes_since(&self.latest) {
                self.terminal.event(&change);
            }
            self.latest = now;
            if holds(&self.latest) {
                return Ok(());
            }
        }
        bail!("waited {TIMEOUT:?} in vain until {what}: {}", self.latest)
    }
}

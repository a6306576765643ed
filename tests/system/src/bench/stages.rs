//! Taking one implementation through the life of a pool.

use mcm_e2e::prelude::*;
use mcm_e2e::workload::{RequestCounts, RequestMeter, Workload};

use super::Implementation;
use super::usage::{Usage, UsageMeter};

#[derive(Debug, Default)]
pub(super) struct BenchRun {
    pub(super) machines: usize,
    pub(super) pods_per_node: usize,
    pub(super) idle_time: Duration,
    /// With a deployment of no machines.
    pub(super) empty: [Usage; 2],
    pub(super) up: StageCost,
    /// Includes the start of the pods.
    pub(super) idle: StageCost,
    pub(super) roll: StageCost,
    pub(super) delete: StageCost,
}

/// `seconds` ends when the outcome is visible. The rest is measured until the requests stop.
#[derive(Debug, Default)]
pub(super) struct StageCost {
    pub(super) seconds: f64,
    pub(super) usage: [Usage; 2],
    pub(super) requests: RequestCounts,
}

impl StageCost {
    pub(super) fn cpu_seconds(&self) -> f64 {
        self.usage.iter().map(|it| it.cpu_seconds).sum()
    }

    /// The two peaks need not coincide, so this errs on the high side.
    pub(super) fn peak_mib(&self) -> f64 {
        self.usage.iter().map(|it| it.peak_mib).sum()
    }
}

impl BenchRun {
    pub(super) fn stages(&self) -> [(&'static str, &StageCost); 4] {
        [("up", &self.up), ("idle", &self.idle), ("roll", &self.roll), ("delete", &self.delete)]
    }

    pub(super) fn empty_mib(&self) -> f64 {
        self.empty.iter().map(|it| it.resident_mib).sum()
    }

    pub(super) fn cpu_seconds(&self) -> f64 {
        self.stages().iter().map(|(_, stage)| stage.cpu_seconds()).sum()
    }

    pub(super) fn peak_mib(&self) -> f64 {
        self.stages().iter().map(|(_, stage)| stage.peak_mib()).fold(0.0, f64::max)
    }

    pub(super) fn per_machine(&self, amount: f64) -> f64 {
        amount / self.machines as f64
    }

    pub(super) fn requests_per_machine(&self, stage: &StageCost) -> f64 {
        self.per_machine(stage.requests.total() as f64)
    }
}

pub(super) async fn measure(implementation: &Implementation) -> Result<BenchRun> {
    let Implementation { machines, pods_per_node, idle_time, stall_timeout, .. } = *implementation;
    let world = implementation.start().await?;
    let pool = Workload::prepare(&world, machines, stall_timeout).await?;
    let mut meter = RequestMeter::new(&world)?;
    meter.count_until_quiet().await?;

    let idle_under_load = async {
        pool.add_pods("load", machines, pods_per_node).await?;
        tokio::time::sleep(idle_time).await;
        Ok(())
    };
    let run = BenchRun {
        machines,
        pods_per_node,
        idle_time,
        empty: UsageMeter::start(&world)?.read()?,
        up: stage("up", &world, &mut meter, pool.scale_up()).await?,
        idle: stage("idle", &world, &mut meter, idle_under_load).await?,
        roll: stage("roll", &world, &mut meter, pool.roll()).await?,
        delete: stage("delete", &world, &mut meter, pool.delete()).await?,
    };
    // A refused request is a cost like any other, and shows in the breakdown.
    world.finish_despite_refusals().map(|()| run)
}

pub(super) async fn stage(
    name: &str,
    world: &World,
    meter: &mut RequestMeter<'_>,
    work: impl Future<Output = Result<()>>,
) -> Result<StageCost> {
    let (usage, started) = (UsageMeter::start(world)?, Instant::now());
    work.await?;
    let seconds = started.elapsed().as_secs_f64();
    let requests = meter.count_until_quiet().await?;
    let stage = StageCost { seconds, requests, usage: usage.read()? };
    let (cpu, peak, requests) = (stage.cpu_seconds(), stage.peak_mib(), stage.requests.total());
    eprintln!("{name}: {seconds:.1} s, {cpu:.2} s of CPU, {peak:.1} MiB, {requests} requests");
    Ok(stage)
}

//! Taking one implementation through the life of a pool.

use std::time::{Duration, Instant};

use anyhow::Result;
use mcm_e2e::World;
use mcm_e2e::workload::{Meter, Tally, Workload};

use super::Subject;
use super::usage::{Gauge, Usage};

#[derive(Debug, Default)]
pub(super) struct Run {
    pub(super) machines: usize,
    pub(super) pods_per_node: usize,
    pub(super) idle_time: Duration,
    /// With a deployment of no machines.
    pub(super) empty: [Usage; 2],
    pub(super) up: Stage,
    /// Includes the start of the pods.
    pub(super) idle: Stage,
    pub(super) roll: Stage,
    pub(super) delete: Stage,
}

/// The time ends when the outcome is visible, all else when the controllers have fallen silent.
#[derive(Debug, Default)]
pub(super) struct Stage {
    pub(super) seconds: f64,
    pub(super) usage: [Usage; 2],
    pub(super) requests: Tally,
}

impl Stage {
    pub(super) fn cpu_seconds(&self) -> f64 {
        self.usage.iter().map(|it| it.cpu_seconds).sum()
    }

    /// The two peaks need not coincide, so this errs on the high side.
    pub(super) fn peak_mib(&self) -> f64 {
        self.usage.iter().map(|it| it.peak_mib).sum()
    }
}

impl Run {
    pub(super) fn stages(&self) -> [(&'static str, &Stage); 4] {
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

    pub(super) fn requests_per_machine(&self, stage: &Stage) -> f64 {
        self.per_machine(stage.requests.total() as f64)
    }
}

pub(super) async fn measure(subject: &Subject) -> Result<Run> {
    let Subject { machines, pods_per_node, idle_time, patience, .. } = *subject;
    let world = subject.start().await?;
    let pool = Workload::prepare(&world, machines, patience).await?;
    let mut meter = Meter::new(&world)?;
    meter.settle().await?;

    let rest_under_load = async {
        pool.add_pods("load", machines, pods_per_node).await?;
        tokio::time::sleep(idle_time).await;
        Ok(())
    };
    let run = Run {
        machines,
        pods_per_node,
        idle_time,
        empty: Gauge::start(&world)?.read()?,
        up: stage("up", &world, &mut meter, pool.scale_up()).await?,
        idle: stage("idle", &world, &mut meter, rest_under_load).await?,
        roll: stage("roll", &world, &mut meter, pool.roll()).await?,
        delete: stage("delete", &world, &mut meter, pool.delete()).await?,
    };
    // A refused request is a cost like any other, and shows in the breakdown.
    world.finish_despite_refusals().map(|()| run)
}

pub(super) async fn stage(
    name: &str,
    world: &World,
    meter: &mut Meter<'_>,
    work: impl Future<Output = Result<()>>,
) -> Result<Stage> {
    let (gauge, started) = (Gauge::start(world)?, Instant::now());
    work.await?;
    let seconds = started.elapsed().as_secs_f64();
    let requests = meter.settle().await?;
    let stage = Stage { seconds, requests, usage: gauge.read()? };
    let (cpu, peak, requests) = (stage.cpu_seconds(), stage.peak_mib(), stage.requests.total());
    eprintln!("{name}: {seconds:.1} s, {cpu:.2} s of CPU, {peak:.1} MiB, {requests} requests");
    Ok(stage)
}

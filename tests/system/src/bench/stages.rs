//! Taking one implementation through the life of a pool.

use mcm_e2e::prelude::*;
use mcm_e2e::workload::{RequestCounts, RequestMeter, Workload};

use super::Implementation;
use super::usage::{Usage, UsageMeter};

/// How many machines the stage `one_by_one` replaces, whatever the size of the pool.
pub(super) const ONE_BY_ONE: usize = 10;
/// A kubelet reports every five minutes, so this stands for twenty.
const NODE_UPDATE_ROUNDS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct BenchRun {
    pub(super) machines: usize,
    pub(super) deployments: usize,
    pub(super) pods_per_node: usize,
    pub(super) idle_time: Duration,
    /// With a deployment of no machines.
    pub(super) empty: [Usage; 2],
    pub(super) up: StageCost,
    /// A piece of a roll with `maxSurge: 1`, on Nodes without pods.
    pub(super) one_by_one: StageCost,
    /// Includes the start of the pods.
    pub(super) idle: StageCost,
    /// A short run lacks this stage and the last.
    pub(super) node_updates: Option<StageCost>,
    pub(super) roll: StageCost,
    pub(super) delete: Option<StageCost>,
}

/// `seconds` ends when the outcome is visible. The rest is measured until the requests stop.
#[derive(Debug, Default)]
pub(super) struct StageCost {
    pub(super) seconds: f64,
    /// Among how many machines the cost is divided.
    pub(super) machines: usize,
    pub(super) usage: [Usage; 2],
    pub(super) requests: RequestCounts,
}

impl StageCost {
    pub(super) fn cpu_seconds(&self) -> f64 {
        self.usage.iter().map(|it| it.cpu_seconds).sum()
    }

    pub(super) fn per_machine(&self, amount: f64) -> f64 {
        amount / self.machines.max(1) as f64
    }

    pub(super) fn requests_per_machine(&self) -> f64 {
        self.per_machine(self.requests.total() as f64)
    }

    /// The two peaks need not coincide, so this errs on the high side.
    pub(super) fn peak_mib(&self) -> f64 {
        self.usage.iter().map(|it| it.peak_mib).sum()
    }
}

impl BenchRun {
    pub(super) fn stages(&self) -> impl Iterator<Item = (&'static str, &StageCost)> {
        let all = [
            ("up", Some(&self.up)),
            ("one-by-one", Some(&self.one_by_one)),
            ("idle", Some(&self.idle)),
            ("node-updates", self.node_updates.as_ref()),
            ("roll", Some(&self.roll)),
            ("delete", self.delete.as_ref()),
        ];
        all.into_iter().filter_map(|(name, stage)| Some((name, stage?)))
    }

    pub(super) fn requests_per_deletion(&self) -> Option<f64> {
        self.delete.as_ref().map(StageCost::requests_per_machine)
    }

    pub(super) fn empty_mib(&self) -> f64 {
        self.empty.iter().map(|it| it.resident_mib).sum()
    }

    pub(super) fn cpu_seconds(&self) -> f64 {
        self.stages().map(|(_, stage)| stage.cpu_seconds()).sum()
    }

    pub(super) fn peak_mib(&self) -> f64 {
        self.stages().map(|(_, stage)| stage.peak_mib()).fold(0.0, f64::max)
    }

    /// Without the stage of a fixed size, which would flatter a large pool.
    pub(super) fn cpu_seconds_per_machine(&self) -> f64 {
        (self.cpu_seconds() - self.one_by_one.cpu_seconds()) / self.machines as f64
    }
}

pub(super) async fn measure(implementation: &Implementation) -> Result<BenchRun> {
    let Implementation { machines, deployments, pods_per_node, idle_time, stall_timeout, .. } =
        *implementation;
    let world = implementation.start().await?;
    let pool = Workload::prepare(&world, machines, deployments, stall_timeout).await?;
    let mut meter = RequestMeter::new(&world)?;
    meter.count_until_quiet().await?;

    let idle_under_load = async {
        pool.add_pods("load", machines, pods_per_node).await?;
        tokio::time::sleep(idle_time).await;
        Ok(())
    };
    let empty = UsageMeter::start(&world)?.read()?;
    let up = stage("up", machines, &world, &mut meter, pool.scale_up()).await?;
    let one_by_one =
        roll_one_by_one(ONE_BY_ONE.min(machines / deployments), &world, &pool, &mut meter).await?;
    let mut run = BenchRun {
        machines,
        deployments,
        pods_per_node,
        idle_time,
        empty,
        up,
        one_by_one,
        idle: stage("idle", machines, &world, &mut meter, idle_under_load).await?,
        ..BenchRun::default()
    };
    if !implementation.is_short {
        let updates = pool.update_nodes(NODE_UPDATE_ROUNDS);
        run.node_updates =
            Some(stage("node-updates", machines, &world, &mut meter, updates).await?);
    }
    run.roll = stage("roll", machines, &world, &mut meter, pool.roll()).await?;
    if !implementation.is_short {
        run.delete = Some(stage("delete", machines, &world, &mut meter, pool.delete()).await?);
    }
    // A refused request is a cost like any other, and shows in the breakdown.
    world.finish_despite_refusals().map(|()| run)
}

/// Neither the start of the rollout nor its undoing is measured.
async fn roll_one_by_one(
    machines: usize,
    world: &World,
    pool: &Workload<'_>,
    meter: &mut RequestMeter<'_>,
) -> Result<StageCost> {
    let (begun, mut stalled) = (pool.begin_one_by_one().await?, None);
    meter.skip_until_quiet().await?;
    let roll = async {
        stalled = Some(pool.roll_one_by_one(begun, machines).await?);
        Ok(())
    };
    let cost = stage("one-by-one", machines, world, meter, roll).await?;
    pool.undo_one_by_one(stalled.context("the rollout has not stalled")?).await?;
    meter.skip_until_quiet().await?;
    Ok(cost)
}

pub(super) async fn stage(
    name: &str,
    machines: usize,
    world: &World,
    meter: &mut RequestMeter<'_>,
    work: impl Future<Output = Result<()>>,
) -> Result<StageCost> {
    let (usage, started) = (UsageMeter::start(world)?, Instant::now());
    work.await?;
    let seconds = started.elapsed().as_secs_f64();
    let requests = meter.count_until_quiet().await?;
    let stage = StageCost { seconds, machines, requests, usage: usage.read()? };
    let (cpu, peak, requests) = (stage.cpu_seconds(), stage.peak_mib(), stage.requests.total());
    eprintln!("{name}: {seconds:.1} s, {cpu:.2} s of CPU, {peak:.1} MiB, {requests} requests");
    Ok(stage)
}

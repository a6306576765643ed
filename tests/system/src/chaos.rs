//! `cargo xtask chaos`: the real programs under rollouts, while everything around them fails.

mod convergence;
mod faults;
mod ledger;
mod pools;
mod replicas;
mod restores;
mod workloads;

use std::ops::Range;

use anyhow::bail;
use mcm_e2e::prelude::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use xtask::cli::ChaosOptions;

use crate::demo;
use faults::FaultSchedule;
use ledger::Ledger;
use pools::Pools;

/// Each round kills a replica, adds another fault, and then lets them work for this long.
const ROUND: Range<Duration> = Duration::from_millis(200)..Duration::from_millis(2500);
/// A run needs a kill, and a finished rollout, for each such part of its duration.
const TIME_PER_KILL: Duration = Duration::from_millis(4500);
const TIME_PER_ROLLOUT: Duration = Duration::from_secs(60);
/// How far ahead of its quota a run stays, since nothing is killed while an API server restarts.
const KILLS_AHEAD: usize = 10;
/// How much longer than its duration a run may take to reach those counts on a slow machine.
const OVERTIME: Duration = Duration::from_secs(600);
const REPORT_PERIOD: Duration = Duration::from_secs(30);

/// Short, so that every safety net comes into play between two kills.
const MACHINE_FLAGS: [&str; 8] = [
    "--machine-creation-timeout=60s",
    "--autoscaler-max-node-provision-time=0",
    "--machine-health-timeout=15s",
    "--outage-probe-after=20s",
    "--machine-drain-timeout=30s",
    "--resource-exhausted-retry=3s",
    "--machine-safety-orphan-vms-period=3s",
    "--machine-safety-orphan-vms-grace=1s",
];

pub(crate) fn run(options: &ChaosOptions) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    Programs::find()?;
    println!("Chaos for {} with seed {seed}", options.duration);
    tokio::runtime::Runtime::new()?.block_on(async {
        let interruption = demo::interruption()?;
        // Whichever way this ends, dropping the world ends its processes.
        tokio::select! {
            outcome = run_with_seed(*options.duration, seed) => {
                outcome.with_context(|| format!("the run with seed {seed} failed"))
            }
            () = interruption => bail!("interrupted; everything has been stopped"),
        }
    })
}

struct ChaosRun {
    world: World,
    random: StdRng,
    faults: FaultSchedule,
    pools: Pools,
    ledger: Ledger,
    started: Instant,
}

async fn run_with_seed(duration: Duration, seed: u64) -> Result<()> {
    let mut random = StdRng::seed_from_u64(seed);
    let world = start_world().await?;
    let mut run = ChaosRun {
        pools: Pools::create(&world, random.random()).await?,
        faults: FaultSchedule::new(random.random()),
        ledger: Ledger::default(),
        started: Instant::now(),
        random,
        world,
    };
    let outcome = run.disturb(duration).await;
    println!("In {} s:\n{}{}", run.started.elapsed().as_secs(), run.faults, run.pools);
    outcome?;

    let ChaosRun { world, pools, mut ledger, started, .. } = run;
    faults::stop(&world).await?;
    println!("The faults have stopped");
    convergence::wait_for_spec(&world, &mut ledger).await?;
    println!("The spec is reached, nothing is leaked, and nothing more is written");
    pools.delete(&world).await?;
    convergence::ensure_nothing_is_left(&world, &mut ledger).await?;
    println!("The teardown has left nothing\n{ledger}");
    replicas::restart_ended(&world)?;
    world.finish()?;
    println!("The run with seed {seed} passed in {} s", started.elapsed().as_secs());
    Ok(())
}

async fn start_world() -> Result<World> {
    let builder = World::builder().separate_target().without_class().cloud(|cloud| {
        // Otherwise the cloud would hide a second creation.
        cloud.repeated_create = RepeatedCreate::MakesTwin;
        cloud.host.join_delay = Duration::from_millis(500);
        cloud.host.pod_stop_delay = Duration::from_millis(500);
    });
    let mut builder = builder.flags(Binary::Machine, &MACHINE_FLAGS);
    for controller in Binary::BOTH {
        builder = builder.proxy(controller).flags(controller, &replicas::ELECTION_FLAGS);
    }
    let world = builder.without_controllers().start().await?;
    replicas::start(&world).await?;
    Ok(world)
}

impl ChaosRun {
    async fn disturb(&mut self, duration: Duration) -> Result<()> {
        let mut reported = Instant::now();
        loop {
            let place = async || self.ledger.workloads.place(&self.world).await;
            self.world.eventually("new Nodes have their pods", place).await?;
            self.pools.roll_and_scale(&self.world).await?;
            self.faults.inject_round(&mut self.world, &mut self.ledger).await?;
            tokio::time::sleep(self.random.random_range(ROUND)).await;
            self.catch_up_on_kills().await?;
            self.ledger.check_machines(&self.world).await?;

            let is_over = self.started.elapsed() >= duration;
            let is_report_due = reported.elapsed() >= REPORT_PERIOD;
            if is_over || is_report_due {
                self.faults.count_in_cloud(&self.ledger.check_calls(&self.world).await?);
            }
            if is_report_due {
                reported = Instant::now();
                println!(
                    "{:>5} s: {} kills, {} rollouts finished, {} VMs made",
                    self.started.elapsed().as_secs(),
                    self.faults.kills(),
                    self.pools.finished_rollouts,
                    self.ledger.totals.created,
                );
            }
            let unmet_quotas = self.unmet_quotas(duration);
            if is_over && unmet_quotas.is_empty() {
                return Ok(());
            }
            ensure!(
                self.started.elapsed() < duration.saturating_add(OVERTIME),
                "too little has happened: {}\n{}",
                unmet_quotas.join("; "),
                self.world.describe().await?
            );
        }
    }

    /// Makes up for slow rounds, a few kills at a time so that the controllers still make progress.
    async fn catch_up_on_kills(&mut self) -> Result<()> {
        let due = quota(self.started.elapsed(), TIME_PER_KILL) + KILLS_AHEAD;
        let behind = due.saturating_sub(self.faults.kills());
        for victim in Binary::BOTH.into_iter().take(behind) {
            self.faults.kill(&self.world, victim).await?;
            tokio::time::sleep(ROUND.end / 2).await;
        }
        Ok(())
    }

    /// What has yet to happen for the run to prove anything.
    fn unmet_quotas(&self, duration: Duration) -> Vec<String> {
        let counts = [
            ("kills", self.faults.kills(), TIME_PER_KILL),
            ("finished rollouts", self.pools.finished_rollouts, TIME_PER_ROLLOUT),
        ];
        let short = counts.into_iter().filter_map(|(what, count, time_per_one)| {
            let needed = quota(duration, time_per_one);
            (count < needed).then(|| format!("{count} of {needed} {what}"))
        });
        short.chain(self.faults.missing().map(|kind| format!("no {kind}"))).collect()
    }
}

fn quota(duration: Duration, time_per_one: Duration) -> usize {
    let count = duration.as_millis().div_ceil(time_per_one.as_millis());
    usize::try_from(count).unwrap_or(usize::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_an_hour_needs_two_hundred_kills_and_any_run_needs_one() {
        assert_eq!(quota(Duration::from_secs(900), TIME_PER_KILL), 200);
        assert_eq!(quota(Duration::ZERO, TIME_PER_KILL), 1);
    }
}

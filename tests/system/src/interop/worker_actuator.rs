//! Gardener's worker actuator, in a program that runs one reconciliation and then ends.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures::FutureExt;
use mcm_e2e::prelude::*;

use super::InteropCheck;
use super::kept_machine::{KeptMachine, SPARE, WORKERS, WORKERS_SIZE, ensure_kept};

/// Longer than two of the actuator's polls, so that it ends first unless it waits for this VM.
const SLOW_DELETION: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(300);
const POOLS: [(&str, u8); 2] = [(SPARE, 0), (WORKERS, WORKERS_SIZE + 1)];

pub(super) fn checks(program: &Path) -> impl Iterator<Item = InteropCheck> {
    let check = |subject: String, kept, hibernated: &'static [_]| InteropCheck {
        name: format!("Gardener's worker actuator, beside {subject}"),
        run: reconcile_and_hibernate(program.to_owned(), kept, hibernated).boxed_local(),
    };
    let subject = "a retained machine whose pool the hibernation removes".to_owned();
    let removal = check(subject, KeptMachine::Retained, &[(SPARE, 0)]);
    KeptMachine::ALL.map(|kept| check(kept.to_string(), kept, &POOLS)).into_iter().chain([removal])
}

async fn reconcile_and_hibernate(
    program: PathBuf,
    kept: KeptMachine,
    hibernated: &[(&str, u8)],
) -> Result<String> {
    let (world, name) = kept.arrange(World::builder()).await?;
    let (created, deleted) = world.cloud().created_and_deleted().await?;
    let awake = reconcile(&program, &world, &POOLS, None).await?;
    ensure_kept(&world, &name).await?;
    let totals = world.cloud().created_and_deleted().await?;
    ensure!(totals == (created.saturating_add(1), deleted), "VMs made and deleted: {totals:?}");

    let slow = Fault::new(Rpc::Delete, Effect::Latency(SLOW_DELETION)).machine(&name);
    world.cloud().inject(slow).await?;
    let asleep = reconcile(&program, &world, hibernated, Some("--hibernate")).await?;
    let left = world.cloud().vms().await?;
    ensure!(left.is_empty(), "the actuator has stopped the controllers, and left {left:?}");
    world.finish()?;
    Ok(format!("added a machine in {awake} s, and hibernated in {asleep} s with no VM left"))
}

/// Runs the actuator to its end, and returns how many seconds that took.
async fn reconcile(
    program: &Path,
    world: &World,
    pools: &[(&str, u8)],
    flag: Option<&str>,
) -> Result<u64> {
    let mut command = Command::new(program);
    command
        .env_clear()
        .arg(format!("--kubeconfig={}", world.control().kubeconfig(User::Admin).display()))
        .arg(format!("--namespace={NAMESPACE}"))
        .args(pools.iter().map(|(pool, size)| format!("--pool={pool}:{pool}:{size}:{size}")))
        .args(flag);
    let started = Instant::now();
    let mut actuator =
        ChildProcess::spawn(&mut command, world.control().dir().join("actuator.log"))?;
    let has_ended = async || actuator.exit_status();
    let status = world.eventually_within(TIMEOUT, "the actuator has ended", has_ended).await?;
    ensure!(status.success(), "the actuator has failed: {}", actuator.log_tail());
    Ok(started.elapsed().as_secs())
}

//! What must hold once the faults have stopped.

use std::collections::BTreeSet;

use mcm_e2e::prelude::*;

use super::ledger::Ledger;
use super::pools::runs_on;
use super::{faults, replicas};

/// Longer than the longest back-off that the faults can have left behind.
const TIMEOUT: Duration = Duration::from_secs(600);
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// A status may be written this long after its cause, and a slow call may take as long.
const LATEST_WRITE: Duration = Duration::from_secs(8);
const SILENCE: Duration = Duration::from_secs(10);

/// Waits until the spec is reached and nothing is leaked. From then on nothing may be written.
pub(super) async fn wait_for_spec(world: &World, ledger: &mut Ledger) -> Result<()> {
    ledger.remove_stray_tokens(world).await?;
    let mut unchanged = (writes(world)?, Instant::now());
    let has_converged = async || {
        let outcome = ensure_spec(world).await;
        if outcome.is_err() || writes(world)? != unchanged.0 {
            unchanged = (writes(world)?, Instant::now());
        }
        ensure!(outcome.is_err() || unchanged.1.elapsed() > LATEST_WRITE, "the writes do not stop");
        outcome
    };
    wait(world, ledger, has_converged).await.context("the cluster does not converge")?;

    let before = (writes(world)?, world.cloud().totals().await?);
    let is_silent = async || Ok((writes(world)?, world.cloud().totals().await?) == before);
    world.throughout(SILENCE, "nothing more is written", is_silent).await?;
    ensure_spec(world).await
}

/// Waits until the deletion of everything has finished, which a leaked finalizer would prevent.
pub(super) async fn ensure_nothing_is_left(world: &World, ledger: &mut Ledger) -> Result<()> {
    let is_empty = async || {
        ensure_none::<MachineDeployment>(world).await?;
        ensure_none::<MachineSet>(world).await?;
        ensure_none::<Machine>(world).await?;
        ensure_none::<MachineClass>(world).await?;
        let mut secrets = names_of(&world.list::<Secret>().await?);
        secrets.retain(|name| name != "machine-history");
        ensure!(secrets.is_empty(), "the secrets {secrets:?} are left");
        ensure_spec(world).await
    };
    wait(world, ledger, is_empty).await.context("the teardown does not finish")?;
    ledger.check_calls(world).await.map(drop)
}

/// Polls `check`. A violation that the ledger finds ends the wait at once.
async fn wait(
    world: &World,
    ledger: &mut Ledger,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        replicas::restart_ended(world)?;
        ledger.check_machines(world).await?;
        ledger.check_calls(world).await?;
        ledger.remove_nodes_of_orphans(world).await?;
        let Err(cause) = check().await else { return Ok(()) };
        ensure!(started.elapsed() < TIMEOUT, "{cause:#}\n{}", world.describe().await?);
        world.throughout(POLL_PERIOD, "the controllers run", async || Ok(())).await?;
    }
}

fn writes(world: &World) -> Result<usize> {
    Ok(faults::proxies(world, &Binary::BOTH)?.iter().map(|proxy| proxy.writes()).sum())
}

async fn ensure_spec(world: &World) -> Result<()> {
    let (machines, nodes) = (world.list::<Machine>().await?, world.list::<Node>().await?);
    let mut wanted = 0;
    for deployment in world.list::<MachineDeployment>().await? {
        let (name, spec) = (deployment.name_any(), &deployment.spec);
        let is_new_member = |it: &&Machine| {
            it.labels().get(keys::label::GROUP) == Some(&name)
                && it.spec.class.name == spec.template.spec.class.name
        };
        let (count, replicas) = (machines.iter().filter(is_new_member).count(), spec.replicas);
        ensure!(count == usize::try_from(replicas)?, "{name} has {count} of {replicas} machines");
        ensure!(is_rolled_out(&deployment), "the status of {name} is not that of its machines");
        wanted += count;
    }
    ensure!(machines.len() == wanted, "there are {} Machines for {wanted}", machines.len());
    for set in world.list::<MachineSet>().await? {
        let name = set.name_any();
        ensure!(!is_deleting(&set), "a finalizer keeps set {name}");
        ensure!(!set.labels().contains_key(keys::label::FREEZE), "set {name} is frozen");
    }

    let vms: BTreeSet<_> =
        world.cloud().vms().await?.into_iter().map(|it| it.provider_id).collect();
    let claimed = provider_ids(&machines);
    ensure!(vms == claimed, "the VMs are {vms:?}, and the Machines have {claimed:?}");
    for node in &nodes {
        let name = node.name_any();
        ensure!(machines.iter().any(|it| runs_on(it, node)), "no machine runs on Node {name}");
        ensure_unmarked(node).with_context(|| format!("Node {name}"))?;
    }
    ensure!(nodes.len() == wanted, "there are {} Nodes for {wanted} machines", nodes.len());
    let tokens = names_of(&world.bootstrap_tokens().await?);
    ensure!(tokens.is_empty(), "{tokens:?} are left");
    Ok(())
}

fn ensure_unmarked(node: &Node) -> Result<()> {
    use keys::annotation::{HELD_FOR, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM};
    for key in [HELD_FOR, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM] {
        ensure!(!node.annotations().contains_key(key), "it still has {key}");
    }
    let taints = node.spec.clone().and_then(|spec| spec.taints).unwrap_or_default();
    ensure!(taints.is_empty(), "it still has {taints:?}");
    ensure!(!is_cordoned(node), "it is cordoned");
    ensure!(!is_deleting(node), "a finalizer keeps it");
    Ok(())
}

async fn ensure_none<K: KnownKind>(world: &World) -> Result<()> {
    let left = names_of(&world.list::<K>().await?);
    ensure!(left.is_empty(), "the {} {left:?} are left", K::plural(&()));
    Ok(())
}

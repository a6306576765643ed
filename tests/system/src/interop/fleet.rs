//! Which VMs, machines and sets there are, and the proof that a switch leaves them alone.

use std::collections::BTreeSet;

use mcm_e2e::prelude::*;

/// Two of the pauses that upstream makes between its steps.
pub(super) const WATCH_TIME: Duration = Duration::from_secs(10);

/// Statements about a world, which are easy to compare and to show.
pub(super) type Facts = BTreeSet<String>;

pub(super) async fn vms_and_machines(world: &World) -> Result<Facts> {
    let totals = world.cloud().totals().await?;
    let mut facts =
        Facts::from([format!("{} VMs made, {} deleted", totals.created, totals.deleted)]);
    for vm in world.cloud().vms().await? {
        facts.insert(format!("VM {} of {}", vm.provider_id, vm.machine));
    }
    for it in world.list::<Machine>().await? {
        let (name, deleted) = (it.name_any(), is_deleting(&it));
        facts.insert(format!("Machine {name} on {:?}, deleted: {deleted}", it.spec.provider_id));
    }
    Ok(facts)
}

pub(super) async fn identities(world: &World) -> Result<Facts> {
    let mut facts = vms_and_machines(world).await?;
    for it in world.list::<MachineSet>().await? {
        let (name, size) = (it.name_any(), it.spec.replicas);
        facts.insert(format!("set {name} of {size}, {:?}, {}", it.uid(), json!(it.spec.selector)));
    }
    Ok(facts)
}

/// Runs `switch`, and fails if what `observe` sees changes during it or for a while after it.
pub(super) async fn unchanged_by(
    world: &World,
    switch: impl Future<Output = Result<()>>,
    observe: impl AsyncFn(&World) -> Result<Facts>,
) -> Result<()> {
    let before = observe(world).await?;
    let work = async {
        switch.await?;
        tokio::time::sleep(WATCH_TIME).await;
        Ok(())
    };
    let same = async || {
        // Several worlds share the processor.
        tokio::time::sleep(Duration::from_millis(400)).await;
        ensure_same(&before, &observe(world).await?)
    };
    world.during(work, "the switch changes nothing", same).await
}

pub(super) fn ensure_same(before: &Facts, now: &Facts) -> Result<()> {
    let (lost, new): (Vec<_>, Vec<_>) =
        (before.difference(now).collect(), now.difference(before).collect());
    ensure!(before == now, "{lost:#?} became {new:#?}");
    Ok(())
}

/// Fails unless exactly so many VMs were made and deleted, and the rest are those of the machines.
pub(super) async fn account(world: &World, made: usize, deleted: usize) -> Result<String> {
    let totals = world.cloud().totals().await?;
    ensure!(
        (totals.created, totals.deleted) == (made, deleted),
        "{made} VMs should be made and {deleted} deleted, but the cloud has {totals:?}"
    );
    let vms = world.cloud().vms().await?.into_iter().map(|it| it.provider_id);
    let named = provider_ids(&world.list().await?);
    ensure_same(&vms.collect(), &named).context("the machines name other VMs")?;
    Ok(format!("{made} VMs made, {deleted} deleted"))
}

//! A switch while nothing happens.

use mcm_e2e::prelude::*;

use super::exposition;
use super::fleet::{self, Facts};
use super::handover::{Handover, Vendor};
use super::pool::{self, FIRST_CLASS, SIZE};

pub(super) async fn switch(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    pool::create(world).await?;
    let original = fleet::identities(world).await?;
    let first_scrapes = handover.scrapes().await?;

    for edition in [1, 2] {
        fleet::unchanged_by(world, handover.switch_after_standing_by(), object_states).await?;
        // Shows that the successor acts on the set, and reads its predecessor's records.
        pool::move_to_edition(world, edition).await?;
        pool::wait_until_converged(world, FIRST_CLASS, edition).await?;
        fleet::ensure_same(&original, &fleet::identities(world).await?)?;
        if edition == 1 {
            compare_metrics(handover, &first_scrapes).await?;
        }
    }
    Ok(format!("{}; same set, Nodes and metrics", fleet::account(world, SIZE, 0).await?))
}

async fn compare_metrics(handover: &Handover, earlier: &[String; 2]) -> Result<()> {
    for (earlier, now) in earlier.iter().zip(&handover.scrapes().await?) {
        let (upstream, ours) = match handover.leader() {
            Vendor::Upstream => (exposition::series(now), exposition::series(earlier)),
            Vendor::Us => (exposition::lasting_series(earlier), exposition::series(now)),
        };
        let missing: Vec<_> = upstream.difference(&ours).collect();
        ensure!(missing.is_empty(), "only upstream has the metrics {missing:#?}");
    }
    Ok(())
}

async fn object_states(world: &World) -> Result<Facts> {
    let mut facts = fleet::identities(world).await?;
    for it in world.list::<Machine>().await? {
        let state = json!([it.phase(), it.labels(), it.finalizers(), it.spec]);
        facts.insert(format!("Machine {}: {state}", it.name_any()));
    }
    for it in world.list::<MachineSet>().await? {
        let state = json!([it.labels(), it.annotations(), it.finalizers(), it.spec]);
        facts.insert(format!("set {}: {state}", it.name_any()));
    }
    for it in world.list::<MachineDeployment>().await? {
        let state = json!([it.labels(), it.annotations(), it.finalizers(), it.spec]);
        facts.insert(format!("deployment {}: {state}", it.name_any()));
    }
    for it in world.list::<Node>().await? {
        let capacity = it.status.as_ref().map(|status| &status.capacity);
        let state = json!([it.labels(), it.annotations(), it.finalizers(), it.spec, capacity]);
        facts.insert(format!("Node {}: {state}", it.name_any()));
    }
    Ok(facts)
}

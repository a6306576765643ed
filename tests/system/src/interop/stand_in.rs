//! Upstream knows no stand-ins. It takes over in the middle of one, or is asked for one in vain.

use mcm_api::keys::annotation::{AWAITING_STAND_IN, REPLACE, REPLACES, SUSPEND_UNTIL};
use mcm_e2e::prelude::*;
use mcm_sim::control_plane::tolerate;

use super::fleet;
use super::handover::Handover;
use super::pool::{self, FIRST_CLASS, POOL, SIZE};

/// How long our machine controller waits for a set controller to answer its request.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

pub(super) async fn switch_while_pending(handover: &Handover) -> Result<String> {
    let pair = StandInPair::request(&handover.world).await?;
    pair.hand_over_as_surplus(handover).await
}

pub(super) async fn switch_while_running(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let pair = StandInPair::request(world).await?;
    // The emergency stop keeps both machines, and means nothing to upstream.
    world.annotate::<MachineDeployment>(POOL, SUSPEND_UNTIL, Some("forever")).await?;
    world.wait_for_event(POOL, "Suspended").await?;
    world.let_controllers_work(MOMENT).await?;
    world.cloud().let_in(&pair.stand_in).await?;
    world.wait_for_running(SIZE + 1).await?;
    world.wait_for(&pair.stand_in, "is held", has_scale_down_disabled).await?;
    pair.hand_over_as_surplus(handover).await
}

pub(super) async fn switch_in_drain(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let pair = StandInPair::request(world).await?;
    world.run_protected_pod("database", &pair.old, json!({})).await?;
    world.cloud().let_in(&pair.stand_in).await?;
    world.wait_for(&pair.old, "is cordoned", is_cordoned).await?;

    fleet::unchanged_by(world, handover.switch(), fleet::identities).await?;
    world.allow_disruptions("database", 1).await?;
    settle_without(world, &pair.old, 1).await?;

    handover.switch().await?;
    let seen = converge_without(world, &pair.old, 1).await?;
    Ok(format!("{seen}; upstream finished the drain, and left no hold"))
}

/// Upstream deletes the stand-in as surplus, and replaces the silent machine in its own way.
pub(super) async fn switch_in_silence(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let old = first_machine(world).await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins).times(1)).await?;
    world.cloud().silence(&old).await?;
    let pair = StandInPair::wait_for(world, old).await?;

    handover.switch().await?;
    pair.wait_until_stand_in_is_gone(world).await?;
    settle_without(world, &pair.old, 2).await?;

    handover.switch().await?;
    let seen = converge_without(world, &pair.old, 2).await?;
    Ok(format!("{seen}; upstream replaced the machine, and left no hold"))
}

/// Our machine controller gives up its request, so that the pool still heals.
pub(super) async fn ask_in_vain(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let old = first_machine(world).await?;
    world.cloud().silence(&old).await?;
    let asks = |it: &Machine| it.annotations().contains_key(AWAITING_STAND_IN);
    world.wait_for(&old, "asks for a stand-in", asks).await?;
    let asked = Instant::now();

    let has_failed = async || {
        // Several worlds share the processor.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(world.find::<Machine>(&old).await?.is_none_or(|it| is_deleting(&it)))
    };
    world.eventually_within(PATIENCE + DEADLINE, "the machine has failed", has_failed).await?;
    let waited = asked.elapsed();
    ensure!(waited + Duration::from_secs(10) > PATIENCE, "it failed after only {waited:?}");
    let seen = settle_without(world, &old, 1).await?;
    Ok(format!("{seen}; it failed {} s after its request", waited.as_secs()))
}

struct StandInPair {
    old: String,
    stand_in: String,
    /// The stand-in's bootstrap token.
    token: Secret,
}

impl StandInPair {
    /// Creates the pool, and asks for a replacement whose stand-in waits to be let in.
    async fn request(world: &World) -> Result<Self> {
        let old = first_machine(world).await?;
        world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins).times(1)).await?;
        world.annotate::<Node>(&old, REPLACE, Some("a worn disk")).await?;
        Self::wait_for(world, old).await
    }

    async fn wait_for(world: &World, old: String) -> Result<Self> {
        let waits = |it: &Machine| is_stand_in(it) && *it.phase() == Phase::Pending;
        let stand_in = world.wait_for_any("a stand-in has a VM", waits).await?.name_any();
        world.wait_for(&old, "is held", has_scale_down_disabled).await?;
        let token = world.bootstrap_tokens().await?.pop().context("the stand-in has no token")?;
        Ok(Self { old, stand_in, token })
    }

    /// Upstream leaves the token of any machine that goes before it has joined to Kubernetes' token
    /// cleaner, which does not run here.
    async fn wait_until_stand_in_is_gone(&self, world: &World) -> Result<()> {
        world.wait_until_gone::<Machine>(&self.stand_in).await?;
        let expires = self.token.data.iter().any(|data| data.contains_key("expiration"));
        ensure!(expires, "the stand-in's token never expires");
        let tokens = Api::<Secret>::namespaced(world.target().client(), "kube-system");
        tolerate(404, tokens.delete(&self.token.name_any(), &DeleteParams::default()).await)?;
        Ok(())
    }

    /// Upstream deletes the stand-in as surplus. The request stays, and is met once we are back.
    async fn hand_over_as_surplus(&self, handover: &Handover) -> Result<String> {
        let world = &handover.world;
        handover.switch().await?;
        self.wait_until_stand_in_is_gone(world).await?;
        settle_without(world, &self.stand_in, 1).await?;

        world.annotate::<MachineDeployment>(POOL, SUSPEND_UNTIL, None).await?;
        handover.switch().await?;
        let seen = converge_without(world, &self.old, 2).await?;
        Ok(format!("{seen}; upstream deleted the stand-in, and left no hold"))
    }
}

async fn first_machine(world: &World) -> Result<String> {
    Ok(pool::create(world).await?.first().context("the pool is empty")?.name_any())
}

fn is_stand_in(machine: &Machine) -> bool {
    machine.annotations().contains_key(REPLACES)
}

/// Waits for the exact count after `replaced` VMs with no Node held, and sees that it lasts.
async fn settle_without(world: &World, machine: &str, replaced: usize) -> Result<String> {
    world.wait_until_gone::<Machine>(machine).await?;
    pool::wait_until_converged(world, FIRST_CLASS, 0).await?;
    fleet::unchanged_by(world, async { Ok(()) }, fleet::identities).await?;
    fleet::account(world, SIZE + replaced, replaced).await
}

/// The same under our controllers, which also remove the annotations that upstream ignores.
async fn converge_without(world: &World, machine: &str, replaced: usize) -> Result<String> {
    world.wait_until_gone::<Machine>(machine).await?;
    world.wait_for_machines(0, "are stand-ins", is_stand_in).await?;
    let is_listed = |node: &Node| node.annotations().contains_key(keys::annotation::HELD_FOR);
    let is_clean = async || Ok(!world.list::<Node>().await?.iter().any(is_listed));
    world.eventually("no Node lists a hold", is_clean).await?;
    settle_without(world, machine, replaced).await
}

//! The age limit, its maintenance window, and the Nodes that it passes over.

use jiff::tz::Offset;
use keys::annotation::{
    DO_NOT_DISRUPT, KARPENTER_DO_NOT_DISRUPT, MAINTENANCE_WINDOW, MAX_AGE, PASSED_OVER,
    SAFE_TO_EVICT,
};

use super::*;

/// New VMs take a moment to join, so that a machine that goes too early leaves a visible gap.
async fn start() -> Result<World> {
    let builder = World::builder().flag(Binary::Set, "--shortest-max-age=1s");
    builder.cloud(|it| it.host.join_delay = Duration::from_millis(500)).start().await
}

/// An hour that begins daily at the minute of `time`. India has no daylight saving.
fn window_at(time: Timestamp) -> Result<String> {
    let local = Offset::from_seconds(5 * 3600 + 1800)?.to_datetime(time);
    Ok(format!("{} {} * * * 1h Asia/Kolkata", local.minute(), local.hour()))
}

async fn serving_nodes(world: &World) -> Result<usize> {
    let is_ready = |node: &Node| condition(node, "Ready").is_some_and(|it| it.status == "True");
    let nodes = world.list::<Node>().await?;
    Ok(nodes.iter().filter(|it| is_ready(it) && !is_cordoned(it) && !is_deleting(*it)).count())
}

#[tokio::test]
async fn an_age_limit_renews_a_pool_only_in_its_window_and_at_full_strength() -> Result<()> {
    let world = start().await?;
    let closed = window_at(Timestamp::now() + SignedDuration::from_hours(12))?;
    let settings = json!({MAX_AGE: "5s", MAINTENANCE_WINDOW: closed});
    let old = world.roll_out(POOL, 3, in_node_template(settings)).await?;
    wait_at_gate(&world, POOL, ["age", "Window"], 3).await?;
    wait_for_message(&world, POOL, "DisruptionWaiting", "window").await?;

    // The clock opens the window, so nothing but its own timer wakes the controller.
    let opening = Timestamp::from_second((Timestamp::now().as_second() + 3) / 60 * 60 + 60)?;
    configure(&world, POOL, json!({MAINTENANCE_WINDOW: window_at(opening)?})).await?;
    let renewal = async {
        let is_renewed = async || Ok(lost_of(&world, &old).await? == old);
        world.eventually_within(2 * DEADLINE, "every old VM is gone", is_renewed).await?;
        configure(&world, POOL, json!({MAINTENANCE_WINDOW: closed})).await?;
        wait_at_gate(&world, POOL, ["age", "Window"], 3).await?;
        wait_until_settled(&world, 3).await
    };
    let is_at_full_strength = async || {
        let serving = serving_nodes(&world).await?;
        ensure!(serving >= 3, "only {serving} Nodes serve");
        Ok(())
    };
    world.during(renewal, "three Nodes serve", is_at_full_strength).await?;

    let totals = world.cloud().totals().await?;
    let is_at_rest = async || Ok(world.cloud().totals().await? == totals);
    world.consistently("a closed window keeps the machines", is_at_rest).await?;
    assert_eq!(totals.peak, 4);
    let first_stand_in = calls_for(&world, Rpc::Create, POOL).await?[old.len()].received;
    assert!(first_stand_in >= opening, "{first_stand_in} is before {opening}");
    assert_eq!(world.list::<MachineSet>().await?.len(), 1);

    for reason in ["ReplacementStarted", "StandInCreated", "Replaced"] {
        world.wait_for_event(&old[0], reason).await?;
    }
    let (counter, replaced) = ("mcm_machine_planned_replacements_total", totals.deleted as f64);
    let labels = [("machine_deployment", POOL), ("cause", "age")];
    world.wait_for_metric(Binary::Set, counter, &labels, replaced).await?;
    let mut warnings = world.list::<Event>().await?;
    warnings.retain(|it| it.type_.as_deref() == Some("Warning"));
    ensure_empty(&Vec::from_iter(warnings.into_iter().map(|it| (it.reason, it.message))))?;
    world.finish()
}

#[tokio::test]
async fn an_age_limit_passes_over_a_protected_pod_and_a_closed_budget() -> Result<()> {
    let world = start().await?;
    let mut kept = world.roll_out(POOL, 5, json!({})).await?;
    let free = kept.remove(4);
    let pods = ["ours", "karpenters", "autoscalers", "budgeted"];
    let marks =
        [(DO_NOT_DISRUPT, "true"), (KARPENTER_DO_NOT_DISRUPT, "true"), (SAFE_TO_EVICT, "false")];
    for ((pod, node), (key, value)) in pods.iter().zip(&kept).zip(marks) {
        world.run_pod(pod, node, json!({"metadata": {"annotations": {key: value}}})).await?;
    }
    world.run_protected_pod("budgeted", &kept[3], json!({})).await?;
    world.run_protected_pod("movable", &free, json!({})).await?;
    world.allow_disruptions("movable", 1).await?;

    configure(&world, POOL, json!({MAX_AGE: "5s"})).await?;
    world.wait_until_gone::<Machine>(&free).await?;
    for (pod, machine) in pods.iter().zip(&kept) {
        let names_it =
            |it: &Machine| it.annotations().get(PASSED_OVER).is_some_and(|why| why.contains(pod));
        world.wait_for(machine, &format!("is passed over for {pod}"), names_it).await?;
    }
    wait_at_gate(&world, POOL, ["age", "PodProtected"], 4).await?;

    configure(&world, POOL, json!({MAX_AGE: "none"})).await?;
    let is_forgotten = |it: &Machine| !it.annotations().contains_key(PASSED_OVER);
    world.wait_for_machines(5, "are not passed over", is_forgotten).await?;
    wait_until_settled(&world, 5).await?;
    ensure_empty(&lost_of(&world, &kept).await?)?;
    assert_eq!(removed_pods(&world)?, ["movable"]);
    world.finish()
}

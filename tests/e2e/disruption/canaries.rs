//! A pool of three zones that take turns, and try each template on one machine first.

use keys::annotation::{DISRUPTION_GROUP, ROLLOUT_CANARY, ROLLOUT_SOAK};

use super::*;
use crate::kubectl::stdout_of;

const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
const HALTED: &str = "mcm_machine_deployment_rollout_halted";

/// Starts a world in which the zones run, and names their machines.
async fn start(size: i32, soak: &str, limits: Value) -> Result<(World, Vec<String>)> {
    let world = World::builder().health_timeout("1s").start().await?;
    world.create_class(NEXT, json!({})).await?;
    let settings = json!({DISRUPTION_GROUP: POOL, ROLLOUT_CANARY: "1", ROLLOUT_SOAK: soak});
    let mut overrides = in_node_template(settings);
    overrides["spec"]["strategy"] = json!({"rollingUpdate": limits});
    let mut machines = Vec::new();
    for zone in ZONES {
        machines.extend(world.roll_out(zone, size, overrides.clone()).await?);
    }
    Ok((world, machines))
}

async fn roll_all_zones(world: &World) -> Result<()> {
    for zone in ZONES {
        world.roll_to_class(zone, NEXT).await?;
    }
    Ok(())
}

async fn wait_for_canary(world: &World) -> Result<String> {
    let runs = |it: &Machine| it.spec.class.name == NEXT && is_in_service(it);
    Ok(world.wait_for_any("a canary runs", runs).await?.name_any())
}

async fn progress_of(world: &World, zone: &str) -> Result<String> {
    let deployment = world.get::<MachineDeployment>(zone).await?;
    let mut conditions = deployment.status_or_empty().conditions.iter();
    let progressing = conditions.find(|it| it.type_ == "Progressing");
    Ok(progressing.with_context(|| format!("{zone} has no condition Progressing"))?.reason.clone())
}

/// Rolls out a template whose Node joins and then fails, and undoes that. It costs `price` good VMs.
async fn halt_and_undo(limits: Value, price: usize) -> Result<()> {
    let (world, good) = start(4, "1h", limits).await?;
    let [first, waiting @ ..] = ZONES;
    let impatient = json!({"spec": {"progressDeadlineSeconds": 1}});
    for zone in waiting {
        world.patch::<MachineDeployment>(zone, impatient.clone()).await?;
    }

    let halt = async {
        roll_all_zones(&world).await?;
        let canary = wait_for_canary(&world).await?;
        wait_at_gate(&world, first, ["rollout", "Soak"], u8::try_from(4 - price)?).await?;
        for zone in waiting {
            wait_at_gate(&world, zone, ["rollout", "Group"], 4).await?;
            wait_for_message(&world, zone, "DisruptionWaiting", first).await?;
        }

        world.cloud().report(&canary, "Ready", "False").await?;
        let (new_set, _) = canary.rsplit_once('-').context("the name has no suffix")?;
        world.wait_for_warning(first, "RolloutHalted", new_set).await?;
        wait_for_flag(&world, HALTED, first, true).await?;

        // From here on only the stored halt keeps the rollout: the bad machine is gone, and its
        // successor stays healthy for longer than the soak.
        world.wait_until_gone::<Machine>(&canary).await?;
        wait_for_canary(&world).await?;
        configure(&world, first, json!({ROLLOUT_SOAK: "1s"})).await?;
        world.patch::<MachineDeployment>(first, impatient).await?;
        for controller in Binary::BOTH {
            world.restart(controller).await?;
        }
        wait_for_flag(&world, HALTED, first, true).await?;
        world.let_controllers_work(2 * MOMENT).await?;
        assert_eq!(progress_of(&world, first).await?, "RolloutWaiting");
        assert_eq!(world.cloud().created_and_deleted().await?, (good.len() + 2, price + 1));
        Ok(())
    };
    let spares_the_rest = async || {
        let lost = lost_of(&world, &good).await?;
        ensure!(lost.len() <= price, "{lost:?} are lost");
        let marked = marked_nodes(&world).await?;
        ensure!(marked.iter().all(|it| it.starts_with(first)), "{marked:?} are tainted or held");
        for zone in waiting {
            let progress = progress_of(&world, zone).await?;
            ensure!(progress == "NewMachineSetAvailable", "{zone} shows {progress}");
        }
        Ok(())
    };
    world.during(halt, "the other machines are left alone", spares_the_rest).await?;

    // The halted zone goes last, since the end of its halt gives the next one its turn.
    for zone in ZONES.into_iter().rev() {
        stdout_of(&world, &format!("rollout undo {zone} --yes")).await?;
        let is_undone = |it: &MachineDeployment| it.spec.template.spec.class.name == CLASS;
        world.wait_for(zone, "has its former template", is_undone).await?;
    }
    for zone in ZONES {
        world.wait_for_rollout(zone).await?;
    }
    wait_until_settled(&world, good.len()).await?;
    wait_for_flag(&world, HALTED, first, false).await?;
    assert_eq!(world.vm_classes().await?, [CLASS; 12]);
    assert_eq!(lost_of(&world, &good).await?.len(), price);
    world.finish()
}

#[tokio::test]
async fn a_bad_template_is_halted_at_its_canary_and_costs_no_good_vm() -> Result<()> {
    halt_and_undo(json!({"maxSurge": 2, "maxUnavailable": 2}), 0).await
}

#[tokio::test]
async fn without_surge_a_bad_template_costs_only_the_vm_that_made_room() -> Result<()> {
    halt_and_undo(json!({"maxSurge": 0, "maxUnavailable": 2}), 1).await
}

#[tokio::test]
async fn a_good_template_rolls_one_zone_after_another_and_each_after_its_soak() -> Result<()> {
    let (world, old) = start(2, "3s", json!({"maxSurge": 2})).await?;
    let mut turn_began = Timestamp::now();
    roll_all_zones(&world).await?;
    for zone in ZONES {
        world.wait_for_event(zone, "CanarySoaked").await?;
        world.wait_for_rollout(zone).await?;
    }
    wait_until_settled(&world, old.len()).await?;
    assert_eq!(world.vm_classes().await?, [NEXT; 6]);

    for zone in ZONES {
        let times = async |call, class| {
            let calls = calls_for(&world, call, zone).await?.into_iter();
            anyhow::Ok(Vec::from_iter(calls.filter(|it| it.class == class).map(|it| it.received)))
        };
        let (made, deleted) = (times(Rpc::Create, NEXT).await?, times(Rpc::Delete, CLASS).await?);
        assert_eq!((made.len(), deleted.len()), (2, 2), "{zone}");
        assert!(made[0] > turn_began, "{zone} began at {}, before {turn_began}", made[0]);
        // The soak counts from a time that is stored in whole seconds.
        let soak = made[1].min(deleted[0]).duration_since(made[0]);
        assert!(soak >= SignedDuration::from_secs(2), "{zone} went on after {soak:?}");
        turn_began = deleted[1];
    }
    world.finish()
}

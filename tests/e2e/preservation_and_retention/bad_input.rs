//! Mistyped annotations and durations, which must be reported and must not cost a machine.

use super::*;

#[tokio::test]
async fn a_mistyped_value_is_reported_with_the_valid_ones_and_deletes_nothing() -> Result<()> {
    let world = failing_fast().start().await?;
    let names = world.run_pool(POOL, 4, json!({})).await?;
    let [on_node, on_machine, timed, last] = names.as_slice() else { unreachable!() };

    let mistakes = async {
        annotate_preserve::<Node>(&world, on_node, Some("true")).await?;
        annotate_preserve::<Machine>(&world, on_machine, Some("yes")).await?;
        for name in [on_node, on_machine] {
            world.wait_for_warning(name, "InvalidAnnotation", "now, when-failed and false").await?;
            break_node(&world, name).await?;
            wait_for_drain(&world, name, "preserved until").await?;
        }

        let annotations = json!({
            annotation::RECLAIM_POLICY: "keep",
            annotation::MAX_RETAINED_MACHINES: "many",
        });
        let policy = json!({"metadata": {"annotations": annotations}});
        world.patch::<MachineDeployment>(POOL, policy).await?;
        break_node(&world, last).await?;
        world.wait_for_warning(POOL, "InvalidAnnotation", "are Delete and Retain").await?;
        world.wait_for_warning(POOL, "InvalidAnnotation", "are 0, 1, 2").await?;
        wait_for_drain(&world, last, "retained").await?;

        // A running set would put the template's timeout back.
        world.kill(Binary::Set)?;
        break_node(&world, timed).await?;
        world.wait_for_phase(timed, Phase::Failed).await?;
        world.patch::<Machine>(timed, json!({"spec": {"machinePreserveTimeout": "4d"}})).await?;
        world.annotate::<MachineDeployment>(POOL, annotation::RECLAIM_POLICY, None).await?;
        world.start_controller(Binary::Set).await?;
        world.wait_for_warning(timed, "Invalid", "units h, m, s or ms").await?;
        let has_no_policy = async || {
            let sets = world.list::<MachineSet>().await?;
            Ok(annotated(&sets[0], annotation::RECLAIM_POLICY).is_none())
        };
        world.eventually("the set's policy is Delete", has_no_policy).await?;
        world.wait_until_quiet(MOMENT).await?;

        let template = json!({"template": {"spec": {"creationTimeout": "soon"}}});
        world.patch::<MachineDeployment>(POOL, json!({"spec": template})).await?;
        world.wait_for_warning(POOL, "InvalidSpec", "units h, m, s or ms").await
    };
    losing_nothing(&world, mistakes).await?;
    assert!(!is_retained(&world.get(timed).await?));
    world.finish()
}

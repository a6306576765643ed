//! The handshake, the drain and the timeout of an in-place update.

use super::*;

fn label_node(world: &mut MachineWorld, machine: &str, key: &str, value: &str) {
    world.change(Kind::Node, &format!("node-{machine}"), labelled(key, value));
}

fn reason(world: &MachineWorld) -> Value {
    world.condition("m", "InPlaceUpdate")["reason"].clone()
}

fn select(world: &mut MachineWorld, machine: &str) {
    label_node(world, machine, label::CANDIDATE_FOR_UPDATE, "true");
    label_node(world, machine, label::SELECTED_FOR_UPDATE, "true");
}

#[test]
fn the_agent_starts_only_after_the_drain_and_may_succeed_on_a_second_try() {
    let mut world = running_with_pod("web");
    select(&mut world, "m");
    world.advance(seconds(15));
    assert_eq!(reason(&world), "SelectedForUpdate");
    assert_eq!(world.state("m"), "Running DrainNode/Processing");

    world.refuse("patch the status of Machine", Cause::InDoubt);
    world.end_pod("web");
    assert_eq!(reason(&world), "SelectedForUpdate");
    world.stop_refusing_and_wait(seconds(1));
    assert_eq!(reason(&world), json!("ReadyForUpdate"));
    assert_eq!(world.phase("m"), Phase::InPlaceUpdating);

    world.apply(Kind::Node, "node-m", annotated(annotation::UPDATE_FAILED_REASON, "disk full"));
    label_node(&mut world, "m", label::UPDATE_RESULT, "failed");
    let condition = world.condition("m", "InPlaceUpdate");
    assert_eq!(condition["message"], "Node in-place update failed: disk full");
    assert_eq!(world.state("m"), "InPlaceUpdateFailed InPlaceUpdate/Failed");

    label_node(&mut world, "m", label::UPDATE_RESULT, "successful");
    assert_eq!(world.phase("m"), Phase::Running);
    let mirrored = world.machine("m").status.unwrap().conditions;
    assert!(mirrored.iter().any(|it| it.reason.as_deref() == Some("UpdateSuccessful")));
    assert_eq!(world.node("m").spec.unschedulable, Some(true));
}

#[test]
fn a_node_that_a_restore_takes_back_to_before_its_drain_is_drained_again() {
    let mut world = running_machine();
    select(&mut world, "m");
    assert_eq!(reason(&world), "ReadyForUpdate");

    world.add_pod("web", "m", json!({}));
    let conditions = json!([
        {"type": "Ready", "status": "True"},
        {"type": "InPlaceUpdate", "status": "True", "reason": "SelectedForUpdate"},
    ]);
    let earlier = json!({"spec": {"unschedulable": null}, "status": {"conditions": conditions}});
    world.change(Kind::Node, "node-m", earlier);
    world.advance(minutes(30));
    assert_eq!(reason(&world), "SelectedForUpdate");
    assert_eq!(world.state("m"), "Running DrainNode/Processing");
    world.end_pod("web");
    assert_eq!(reason(&world), "ReadyForUpdate");
}

#[test]
fn updates_that_time_out_fail_their_machines_one_at_a_time() {
    let mut world = world();
    for name in ["m", "n"] {
        world.add_running(name, json!({}));
        select(&mut world, name);
    }
    world.set_ready("m", "False");
    world.advance(seconds(20 * 60 - 1));
    assert_eq!(world.phase("m"), Phase::InPlaceUpdating);
    world.advance(seconds(1));
    assert_eq!(world.phase("m"), Phase::InPlaceUpdateFailed);
    world.advance(minutes(30));
    assert_eq!([world.phase("m"), world.phase("n")], [Phase::Failed, Phase::InPlaceUpdateFailed]);
}

#[test]
fn a_machine_that_fails_for_its_update_stays_failed_on_a_healthy_node() {
    let mut world = running_machine();
    select(&mut world, "m");
    label_node(&mut world, "m", label::UPDATE_RESULT, "failed");
    world.advance(minutes(11));
    assert_eq!(world.state("m"), "Failed InPlaceUpdate/Failed");
    label_node(&mut world, "m", label::UPDATE_RESULT, "successful");
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn an_updated_machine_that_is_unhealthy_gets_a_health_timeout() {
    let mut world = running_machine();
    select(&mut world, "m");
    world.set_ready("m", "False");
    label_node(&mut world, "m", label::UPDATE_RESULT, "successful");
    assert_eq!(world.phase("m"), Phase::Unknown);
}

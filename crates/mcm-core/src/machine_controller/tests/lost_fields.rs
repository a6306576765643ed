//! No VM is lost because an edit or a restore has removed a field or a Node.

use super::*;

#[test]
fn a_node_that_a_relist_lacks_is_left_to_the_health_timeout() {
    let mut world = running_machine();
    world.erase(Kind::Node, "node-m");
    world.relist(Kind::Node);
    world.run_until_idle();
    assert_eq!((world.phase("m"), world.machine("m").is_deleting()), (Phase::Unknown, false));
}

#[test]
fn a_running_machine_survives_the_loss_of_any_field() {
    let (label, id) = (json!({"labels": {"node": null}}), json!({"providerID": null}));
    for loss in [
        json!({"metadata": label}),
        json!({"spec": id}),
        json!({"metadata": label, "spec": id}),
        json!({"status": null}),
        json!({"metadata": label, "status": null}),
    ] {
        for code in [Code::Unimplemented, Code::Unavailable] {
            let mut world = running_machine();
            world.advance(minutes(60));
            world.fail("GetMachineStatus", code);
            world.change_machine("m", loss.clone());
            world.advance(minutes(60));
            assert_eq!(world.phase("m"), Phase::Running, "{loss} {code}");
            assert_eq!(world.cloud().made, 1, "{loss} {code}");

            world.clear_faults();
            world.advance(minutes(4));
            let machine = world.machine("m");
            assert_eq!(machine.node_name(), Some("node-m"));
            assert_eq!(&*machine.spec.provider_id, "cloud:///m-1");
        }
    }
}

#[test]
fn an_unreachable_machine_without_a_provider_id_is_not_taken_for_vanished_and_calls_back_off() {
    for code in [Code::NotFound, Code::Unavailable] {
        let mut world = running_machine();
        world.fail("GetMachineStatus", code);
        world.change(Kind::Node, "node-m", json!({"spec": {"providerID": null}}));
        world.cloud().vms.clear();
        world.change_machine("m", json!({"spec": {"providerID": null}}));
        world.set_ready("m", "Unknown");
        world.advance(minutes(9));
        assert_eq!(world.phase("m"), Phase::Unknown, "{code}");
        assert!(world.called("GetMachineStatus").len() < 15, "{code}");
    }
}

#[test]
fn a_drain_is_not_skipped_because_the_nodes_name_cannot_be_stored() {
    let mut world = running_with_pod("web");
    world.refuse("patch Machine ", Cause::Rejected);
    world.apply(Kind::Machine, "m", labelled("node", Value::Null));
    world.remove("m");
    world.assert_description("m", "The name of the Node cannot be stored");
    world.stop_refusing_and_wait(seconds(1));
    assert_eq!(world.evictions_and_vms(), (1, 1));
}

#[test]
fn a_blocked_deletion_spares_a_foreign_node_that_has_taken_its_nodes_name() {
    let mut world = running_machine_with(annotated(PRE_DRAIN_HOOK, ""));
    world.remove("m");
    world.erase(Kind::Node, "node-m");
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///stranger"}}));
    world.add_pod("theirs", "m", json!({}));
    world.change_machine("m", annotated(PRE_DRAIN_HOOK, Value::Null));
    assert!(world.is_gone("m"));
    assert_eq!((world.count("evict"), world.all::<Node>().len()), (0, 1));
}

#[test]
fn the_state_that_comes_with_a_vm_reaches_the_drivers_next_call() {
    for (deleted_meanwhile, next_call) in [(false, "InitializeMachine"), (true, "DeleteMachine")] {
        let mut world = world();
        world.cloud().state = "disk made";
        world.declare("m", json!({}));
        while world.called("CreateMachine").is_empty() {
            world.run(1);
        }
        if deleted_meanwhile {
            world.delete(Kind::Machine, "m");
        }
        world.run_until_idle();
        let (_, call) =
            world.calls.iter().find(|(_, c)| c.to_string().starts_with(next_call)).unwrap();
        assert_eq!(call.machine().unwrap().status_or_empty().last_known_state, "disk made");
    }
}

#[test]
fn an_adopted_vm_is_drained_although_its_node_is_older_than_the_machine() {
    let mut world = world();
    world.add_vm("old", "m");
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///old"}}));
    world.add_pod("database", "m", json!({}));
    world.now += minutes(60);
    world.declare("m", finalizers(&[finalizer::MANAGER]));
    world.remove("m");
    assert_eq!(world.evictions_and_vms(), (1, 1));
}

#[test]
fn the_id_that_comes_with_a_failed_creation_reaches_the_deletion() {
    let mut world = world();
    let error = DriverError::new(Code::Unavailable, "no name yet").with_vm("cloud:///unlisted", "");
    world.cloud().faults.insert("CreateMachine", Some(error));
    world.add_vm("unlisted", "not found by name");
    world.add("m", json!({}));
    world.remove("m");
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
}

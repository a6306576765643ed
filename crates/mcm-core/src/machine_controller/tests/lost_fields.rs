//! No VM is lost because an edit or a restore has removed a field or a Node.

use super::*;

#[test]
fn a_node_that_a_relist_lacks_is_left_to_the_health_timeout() {
    let mut world = world();
    world.add_running("m", json!({}));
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
            let mut world = world();
            world.add_running("m", json!({}));
            world.advance(minutes(60));
            world.fail("GetMachineStatus", code);
            world.change(Kind::Machine, "m", loss.clone());
            world.advance(minutes(60));
            assert_eq!(
                (world.phase("m"), world.cloud().made),
                (Phase::Running, 1),
                "{loss} {code}"
            );

            world.heal_cloud();
            world.advance(minutes(4));
            let machine = world.machine("m");
            assert_eq!(
                (machine.node_name(), &*machine.spec.provider_id),
                (Some("node-m"), "cloud:///m-1")
            );
        }
    }
}

#[test]
fn an_unreachable_machine_without_a_provider_id_is_not_taken_for_vanished_and_calls_back_off() {
    for code in [Code::NotFound, Code::Unavailable] {
        let mut world = world();
        world.add_running("m", json!({}));
        world.fail("GetMachineStatus", code);
        world.change(Kind::Node, "node-m", json!({"spec": {"providerID": null}}));
        world.cloud().vms.clear();
        world.change(Kind::Machine, "m", json!({"spec": {"providerID": null}}));
        world.set_ready("m", "Unknown");
        world.advance(minutes(9));
        assert_eq!(world.phase("m"), Phase::Unknown, "{code}");
        assert!(world.called("GetMachineStatus").len() < 15, "{code}");
    }
}

#[test]
fn a_drain_is_not_skipped_because_the_nodes_name_cannot_be_stored() {
    let mut world = world();
    world.add_running("m", json!({}));
    world.add_pod("web", "m", json!({}));
    world.refuse("patch Machine ", Cause::Rejected);
    world.apply(Kind::Machine, "m", json!({"metadata": {"labels": {"node": null}}}));
    world.remove("m");
    world.assert_says("m", "The name of the Node cannot be stored");
    world.refused.clear();
    world.advance(seconds(1));
    assert_eq!((world.count("evict"), world.cloud().vms.len()), (1, 1));
}

#[test]
fn a_stalled_deletion_spares_a_stranger_that_has_taken_the_nodes_name() {
    let hook = "pre-drain.hook.machine.sapcloud.io/wait";
    let mut world = world();
    world.add_running("m", json!({"metadata": {"annotations": {hook: ""}}}));
    world.remove("m");
    world.erase(Kind::Node, "node-m");
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///stranger"}}));
    world.add_pod("theirs", "m", json!({}));
    world.change(Kind::Machine, "m", json!({"metadata": {"annotations": {hook: null}}}));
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
    world.cloud().vms.insert("cloud:///old".into(), "m".into());
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///old"}}));
    world.add_pod("database", "m", json!({}));
    world.now += minutes(60);
    world.declare("m", json!({"metadata": {"finalizers": [mcm_api::keys::finalizer::MANAGER]}}));
    world.remove("m");
    assert_eq!((world.count("evict"), world.cloud().vms.len()), (1, 1));
}

#[test]
fn the_id_that_comes_with_a_failed_creation_reaches_the_deletion() {
    let mut world = world();
    let error = DriverError::new(Code::Unavailable, "no name yet").with_vm("cloud:///unlisted", "");
    world.cloud().faults.insert("CreateMachine", Some(error));
    world.cloud().vms.insert("cloud:///unlisted".into(), "not found by name".into());
    world.add("m", json!({}));
    world.remove("m");
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
}

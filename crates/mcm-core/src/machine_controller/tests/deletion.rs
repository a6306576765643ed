//! The steps of a Machine's deletion, across restarts, hooks and failures.

use super::*;

#[test]
fn a_kill_after_any_step_still_leaves_nothing() {
    at_every_kill_point(|plans| {
        let mut world = running_machine();
        world.delete(Kind::Machine, "m");
        let finished = world.run(plans);
        if !world.called("DeleteMachine").is_empty() && !world.is_gone("m") {
            world.assert_description("m", "Initiate VM deletion");
        }
        world.restart_and_run();
        // A repeated deletion is answered with `NotFound`, which a ready Node contradicts.
        if world.get::<Node>("node-m").is_some() {
            world.set_ready("m", "Unknown");
        }
        assert!(world.is_gone("m") && world.all::<Node>().is_empty(), "after {plans} plans");
        assert!(world.cloud().vms.is_empty(), "after {plans} plans");
        finished
    });
}

#[test]
fn a_deletion_resumes_at_the_stored_step_unless_a_vm_would_go_undrained() {
    for (description, is_cordoned, evictions, vm_deletions) in [
        ("Deleting machine from cloud provider", false, 1, 1),
        ("Set machine status to termination. Now, getting VM Status", false, 1, 1),
        ("Initiate node drain", false, 1, 1),
        ("Force Drain successful. Delete Volume Attachments", false, 1, 1),
        ("Drain successful. Initiate VM deletion", false, 1, 1),
        ("VM deletion was successful. Initiate node object deletion", true, 0, 0),
        ("VM deletion was successful. Initiate node object deletion", false, 1, 1),
        ("Initiate machine object finalizer removal", true, 0, 0),
        ("Initiate machine object finalizer removal", false, 1, 1),
    ] {
        let mut world = running_with_pod("web");
        world.change(Kind::Node, "node-m", json!({"spec": {"unschedulable": is_cordoned}}));
        world.restart();
        world.delete(Kind::Machine, "m");
        let operation =
            json!({"type": "Delete", "state": "Processing", "description": description});
        let status = json!({"currentStatus": {"phase": "Terminating"}, "lastOperation": operation});
        world.change_machine("m", json!({"status": status}));
        world.end_pod("web");
        assert!(world.is_gone("m"), "{description}");
        let done = (world.count("evict"), world.called("DeleteMachine").len());
        assert_eq!(done, (evictions, vm_deletions), "{description}, cordoned: {is_cordoned}");
    }
}

#[test]
fn the_node_says_why_it_is_terminating() {
    for (fails, want) in [(true, "Unhealthy"), (false, "ScaleDown")] {
        let mut world = running_machine_with(json!({"spec": {"healthTimeout": "1m"}}));
        world.add_pod("web", "m", json!({}));
        if fails {
            world.set_ready("m", "False");
            world.advance(minutes(1));
        }
        world.remove("m");
        assert_eq!(world.condition("m", "Terminating")["reason"], want);
        assert_eq!(world.node("m").spec.unschedulable, Some(true));
    }
}

#[test]
fn a_failing_vm_deletion_is_shown_once_and_retried_ever_more_slowly() {
    let mut world = running_machine();
    let error = DriverError::new(Code::PermissionDenied, "Initiate node object deletion");
    world.cloud().faults.insert("DeleteMachine", Some(error.with_last_known_state("disk gone")));
    world.remove("m");
    assert_eq!(world.state("m"), "Terminating Delete/Failed");
    world.assert_description("m", "VM deletion failed, and is tried again: ");
    assert_eq!(world.machine("m").status_or_empty().last_known_state, "disk gone");

    let writes = world.writes();
    world.advance(minutes(45));
    assert_eq!((world.writes(), world.called("DeleteMachine").len()), (writes, 11));
    world.clear_faults();
    world.advance(minutes(11));
    assert!(world.is_gone("m"));
}

#[test]
fn hooks_hold_their_step_unless_the_deletion_is_forced() {
    let mut world = running_machine_with(both_hooks());
    world.remove("m");
    world.advance(minutes(600));
    world.assert_description("m", &format!("{PRE_DRAIN_HOOK}. Initiate node drain"));
    assert_eq!(world.node("m").spec.unschedulable, None);

    world.change_machine("m", annotated(PRE_DRAIN_HOOK, Value::Null));
    world.assert_description("m", &format!("{PRE_TERMINATE_HOOK}. Initiate VM deletion"));
    assert!(world.called("DeleteMachine").is_empty());

    world.change_machine("m", labelled("force-deletion", "true"));
    assert!(world.is_gone("m"));
}

#[test]
fn a_deletion_waits_for_the_creation_in_flight() {
    let mut world = world();
    world.hang("CreateMachine");
    world.add("pool-abcde", json!({"spec": {"creationTimeout": "5m"}}));
    world.remove("pool-abcde");
    world.advance(minutes(4));
    world.assert_description("pool-abcde", "waits for the driver");
    assert!(world.called("DeleteMachine").is_empty());

    world.add_vm("late", "pool-abcde");
    world.advance(minutes(1));
    assert!(world.is_gone("pool-abcde") && world.cloud().vms.is_empty());
    assert!(!world.has(Kind::BootstrapToken, TOKEN));
}

#[test]
fn a_deletion_that_finds_its_vm_still_knows_it_after_a_restart() {
    let mut world = failing_creation("m", Code::Unavailable, annotated(PRE_TERMINATE_HOOK, ""));
    world.add_vm("found", "m");
    world.remove("m");
    assert_eq!(world.machine("m").spec.provider_id, "cloud:///found");

    world.restart();
    world.add_vm("a-twin", "m");
    world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
    assert!(world.is_gone("m") && !world.cloud().vms.contains_key("cloud:///found"));
}

#[test]
fn a_node_named_like_its_machine_is_drained_whatever_its_provider_id() {
    let mut world = world();
    world.cloud().node_name = Some("m".to_owned());
    world.fail("CreateMachine", Code::Unavailable);
    world.add("m", json!({}));
    world.add_vm("found", "m");
    world.apply(Kind::Node, "m", json!({"spec": {"providerID": "cloud:///earlier"}}));
    world.add_pod("web", "m", json!({"spec": {"nodeName": "m"}}));
    world.remove("m");
    assert_eq!(world.evictions_and_vms(), (1, 1));

    world.end_pod("web");
    assert!(world.is_gone("m") && world.all::<Node>().is_empty());
}

#[test]
fn a_deletion_drains_the_node_of_its_vm_and_not_of_an_earlier_machine_of_that_name() {
    let mut world = world();
    world.add_pod("web", "m", json!({}));
    world.fail("CreateMachine", Code::Unavailable);
    world.add("m", json!({}));
    world.refuse("patch Machine", Cause::InDoubt);
    world.clear_faults();
    world.advance(minutes(1));
    assert_eq!((world.cloud().vms.len(), &*world.machine("m").spec.provider_id), (1, ""));

    let labels = json!({"labels": {label::MACHINE_NAME: "m"}});
    let earlier = json!({"metadata": labels, "spec": {"providerID": "cloud:///earlier"}});
    world.apply(Kind::Node, "earlier", earlier);
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///m-1"}}));
    world.remove("m");
    world.stop_refusing_and_wait(minutes(1));
    assert_eq!(world.evictions_and_vms(), (1, 1));
    assert_eq!(world.machine("m").node_name(), Some("node-m"));
}

#[test]
fn a_missing_class_holds_up_only_a_machine_that_may_have_a_vm() {
    let mut world = world();
    world.add("typo", json!({"spec": {"class": {"name": "smal"}}}));
    world.remove("typo");
    assert!(world.is_gone("typo"));

    world.add_running("m", json!({}));
    world.erase(Kind::MachineClass, "small");
    world.remove("m");
    world.assert_description("m", "MachineClass \"small\" does not exist");
    world.add_class("small");
    world.run_until_idle();
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
}

#[test]
fn only_our_finalizers_are_removed() {
    let mut world = running_machine_with(finalizers(&["theirs"]));
    world.change(Kind::Node, "node-m", finalizers(&["theirs", finalizer::NODE]));
    world.remove("m");
    world.assert_description("m", "Initiate machine object finalizer removal");
    for metadata in [world.machine("m").metadata, world.node("m").metadata] {
        assert_eq!(metadata.finalizers.unwrap(), ["theirs"]);
        assert!(metadata.deletion_timestamp.is_some());
    }
}

#[test]
fn a_token_that_never_expires_does_not_outlive_its_machine() {
    let mut world = pending_machine_with("pool-abcde", json!({"spec": {"creationTimeout": "0s"}}));
    world.refuse("delete BootstrapToken", Cause::InDoubt);
    world.remove("pool-abcde");
    world.advance(minutes(5));
    assert!(!world.is_gone("pool-abcde"));
    world.assert_event("DeleteBlocked", "bootstrap token");

    world.stop_refusing_and_wait(minutes(1));
    assert!(world.is_gone("pool-abcde"));
    assert!(!world.has(Kind::BootstrapToken, TOKEN));
}

#[test]
fn a_token_that_a_kill_left_behind_goes_with_the_deletion_or_retention() {
    for retained in [false, true] {
        let mut world = pending_machine_with("pool-abcde", json!({}));
        world.restart();
        world.apply(Kind::Machine, "pool-abcde", annotated(annotation::JOIN_DURATION, "1s"));
        if retained {
            world.change_machine("pool-abcde", labelled(label::RETAINED_FROM, "pool"));
        } else {
            world.remove("pool-abcde");
        }
        assert!(!world.has(Kind::BootstrapToken, TOKEN));
    }
}

#[test]
fn a_node_that_cannot_be_read_is_not_taken_for_absent() {
    let mut world = pending_machine_with("m", json!({"spec": {"drainTimeout": "0s"}}));
    world.fail("DeleteMachine", Code::Unavailable);
    world.remove("m");
    world.lagging.insert(Kind::Node);
    world.register("m");
    world.refuse("get Node node-m", Cause::InDoubt);
    world.clear_faults();
    world.advance(minutes(1));
    world.assert_description("m", "the evidence cannot be read");
    assert_eq!(world.cloud().vms.len(), 1);

    world.stop_refusing_and_wait(minutes(1));
    assert!(world.is_gone("m") && !world.has(Kind::Node, "node-m"));
}

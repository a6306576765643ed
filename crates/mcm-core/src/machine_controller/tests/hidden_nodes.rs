//! No VM is lost because a stale cache, the driver or a wrong kubeconfig hides its Node.

use super::*;

#[test]
fn a_node_that_registers_after_its_machine_has_gone_is_deleted_only_if_we_deleted_its_vm() {
    for (case, id, was_not_found, stays) in [
        ("the deleted VM's", "cloud:///m-1", false, false),
        ("another VM's", "cloud:///another", false, true),
        ("the VM was not found", "cloud:///m-1", true, true),
    ] {
        let mut world = pending_machine();
        let hidden = was_not_found.then(|| std::mem::take(&mut world.cloud().vms));
        world.remove("m");
        assert!(world.is_gone("m"), "{case}");
        world.cloud().vms.extend(hidden.unwrap_or_default());
        world.change(Kind::Node, "node-m", json!({"spec": {"providerID": id}}));
        assert_eq!(world.has(Kind::Node, "node-m"), stays, "{case}");
    }
}

#[test]
fn a_node_that_registers_before_the_machine_has_gone_disproves_not_found() {
    let mut world = pending_machine();
    let vms = std::mem::take(&mut world.cloud().vms);
    world.refuse("patch Machine ", Cause::InDoubt);
    world.remove("m");
    assert_eq!(world.called("DeleteMachine").len(), 1);
    world.cloud().vms = vms;
    world.change(Kind::Node, "node-m", ready_on("cloud:///m-1"));
    world.stop_refusing_and_wait(minutes(1));
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
}

#[test]
fn a_late_node_that_only_its_name_ties_to_a_deleted_vm_stays_while_it_reports() {
    let mut world = pending_machine_with_node_name("");
    world.remove("m");
    assert!(world.is_gone("m"));
    world.change(Kind::Node, "m", ready_on(""));
    world.advance(minutes(1));
    assert!(world.get::<Node>("m").is_some());
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    world.change(Kind::Node, "m", silent);
    assert!(world.get::<Node>("m").is_none());
}

#[test]
fn a_twins_node_is_known_by_the_machines_name_if_the_driver_gives_none() {
    let mut world = pending_machine_with_node_name("");
    world.add_vm("first", "m");
    world.change(Kind::Node, "m", ready_on("cloud:///first"));
    world.advance(minutes(30));
    let machine = world.machine("m");
    assert_eq!((machine.phase(), &*machine.spec.provider_id), (&Phase::Running, "cloud:///first"));
}

#[test]
fn a_creation_does_not_fail_while_the_cache_lacks_its_node() {
    for (case, name, fails_initialization) in
        [("in back-off", None, true), ("unnamed", Some(""), false), ("both", Some(""), true)]
    {
        let mut world = world();
        world.cloud().node_name = name.map(str::to_owned);
        world.cloud().needs_initialization = fails_initialization;
        if fails_initialization {
            world.fail("InitializeMachine", Code::Unavailable);
        }
        world.add("m", json!({}));
        world.lagging.insert(Kind::Node);
        world.change(Kind::Node, "node-m", ready_on("cloud:///m-1"));
        world.advance(minutes(30));
        assert_ne!(world.phase("m"), Phase::Failed, "{case}");
    }
}

#[test]
fn a_mistyped_label_does_not_fail_a_machine_whose_node_the_cache_lacks() {
    let mut world = pending_machine();
    world.change_machine("m", labelled("node", "typo"));
    world.lagging.insert(Kind::Node);
    world.change(Kind::Node, "node-m", ready_on("cloud:///m-1"));
    world.advance(minutes(30));
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_forced_deletion_spares_the_pods_of_an_unseen_node_that_its_label_names() {
    for is_readable in [true, false] {
        let mut world = pending_machine();
        world.add("other", json!({}));
        world.lagging.insert(Kind::Node);
        world.change(Kind::Node, "node-other", ready_on("cloud:///other-2"));
        world.add_pod("database", "other", json!({}));
        if !is_readable {
            world.refuse("get Node", Cause::InDoubt);
        }
        let labels = json!({"node": "node-other", "force-deletion": "True"});
        world.change_machine("m", json!({"metadata": {"labels": labels}}));
        world.remove("m");
        world.advance(minutes(1));
        assert!(world.is_gone("m"), "readable: {is_readable}");
        assert_eq!(world.count("delete Pod"), 0, "readable: {is_readable}");
    }
}

#[test]
fn a_mistyped_label_does_not_hide_a_node_that_runs_on_a_twin() {
    let mut world = pending_machine_with_node_name("m");
    world.change(Kind::Node, "m", ready_on("cloud:///m-0"));
    assert_eq!(world.phase("m"), Phase::Running);
    world.change_machine("m", labelled("node", "typo"));
    assert_eq!((world.phase("m"), world.machine("m").node_name()), (Phase::Running, Some("m")));
}

#[test]
fn the_node_of_a_twin_stays_when_the_machine_and_its_own_node_go() {
    let mut world = running_machine();
    world.add_vm("twin", "m");
    let mut twin = ready_on("cloud:///twin");
    twin["metadata"] = json!({"labels": {label::MACHINE_NAME: "m"}});
    world.change(Kind::Node, "ip-2", twin);
    world.remove("m");
    assert!(world.is_gone("m") && world.get::<Node>("ip-2").is_some());
}

fn machine_whose_twin_has_a_pod() -> MachineWorld {
    let mut world = running_machine();
    world.add_vm("twin", "m");
    let mut twin = ready_on("cloud:///twin");
    twin["metadata"] = json!({"labels": {label::MACHINE_NAME: "m"}});
    world.change(Kind::Node, "node-twin", twin);
    world.add_pod("database", "twin", json!({}));
    world
}

#[test]
fn a_machine_keeps_its_vm_while_the_node_of_its_twin_has_pods() {
    let mut world = machine_whose_twin_has_a_pod();
    world.remove("m");
    world.advance(minutes(30));
    assert_eq!(world.called("DeleteMachine").len(), 0);
    world.end_pod("database");
    world.advance(minutes(1));
    assert!(world.is_gone("m"));
}

#[test]
fn a_read_that_failed_in_an_outage_does_not_take_turns_with_the_guards_refusal() {
    for refused in [
        &["patch the status of Machine ", "get Machine "][..],
        &["list Machine", "get Machine "],
        &["get Node "],
        &["list Pod "],
    ] {
        let mut world = machine_whose_twin_has_a_pod();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, ""));
        world.remove("m");
        refused.iter().for_each(|request| world.refuse(request, Cause::InDoubt));
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, None::<&str>));
        world.advance(minutes(2));
        world.stop_refusing_and_wait(minutes(1));
        world.assert_description("m", "runs on a second VM");
        let writes = world.writes();
        world.advance(minutes(5));
        assert_eq!(
            (world.writes(), world.called("DeleteMachine").len()),
            (writes, 0),
            "{refused:?}"
        );
    }
}

#[test]
fn a_creation_waits_a_while_for_a_listing_to_show_the_vm_of_a_ready_node_with_its_name() {
    for (blind_for, is_adopted) in [(6, true), (8, false)] {
        let mut world = world();
        world.fail("GetMachineStatus", Code::Internal);
        world.add("m", json!({"spec": {"creationTimeout": "2m"}}));
        world.change(Kind::Node, "m", ready_on("cloud:///hidden"));
        world.advance(minutes(blind_for));
        assert_eq!(world.phase("m") == Phase::Failed, !is_adopted, "{blind_for}");
        world.add_vm("hidden", "m");
        world.advance(seconds(15));
        assert_eq!(world.machine("m").spec.provider_id == "cloud:///hidden", is_adopted);
    }
}

#[test]
fn a_creation_searches_again_if_its_failure_had_to_wait() {
    let mut world = world();
    world.fail("CreateMachine", Code::Unavailable);
    world.cloud().needs_id = true;
    world.add("m", json!({"spec": {"creationTimeout": "2m"}}));
    world.refuse("get Node", Cause::InDoubt);
    world.advance(minutes(3));
    world.add_vm("late", "m");
    world.change(Kind::Node, "ip-1", ready_on("cloud:///late"));
    world.advance(minutes(1));
    world.stop_refusing_and_wait(minutes(1));
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_last_attempt_that_fails_does_not_fail_a_machine_that_has_joined_unseen() {
    for timeout in ["80s", "90s", "100s", "170s"] {
        let mut world = world();
        world.cloud().needs_initialization = true;
        world.fail("InitializeMachine", Code::Unavailable);
        world.add("m", json!({"spec": {"creationTimeout": timeout}}));
        world.lagging.insert(Kind::Node);
        world.change(Kind::Node, "node-m", ready_on("cloud:///m-1"));
        world.advance(minutes(5));
        assert_ne!(world.phase("m"), Phase::Failed, "{timeout}");
    }
}

#[test]
fn a_vm_that_is_listed_in_a_new_spelling_is_adopted_with_its_node() {
    let mut world = failing_creation("m", Code::Unavailable, json!({}));
    world.cloud().needs_id = true;
    world.add_vm("eu1.vm-1", "m");
    world.change(Kind::Node, "ip-1", ready_on("cloud:///vm-1"));
    world.advance(minutes(30));
    assert_eq!(world.machine("m").spec.provider_id, "cloud:///vm-1");
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_node_that_spells_an_adopted_id_differently_is_drained() {
    for (listed, on_node) in [("eu1.vm-1", "vm-1"), ("vm-1", "eu1.vm-1")] {
        let mut world = failing_creation("m", Code::Unavailable, json!({}));
        world.cloud().needs_id = true;
        world.add_vm(listed, "m");
        world.advance(minutes(30));
        assert_eq!(world.machine("m").spec.provider_id, format!("cloud:///{listed}"));
        world.change(Kind::Node, "ip-1", ready_on(&format!("cloud:///{on_node}")));
        world.apply(Kind::Pod, "database", json!({"spec": {"nodeName": "ip-1"}}));
        world.remove("m");
        assert_eq!(world.evictions_and_vms(), (1, 1), "{listed}");
    }
}

#[test]
fn a_wrong_target_holds_the_deletion_of_a_machine_that_was_not_seen_ready() {
    for was_silent in [false, true] {
        let mut world = running_machines(&["a", "b"]);
        let mut nodes = vec!["node-a", "node-b"];
        world.add("m", json!({}));
        if was_silent {
            world.register("m");
            world.set_ready("m", "Unknown");
            nodes.push("node-m");
        }
        nodes.into_iter().for_each(|node| world.erase(Kind::Node, node));
        world.restart();
        world.remove("m");
        world.assert_description("m", "--target-kubeconfig");
        assert_eq!(world.cloud().vms.len(), 3, "silent: {was_silent}");
    }
}

#[test]
fn a_deletion_by_name_searches_again_after_a_failure_or_a_wait() {
    for (has_hook, clock_step) in [(false, 0), (true, 0), (true, -80)] {
        let mut world = world();
        world.fail("CreateMachine", Code::Unavailable);
        world.fail("DeleteMachine", Code::Unavailable);
        world.add("m", annotated(PRE_TERMINATE_HOOK, has_hook.then_some("")));
        world.remove("m");
        world.advance(seconds(if has_hook { 60 } else { 0 }));
        world.now += seconds(clock_step);
        world.add_vm("late", "m");
        world.change(Kind::Node, "node-m", ready_on("cloud:///late"));
        world.add_pod("database", "m", json!({}));
        world.clear_faults();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
        world.advance(minutes(1));
        assert_eq!(world.evictions_and_vms(), (1, 1), "{has_hook} {clock_step}");
    }
}

#[test]
fn pods_that_are_bound_to_the_name_of_a_machine_without_a_node_keep_its_vm() {
    let mut world = pending_machine_with_node_name("");
    world.apply(Kind::Pod, "database", json!({"spec": {"nodeName": "m"}}));
    world.remove("m");
    world.assert_description("m", "has 1 pod.");
    assert_eq!(world.cloud().vms.len(), 1);
}

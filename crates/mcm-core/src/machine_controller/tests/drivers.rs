//! The quirks of real drivers: what they cannot find, what they list, and how their IDs look.

use super::*;

fn vms(world: &MachineWorld) -> Vec<String> {
    world.cloud().vms.keys().cloned().collect()
}

fn calls_since(world: &MachineWorld, count: usize) -> Vec<String> {
    world.calls.iter().skip(count).map(|(_, call)| call.to_string()).collect()
}

fn fail_with_vm(world: &MachineWorld, id: &str) {
    let error = DriverError::new(Code::Internal, "no address").with_vm(id, "");
    world.cloud().faults.insert("CreateMachine", Some(error));
}

/// A Machine whose creation has made the VM `first` and then failed.
fn half_created() -> MachineWorld {
    let mut world = failing_creation("m", Code::Unavailable, json!({}));
    world.clear_faults();
    world.add_vm("first", "m");
    world.cloud().needs_id = true;
    world.cloud().gives_id = Some("cloud:///first");
    world.run_until_idle();
    world
}

#[test]
fn a_repeated_creation_lets_the_driver_finish_a_vm_that_has_no_node() {
    for (status, sees_stranger) in [(Code::Unimplemented, true), (Code::NotFound, false)] {
        let mut world = half_created();
        world.fail("GetMachineStatus", status);
        if sees_stranger {
            world.apply(Kind::Node, "stranger", ready_on("cloud:///stranger"));
        }
        world.restart_and_run();
        assert_eq!(world.called("CreateMachine").len(), 2, "{status}");
        assert_eq!(world.machine("m").spec.provider_id, "cloud:///first");
        assert!(world.called("DeleteMachine").is_empty());
    }
}

#[test]
fn a_vm_that_has_a_node_is_adopted_and_not_created_again() {
    let cases: [(&str, WorldEdit); 6] = [
        ("named after the machine", |w| w.apply(Kind::Node, "m", ready_on("cloud:///first"))),
        ("named otherwise", |w| w.apply(Kind::Node, "node-m", ready_on("cloud:///first"))),
        ("without an ID yet", |w| w.apply(Kind::Node, "m", ready_on(""))),
        ("not ready", |w| {
            w.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///first"}}));
        }),
        ("missed by the watch", |w| {
            w.lagging.insert(Kind::Node);
            w.apply(Kind::Node, "node-m", ready_on("cloud:///first"));
        }),
        ("and the driver cannot list", |w| {
            w.fail("ListMachines", Code::Unimplemented);
            w.apply(Kind::Node, "m", ready_on("cloud:///first"));
        }),
    ];
    for (case, add_node) in cases {
        for status in [Code::Unimplemented, Code::NotFound] {
            for was_killed in [false, true] {
                let mut world = world();
                world.fail("GetMachineStatus", status);
                match was_killed {
                    true => world.hang("CreateMachine"),
                    false => world.fail("CreateMachine", Code::Internal),
                }
                world.add("m", json!({}));
                world.add_vm("first", "m");
                add_node(&mut world);
                if was_killed {
                    world.restart_and_run();
                }
                world.advance(minutes(4));
                let id = world.machine("m").spec.provider_id;
                let calls = ["CreateMachine", "InitializeMachine"].map(|it| world.called(it).len());
                let want = [1, usize::from(status == Code::Unimplemented)];
                assert_eq!(
                    (id.as_str(), calls),
                    ("cloud:///first", want),
                    "{case}, {status}, {was_killed}"
                );
                world.assert_event("CreateNotRepeated", "cloud:///first");
            }
        }
    }
}

#[test]
fn a_creation_waits_while_its_node_shows_a_vm_that_the_cloud_does_not() {
    for was_hidden in [false, true] {
        let mut world = half_created();
        world.cloud().vms.clear();
        world.apply(Kind::Node, "m", ready_on("cloud:///first"));
        world.advance(minutes(5));
        assert_eq!(world.called("CreateMachine").len(), 1);
        world.assert_event("CreateBlocked", "Node m");
        match was_hidden {
            true => world.add_vm("first", "m"),
            false => world.erase(Kind::Node, "m"),
        }
        world.advance(minutes(4));
        assert_eq!(world.machine("m").spec.provider_id, "cloud:///first");
        assert_eq!(world.called("CreateMachine").len(), if was_hidden { 1 } else { 2 });
    }
}

#[test]
fn a_first_creation_lists_nothing_for_a_stranger_s_node() {
    let mut world = running_machines(&["other"]);
    world.change(Kind::Node, "stranger", ready_on("cloud:///stranger"));
    let before = world.calls.len();
    world.add("m", json!({}));
    let calls = calls_since(&world, before);
    assert_eq!(calls, ["GetMachineStatus m", "CreateMachine m", "InitializeMachine m"]);
}

#[test]
fn a_running_machine_s_vm_is_no_orphan_under_another_name_and_spelling() {
    for (listed, class, is_kept) in [
        ("x:///eu/a/7", "small", true),
        ("x:///eu/7", "small", true),
        ("x:///eu/a/7", "other", true),
        ("x://b/7", "other", false),
    ] {
        let mut world = world();
        world.add_class("other");
        world.cloud().gives_id = Some("x://a/7");
        world.add_running("m", json!({"spec": {"class": {"name": class}}}));
        world.add_pod("database", "m", json!({}));
        world.cloud().vms = [(listed.to_owned(), "host-7".to_owned())].into();
        let cloud = Rc::clone(&world.cloud);
        world.harness.cloud = Box::new(move |call| match call {
            Call::ListMachines(request) if request.class.name() == "other" => {
                Some(Ok(CallReply::Listed(BTreeMap::new())))
            }
            _ => cloud.borrow_mut().answer(call),
        });
        world.advance(minutes(40));
        assert_eq!(vms(&world).len(), usize::from(is_kept), "{listed}, {class}");
    }
}

#[test]
fn a_deletion_that_the_provider_has_aborted_is_no_failure_and_goes_on_soon() {
    let mut world = running_machine();
    world.fail("DeleteMachine", Code::Aborted);
    world.remove("m");
    for wait in [seconds(0), minutes(10)] {
        world.advance(wait);
        assert_eq!(world.state("m"), "Terminating Delete/Processing");
        world.assert_description("m", "the cloud says no");
    }
    assert!(world.called("DeleteMachine").len() < 30);
    world.clear_faults();
    world.advance(seconds(40));
    assert!(world.is_gone("m"));
}

#[test]
fn a_not_found_that_a_node_contradicts_starts_no_creation_while_the_cloud_fails() {
    let mut world = half_created();
    world.cloud().needs_id = false;
    world.apply(Kind::Node, "m", ready_on("cloud:///first"));
    world.fail("GetMachineStatus", Code::NotFound);
    world.fail("ListMachines", Code::Unavailable);
    let before = world.calls.len();
    world.advance(minutes(5));
    assert_eq!(world.state("m"), "CrashLoopBackOff Create/Failed Unavailable");
    world.clear_faults();
    world.advance(minutes(4));
    assert_eq!(world.phase("m"), Phase::Running);
    assert!(!calls_since(&world, before).contains(&"CreateMachine m".to_owned()));
}

#[test]
fn the_vm_of_a_failed_creation_is_deleted_after_a_restart_although_nothing_finds_it() {
    let mut world = world();
    world.cloud().needs_id = true;
    world.fail("ListMachines", Code::Unimplemented);
    world.add_vm("half", "m");
    fail_with_vm(&world, "cloud:///half");
    world.add("m", json!({}));
    let machine = world.machine("m");
    assert_eq!(machine.annotation(annotation::FAILED_PROVIDER_ID), Some("cloud:///half"));
    assert_eq!(machine.spec.provider_id, "");
    assert_eq!(world.state("m"), "CrashLoopBackOff Create/Failed Internal");

    world.restart();
    world.remove("m");
    assert!(world.is_gone("m") && vms(&world).is_empty());
}

#[test]
fn a_creation_that_failed_with_a_vm_goes_on_and_then_drops_its_note() {
    let mut world = world();
    fail_with_vm(&world, "cloud:///cleaned-up");
    world.add("m", json!({}));
    world.clear_faults();
    world.advance(minutes(4));
    let machine = world.machine("m");
    assert_eq!(machine.spec.provider_id, "cloud:///m-1");
    assert_eq!(machine.annotation(annotation::FAILED_PROVIDER_ID), None);
}

#[test]
fn the_vm_of_a_failed_creation_is_adopted_at_the_deadline_if_its_node_is_ready() {
    let mut world = world();
    world.cloud().needs_id = true;
    world.fail("ListMachines", Code::Unimplemented);
    world.add_vm("half", "m");
    fail_with_vm(&world, "cloud:///half");
    world.add("m", json!({}));
    world.apply(Kind::Node, "node-m", ready_on("cloud:///half"));
    world.restart_after(minutes(30));
    world.run_until_idle();
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_failed_creation_with_another_machines_id_neither_stores_nor_deletes_it() {
    let mut world = running_machines(&["first"]);
    fail_with_vm(&world, "cloud:///first-1");
    world.add("m", json!({}));
    assert_eq!(world.machine("m").annotation(annotation::FAILED_PROVIDER_ID), None);
    world.assert_event("DuplicateProviderID", "Machine first");
    world.remove("m");
    assert!(world.is_gone("m"));
    assert_eq!(vms(&world), ["cloud:///first-1"]);
}

#[test]
fn a_listed_leftover_is_not_taken_for_a_vm_and_goes_with_its_machine() {
    for (is_a_vm, want) in [(false, ""), (true, "cloud:///listed")] {
        let mut world = failing_creation("m", Code::ResourceExhausted, json!({}));
        world.cloud().needs_id = true;
        world.add_vm("listed", "m");
        if !is_a_vm {
            world.fail("GetMachineStatus", Code::NotFound);
        }
        world.advance(minutes(22));
        assert_eq!(world.state("m"), "Failed Create/Failed ResourceExhausted");
        assert_eq!(world.machine("m").spec.provider_id, want);
        world.remove("m");
        assert!(world.is_gone("m") && vms(&world).is_empty());
    }
}

#[test]
fn an_orphan_is_collected_although_a_busy_vm_has_the_same_last_segment() {
    for (idle, busy, on_node) in [
        ("x://idle/1", "x://busy/1", "x://busy/1"),
        ("x://idle/server", "x://busy/server", "x://busy/server"),
        ("x://idle/server", "x://busy/server", "x:///zone/busy/server"),
    ] {
        for has_machine in [false, true] {
            let mut world = world();
            world.cloud().vms.extend([(idle.into(), "idle".into()), (busy.into(), "busy".into())]);
            world.cloud().node_name = Some("busy".to_owned());
            world.apply(Kind::Node, "busy", ready_on(on_node));
            world.add_pod("database", "", json!({"spec": {"nodeName": "busy"}}));
            if has_machine {
                world.declare("busy", json!({"spec": {"providerID": busy}}));
            }
            world.advance(minutes(30));
            assert_eq!(vms(&world), [busy], "{on_node}, Machine: {has_machine}");
            let kept = world.reported("OrphanVMKept");
            assert!(kept.iter().all(|text| !text.contains(idle)), "{kept:?}");
        }
    }
}

#[test]
fn a_machine_without_a_node_takes_none_for_its_last_segment() {
    for (other, own, has_machine) in [
        ("x://a/0", "x://b/0", true),
        ("x://a/0", "x://b/0", false),
        ("x://a/vm", "x://b/vm", true),
    ] {
        let mut world = world();
        world.apply(Kind::Node, "node-a", ready_on(other));
        world.add_pod("database", "a", json!({}));
        if has_machine {
            world.cloud().gives_id = Some(other);
            world.add("a", json!({}));
        }
        world.cloud().gives_id = Some(own);
        world.add("b", json!({}));
        assert_eq!(world.phase("b"), Phase::Pending, "{own}, Machine: {has_machine}");
        world.remove("b");
        assert!(world.is_gone("b") && !vms(&world).contains(&own.to_owned()));
        assert_eq!(world.count("evict") + world.count("delete Node"), 0);
        assert_ne!(world.node("a").spec.unschedulable, Some(true));
    }
}

#[test]
fn twins_that_share_a_last_segment_are_told_apart() {
    for (named, has_node) in [("x://a/0", "x://a/0"), ("x://b/0", "x://a/0")] {
        let mut world = world();
        world.cloud().gives_id = Some(named);
        world.add("m", json!({}));
        world.cloud().vms.extend(["x://a/0", "x://b/0"].map(|id| (id.into(), "m".into())));
        world.change(Kind::Node, "node-m", ready_on(has_node));
        world.add_pod("database", "m", json!({}));
        world.advance(minutes(40));
        assert_eq!(vms(&world), [has_node], "{named}");
        assert_eq!(world.machine("m").spec.provider_id, has_node);
    }
}

#[test]
fn a_vanished_vm_is_noticed_although_others_have_its_last_segment() {
    for [lost, other] in [["x://a/0", "x://b/0"], ["x://a/vm", "x://b/vm"]] {
        let mut world = world();
        for (name, id) in [("a", lost), ("b", other)] {
            world.cloud().gives_id = Some(id);
            world.add_running(name, json!({}));
        }
        world.cloud().vms.remove(lost);
        world.set_ready("a", "Unknown");
        world.advance(minutes(3));
        world.assert_description("a", "no longer exists");
    }
}

#[test]
fn the_last_sweep_waits_for_a_slow_call_and_then_tries_the_other_orphans() {
    let mut world = running_machine();
    world.add_vm("a", "slow");
    world.add_vm("b", "quick");
    world.hang("DeleteMachine slow");
    world.delete(Kind::MachineClass, "small");
    world.remove("m");
    world.advance(minutes(19));
    assert!(world.has(Kind::MachineClass, "small"));
    world.clear_faults();
    world.advance(minutes(2));
    assert!(vms(&world).is_empty() && !world.has(Kind::MachineClass, "small"));
    assert!(world.reported("OrphanSweepFailed").is_empty());
}

#[test]
fn calls_that_never_end_do_not_keep_a_class_for_ever() {
    for (call, released_after) in [("ListMachines", 20), ("DeleteMachine leak", 41)] {
        let mut world = running_machine();
        world.add_vm("leak", "leak");
        world.hang(call);
        world.delete(Kind::MachineClass, "small");
        world.remove("m");
        world.advance(minutes(released_after - 1));
        assert!(world.has(Kind::MachineClass, "small"), "{call}");
        world.advance(minutes(1));
        assert!(!world.has(Kind::MachineClass, "small"), "{call}");
    }
}

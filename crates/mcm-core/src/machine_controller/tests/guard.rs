//! The guard checks every deletion of a VM itself, whoever asks and whatever step is stored.

use super::*;

fn vms(world: &MachineWorld) -> Vec<String> {
    world.cloud().vms.keys().map(|id| id.trim_start_matches("cloud:///").to_owned()).collect()
}

fn add_node(world: &mut MachineWorld, name: &str, id: &str) {
    world.change(Kind::Node, name, ready_on(&format!("cloud:///{id}")));
}

#[test]
fn a_permit_can_be_used_once_and_expires() {
    for (delay, want) in [(0, [true, false]), (31, [false, false]), (-31, [false, false])] {
        let mut world = running_machine();
        world.hang("DeleteMachine");
        world.remove("m");
        let Some((at, Call::DeleteMachine(permit))) = world.calls.last() else { panic!("no call") };
        let tries =
            [permit.clone(), permit.clone()].map(|p| p.redeem(*at + seconds(delay)).is_ok());
        assert_eq!(tries, want, "after {delay} s");
    }
}

#[test]
fn the_guard_costs_two_reads_and_no_list_of_the_pool() {
    let mut world = running_machines(&["other", "m"]);
    world.requests.clear();
    world.remove("m");
    let reads = ["get Node", "list Pod", "get Machine", "list Node"].map(|r| world.count(r));
    assert_eq!((reads, world.is_gone("m")), ([1, 2, 0, 0], true));
    assert!(!world.requests.iter().any(|request| request.to_string() == "list Machine"));
}

#[test]
fn what_arrives_while_a_deletion_waits_is_drained() {
    let cases: [(&str, WorldEdit); 3] = [
        ("the Node joins", |w| w.register("m")),
        ("it joins behind the cache's back", |w| {
            w.lagging.insert(Kind::Node);
            w.register("m");
        }),
        ("it joins under another name", |w| {
            w.lagging.insert(Kind::Node);
            add_node(w, "elsewhere", "m-1");
            w.apply(Kind::Pod, "database", json!({"spec": {"nodeName": "elsewhere"}}));
        }),
    ];
    for (case, arrival) in cases {
        let mut world = pending_machine_with("m", annotated(PRE_TERMINATE_HOOK, ""));
        world.remove("m");
        world.add_pod("database", "m", json!({}));
        arrival(&mut world);
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
        world.advance(seconds(20));
        assert_eq!(world.evictions_and_vms(), (1, 1), "{case}");
        world.end_pod("database");
        world.advance(seconds(20));
        assert!(world.is_gone("m") && vms(&world).is_empty(), "{case}");
    }
}

#[test]
fn each_retry_of_a_vm_deletion_needs_evidence_of_its_own() {
    let cases: [(&str, WorldEdit); 3] = [
        ("a pod is bound", |w| w.add_pod("database", "m", json!({}))),
        ("a hook is added", |w| w.apply(Kind::Machine, "m", annotated(PRE_TERMINATE_HOOK, ""))),
        ("another Machine gets the ID", |w| {
            w.declare("z", json!({"spec": {"providerID": "cloud:///m-1"}}));
        }),
    ];
    for (case, change) in cases {
        let mut world = running_machine();
        world.fail("DeleteMachine", Code::Unavailable);
        world.remove("m");
        world.lagging.extend([Kind::Machine, Kind::Node]);
        change(&mut world);
        world.clear_faults();
        world.advance(minutes(10));
        assert_eq!(vms(&world), ["m-1"], "{case}");
    }
}

#[test]
fn the_provider_id_says_which_node_is_drained() {
    for typo in ["typo", "node-other", "foreign"] {
        for is_seen_first in [true, false] {
            let mut world = world();
            add_node(&mut world, "foreign", "not-ours");
            for name in ["m", "other"] {
                world.add_running(name, json!({}));
                world.add_pod(name, name, json!({}));
            }
            world.apply(Kind::Machine, "m", labelled("node", typo));
            if is_seen_first {
                world.run_until_idle();
                assert_eq!(world.phase("m"), Phase::Running, "{typo}");
            }
            world.remove("m");
            assert_eq!(world.count("evict Pod default/m"), 1, "{typo}");
            assert_eq!(world.count("evict"), 1, "{typo}");
            assert_eq!(vms(&world).len(), 2, "{typo}");
            world.end_pod("m");
            let nodes: Vec<_> = world.all::<Node>().iter().map(|n| n.name().to_owned()).collect();
            assert_eq!(nodes, ["foreign", "node-other"], "{typo}");
        }
    }
}

#[test]
fn a_last_segment_that_all_ids_share_makes_no_node_ours() {
    let mut world = world();
    world.cloud().gives_id = Some("cloud:///a/0");
    world.add_running("a", json!({}));
    world.add_pod("database", "a", json!({}));
    world.cloud().gives_id = Some("cloud:///b/0");
    world.add("b", json!({}));
    assert_eq!(world.phase("b"), Phase::Pending);
    world.remove("b");
    assert_eq!((world.count("evict"), vms(&world)), (0, vec!["a/0".to_owned()]));
}

#[test]
fn a_node_is_found_by_its_id_when_the_driver_gives_no_usable_name() {
    let long = "n".repeat(64);
    for (given, actual) in [("", "node-m"), (long.as_str(), long.as_str())] {
        let mut world = pending_machine_with_node_name(given);
        add_node(&mut world, actual, "m-1");
        world.advance(minutes(60));
        assert_eq!(world.phase("m"), Phase::Running);
        assert_eq!(world.machine("m").node_name(), Some(actual));
        assert_eq!(world.machine("m").label("node").is_some(), actual.len() < 64);

        world.add_pod("database", "m", json!({"spec": {"nodeName": actual}}));
        world.remove("m");
        assert_eq!(world.evictions_and_vms(), (1, 1));
        world.end_pod("database");
        assert!(world.is_gone("m") && world.all::<Node>().is_empty());
    }
}

#[test]
fn the_id_of_another_machine_is_neither_stored_nor_deleted() {
    let mut world = running_machines(&["first"]);
    world.cloud().gives_id = Some("cloud:///first-1");
    world.add("second", json!({}));
    assert_eq!(world.machine("second").spec.provider_id, "");
    world.assert_description("second", "which Machine first has");
    world.advance(minutes(30));
    assert_eq!(world.phase("second"), Phase::Failed);

    world.remove("second");
    assert!(world.is_gone("second") && world.called("DeleteMachine").is_empty());
    assert_eq!((world.phase("first"), vms(&world).len()), (Phase::Running, 1));
}

#[test]
fn a_refused_id_is_not_deleted_after_its_machine_has_lost_it() {
    for is_replaced in [false, true] {
        let mut world = running_machines(&["first"]);
        world.cloud().gives_id = Some("cloud:///first-1");
        world.add("second", json!({}));
        world.fail("CreateMachine", Code::Unavailable);
        world.cloud().needs_id = true;
        world.erase(Kind::Machine, "first");
        if is_replaced {
            world.add("first", json!({}));
        }
        world.remove("second");
        assert_eq!((world.is_gone("second"), vms(&world).len()), (true, 1), "{is_replaced}");
    }
}

#[test]
fn of_two_machines_that_have_stored_one_id_only_the_last_takes_the_vm() {
    for order in [["first", "copy"], ["copy", "first"]] {
        let mut world = running_machines(&["first"]);
        let fields = json!({"labels": {"node": "node-first"}});
        world.add("copy", json!({"metadata": fields, "spec": {"providerID": "cloud:///first-1"}}));
        world.remove(order[0]);
        world.advance(minutes(1));
        assert_eq!((vms(&world).len(), world.node("first").spec.unschedulable), (1, None));
        if order[0] == "first" {
            world.assert_description("first", "Machine copy has the same provider ID");
        }
        world.remove(order[1]);
        assert!(world.all::<Machine>().is_empty() && vms(&world).is_empty(), "{order:?}");
    }
}

/// The machine `m` is past its deadline, and a kill has lost the ID that the driver needs.
fn overdue_with_lost_vm() -> MachineWorld {
    let mut world = world();
    world.hang("CreateMachine");
    world.add("m", json!({}));
    world.restart_after(minutes(60));
    world.add_vm("lost", "m");
    world.cloud().needs_id = true;
    world
}

#[test]
fn a_creation_adopts_what_it_finds_before_it_gives_up() {
    for (node, lists) in [("elsewhere", true), ("m", true), ("m", false)] {
        let mut world = overdue_with_lost_vm();
        if !lists {
            world.fail("ListMachines", Code::Unimplemented);
        }
        add_node(&mut world, node, "lost");
        world.advance(minutes(1));
        let machine = world.machine("m");
        assert_eq!((machine.phase(), machine.node_name()), (&Phase::Running, Some(node)));
        assert_eq!(machine.spec.provider_id, "cloud:///lost");
    }
}

#[test]
fn a_deletion_finds_a_vm_that_the_driver_cannot_look_up_by_name() {
    for (node, lists) in [("elsewhere", true), ("m", false)] {
        let mut world = failing_creation("m", Code::Unavailable, json!({}));
        world.cloud().needs_id = true;
        world.add_vm("lost", "m");
        if !lists {
            world.fail("ListMachines", Code::Unimplemented);
        }
        add_node(&mut world, node, "lost");
        world.add_pod("database", "m", json!({"spec": {"nodeName": node}}));
        world.remove("m");
        assert_eq!(world.evictions_and_vms(), (1, 1), "{node}");
        world.end_pod("database");
        assert!(world.is_gone("m") && vms(&world).is_empty(), "{node}");
    }
}

#[test]
fn a_restored_machine_keeps_the_vm_that_a_repeated_creation_returns() {
    let mut world = world();
    world.add_vm("old", "m");
    add_node(&mut world, "node-m", "old");
    world.now += minutes(60);
    world.fail("GetMachineStatus", Code::Unimplemented);
    world.cloud().gives_id = Some("cloud:///old");
    world.add("m", json!({}));
    assert_eq!((world.phase("m"), vms(&world).len()), (Phase::Running, 1));
}

#[test]
fn a_machine_takes_the_twin_that_its_node_runs_on_and_the_idle_one_goes() {
    for node in ["m", "node-m"] {
        let mut world = pending_machine_with_node_name(node);
        world.add_vm("first", "m");
        add_node(&mut world, node, "first");
        world.advance(minutes(6));
        assert_eq!(world.machine("m").spec.provider_id, "cloud:///first");
        assert_eq!((world.phase("m"), vms(&world)), (Phase::Running, vec!["first".to_owned()]));
    }
}

#[test]
fn respelt_ids_make_no_orphans() {
    for prefix in ["eu1.", "eu1-"] {
        let mut world = running_machine();
        world.cloud().vms = BTreeMap::from([(format!("cloud:///{prefix}m-1"), "m".to_owned())]);
        world.advance(minutes(60));
        assert!(world.called("DeleteMachine").is_empty(), "{prefix}");
    }
}

#[test]
fn a_twin_goes_only_if_the_driver_tells_the_two_apart() {
    for twin in ["a-twin", "z-twin"] {
        let mut world = running_machine();
        world.cloud().goes_by_name = true;
        world.add_vm(twin, "m");
        world.advance(minutes(60));
        assert!(world.called("DeleteMachine").is_empty());
        world.assert_event("OrphanVMKept", "tells the two apart");
    }
}

#[test]
fn the_vm_that_stays_is_asked_for_before_its_twin() {
    let mut world = running_machine();
    world.add_vm("twin", "m");
    world.advance(minutes(60));
    let asked = world.calls.iter().filter_map(|(_, call)| match call {
        crate::Call::GetMachineStatus(request) => Some(request.machine.spec.provider_id.as_str()),
        _ => None,
    });
    let ids = Vec::from_iter(asked);
    assert!(ids.ends_with(&["cloud:///m-1", "cloud:///twin"]), "{ids:?}");
}

#[test]
fn only_a_pod_that_has_not_finished_keeps_an_orphan() {
    for (ready, phase, stays) in
        [("True", "Running", true), ("Unknown", "Running", true), ("True", "Succeeded", false)]
    {
        let mut world = world();
        world.add_vm("orphan", "nobody");
        add_node(&mut world, "node-nobody", "orphan");
        world.set_ready("nobody", ready);
        world.add_pod("job", "nobody", json!({"status": {"phase": phase}}));
        world.advance(minutes(60));
        let is_cordoned = world.node("nobody").spec.unschedulable.is_some();
        assert_eq!(vms(&world).len(), usize::from(stays), "{ready} {phase}");
        assert_eq!(is_cordoned, !stays, "{ready} {phase}");
    }
}

#[test]
fn not_found_is_believed_only_when_nothing_contradicts_it() {
    for (case, ready, listed, forced, waits) in [
        ("the Node is ready", "True", false, false, Some("still ready")),
        ("the VM is listed", "Unknown", true, false, Some("still lists it")),
        ("neither", "Unknown", false, false, None),
        ("forced", "True", false, true, None),
        ("forced, but listed", "True", true, true, Some("still lists it")),
    ] {
        let mut world = running_machine_with(labelled("force-deletion", forced.to_string()));
        world.set_ready("m", ready);
        world.fail("DeleteMachine", Code::NotFound);
        world.cloud().vms.retain(|_, _| listed);
        world.remove("m");
        let writes = world.writes();
        world.advance(minutes(4));
        assert_eq!((world.is_gone("m"), world.writes()), (waits.is_none(), writes), "{case}");
        let Some(words) = waits else { continue };
        world.assert_description("m", words);
        assert_eq!(world.state("m"), "Terminating Delete/Processing", "{case}");

        world.clear_faults();
        world.set_ready("m", "Unknown");
        world.advance(minutes(11));
        assert!(world.is_gone("m") && vms(&world).is_empty(), "{case}");
    }
}

#[test]
fn the_node_of_a_twin_does_not_contradict_not_found() {
    let mut world = pending_machine_with_node_name("m");
    world.cloud().vms.clear();
    world.add_vm("twin", "m");
    world.delete(Kind::Machine, "m");
    add_node(&mut world, "m", "twin");
    world.advance(minutes(1));
    assert!(world.is_gone("m"));
}

#[test]
fn a_class_gets_its_last_sweep_beside_other_machines() {
    let mut world = world();
    world.add_class("old");
    world.add_running("stays", json!({}));
    world.add_running("m", json!({"spec": {"class": {"name": "old"}}}));
    world.add_vm("leak", "nobody");
    world.delete(Kind::MachineClass, "old");
    world.remove("m");
    assert!(!world.has(Kind::MachineClass, "old"));
    assert_eq!(vms(&world), ["stays-1"]);
}

#[test]
fn no_vm_goes_while_the_target_has_the_node_of_no_machine() {
    let mut world = world();
    world.add_vm("orphan", "nobody");
    world.add_running("a", json!({}));
    world.add_running("b", json!({}));
    world.restart();
    world.erase(Kind::Node, "node-a");
    world.erase(Kind::Node, "node-b");
    world.remove("a");
    world.advance(minutes(60));
    world.assert_description("a", "may name the wrong cluster");
    assert_eq!(vms(&world).len(), 3);

    world.register("b");
    world.advance(minutes(1));
    assert!(world.is_gone("a"));
    assert_eq!(world.machine("b").annotation(annotation::DELETED_NODE), None);
}

#[test]
fn a_node_whose_id_is_unlike_the_drivers_joins_and_is_drained() {
    for id in ["eu1.m-1", "unrelated"] {
        let mut world = pending_machine();
        add_node(&mut world, "node-m", id);
        world.advance(minutes(60));
        assert_eq!(world.phase("m"), Phase::Running, "{id}");
        world.add_pod("database", "m", json!({}));
        world.requests.clear();
        world.remove("m");
        assert_eq!(world.evictions_and_vms(), (1, 1), "{id}");
    }
}

#[test]
fn a_ready_node_that_may_be_the_vms_holds_its_deletion() {
    let mut world = pending_machine_with("m", annotated(PRE_TERMINATE_HOOK, ""));
    world.remove("m");
    add_node(&mut world, "node-m", "unrelated");
    world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
    world.assert_description("m", "Node node-m is not cordoned");
    assert_eq!(vms(&world).len(), 1);
}

#[test]
fn a_foreign_node_of_the_same_name_gives_a_machine_no_vm() {
    for is_older in [true, false] {
        let mut world = world();
        world.fail("CreateMachine", Code::ResourceExhausted);
        if is_older {
            add_node(&mut world, "m", "theirs");
            world.advance(minutes(1));
        }
        world.add("m", json!({}));
        add_node(&mut world, "m", "theirs");
        world.advance(minutes(30));
        assert_eq!(world.phase("m"), Phase::Failed);
        world.remove("m");
        world.advance(minutes(30));
        let mut asked = world.calls.iter().filter_map(|(_, call)| call.machine());
        assert!(asked.all(|machine| machine.spec.provider_id.is_empty()));
        assert_eq!((world.is_gone("m"), world.all::<Node>().len()), (is_older, 1));
    }
}

#[test]
fn a_listing_that_fails_once_does_not_fail_a_machine_that_has_joined() {
    let mut world = overdue_with_lost_vm();
    world.fail("ListMachines", Code::Unavailable);
    add_node(&mut world, "elsewhere", "lost");
    world.advance(minutes(1));
    world.clear_faults();
    world.advance(minutes(1));
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_teardown_that_is_killed_after_its_last_nodes_still_ends() {
    let mut world = running_machines(&["a", "b"]);
    world.refuse("patch Machine ", Cause::InDoubt);
    world.remove("a");
    world.remove("b");
    assert!(world.all::<Node>().is_empty() && world.all::<Machine>().len() == 2);
    world.refused.clear();
    world.restart();
    world.advance(minutes(1));
    assert!(world.all::<Machine>().is_empty());
}

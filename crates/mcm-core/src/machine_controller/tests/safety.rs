//! The freeze during an API server outage, orphaned VMs and unclaimed Nodes.

use super::*;

fn is_frozen(world: &MachineWorld) -> bool {
    let samples = world.engine.samples();
    samples.iter().any(|s| s.metric.name == "mcm_machine_controller_frozen" && s.value == 1.0)
}

fn has_vm(world: &MachineWorld, id: &str) -> bool {
    world.cloud().vms.contains_key(&format!("cloud:///{id}"))
}

#[test]
fn an_outage_freezes_the_controller_and_restarts_health_timeouts() {
    let mut world = running_machine();
    world.set_ready("m", "Unknown");
    world.add_vm("orphan", "nobody");
    world.refuse("get Node", Cause::InDoubt);
    world.advance(minutes(60));
    assert!(is_frozen(&world) && has_vm(&world, "orphan"));

    world.stop_refusing_and_wait(minutes(9));
    assert!(!is_frozen(&world));
    assert_eq!(world.phase("m"), Phase::Unknown);
    world.assert_description("m", "because an API server was unreachable");
    world.advance(minutes(2));
    assert_eq!(world.phase("m"), Phase::Failed);
}

#[test]
fn the_probes_go_on_after_the_clock_has_stepped_back() {
    let mut world = world();
    world.run_until_idle();
    world.now -= minutes(60);
    let key = crate::Queue::ApiServer.key("");
    let now = world.now;
    assert_eq!(world.engine.plan(&key, now, &[0; 32]).steps.len(), 2);
}

#[test]
fn brief_failures_of_the_probe_do_not_add_up() {
    let mut world = world();
    world.run_until_idle();
    for _ in 0..5 {
        let probes = world.count("get Machine");
        world.refuse("get Machine", Cause::InDoubt);
        while world.count("get Machine") < probes + 3 {
            world.advance(seconds(1));
        }
        assert!(!is_frozen(&world));
        world.stop_refusing_and_wait(seconds(30));
    }
}

#[test]
fn an_orphan_is_deleted_after_two_sweeps_a_grace_apart() {
    let mut world = world();
    world.add_vm("orphan", "nobody");
    world.add_vm("twin", "m");
    world.add_vm("own", "m");
    world.add("m", json!({"spec": {"providerID": "cloud:///own", "creationTimeout": "0s"}}));
    world.advance(seconds(299));
    assert_eq!(world.cloud().vms.len(), 3);
    world.advance(seconds(1));
    assert_eq!(Vec::from_iter(world.cloud().vms.keys()), ["cloud:///own"]);
    assert_eq!(world.reported("OrphanVMDeleted").len(), 2);
}

#[test]
fn twins_that_block_their_machines_deletion_are_collected() {
    let mut world = world();
    world.add_vm("one", "m");
    world.add_vm("two", "m");
    world.fail("GetMachineStatus", Code::OutOfRange);
    world.add("m", json!({}));
    world.remove("m");
    world.advance(minutes(25));
    assert!(world.cloud().vms.is_empty());

    world.clear_faults();
    world.advance(minutes(4));
    assert!(world.is_gone("m"));
}

#[test]
fn a_working_node_that_the_cache_has_missed_saves_its_vm() {
    let mut world = world();
    world.add_vm("orphan", "nobody");
    world.run_until_idle();
    world.lagging.insert(Kind::Node);
    world.apply(Kind::Node, "node-nobody", json!({"spec": {"providerID": "cloud:///orphan"}}));
    world.set_ready("nobody", "True");
    world.add_pod("work", "nobody", json!({}));
    world.advance(minutes(60));
    assert!(has_vm(&world, "orphan") && !world.reported("OrphanVMKept").is_empty());
}

#[test]
fn no_vm_is_deleted_as_an_orphan_without_full_proof() {
    let cases: [(&str, WorldEdit); 6] = [
        ("its Machine is not in the cache yet", |w| {
            w.lagging.insert(Kind::Machine);
            w.declare("m", json!({"spec": {"providerID": "cloud:///vm"}}));
        }),
        ("the Machines cannot be read", |w| w.refuse("list Machine", Cause::InDoubt)),
        ("its Machine spells the ID differently", |w| {
            w.declare("m", json!({"spec": {"providerID": "cloud:///zone/vm"}}));
        }),
        ("it is listed again in another case, with the name and ID of its Machine", |w| {
            w.add_vm("VM", "upper");
            w.declare("upper", json!({"spec": {"providerID": "cloud:///VM"}}));
        }),
        ("its Machine is unreadable", |w| {
            let spec = json!({"providerID": "cloud:///other", "nodeTemplate": labelled("a", 1)});
            w.declare("m", json!({"spec": spec}));
        }),
        ("its Node is at work", |w| {
            w.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///vm"}}));
            w.set_ready("m", "True");
            w.add_pod("database", "m", json!({}));
        }),
    ];
    for (case, edit) in cases {
        let mut world = world();
        world.add_vm("vm", "m");
        world.advance(minutes(4));
        edit(&mut world);
        world.advance(minutes(120));
        assert!(has_vm(&world, "vm"), "{case}");
    }
}

#[test]
fn a_class_whose_listing_fails_does_not_stop_the_others() {
    let mut world = world();
    world.add_class("broken");
    world.fail("ListMachines broken", Code::Internal);
    world.add_vm("orphan", "nobody");
    world.advance(minutes(6));
    assert!(!has_vm(&world, "orphan"));
    assert_eq!(world.reported("OrphanSweepFailed").len(), 1);
}

#[test]
fn a_node_without_a_machine_is_released_and_can_be_claimed_again() {
    let mut world = world();
    world.change(Kind::Node, "node-m", finalizers(&[finalizer::NODE]));
    world.advance(seconds(20 * 60 - 1));
    assert_eq!(world.writes(), 1, "only the Secret's finalizer");
    world.advance(seconds(1));
    assert_eq!(world.node_management("m"), (json!("1"), false));

    world.add("m", labelled("node", "node-m"));
    assert_eq!(world.node_management("m"), (Value::Null, true));
}

//! The outage brake, vanished VMs and replacement limits above one.

use super::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Five running machines of one group, of which the first few go silent.
fn pool(silent: usize, adjust: impl FnOnce(&mut MachineSettings)) -> MachineWorld {
    let mut world = world_with(adjust);

    world.apply(Kind::MachineSet, "set", json!({"metadata": {"uid": "set"}}));
    for name in NAMES {
        world.add_running(name, owned_by("MachineSet", "set"));
    }
    for name in &NAMES[..silent] {
        world.set_ready(name, "Unknown");
    }
    world
}

fn failed(world: &MachineWorld) -> Vec<&'static str> {
    NAMES.into_iter().filter(|name| world.phase(name) == Phase::Failed).collect()
}

fn lose_vm(world: &MachineWorld, machine: &str) {
    world.cloud().vms.retain(|_, name| name != machine);
}

#[test]
fn the_brake_spares_the_unreachable_and_gives_them_a_new_timeout_even_after_a_restart() {
    let mut world = pool(3, |_| {});
    world.advance(minutes(60));
    assert!(failed(&world).is_empty() && !world.reported("OutageSuspected").is_empty());
    assert_eq!(world.node("a").annotation(annotation::HELD_FOR), Some("outage"));

    world.restart();
    world.set_ready("c", "True");
    assert_eq!(world.node("a").annotation(annotation::SCALE_DOWN_DISABLED), None);
    world.advance(seconds(599));
    assert!(failed(&world).is_empty());
    world.advance(seconds(1));
    assert_eq!(failed(&world), ["a"]);
}

#[test]
fn the_brake_does_not_spare_a_node_that_reports_its_own_trouble() {
    let mut world = pool(3, |_| {});
    world.set_ready("e", "False");
    world.advance(minutes(10));
    assert_eq!(failed(&world), ["e"]);
}

#[test]
fn the_brake_engages_for_a_namespace_of_small_groups() {
    let mut world = world();
    for name in NAMES {
        world.add_running(name, labelled("name", name));
        world.set_ready(name, "Unknown");
    }
    world.advance(minutes(60));
    assert!(failed(&world).is_empty());
}

#[test]
fn a_vanished_vm_fails_at_once_despite_brake_and_limit() {
    let mut world = pool(4, |_| {});
    lose_vm(&world, "a");
    lose_vm(&world, "b");
    world.advance(seconds(59));
    assert!(failed(&world).is_empty());
    world.advance(seconds(10));
    assert_eq!(failed(&world), ["a", "b"]);
    world.assert_description("a", "no longer exists");
}

#[test]
fn a_vm_counts_as_vanished_only_with_full_proof() {
    let cases: [(&str, WorldEdit); 5] = [
        ("every VM looks gone", |w| w.cloud().vms.clear()),
        ("it is still listed", |w| w.fail("GetMachineStatus", Code::NotFound)),
        ("the listing fails", |w| {
            lose_vm(w, "a");
            w.fail("ListMachines", Code::Unimplemented);
        }),
        ("its health timeout is disabled", |w| {
            lose_vm(w, "a");
            w.apply(Kind::Machine, "a", json!({"spec": {"disableHealthTimeout": true}}));
        }),
        ("the controller is frozen", |w| {
            w.refuse("get Machine", Cause::InDoubt);
            w.advance(minutes(2));
            lose_vm(w, "a");
        }),
    ];
    for (case, edit) in cases {
        let mut world = pool(3, |_| {});
        edit(&mut world);
        world.advance(minutes(60));
        assert!(failed(&world).is_empty(), "{case}");
        assert!(world.called("GetMachineStatus a").len() < 20, "{case}");
    }
}

#[test]
fn the_sets_limit_beats_the_flags() {
    for (annotated, want) in [(None, 2), (Some("60%"), 3), (Some("0"), 0), (Some("many"), 1)] {
        let mut world = pool(5, |settings| {
            settings.outage_threshold_percent = 0;
            settings.max_concurrent_replacements = "2".parse().unwrap();
        });
        let annotations = json!({annotation::MAX_CONCURRENT_REPLACEMENTS: annotated});
        world.apply(Kind::MachineSet, "set", json!({"metadata": {"annotations": annotations}}));
        world.advance(minutes(30));
        assert_eq!(failed(&world).len(), want, "{annotated:?}");
    }
}

#[test]
fn an_earlier_replacement_and_one_without_a_successor_yet_count_as_two() {
    let mut world = pool(0, |settings| settings.max_concurrent_replacements = "2".parse().unwrap());
    // These Nodes report their trouble, so their machines fail without waiting for a stand-in.
    world.set_ready("a", "False");
    world.set_ready("b", "False");
    world.change(Kind::MachineSet, "set", json!({"spec": {"replicas": 6}}));
    world.add("earlier", owned_by("MachineSet", "set"));
    world.advance(minutes(15));
    assert_eq!(failed(&world).len(), 1);

    world.add("successor", owned_by("MachineSet", "set"));
    world.advance(minutes(2));
    assert_eq!(failed(&world).len(), 1);
    world.register("earlier");
    assert_eq!(failed(&world).len(), 2);
}

#[test]
fn the_last_class_waits_for_a_sweep_without_grace_but_not_for_ever() {
    for cloud_works in [true, false] {
        let mut world = running_machine();
        world.add_vm("leak", "nobody");
        if !cloud_works {
            world.fail("ListMachines", Code::Unauthenticated);
        }
        world.delete(Kind::MachineClass, "small");
        world.remove("m");
        assert_eq!(world.cloud().vms.is_empty(), cloud_works);
        world.advance(seconds(119));
        assert_eq!(!world.has(Kind::MachineClass, "small"), cloud_works);
        world.advance(seconds(1));
        assert!(!world.has(Kind::MachineClass, "small"));
    }
}

#[test]
fn an_outage_that_a_stalled_watch_has_missed_still_engages_the_brake() {
    for every_vm_looks_gone in [false, true] {
        let mut world = pool(1, |_| {});
        world.lagging.insert(Kind::Node);
        world.set_ready("b", "Unknown");
        world.set_ready("c", "Unknown");
        if every_vm_looks_gone {
            world.cloud().vms.clear();
        }
        world.advance(minutes(60));
        assert!(failed(&world).is_empty() && !world.reported("OutageSuspected").is_empty());
    }
}

#[test]
fn a_replacement_that_a_stalled_watch_has_missed_still_counts() {
    let mut world = pool(0, |_| {});
    world.set_ready("a", "False");
    world.lagging.insert(Kind::Machine);
    world.declare("replacement", json!({}));
    world.advance(minutes(15));
    assert!(failed(&world).is_empty() && !world.reported("ReplacementWaiting").is_empty());
}

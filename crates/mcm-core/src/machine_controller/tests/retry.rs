//! A person's request to try a failing creation or deletion now.

use super::*;

fn ask(world: &mut MachineWorld, value: &str) {
    world.change_machine("m", annotated(annotation::RETRY, value));
}

#[test]
fn each_request_ends_the_backoff_of_a_creation_once_and_causes_no_write() {
    let mut world = failing_creation("m", Code::ResourceExhausted, json!({}));
    world.advance(minutes(1));
    let writes = world.writes();
    ask(&mut world, "1");
    world.advance(minutes(5));
    assert_eq!((world.called("CreateMachine"), world.writes()), (vec![0, 60], writes));

    // A restart tries at once anyway, and must not take the old request for a new one.
    world.restart_and_run();
    world.advance(minutes(1));
    world.change_machine("m", annotated(annotation::RETRY, Value::Null));
    assert_eq!(world.called("CreateMachine"), [0, 60, 360]);

    world.clear_faults();
    ask(&mut world, "2");
    assert_eq!((world.phase("m"), world.cloud().made), (Phase::Pending, 1));
}

#[test]
fn requests_cannot_flood_the_cloud() {
    let mut world = failing_creation("m", Code::ResourceExhausted, json!({}));
    for second in 0..12 {
        ask(&mut world, &second.to_string());
        world.advance(seconds(1));
    }
    world.advance(minutes(1));
    assert_eq!(world.called("CreateMachine"), [0, 5, 10, 15]);
}

#[test]
fn a_request_ends_the_backoff_of_a_deletion_but_passes_no_hook() {
    for hook in [None, Some("backup")] {
        let mut world = running_machine();
        world.fail("DeleteMachine", Code::PermissionDenied);
        world.remove("m");
        world.advance(minutes(30));
        let calls = world.called("DeleteMachine").len();
        world.clear_faults();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, hook));
        world.advance(seconds(5));
        assert_eq!(world.called("DeleteMachine").len(), calls, "the back-off still runs");
        ask(&mut world, "now");
        assert_eq!(world.cloud().vms.len(), usize::from(hook.is_some()), "{hook:?}");
    }
}

//! What waits at the gate, for which reason, and until when.

use mcm_api::MachineDeployment;
use mcm_api::keys::annotation::*;
use serde_json::{Value, from_value, json};

use super::*;
use crate::DisruptionDefaults;
use crate::domain::pool_settings::PlannedCause::{Age, Notice, Request, Rollout};
use crate::object::time::minutes;
use crate::testing::START;

const AT_TWO: &str = "0 2 * * * 1h";

fn annotated<K: serde::de::DeserializeOwned>(annotations: Value) -> K {
    from_value(json!({"metadata": {"name": "m", "annotations": annotations}, "spec": {}})).unwrap()
}

fn gate(settings: Value) -> Gate {
    let deployment: MachineDeployment = annotated(settings);
    Gate {
        settings: DisruptionSettings::of(&deployment, &DisruptionDefaults::default()),
        now: START,
        suspension: Suspension::on(&deployment, START),
        is_paused: false,
        halted_by: None,
        soak: None,
        turn_of: None,
    }
}

/// The reasons for an old machine's rollout, age limit, request and notice. `-` may begin.
fn reasons(gate: &Gate, on_machine: Value, on_node: Value) -> String {
    let (machine, node) = (annotated(on_machine), annotated(on_node));
    let subject = GateSubject { machine: &machine, node: Some(&node), is_old: true };
    let reason = |cause| gate.check(cause, Some(subject)).err().map_or("-", <&str>::from);
    [Rollout, Age, Request, Notice].map(reason).join(" ")
}

#[test]
fn each_state_of_the_pool_holds_up_its_own_causes() {
    let open = || gate(json!({}));
    let windowed =
        |list: &str| gate(json!({MAINTENANCE_WINDOW: AT_TWO, MAINTENANCE_APPLIES_TO: list}));
    for (gate, want) in [
        (open(), "- - - -"),
        (gate(json!({MAINTENANCE_WINDOW: AT_TWO})), "- Window - -"),
        (gate(json!({MAINTENANCE_WINDOW: "0 0 * * * 1h"})), "- - - -"),
        (gate(json!({MAINTENANCE_WINDOW: "nightly"})), "- Window - -"),
        (windowed("rollout"), "Window - - -"),
        (windowed("age,rollout,request"), "Window Window Window -"),
        (windowed("everything"), "Window Window Window -"),
        (windowed("none"), "- - - -"),
        (gate(json!({SUSPEND_UNTIL: "forever"})), "Suspended Suspended Suspended Suspended"),
        (gate(json!({SUSPEND_UNTIL: START})), "- - - -"),
        (Gate { is_paused: true, ..open() }, "Paused Paused - -"),
        (Gate { halted_by: Some(1), ..open() }, "Halted Halted Halted Halted"),
        (Gate { soak: Some(None), ..open() }, "Soak - - -"),
        (Gate { turn_of: Some("z1".into()), ..open() }, "Group Group Group Group"),
    ] {
        assert_eq!(reasons(&gate, json!({}), json!({})), want, "{gate:?}");
    }
}

#[test]
fn each_state_of_the_machine_holds_up_its_own_causes() {
    const EXEMPT: &str = "DoNotDisrupt DoNotDisrupt DoNotDisrupt DoNotDisrupt";
    for (on_machine, on_node, want) in [
        (json!({DO_NOT_DISRUPT: "true"}), json!({}), EXEMPT),
        (json!({DO_NOT_DISRUPT: "false"}), json!({DO_NOT_DISRUPT: "true"}), EXEMPT),
        (json!({}), json!({DO_NOT_DISRUPT: "maybe"}), EXEMPT),
        (json!({}), json!({DO_NOT_DISRUPT: " False"}), "- - - -"),
        (json!({}), json!({PRESERVE: "now"}), "- Preserved Preserved Preserved"),
        (json!({PRESERVE: "when-failed"}), json!({}), "- - - -"),
        (json!({PASSED_OVER: "a pod"}), json!({}), "- PodProtected - -"),
    ] {
        let case = format!("{on_machine} {on_node}");
        assert_eq!(reasons(&gate(json!({})), on_machine, on_node), want, "{case}");
    }
}

#[test]
fn a_halt_lets_a_person_replace_a_machine_of_the_new_template() {
    let gate = Gate { halted_by: Some(2), ..gate(json!({})) };
    let machine = annotated(json!({}));
    let new = Some(GateSubject { machine: &machine, node: None, is_old: false });
    assert_eq!(gate.check(Request, new), Ok(()));
    assert_eq!(gate.check(Age, new), Err(GateWait::Halted(2)));
}

#[test]
fn a_wait_says_until_when() {
    let (end, window) = (
        START + minutes(120),
        |it| json!({MAINTENANCE_WINDOW: it, MAINTENANCE_APPLIES_TO: "rollout"}),
    );
    for (gate, until, words) in [
        (gate(window(AT_TWO)), Some(end), "opens at 2030-01-01T02:00:00Z"),
        (gate(window("nightly")), None, "invalid"),
        (gate(json!({SUSPEND_UNTIL: end})), Some(end), "until 2030-01-01T02:00:00Z"),
        (gate(json!({SUSPEND_UNTIL: "forever"})), None, "is removed"),
        (Gate { soak: Some(Some(end)), ..gate(json!({})) }, Some(end), "2030-01-01T02:00:00Z"),
        (Gate { soak: Some(Some(Timestamp::MAX)), ..gate(json!({})) }, None, "never ends"),
        (Gate { turn_of: Some("z1".into()), ..gate(window("none")) }, None, "z1"),
    ] {
        let wait = gate.check(Rollout, None).unwrap_err();
        assert_eq!(wait.until(), until, "{wait}");
        assert!(wait.to_string().contains(words), "{wait}");
    }
}

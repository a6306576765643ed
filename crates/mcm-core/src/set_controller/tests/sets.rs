//! A set's creations, deletions, propagation and status.

use super::*;
use crate::object::time::minutes;

const SOON: &str = "2030-01-01T01:00:00Z";
const LATER: &str = "2030-01-01T02:00:00Z";

fn set_status(bench: &Bench) -> Value {
    bench.json(Kind::MachineSet, POOL)["status"].take()
}

#[test]
fn a_scale_up_starts_slowly_and_is_exact_without_the_watch() {
    let mut bench = running_set(3);
    bench.lagging.insert(Kind::Machine);
    bench.requests.clear();
    bench.change_set(json!({"replicas": 131}));
    let mut made = Vec::new();
    while !bench.run(1) {
        made.push(bench.count("create"));
    }
    made.dedup();
    assert_eq!(made, [1, 3, 7, 15, 31, 63, 127, 128]);
    bench.lagging.clear();
    bench.rest();
    assert_eq!((bench.requests.len(), set_status(&bench)["replicas"].as_i64()), (129, Some(131)));
}

#[test]
fn a_new_machine_has_the_template_and_the_effective_timeout() {
    let mut bench = bench();
    let name = "n".repeat(70);
    let timeout = json!({annotation::EFFECTIVE_CREATION_TIMEOUT: "90s"});
    let template =
        json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"creationTimeout": "5m"}});
    let extras = json!({"metadata": {"annotations": timeout, "labels": {"own": "1"}}, "spec": {"template": template}});
    bench.apply(Kind::MachineSet, &name, merged(group(1), extras));
    bench.rest();

    let machine = bench.json(Kind::Machine, &bench.live()[0]);
    assert_eq!(bench.live()[0].len(), 63);
    assert_eq!(machine["metadata"]["labels"], json!({"name": POOL}));
    assert_eq!(machine["metadata"]["annotations"], merged(timeout, json!({"a": "b"})));
    assert_eq!(machine["spec"]["creationTimeout"], "1m30s");
    let uid = &bench.json(Kind::MachineSet, &name)["metadata"]["uid"];
    let owner = json!({
        "apiVersion": mcm_api::API_VERSION, "kind": "MachineSet", "name": name, "uid": uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    assert_eq!(machine["metadata"]["ownerReferences"], json!([owner]));
    assert_quiet(&mut bench);
}

#[test]
fn a_creation_in_doubt_never_doubles_a_machine() {
    let mut bench = running_set(0);
    bench.lagging.insert(Kind::Machine);
    bench.lose_reply = Some("create".into());
    bench.refused.push(("get Machine ".into(), Cause::InDoubt));
    bench.change_set(json!({"replicas": 1}));
    bench.advance(minutes(1));
    assert!(bench.count("create") > 1);
    assert_eq!(bench.live().len(), 1);

    bench.refused.clear();
    bench.rest();
    assert_eq!(bench.live().len(), 1);
    assert_eq!(set_status(&bench)["machineSetCondition"], Value::Null);
}

#[test]
fn failing_creations_are_shown_and_do_not_hold_up_deletions() {
    let mut bench = running_set(2);
    let failed = bench.live().remove(0);
    bench.refuse("create");
    bench.change_set(json!({"replicas": 4}));
    bench.set_phase(&failed, "Failed");
    bench.rest();
    assert_eq!(bench.deleted(), [failed]);
    assert_eq!(set_status(&bench)["machineSetCondition"][0]["reason"], "FailedCreate");
    assert_eq!(bench.reported("FailedCreate"), ["Error creating: refused by the test"]);

    bench.refused.clear();
    bench.advance(minutes(1));
    assert_eq!(bench.live().len(), 4);
    assert_eq!(set_status(&bench)["machineSetCondition"], Value::Null);
}

#[test]
fn a_failing_deletion_is_shown_and_retried() {
    let mut bench = running_set(2);
    bench.refuse("delete");
    bench.change_set(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(set_status(&bench)["machineSetCondition"][0]["reason"], "FailedDelete");
    bench.refused.clear();
    bench.advance(minutes(1));
    assert_eq!(bench.live().len(), 1);
    assert_eq!(set_status(&bench)["machineSetCondition"], Value::Null);
}

#[test]
fn a_scale_down_takes_machines_in_order() {
    let annotated = |annotations| json!({"metadata": {"annotations": annotations}});
    let phase = |phase| json!({"status": {"currentStatus": {"phase": phase}}});
    let until = |time| json!({"status": {"currentStatus": {"preserveExpiryTime": time}}});
    let marked = |time| {
        annotated(json!({annotation::PRIORITY: "1", annotation::MARKED_FOR_DELETION_TIME: time}))
    };
    let order = [
        annotated(json!({annotation::PRIORITY: "-2"})),
        marked(SOON),
        marked(LATER),
        annotated(json!({annotation::PRIORITY: "1"})),
        phase("InPlaceUpdating"),
        phase("CrashLoopBackOff"),
        phase("Unknown"),
        merged(phase("Pending"), annotated(json!({annotation::PRIORITY: "junk"}))),
        phase("Available"),
        json!({"metadata": {"creationTimestamp": "2029-01-01T00:00:00Z"}}),
        until("2029-01-01T00:00:00Z"),
        annotated(json!({annotation::PRIORITY: "4"})),
        merged(until(LATER), annotated(json!({annotation::PRESERVE: "auto-preserved"}))),
        // It is newer than its Node, as after a migration.
        merged(
            merged(phase("Pending"), json!({"metadata": {"creationTimestamp": SOON}})),
            annotated(json!({annotation::PRESERVE: "when-failed"})),
        ),
        until(SOON),
        merged(until(LATER), annotated(json!({annotation::PRIORITY: "1"}))),
        merged(phase("Failed"), annotated(json!({annotation::PRESERVE: "when-failed"}))),
        json!({"spec": {"maxEvictRetries": "unreadable"}}),
    ];
    let mut bench = running_set(order.len() as i32);
    bench.change_set(json!({"autoPreserveFailedMachineMax": 1}));
    let mut names = bench.live();
    names.reverse();
    for (name, fields) in names.iter().zip(order) {
        bench.apply(Kind::Machine, name, fields);
    }
    for (gone, name) in names.iter().enumerate() {
        bench.change_set(json!({"replicas": names.len() - gone - 1}));
        bench.settle();
        assert_eq!(bench.deleted(), [name.as_str()], "position {gone}");
        bench.erase(Kind::Machine, name);
    }
}

#[test]
fn a_failed_machine_is_deleted_unless_it_is_preserved() {
    const WANTED: Option<&str> = Some("when-failed");
    for (case, own, last_applied, node, expiry, kept) in [
        ("nothing asked", None, None, Some(None), None, false),
        ("asked on the machine", WANTED, None, Some(None), None, true),
        ("asked on the node", None, None, Some(Some("now")), None, true),
        ("refused on the node", WANTED, None, Some(Some("false")), None, false),
        ("nonsense on the node", WANTED, None, Some(Some("yes")), None, true),
        ("withdrawn on the node", None, WANTED, Some(None), None, false),
        ("withdrawn only on the node", WANTED, WANTED, Some(None), None, true),
        ("no node", Some("auto-preserved"), None, None, None, true),
        ("asked on a node that vanished", None, WANTED, None, None, true),
        ("a live expiry", None, None, Some(None), Some(SOON), true),
        ("a past expiry", None, None, Some(None), Some("2030-01-01T00:00:00Z"), false),
    ] {
        let mut bench = running_set(1);
        let name = bench.live().remove(0);
        let cap = i32::from(own == Some("auto-preserved"));
        bench.change_set(json!({"autoPreserveFailedMachineMax": cap}));
        bench.apply(Kind::Node, &name, json!({"metadata": {"finalizers": [finalizer::NODE]}}));
        bench.settle();
        // A late watch may delay a deletion, and must never cause one.
        bench.lagging.extend(kept.then_some(Kind::Node).filter(|_| node.is_some()));
        match node {
            Some(value) => bench.annotate(Kind::Node, &name, json!({annotation::PRESERVE: value})),
            None => bench.erase(Kind::Node, &name),
        }
        let annotations = json!({annotation::PRESERVE: own, annotation::LAST_APPLIED_NODE_PRESERVE: last_applied});
        bench.annotate(Kind::Machine, &name, annotations);
        let status = json!({"currentStatus": {"phase": "Failed", "preserveExpiryTime": expiry}});
        bench.apply(Kind::Machine, &name, json!({"status": status}));
        bench.rest();
        assert_eq!(bench.live() == [name], kept, "{case}");
        assert_eq!(bench.live().len(), 1, "{case}");
    }
}

#[test]
fn a_preserved_failure_is_deleted_at_its_expiry_and_counted_as_stale() {
    let mut bench = running_set(1);
    let name = bench.live().remove(0);
    let status = json!({
        "currentStatus": {"phase": "Failed", "preserveExpiryTime": bench.now + seconds(90)},
        "lastOperation": {"type": "HealthCheck", "state": "Failed"},
    });
    bench.apply(Kind::Machine, &name, json!({"status": status}));
    bench.advance(seconds(89));
    assert_eq!(set_status(&bench)["preservedFailedReplicas"], 1);
    assert_eq!((bench.deleted().len(), &set_status(&bench)["failedMachines"]), (0, &Value::Null));
    bench.advance(seconds(1));
    assert_eq!(bench.deleted(), [name]);
    let samples: Vec<_> = bench.samples.iter().map(|s| (s.metric.name, s.value)).collect();
    assert_eq!(samples, [("mcm_machine_stale_machines_total", 1.0)]);
}

#[test]
fn nothing_is_deleted_on_a_stale_reading() {
    let mut bench = running_set(2);
    let names = bench.live();

    bench.set_phase(&names[0], "Failed");
    bench.run(1);
    bench.lagging.insert(Kind::Machine);
    bench.set_phase(&names[0], "Running");
    bench.rest();
    assert_eq!(bench.live(), names, "the machine recovered");

    bench.change_set(json!({"replicas": 1}));
    bench.lagging.insert(Kind::MachineSet);
    bench.restart();
    bench.run(0);
    bench.change_set(json!({"replicas": 2}));
    bench.rest();
    assert_eq!(bench.live(), names, "the replicas rose again");

    bench.lagging.remove(&Kind::MachineSet);
    bench.erase(Kind::Machine, &names[1]);
    bench.change_set(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(bench.live(), names[..1], "the other machine had gone");
}

#[test]
fn settings_reach_each_machine_in_one_write_although_one_is_refused() {
    let mut bench = running_set(3);
    let names = bench.live();
    bench.refuse(&format!("patch Machine shoot/{}", names[0]));
    let node_template = json!({"metadata": {"labels": {"a": "b"}}});
    let spec = json!({"class": {"kind": "K", "name": "b"}, "drainTimeout": "10m", "nodeTemplate": node_template});
    bench.change_set(json!({"replicas": 4, "template": {"spec": spec}}));
    bench.rest();
    assert_eq!((bench.live().len(), set_status(&bench)["replicas"].as_i64()), (4, Some(4)));
    assert_eq!(bench.count(&format!("patch Machine shoot/{}", names[1])), 1);
    let want = merged(spec, json!({"class": {"name": "a"}, "providerID": names[1]}));
    assert_eq!(bench.json(Kind::Machine, &names[1])["spec"], want);
    assert_eq!(bench.reported("RequestRefused").len(), 1);

    bench.refused.clear();
    bench.advance(minutes(1));
    bench.apply(Kind::Machine, &names[1], json!({"spec": {"drainTimeout": "600s"}}));
    assert_quiet(&mut bench);
    bench.change_set(json!({"template": {"spec": {"drainTimeout": null, "nodeTemplate": null}}}));
    bench.rest();
    let want = json!({"class": {"kind": "K", "name": "a"}, "providerID": names[0]});
    assert_eq!(bench.json(Kind::Machine, &names[0])["spec"], want);
}

#[test]
fn the_status_lists_twenty_failures_and_counts_draining_machines() {
    let mut bench = running_set(25);
    let names = bench.live();
    for name in &names[1..] {
        let operation = json!({"state": "Failed", "type": "Create"});
        bench.apply(Kind::Machine, name, json!({"status": {"lastOperation": operation}}));
    }
    bench.set_phase(&names[1], "Available");
    bench.delete(Kind::Machine, &names[0]);
    bench.rest();
    let status = bench.get::<MachineSet>(POOL).unwrap().status.unwrap();
    assert_eq!([status.replicas, status.available_replicas, status.ready_replicas], [26, 24, 23]);
    assert!(status.failed_machines.iter().map(|machine| &machine.name).eq(&names[1..21]));
    assert_eq!(status.failed_machines[0].owner_ref, POOL);
    assert_quiet(&mut bench);
}

#[test]
fn an_invalid_set_is_named_deletes_nothing_and_can_be_deleted() {
    for (spec, field) in [
        (json!({"replicas": -1}), "spec.replicas"),
        (json!({"replicas": 10_001}), "--max-replicas"),
        (json!({"replicas": "none"}), "spec.replicas"),
        (json!({"selector": null}), "spec.selector is missing"),
        (json!({"selector": {"matchLabels": null}}), "spec.selector is empty"),
        (json!({"selector": {"matchLabels": {"name": "a b"}}}), "not a valid label"),
        (
            json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}),
            "matchExpressions",
        ),
        (json!({"template": {"metadata": {"labels": {"name": "other"}}}}), "name=pool"),
        (json!({"template": {"spec": {"class": {"name": null}}}}), "class.name"),
        (json!({"template": {"spec": {"healthTimeout": "1d"}}}), "healthTimeout"),
    ] {
        let mut bench = running_set(2);
        bench.set_phase(&bench.live()[0], "Failed");
        bench.change_set(spec);
        assert_eq!(bench.live().len(), 2);
        assert_quiet(&mut bench);
        assert_eq!(bench.deleted(), [""; 0], "{field}");
        assert!(bench.reported("InvalidSpec")[0].contains(field), "{:?}", bench.events.last());

        bench.delete(Kind::MachineSet, POOL);
        bench.converge();
        assert_eq!((bench.all::<MachineSet>().len(), bench.live().len()), (0, 0), "{field}");
    }
}

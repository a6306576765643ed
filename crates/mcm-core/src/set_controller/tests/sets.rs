//! A set's creations, deletions, propagation and status.

use super::*;

const SOON: &str = "2030-01-01T01:00:00Z";
const LATER: &str = "2030-01-01T02:00:00Z";

fn set_status(harness: &Harness) -> Value {
    harness.json(Kind::MachineSet, POOL)["status"].take()
}

#[test]
fn a_scale_up_starts_slowly_and_is_exact_without_the_watch() {
    let mut harness = running_set(3);
    harness.lagging.insert(Kind::Machine);
    harness.requests.clear();
    harness.change_set(json!({"replicas": 131}));
    let mut made = Vec::new();
    while !harness.run(1) {
        made.push(harness.count("create"));
    }
    made.dedup();
    assert_eq!(made, [1, 3, 7, 15, 31, 63, 127, 128]);
    harness.lagging.clear();
    harness.run_briefly();
    assert_eq!(harness.requests.len(), 129);
    assert_eq!(set_status(&harness)["replicas"].as_i64(), Some(131));
}

#[test]
fn a_new_machine_has_the_template_and_the_effective_timeout() {
    let mut harness = harness();
    let name = "n".repeat(70);
    let timeout = json!({annotation::EFFECTIVE_CREATION_TIMEOUT: "90s"});
    let template =
        json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"creationTimeout": "5m"}});
    let extras = json!({"metadata": {"annotations": timeout, "labels": {"own": "1"}}, "spec": {"template": template}});
    harness.apply(Kind::MachineSet, &name, merged(manifest(1), extras));
    harness.run_briefly();

    let machine = harness.json(Kind::Machine, &harness.live()[0]);
    assert_eq!(harness.live()[0].len(), 63);
    assert_eq!(machine["metadata"]["labels"], json!({"name": POOL}));
    assert_eq!(machine["metadata"]["annotations"], merged(timeout, json!({"a": "b"})));
    assert_eq!(machine["spec"]["creationTimeout"], "1m30s");
    let uid = &harness.json(Kind::MachineSet, &name)["metadata"]["uid"];
    let owner = json!({
        "apiVersion": mcm_api::API_VERSION, "kind": "MachineSet", "name": name, "uid": uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    assert_eq!(machine["metadata"]["ownerReferences"], json!([owner]));
    assert_stays_idle(&mut harness);
}

#[test]
fn a_create_with_a_lost_reply_never_doubles_a_machine() {
    let mut harness = running_set(0);
    harness.lagging.insert(Kind::Machine);
    harness.lose_reply = Some("create".into());
    harness.refused.push(("get Machine ".into(), Cause::InDoubt));
    harness.change_set(json!({"replicas": 1}));
    harness.advance(minutes(1));
    assert!(harness.count("create") > 1);
    assert_eq!(harness.live().len(), 1);

    harness.refused.clear();
    harness.run_briefly();
    assert_eq!(harness.live().len(), 1);
    assert_eq!(set_status(&harness)["machineSetCondition"], Value::Null);
}

#[test]
fn failing_creations_are_shown_and_do_not_hold_up_deletions() {
    let mut harness = running_set(2);
    let failed = harness.live().remove(0);
    harness.refuse("create");
    harness.change_set(json!({"replicas": 4}));
    harness.set_phase(&failed, "Failed");
    harness.run_briefly();
    assert_eq!(harness.deleted(), [failed]);
    assert_eq!(set_status(&harness)["machineSetCondition"][0]["reason"], "FailedCreate");
    assert_eq!(harness.reported("FailedCreate"), ["Error creating: refused by the test"]);

    harness.stop_refusing_and_wait(minutes(1));
    assert_eq!(harness.live().len(), 4);
    assert_eq!(set_status(&harness)["machineSetCondition"], Value::Null);
}

#[test]
fn a_failing_deletion_is_shown_and_retried() {
    let mut harness = running_set(2);
    harness.refuse("delete");
    harness.scale_set_and_run(1);
    assert_eq!(set_status(&harness)["machineSetCondition"][0]["reason"], "FailedDelete");
    harness.stop_refusing_and_wait(minutes(1));
    assert_eq!(harness.live().len(), 1);
    assert_eq!(set_status(&harness)["machineSetCondition"], Value::Null);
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
    let mut harness = running_set(order.len() as i32);
    harness.change_set(json!({"autoPreserveFailedMachineMax": 1}));
    let mut names = harness.live();
    names.reverse();
    for (name, fields) in names.iter().zip(order) {
        harness.apply(Kind::Machine, name, fields);
    }
    for (gone, name) in names.iter().enumerate() {
        harness.change_set(json!({"replicas": names.len() - gone - 1}));
        harness.run_until_idle();
        assert_eq!(harness.deleted(), [name.as_str()], "position {gone}");
        harness.erase(Kind::Machine, name);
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
        let mut harness = running_set(1);
        let name = harness.live().remove(0);
        let cap = i32::from(own == Some("auto-preserved"));
        harness.change_set(json!({"autoPreserveFailedMachineMax": cap}));
        harness.apply(Kind::Node, &name, json!({"metadata": {"finalizers": [finalizer::NODE]}}));
        harness.run_until_idle();
        // A late watch may delay a deletion, and must never cause one.
        harness.lagging.extend(kept.then_some(Kind::Node).filter(|_| node.is_some()));
        match node {
            Some(value) => {
                harness.annotate(Kind::Node, &name, json!({annotation::PRESERVE: value}))
            }
            None => harness.erase(Kind::Node, &name),
        }
        let annotations = json!({annotation::PRESERVE: own, annotation::LAST_APPLIED_NODE_PRESERVE: last_applied});
        harness.annotate(Kind::Machine, &name, annotations);
        let status = json!({"currentStatus": {"phase": "Failed", "preserveExpiryTime": expiry}});
        harness.apply(Kind::Machine, &name, json!({"status": status}));
        harness.run_briefly();
        assert_eq!(harness.live() == [name], kept, "{case}");
        assert_eq!(harness.live().len(), 1, "{case}");
    }
}

#[test]
fn a_preserved_failure_is_deleted_at_its_expiry_and_counted_as_stale() {
    let mut harness = running_set(1);
    let name = harness.live().remove(0);
    let status = json!({
        "currentStatus": {"phase": "Failed", "preserveExpiryTime": harness.now + seconds(90)},
        "lastOperation": {"type": "HealthCheck", "state": "Failed"},
    });
    harness.apply(Kind::Machine, &name, json!({"status": status}));
    harness.advance(seconds(89));
    assert_eq!(set_status(&harness)["preservedFailedReplicas"], 1);
    assert_eq!(harness.deleted().len(), 0);
    assert_eq!(&set_status(&harness)["failedMachines"], &Value::Null);
    harness.advance(seconds(1));
    assert_eq!(harness.deleted(), [name]);
    let samples: Vec<_> = harness.samples.iter().map(|s| (s.metric.name, s.value)).collect();
    assert_eq!(samples, [("mcm_machine_stale_machines_total", 1.0)]);
}

#[test]
fn nothing_is_deleted_on_a_stale_cache() {
    let mut harness = running_set(2);
    let names = harness.live();

    harness.set_phase(&names[0], "Failed");
    harness.run(1);
    harness.lagging.insert(Kind::Machine);
    harness.set_phase(&names[0], "Running");
    harness.run_briefly();
    assert_eq!(harness.live(), names, "the machine recovered");

    harness.change_set(json!({"replicas": 1}));
    harness.lagging.insert(Kind::MachineSet);
    harness.restart();
    harness.run(0);
    harness.scale_set_and_run(2);
    assert_eq!(harness.live(), names, "the replicas rose again");

    harness.lagging.remove(&Kind::MachineSet);
    harness.erase(Kind::Machine, &names[1]);
    harness.scale_set_and_run(1);
    assert_eq!(harness.live(), names[..1], "the other machine had gone");
}

#[test]
fn settings_reach_each_machine_in_one_write_although_one_is_refused() {
    let mut harness = running_set(3);
    let names = harness.live();
    harness.refuse(&format!("patch Machine shoot/{}", names[0]));
    let node_template = json!({"metadata": {"labels": {"a": "b"}}});
    let spec = json!({"class": {"kind": "K", "name": "b"}, "drainTimeout": "10m", "nodeTemplate": node_template});
    harness.change_set(json!({"replicas": 4, "template": {"spec": spec}}));
    harness.run_briefly();
    assert_eq!((harness.live().len(), set_status(&harness)["replicas"].as_i64()), (4, Some(4)));
    assert_eq!(harness.count(&format!("patch Machine shoot/{}", names[1])), 1);
    let want = merged(spec, json!({"class": {"name": "a"}, "providerID": names[1]}));
    assert_eq!(harness.json(Kind::Machine, &names[1])["spec"], want);
    assert_eq!(harness.reported("RequestRefused").len(), 1);

    harness.stop_refusing_and_wait(minutes(1));
    harness.apply(Kind::Machine, &names[1], json!({"spec": {"drainTimeout": "600s"}}));
    assert_stays_idle(&mut harness);
    harness.change_set(json!({"template": {"spec": {"drainTimeout": null, "nodeTemplate": null}}}));
    harness.run_briefly();
    let want = json!({"class": {"kind": "K", "name": "a"}, "providerID": names[0]});
    assert_eq!(harness.json(Kind::Machine, &names[0])["spec"], want);
}

#[test]
fn the_status_lists_twenty_failures_and_counts_draining_machines() {
    let mut harness = running_set(25);
    let names = harness.live();
    for name in &names[1..] {
        let operation = json!({"state": "Failed", "type": "Create"});
        harness.apply(Kind::Machine, name, json!({"status": {"lastOperation": operation}}));
    }
    harness.set_phase(&names[1], "Available");
    harness.delete(Kind::Machine, &names[0]);
    harness.run_briefly();
    let status = harness.get::<MachineSet>(POOL).unwrap().status.unwrap();
    assert_eq!([status.replicas, status.available_replicas, status.ready_replicas], [26, 24, 23]);
    assert!(status.failed_machines.iter().map(|machine| &machine.name).eq(&names[1..21]));
    assert_eq!(status.failed_machines[0].owner_ref, POOL);
    assert_stays_idle(&mut harness);
}

#[test]
fn an_invalid_set_is_reported_deletes_nothing_and_can_be_deleted() {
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
        let mut harness = running_set(2);
        harness.set_phase(&harness.live()[0], "Failed");
        harness.change_set(spec);
        assert_eq!(harness.live().len(), 2);
        assert_stays_idle(&mut harness);
        assert_eq!(harness.deleted(), [""; 0], "{field}");
        assert!(harness.reported("InvalidSpec")[0].contains(field), "{:?}", harness.events.last());

        harness.delete(Kind::MachineSet, POOL);
        harness.converge();
        assert_eq!((harness.all::<MachineSet>().len(), harness.live().len()), (0, 0), "{field}");
    }
}

//! Creating a VM: bootstrap tokens, retries, restarts and the creation deadline.

use super::*;

pub(super) fn token_field(world: &MachineWorld, secret: &str, key: &str) -> Option<String> {
    let encoded = world.json(Kind::BootstrapToken, secret)["data"][key].as_str()?.to_owned();
    Some(String::from_utf8(STANDARD.decode(encoded).unwrap()).unwrap())
}

pub(super) fn user_data(world: &MachineWorld, machine: &str) -> String {
    let wanted = format!("CreateMachine {machine}");
    let (_, call) = world.calls.iter().rfind(|(_, call)| call.to_string() == wanted).unwrap();
    String::from_utf8(call.secret().unwrap().data.clone().unwrap()["userData"].0.clone()).unwrap()
}

#[test]
fn a_machine_gets_a_token_and_a_vm_and_joins() {
    let mut world = pending_machine_with("pool-abcde", json!({}));
    assert_eq!(world.state("pool-abcde"), "Pending Create/Processing");
    let secret = token_field(&world, TOKEN, "token-secret").unwrap();
    assert_eq!(user_data(&world, "pool-abcde"), format!("join 616263.{secret} as pool-abcde"));
    assert_eq!(secret.len(), 16);
    assert_eq!(token_field(&world, TOKEN, "expiration").unwrap(), "2030-01-01T00:21:00Z");

    world.advance(seconds(90));
    world.register("pool-abcde");
    assert_eq!(world.state("pool-abcde"), "Running Create/Successful");
    world.assert_description("pool-abcde", "successfully joined the cluster in 1m30s");
    let machine = world.json(Kind::Machine, "pool-abcde");
    let annotations = json!({
        "machinepriority.machine.sapcloud.io": "3",
        "node.machine.sapcloud.io/machine-join-duration": "1m30s",
    });
    assert_eq!(machine["metadata"]["annotations"], annotations);
    assert!(!world.has(Kind::BootstrapToken, TOKEN));

    let writes = world.writes();
    world.advance(minutes(120));
    world.restart();
    world.advance(minutes(120));
    assert_eq!(world.writes(), writes, "a running machine causes no writes");
}

#[test]
fn machines_that_share_a_token_id_never_share_a_token() {
    let mut world = pending_machine_with("one-abcde", json!({}));
    world.add("two-abcxy", json!({}));
    assert!(!user_data(&world, "two-abcxy").contains("616263"));

    world.restart();
    world.register("two-abcxy");
    assert_eq!(world.count("delete BootstrapToken"), 1);
    assert!(token_field(&world, TOKEN, "description").unwrap().contains("one-abcde"));
}

#[test]
fn a_restart_finds_the_token_without_trying_to_make_another() {
    let mut world = failing_creation("pool-abcde", Code::Internal, json!({}));
    world.restart_and_run();
    assert_eq!((world.called("CreateMachine").len(), world.count("create BootstrapToken")), (2, 1));
}

#[test]
fn a_kill_after_any_step_makes_one_initialised_vm() {
    at_every_kill_point(|plans| {
        let mut world = world();
        world.cloud().needs_initialization = true;
        world.declare("pool-abcde", json!({}));
        let finished = world.run(plans);
        world.restart_and_run();
        world.register("pool-abcde");
        assert_eq!(world.phase("pool-abcde"), Phase::Running, "after {plans} plans");
        assert_eq!(world.cloud().made, 1, "after {plans} plans");
        assert_eq!(world.cloud().initialized.len(), 1);
        assert!(!world.has(Kind::BootstrapToken, TOKEN));
        finished
    });
}

#[test]
fn only_a_lasting_refusal_to_store_the_id_fails_a_machine_and_never_one_that_has_joined() {
    for (cause, has_node, fails) in [
        (Cause::Rejected, false, true),
        (Cause::Rejected, true, false),
        (Cause::InDoubt, false, false),
        (Cause::TooManyRequests, false, false),
    ] {
        let mut world = world();
        world.refuse("patch Machine ", cause);
        world.add("m", finalizers(&[finalizer::MANAGER]));
        if has_node {
            world.change(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///m-1"}}));
        }
        world.advance(minutes(30));
        assert_eq!(world.phase("m") == Phase::Failed, fails, "{cause:?}, Node: {has_node}");
    }
}

#[test]
fn a_vm_is_remembered_while_its_id_cannot_be_stored() {
    let mut world = world();
    world.fail("GetMachineStatus", Code::Unimplemented);
    world.refuse("patch Machine ", Cause::InDoubt);
    world.add("m", finalizers(&[finalizer::MANAGER]));
    world.advance(minutes(2));
    world.stop_refusing_and_wait(seconds(6));
    assert_eq!((world.phase("m"), world.cloud().made), (Phase::Pending, 1));
}

#[test]
fn each_error_has_its_code_and_its_backoff() {
    // Jitter adds up to a tenth.
    for (call, code, waits) in [
        ("CreateMachine", Code::Unavailable, &[5, 10, 20, 40, 80, 160, 180][..]),
        ("CreateMachine", Code::InvalidArgument, &[180, 180]),
        ("CreateMachine", Code::ResourceExhausted, &[600]),
        ("GetMachineStatus", Code::Unauthenticated, &[180, 180]),
        ("InitializeMachine", Code::NotFound, &[5, 10, 20]),
    ] {
        let mut world = world();
        world.cloud().needs_initialization = true;
        world.fail(call, code);
        world.add("m", json!({}));
        let writes = world.count("patch the status");
        for round in 0..70 {
            world.change_machine("m", labelled("n", round.to_string()));
            world.advance(seconds(10));
        }
        assert_eq!(world.state("m"), format!("CrashLoopBackOff Create/Failed {code}"));
        assert_eq!(world.count("patch the status"), writes, "{code}");
        let times = world.called(call);
        assert!(times.len() > waits.len(), "{code}: {times:?}");
        for (pair, wait) in times.windows(2).zip(waits) {
            let waited = pair[1] - pair[0];
            assert!((*wait..=wait + wait / 10 + 1).contains(&waited), "{code}: {times:?}");
        }
    }
}

#[test]
fn a_corrected_secret_ends_the_wait() {
    let mut world = failing_creation("m", Code::Unauthenticated, json!({}));
    world.clear_faults();
    world.set_secret("cloud", "key", "a better one");
    world.run_until_idle();
    assert_eq!(world.state("m"), "Pending Create/Processing");
}

#[test]
fn the_drivers_state_is_kept_until_it_gives_another() {
    let mut world = world();
    let error = DriverError::new(Code::Aborted, "half done").with_last_known_state("disk made");
    world.cloud().faults.insert("CreateMachine", Some(error));
    world.add("m", json!({}));
    world.fail("CreateMachine", Code::Internal);
    world.advance(seconds(6));
    assert_eq!(world.state("m"), "CrashLoopBackOff Create/Failed Internal");
    assert_eq!(world.machine("m").status_or_empty().last_known_state, "disk made");
}

#[test]
fn what_is_missing_shows_on_the_machine_until_it_appears() {
    fn edit_class(world: &mut MachineWorld, fields: Value) {
        world.apply(Kind::MachineClass, "small", fields);
    }
    let cases: [(&str, WorldEdit, WorldEdit); 4] = [
        (
            "MachineClass \"small\" does not exist",
            |w| w.erase(Kind::MachineClass, "small"),
            |w| w.add_class("small"),
        ),
        (
            "Secret \"login\" of MachineClass \"small\" does not exist",
            |w| edit_class(w, json!({"credentialsSecretRef": {"name": "login"}})),
            |w| w.set_secret("login", "key", "value"),
        ),
        (
            "has the key userData",
            |w| w.apply(Kind::Secret, "cloud", json!({"data": {"userData": null}})),
            |w| w.set_secret("cloud", "userData", "boot"),
        ),
        (
            "nodeTemplate lacks capacity.gpu, zone",
            |w| {
                let capacity = json!({"cpu": 2, "memory": "1Gi"});
                let template = json!({"capacity": capacity, "instanceType": "s", "region": "r"});
                edit_class(w, json!({"nodeTemplate": template}));
            },
            |w| edit_class(w, json!({"nodeTemplate": null})),
        ),
    ];
    for (words, remove, restore) in cases {
        let mut world = world();
        remove(&mut world);
        world.add("m", json!({}));
        assert_eq!(world.state("m"), "Create/Processing");
        world.assert_description("m", words);
        assert!(world.called("CreateMachine").is_empty());
        restore(&mut world);
        world.run_until_idle();
        assert_eq!(world.phase("m"), Phase::Pending, "{words}");
    }
}

#[test]
fn a_blocked_creation_fails_at_the_deadline_and_creates_nothing_more() {
    let cases: [(WorldEdit, &str); 5] = [
        (|_| {}, "Failed Create/Failed"),
        (|w| w.erase(Kind::MachineClass, "small"), "Failed Create/Failed"),
        (|w| w.refuse("create BootstrapToken", Cause::Rejected), "Failed Create/Failed"),
        (|w| w.hang("CreateMachine"), "Failed Create/Failed DeadlineExceeded"),
        (
            |w| w.fail("CreateMachine", Code::ResourceExhausted),
            "Failed Create/Failed ResourceExhausted",
        ),
    ];
    for (block, want) in cases {
        let mut world = world();
        block(&mut world);
        world.add("m", json!({"spec": {"creationTimeout": "8m"}}));
        world.advance(seconds(8 * 60 - 1));
        assert_ne!(world.phase("m"), Phase::Failed, "{want}");
        world.advance(seconds(1));
        assert_eq!(world.state("m"), want);
        let calls = world.called("CreateMachine").len();
        world.advance(minutes(60));
        assert_eq!(world.called("CreateMachine").len(), calls);
    }
}

#[test]
fn a_machine_fails_early_when_no_attempt_is_left() {
    let mut world =
        failing_creation("m", Code::InvalidArgument, json!({"spec": {"creationTimeout": "8m"}}));
    world.advance(seconds(359));
    assert_eq!(world.phase("m"), Phase::CrashLoopBackOff);
    world.advance(seconds(40));
    assert_eq!(world.state("m"), "Failed Create/Failed InvalidArgument");
}

#[test]
fn a_call_cut_off_by_the_deadline_keeps_the_clouds_last_code() {
    let mut world = world_with(|settings| settings.resource_exhausted_retry = minutes(1));
    world.fail("CreateMachine", Code::ResourceExhausted);
    world.add("m", json!({"spec": {"creationTimeout": "5m"}}));
    world.hang("CreateMachine");
    world.advance(minutes(5));
    assert_eq!(world.state("m"), "Failed Create/Failed ResourceExhausted");
}

#[test]
fn without_a_timeout_a_machine_waits_and_can_still_join() {
    for timeout in ["0s", "-1s"] {
        let mut world =
            pending_machine_with("pool-abcde", json!({"spec": {"creationTimeout": timeout}}));
        assert!(token_field(&world, TOKEN, "token-id").is_some());
        assert_eq!(token_field(&world, TOKEN, "expiration"), None);
        world.advance(minutes(600));
        world.register("pool-abcde");
        assert_eq!(world.phase("pool-abcde"), Phase::Running);
    }
}

#[test]
fn a_machine_found_past_its_deadline_joins_if_its_node_is_healthy() {
    for (ready, want) in [("True", Phase::Running), ("False", Phase::Failed)] {
        let mut world = world();
        world.declare("m", json!({}));
        world.add_vm("m", "m");
        world.now += minutes(60);
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        world.change(Kind::Node, "node-m", json!({"status": status}));
        world.advance(seconds(299));
        assert_ne!(world.phase("m"), Phase::Failed, "a controller that starts watches first");
        world.advance(seconds(1));
        assert_eq!((world.phase("m"), world.cloud().made), (want, 0));
    }
}

#[test]
fn a_ready_node_does_not_stand_in_for_initialisation() {
    let mut world = world();
    world.fail("GetMachineStatus", Code::Unimplemented);
    world.fail("InitializeMachine", Code::Internal);
    world.add("m", json!({}));
    world.register("m");
    world.restart();
    world.advance(minutes(30));
    assert_eq!(world.state("m"), "CrashLoopBackOff Create/Failed Internal", "it has joined");
    world.assert_description("m", "Initialize VM Instance");
}

#[test]
fn a_vm_whose_node_name_is_taken_is_deleted_and_that_node_is_spared() {
    let mut world = world();
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///other"}}));
    world.add_pod("theirs", "m", json!({}));
    world.fail("DeleteMachine", Code::Unavailable);
    world.add("m", json!({}));
    world.assert_description("m", "the Node of another VM has its node name");
    assert_eq!((world.phase("m"), world.machine("m").node_name()), (Phase::Failed, None));

    world.clear_faults();
    world.restart();
    world.remove("m");
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
    assert_eq!(world.count("evict") + world.count("patch Node") + world.count("delete Node"), 0);
}

#[test]
fn a_restored_machine_runs_even_while_the_cloud_refuses() {
    let mut world = world();
    world.fail("GetMachineStatus", Code::Unauthenticated);
    world.apply(Kind::Node, "old", ready_on("cloud:///1"));
    world.now += minutes(60);
    let metadata = json!({"labels": {"node": "old"}});
    world.add("m", json!({"metadata": metadata, "spec": {"providerID": "cloud:///1"}}));
    assert_eq!((world.phase("m"), world.cloud().made), (Phase::Running, 0));
    assert_eq!(world.count("create"), 0);
}

#[test]
fn a_machine_that_counts_as_a_member_at_its_deadline_keeps_no_token() {
    let mut world = pending_machine_with("pool-abcde", json!({}));
    assert!(token_field(&world, TOKEN, "token-id").is_some());
    world.change_machine("pool-abcde", annotated(annotation::JOIN_DURATION, "1m0s"));
    world.advance(minutes(21));
    assert_eq!(world.phase("pool-abcde"), Phase::Unknown);
    assert!(!world.has(Kind::BootstrapToken, TOKEN));
}

#[test]
fn without_a_target_a_machine_becomes_available() {
    let mut world = world_with(|settings| settings.has_target = false);
    world.add("m", json!({}));
    assert_eq!(world.state("m"), "Available Create/Successful");
    assert_eq!(user_data(&world, "m"), "join <<BOOTSTRAP_TOKEN>> as m");
    let addresses = &world.json(Kind::Machine, "m")["status"]["addresses"];
    assert_eq!(*addresses, json!([{"type": "Hostname", "address": "node-m"}]));
    world.advance(minutes(60));
    world.remove("m");
    assert!(world.is_gone("m") && world.cloud().vms.is_empty());
    assert!(world.requests.iter().all(|request| request.kind().side() == crate::Side::Control));
}

#[test]
fn an_invalid_machine_is_reported_and_can_still_be_deleted() {
    let mut world = running_machine();
    world.change_machine("m", json!({"spec": {"healthTimeout": "two hours"}}));
    world.set_ready("m", "False");
    world.advance(minutes(25));
    assert_eq!(world.phase("m"), Phase::Running);
    world.assert_event("Invalid", "spec.healthTimeout: \"two hours\"");
    world.remove("m");
    assert!(world.is_gone("m"));
    let (_, call) = world.calls.iter().rfind(|(_, call)| call.machine().is_some()).unwrap();
    assert_eq!(call.machine().unwrap().spec.configuration.health_timeout, None);
}

#[test]
fn a_short_timeout_is_explained_once_and_a_late_node_is_counted_once() {
    let mut world = world();
    for name in ["a", "b"] {
        world.add(name, json!({"spec": {"creationTimeout": "15m"}}));
    }
    world.advance(minutes(16));
    assert_eq!(world.reported("ShortCreationTimeout").len(), 1);
    let samples =
        world.samples.iter().filter(|s| s.metric.name == "mcm_machine_create_errors_total");
    let labels = Vec::from_iter(samples.map(|s| s.labels.join(" ")));
    assert_eq!(labels, ["pool NodeNotJoined Other"; 2]);
}
